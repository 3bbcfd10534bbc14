-- Ending the deliveries of cancelled messages, and sweeping their tombstones.

-- Those of the messages that the group has in _unfinished, found without reading all its rows.
CREATE FUNCTION _unfinished_of(g _group, ids bigint[]) RETURNS SETOF bigint
LANGUAGE sql STABLE BEGIN ATOMIC
    WITH sought(spans) AS MATERIALIZED (SELECT _spans_among(ids))
    SELECT id FROM _open_run r, unnest(r.message_ids[r.claimed + 1:]) id
    WHERE r.group_id = g.id AND (TABLE sought) && int8range(r.low_id, r.high_id + 1) AND (TABLE sought) @> id
    UNION ALL
    SELECT c.message_id FROM _leased_in_run c
    WHERE c.group_id = g.id AND (TABLE sought) @> c.message_id
      AND NOT EXISTS (SELECT FROM _delivery d WHERE (d.group_id, d.seq) = (g.id, c.seq) OFFSET 0)
    UNION ALL
    SELECT d.message_id FROM _delivery d
    WHERE d.ctid = ANY ((SELECT _rows_of_messages(g.stream_id, ids))::tid[])
      AND d.group_id + 0 = g.id   -- keeps the planner off the indexes by group
      AND d.status NOT IN ('done', 'discarded', 'superseded');
END;

-- Takes a batch of tombstones through the groups, one group a call. It stops at a group where a worker is in the way.
CREATE FUNCTION _clear_cancelled(s _stream) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    after_group integer := (walroute._scan_from(s, 'cancelled')).group_id;
    ids bigint[];
    g walroute._group;
    again int8multirange;
BEGIN
    -- A message that is unrouted may yet come through the slot. After a gap it never does, hence the hour.
    -- One that a worker has is left until the lease ends.
    UPDATE walroute._tombstone SET stage = 'clearing' WHERE ctid = ANY (ARRAY(
        SELECT t.ctid FROM walroute._tombstone t
        WHERE t.stream_id = s.id AND t.stage = 'new' AND after_group = 0
          AND NOT EXISTS (SELECT FROM walroute._tombstone WHERE stream_id = s.id AND stage = 'clearing')
          AND NOT (SELECT walroute._spans_among(ARRAY(
              SELECT h.message_id
              FROM walroute._group x JOIN walroute._lease l ON l.group_id = x.id, walroute._held(l.id, x.id, l.seqs) h
              WHERE x.stream_id = s.id AND l.expires_at > statement_timestamp()))) @> t.message_id
          AND (walroute._position_of(s.id, t.message_id) IS NOT NULL OR NOT EXISTS (
              SELECT FROM walroute._action WHERE id = t.action_id AND logged_at > now() - interval '1 hour'))
        LIMIT s.janitor_sweep_batch_size FOR UPDATE SKIP LOCKED));
    ids := ARRAY(SELECT message_id FROM walroute._tombstone WHERE stream_id = s.id AND stage = 'clearing');
    IF cardinality(ids) = 0 AND after_group = 0 THEN
        RETURN false;
    END IF;

    SELECT * INTO g FROM walroute._group WHERE stream_id = s.id AND id > after_group ORDER BY id LIMIT 1;
    IF NOT FOUND THEN
        PERFORM walroute._note_scan(s.id, 'cancelled', NULL, NULL, 0, false);
        -- A worker that could not see a tombstone may have made a dead letter, written an error or passed over a head,
        -- and may still do so while a delivery is unfinished. Such tombstones come round again.
        again := walroute._spans_among(ARRAY(
            SELECT walroute._unfinished_of(x, ids) FROM walroute._group x WHERE x.stream_id = s.id));
        PERFORM walroute._erase_errors(s, array_agg(message_id)), walroute._erase_tenants(s, array_agg(message_id))
        FROM walroute._tombstone WHERE stream_id = s.id AND stage = 'clearing' AND erased HAVING count(*) > 0;
        PERFORM walroute._revive_heads(s, array_agg(message_key)) FROM walroute._tombstone
        WHERE stream_id = s.id AND stage = 'clearing' AND NOT erased;
        UPDATE walroute._tombstone SET stage = CASE WHEN again @> message_id THEN 'new' END
        WHERE stream_id = s.id AND stage = 'clearing';
        RETURN isempty(again);
    END IF;
    IF EXISTS (SELECT FROM walroute._unfinished_of(g, ids)) THEN
        PERFORM walroute._wait_for_task(g);
        IF g.ordering = 'key' AND NOT walroute._lock_lines(g) THEN
            RETURN false;
        END IF;
        PERFORM walroute._discard_from_runs(g.id, walroute._spans_among(ids), true);
        PERFORM walroute._spill_expired(g.id);
        PERFORM walroute._end_cancelled_rows(g, walroute._rows_of_messages(s.id, ids), true);
    END IF;
    RETURN walroute._note_scan(s.id, 'cancelled', g.id, 0, 0, true);
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;

-- Once retention has passed an id, a missing message needs no tombstone to excuse it.
CREATE FUNCTION _sweep_tombstones(s _stream) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    keys text[];
BEGIN
    WITH removed AS (
        DELETE FROM walroute._tombstone WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM walroute._tombstone
            WHERE stream_id = s.id AND message_id <= (SELECT walroute._swept_id(s.id)) AND stage IS NULL
            LIMIT s.janitor_sweep_batch_size FOR UPDATE SKIP LOCKED))
        RETURNING message_id, message_key)
    SELECT array_agg(message_id), array_agg(message_key) INTO ids, keys FROM removed;
    PERFORM walroute._keep_keys(s, ids, keys) WHERE ids IS NOT NULL;
    RETURN (cardinality(ids) = s.janitor_sweep_batch_size) IS TRUE;
END
$$;

-- erase: cancel messages, remove whatever else has a part of them, and do the same to the copies that tasks made.

-- Overwrites the error texts of these messages' deliveries and logged attempts. A task's last error does not say which
-- message it is about, so it goes if the task has a row for any of them, as it does after a failure, or may have had.
CREATE FUNCTION _erase_errors(s _stream, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    UPDATE walroute._delivery SET last_error = 'erased'
    WHERE stream_id = s.id AND message_id = ANY (ids) AND last_error NOT IN ('erased', 'cancelled');
    UPDATE walroute._delivery_log SET error = 'erased'
    WHERE stream_id = s.id AND message_id = ANY (ids) AND error <> 'erased';
    UPDATE walroute._task_error SET last_error = 'erased'
    WHERE NOT failing AND last_error <> 'erased' AND task_id IN (
        SELECT task_id FROM walroute._group WHERE stream_id = s.id AND (walroute._swept_id(s.id) >= ANY (ids) OR id IN (
            SELECT group_id FROM walroute._delivery
            WHERE ctid = ANY ((SELECT walroute._rows_of_messages(s.id, ids))::tid[])
            UNION ALL
            SELECT consumer_group_id FROM walroute._delivery_log WHERE stream_id = s.id AND message_id = ANY (ids))));
END
$$;

-- Takes the keys out of an ordered group's lines, whose lock the caller has. A delivery that a worker holds
-- keeps its key only for the sake of other messages that wait behind it, and have the same.
CREATE FUNCTION _erase_from_lines(g _group, keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE walroute._delivery d SET message_key = NULL
    WHERE d.ctid = ANY (ARRAY(SELECT (SELECT x.ctid FROM walroute._delivery x
                                      WHERE x.group_id = g.id AND x.message_key = k AND x.turn = last.turn)
                              FROM (SELECT DISTINCT unnest(keys)) u(k), walroute._last_in_line(g.id, k) last))
      AND d.status || '' = 'leased'   -- keeps the planner off _delivery_due, which has the whole backlog
      AND walroute._has_tombstone(g.stream_id, d.message_id);
    WHILE walroute._move_lines_up(g, 2000) > 0 LOOP
        NULL;   -- each note has a key
    END LOOP;
END
$$;

-- The stream's groups that are destroyed and not yet purged.
CREATE FUNCTION _destroyed_groups(of_stream integer) RETURNS integer[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT group_id FROM _routing_change WHERE kind = 'drop_group' AND stream_id = of_stream);

-- Every id that anything of the stream's still has under this key.
CREATE FUNCTION _ids_under_key(of_stream integer, key text) RETURNS int8multirange
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    groups integer[] := ARRAY(SELECT id FROM walroute._group WHERE stream_id = of_stream)
                        || walroute._destroyed_groups(of_stream);
BEGIN
    RETURN walroute._spans_among(ARRAY(
        SELECT id FROM walroute._message WHERE stream_id = of_stream AND message_key = key
        UNION ALL
        SELECT message_id FROM walroute._tombstone WHERE stream_id = of_stream AND message_key = key
        UNION ALL
        SELECT message_id FROM walroute._expired_key WHERE stream_id = of_stream AND message_key = key
        UNION ALL
        SELECT message_id FROM walroute._compaction_head
        WHERE stream_id = of_stream AND message_key = key AND message_id IS NOT NULL
        UNION ALL
        SELECT message_id FROM walroute._delivery
        WHERE group_id = ANY (groups) AND message_key = key AND turn IS NOT NULL));
END
$$;

-- The stream's messages that have or had this key. A copy has its original's key, so the trail leads back from it to
-- one that is gone.
CREATE FUNCTION _ids_with_key(s _stream, key text) RETURNS bigint[]
LANGUAGE sql STABLE SET enable_seqscan = off BEGIN ATOMIC
    WITH RECURSIVE known(stream_id, ids) AS (
        SELECT id, _ids_under_key(id, key) FROM _downstream(s.id) id
        UNION ALL
        SELECT back.* FROM known k, LATERAL (
            SELECT o.stream_id, range_agg(int8range(o.message_id, o.message_id + 1))
            FROM _originals_of(k.stream_id, k.ids) o GROUP BY 1) back)
    SELECT ARRAY(SELECT _numbers(range_agg(span)) FROM known, unnest(ids) span WHERE stream_id = s.id);
END;

-- Erases within one stream, and returns how many were there or cancelled. Those that have expired get tombstones too,
-- since their deliveries may be unfinished.
CREATE FUNCTION _erase_messages(s _stream, ids bigint[], key text, OUT size bigint)
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    stored bigint[];
    keys text[];
    expired int8multirange;
    near int8range;
    rows tid[];
BEGIN
    SELECT m.ids, m.keys || key INTO stored, keys FROM walroute._lock_messages(s, ids, NULL) m;
    SELECT stored || array_agg(t.message_id), keys || array_agg(t.message_key) INTO stored, keys
    FROM walroute._tombstone t WHERE t.stream_id = s.id AND t.message_id = ANY (ids) AND NOT t.erased;
    size := cardinality(stored);
    expired := walroute._gone(s, walroute._spans(ARRAY(
        SELECT id FROM unnest(ids) id WHERE id BETWEEN 1 AND (SELECT walroute._swept_id(s.id)))));
    ids := ARRAY(SELECT unnest(stored) UNION SELECT walroute._numbers(expired) ORDER BY 1);

    -- Shuts out whoever could write errors about the messages: the holders of their leases, and whoever wants their rows.
    near := (SELECT int8range(min(id), max(id) + 1) FROM unnest(ids) id);
    PERFORM FROM walroute._lease l
    WHERE l.group_id IN (SELECT id FROM walroute._group WHERE stream_id = s.id)
      AND EXISTS (SELECT FROM walroute._held(l.id, l.group_id, l.seqs, near) h WHERE h.message_id = ANY (ids))
    ORDER BY l.id FOR KEY SHARE;
    LOOP   -- a receive that is waited for leaves a new row in place of the old, with the same error
        rows := walroute._rows_of_messages(s.id, ids);
        PERFORM FROM walroute._delivery WHERE ctid = ANY (rows) FOR UPDATE;
        EXIT WHEN rows = walroute._rows_of_messages(s.id, ids);
    END LOOP;

    keys := keys || ARRAY(SELECT message_key FROM walroute._delivery
                          WHERE ctid = ANY ((SELECT walroute._rows_of_messages(s.id, ids))::tid[])
                          UNION
                          SELECT message_key FROM walroute._compaction_head
                          WHERE stream_id = s.id AND message_id = ANY (ids));
    DELETE FROM walroute._idempotency_key WHERE stream_id = s.id AND message_id = ANY (ids);
    -- Heads that have nothing but the key go. Another may have come from a producer since the messages were chosen.
    PERFORM FROM walroute._compaction_head WHERE stream_id = s.id AND message_key = ANY (keys)
    ORDER BY message_key FOR UPDATE;
    DELETE FROM walroute._compaction_head h WHERE h.stream_id = s.id AND h.message_key = ANY (keys)
      AND (h.message_id IS NULL OR NOT EXISTS (SELECT FROM walroute._messages(s, ARRAY[h.message_id])));
    PERFORM walroute._remove_messages(s, ids, NULL, walroute._log_removal('erase', s, stored), true);
    PERFORM walroute._erase_errors(s, ids);
    PERFORM walroute._end_cancelled_rows_of_all(s, ids, true), walroute._revive_heads(s, keys);
    PERFORM walroute._erase_tenants(s, ids);
    PERFORM walroute._erase_from_lines(g, keys) FROM walroute._group g WHERE g.stream_id = s.id AND g.ordering = 'key';
END
$$;

-- Purges now what the stream's destroyed groups have of the messages, and the stream itself if that is destroyed.
CREATE FUNCTION _erase_from_destroyed(of_stream integer, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    groups integer[] := walroute._destroyed_groups(of_stream);
BEGIN
    PERFORM FROM walroute._turn WHERE group_id = ANY (groups) AND last_turn = 0 FOR UPDATE;   -- a last receive
    PERFORM FROM walroute._flow WHERE group_id = ANY (groups) FOR UPDATE;
    DELETE FROM walroute._lane WHERE group_id = ANY (groups);
    UPDATE walroute._run SET tenant = NULL
    WHERE group_id + 0 = ANY (groups) AND tenant > '' AND message_ids && ids;
    DELETE FROM walroute._delivery
    WHERE ctid = ANY ((SELECT walroute._rows_of_messages(of_stream, ids))::tid[]) AND group_id + 0 = ANY (groups);
    DELETE FROM walroute._freed_key WHERE group_id = ANY (groups);
    IF NOT EXISTS (SELECT FROM walroute._stream WHERE id = of_stream) THEN
        DELETE FROM walroute._message WHERE stream_id = of_stream AND id = ANY (ids);
        DELETE FROM walroute._tombstone WHERE stream_id = of_stream AND message_id = ANY (ids);
        DELETE FROM walroute._delivery_log WHERE stream_id = of_stream AND message_id = ANY (ids);
    END IF;
END
$$;

-- Erases the messages that one selector names, and then their copies. A copy is younger than its original, so this
-- ends even where routes have been turned round.
CREATE FUNCTION _erase_with_copies(of_stream integer, ids bigint[], key text) RETURNS bigint
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    s walroute._stream := walroute._stream_by_id(of_stream);
    copier record;
    size bigint;
    spans int8multirange;
    copies record;
BEGIN
    IF s.id IS NOT NULL THEN
        -- Waits for whoever could copy the stream's messages or their keys, and keeps them out: the tasks that produce, and
        -- the receivers of lanes and lines. The caller's lock on the registry keeps out new tasks, and route_now.
        FOR copier IN SELECT g, to_id FROM walroute._group g JOIN walroute._task t ON t.id = g.task_id,
                          unnest(ARRAY[t.to_stream_id, t.error_stream_id]) to_id
                      WHERE g.stream_id = s.id AND to_id IS NOT NULL ORDER BY t.id LOOP
            PERFORM walroute._wait_for_task(copier.g);
            PERFORM walroute._check_trail_is_seen(copier.g, copier.to_id) WHERE walroute._snapshot_is_fixed();
        END LOOP;
        PERFORM walroute._lock_lanes(s);
        PERFORM walroute._wait_for_lines(g)
        FROM (SELECT x FROM walroute._group x WHERE x.stream_id = s.id AND x.ordering = 'key' ORDER BY x.id) ordered(g);

        ids := coalesce(ids, walroute._ids_with_key(s, key));
        size := walroute._erase_messages(s, ids, key);
    END IF;
    PERFORM walroute._erase_from_destroyed(of_stream, ids);
    DELETE FROM walroute._expired_key WHERE stream_id = of_stream AND message_id = ANY (ids);
    spans := walroute._spans_among(ARRAY(SELECT id FROM unnest(ids) id WHERE id < 9223372036854775807));
    FOR copies IN SELECT c.stream_id, array_agg(c.message_id) AS ids FROM walroute._copies_of(of_stream, spans) c
                  GROUP BY 1 ORDER BY 1 LOOP
        PERFORM walroute._erase_with_copies(copies.stream_id, copies.ids, NULL);
    END LOOP;
    RETURN size;
END
$$;

CREATE FUNCTION erase(stream text, message_ids bigint[] DEFAULT NULL, message_key text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM walroute._find_stream(stream), walroute._check_one_selector(message_ids, message_key);
    PERFORM walroute._lock_registry();
    RETURN walroute._erase_with_copies((walroute._find_stream(stream)).id, message_ids, message_key);
END
$$;

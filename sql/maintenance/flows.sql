-- Clearing up after flows: their step of upkeep, and their part of erase.

-- A flow's lanes outlast its tenants and priorities, until the messages that were routed with those have been handed out.
-- Without lanes, the runs well past the mark must be untouched, and that can be told only with receives shut out.
CREATE FUNCTION _close_lanes(of_group integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM walroute._group WHERE id = of_group FOR UPDATE;
    PERFORM FROM walroute._flow WHERE group_id = of_group FOR UPDATE;
    PERFORM walroute._catch_mark_up(of_group);
    UPDATE walroute._flow f SET seen_seq = NULL, fronts = '{}'
    WHERE group_id = of_group AND num_nonnulls(tenant_segment, priorities) = 0 AND NOT EXISTS (
        SELECT FROM walroute._run
        WHERE group_id = of_group AND seq < f.seen_seq AND claimed > 0
          AND seq >= (SELECT unclaimed_from FROM walroute._newest_mark WHERE group_id = of_group));
    IF FOUND THEN
        DELETE FROM walroute._lane WHERE group_id = of_group;
        DELETE FROM walroute._freed_key WHERE group_id = of_group;
        UPDATE walroute._delivery SET status = 'ready' WHERE group_id = of_group AND status = 'parked';
        DELETE FROM walroute._flow WHERE group_id = of_group AND max_in_flight IS NULL AND rate IS NULL;
        UPDATE walroute._group SET has_flow = NOT FOUND WHERE id = of_group;
    END IF;
END
$$;

-- Handouts go a minute after they stop counting, or if the clock has been set back to before them.
CREATE FUNCTION _sweep_flows(s _stream) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    removed bigint;
BEGIN
    PERFORM walroute._close_lanes(g.id) FROM walroute._group g JOIN walroute._flow f ON f.group_id = g.id
    WHERE g.stream_id = s.id AND CASE WHEN f.seen_seq IS NOT NULL AND num_nonnulls(f.tenant_segment, f.priorities) = 0 THEN
              NOT EXISTS (SELECT FROM walroute._lane WHERE group_id = g.id AND (tenant, priority) <> ('', 0) OFFSET 0)
          AND NOT EXISTS (SELECT FROM walroute._routing_change WHERE group_id = g.id AND position IS NULL)
          AND NOT EXISTS (SELECT FROM walroute._history WHERE group_id = g.id)
          AND NOT EXISTS (SELECT FROM walroute._run WHERE group_id = g.id AND seq >= f.seen_seq AND (tenant, priority) <> ('', 0)
                                                      AND claimed < cardinality(message_ids) OFFSET 0)
          END;

    DELETE FROM walroute._handout WHERE ctid = ANY (ARRAY(
        SELECT h.ctid FROM walroute._group g LEFT JOIN walroute._flow f ON f.group_id = g.id, LATERAL (
            SELECT ctid FROM walroute._handout
            WHERE group_id + 0 = g.id
              AND timezone('UTC', slot) < timezone('UTC', now()) - interval '1 min'
                                          - coalesce(280 * walroute._slot_length(f), '0')
            UNION ALL
            SELECT ctid FROM walroute._handout
            WHERE group_id + 0 = g.id AND timezone('UTC', slot) > timezone('UTC', now()) + interval '1 min'
              AND handed_at > clock_timestamp() + interval '1 min'
            OFFSET 0) h
        WHERE g.stream_id = s.id LIMIT s.janitor_sweep_batch_size));
    GET DIAGNOSTICS removed = ROW_COUNT;
    RETURN removed = s.janitor_sweep_batch_size;
END
$$;

-- Waits for the receives of the stream's groups that have lanes, and keeps them out.
CREATE FUNCTION _lock_lanes(s _stream) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM walroute._flow
    WHERE group_id IN (SELECT id FROM walroute._group WHERE stream_id = s.id) AND seen_seq IS NOT NULL
    ORDER BY group_id FOR UPDATE;
END
$$;

-- A tenant is part of a routing key. This takes it off the erased messages' rows, and off their runs and lanes unless
-- those have other messages. Such rows no longer count for the tenant, so its lanes are let back into the rotation.
CREATE FUNCTION _erase_tenants(s _stream, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    spans int8multirange := walroute._spans_among(ids);
    g walroute._group;
    runs bigint[];
    held bigint[];
    kept int8multirange;
    tenants text[];
BEGIN
    PERFORM walroute._lock_lanes(s);
    FOR g IN SELECT * FROM walroute._group x WHERE x.stream_id = s.id AND (
                 EXISTS (SELECT FROM walroute._run WHERE group_id + 0 = x.id AND tenant > '' OFFSET 0)
                 OR EXISTS (SELECT FROM walroute._delivery WHERE group_id + 0 = x.id AND tenant > '' OFFSET 0)) LOOP
        PERFORM walroute._discard_from_runs(g.id, spans, true);
        SELECT array_agg(DISTINCT seq), array_agg(id), array_agg(DISTINCT tenant) INTO runs, held, tenants
        FROM walroute._run, unnest(message_ids) id
        WHERE group_id + 0 = g.id AND tenant > '' AND spans && int8range(low_id, high_id + 1) AND spans @> ANY (message_ids);
        kept := walroute._spans_among(ARRAY(SELECT id FROM walroute._messages(s, held) WHERE held IS NOT NULL));
        UPDATE walroute._run SET tenant = '' WHERE group_id = g.id AND seq = ANY (runs) AND NOT kept @> ANY (message_ids)
                                               AND claimed = cardinality(message_ids);
        WITH named AS (
            SELECT ctid AS place, tenant FROM walroute._delivery
            WHERE ctid = ANY ((SELECT walroute._rows_of_messages(s.id, ids))::tid[]) AND group_id + 0 = g.id
              AND tenant || '' > ''   -- keeps the planner off _delivery_lane
        ), blanked AS (UPDATE walroute._delivery SET tenant = '' WHERE ctid = ANY (ARRAY(SELECT place FROM named)))
        SELECT tenants || array_agg(DISTINCT tenant) INTO tenants FROM named;

        DELETE FROM walroute._freed_key WHERE group_id = g.id AND message_key = ANY (tenants);
        DELETE FROM walroute._lane l
        WHERE l.group_id = g.id AND l.tenant = ANY (tenants)
          AND NOT EXISTS (SELECT FROM walroute._run r
                          WHERE (r.group_id + 0, r.tenant, r.priority) = (g.id, l.tenant, l.priority)
                            AND r.seq >= l.next_run AND r.claimed < cardinality(r.message_ids) OFFSET 0)
          AND NOT EXISTS (SELECT FROM walroute._delivery d
                          WHERE (d.group_id + 0, d.tenant, d.status || '', d.priority) = (g.id, l.tenant, 'parked', l.priority)
                          OFFSET 0);
        UPDATE walroute._lane SET held_until = NULL, rotation = DEFAULT
        WHERE group_id = g.id AND tenant = ANY (tenants) AND held_until IS NOT NULL;
    END LOOP;
END
$$;

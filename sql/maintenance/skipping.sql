-- skip: discarding deliveries that no worker has. Those in runs get no rows: they are claimed, and _skipped has their
-- seqs.

-- Moves the group's mark up, if runs that were skipped, or taken from lanes, have left it far behind.
CREATE FUNCTION _catch_mark_up(of_group integer) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    SELECT _write_mark(of_group, next.seq) FROM _newest_mark m, LATERAL (
        SELECT coalesce((SELECT seq FROM _run WHERE group_id = of_group AND seq >= m.floor_seq
                           AND claimed < cardinality(message_ids) ORDER BY seq LIMIT 1),
                        (SELECT max(seq) FROM _run WHERE group_id = of_group))
        WHERE EXISTS (SELECT FROM _skipped WHERE group_id = of_group AND last_seq >= m.unclaimed_from)
           OR EXISTS (SELECT FROM _flow WHERE group_id = of_group AND seen_seq > m.unclaimed_from)
        OFFSET 0) next(seq)   -- reads the runs only if that is so
    WHERE m.group_id = of_group AND next.seq >= m.unclaimed_from;
END;

-- Discards the unclaimed deliveries of the messages in `ids`, and returns their seqs. A claim can only take a run's
-- front, so they change places with those that stay. A run is left alone unless all that it would give up is `among`
-- these seqs. The caller has an ordered group's lines, or a task's row.
CREATE FUNCTION _discard_from_runs(of_group integer, ids int8multirange, are_cancelled boolean,
                                   among int8multirange DEFAULT '{(,)}') RETURNS int8multirange
LANGUAGE plpgsql AS $$
DECLARE
    first_open bigint := (SELECT m.first_open FROM walroute._newest_mark m WHERE m.group_id = of_group);
    runs tid[];
    seqs int8multirange;
BEGIN
    -- A run that a receive has locked is waited for, since that may take only a part of it.
    runs := ARRAY(
        SELECT r.ctid FROM walroute._run r
        WHERE r.group_id = of_group AND r.seq >= first_open AND among @> r.seq + r.claimed
          AND r.claimed < cardinality(r.message_ids) AND ids && int8range(r.low_id, r.high_id + 1)
          AND (ids @> int8range(r.low_id, r.high_id + 1) OR ids @> ANY (r.message_ids[r.claimed + 1:]))
        ORDER BY r.seq FOR NO KEY UPDATE);

    WITH plan AS MATERIALIZED (
        SELECT r.ctid AS place, first, size, nullif(f.message_ids, r.message_ids) AS reordered
        FROM walroute._run r LEFT JOIN LATERAL (
                 -- If only a part may go: the run's ids, with those moved up before the other unclaimed ones.
                 SELECT array_agg(id ORDER BY n > r.claimed AND NOT ids @> id, n) AS message_ids,
                        count(*) FILTER (WHERE n > r.claimed AND ids @> id) AS moved
                 FROM unnest(r.message_ids) WITH ORDINALITY u(id, n)
                 WHERE NOT ids @> int8range(r.low_id, r.high_id + 1) HAVING count(*) > 0) f ON true,
             LATERAL (VALUES (r.seq + r.claimed, coalesce(f.moved, cardinality(r.message_ids) - r.claimed))) front(first, size)
        WHERE r.ctid = ANY (runs) AND among @> int8range(first, first + size)
    ), claimed AS (
        UPDATE walroute._run r
        SET claimed = r.claimed + p.size, message_ids = coalesce(p.reordered, r.message_ids),
            consecutive = r.consecutive AND p.reordered IS NULL
        FROM plan p WHERE r.ctid = p.place)
    SELECT range_agg(int8range(first, first + size)) INTO seqs FROM plan;

    INSERT INTO walroute._skipped (group_id, first_seq, last_seq, cancelled)
    SELECT of_group, lower(s), upper(s) - 1, are_cancelled FROM unnest(seqs) s;
    PERFORM walroute._add_tally(of_group, dropped => sum(upper(s) - lower(s))::bigint), walroute._catch_mark_up(of_group)
    FROM unnest(seqs) s HAVING count(*) > 0;
    RETURN coalesce(seqs, '{}');
END
$$;

-- Ids that include those of the group's unfinished messages that were produced up to a time, and no later one's.
-- Ids and times rise together but for a short stretch, and only that is listed one by one.
CREATE FUNCTION _ids_until(s _stream, g _group, until timestamptz) RETURNS int8multirange
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET enable_seqscan = on AS $$
DECLARE
    low bigint;
    high bigint;
    first_new bigint;
    last_old bigint;
BEGIN
    SELECT min(low_id), max(high_id) INTO low, high FROM (
        SELECT low_id, high_id FROM walroute._open_run WHERE group_id = g.id
        UNION ALL SELECT message_id, message_id FROM walroute._leased_in_run WHERE group_id = g.id
        UNION ALL SELECT message_id, message_id FROM walroute._unfinished_row WHERE group_id = g.id) bounds;
    SELECT coalesce(min(id) FILTER (WHERE produced_at > until), high + 1), max(id) FILTER (WHERE produced_at <= until)
    INTO first_new, last_old FROM walroute._message
    WHERE stream_id = s.id AND id BETWEEN low AND high AND (segment = -1 OR segment
          BETWEEN walroute._segment(low, s.partition_size) AND walroute._segment(high, s.partition_size));
    RETURN CASE WHEN low IS NULL THEN '{}' ELSE multirange(int8range(low, first_new)) + (
        SELECT coalesce(range_agg(int8range(m.id, m.id + 1)), '{}')
        FROM walroute._messages_in(s, multirange(int8range(first_new, greatest(last_old + 1, first_new))), high) m
        WHERE m.produced_at <= until) END;
END
$$;

CREATE FUNCTION skip_deliveries(stream text, consumer_group text, until timestamptz DEFAULT NULL,
                                among int8multirange DEFAULT NULL, OUT messages bigint, OUT seqs int8multirange)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET timezone = 'UTC' AS $$
DECLARE
    g walroute._group := walroute._find_group(stream, consumer_group);
    s walroute._stream := walroute._stream_by_id(g.stream_id);
    ids int8multirange;
    row_seqs bigint[];
BEGIN
    PERFORM walroute._wait_for_task(g);
    PERFORM FROM walroute._flow WHERE group_id = g.id FOR UPDATE;   -- its receives lock runs in another order
    PERFORM walroute._wait_for_lines(g);
    ids := CASE WHEN until IS NULL THEN '{(,)}' ELSE walroute._ids_until(s, g, until) END
           - walroute._still_cancelled(s.id);
    among := coalesce(among, '{(,)}');
    seqs := walroute._discard_from_runs(g.id, ids, false, among);

    -- The deliveries that have rows, or are in expired leases. Whoever has one of those locked is about to end it or
    -- to take it over.
    PERFORM walroute._spill_expired(g.id);
    row_seqs := ARRAY(SELECT seq FROM walroute._delivery
                      WHERE group_id = g.id AND status IN ('ready', 'delayed', 'retrying')
                        AND ids @> message_id AND among @> seq FOR UPDATE)
             || ARRAY(SELECT seq FROM walroute._delivery
                      WHERE group_id = g.id AND status = 'parked' AND ids @> message_id AND among @> seq FOR UPDATE)
             || ARRAY(SELECT seq FROM walroute._delivery
                      WHERE group_id = g.id AND status = 'leased' AND available_at <= clock_timestamp()
                        AND ids @> message_id AND among @> seq FOR UPDATE SKIP LOCKED);
    PERFORM walroute._conclude(g, row_seqs, 'discarded', 'skipped');
    seqs := seqs + walroute._spans_among(row_seqs);

    messages := (SELECT coalesce(sum(upper(span) - lower(span)), 0) FROM unnest(seqs) span);
    PERFORM walroute._log_action('skip', s, g, messages, jsonb_build_object('until', until));
    PERFORM walroute._warn(format('consumer group "%s" is still being given retained messages', g.name),
                           'Those are not skipped. Call this again when history_left in consumer_status is NULL.')
    WHERE EXISTS (SELECT FROM walroute._history WHERE group_id = g.id)
       OR EXISTS (SELECT FROM walroute._routing_change WHERE group_id = g.id AND position IS NULL AND history);
END
$$;

CREATE FUNCTION skip(stream text, consumer_group text, until timestamptz DEFAULT NULL) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (skip_deliveries(stream, consumer_group, until)).messages;

-- Joining the lines of an ordered group. Deliveries join in the order in which they could first be had: those in
-- runs when they were routed, and delayed and redriven rows when they fell due. The clock decides only how late
-- such a row comes: nothing ever passes a run's delivery that has a lower seq.

-- The group's rows that have fallen due by `until` and are in no line, by their dates.
CREATE FUNCTION _rows_to_join(of_group integer, moment timestamptz, until timestamptz)
RETURNS TABLE (seq bigint, message_id bigint, available_at timestamptz)
LANGUAGE sql STABLE BEGIN ATOMIC
    (SELECT d.seq, d.message_id, d.available_at FROM _delivery d
     WHERE d.group_id = of_group AND d.status IN ('ready', 'delayed', 'leased', 'retrying')
       AND num_nonnulls(d.turn) = 0 AND (d.status <> 'ready')::integer = 0 AND d.available_at <= until
     ORDER BY d.available_at, d.seq)
    UNION ALL
    (SELECT d.seq, d.message_id, d.available_at FROM _delivery d
     WHERE d.group_id = of_group AND d.status IN ('ready', 'delayed', 'leased', 'retrying')
       AND num_nonnulls(d.turn) = 0 AND (d.status <> 'ready')::integer = 1 AND d.available_at <= least(moment, until)
     ORDER BY d.available_at, d.seq)
    ORDER BY available_at, seq;
END;

-- The turn of the last in a key's line.
CREATE FUNCTION _last_in_line(of_group integer, key text) RETURNS TABLE (turn bigint)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT d.turn FROM _delivery d WHERE d.group_id = of_group AND d.message_key = key AND d.turn IS NOT NULL
    ORDER BY d.turn DESC LIMIT 1;
END;

-- Gives each of these deliveries a row: at the end of its key's line, or as superseded. `alone` says that the group's
-- lines have nothing else.
CREATE FUNCTION _line_up(s _stream, g _group, seqs bigint[], ids bigint[], moments timestamptz[],
                         alone boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    messages record := walroute._keys_and_heads(s, ids);
    turn_before bigint := walroute._take_turns(g, cardinality(seqs));
    barrier integer := array_position(messages.keys, '');
BEGIN
    INSERT INTO walroute._delivery (seq, message_id, group_id, stream_id, status, available_at, message_key, turn)
    SELECT j.seq, j.id, g.id, g.stream_id, j.status, CASE WHEN NOT j.lost THEN j.moment END,
           CASE WHEN j.lost THEN NULL WHEN j.n >= barrier THEN '' ELSE j.key END,
           CASE WHEN NOT j.lost THEN turn_before + j.n END
    FROM (SELECT *, CASE WHEN u.lost THEN 'superseded'
                         WHEN u.n >= barrier THEN CASE WHEN alone AND u.n = 1 THEN 'ready' ELSE 'parked' END
                         WHEN u.key IS NULL THEN 'ready'
                         WHEN row_number() OVER (PARTITION BY u.key COLLATE "C", u.lost ORDER BY u.n) > 1 THEN 'parked'
                         WHEN (SELECT turn FROM walroute._last_in_line(g.id, u.key)) IS NOT NULL THEN 'parked'
                         ELSE 'ready' END AS status
          FROM unnest(seqs, ids, moments, messages.keys, messages.superseded)
               WITH ORDINALITY u(seq, id, moment, key, lost, n)
          OFFSET 0) j   -- decides each status once
    ON CONFLICT (group_id, seq) DO UPDATE
    SET status = excluded.status, available_at = excluded.available_at, message_key = excluded.message_key,
        turn = excluded.turn;
    PERFORM walroute._log_superseded(g, seqs, messages.superseded);
END
$$;

-- Lines up as many as `most` due rows, and as many from the runs. Returns how many have joined.
CREATE FUNCTION _join_lines(s _stream, g _group, most integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    room integer := most;
    left_out record;
    claim walroute._claim;
    front record;
    joiners record;
    can_move boolean := (SELECT b.can_move FROM walroute._barrier_can_move(g.id) b);
BEGIN
    IF NOT can_move THEN
        RETURN 0;
    ELSIF can_move THEN
        SELECT array_agg(seq) AS seqs, array_agg(message_id) AS ids, array_agg(available_at) AS moments INTO joiners
        FROM (SELECT * FROM walroute._delivery WHERE group_id = g.id AND message_key = '' AND turn IS NOT NULL
              ORDER BY turn FOR UPDATE) held;
        PERFORM walroute._line_up(s, g, joiners.seqs, joiners.ids, joiners.moments, true) WHERE joiners.seqs IS NOT NULL;
        RETURN coalesce(cardinality(joiners.seqs), 0);
    END IF;

    -- No run is claimed that must come after a due row for which there is no room yet.
    SELECT * INTO left_out FROM walroute._rows_to_join(g.id, moment, 'infinity') OFFSET most LIMIT 1;
    IF FOUND THEN
        SELECT least(most, coalesce(sum(cardinality(r.message_ids) - r.claimed), 0)) INTO room
        FROM (SELECT * FROM walroute._open_run WHERE group_id = g.id LIMIT most) r
        WHERE r.routed_at < left_out.available_at OR r.seq + r.claimed < left_out.seq;
    END IF;
    claim := walroute._claim_runs(g.id, room);
    SELECT r.seq + r.claimed AS seq, r.routed_at INTO front FROM walroute._open_run r WHERE r.group_id = g.id LIMIT 1;

    SELECT array_agg(j.seq) AS seqs, array_agg(j.id) AS ids, array_agg(j.since) AS moments INTO joiners
    FROM (SELECT seq, id, greatest(due_at, max(routed_at) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING)) AS since FROM (
              SELECT n, r.message_ids[n - r.run_seq + 1], r.routed_at, NULL::timestamptz
              FROM walroute._runs_over(g.id, claim.seqs) r, generate_series(lower(r.part), upper(r.part) - 1) n
              UNION ALL
              (SELECT d.seq, d.message_id, NULL, d.available_at
               FROM walroute._rows_to_join(g.id, moment, coalesce(front.routed_at, 'infinity')) d
               WHERE (d.seq < front.seq) IS NOT FALSE LIMIT most)) every(seq, id, routed_at, due_at)
          ORDER BY since, seq) j;
    IF joiners.seqs IS NULL THEN
        RETURN 0;
    END IF;
    PERFORM walroute._line_up(s, g, joiners.seqs, joiners.ids, joiners.moments);
    RETURN cardinality(joiners.seqs);
END
$$;

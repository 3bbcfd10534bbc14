-- Taking over the deliveries of expired leases.

-- The expired leases that began in the runs which a mark leaves open. Its quiet time says nothing of those.
CREATE FUNCTION _expired_near_front(of_group integer, floor_seq bigint, open_runs bigint[], moment timestamptz)
RETURNS TABLE (id uuid)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT l.id FROM _open_ranges(floor_seq, open_runs) x, LATERAL (
        SELECT id FROM _lease WHERE group_id = of_group AND first_run BETWEEN x.first AND x.last AND expires_at <= moment
        ORDER BY first_run) l;   -- keeps the planner off _lease_expiry
END;

-- All of a group's expired leases on runs. It reads neither the live ones, nor those ended before the quiet time.
CREATE FUNCTION _expired_leases(of_group integer, moment timestamptz) RETURNS TABLE (id uuid)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT l.id FROM _newest_mark m, LATERAL (
        (SELECT id FROM _lease WHERE group_id = of_group AND expires_at BETWEEN m.quiet_until AND moment
           AND first_run + 0 < m.floor_seq AND first_run + 0 <> ALL (m.open_runs)   -- keeps the planner off _lease_run
         ORDER BY expires_at)
        UNION ALL
        SELECT id FROM _expired_near_front(of_group, m.floor_seq, m.open_runs, moment)) l
    WHERE m.group_id = of_group;
END;

-- Gives a row to each of the lease's deliveries in `spans`. They stay the lease's.
CREATE FUNCTION _spill(l _lease, spans int8multirange) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    g walroute._group := walroute._group_of(l);
    spilled integer;
BEGIN
    INSERT INTO walroute._delivery (seq, message_id, group_id, stream_id, attempt, alone, status,
                                    available_at, lease_id, priority, tenant)
    SELECT c.seq, c.message_id, g.id, g.stream_id, 1, l.alone, 'leased', l.expires_at, l.id, c.priority, c.tenant
    FROM walroute._run_content(l.group_id, spans) c
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS spilled = ROW_COUNT;
    RETURN spilled;
END
$$;

-- Spills whole runs of an expired lease until it has `wanted`, and returns how many it is still short of.
-- Once all has been spilled, the lease is needed only to tell its holder what it still has.
CREATE FUNCTION _spill_runs(l _lease, wanted integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    run record;
    whole boolean := true;
BEGIN
    FOR run IN SELECT r.run_seq, r.part FROM walroute._runs_over(l.group_id, l.seqs) r
               WHERE (SELECT true FROM walroute._delivery d
                      WHERE d.group_id = l.group_id AND d.seq = lower(r.part)) IS NULL LOOP
        IF wanted <= 0 THEN
            RETURN 0;
        END IF;
        PERFORM FROM walroute._run WHERE group_id = l.group_id AND seq = run.run_seq FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            wanted := wanted - walroute._spill(l, multirange(run.part));
        ELSE
            whole := false;
        END IF;
    END LOOP;
    UPDATE walroute._lease SET seqs = '{}', first_run = NULL, plain = false
    WHERE whole AND id = (SELECT id FROM walroute._lease WHERE id = l.id FOR UPDATE SKIP LOCKED);
    RETURN wanted;
END
$$;

-- Spills at least `wanted` deliveries of expired leases, so that _lease_rows finds them. Receivers
-- share a large lease: each locks it only against its holder, then takes whole runs.
CREATE FUNCTION _spill_expired(of_group integer, wanted integer DEFAULT 2147483647) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    lease_id uuid;
    l walroute._lease;
BEGIN
    FOR lease_id IN SELECT id FROM walroute._expired_leases(of_group, moment) LOOP
        SELECT * INTO l FROM walroute._lease WHERE id = lease_id AND expires_at <= moment FOR KEY SHARE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        wanted := walroute._spill_runs(l, wanted);
        EXIT WHEN wanted <= 0;
    END LOOP;
    PERFORM walroute._renew_quiet(of_group);
END
$$;

-- Marks, which spare receive the runs that are finished and the leases that are live. See _mark for what one says.

-- There is one for every group. A mark is written at least every 16 runs, so no run from `unclaimed_from` on has been
-- touched, unless it was skipped or is in a lane. No run before `first_open` has anything unclaimed.
CREATE VIEW _newest_mark AS
SELECT g.id AS group_id, coalesce(m.floor_seq, 0) AS floor_seq, coalesce(m.open_runs, '{}') AS open_runs,
       coalesce(m.quiet_until, 'infinity') AS quiet_until, coalesce(m.floor_seq, 0) + 16 * most AS unclaimed_from,
       coalesce(least(m.floor_seq, m.open_runs[1]), 0) AS first_open, g.stream_id, g.name, g.ordering, g
FROM _run_length, _group g
LEFT JOIN LATERAL (SELECT floor_seq, open_runs, quiet_until FROM _mark WHERE group_id = g.id
                   ORDER BY floor_seq DESC, quiet_until DESC LIMIT 1) m ON true;

-- The first and last seq of each range of runs that a mark leaves open: those it lists, and all from its floor on.
CREATE FUNCTION _open_ranges(floor_seq bigint, open_runs bigint[]) RETURNS TABLE (first bigint, last bigint)
LANGUAGE sql IMMUTABLE BEGIN ATOMIC
    SELECT n, CASE n WHEN floor_seq THEN 9223372036854775807 ELSE n END
    FROM (SELECT unnest(open_runs || floor_seq)) u(n);
END;

-- Runs with something unclaimed.
CREATE VIEW _open_run AS
SELECT m.group_id, r.seq, r.low_id, r.high_id, r.routed_at, r.claimed, r.message_ids
FROM _newest_mark m, _open_ranges(m.floor_seq, m.open_runs) x,
     LATERAL (SELECT * FROM _run WHERE group_id = m.group_id AND seq BETWEEN x.first AND x.last ORDER BY seq) r
WHERE r.claimed < cardinality(r.message_ids);

-- A row if the group has any. This starts up in half the time of the view, but reads past what is finished from the first
-- run that the mark lists. So it is for groups that one session at a time claims from, whose marks seldom list any.
CREATE FUNCTION _has_open_run(of_group integer) RETURNS TABLE (has_one boolean)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT true FROM _run
    WHERE group_id = of_group AND claimed < cardinality(message_ids)
      AND seq >= (SELECT first_open FROM _newest_mark WHERE group_id = of_group)
    ORDER BY seq LIMIT 1;
END;

-- Moves the group's floor up. `expiry` is that of a lease which the caller is about to write, if any.
-- It is one statement, so another session's claim shows either as an open run or as a lease.
CREATE FUNCTION _write_mark(of_group integer, new_floor bigint, expiry timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO walroute._mark (floor_seq, group_id, open_runs, quiet_until)
    SELECT new_floor, of_group,
           ARRAY(SELECT r.seq FROM walroute._open_ranges(m.floor_seq, m.open_runs) x, LATERAL (
                     SELECT seq FROM walroute._run
                     WHERE group_id = of_group AND seq BETWEEN x.first AND least(x.last, new_floor - 1)
                       AND claimed < cardinality(message_ids) ORDER BY seq) r),
           least(m.quiet_until, expiry, (
               SELECT min(l.expires_at) FROM walroute._open_ranges(m.floor_seq, m.open_runs) x, LATERAL (
                   SELECT expires_at FROM walroute._lease
                   WHERE group_id = of_group AND first_run BETWEEN x.first AND least(x.last, new_floor - 1)
                   ORDER BY first_run) l))
    FROM walroute._newest_mark m WHERE m.group_id = of_group AND m.floor_seq < new_floor;
END
$$;

-- Once the quiet time has passed, moves it on to the next expiry. So each lease that has been ended is read past once.
CREATE FUNCTION _renew_quiet(of_group integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO walroute._mark (floor_seq, group_id, open_runs, quiet_until)
    SELECT m.floor_seq, of_group, m.open_runs, coalesce(next.expires_at, 'infinity')
    FROM (SELECT * FROM walroute._newest_mark WHERE group_id = of_group AND quiet_until <= clock_timestamp()) m
    LEFT JOIN LATERAL (SELECT expires_at FROM walroute._lease
                       WHERE group_id = of_group AND expires_at >= m.quiet_until
                         AND first_run + 0 IS NOT NULL   -- keeps the planner off _lease_run
                       ORDER BY expires_at LIMIT 1) next ON true
    WHERE next.expires_at IS DISTINCT FROM m.quiet_until;
END
$$;

-- The steps that merge many small rows, which have to stay, into few.

-- A quiet stream is routed a message or two at a time, which leaves a row for each. This merges a
-- group's short finished runs, so that what stays is about eight bytes a delivery.
-- None spans more than _merge_reach(), which those who read merged runs rely on.
CREATE FUNCTION _merge_runs(s _stream) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    g record;
    looked_at bigint;
    last_seq bigint;
    total bigint := 0;
BEGIN
    FOR g IN SELECT r.group_id, r.packed_seq, least(m.first_open, (
                 SELECT min(l.first_run) FROM walroute._lease l
                 WHERE l.group_id = r.group_id AND l.first_run > r.packed_seq)) AS finished_below
             FROM walroute._routed_group r JOIN walroute._newest_mark m USING (group_id)
             WHERE r.stream_id = s.id AND m.floor_seq > r.packed_seq + 128 LOOP
        CONTINUE WHEN g.finished_below <= g.packed_seq + 128;
        WITH window_runs AS MATERIALIZED (
            SELECT r.seq, r.claimed, r.seq - r.offered AS gaps FROM walroute._run r
            WHERE r.group_id = g.group_id AND r.seq > g.packed_seq AND r.seq < g.finished_below
            ORDER BY r.seq LIMIT greatest(s.janitor_sweep_batch_size, 128)
        ), bundle AS (
            SELECT min(seq) AS first_seq, max(seq) AS last_seq FROM window_runs
            GROUP BY gaps, seq / walroute._merge_reach()
            HAVING count(*) > 1 AND avg(claimed) < 8 AND max(seq + claimed) - min(seq) = sum(claimed)
        ), merged AS (
            SELECT count(walroute._join_runs(g.group_id, b.first_seq, b.last_seq)) FROM bundle b
        )
        SELECT count(*), max(w.seq) INTO looked_at, last_seq FROM window_runs w, merged m WHERE m.count >= 0;
        UPDATE walroute._routed_group SET packed_seq = coalesce(last_seq, g.finished_below - 1)
        WHERE group_id = g.group_id;
        total := total + looked_at;
        EXIT WHEN total >= s.janitor_sweep_batch_size;
    END LOOP;
    RETURN total >= s.janitor_sweep_batch_size;
END
$$;

CREATE FUNCTION _join_runs(of_group integer, first_seq bigint, last_seq bigint) RETURNS bigint
LANGUAGE sql BEGIN ATOMIC
    WITH removed AS (DELETE FROM _run WHERE group_id = of_group AND seq BETWEEN first_seq AND last_seq RETURNING *)
    INSERT INTO _run (seq, offered, low_id, high_id, routed_at, group_id, claimed, ranked, consecutive, message_ids)
    SELECT first_seq, min(offered), min(low_id), max(high_id), min(routed_at), of_group, count(*), false, false,
           array_agg(u.id ORDER BY seq, u.n)
    FROM removed, unnest(message_ids) WITH ORDINALITY u(id, n)
    RETURNING seq;
END;

-- As _merge_runs, for the commit order. History under way needs to see where transactions end.
CREATE FUNCTION _merge_commit_order(s _stream) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    start bigint := (SELECT greatest(packed_position, swept_position) FROM walroute._swept WHERE stream_id = s.id);
    settled bigint := (SELECT settled_id FROM walroute._settled WHERE stream_id = s.id);
    next record;
BEGIN
    SELECT count(*) AS rows, min(position) AS first, max(position + size) AS stop, sum(size) AS size,
           max(high_id) AS high INTO next
    FROM (SELECT * FROM walroute._commit_order WHERE stream_id = s.id AND position >= start
          ORDER BY position LIMIT 64) o;
    IF next.rows < 64 OR next.high > settled
       OR EXISTS (SELECT FROM walroute._history WHERE stream_id = s.id AND next_position < next.stop) THEN
        RETURN false;
    END IF;
    IF next.size = next.stop - next.first AND next.size <= 4096 THEN
        WITH removed AS (
            DELETE FROM walroute._commit_order
            WHERE stream_id = s.id AND position >= next.first AND position < next.stop
            RETURNING position, ends_commit, id_ranges
        ), piece AS (
            SELECT position, n, r, ends_commit,
                   lower(r) IS DISTINCT FROM lag(upper(r)) OVER (ORDER BY position, n) AS starts
            FROM removed, unnest(id_ranges) WITH ORDINALITY u(r, n)
        ), joined AS (
            SELECT stretch, int8range(min(lower(r)), max(upper(r))) AS r
            FROM (SELECT r, count(*) FILTER (WHERE starts) OVER (ORDER BY position, n) AS stretch FROM piece) x
            GROUP BY stretch)
        INSERT INTO walroute._commit_order (position, size, low_id, high_id, stream_id, ends_commit, id_ranges)
        SELECT next.first, next.size, min(lower(r)), max(upper(r)) - 1, s.id,
               (SELECT ends_commit FROM piece ORDER BY position DESC LIMIT 1), array_agg(r ORDER BY stretch)
        FROM joined;
    END IF;
    UPDATE walroute._swept SET packed_position = next.stop WHERE stream_id = s.id;
    RETURN true;
END
$$;

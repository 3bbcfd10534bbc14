-- ordering => 'key'. Each claimed delivery gets a row with a turn in its key's line. The first of a
-- line is ready, leased, retrying or delayed, or dead if that blocks its key; the rest are parked, where receive
-- never meets them.
-- Lines are moved by one session at a time. Finishing just leaves a note in _freed_key.
--
-- A truncation is a barrier. It is parked in the line '', with whatever was claimed behind it, and nothing joins while
-- that line has a row. Once the group has finished all else, its rows join again: a barrier at the front is then ready.

-- No row if the group has no barrier. Otherwise whether all its rows that are in lines are parked in that one.
CREATE FUNCTION _barrier_can_move(of_group integer) RETURNS TABLE (can_move boolean)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT first.status = 'parked' AND (SELECT d.message_key IS NOT DISTINCT FROM '' FROM _delivery d
                                        WHERE d.group_id = of_group AND d.turn IS NOT NULL
                                        ORDER BY d.message_key DESC LIMIT 1)
    FROM (SELECT d.status FROM _delivery d WHERE d.group_id = of_group AND d.message_key = '' AND d.turn IS NOT NULL
          ORDER BY d.turn LIMIT 1) first;
END;

-- Whether a line can move up, or the first of one is due. `or_runs` counts a run with something to join them.
CREATE FUNCTION _lines_have_work(of_group integer, moment timestamptz, or_runs boolean) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    can_join boolean;
BEGIN
    SELECT can_move INTO can_join FROM walroute._barrier_can_move(of_group);
    IF can_join IS NULL AND or_runs THEN
        SELECT has_one INTO can_join FROM walroute._has_open_run(of_group);
    END IF;
    IF can_join THEN   -- apart from the rest, which would be started up even where it is not run
        RETURN true;
    END IF;
    RETURN (SELECT true FROM walroute._freed_key WHERE group_id = of_group LIMIT 1) IS NOT NULL
        OR (SELECT true FROM walroute._due_rows(of_group, true, moment) LIMIT 1) IS NOT NULL;
END
$$;

-- Makes the row to lock.
CREATE FUNCTION _open_lines(g _group) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
BEGIN
    INSERT INTO walroute._turn (group_id, last_turn) VALUES (g.id, 0) ON CONFLICT DO NOTHING;
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;

CREATE FUNCTION _try_lock_lines(g _group) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM walroute._turn WHERE group_id = g.id AND last_turn = 0 FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        RETURN true;
    END IF;
    RETURN NOT EXISTS (SELECT FROM walroute._turn WHERE group_id = g.id AND last_turn = 0) AND walroute._open_lines(g);
END
$$;

-- Waits briefly: the session that has the lock may be keeping its transaction open.
CREATE FUNCTION _lock_lines(g _group) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    FOR try IN 1..50 LOOP
        IF walroute._try_lock_lines(g) THEN
            RETURN true;
        END IF;
        PERFORM pg_sleep(0.001);
    END LOOP;
    RETURN false;
END
$$;

-- For an operator's call, which waits as long as it takes. It does nothing for a group that has no lines.
CREATE FUNCTION _wait_for_lines(g _group) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF g.ordering = 'key' THEN
        WHILE NOT walroute._try_lock_lines(g) LOOP
            PERFORM FROM walroute._turn WHERE group_id = g.id AND last_turn = 0 FOR UPDATE;
            PERFORM pg_sleep(0.01) WHERE NOT FOUND;   -- another session is making that row
        END LOOP;
        PERFORM walroute._take_turns(g, 1);
    END IF;
END
$$;

-- Returns the turn before the first of them. Every change of the lines takes at least one, because this is
-- what fails, with 40001, a session whose snapshot does not show the lines as they are.
CREATE FUNCTION _take_turns(g _group, turns integer) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    last bigint := (SELECT last_turn FROM walroute._turn WHERE group_id = g.id ORDER BY last_turn DESC LIMIT 1);
BEGIN
    IF last = 0 THEN
        -- The row to lock is rewritten once, for the sake of snapshots that do not show this new one.
        UPDATE walroute._turn SET last_turn = 0 WHERE group_id = g.id AND last_turn = 0;
        INSERT INTO walroute._turn (group_id, last_turn) VALUES (g.id, turns);
    ELSE
        UPDATE walroute._turn SET last_turn = last + turns WHERE group_id = g.id AND last_turn = last;
    END IF;
    RETURN last;
END
$$;

-- Takes up to `most` notes, and makes the new first of each of those lines ready. Returns how many notes.
-- Such a row keeps its date, and so comes before younger ones.
CREATE FUNCTION _move_lines_up(g _group, most integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    notes integer;
    firsts tid[];
BEGIN
    WITH note AS (
        DELETE FROM walroute._freed_key WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM walroute._freed_key WHERE group_id = g.id ORDER BY freed_at LIMIT most))
        RETURNING message_key, turn)
    SELECT count(*), array_agg(first.ctid) FILTER (WHERE first.status = 'parked' AND note.message_key <> '')
    INTO notes, firsts
    FROM note LEFT JOIN LATERAL (SELECT d.ctid, d.status FROM walroute._delivery d
                                 WHERE d.group_id = g.id AND d.message_key = note.message_key AND d.turn > note.turn
                                 ORDER BY d.turn LIMIT 1) first ON true;
    IF notes > 0 THEN
        PERFORM walroute._take_turns(g, 1);
    END IF;
    IF firsts IS NOT NULL THEN
        UPDATE walroute._delivery SET status = 'ready' WHERE ctid = ANY (firsts);
    END IF;
    RETURN notes;
END
$$;

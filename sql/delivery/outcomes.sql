-- Ending an attempt of deliveries that have a row.

-- The pause after a failed attempt. It varies by a fifth either way, so that what failed together does not come back
-- together, but never passes the group's longest.
CREATE FUNCTION _backoff(g _group, attempt integer) RETURNS interval
LANGUAGE sql BEGIN ATOMIC
    SELECT make_interval(secs => 0.8 * usual + random() * (least(1.2 * usual, longest) - 0.8 * usual))
    FROM date_part('epoch', g.retry_max_delay) longest,
         least(date_part('epoch', g.retry_base_delay) * 2 ^ least(attempt - 1, 100), longest) usual;
END;

-- Where these deliveries' rows are, for a caller that has locked them. `seq = ANY (x)` will not do: if it is planned
-- while the table is small, it goes through all of the group's rows, and the plan is kept.
CREATE FUNCTION _find_rows(of_group integer, seqs bigint[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT (SELECT ctid FROM walroute._delivery WHERE group_id = of_group AND seq = n)
                 FROM unnest(seqs) n);
END
$$;

CREATE FUNCTION _log_attempts(g _group, rows tid[], new_status text, error text, moment timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    log_mode text := (SELECT delivery_log_mode FROM walroute._stream WHERE id = g.stream_id);
BEGIN
    IF log_mode = 'all' OR (log_mode = 'failures' AND new_status IN ('retrying', 'dead')) THEN
        INSERT INTO walroute._delivery_log (stream_id, consumer_group_id, message_id, attempt, status, error, logged_at)
        SELECT stream_id, group_id, message_id, attempt, new_status, error, moment
        FROM walroute._delivery WHERE ctid = ANY (rows);
    END IF;
END
$$;

-- For rows that were written as superseded from the start. Returns how many of `seqs` those are.
CREATE FUNCTION _log_superseded(g _group, seqs bigint[], superseded boolean[]) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    IF (true = ANY (superseded)) IS NOT TRUE THEN
        RETURN 0;
    END IF;
    seqs := ARRAY(SELECT u.seq FROM unnest(seqs, superseded) u(seq, lost) WHERE u.lost);
    PERFORM walroute._log_attempts(g, walroute._find_rows(g.id, seqs), 'superseded', NULL, clock_timestamp()),
            walroute._add_tally(g.id, dropped => cardinality(seqs));
    RETURN cardinality(seqs);
END
$$;

CREATE FUNCTION _close_rows(g _group, rows tid[], new_status text, error text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    keeps_key boolean := new_status = 'dead' AND g.dead_letter_blocks_key;
BEGIN
    IF g.ordering = 'key' AND NOT keeps_key THEN
        INSERT INTO walroute._freed_key (group_id, message_key, turn)
        SELECT group_id, message_key, turn FROM walroute._delivery
        WHERE ctid = ANY (rows) AND num_nonnulls(message_key) = 1 AND status <> 'parked';
    END IF;
    IF new_status = 'done' THEN
        -- Its run already says as much.
        DELETE FROM walroute._delivery WHERE ctid = ANY (rows) AND in_run AND attempt = 1 AND last_error IS NULL;
    END IF;
    UPDATE walroute._delivery
    SET status = new_status, lease_id = NULL, last_error = coalesce(error, last_error), available_at = NULL,
        message_key = CASE WHEN keeps_key THEN message_key END,
        turn = CASE WHEN keeps_key AND message_key IS NOT NULL THEN turn END
    WHERE ctid = ANY (rows);
END
$$;

-- Ends those of the locked rows whose messages were cancelled, whatever was to become of them. Returns the others.
CREATE FUNCTION _without_cancelled(g _group, seqs bigint[], outcome text) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    parts record;
BEGIN
    IF NOT EXISTS (SELECT FROM walroute._tombstone WHERE stream_id = g.stream_id) THEN
        RETURN seqs;
    END IF;
    SELECT array_agg(seq) FILTER (WHERE removed) AS cancelled, array_agg(seq) FILTER (WHERE NOT removed) AS others
    INTO parts
    FROM (SELECT seq, walroute._has_tombstone(stream_id, message_id) FROM walroute._delivery
          WHERE ctid = ANY ((SELECT walroute._find_rows(g.id, seqs))::tid[])) d(seq, removed);
    PERFORM walroute._conclude(g, parts.cancelled, 'cancelled', instead_of => outcome) WHERE parts.cancelled IS NOT NULL;
    RETURN coalesce(parts.others, '{}');
END
$$;

-- Moves rows that the caller has locked to `outcome`, which is a status or:
--   failed      retrying or dead, by the attempts spent
--   lost        discarded, because the message is gone
--   cancelled   discarded, because that was asked for
CREATE FUNCTION _conclude(g _group, seqs bigint[], outcome text, error text DEFAULT NULL, delay interval DEFAULT NULL,
                          instead_of text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    rows tid[] := walroute._find_rows(g.id, CASE WHEN outcome IN ('done', 'superseded', 'failed', 'cancelled') THEN seqs
                                                 ELSE walroute._without_cancelled(g, seqs, outcome) END);
    new_status text := CASE WHEN outcome IN ('lost', 'cancelled') THEN 'discarded' ELSE outcome END;
BEGIN
    IF outcome = 'failed' THEN
        PERFORM walroute._conclude(g, array_agg(seq),
                                   CASE WHEN attempt < g.max_attempts THEN 'retrying' ELSE 'dead' END, error, delay)
        FROM walroute._delivery WHERE ctid = ANY (rows) GROUP BY attempt < g.max_attempts;
        RETURN;
    ELSIF outcome = 'cancelled' THEN
        error := outcome;
    END IF;
    IF g.has_flow THEN
        PERFORM walroute._note_freed_places(rows);
    END IF;
    PERFORM walroute._log_attempts(g, rows, new_status, error, moment);
    IF outcome NOT IN ('done', 'delayed') THEN   -- a row that is still leased has been refused by its worker, or has expired
        PERFORM walroute._add_tally(
            g.id,
            failed => count(*) FILTER (WHERE status = 'leased' AND coalesce(instead_of, outcome) NOT IN ('delayed', 'lost')),
            died => count(*) FILTER (WHERE new_status = 'dead'),
            dropped => count(*) FILTER (WHERE new_status IN ('discarded', 'superseded')))
        FROM walroute._delivery WHERE ctid = ANY (rows);
    END IF;
    IF outcome IN ('retrying', 'delayed') THEN   -- these keep their turn in their key's line
        UPDATE walroute._delivery
        SET status = new_status, lease_id = NULL, last_error = coalesce(error, last_error),
            attempt = attempt - (new_status = 'delayed')::integer,
            available_at = walroute._after(moment, coalesce(delay, walroute._backoff(g, attempt)))
        WHERE ctid = ANY (rows);
    ELSE
        PERFORM walroute._close_rows(g, rows, new_status, error);
    END IF;
    IF outcome = 'lost' AND cardinality(rows) > 0 THEN
        INSERT INTO walroute._loss (group_id, lost, lost_at) VALUES (g.id, cardinality(rows), moment);
    END IF;
END
$$;

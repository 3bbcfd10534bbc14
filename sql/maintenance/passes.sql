-- The passes over each stream: their steps, and how long to pause between them. Users know two kinds, as the `worker`
-- 'janitor' and 'vacuum'. The router keeps the time, by a clock that is never set: see router/daemon/passes.c.

-- The steps of a janitor's pass, in order. Each function takes the stream, does one batch, and returns whether there
-- is more. Every pass calls them all, so one that finds nothing to do must be cheap, and write and lock no row.
CREATE VIEW _step (n, step, function) AS
SELECT row_number() OVER (), * FROM (VALUES
    ('clear cancelled', '_clear_cancelled'),
    ('survey runs', '_survey_runs'),
    ('survey times', '_survey_times'),
    ('empty partitions', '_empty_partition'),
    ('sweep messages', '_sweep_messages'),
    ('write off runs', '_write_off_expired_runs'),
    ('write off rows', '_write_off_expired_rows'),
    ('sweep runs', '_sweep_finished_runs'),
    ('sweep rows', '_sweep_finished_rows'),
    ('sweep commit order', '_sweep_order'),
    ('sweep heads', '_sweep_heads'),
    ('sweep keys', '_sweep_keys'),
    ('sweep groups', '_sweep_groups'),
    ('sweep flows', '_sweep_flows'),
    ('sweep logs', '_sweep_logs'),
    ('merge runs', '_merge_runs'),
    ('merge commit order', '_merge_commit_order'),
    ('drop partitions', '_drop_partitions'),
    ('sweep tombstones', '_sweep_tombstones'),
    ('sweep trail', '_sweep_trail')) steps;

-- Upkeep calls this before it acts, to be stopped if a restore has begun. `checked` changes with anything that the
-- router's checks of the server look at.
CREATE FUNCTION _check_in(OUT checked text, OUT streams bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM walroute._stop_for_restore(walroute._is_restoring());
    SELECT concat_ws(' ', pg_conf_load_time(), walroute.version(), max(tables_version)), count(*)
    INTO checked, streams FROM walroute._stream;
END
$$;

-- The streams that have cancelled messages to clear, at one look in the index for each.
CREATE VIEW _clearing (stream_id) AS
WITH RECURSIVE next(id) AS (
    SELECT 0
    UNION ALL
    SELECT (SELECT min(stream_id) FROM _tombstone WHERE stage IS NOT NULL AND stream_id > next.id)
    FROM next WHERE id IS NOT NULL)
SELECT id FROM next WHERE id > 0;

-- The passes to make. When a `version` changes, the pause is cut back to the poll rate. It does so with the stream's
-- settings, with a cancel, and with each thousand messages, or each one if it or its key could expire before the
-- longest pause is over.
CREATE FUNCTION _passes() RETURNS TABLE (stream_id integer, kind text, version bigint, poll_rate_ms bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT s.id, m.worker, s.xmin::text::bigint + CASE m.worker WHEN 'vacuum' THEN 0 ELSE
               t.settled_id / CASE WHEN least(nullif(s.retention_ttl, '0'), s.idempotency_key_ttl) < '10 min'
                                   THEN 1 ELSE 1000 END
               + ((s.id IN (SELECT c.stream_id FROM walroute._clearing c))::integer::bigint << 62) END,
           greatest(1000 * date_part('epoch', CASE m.worker WHEN 'janitor' THEN s.janitor_poll_rate
                                                            ELSE s.vacuum_poll_rate END), 200)::bigint
    FROM walroute._maintenance m JOIN walroute._stream s ON s.id = m.stream_id
    JOIN walroute._settled t ON t.stream_id = s.id
    WHERE NOT m.suspended ORDER BY s.id, m.worker;
END
$$;

-- The steps of one pass, each with its time limit. VACUUM cannot run in a function, so the router does that step.
CREATE FUNCTION _begin_pass(of_stream integer, of_kind text) RETURNS TABLE (step text, timeout_ms bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT x.step, least(extract(epoch FROM x.timeout) * 1000, 2147483647)::bigint
    FROM walroute._stream s, LATERAL (
        SELECT p.n, p.step, s.janitor_cleanup_timeout FROM walroute._step p WHERE of_kind = 'janitor'
        UNION ALL
        SELECT 1, 'vacuum', s.vacuum_timeout WHERE of_kind = 'vacuum') x(n, step, timeout)
    WHERE s.id = of_stream ORDER BY x.n;
END
$$;

-- Does one batch of a step. It has `worked` if its transaction has written or locked a row.
CREATE FUNCTION _do_step(of_stream integer, of_step text, OUT more boolean, OUT worked boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms'
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    s walroute._stream;
BEGIN
    SELECT x.* INTO s FROM walroute._stream x JOIN walroute._maintenance m ON m.stream_id = x.id
    WHERE x.id = of_stream AND m.worker = 'janitor' AND NOT m.suspended AND walroute._is_adopted();
    more := FOUND;
    IF more THEN
        EXECUTE format('SELECT walroute.%I($1)', (SELECT function FROM walroute._step WHERE step = of_step))
        INTO more USING s;
    END IF;
    worked := pg_current_xact_id_if_assigned() IS NOT NULL;
END
$$;

-- Records a pass, and returns the milliseconds until the next. The janitor's pause doubles with each of the
-- `idle_passes` in a row, to eight times its poll rate. Unless a cancel is waiting, it is at least one poll rate for
-- each eight streams, so that the idle ones together cost about what 64 do. It grows neither past ten minutes nor past
-- the next expiry.
CREATE FUNCTION _end_pass(of_stream integer, of_kind text, error text, idle_passes integer) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    s walroute._stream := walroute._stream_by_id(of_stream);
    pause interval := s.janitor_poll_rate;
BEGIN
    UPDATE walroute._maintenance
    SET last_pass_at = now(), last_error = error, failures = CASE WHEN error IS NULL THEN 0 ELSE failures + 1 END
    WHERE ctid = (SELECT ctid FROM walroute._maintenance WHERE stream_id = of_stream AND worker = of_kind
                  FOR UPDATE SKIP LOCKED);
    IF of_kind = 'vacuum' THEN
        pause := s.vacuum_poll_rate * (0.9 + random() / 5);
    ELSIF idle_passes > 0 AND pause < '10 min' THEN
        BEGIN
            pause := greatest(pause, least(
                pause * greatest(2 ^ least(idle_passes, 3), (
                    SELECT count(*) / 8 FROM walroute._stream
                    WHERE s.id NOT IN (SELECT stream_id FROM walroute._clearing))),
                '10 min',
                CASE WHEN s.retention_ttl > '0' THEN walroute._next_expiry(s) - now() END,
                (SELECT min(created_at) + s.idempotency_key_ttl - now() FROM walroute._idempotency_key
                 WHERE stream_id = s.id),
                (SELECT coalesce(min(touched_at), now()) + s.empty_compaction_head_ttl - now()
                 FROM walroute._compaction_head WHERE stream_id = s.id AND message_id IS NULL)));
        EXCEPTION WHEN OTHERS THEN
            NULL;   -- what is wrong with this stream must not hold up the others, and its next pass will report it
        END;
    END IF;
    RETURN 1000 * greatest(date_part('epoch', pause), 0.2);
END
$$;

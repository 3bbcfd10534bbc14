-- Recording what became of the messages that an emitter has sent.

-- NULL stands for all of the lease. One that is gone was finished by another router, or lost in a crash.
-- Returns whether the group has nothing left to send, now or later, which spares the router another round. Then no key has
-- a line to move up either. That is one statement, so a note that it drops is older than whatever it did not see.
CREATE FUNCTION _emitted(of_task integer, of_group integer, lease_id uuid, message_ids bigint[], OUT is_idle boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM walroute.ack(lease_id, message_ids), walroute._end_outage(of_task);
    UPDATE walroute._endpoint SET last_success_at = now()
    WHERE ctid = (SELECT ctid FROM walroute._endpoint WHERE task_id = of_task FOR UPDATE SKIP LOCKED);
    WITH idle AS (
        SELECT coalesce((SELECT false FROM walroute._lease WHERE group_id = of_group LIMIT 1),
                        (SELECT false FROM walroute._delivery
                         WHERE group_id = of_group AND status IN ('ready', 'delayed', 'leased', 'retrying')
                         ORDER BY num_nonnulls(turn) LIMIT 1),   -- keeps the planner off the primary key
                        (SELECT false FROM walroute._delivery WHERE group_id = of_group AND status = 'parked' LIMIT 1),
                        (SELECT false FROM walroute._has_open_run(of_group)), true)
    ), dropped AS (
        DELETE FROM walroute._freed_key WHERE (TABLE idle) AND ctid = ANY (ARRAY(
            SELECT ctid FROM walroute._freed_key WHERE group_id = of_group FOR UPDATE SKIP LOCKED)))
    SELECT * INTO is_idle FROM idle;
EXCEPTION WHEN SQLSTATE 'WR008' THEN
    is_idle := false;
END
$$;

-- For leased messages that were not taken. Returns a row for each that is now a dead letter, and one more if it has
-- `disabled` the endpoint. It waits if the emitter is being changed. Each has the router's verdict:
--   final         it gets on_error. Five days of those with no success disable an endpoint.
--   counts        it spends an attempt, and gets on_error if that was the last
--   unproven      it spends nothing, and is retried
--   outage        the same, while the destination is failing
--   unavailable   an outage that no message can cause
--   gone          the same, and it disables the endpoint, unless that has changed since the `version` that sent it
CREATE FUNCTION _not_emitted(of_group integer, lease_id uuid, ids bigint[], codes text[], reasons text[],
                             verdicts text[], version xid DEFAULT NULL)
RETURNS TABLE (message_id bigint, code text, disabled boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    g walroute._group := (SELECT x FROM walroute._group x WHERE x.id = of_group);
    t walroute._task := (SELECT x FROM walroute._task x WHERE x.id = g.task_id FOR KEY SHARE);
    s walroute._stream := walroute._stream_by_id(g.stream_id);
    l walroute._lease;
    alike record;
    in_outage boolean;
    at_fault text;
BEGIN
    -- A task that was replaced meanwhile is a new row.
    t := coalesce(t, (SELECT x FROM walroute._task x WHERE x.id = g.task_id FOR KEY SHARE));
    g := walroute._with_retry_delays(g, t);
    SELECT * INTO l FROM walroute._lease x WHERE x.id = lease_id AND t.id IS NOT NULL FOR UPDATE;
    FOR alike IN
        SELECT array_agg(f.id) AS ids, array_agg(h.seq) AS seqs, f.code, f.reason, h.attempt, f.verdict,
               f.code || ': ' || f.reason AS error
        FROM unnest(ids, codes, reasons, verdicts) f(id, code, reason, verdict)
        JOIN walroute._held(l.id, l.group_id, l.seqs) h ON h.message_id = f.id GROUP BY 3, 4, 5, 6
    LOOP
        CONTINUE WHEN NOT EXISTS (SELECT FROM walroute._lease x WHERE x.id = l.id);   -- it had a message twice
        in_outage := alike.verdict IN ('outage', 'unavailable', 'gone');
        PERFORM walroute._record_task_error(t.id, alike.error, false) WHERE alike.verdict <> 'final';
        at_fault := CASE WHEN in_outage THEN walroute._note_outage(
            t, CASE WHEN alike.attempt = 1 THEN alike.ids END, alike.verdict <> 'outage') END;
        IF at_fault = 'message' THEN   -- whatever on_error says, since nothing has proved it bad
            PERFORM walroute._end_attempts(l.id, alike.ids, 'dead', alike.error);
            RETURN QUERY SELECT unnest(alike.ids), alike.code, false;
        ELSIF alike.verdict = 'final' OR (alike.verdict = 'counts' AND alike.attempt >= g.max_attempts) THEN
            RETURN QUERY SELECT *, false FROM walroute._reject(t, l.id, ARRAY(
                SELECT failure::walroute._failure FROM (
                    SELECT u.id AS message_id, m.payload, alike.code, alike.reason AS message
                    FROM (SELECT DISTINCT unnest(alike.ids)) u(id)
                    LEFT JOIN walroute._messages(s, alike.ids) m USING (id)) failure));
        ELSIF g.ordering = 'key' THEN   -- until then only staying in the lease keeps it from being overtaken
            -- In an outage they only go to the back of the queue: the router does the pausing, and can end it.
            PERFORM walroute._end_attempts(l.id, alike.ids, 'retrying', alike.error,
                        CASE WHEN in_outage THEN '0' ELSE walroute._backoff(g, alike.attempt) END);
            UPDATE walroute._delivery d SET attempt = d.attempt - 1
            WHERE alike.verdict <> 'counts' AND d.ctid = ANY ((SELECT walroute._find_rows(g.id, alike.seqs))::tid[])
              AND d.status || '' = 'retrying';   -- keeps the planner off _delivery_due, which holds the whole backlog
        END IF;
        IF walroute._disable_if_due(t, version, alike.verdict, at_fault) THEN
            RETURN QUERY SELECT NULL::bigint, alike.code, true;
        END IF;
    END LOOP;
END
$$;

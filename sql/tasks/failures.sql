-- Recording a task's failures, and applying on_error to messages.

-- An endpoint's retries follow its group's settings, and any other task's its own.
CREATE FUNCTION _with_retry_delays(g _group, t _task) RETURNS _group
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF t.kind <> 'endpoint' THEN
        g.retry_base_delay := t.retry_base_delay;
        g.retry_max_delay := t.retry_max_delay;
    END IF;
    RETURN g;
END
$$;

-- That one of its messages has failed does not end an emitter's failing.
CREATE FUNCTION _record_task_error(of_task integer, error text, is_failing boolean) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    INSERT INTO _task_error (task_id, failing, last_error, failed_at)
    SELECT id, is_failing, left(error, 4096), now() FROM _task WHERE id = of_task AND error IS NOT NULL
    ON CONFLICT (task_id) DO UPDATE
    SET failing = excluded.failing, last_error = excluded.last_error, failed_at = excluded.failed_at
    WHERE excluded.failing OR NOT _task_error.failing OR (SELECT kind FROM _task WHERE id = of_task) = 'route';
END;

-- Records why the task can do nothing at present, or with NULL that it works again. The caller serves all the
-- tasks, so it does not wait. Having nothing to send stops an outage's clock, but only a success clears its suspects.
CREATE FUNCTION _note_task_health(of_task integer, error text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' BEGIN ATOMIC
    UPDATE _task_error SET failing = false, at_fault_since = NULL WHERE task_id = of_task AND failing AND error IS NULL;
    SELECT _record_task_error(of_task, error, true);
END;

-- Applies on_error to leased messages, and returns those that became dead letters. Monitors can read
-- the error that is stored, so a value that PostgreSQL quotes in it is left out.
CREATE FUNCTION _reject(t _task, lease_id uuid, failures _failure[]) RETURNS TABLE (message_id bigint, code text)
LANGUAGE plpgsql AS $$
DECLARE
    alike record;
BEGIN
    FOR alike IN
        SELECT array_agg(f.message_id) AS ids, f.code,
               f.code || ': ' || CASE WHEN f.code ~ '^2[23]' THEN regexp_replace(f.message, '".*"', '"..."')
                                      ELSE f.message END AS error,
               CASE t.on_error WHEN 'send' THEN NOT walroute._send_failure(t, lease_id, f)
                               ELSE t.on_error = 'log' END AS dead
        FROM unnest(failures) f GROUP BY 2, 3, 4
    LOOP
        PERFORM walroute._end_attempts(lease_id, alike.ids, CASE WHEN alike.dead THEN 'dead' ELSE 'discarded' END,
                                       alike.error),
                walroute._record_task_error(t.id, alike.error, false);
        RETURN QUERY SELECT unnest(alike.ids), alike.code WHERE alike.dead;
    END LOOP;
END
$$;

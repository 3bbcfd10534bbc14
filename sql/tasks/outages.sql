-- What comes of five days in which a webhook's destination has had no success. Failures that no single message explains
-- disable an endpoint. If one message does explain them, that message is given up, and the destination is not blamed.

CREATE FUNCTION _is_five_days_old(since timestamptz) RETURNS boolean
LANGUAGE sql STABLE RETURN since < now() - interval '120 hours';

-- For requests that have failed during an outage. `ids` are those of their messages that have spent no attempt, since
-- one that has is known to be bad. Returns who has been at fault for five days: 'destination', 'message' or NULL.
-- A message has five days of its own, and a destination's count from the first failure. An endpoint stays at fault until
-- it has a success, or one that is down now and then would never be disabled.
CREATE FUNCTION _note_outage(t _task, ids bigint[], is_unavailable boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    e walroute._task_error := (SELECT x FROM walroute._task_error x WHERE x.task_id = t.id FOR UPDATE);
    seen constant bigint[] := ARRAY(SELECT DISTINCT unnest(e.suspects || CASE WHEN NOT is_unavailable THEN ids END) LIMIT 2);
    fault constant text := CASE WHEN is_unavailable OR cardinality(seen) > 1 OR (t.kind, e.at_fault) = ('endpoint', 'destination')
                                THEN 'destination' ELSE 'message' END;
    since constant timestamptz := coalesce(
        CASE WHEN fault = 'destination' OR (e.at_fault, e.suspects) = (fault, seen) THEN e.at_fault_since END, now());
BEGIN
    UPDATE walroute._task_error SET suspects = seen, at_fault = fault, at_fault_since = since WHERE task_id = t.id;
    RETURN CASE WHEN walroute._is_five_days_old(since) THEN fault END;
END
$$;

-- Disables an endpoint that is gone or has been at fault for five days, unless it has changed since the `version` that sent
-- the request. Returns whether it did. `who` is _note_outage's answer.
-- An endpoint that only refuses messages has no outage, so refusals have a clock of their own.
-- That runs on while there is nothing to send, which an outage's must not.
CREATE FUNCTION _disable_if_due(t _task, version xid, verdict text, who text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    is_due boolean := verdict = 'gone' OR who = 'destination';
BEGIN
    IF t.kind <> 'endpoint' THEN
        RETURN false;
    ELSIF verdict = 'final' THEN
        UPDATE walroute._task_error SET refusing_since = coalesce(refusing_since, now()) WHERE task_id = t.id
        RETURNING walroute._is_five_days_old(refusing_since) INTO is_due;
    END IF;
    UPDATE walroute._task
    SET disabled = CASE verdict WHEN 'gone' THEN 'it answered 410' ELSE 'it has had no success for five days' END
    WHERE is_due AND id = t.id AND xmin = version;
    RETURN FOUND;
END
$$;

CREATE FUNCTION _end_outage(of_task integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE walroute._task_error SET suspects = NULL, at_fault = NULL, at_fault_since = NULL, refusing_since = NULL
    WHERE task_id = of_task AND (at_fault IS NOT NULL OR refusing_since IS NOT NULL);
END
$$;

-- Showing, suspending and resuming the passes over a stream.

CREATE FUNCTION _check_kind_of_pass(kind text) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    SELECT _check_given('worker', kind IS NOT NULL), _check_choice('worker', kind, 'janitor', 'vacuum');
END;

CREATE FUNCTION _maintenance_state(s _stream, of_kind text) RETURNS maintenance_state
LANGUAGE sql BEGIN ATOMIC
    SELECT s.name, m.worker,
           CASE WHEN m.suspended THEN 'suspended' WHEN _lock_holder('leader') IS NULL THEN 'unclaimed'
                WHEN m.failures > 0 THEN 'failing' ELSE 'claimed' END,
           m.last_pass_at, m.failures, m.last_error
    FROM _maintenance m WHERE m.stream_id = s.id AND m.worker = of_kind;
END;

CREATE FUNCTION maintenance_status(stream text, worker text) RETURNS maintenance_state
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT _check_kind_of_pass(worker);
    SELECT _maintenance_state(_stream_for('maintenance_status', stream), worker);
END;

CREATE FUNCTION _set_suspended(stream text, of_kind text, wanted boolean) RETURNS maintenance_state
LANGUAGE plpgsql AS $$
DECLARE
    s walroute._stream;
BEGIN
    PERFORM walroute._check_kind_of_pass(of_kind);
    s := walroute._find_stream(stream);
    UPDATE walroute._maintenance SET suspended = wanted WHERE stream_id = s.id AND worker = of_kind;
    RETURN walroute._maintenance_state(s, of_kind);
END
$$;

CREATE FUNCTION suspend_maintenance(stream text, worker text) RETURNS maintenance_state
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp RETURN _set_suspended(stream, worker, true);

CREATE FUNCTION unsuspend_maintenance(stream text, worker text) RETURNS maintenance_state
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp RETURN _set_suspended(stream, worker, false);

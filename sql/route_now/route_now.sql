-- Routing without a router, for tests of applications.

-- Returns how many messages it leased. It raises WRFEW or 54000 if fewer have to be tried at a time.
CREATE FUNCTION _apply_route_now(t _task, g _group, most integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    s walroute._stream := walroute._stream_by_id(g.stream_id);
    leased walroute._taken := walroute._take_for_task(g, most, '1h');
    m record;
BEGIN
    IF leased.ids IS NULL THEN
        RETURN 0;
    END IF;
    SELECT array_agg(x.id) AS ids, array_agg(x.payload) AS payloads, array_agg(x.routing_key) AS routing_keys,
           array_agg(x.headers) AS headers, array_agg(x.message_key) AS message_keys
    INTO m FROM (SELECT * FROM walroute._messages(s, leased.ids) ORDER BY array_position(leased.ids, id)) x;
    IF cardinality(m.ids) IS DISTINCT FROM cardinality(leased.ids) THEN
        PERFORM walroute._write_off_missing(s, g, leased.lease_id, leased.ids);
    END IF;
    IF m.ids IS NOT NULL THEN
        PERFORM walroute._reject(t, leased.lease_id, walroute._route_records(t, g, m.ids, m.payloads, m.routing_keys,
                                                                             m.headers, m.message_keys));
    END IF;
    PERFORM walroute._end_attempts(l.id, NULL, 'done') FROM walroute._lease l WHERE l.id = leased.lease_id;
    RETURN cardinality(leased.ids);
END
$$;

-- Applies a route to all that its group has. Returns whether there was any.
--
-- The caller may have no right to read the messages, so it is sent no notice. Its time limit goes on running, but is
-- hidden from _used_up_the_time, which would blame a record for it. The other settings are those of the router.
CREATE FUNCTION _drain_route(t _task, g _group) RETURNS boolean
LANGUAGE plpgsql SET client_min_messages = error SET statement_timeout = '24d' SET datestyle = 'ISO, MDY'
SET intervalstyle = postgres SET extra_float_digits = 1 SET bytea_output = hex SET standard_conforming_strings = on
SET array_nulls = on SET transform_null_equals = off SET quote_all_identifiers = off
SET timezone_abbreviations = 'Default' SET jit = off AS $$
DECLARE
    most integer := 256;
    worked boolean := false;
BEGIN
    LOOP
        BEGIN
            EXIT WHEN walroute._apply_route_now(t, g, most) = 0;
            worked := true;
            most := least(most * 2, 256);
        EXCEPTION WHEN SQLSTATE 'WRFEW' OR program_limit_exceeded THEN
            IF most = 1 THEN
                RAISE;
            END IF;
            most := greatest(most / 4, 1);
        END;
    END LOOP;
    RETURN worked;
END
$$;

-- The rollback around a route's expressions does not undo a PREPARE, and the caller would run that with its own rights.
CREATE FUNCTION _deallocate_all_but(known text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    planted text;
BEGIN
    FOR planted IN SELECT name FROM pg_prepared_statements
                   WHERE from_sql AND format('%I %s', name, statement) <> ALL (known) LOOP
        EXECUTE format('DEALLOCATE %I', planted);
    END LOOP;
END
$$;

-- Returns whether the route did anything. One that cannot work holds up no other, as under a router.
CREATE FUNCTION _run_route(t _task, g _group) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    known constant text[] := ARRAY(SELECT format('%I %s', name, statement) FROM pg_prepared_statements WHERE from_sql);
    worked boolean;
BEGIN
    worked := walroute._drain_route(t, g);
    PERFORM walroute._deallocate_all_but(known);
    UPDATE walroute._task_error SET failing = false WHERE task_id = t.id AND failing AND worked;
    RETURN worked;
EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
    PERFORM walroute._deallocate_all_but(known);
    IF SQLSTATE IN ('40001', '40P01', '55P03', '57014') THEN
        RAISE;
    END IF;
    PERFORM walroute._record_task_error(t.id, format('%s (SQLSTATE %s)', SQLERRM, SQLSTATE), true),
            walroute._warn(format('%s failed with SQLSTATE %s, and its messages wait', walroute._task_label(t),
                                  SQLSTATE), 'See last_error in walroute.routes.');
    RETURN false;
END
$$;

-- The registry's lock keeps the routes as they are. They form no circle, so no message passes through more of them than
-- there are, which bounds the rounds under traffic.
CREATE FUNCTION route_now() RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routed bigint;
BEGIN
    -- The first call makes this transaction the only one that routes, until it ends. The registry comes first: otherwise
    -- one that registers a stream and then routes would deadlock with one that does so the other way round.
    IF NOT EXISTS (SELECT FROM walroute._registry WHERE NOT one AND walroute._is_own_write(xmin)) THEN
        PERFORM walroute._check_no_router();   -- to refuse without waiting
        PERFORM walroute._lock_registry();
        PERFORM walroute._lock_routing();
        PERFORM walroute._check_no_router();
        PERFORM walroute._check_snapshot_shows_routing() WHERE walroute._snapshot_is_fixed();
    END IF;
    PERFORM walroute._end_restore() WHERE walroute._is_restoring();
    routed := walroute._route_all_streams();
    FOR round IN 1..(SELECT count(*) FROM walroute._task WHERE kind = 'route') LOOP
        EXIT WHEN (SELECT bool_or(walroute._run_route(r.t, r.g)) IS NOT TRUE
                   FROM (SELECT t, g FROM walroute._task t JOIN walroute._group g ON g.task_id = t.id
                         WHERE t.kind = 'route' ORDER BY g.id) r);
        routed := routed + walroute._route_all_streams();
    END LOOP;
    RETURN routed;
END
$$;

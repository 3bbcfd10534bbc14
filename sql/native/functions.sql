-- In the extension, the hot calls are C. Each does the common case, and gives any other call to its fallback: the
-- PL/pgSQL that a plain install has under that name, kept here as _produce_twin and so on.

-- The library does nothing itself unless it finds this, with its own release in the name.
CREATE VIEW "_native_@VERSION@" AS SELECT;

-- Asked only once the function is shared with walroute_user. `of_group` is 0 for a call on the stream.
CREATE FUNCTION _admits(api text, of_stream integer, of_group integer) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF walroute._is_limited(api) THEN
        RETURN walroute._is_granted(api, of_stream, of_group);
    END IF;
    RETURN true;
END
$$;

-- What keeps the native path off one of our tables, or NULL.
CREATE FUNCTION _native_obstacle(relation name) RETURNS text
LANGUAGE c STRICT AS '$libdir/walroute_native', 'walroute_ack';
-- CREATE FUNCTION looks for the symbol, and the session that updates may have loaded an older library without it.
UPDATE pg_proc SET prosrc = 'walroute_obstacle' WHERE oid = 'walroute._native_obstacle'::regproc;

-- doctor's finding, like those of monitoring/checks.sql. It is a warning, since all still works.
CREATE FUNCTION _native_checks()
RETURNS TABLE (name text, ok boolean, fatal boolean, finding text, remedy text, statement text, restart boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    relation name;
    obstacles text[] := '{}'::text[];
    obstacle text;
BEGIN
    FOR relation IN SELECT relname FROM pg_class WHERE relnamespace = 'walroute'::regnamespace
                    AND (relkind = 'r' OR relkind = 'p' AND relname ~ '^(_message$|message_log_)') ORDER BY relname LOOP
        BEGIN
            obstacle := walroute._native_obstacle(relation);
            IF obstacle IS NOT NULL AND obstacle <> ALL (obstacles) THEN
                obstacles := obstacles || obstacle;
            END IF;
            RAISE SQLSTATE 'WRU00';   -- gives the locks back
        EXCEPTION WHEN SQLSTATE 'WRU00' OR lock_not_available THEN
            NULL;
        END;
    END LOOP;
    IF NOT current_setting('walroute.native')::boolean THEN
        obstacles := 'walroute.native is off'::text || obstacles;
    END IF;
    obstacles := obstacles || ARRAY(
        SELECT format('walroute.native is off for role %s', s.setrole::regrole)
        FROM (SELECT DISTINCT ON (setrole) setrole, option_value FROM pg_db_role_setting, pg_options_to_table(setconfig)
              WHERE setrole <> 0 AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
                AND option_name = 'walroute.native' ORDER BY setrole, setdatabase DESC) s
        WHERE s.option_value ~* '^(of|f|n|0)' ORDER BY 1);
    RETURN QUERY VALUES (
        'native path', obstacles = '{}', NULL::boolean,
        CASE WHEN obstacles = '{}' THEN 'nothing keeps produce, receive and ack from running in C'
             ELSE concat('calls fall back to PL/pgSQL, at half the speed or less: ', array_to_string(obstacles[:5], '; '),
                         '; and ' || nullif(greatest(cardinality(obstacles) - 5, 0), 0) || ' more') END,
        'Undo that if you need the speed.', NULL::text, false);
END
$$;

INSERT INTO _objects_duties (roles, names) VALUES ('{monitor, admin, router}', '{_native_checks}');

DO $$
DECLARE
    hot record;
BEGIN
    FOR hot IN SELECT id, name, CASE name WHEN 'poll' THEN 'receive' ELSE ltrim(name, '_') END AS bare   -- see module.c
               FROM walroute._objects_ours
               WHERE name IN ('produce', 'produce_batch', 'receive', 'poll', 'ack', '_lease_to_emit') LOOP
        EXECUTE regexp_replace(pg_get_functiondef(hot.id), '[^ (]*[(]', format('walroute._%s_twin(', hot.bare));
        EXECUTE format('CREATE OR REPLACE FUNCTION walroute.%I(%s) RETURNS %s LANGUAGE c AS %L, %L', hot.name,
                       pg_get_function_arguments(hot.id), pg_get_function_result(hot.id), '$libdir/walroute_native',
                       'walroute_' || hot.bare);
    END LOOP;
END
$$;

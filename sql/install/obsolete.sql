-- Drops the old release's private functions, views and types that the update renamed or did not replace. Public
-- ones are only ever replaced, since users' views, functions and grants depend on them.

DROP FUNCTION walroute._objects_replace, walroute._objects_rename;

DO $$
DECLARE
    drops text[] := ARRAY(
        SELECT format('DROP %s %s', kind, (pg_identify_object(catalog, id, 0)).identity)
        FROM walroute._objects_now JOIN walroute._objects_before USING (catalog, id, definition)
        WHERE starts_with(name, '_')
          AND (name = '_old_' || id OR owner IN (
                   'walroute_owner'::regrole, 'walroute_nobody'::regrole,
                   -- whoever restored a plain install with --no-owner
                   (SELECT relowner FROM pg_class WHERE oid = 'walroute._stream'::regclass)))
        UNION ALL
        SELECT format('DROP TYPE %s', oid::regclass) FROM pg_class
        WHERE relnamespace = 'walroute'::regnamespace AND relkind = 'c' AND relname = '_old_' || oid);
    statement text;
BEGIN
    -- They may use one another. CASCADE would find the order, but take a user's objects along.
    FOR rounds_left IN REVERSE cardinality(drops)..1 LOOP
        FOREACH statement IN ARRAY drops LOOP
            BEGIN
                EXECUTE statement;
                drops := array_remove(drops, statement);
            EXCEPTION WHEN dependent_objects_still_exist THEN
                IF rounds_left = 1 THEN
                    RAISE;
                END IF;
            END;
        END LOOP;
    END LOOP;
END
$$;

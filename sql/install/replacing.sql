-- How an update makes way for a private function, view or type that has changed under the same name. What cannot be
-- replaced in place is renamed. Whatever uses it goes on doing so until it is replaced too, and obsolete.sql drops it.

CREATE FUNCTION walroute._objects_rename(old_catalog oid, old_id oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE (SELECT format('ALTER %s %s RENAME TO %I', CASE type WHEN 'composite type' THEN 'type' ELSE type END,
                           identity, '_old_' || old_id)
             FROM pg_identify_object(old_catalog, old_id, 0));
    -- Renaming a function moves its row, which must not pass for replacing it.
    UPDATE walroute._objects_before b SET definition = p.ctid
    FROM pg_proc p WHERE (b.catalog, b.id) = (old_catalog, old_id) AND (p.tableoid, p.oid) = (old_catalog, old_id);
END
$$;

-- In place if possible, since that keeps users' grants and the triggers on their tables.
CREATE FUNCTION walroute._objects_replace(object_name name, command text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    replaced boolean := true;
BEGIN
    BEGIN
        EXECUTE command;
    EXCEPTION WHEN invalid_function_definition OR invalid_table_definition THEN
        replaced := false;
    END;
    -- One with other arguments goes too, or the functions that follow might be bound to it.
    PERFORM walroute._objects_rename(catalog, id)
    FROM walroute._objects_now JOIN walroute._objects_before USING (catalog, id, definition) WHERE name = object_name;
    IF NOT replaced THEN
        EXECUTE command;
    END IF;
END
$$;

-- No table stores a private composite type, so each is made anew.
SELECT walroute._objects_rename(tableoid, oid) FROM pg_class
WHERE relnamespace = 'walroute'::regnamespace AND relkind = 'c' AND starts_with(relname, '_');

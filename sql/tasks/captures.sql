-- Declaring that a table's changes are produced. Only its owner can give it triggers, so capture_table and
-- release_table run as their caller, and have definer functions for walroute's side.

CREATE FUNCTION _check_owns_table(source regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    PERFORM walroute._check_given('source', source IS NOT NULL);
    SELECT relkind, relpersistence, relowner INTO r FROM pg_class WHERE oid = source;
    IF NOT FOUND AND walroute._snapshot_is_fixed() AND walroute._present_names(source, 0) IS NOT NULL THEN
        PERFORM walroute._refuse(format('table %s was created after this transaction began', source),
                                 'Run the transaction again.', 'serialization_failure');
    ELSIF (r.relkind IN ('r', 'p') AND r.relpersistence <> 't') IS NOT TRUE THEN
        PERFORM walroute._refuse(format('%s is not a table, or is a temporary one', source),
                                 code => 'wrong_object_type');
    ELSIF NOT pg_has_role(walroute._caller(), r.relowner, 'USAGE') THEN
        PERFORM walroute._refuse(format('must be owner of table %s', source), code => 'insufficient_privilege');
    END IF;
END
$$;

CREATE FUNCTION _missing_columns(source regclass, columns text[]) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT c FROM unnest(columns) c WHERE NOT EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = source AND attname::text = c AND attnum > 0 AND NOT attisdropped));

-- A partition has its parent's row trigger, and so cannot have one of its own.
CREATE FUNCTION _check_no_captured_relative(source regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other constant regclass := (
        SELECT min(t.relation) FROM walroute._capture_trigger t
        WHERE t.name = '!walroute_capture' AND NOT t.inherited AND t.relation <> source
          AND (t.relation IN (SELECT pg_partition_ancestors(source))
               OR source IN (SELECT pg_partition_ancestors(t.relation))));
BEGIN
    IF other IS NOT NULL THEN
        PERFORM walroute._refuse(format('table %s shares its rows with %s, which is captured', source, other),
                                 format('Release %s first.', other), 'WR010');
    END IF;
END
$$;

-- What a table has that no order of messages could follow. Under a deferrable key two rows can share one for a while.
CREATE FUNCTION _cannot_follow(source regclass) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN EXISTS (SELECT FROM pg_inherits JOIN pg_class r ON r.oid = inhrelid
                         WHERE inhparent = source AND NOT r.relispartition) THEN 'children by INHERITS'
            WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = source AND contype = 'p' AND condeferrable)
                THEN 'a deferrable primary key'
            WHEN EXISTS (SELECT FROM pg_class WHERE oid = ANY ((_leaves(source) || source)::oid[]) AND relpersistence = 'u')
                THEN 'UNLOGGED rows, which a crash removes' END;

-- Removes the table's row and what was generated for it, and with that the triggers.
CREATE FUNCTION _delete_capture(of_table regclass) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    generated regprocedure;
BEGIN
    FOR generated IN
        SELECT to_regproc('walroute_views.' || walroute._capture_function(id)) FROM walroute._capture
        WHERE source = of_table
        UNION   -- after a restore without the rows
        SELECT d.refobjid FROM walroute._capture_trigger t JOIN pg_depend d ON d.objid = t.id
        WHERE t.relation = of_table AND d.classid = 'pg_trigger'::regclass AND d.refclassid = 'pg_proc'::regclass
          AND d.refobjid::regproc::text ~ '^"?walroute_views"?[.]"?capture_'
        EXCEPT   -- a trigger that was made by hand can name another table's
        SELECT to_regproc('walroute_views.' || walroute._capture_function(id)) FROM walroute._capture WHERE source <> of_table
    LOOP
        CONTINUE WHEN generated IS NULL;
        EXECUTE format('DROP FUNCTION %s CASCADE; DROP MATERIALIZED VIEW IF EXISTS %s CASCADE', generated, generated::regproc);
    END LOOP;
    DELETE FROM walroute._capture WHERE source = of_table;
END
$$;

-- Returns the id for the table's new triggers, or NULL if those that it has will do. Their function is left where the
-- caller can name it, though not call it, until _seal_capture.
CREATE FUNCTION _record_capture(of_table regclass, stream text, wanted text[]) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_id constant uuid := gen_random_uuid();
    prefix text;
    was walroute._capture;
    drifted walroute._capture;
    s walroute._stream;
    missing text[];
BEGIN
    PERFORM walroute._check_owns_table(of_table);
    s := walroute._stream_for('_record_capture', stream);
    PERFORM walroute._check_not_reserved(s.name), walroute._check_owner_may_produce(of_table, s);
    IF NOT walroute._takes_changes(s) THEN
        PERFORM walroute._refuse(
            format('the schema of stream "%s" does not fit a table''s changes', s.name),
            'Use a stream with no schema, or one whose version 1 has only optional fields, with old and new.', 'WR009');
    END IF;
    PERFORM walroute._check_no_captured_relative(of_table);
    PERFORM walroute._refuse(format('table %s has %s, so its changes cannot be followed', of_table, obstacle),
                             'Capture takes a logged table with no children but partitions, and no deferrable primary key.',
                             'object_not_in_prerequisite_state')
    FROM walroute._cannot_follow(of_table) obstacle WHERE obstacle IS NOT NULL;
    IF wanted IS NOT NULL THEN
        wanted := ARRAY(SELECT DISTINCT c COLLATE "C" FROM unnest(wanted) c ORDER BY 1);
        missing := walroute._missing_columns(of_table, wanted);
        IF cardinality(wanted) = 0 OR array_position(wanted, NULL) IS NOT NULL THEN
            PERFORM walroute._refuse('columns cannot be empty, or contain NULL', 'Leave it out to capture all columns.');
        ELSIF cardinality(missing) > 0 THEN
            PERFORM walroute._refuse(format('table %s has no column "%s"', of_table, left(missing[1], 255)),
                                     'Give each name as it is stored, without quotes.', 'undefined_column');
        END IF;
    END IF;

    prefix := array_to_string(walroute._present_names(of_table, 0), '.');
    SELECT * INTO was FROM walroute._capture WHERE source = of_table FOR KEY SHARE;   -- 40001 if it was replaced since
    IF was.stream_id = s.id THEN   -- the same consumers have the same copies
        drifted := walroute._with_drift(was);
        drifted.stale := coalesce(drifted.stale, (
            SELECT format('column "%s" was not captured before', min(name))
            FROM jsonb_object_keys(walroute._fields_of_table(of_table)) name
            WHERE name <> ALL (was.columns) AND (wanted IS NULL OR name = ANY (wanted))
            HAVING count(*) > 0 AND walroute._may_have_rows((walroute._leaves(of_table) || of_table)::oid[])));
    END IF;
    IF (was.stream_id, was.columns, was.routing_prefix) IS DISTINCT FROM (s.id, wanted, prefix) THEN
        UPDATE walroute._backfill SET after = NULL, published = 0 WHERE source = of_table AND NOT done;
        drifted.stale := CASE WHEN NOT FOUND THEN drifted.stale END;
    ELSIF walroute._triggers_are_whole(was)
          AND to_regproc('walroute_views.' || walroute._capture_function(was.id)) IS NOT NULL THEN
        PERFORM walroute._note_drift(was.id, '{}') WHERE drifted IS DISTINCT FROM was;
        PERFORM walroute._regenerate(was);
        RETURN NULL;
    END IF;
    PERFORM walroute._pin_stream('#' || s.id), walroute._delete_capture(of_table);
    INSERT INTO walroute._capture (id, source, stream_id, columns, routing_prefix, skip_unchanged, lost, stale)
    VALUES (new_id, of_table, s.id, wanted, prefix, was.skip_unchanged IS TRUE, drifted.lost, drifted.stale);
    EXECUTE walroute._capture_function_sql('walroute', new_id, 'BEGIN END');
    EXECUTE format('REVOKE ALL ON FUNCTION walroute.%I FROM PUBLIC', walroute._capture_function(new_id));
    PERFORM walroute._log_action('capture_table', s, NULL,
                                 detail => jsonb_build_object('table', of_table::text, 'columns', wanted));
    RETURN new_id;
END
$$;

-- Hides the function and gives it its body, once nothing but the table's triggers has it.
CREATE FUNCTION _seal_capture(capture_id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name constant text := walroute._capture_function(capture_id);
    c walroute._capture;
BEGIN
    SELECT * INTO c FROM walroute._capture WHERE id = capture_id AND walroute._is_own_write(xmin);
    IF NOT FOUND OR EXISTS (
        SELECT FROM pg_depend d LEFT JOIN pg_trigger t ON (t.tableoid, t.oid) = (d.classid, d.objid)
        WHERE (d.refclassid, d.refobjid) = ('pg_proc'::regclass, to_regproc('walroute.' || name))
          AND (t.tgrelid = c.source OR t.tgparentid <> 0) IS NOT TRUE) THEN
        PERFORM walroute._refuse('only capture_table may call this', code => 'insufficient_privilege');
    END IF;
    EXECUTE format('ALTER FUNCTION walroute.%1$I SET SCHEMA walroute_views;
                    GRANT EXECUTE ON FUNCTION walroute_views.%1$I TO PUBLIC', name);
    PERFORM walroute._note_drift(c.id, '{}'), walroute._regenerate(c);
END
$$;

CREATE FUNCTION capture_table(source regclass, stream text, columns text[] DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    id constant uuid := walroute._record_capture(source, stream, columns);
    partition regclass;
    timing text;
BEGIN
    IF id IS NOT NULL THEN
        -- A row that moves between partitions is a delete and an insert, but may be tested as the parent's update too.
        EXECUTE format($ddl$
            CREATE OR REPLACE TRIGGER "!walroute_capture" AFTER INSERT ON %1$s FOR EACH ROW
            WHEN (walroute.%2$I('INSERT', NEW.tableoid, ARRAY[NEW.*])) EXECUTE FUNCTION %3$s;
            CREATE OR REPLACE TRIGGER "!walroute_capture_update" AFTER UPDATE ON %1$s FOR EACH ROW
            WHEN (%4$s walroute.%2$I('UPDATE', NEW.tableoid, ARRAY[OLD.*, NEW.*])) EXECUTE FUNCTION %3$s;
            CREATE OR REPLACE TRIGGER "!walroute_capture_delete" AFTER DELETE ON %1$s FOR EACH ROW
            WHEN (walroute.%2$I('DELETE', OLD.tableoid, ARRAY[OLD.*])) EXECUTE FUNCTION %3$s;
            CREATE OR REPLACE TRIGGER "!walroute_capture_truncate" AFTER TRUNCATE ON %1$s EXECUTE FUNCTION %3$s
        $ddl$, source, 'capture_' || replace(id::text, '-', ''), format('walroute._produce_change(%L)', id),
            (SELECT 'OLD.tableoid = nullif(NEW.tableoid, 0) AND' FROM pg_class WHERE oid = source AND relkind = 'p'));
        PERFORM walroute._seal_capture(id);
    END IF;
    FOR partition, timing IN   -- see _produce_change
        SELECT r.oid, CASE p.level WHEN 0 THEN 'BEFORE' ELSE 'AFTER' END
        FROM pg_partition_tree(source) p JOIN pg_class r ON r.oid = p.relid
        WHERE r.relkind = CASE p.level WHEN 0 THEN 'p' ELSE 'r' END::"char" AND NOT EXISTS (
            SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (r.oid, '!walroute_capture_partition') AND tgenabled <> 'D')
    LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER "!walroute_capture_partition" %s TRUNCATE ON %s
                        EXECUTE FUNCTION walroute._produce_change()', timing, partition);
    END LOOP;
END
$$;

-- The capture of a table that the caller owns.
CREATE FUNCTION _own_capture(of_table regclass) RETURNS _capture
LANGUAGE plpgsql AS $$
DECLARE
    c walroute._capture;
BEGIN
    PERFORM walroute._check_owns_table(of_table);
    SELECT * INTO c FROM walroute._capture WHERE source = of_table FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM walroute._refuse(format('table %s is not captured', of_table), 'Call walroute.capture_table first.',
                                 'object_not_in_prerequisite_state');
    END IF;
    RETURN c;
END
$$;

CREATE FUNCTION alter_capture(source regclass, skip_unchanged boolean DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c walroute._capture := walroute._own_capture(source);
BEGIN
    IF c.skip_unchanged <> skip_unchanged THEN
        UPDATE walroute._capture x SET skip_unchanged = alter_capture.skip_unchanged WHERE x.id = c.id RETURNING * INTO c;
        PERFORM walroute._regenerate(c),
                walroute._log_action('alter_capture', s, NULL,
                                     detail => jsonb_build_object('table', source::text, 'skip_unchanged', skip_unchanged))
        FROM walroute._stream s WHERE s.id = c.stream_id;
    END IF;
END
$$;

CREATE FUNCTION _forget_capture(of_table regclass) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM walroute._check_owns_table(of_table);
    IF EXISTS (SELECT FROM walroute._capture_trigger t WHERE t.relation = of_table AND t.inherited) THEN
        PERFORM walroute._check_no_captured_relative(of_table);
    END IF;
    PERFORM walroute._log_action('release_table', s, NULL, detail => jsonb_build_object('table', of_table::text))
    FROM walroute._capture c JOIN walroute._stream s ON s.id = c.stream_id WHERE c.source = of_table;
    PERFORM walroute._delete_backfill(of_table), walroute._delete_capture(of_table);
END
$$;

-- It tries each trigger, since pg_trigger would not show one that is newer than the snapshot.
CREATE FUNCTION release_table(source regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relation regclass;
    suffix text;
    released boolean := false;
BEGIN
    PERFORM walroute._forget_capture(source);
    FOR relation, suffix IN
        SELECT source, unnest('{"", _update, _delete, _truncate}'::text[])
        UNION ALL
        SELECT source, '_partition' UNION SELECT relid, '_partition' FROM pg_partition_tree(source) WHERE isleaf
    LOOP
        BEGIN
            EXECUTE format('DROP TRIGGER %I ON %s', '!walroute_capture' || suffix, relation);
            released := released OR suffix <> '_partition';
        EXCEPTION WHEN undefined_object THEN
            NULL;
        END;
    END LOOP;
    RETURN released;
END
$$;

-- A step of upkeep. It forgets dropped tables, notes what DDL did to the others, and regenerates functions.
-- It returns the pause before the next, which keeps it a small share of the time.
CREATE FUNCTION _tend_captures() RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    c walroute._capture;
    unsealed regprocedure;
BEGIN
    FOR c IN SELECT * FROM walroute._capture LOOP
        IF NOT EXISTS (SELECT FROM pg_class WHERE oid = c.source) THEN
            PERFORM walroute._delete_backfill(c.source), walroute._delete_capture(c.source);
            CONTINUE;
        END IF;
        IF walroute._with_drift(c) IS DISTINCT FROM c THEN
            PERFORM walroute._note_drift(c.id, '{}', unless_locked => true);
        END IF;
        PERFORM walroute._regenerate(c);
    END LOOP;
    FOR unsealed IN SELECT oid FROM pg_proc WHERE proname ~ '^capture_[0-9a-f]{32}$' AND pg_has_role(proowner, 'USAGE')
                                              AND pronamespace = 'walroute'::regnamespace LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', unsealed);
    END LOOP;
    RETURN (SELECT 2000 + 200 * count(*) FROM walroute._capture HAVING count(*) > 0);
END
$$;

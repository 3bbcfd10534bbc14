-- Producing a captured table's changes, for any table: the way that looks everything up. capture_compiler.sql has the
-- quick one.

CREATE FUNCTION _may_produce(role oid, s _stream) RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_has_role(role, 'walroute_producer', 'USAGE') OR pg_has_role(role, 'walroute_admin', 'USAGE')
       OR EXISTS (SELECT FROM _grant a WHERE a.stream_id = s.id AND a.privilege = 'produce'
                  AND pg_has_role(role, a.grantee, 'USAGE'));

CREATE FUNCTION _check_owner_may_produce(source regclass, s _stream) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    owner constant regrole := (SELECT relowner FROM pg_class WHERE oid = source);
BEGIN
    IF s.id IS NULL THEN
        PERFORM walroute._refuse(format('table %s is captured into a stream that was destroyed', source),
                                 'Call walroute.release_table, or capture it into another stream.', 'WR001');
    ELSIF walroute._may_produce(owner, s) IS NOT TRUE THEN
        PERFORM walroute._refuse(
            format('role %s, which owns table %s, may not produce to stream "%s"', owner, source, s.name),
            'Let it produce, or give the table to a role that may.', 'insufficient_privilege');
    END IF;
END
$$;

-- Whether the stream has no schema, or one that leaves room for "old" and "new" and needs nothing.
CREATE FUNCTION _takes_changes(s _stream) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT (x.shape -> 'optional' ?& ((x.shape ->> 'names')::text[] || '{old, new}')) IS NOT FALSE
        FROM _schema_of(s.id, 1) x);

-- The triggers of captures, each with the id that it passes. `is_old` is 0.2.0's, which produces rows when it fires.
-- Triggers fire in the order of their names, so ours start with "!".
CREATE VIEW _capture_trigger AS
SELECT t.oid AS id, t.tgrelid AS relation, t.tgname AS name, t.tgparentid <> 0 AS inherited,
       t.tgenabled IN ('O', 'A') AS enabled, t.tgname = '!walroute_capture' AND t.tgqual IS NULL AS is_old,
       t.tgname !~ '^!walroute_capture(_update|_delete|_truncate)?$' AS misnamed,
       left(encode(t.tgargs, 'escape'), 36) AS capture_id
FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
WHERE p.proname = '_produce_change' AND p.pronamespace = 'walroute'::regnamespace
  AND t.tgname <> '!walroute_capture_partition';

-- The capture with that id, which must be the table's own or an ancestor's. Whoever may call capture_table can also
-- make a trigger by hand, so a trigger's own word counts for nothing.
CREATE FUNCTION _capture_behind(relation regclass, argument text) RETURNS _capture
LANGUAGE plpgsql AS $$
DECLARE
    c walroute._capture;
BEGIN
    SELECT * INTO c FROM walroute._capture WHERE id = argument::uuid;
    IF c.source = relation THEN
        RETURN c;
    ELSIF c.source IN (SELECT pg_partition_ancestors(relation)) THEN
        RETURN c;
    ELSIF walroute._snapshot_is_fixed() AND NOT EXISTS (
        SELECT FROM walroute._capture_trigger t
        WHERE t.relation = _capture_behind.relation AND t.capture_id = argument) THEN
        PERFORM walroute._refuse(format('table %s was captured after this transaction began', relation),
                                 'Run the transaction again.', 'serialization_failure');
    END IF;
    PERFORM walroute._refuse(format('a trigger on table %s was not made by capture_table in this database', relation),
                             'Call walroute.capture_table, or walroute.release_table.', 'insufficient_privilege');
END
$$;

-- A table's schema and name, and a column's after them, as they are now whatever the snapshot.
CREATE FUNCTION _present_names(relation oid, column_number integer) RETURNS text[]
LANGUAGE sql STABLE RETURN (pg_identify_object_as_address('pg_class'::regclass, relation, column_number)).object_names;

CREATE FUNCTION _key_columns(source regclass) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT (walroute._present_names(source, unnest(conkey)))[3] FROM pg_constraint
                 WHERE conrelid = source AND contype = 'p');
END
$$;

CREATE FUNCTION _routing_key(c _capture, operation text) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(c.routing_prefix, array_to_string(_present_names(c.source, 0), '.')) || '.'
       || lower(operation COLLATE "C");

-- A partitioned table's partitions that hold rows. Unlike pg_partition_tree, it locks nothing.
CREATE FUNCTION _leaves(source regclass) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(WITH RECURSIVE below(id, kind) AS (
                 SELECT oid, relkind FROM pg_class WHERE oid = source AND relkind = 'p'
                 UNION ALL
                 SELECT r.oid, r.relkind FROM below JOIN pg_inherits i ON i.inhparent = below.id
                 JOIN pg_class r ON r.oid = i.inhrelid)
             SELECT id::regclass FROM below WHERE kind <> 'p' ORDER BY id);

-- The caller has the table locked, and the rows are of its type or a partition's. The settings are _captured_json's.
CREATE FUNCTION _append_change(c _capture, operation text, old anyelement, new anyelement) RETURNS void
LANGUAGE plpgsql SET timezone = 'UTC' SET datestyle = 'ISO, MDY' SET intervalstyle = postgres SET extra_float_digits = 1
SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off AS $$
DECLARE
    s walroute._stream := walroute._stream_by_id(c.stream_id);
    key_columns text[] := walroute._key_columns(c.source);
    wanted text[] := CASE WHEN c.columns IS NOT NULL THEN c.columns || key_columns END;
    key_is_jsonb constant boolean := (   -- whose text tells 1 from "1"
        SELECT walroute._base_type(a.atttypid) = 'jsonb'::regtype FROM pg_constraint k JOIN pg_attribute a
        ON (a.attrelid, a.attnum) = (k.conrelid, k.conkey[1]) WHERE k.conrelid = c.source AND k.contype = 'p');
    left_out text[] := '{}'::text[];
    rows jsonb[];   -- old and new
    keys text[];
BEGIN
    PERFORM walroute._check_owner_may_produce(c.source, s);
    IF wanted IS NULL AND NOT walroute._snapshot_is_fixed()
       AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.source AND NOT walroute._is_built_in(atttypid)) THEN
        rows := ARRAY[CASE WHEN operation <> 'INSERT' THEN to_jsonb(old) END,
                      CASE WHEN operation <> 'DELETE' THEN to_jsonb(new) END];
    ELSE
        rows := ARRAY[CASE WHEN operation <> 'INSERT' THEN walroute._row_json(old, wanted) END,
                      CASE WHEN operation <> 'DELETE' THEN walroute._row_json(new, wanted) END];
    END IF;
    IF NOT key_columns <@ c.columns THEN
        left_out := ARRAY(SELECT unnest(key_columns) EXCEPT SELECT unnest(c.columns));
    END IF;
    FOR n IN 1..2 LOOP
        keys[n] := CASE WHEN key_is_jsonb THEN (rows[n] -> key_columns[1])::text ELSE rows[n] ->> key_columns[1] END;
        IF cardinality(key_columns) > 1 AND rows[n] IS NOT NULL THEN
            keys[n] := to_jsonb(ARRAY(SELECT rows[n] -> unnest(key_columns)));
        END IF;
        rows[n] := rows[n] - left_out;
    END LOOP;
    IF keys[1] <> keys[2] THEN
        PERFORM walroute._append_change(c, 'DELETE', old, NULL), walroute._append_change(c, 'INSERT', NULL, new);
    ELSIF (c.skip_unchanged AND rows[1]::text = rows[2]::text) IS NOT TRUE THEN
        PERFORM walroute._append(s, jsonb_build_object('old', rows[1], 'new', rows[2]),
                                 walroute._routing_key(c, operation),
                                 message_key => walroute._fitted_key(coalesce(keys[2], keys[1])));
    END IF;
END
$$;

-- It fires for TRUNCATE, and for rows only by 0.2.0's trigger. A generated trigger's condition is always false.
--
-- No message could say which rows a partition had, so it may be truncated only with the whole table. That table's
-- BEFORE trigger lists the partitions in a setting, from which each takes itself. AFTER triggers fire in any order.
CREATE FUNCTION _produce_change() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    event constant text := concat_ws(' ', TG_NAME, TG_WHEN, CASE TG_OP WHEN 'TRUNCATE' THEN TG_OP ELSE TG_LEVEL END);
    listed text[];
    c walroute._capture;
    s walroute._stream;
BEGIN
    CASE event
    WHEN '!walroute_capture AFTER ROW' THEN
        PERFORM walroute._append_change(walroute._capture_behind(TG_RELID, TG_ARGV[0]), TG_OP, OLD, NEW);
    WHEN '!walroute_capture_partition BEFORE TRUNCATE' THEN
        PERFORM set_config('walroute.truncated', concat_ws(' ', current_setting('walroute.truncated', true),
                                                           array_to_string(walroute._leaves(TG_RELID)::oid[], ' ')), true);
    WHEN '!walroute_capture_partition AFTER TRUNCATE' THEN
        listed := string_to_array(current_setting('walroute.truncated', true), ' ');
        IF TG_RELID::text = ANY (listed) THEN
            PERFORM set_config('walroute.truncated', array_to_string(array_remove(listed, TG_RELID::text), ' '), true);
        ELSE
            PERFORM walroute._refuse(
                format('table %s is a partition of %s, which is captured, and cannot be truncated alone', TG_RELID::regclass,
                       t.relation::regclass), 'Delete its rows, or truncate the whole table.', 'WR010')
            FROM walroute._capture_trigger t
            WHERE t.name = '!walroute_capture_truncate' AND t.enabled AND t.relation <> TG_RELID
              AND t.relation IN (SELECT pg_partition_ancestors(TG_RELID));
        END IF;
    WHEN '!walroute_capture_truncate AFTER TRUNCATE' THEN
        c := walroute._capture_behind(TG_RELID, TG_ARGV[0]);
        s := walroute._stream_by_id(c.stream_id);
        PERFORM walroute._check_owner_may_produce(c.source, s);
        IF EXISTS (SELECT FROM unnest(walroute._leaves(TG_RELID) || TG_RELID::regclass) part
                   WHERE pg_relation_size(part) > 0) THEN
            PERFORM walroute._refuse(
                format('another table''s trigger wrote to %s before its truncation could be published', c.source),
                'Name the captured table first in TRUNCATE.', 'WR010');
        END IF;
        PERFORM walroute._append(s, '{"old": null, "new": null}', walroute._routing_key(c, TG_OP));
        IF NOT walroute._snapshot_is_fixed() THEN   -- every copy is right again
            PERFORM walroute._note_drift(c.id, '{lost, stale}', unless_locked => true);
        END IF;
    ELSE
        PERFORM walroute._refuse(
            format('trigger "%s" on table %s was not made by capture_table in this database', TG_NAME,
                   TG_RELID::regclass), 'Drop the trigger, and call walroute.capture_table.', 'insufficient_privilege');
    END CASE;
    RETURN NULL;
END
$$;

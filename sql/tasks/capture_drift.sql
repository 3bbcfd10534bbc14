-- Noticing the DDL that changes a captured table's rows with no message. No trigger sees it, and only a superuser may
-- make an event trigger. So the capture remembers the table's shape, and that is compared with the catalog.

-- Whether all its triggers are there and fire, on the table and on its partitions.
CREATE FUNCTION _triggers_are_whole(c _capture) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT count(*) FILTER (WHERE t.relation = c.source) = CASE WHEN bool_or(t.is_old) THEN 2 ELSE 4 END
               AND bool_and(t.enabled)
        FROM _capture_trigger t WHERE t.capture_id = c.id::text AND NOT t.misnamed
          AND (t.relation = c.source OR c.source IN (SELECT pg_partition_ancestors(t.relation))));

-- Whether a partition was created as one, and so was empty. It then has a column that was written with its system
-- columns, where ATTACH rewrites them all. And it got its trigger then, from a parent that already had one, and so did
-- not come with a parent that was attached.
CREATE FUNCTION _began_as_partition(leaf oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM pg_attribute a JOIN pg_attribute system USING (attrelid)
    JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (leaf, '!walroute_capture') JOIN pg_trigger above ON above.oid = t.tgparentid
    WHERE attrelid = leaf AND a.attnum > 0 AND system.attnum = -1 AND a.xmin = system.xmin AND a.cmin = system.cmin
      AND t.xmin = system.xmin AND (above.xmin <> t.xmin OR above.oid < leaf));

-- False if their files are empty. It does not wait for a table that is being altered.
CREATE FUNCTION _may_have_rows(parts oid[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN EXISTS (SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                             WHERE d.datname = current_database() AND l.relation = ANY (parts)
                               AND l.mode = 'AccessExclusiveLock' AND l.pid IS DISTINCT FROM pg_backend_pid()) THEN true
                ELSE EXISTS (SELECT FROM unnest(parts) part WHERE pg_relation_size(part) > 0) END;
END
$$;

-- The enum labels and field names that a value of the type can show.
CREATE FUNCTION _names_in_type(type_id oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (WITH RECURSIVE used(id) AS (
                SELECT type_id
                UNION
                SELECT part FROM used JOIN pg_type t ON t.oid = used.id,
                     unnest(ARRAY[t.typbasetype, t.typelem]
                            || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid)
                            || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))) part
                WHERE NOT walroute._is_built_in(part))
            SELECT coalesce(jsonb_object_agg(n.id, n.name), '{}') FROM used, LATERAL (
                SELECT oid::text, enumlabel::text FROM pg_enum WHERE enumtypid = used.id
                UNION ALL
                SELECT concat(used.id, '.', f.n), f.name FROM walroute._fields(used.id) f) n(id, name));
END
$$;

-- `key` and each column's `type` mean the same after a restore or pg_upgrade. The rest holds only in the same `home`.
-- A `version` changes with any ALTER of the column, and a file with any rewrite, so only both together are a sign of USING.
-- A default tells the version better: a new type replaces it too, but VACUUM FULL alters a column that was added with one.
-- Types that are written as their text count as one.
CREATE FUNCTION _table_shape(c _capture, parts oid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key_columns constant text[] := walroute._key_columns(c.source);
BEGIN
    RETURN jsonb_build_object(
        'home', (SELECT concat(attrelid, ' ', xmin) FROM pg_attribute
                 WHERE attrelid = 'walroute._capture'::regclass AND attnum = -1),
        'key', key_columns,
        'key_ids', (SELECT jsonb_build_object('constraint', k.oid, 'file', coalesce(nullif(i.relfilenode, 0), k.oid))
                    FROM pg_constraint k JOIN pg_class i ON i.oid = k.conindid WHERE k.conrelid = c.source AND k.contype = 'p'),
        'files', (SELECT jsonb_object_agg(oid, relfilenode) FROM pg_class WHERE oid = ANY (parts)),
        'triggers', (SELECT coalesce(jsonb_object_agg(oid, xmin), '{}') FROM pg_trigger
                     WHERE tgrelid = ANY (parts) AND starts_with(tgname, '!walroute_capture')),
        'columns', (SELECT coalesce(jsonb_object_agg(a.attname, jsonb_build_object(
                        'number', a.attnum, 'version', coalesce(d.oid::text, a.xmin::text),
                        'type', CASE WHEN walroute._is_built_in(base) AND base <> 'varchar'::regtype THEN base
                                     ELSE 'text'::regtype END::oid,
                        'names', CASE WHEN NOT walroute._is_built_in(base) THEN walroute._names_in_type(base) ELSE '{}' END,
                        'virtual', CASE WHEN a.attgenerated = 'v' THEN d.oid END)), '{}')
                    FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
                         walroute._base_type(a.atttypid) base
                    WHERE a.attrelid = c.source AND a.attnum > 0 AND NOT a.attisdropped
                      AND (c.columns IS NULL OR a.attname::text = ANY (c.columns || key_columns))));
END
$$;

-- The capture's row, brought up to date: the present shape, and in `lost` and `stale` the first of what happened since.
CREATE FUNCTION _with_drift(c _capture) RETURNS _capture
LANGUAGE plpgsql STABLE AS $$
DECLARE
    leaves constant regclass[] := walroute._leaves(c.source);
    parts constant oid[] := (leaves || c.source)::oid[];
    shape constant jsonb := walroute._table_shape(c, parts);
    was constant jsonb := CASE WHEN c.shape -> 'home' = shape -> 'home' THEN c.shape END;
    rewritten constant oid[] := ARRAY(SELECT f.key::oid FROM jsonb_each_text(shape -> 'files') f
                                      WHERE was IS NOT NULL AND f.value NOT IN ('0', coalesce(was -> 'files' ->> f.key, f.key)));
    changed text[];
    converted text[];
    attached oid[];
    stale text;
BEGIN
    SELECT array_agg(f.name) FILTER (WHERE CASE
               WHEN past IS NOT NULL THEN
                   present -> 'type' <> past -> 'type' OR was IS NOT NULL AND NOT present @> (past - 'version')
               WHEN c.shape IS NOT NULL AND c.columns IS NULL THEN   -- a new name, which copies rightly lack if all is NULL
                   rewritten <> '{}' OR present -> 'number' IN (SELECT jsonb_path_query(was, '$.columns.*.number'))
                   OR EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = ANY (parts) AND a.attname = f.name::name
                                                           AND (a.atthasmissing OR a.attgenerated <> '')) END),
           array_agg(f.name ORDER BY present -> 'number')
               FILTER (WHERE rewritten <> '{}' AND present -> 'version' <> past -> 'version')
    INTO changed, converted
    FROM jsonb_each(shape -> 'columns') f(name, present), LATERAL (SELECT c.shape -> 'columns' -> f.name) o(past);
    attached := ARRAY(SELECT leaf FROM unnest(leaves) leaf
                      WHERE CASE WHEN leaf <> ALL (c.partitions) THEN NOT walroute._began_as_partition(leaf) END);
    c.lost := coalesce(c.lost, CASE
        WHEN walroute._triggers_are_whole(c) IS NOT TRUE THEN 'a trigger was disabled or dropped'
        WHEN NOT c.partitions <@ leaves OR NOT shape -> 'triggers' ?& ARRAY(SELECT jsonb_object_keys(was -> 'triggers'))
            THEN 'a partition was detached or dropped'
        WHEN NOT shape -> 'triggers' @> (was -> 'triggers') THEN 'a trigger was disabled or altered'
        WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (parts)) THEN 'a subscription writes the table'
        -- REINDEX keeps the constraint, and widening a varchar keeps the file.
        WHEN c.shape -> 'key' <> '[]' AND (
                 shape -> 'key' ?| changed AND c.shape -> 'key' ?| changed
                 OR CASE WHEN was IS NULL THEN c.shape -> 'key' <> shape -> 'key'
                         ELSE (was #> '{key_ids, constraint}' = shape #> '{key_ids, constraint}'
                               OR was #> '{key_ids, file}' = shape #> '{key_ids, file}') IS NOT TRUE END)
            THEN 'the primary key was changed'
        -- One that is newer than the last capture_table has no trigger to refuse that.
        ELSE (SELECT format('partition %s may have been truncated', min(leaf)::regclass) FROM unnest(rewritten) leaf
              WHERE leaf <> c.source AND CASE WHEN leaf = ANY (attached) THEN NOT walroute._may_have_rows(ARRAY[leaf]) ELSE true END
                AND NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (leaf, '!walroute_capture_partition')
                                                         AND tgenabled <> 'D')
              HAVING count(*) > 0) END);
    stale := coalesce('column "' || (changed || converted)[1] || '" may have other values',
                      CASE WHEN c.shape -> 'key' = '[]' AND shape -> 'key' <> '[]' THEN 'the table got a primary key' END);
    c.stale := coalesce(c.stale, CASE WHEN stale IS NOT NULL AND walroute._may_have_rows(parts) THEN stale END,
                        (SELECT format('partition %s was attached', min(leaf)::regclass) FROM unnest(attached) leaf
                         WHERE walroute._may_have_rows(ARRAY[leaf]) HAVING count(*) > 0));
    -- Copies keep the values of a column that is gone, so one that takes its name must differ from it.
    c.shape := jsonb_set(shape, '{columns}', (SELECT coalesce(jsonb_object_agg(name, '{"type": 0}'::jsonb), '{}')
                                              FROM jsonb_object_keys(c.shape -> 'columns') name) || (shape -> 'columns'));
    c.partitions := leaves;
    RETURN c;
END
$$;

-- Stores that, so that it outlasts a dump and whatever undoes the sign. `mended` names what no longer holds.
CREATE FUNCTION _note_drift(capture_id uuid, mended text[], unless_locked boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- It locks first, so that the catalog is read after the row was.
    IF unless_locked THEN
        PERFORM FROM walroute._capture WHERE id = capture_id FOR NO KEY UPDATE SKIP LOCKED;
    ELSE
        PERFORM FROM walroute._capture WHERE id = capture_id FOR NO KEY UPDATE;
    END IF;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    UPDATE walroute._capture c SET (shape, partitions, lost, stale) = (
        SELECT d.shape, d.partitions, CASE WHEN 'lost' <> ALL (mended) THEN d.lost END,
               CASE WHEN 'stale' <> ALL (mended) THEN d.stale END
        FROM walroute._with_drift(c) d)
    WHERE id = capture_id;
END
$$;

-- `walroute apply`: what a file has done, found by comparing the topology before it with that after.

CREATE FUNCTION _topology_snapshot() RETURNS jsonb
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN jsonb_build_object(
    'objects', (SELECT coalesce(jsonb_object_agg(object, statement), '{}') FROM _topology(true)),
    'declaration', coalesce(pg_sequence_last_value('_binding_log_id_seq'), 0));

-- The lines of a statement that the other lacks, without their punctuation.
CREATE FUNCTION _lines_not_in(statement text, other text) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT btrim(l.line, ' ,;') FROM string_to_table(statement, E'\n') WITH ORDINALITY l(line, n)
             WHERE NOT EXISTS (SELECT FROM string_to_table(other, E'\n') o
                               WHERE btrim(o, ' ,;)]') = btrim(l.line, ' ,;)]'))
             ORDER BY l.n);

-- Whether this transaction has declared a set for the group since `declaration`, and was told to wait. It gives its
-- locks back, as _messages_in does.
CREATE FUNCTION _was_told_to_wait(g _group, declaration bigint) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    told boolean;
BEGIN
    told := EXISTS (SELECT FROM walroute._binding_log l
                    WHERE (l.stream_id, l.consumer_group_id, l.status) = (g.stream_id, g.id, 'waiting')
                      AND l.id > declaration AND walroute._is_own_write(l.xmin));
    RAISE SQLSTATE 'WRU00';
EXCEPTION WHEN SQLSTATE 'WRU00' THEN
    RETURN told;
END
$$;

-- An object that is as it was: 'differs' for a type that the file has otherwise, 'unnamed', or NULL. It searches only
-- the statements that may have the last of the names, which `index` tells.
CREATE FUNCTION _unchanged_remark(kind text, names text[], declared_with text, statement text, index jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    piece constant text := split_part(walroute._literal(names[cardinality(names)]), '''', 2);
    statements constant text[] := ARRAY(SELECT index #>> ARRAY['statements', n]
                                        FROM jsonb_array_elements_text(index #> ARRAY['pieces', piece]) n);
    wanted constant text[] := ARRAY(SELECT '%' || regexp_replace(walroute._literal(n), E'[\\\\%_]', E'\\\\\\&', 'g') || '%'
                                    FROM unnest(names) n);
    -- Whether one of them has all of the names, and then the function. A type's must be a DO statement.
    is_named constant boolean := EXISTS (
        SELECT FROM unnest(statements) s
        WHERE CASE WHEN s LIKE ALL (wanted)
                   THEN strpos(lower(s), declared_with) > 0 AND (kind <> 'type' OR s ~* E'^do\\s') END);
BEGIN
    IF starts_with(statement, '--') AND strpos(statement, E'\n') = 0 THEN
        RETURN NULL;
    ELSIF kind <> 'type' THEN
        RETURN CASE WHEN NOT is_named THEN 'unnamed' END;
    END IF;
    RETURN CASE WHEN is_named AND regexp_replace(statement, E'\\s|;$', '', 'g')
                                  NOT IN (SELECT regexp_replace(s, E'\\s', '', 'g') FROM unnest(statements) s)
                THEN 'differs' END;
END
$$;

-- `change` is added, changed or removed; or else waiting, differs or unnamed, for what the file has left as it was.
CREATE FUNCTION _topology_changes(before jsonb, statements text[])
RETURNS TABLE (change text, object text, was text[], becomes text[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    -- `spare` lacks what declares an object whole. That names no other: a grant on a group is none on its stream.
    RETURN QUERY
    WITH a AS MATERIALIZED (SELECT * FROM walroute._topology(true) WITH ORDINALITY),
         spare(texts) AS MATERIALIZED (
             SELECT ARRAY(SELECT unnest(statements) EXCEPT SELECT rtrim(a.statement, ';') FROM a)),
         -- Those statements, and for each piece of text between quotes the numbers of those that have it.
         indexed(index) AS MATERIALIZED (
             SELECT jsonb_build_object('statements', (TABLE spare), 'pieces', jsonb_object_agg(p.piece, p.numbers))
             FROM (SELECT piece, array_agg(DISTINCT s.n - 1) AS numbers
                   FROM spare, unnest(texts) WITH ORDINALITY s(statement, n), string_to_table(s.statement, '''') piece
                   GROUP BY piece) p)
    SELECT c.change, coalesce(a.object, b.key),
           CASE c.change WHEN 'changed' THEN walroute._lines_not_in(b.value, a.statement) ELSE '{}' END,
           CASE c.change WHEN 'changed' THEN walroute._lines_not_in(a.statement, b.value) ELSE '{}' END
    FROM a FULL JOIN jsonb_each_text(before -> 'objects') b ON b.key = a.object,
    LATERAL (SELECT CASE
        WHEN b.key IS NULL THEN 'added' WHEN a.object IS NULL THEN 'removed' WHEN a.statement <> b.value THEN 'changed'
        -- What is in the file as it was exported.
        WHEN split_part(a.statement, E';\n', 1) IN (SELECT unnest(statements)) AND a.kind <> 'route'
             OR rtrim(a.statement, ';') IN (SELECT unnest(statements)) THEN NULL
        ELSE walroute._unchanged_remark(a.kind, a.names, a.declared_with, a.statement, (TABLE indexed))
        END OFFSET 0) c(change)   -- keeps it from being worked out for each use
    WHERE c.change IS NOT NULL ORDER BY a.ordinality, b.key COLLATE "C";

    RETURN QUERY
    SELECT 'waiting', format('group %s %s', walroute._literal(s.name), walroute._literal(g.name)), '{}'::text[],
           '{}'::text[]
    FROM walroute._group g JOIN walroute._stream s ON s.id = g.stream_id
    WHERE walroute._was_told_to_wait(g, (before ->> 'declaration')::bigint) ORDER BY s.name, g.name;
END
$$;

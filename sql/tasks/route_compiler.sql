-- Compiling a route into one set-based SQL function, which its declarer creates and owns.
-- Definer functions here only build text. The declarer's expressions are parsed and run as the declarer.

-- The fields of a record of this schema; without one, `payload`.
CREATE FUNCTION _record_fields(x _schema) RETURNS _record_field[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    field walroute._record_field;
    fields walroute._record_field[] := '{}'::walroute._record_field[];
BEGIN
    FOR field.name, field.type_id, field.type_name, field.required IN
        SELECT 'payload', 'jsonb'::regtype, 'jsonb', true WHERE x.payload_type IS NULL
        UNION ALL
        (SELECT f.name::text, f.field_type, format_type(f.field_type, f.modifier), f.name <> ALL (x.optional_fields)
         FROM walroute._fields(x.payload_type) f ORDER BY f.n)
    LOOP
        fields := fields || field;
    END LOOP;
    RETURN fields;
END
$$;

-- Numbers go into numbers, strings into strings and enums, times into times; all else needs a cast.
CREATE FUNCTION _check_assignable(what text, from_type regtype, to_type regtype) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f pg_type := (SELECT t FROM pg_type t WHERE t.oid = walroute._base_type(from_type));
    t pg_type := (SELECT t FROM pg_type t WHERE t.oid = walroute._base_type(to_type));
BEGIN
    IF f.typcategory = 'A' AND t.typcategory = 'A' THEN
        PERFORM walroute._check_assignable('an element of ' || what, f.typelem, t.typelem);
    ELSIF f.oid <> t.oid AND f.typcategory::text || t.typcategory::text NOT IN ('NN', 'SS', 'SE', 'DD', 'PC')
          AND NOT ARRAY[f.oid, t.oid] <@ '{json,jsonb}'::regtype[]::oid[] THEN
        PERFORM walroute._refuse(format('%s is of type %s, but %s is wanted', what, from_type, to_type),
                                 'Assign it with a cast.');
    END IF;
END
$$;

CREATE FUNCTION _inherited_fields(inputs _record_field[], outputs _record_field[], inherit text[],
                                  inherit_except text[])
RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    input_names text[] := ARRAY(SELECT name FROM unnest(inputs));
    output_names text[] := ARRAY(SELECT name FROM unnest(outputs));
    names text[];
BEGIN
    PERFORM walroute._refuse(format('the source has no field "%s"', f))
    FROM unnest(array_remove(inherit, '*') || inherit_except) f WHERE (f = ANY (input_names)) IS NOT TRUE;
    PERFORM walroute._refuse(format('the target has no field "%s" to inherit', f))
    FROM unnest(array_remove(inherit, '*')) f WHERE f <> ALL (output_names);
    names := ARRAY(SELECT f FROM unnest(input_names) f
                   WHERE inherit && ARRAY['*', f] AND f = ANY (output_names)
                     AND (f = ANY (inherit_except)) IS NOT TRUE);
    PERFORM walroute._check_assignable(format('inherited field "%s"', name), i.type_id, o.type_id)
    FROM unnest(inputs) i JOIN unnest(outputs) o USING (name) WHERE name = ANY (names);
    RETURN names;
END
$$;

-- A FROM list over the payloads in $1: "#" is a record's number, and `input` the record.
CREATE FUNCTION _input_sql(source _schema) RETURNS text
LANGUAGE sql STABLE
RETURN format('(SELECT generate_series(1, cardinality($1)) AS "#", unnest($1) AS "#payload") "#raw", LATERAL %s input',
              CASE WHEN source.payload_type IS NULL THEN '(SELECT "#payload" AS payload)'
                   ELSE format('jsonb_populate_record(NULL::%s, "#payload")', source.payload_type) END);

CREATE FUNCTION _most_output_bytes() RETURNS integer
LANGUAGE sql IMMUTABLE RETURN 64 * 1024 * 1024;

-- For each record that the condition keeps: its number, the new payload, the routing key, and any
-- required field that is left NULL. OFFSET 0 has every assignment run, once, before the condition is tested.
CREATE FUNCTION _route_sql(source _schema, target _schema, output_sql text, condition text, routing_key text)
RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    query text;
BEGIN
    SELECT format(E'SELECT "#", %s, (%s\n)::text, CASE %s END FROM %s, LATERAL (%s OFFSET 0) output WHERE (%s\n)',
                  CASE WHEN target.payload_type IS NULL THEN 'output.payload' ELSE 'to_jsonb(output.*)' END,
                  routing_key,
                  coalesce(string_agg(format('WHEN num_nulls(output.%1$I) = 1 THEN %1$L', o.name), ' '),
                           'WHEN false THEN '''''),
                  walroute._input_sql(source), output_sql, condition)
    INTO query FROM unnest(walroute._record_fields(target)) o WHERE o.required;
    -- It fails with 54000 as soon as several records have made too much output. The route's function may use nothing
    -- of ours, so it raises that by asking for a string that is too long.
    RETURN format('SELECT "#", "#out", "#key", "#unset"
                   FROM (SELECT *, sum(pg_column_size("#out") + coalesce(octet_length("#key"), 0))
                                       OVER (ROWS UNBOUNDED PRECEDING) AS "#bytes"
                         FROM (%s OFFSET 0) "#made"("#", "#out", "#key", "#unset")) "#counted"
                   WHERE CASE WHEN "#bytes" > %s AND cardinality($1) > 1 THEN repeat("#bytes"::text, 2147483647) <> ''''
                              ELSE true END', query, walroute._most_output_bytes());
END
$$;

-- The schemas that a route goes from and to, which the registry lock keeps as they are.
CREATE FUNCTION _route_schemas(junction text, to_stream text, version integer, OUT source _schema, OUT target _schema)
LANGUAGE plpgsql AS $$
DECLARE
    j walroute._junction;
    target_id integer;
BEGIN
    PERFORM walroute._lock_registry(), walroute._check_given('schema_version', version IS NOT NULL),
            walroute._check_count('schema_version', version);
    j := walroute._find_junction(junction);
    target_id := (walroute._find_stream(to_stream)).id;
    PERFORM walroute._refuse(format('type %s, the schema of version %s of stream "%s", was dropped',
                                    (walroute._schema_of(id, v)).shape ->> 'type', v,
                                    (walroute._stream_by_id(id)).name),
                             'Create the type, and call walroute.register_schema again.', 'undefined_object')
    FROM (SELECT unnest(j.stream_ids), j.schema_version UNION ALL SELECT target_id, version) used(id, v)
    WHERE walroute._type_was_dropped(id, v);
    source.payload_type := walroute._input_type(j);
    target := walroute._schema_of(target_id, version);
END
$$;

-- Returns the function's query, and the declarer's expressions with the type that each must have.
-- `scope` is a FROM list for trying those.
CREATE FUNCTION _compile_route(junction text, to_stream text, version integer, inherit text[], inherit_except text[],
                               assignments text[], condition text, routing_key text, OUT query text, OUT scope text,
                               OUT labels text[], OUT expressions text[], OUT types regtype[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ends record := walroute._route_schemas(junction, to_stream, version);
    outputs walroute._record_field[] := walroute._record_fields(ends.target);
    filled text[] := walroute._inherited_fields(walroute._record_fields(ends.source), outputs, inherit, inherit_except);
    output_sql text;
    assignment text;
    parts text[];
    field walroute._record_field;
BEGIN
    -- The output record begins with the inherited fields, and NULL in the others.
    output_sql := (SELECT 'SELECT ' || string_agg(
                       format('%s::%s AS %I', CASE WHEN o.name = ANY (filled) THEN format('input.%I', o.name)
                                                   ELSE 'NULL' END, o.type_name, o.name), ', ')
                   FROM unnest(outputs) o);
    scope := format('%s, LATERAL (%s) output', walroute._input_sql(ends.source), output_sql);
    FOREACH assignment IN ARRAY coalesce(assignments, '{}') LOOP
        parts := regexp_match(assignment, E'^\\s*(?:output\\.)?("(?:[^"]|"")+"|[[:alpha:]_][\\w$]*)\\s*=\\s*(\\S.*)$');
        IF parts IS NULL THEN
            PERFORM walroute._refuse(format('assignment "%s" is not of the form field = expression',
                                            left(assignment, 255)));
        END IF;
        field := (SELECT o FROM unnest(outputs) o WHERE o.name = (parse_ident(parts[1]))[1]);
        IF field.name IS NULL THEN
            PERFORM walroute._refuse(format('the target has no field "%s" to assign', (parse_ident(parts[1]))[1]));
        END IF;
        -- Each expression sees the record so far as `output`.
        output_sql := (SELECT format('SELECT %s FROM (%s) output', string_agg(
                           CASE WHEN o.name = field.name THEN format(E'(%s\n)::%s AS %I', parts[2], o.type_name, o.name)
                                ELSE format('output.%I', o.name) END, ', '), output_sql)
                       FROM unnest(outputs) o);
        filled := filled || field.name;
        labels := labels || format('the expression for "%s"', field.name);
        expressions := expressions || parts[2];
        types := types || field.type_id;
    END LOOP;
    PERFORM walroute._refuse(format('required field "%s" of the target is never set', o.name),
                             CASE WHEN (ends.target).payload_type IS NULL
                                  THEN 'To send the whole record, assign payload = to_jsonb(input).'
                                  ELSE 'Inherit it, assign it, or make it optional in the schema.' END)
    FROM unnest(outputs) o WHERE o.required AND o.name <> ALL (filled);

    condition := coalesce(condition, 'true');
    routing_key := coalesce(routing_key, 'NULL');
    labels := labels || '{the condition, the routing key}';
    expressions := expressions || ARRAY[condition, routing_key];
    types := types || '{boolean, text}';
    query := walroute._route_sql(ends.source, ends.target, output_sql, condition, routing_key);
END
$$;

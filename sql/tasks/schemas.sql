-- Registering a schema, which a route may rely on.

CREATE FUNCTION _type_was_dropped(of_stream integer, version integer) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM _schema_type
               WHERE stream_id = of_stream AND schema_version = version AND payload_type IS NULL);

CREATE FUNCTION register_schema(stream text, payload_type regtype, schema_version integer DEFAULT 1,
                                mode text DEFAULT 'strict', optional_fields text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s walroute._stream := walroute._find_stream(stream);
    given walroute._schema;
    stored walroute._schema;
BEGIN
    PERFORM walroute._check_not_reserved(s.name), walroute._check_given('schema_version', schema_version IS NOT NULL),
            walroute._check_count('schema_version', schema_version), walroute._check_given('mode', mode IS NOT NULL),
            walroute._check_choice('mode', mode, 'strict', 'loose');
    IF NOT EXISTS (SELECT FROM pg_type WHERE oid = payload_type AND typtype = 'c') THEN
        PERFORM walroute._refuse(format('%s is not a composite type', coalesce(payload_type::text, 'NULL')),
                                 'Make one with CREATE TYPE name AS (field type, ...).');
    END IF;
    given.stream_id := s.id;
    given.schema_version := schema_version;
    given.payload_type := payload_type;
    given.mode := mode;
    given.optional_fields := ARRAY(SELECT DISTINCT unnest(optional_fields) ORDER BY 1);
    given.shape := walroute._shape_of(payload_type, -1, '', optional_fields);
    PERFORM walroute._refuse(format('type %s has no field "%s"', payload_type, coalesce(f, 'NULL')),
                             'Name a nested field as outer.inner.')
    FROM unnest(optional_fields) f
    WHERE (jsonb_path_query_array(given.shape, 'strict $.**.optional.*', silent => true) ? f) IS NOT TRUE;

    stored := walroute._schema_of(s.id, schema_version);
    IF stored IS DISTINCT FROM given THEN
        PERFORM walroute._lock_registry();
        s := walroute._find_stream('#' || s.id);
        stored := walroute._schema_of(s.id, schema_version);
    END IF;
    IF stored IS NOT DISTINCT FROM given THEN
        RETURN;
    ELSIF stored.payload_type IS DISTINCT FROM payload_type
          AND NOT walroute._type_was_dropped(s.id, schema_version) THEN
        PERFORM walroute._refuse(format('a route relies on the type of version %s of stream "%s"',
                                        given.schema_version, s.name),
                                 'Use a new schema_version, or destroy the route first.', 'WR010')
        FROM walroute._task t JOIN walroute._junction j ON j.name = t.junction
        WHERE NOT t.draining AND ((t.to_stream_id = s.id AND t.to_version = given.schema_version)
                                  OR (s.id = ANY (j.stream_ids) AND j.schema_version = given.schema_version));
    END IF;
    DELETE FROM walroute._schema x WHERE x.stream_id = s.id AND x.schema_version = given.schema_version;
    INSERT INTO walroute._schema (stream_id, schema_version, payload_type, mode, optional_fields, shape)
    VALUES (given.stream_id, given.schema_version, given.payload_type, given.mode, given.optional_fields, given.shape);
    UPDATE walroute._stream SET has_schema = true WHERE id = s.id AND NOT has_schema;
    PERFORM walroute._invalidate_plans(s.id) WHERE NOT s.has_schema;
    IF stored.shape IS NOT NULL THEN
        RAISE WARNING USING ERRCODE = '01W01',
            MESSAGE = format('version %s of stream "%s" has a changed schema', schema_version, s.name);
    END IF;
END
$$;

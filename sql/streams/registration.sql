-- Registering and renaming streams.

-- Returns the stream of that name, making it with these settings if there is none.
CREATE FUNCTION _ensure_stream(stream text, settings jsonb) RETURNS _stream
LANGUAGE plpgsql AS $$
DECLARE
    s walroute._stream := walroute._lookup_stream(stream);
BEGIN
    IF s.id IS NULL THEN
        PERFORM walroute._lock_registry();
        s := walroute._lookup_stream(stream);
    END IF;
    IF s.id IS NOT NULL THEN
        RETURN s;
    END IF;

    -- A dump without data brings the tables of streams, but not the streams. Their ids are left out.
    LOOP
        s.id := nextval('walroute._stream_id_seq');
        EXIT WHEN to_regclass(walroute._log_name(s.id)) IS NULL;
    END LOOP;
    s.id_sequence := walroute._create_stream_tables(s.id);
    PERFORM walroute._label_log(s.id, stream);
    EXECUTE format('INSERT INTO walroute._stream (id, name, id_sequence, created_at, tables_version, has_schema, %1$s)
                    SELECT $1, $2, $3, now(), 1, false, %1$s FROM jsonb_populate_record(NULL::walroute._stream, $4)',
                   walroute._setting_columns())
    USING s.id, stream, s.id_sequence, (SELECT jsonb_object_agg(name, initial) FROM walroute._stream_setting) || settings;
    INSERT INTO walroute._settled (stream_id) VALUES (s.id);
    INSERT INTO walroute._swept (stream_id) VALUES (s.id);
    INSERT INTO walroute._maintenance (stream_id, worker, suspended)
    VALUES (s.id, 'janitor', false), (s.id, 'vacuum', true);
    RETURN walroute._stream_by_id(s.id);
END
$$;

-- The streams that walroute registers itself, on first use.
CREATE FUNCTION _ensure_builtin_stream(stream text) RETURNS _stream
LANGUAGE sql RETURN _ensure_stream(stream, '{"retention_ttl": "7 days"}');

-- A stream to read from.
CREATE FUNCTION _find_source(stream text) RETURNS _stream
LANGUAGE sql
RETURN CASE stream WHEN '__system.alerts' THEN _ensure_builtin_stream(stream) ELSE _pin_stream(stream) END;

CREATE FUNCTION register_stream(
    stream text, partition_size bigint DEFAULT NULL, retention_ttl interval DEFAULT NULL,
    allow_drop_past_committed boolean DEFAULT NULL, idempotency_key_ttl interval DEFAULT NULL,
    empty_compaction_head_ttl interval DEFAULT NULL, delivery_log_mode text DEFAULT NULL,
    janitor_poll_rate interval DEFAULT NULL, janitor_sweep_batch_size bigint DEFAULT NULL,
    janitor_cleanup_timeout interval DEFAULT NULL, janitor_partial_sweep_grace_period interval DEFAULT NULL,
    vacuum_poll_rate interval DEFAULT NULL, vacuum_timeout interval DEFAULT NULL)
RETURNS stream_config
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settings jsonb := walroute._checked_settings((SELECT to_jsonb(given) FROM (
        SELECT partition_size, retention_ttl, allow_drop_past_committed, idempotency_key_ttl, empty_compaction_head_ttl,
               delivery_log_mode, janitor_poll_rate, janitor_sweep_batch_size, janitor_cleanup_timeout,
               janitor_partial_sweep_grace_period, vacuum_poll_rate, vacuum_timeout) given));
    s walroute._stream;
    stored walroute._stream;
    wanted walroute._stream;
BEGIN
    IF stream ~ '^#[0-9]+$' THEN
        s := walroute._lookup_stream(stream);
    END IF;
    IF s.id IS NULL THEN
        PERFORM walroute._check_name('stream', stream);
    END IF;
    PERFORM walroute._check_not_reserved(coalesce(s.name, stream));

    s := walroute._ensure_stream(stream, settings);
    IF jsonb_populate_record(s, settings) IS DISTINCT FROM s THEN
        SELECT * INTO stored FROM walroute._stream WHERE id = s.id FOR NO KEY UPDATE;
        wanted := jsonb_populate_record(stored, settings);
        IF wanted.partition_size <> stored.partition_size THEN
            PERFORM walroute._refuse(
                format('stream "%s" has partition_size %s, not %s', stored.name, stored.partition_size, wanted.partition_size),
                'partition_size is fixed at creation. Leave it out, or register another stream.', 'WR006');
        ELSIF wanted IS DISTINCT FROM stored THEN
            EXECUTE format('UPDATE walroute._stream SET (%1$s) = (SELECT %1$s FROM unnest($1)) WHERE id = $2',
                           walroute._setting_columns()) USING ARRAY[wanted], s.id;
            PERFORM walroute._warn_changed('stream', stored.name, to_jsonb(stored), to_jsonb(wanted));
        END IF;
    END IF;
    RETURN (SELECT c FROM walroute.stream_config c WHERE c.id = s.id);
END
$$;

CREATE FUNCTION rename_stream(stream text, new_name text) RETURNS stream_config
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s walroute._stream;
BEGIN
    PERFORM walroute._check_name('stream', new_name);
    PERFORM walroute._lock_registry();
    s := walroute._find_stream(stream);
    PERFORM walroute._check_not_reserved(s.name), walroute._check_not_reserved(new_name);
    IF (walroute._lookup_stream(new_name)).id <> s.id THEN
        PERFORM walroute._refuse(format('a stream named "%s" already exists', new_name),
                                 'Choose another name.', 'WR002');
    END IF;
    UPDATE walroute._stream SET name = new_name WHERE id = s.id;
    PERFORM walroute._label_log(s.id, new_name);
    RETURN (SELECT c FROM walroute.stream_config c WHERE c.id = s.id);
END
$$;

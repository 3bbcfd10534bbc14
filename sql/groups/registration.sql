-- Declaring a consumer group.

-- The settings of a new group.
CREATE VIEW _group_default (max_attempts, retry_base_delay, retry_max_delay, dead_letter_blocks_key, catch_up) AS
VALUES (15, interval '1s', interval '1h', false, true);

-- Returns the group locked, having made it if need be. A new one has no declaration_id yet.
CREATE FUNCTION _ensure_group(s _stream, group_name text, group_kind text, group_start text,
                              group_ordering text DEFAULT NULL) RETURNS _group
LANGUAGE plpgsql AS $$
DECLARE
    g walroute._group;
BEGIN
    LOOP
        SELECT * INTO g FROM walroute._group WHERE stream_id = s.id AND name = group_name FOR UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO walroute._group (stream_id, name, kind, start, ordering, max_attempts, retry_base_delay,
                                     retry_max_delay, dead_letter_blocks_key, catch_up)
        SELECT s.id, group_name, group_kind, group_start, coalesce(group_ordering, 'none'), d.max_attempts,
               d.retry_base_delay, d.retry_max_delay, d.dead_letter_blocks_key, d.catch_up
        FROM walroute._group_default d
        ON CONFLICT DO NOTHING;
    END LOOP;
    RETURN g;
END
$$;

CREATE FUNCTION _check_group_name(what text, name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM walroute._check_name(what, name);
    IF name ~ '^(junction|emitter)/' THEN
        PERFORM walroute._refuse(format('%s name "%s" is reserved', what, name),
                                 'Names that start with "junction/" or "emitter/" belong to routes and emitters.');
    END IF;
END
$$;

CREATE FUNCTION _check_group_settings(start text, ordering text, max_attempts integer, retry_base_delay interval,
                                      retry_max_delay interval) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    SELECT _check_choice('start', start, 'beginning', 'head'), _check_choice('ordering', ordering, 'none', 'key'),
           _check_count('max_attempts', max_attempts, 1000000), _check_duration('retry_base_delay', retry_base_delay),
           _check_duration('retry_max_delay', retry_max_delay);
END;

CREATE FUNCTION _check_ordering_stays(g _group, ordering text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF ordering <> g.ordering THEN
        PERFORM walroute._refuse(format('consumer group "%s" has ordering "%s", not "%s"', g.name, g.ordering,
                                        ordering),
                                 'ordering is fixed at creation. Leave it out, or register another group.', 'WR006');
    END IF;
END
$$;

CREATE FUNCTION _warn_start_ignored(g _group, start text) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    SELECT _warn(format('consumer group "%s" already started at the %s, so start => ''%s'' is ignored', g.name, g.start,
                        start),
                 CASE start WHEN 'beginning' THEN 'To deliver the retained messages, call walroute.replay.'
                            ELSE 'To leave its backlog behind, destroy the group and register it again.' END)
    WHERE start <> g.start;
END;

-- The stored group, if declaring this would change nothing; else NULL. Such declarations do not wait for each
-- other. One that brings an instance shares the row's lock, so that another set has to wait for that instance.
CREATE FUNCTION _unchanged_group(s _stream, group_name text, wanted _group, patterns text[], locked boolean)
RETURNS _group
LANGUAGE plpgsql AS $$
DECLARE
    g walroute._group := walroute._lookup_group(s, group_name);
BEGIN
    wanted.id := g.id;
    IF NOT walroute._is_installed(wanted, patterns) OR wanted.max_attempts <> g.max_attempts
       OR wanted.retry_base_delay <> g.retry_base_delay OR wanted.retry_max_delay <> g.retry_max_delay
       OR wanted.ordering <> g.ordering OR g.kind <> 'consumer' THEN
        RETURN NULL;
    ELSIF locked THEN
        PERFORM FROM walroute._group WHERE id = g.id FOR SHARE;
        RETURN walroute._unchanged_group(s, group_name, wanted, patterns, false);
    END IF;
    RETURN g;
END
$$;

-- Gives a locked group the set and the settings that are `wanted`, unless another instance still has the old set.
CREATE FUNCTION _declare(INOUT g _group, wanted _group, patterns text[], instance text, OUT outcome text)
LANGUAGE plpgsql AS $$
DECLARE
    before walroute._group := walroute._with_set(g, patterns, wanted.syntax, wanted.filter, wanted.schema_version);
BEGIN
    g := before;
    outcome := CASE
        WHEN walroute._is_installed(g, patterns) THEN 'joined'
        WHEN EXISTS (SELECT FROM walroute._live_instance i WHERE i.group_id = g.id AND i.name IS DISTINCT FROM instance)
            THEN 'waiting'
        ELSE 'installed' END;
    IF outcome = 'waiting' THEN
        PERFORM walroute._note_wait(g, patterns);
        RETURN;
    END IF;

    g.max_attempts := coalesce(wanted.max_attempts, g.max_attempts);
    g.retry_base_delay := coalesce(wanted.retry_base_delay, g.retry_base_delay);
    g.retry_max_delay := coalesce(wanted.retry_max_delay, g.retry_max_delay);
    UPDATE walroute._group
    SET (max_attempts, retry_base_delay, retry_max_delay) = (g.max_attempts, g.retry_base_delay, g.retry_max_delay)
    WHERE id = g.id
      AND (max_attempts, retry_base_delay, retry_max_delay) <> (g.max_attempts, g.retry_base_delay, g.retry_max_delay);
    IF FOUND AND g.declaration_id IS NOT NULL THEN
        PERFORM walroute._warn_changed('consumer group', g.name, to_jsonb(before), to_jsonb(g));
    END IF;
    IF outcome = 'installed' THEN
        g.declaration_id := walroute._install(g, patterns);
    END IF;
END
$$;

-- _find_source for a function that declares a group. A limited caller holds no stream before it is let in.
CREATE FUNCTION _source_for(api text, stream text, consumer_group text) RETURNS _stream
LANGUAGE sql
RETURN CASE WHEN _is_limited(api) THEN _pin_stream('#' || (_stream_of_group_for(api, stream, consumer_group)).id)
            ELSE _find_source(stream) END;

CREATE FUNCTION register_consumer(
    stream text, consumer_group text,
    bindings text[] DEFAULT NULL, syntax text DEFAULT 'glob', filter jsonpath DEFAULT NULL,
    schema_version integer DEFAULT NULL, instance text DEFAULT NULL, instance_ttl interval DEFAULT '30s',
    start text DEFAULT NULL, ordering text DEFAULT NULL, max_attempts integer DEFAULT NULL,
    retry_base_delay interval DEFAULT NULL, retry_max_delay interval DEFAULT NULL)
RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    patterns text[] := walroute._pattern_set(bindings, syntax);
    wanted walroute._group := walroute._with_set(NULL, patterns, syntax, filter, schema_version);
    s walroute._stream;
    g walroute._group;
    outcome text := 'joined';
    declared record;
BEGIN
    PERFORM walroute._check_group_name('consumer group', consumer_group), walroute._check_filter(filter),
            walroute._check_count('schema_version', schema_version),
            walroute._check_duration('instance_ttl', instance_ttl, '1 ms'),
            walroute._check_group_settings(start, ordering, max_attempts, retry_base_delay, retry_max_delay);
    PERFORM walroute._check_given('instance_ttl', instance_ttl IS NOT NULL), walroute._check_name('instance', instance)
    WHERE instance IS NOT NULL;
    wanted.start := start;
    wanted.ordering := ordering;
    wanted.max_attempts := max_attempts;
    wanted.retry_base_delay := retry_base_delay;
    wanted.retry_max_delay := retry_max_delay;

    s := walroute._source_for('register_consumer', stream, consumer_group);
    g := walroute._unchanged_group(s, consumer_group, wanted, patterns, instance IS NOT NULL);
    IF g.id IS NULL AND NOT walroute._streams_for('register_consumer') @> s.id THEN
        PERFORM walroute._refuse(
            format('permission denied to change consumer group "%s" of stream "%s"', consumer_group, s.name),
            'A grant on a group lets you join its set as it is; see walroute.get_binding.', 'insufficient_privilege');
    ELSIF g.id IS NULL THEN
        g := walroute._ensure_group(s, consumer_group, 'consumer', coalesce(start, 'beginning'), ordering);
        PERFORM walroute._check_is_consumer(g), walroute._check_ordering_stays(g, ordering);
        declared := walroute._declare(g, wanted, patterns, instance);
        g := declared.g;
        outcome := declared.outcome;
    END IF;
    INSERT INTO walroute._binding_log (stream_id, consumer_group_id, status, syntax, patterns, filter, schema_version,
                                       declared_by, declared_at)
    VALUES (g.stream_id, g.id, outcome, g.syntax, patterns, g.filter, g.schema_version,
            coalesce(instance, session_user), clock_timestamp());
    PERFORM walroute._warn_start_ignored(g, start);

    -- It becomes an instance of the present set, in place of whatever it was. Rows that another transaction is
    -- removing do no harm: only the newest of the present set counts.
    IF instance IS NOT NULL AND outcome <> 'waiting' THEN
        DELETE FROM walroute._instance WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM walroute._instance i WHERE i.group_id = g.id AND i.name = instance FOR UPDATE SKIP LOCKED));
        PERFORM walroute._add_instance(g, instance, instance_ttl);
    END IF;
    RETURN outcome;
END
$$;

-- For a worker that brings no set: makes the group if there is none, and changes none that is.
CREATE FUNCTION ensure_consumer(stream text, consumer_group text, start text DEFAULT NULL, ordering text DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s walroute._stream;
    g walroute._group;
BEGIN
    PERFORM walroute._check_name('consumer group', consumer_group),
            walroute._check_group_settings(start, ordering, NULL, NULL, NULL);
    s := walroute._source_for('ensure_consumer', stream, consumer_group);
    g := walroute._lookup_group(s, consumer_group);
    IF g.id IS NULL THEN
        g := walroute._ensure_group(s, consumer_group, 'consumer', coalesce(start, 'beginning'), ordering);
    END IF;
    IF g.declaration_id IS NULL THEN
        PERFORM walroute.register_consumer('#' || s.id, consumer_group);
    END IF;
    PERFORM walroute._check_ordering_stays(g, ordering), walroute._warn_start_ignored(g, start);
END
$$;

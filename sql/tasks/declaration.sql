-- What declaring and destroying routes and emitters share. Whatever changes anything has the registry lock.

CREATE FUNCTION _task_label(t _task) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE t.kind WHEN 'route' THEN 'junction/' || t.junction || '/' ELSE t.kind || '/' END || t.name;

CREATE VIEW _stream_edge AS
SELECT g.stream_id AS from_id, to_id
FROM _task t JOIN _group g ON g.task_id = t.id AND g.kind <> 'draining',
     unnest(ARRAY[t.to_stream_id, t.error_stream_id]) to_id
WHERE to_id IS NOT NULL;

-- Gives the task a group with this set on each of `stream_ids`, and on no other stream.
CREATE FUNCTION _connect_task(t _task, stream_ids integer[], start text, patterns text[], version integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    of_stream integer;
    g walroute._group;
BEGIN
    INSERT INTO walroute._task_change (task_id) VALUES (t.id);
    -- Any other takes nothing from here on, and the router drops it when it has finished what came before.
    FOR g IN SELECT * FROM walroute._group x
             WHERE x.task_id = t.id AND x.kind <> 'draining' AND x.stream_id <> ALL (stream_ids) LOOP
        -- A batch in progress finds the group by its name, which a new group may be about to take.
        PERFORM FROM walroute._task WHERE id = t.id FOR UPDATE;
        UPDATE walroute._group SET kind = 'draining', name = format('%s (draining %s)', name, id) WHERE id = g.id;
        g.takes_all := false;
        g.syntax := 'glob';
        PERFORM walroute._install(g, '{}');
    END LOOP;
    FOREACH of_stream IN ARRAY stream_ids LOOP
        g := walroute._ensure_group(walroute._stream_by_id(of_stream), walroute._task_label(t), t.kind, start);
        UPDATE walroute._group SET task_id = t.id WHERE id = g.id AND task_id IS NULL;
        g := walroute._with_set(g, patterns, 'glob', NULL, version);
        IF NOT walroute._is_installed(g, patterns) THEN
            PERFORM walroute._install(g, patterns);
        END IF;
    END LOOP;
    PERFORM walroute._refuse(format('this would make a cycle: messages of stream "%s" would come back to it', s.name),
                             'Send to another stream. An error_stream counts as a destination.')
    FROM (WITH RECURSIVE reach(from_id, to_id) AS (
              SELECT from_id, to_id FROM walroute._stream_edge
              UNION
              SELECT r.from_id, f.to_id FROM reach r JOIN walroute._stream_edge f ON f.from_id = r.to_id)
          SELECT from_id FROM reach WHERE from_id = to_id) cycle
    JOIN walroute._stream s ON s.id = cycle.from_id;
END
$$;

-- The stored task, if storing and connecting `t` would change nothing; else NULL. It takes no lock.
CREATE FUNCTION _unchanged_task(t _task, error_stream text, stream_ids integer[], patterns text[], version integer)
RETURNS _task
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored walroute._task := (SELECT x FROM walroute._task x
                              WHERE (x.junction, x.name) = (t.junction, t.name) AND NOT x.draining);
BEGIN
    t.id := stored.id;
    t.draining := false;
    t.function_name := stored.function_name;
    t.error_stream_id := CASE WHEN error_stream IS NOT NULL
                              THEN coalesce((walroute._lookup_stream(error_stream)).id, 0) END;
    IF t IS DISTINCT FROM stored OR stream_ids IS DISTINCT FROM ARRAY(
        SELECT CASE WHEN walroute._is_installed(walroute._with_set(g, patterns, 'glob', NULL, version), patterns)
                    THEN g.stream_id ELSE 0 END
        FROM walroute._group g WHERE g.task_id = stored.id AND g.kind <> 'draining' ORDER BY g.stream_id) THEN
        RETURN NULL;
    END IF;
    RETURN stored;
END
$$;

-- For an emitter, or all the routes of a junction. 'head' is the default, so it may not have been asked for.
CREATE FUNCTION _warn_tasks_started(of_junction text, task_name text, wanted text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM walroute._warn_start_ignored(g, wanted) FROM walroute._task t JOIN walroute._group g ON g.task_id = t.id
    WHERE wanted = 'beginning' AND t.junction = of_junction AND t.name = coalesce(task_name, t.name)
      AND g.kind <> 'draining';
END
$$;

CREATE FUNCTION _drop_route_function(function_name text) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    IF function_name IS NOT NULL THEN
        EXECUTE format('DROP FUNCTION IF EXISTS walroute_routes.%I', function_name);
    END IF;
END
$$;

-- Checks what routes and emitters share, and stores the task. A batch in progress is waited for.
CREATE FUNCTION _store_task(t _task, error_stream text) RETURNS _task
LANGUAGE plpgsql AS $$
DECLARE
    errors walroute._stream;
    replaced walroute._task;
BEGIN
    PERFORM walroute._check_duration('flush_each', t.flush_each, '1 ms'),
            walroute._check_given('max_batch_bytes', t.max_batch_bytes IS NOT NULL),
            walroute._check_count('max_batch_bytes', t.max_batch_bytes, 268435456),
            walroute._check_given('on_error', t.on_error IS NOT NULL),
            walroute._check_choice('on_error', t.on_error, 'log', 'ignore', 'send');
    IF (t.on_error = 'send') <> (error_stream IS NOT NULL) THEN
        PERFORM walroute._refuse('on_error => ''send'' and error_stream go together');
    ELSIF error_stream IS NOT NULL THEN
        errors := walroute._find_stream(error_stream);
        PERFORM walroute._check_not_reserved(errors.name);
        t.error_stream_id := errors.id;
    END IF;

    DELETE FROM walroute._task WHERE (junction, name) = (t.junction, t.name) AND NOT draining RETURNING * INTO replaced;
    PERFORM walroute._drop_route_function(replaced.function_name);
    t.id := coalesce(replaced.id, nextval('walroute._task_id_seq'));
    t.draining := false;
    INSERT INTO walroute._task (id, kind, junction, name, draining, flush_each, max_batch_bytes, on_error,
                                error_stream_id, retry_base_delay, retry_max_delay, definition,
                                to_stream_id, to_version, function_name, checked_shape)
    VALUES (t.id, t.kind, t.junction, t.name, t.draining, t.flush_each, t.max_batch_bytes, t.on_error,
            t.error_stream_id, t.retry_base_delay, t.retry_max_delay, t.definition,
            t.to_stream_id, t.to_version, t.function_name, t.checked_shape);
    RETURN t;
END
$$;

CREATE FUNCTION _remove_task(t _task, at_once boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF at_once THEN
        DELETE FROM walroute._task WHERE id = t.id;
        DELETE FROM walroute._task_error WHERE task_id = t.id;
        DELETE FROM walroute._endpoint WHERE task_id = t.id;
        INSERT INTO walroute._task_change (task_id) VALUES (t.id);
        PERFORM walroute._drop_group(g) FROM walroute._group g WHERE g.task_id = t.id;
        PERFORM walroute._drop_route_function(t.function_name);
    ELSE
        UPDATE walroute._task SET draining = true WHERE id = t.id;
        PERFORM walroute._connect_task(t, '{}', NULL, NULL, NULL);
    END IF;
END
$$;

-- Returns how many it found. Only `force` looks at those that are already draining.
CREATE FUNCTION _remove_tasks(of_junction text, task_name text, force boolean) RETURNS bigint
LANGUAGE sql BEGIN ATOMIC
    SELECT _lock_registry();
    SELECT count(_remove_task(t, force IS TRUE)::text) FROM _task t
    WHERE t.junction = of_junction AND t.name = coalesce(task_name, t.name) AND (force OR NOT t.draining);
END;

-- For destroy_stream: a junction loses it as a source, and a task that needs it goes.
CREATE FUNCTION _detach_stream(s _stream, force boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    users text := (SELECT string_agg(label, ', ' ORDER BY label) FROM (
        SELECT 'junction/' || name FROM walroute._junction WHERE s.id = ANY (stream_ids)
        UNION
        SELECT name FROM walroute._group WHERE stream_id = s.id AND kind = 'emitter'
        UNION
        SELECT 'schedule/' || name FROM walroute._schedule WHERE stream_id = s.id
        UNION
        SELECT walroute._task_label(t) FROM walroute._task t
        WHERE s.id IN (t.to_stream_id, t.error_stream_id) AND NOT t.draining) u(label));
BEGIN
    IF users IS NOT NULL AND force IS NOT TRUE THEN
        PERFORM walroute._refuse(format('stream "%s" is used by %s', s.name, left(users, 1000)),
                                 'Destroy those first, or pass force => true.', 'WR010');
    END IF;
    PERFORM walroute._remove_task(t, true) FROM walroute._task t
    WHERE s.id IN (t.to_stream_id, t.error_stream_id)
       OR NOT EXISTS (SELECT FROM walroute._group g WHERE g.task_id = t.id AND g.stream_id <> s.id);
    UPDATE walroute._junction SET stream_ids = array_remove(stream_ids, s.id) WHERE s.id = ANY (stream_ids);
    DELETE FROM walroute._junction WHERE stream_ids = '{}';
    DELETE FROM walroute._schedule WHERE stream_id = s.id;
END
$$;

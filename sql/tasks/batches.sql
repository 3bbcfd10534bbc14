-- Which of a task's groups have a batch due, and how large it is.

-- Up to `most` of the messages that the group would be handed next, and since when the oldest has waited.
CREATE FUNCTION _next_messages(g _group, most integer, OUT ids bigint[], OUT oldest timestamptz)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    SELECT array_agg(id), min(since) INTO ids, oldest FROM (
        SELECT d.message_id, d.available_at
        FROM walroute._due_rows(g.id, false, now()) d
        UNION ALL
        SELECT c.message_id, l.expires_at
        FROM walroute._expired_leases(g.id, now()) e, walroute._lease l, walroute._run_content(g.id, l.seqs) c
        WHERE l.id = e.id
        UNION ALL
        SELECT unnest(r.message_ids[r.claimed + 1:]), r.routed_at FROM walroute._open_run r WHERE r.group_id = g.id
        LIMIT most) next(id, since);
END
$$;

-- The group's next batch: how many messages fit max_batch_bytes, and how long until it is due.
CREATE FUNCTION _next_batch(t _task, g _group, OUT size integer, OUT wait_ms bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most constant integer := 10000;
    most_bytes bigint := least(t.max_batch_bytes, 32 * 1024 * 1024);
    s walroute._stream;
    coming record;
    fitting integer;
BEGIN
    wait_ms := 0;
    IF g.paused OR t.disabled IS NOT NULL THEN
        RETURN;
    ELSIF (g.ordering = 'key' AND walroute._lines_have_work(g.id, now(), t.flush_each IS NULL))
          OR (t.kind <> 'route' AND walroute._has_kept_lease(g.id)) THEN
        size := 1;   -- the router knows how many webhooks it wants, and a kept lease has its size
        RETURN;
    END IF;
    s := walroute._stream_by_id(g.stream_id);
    IF t.kind <> 'route' AND t.flush_each IS NULL THEN
        -- Measuring all would cost half as much as reading them, and an emitter reads only what it has room for.
        -- So it guesses from a hundredth.
        coming := walroute._next_messages(g, 100);
        IF coming.ids IS NOT NULL THEN
            size := coalesce(100 * nullif(coalesce(walroute._count_fitting(s, coming.ids, most_bytes / 100), 100), 0),
                             greatest(coalesce(walroute._count_fitting(s, coming.ids, most_bytes), 100), 1));
        END IF;
    ELSE
        coming := walroute._next_messages(g, most);
        IF coming.ids IS NOT NULL THEN
            fitting := walroute._count_fitting(s, coming.ids, most_bytes);
            size := greatest(coalesce(fitting, cardinality(coming.ids)), 1);
        END IF;
        IF fitting IS NULL AND size < most AND t.flush_each IS NOT NULL AND NOT t.draining THEN
            wait_ms := greatest(ceil(extract(epoch FROM coming.oldest + t.flush_each - clock_timestamp()) * 1000), 0);
        END IF;
    END IF;
END
$$;

-- The size of a jsonb, or of its text if it is stored compressed.
CREATE FUNCTION _size_in_batch(value jsonb) RETURNS integer
LANGUAGE sql STABLE
RETURN CASE WHEN pg_column_compression(value) IS NULL THEN coalesce(pg_column_size(value), 0)
            ELSE octet_length(value::text) END;

-- How many of the messages, in their order, stay under `most_bytes` with their headers. NULL if they all do.
CREATE FUNCTION _count_fitting(s _stream, ids bigint[], most_bytes bigint) RETURNS integer
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    spans constant int8range[] := walroute._id_spans(ids);
    unused bigint;
    unused_text text;
    unused_time timestamptz;
    headers jsonb;
    payload jsonb;
    fitting integer := 0;
BEGIN
    FOR unused_text, unused, unused_text, unused_text, headers, payload, unused, unused_time, unused
    IN EXECUTE walroute._fetch_query(s, ids, spans, NULL) USING ids, NULL::integer[], spans, NULL::text LOOP
        most_bytes := most_bytes - walroute._size_in_batch(payload) - walroute._size_in_batch(headers);
        IF most_bytes <= 0 THEN
            RETURN fitting;
        END IF;
        fitting := fitting + 1;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN undefined_table THEN
    RETURN NULL;   -- retention has just dropped the partition, so the messages are gone
END
$$;

-- A row for each of the task's groups that has anything to do, or will have in `next_ms`. It drops the draining
-- groups that have nothing left, and a draining task with its last.
CREATE FUNCTION _due_batches(of_task integer)
RETURNS TABLE (group_id integer, size integer, wait_ms bigint, retry_base_ms bigint, retry_max_ms bigint,
               connection text, channel text, secrets text, version xid, next_ms bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    task record;
    t walroute._task;
    g walroute._group;
    batch record;
    frees_at timestamptz;
    next_at timestamptz;
BEGIN
    -- This runs for each round. Small statements start up faster than one that joins them, and most can be left out.
    SELECT x AS whole, x.xmin, e.* INTO task
    FROM walroute._task x LEFT JOIN walroute._endpoint e ON e.task_id = of_task WHERE x.id = of_task;
    t := task.whole;
    version := task.xmin;
    connection := t.definition ->> 'connection';
    channel := coalesce(task.url, t.definition ->> 'channel');
    secrets := task.secret;
    IF task.old_secrets <> '{}' THEN
        secrets := secrets || coalesce((SELECT string_agg(' ' || o.key, '') FROM jsonb_each_text(task.old_secrets) o
                                        WHERE o.value::timestamptz > now()), '');
    END IF;
    FOR g IN SELECT * FROM walroute._group x WHERE x.task_id = t.id ORDER BY x.id LOOP
        IF g.kind = 'draining' THEN
            PERFORM walroute._drop_group(g)
            WHERE CASE WHEN (SELECT c.position FROM walroute._routing_change c WHERE c.id = g.declaration_id) IS NOT NULL
                        AND NOT EXISTS (SELECT FROM walroute._history h WHERE h.group_id = g.id)
                        AND NOT EXISTS (SELECT FROM walroute._unfinished u WHERE u.group_id = g.id AND u.status <> 'dead')
                       THEN walroute._try_lock_registry() END;
            CONTINUE WHEN FOUND;
        END IF;
        batch := walroute._next_batch(t, g);
        frees_at := NULL;
        IF g.has_flow THEN   -- only its rate is asked for, so no lease counts
            SELECT r.held_until INTO frees_at
            FROM walroute._flow f, walroute._room_in_group(f, clock_timestamp(), 'infinity') r WHERE f.group_id = g.id;
            IF NOT walroute._has_kept_lease(g.id) THEN
                batch.wait_ms := greatest(batch.wait_ms, ceil(date_part('epoch', frees_at - clock_timestamp()) * 1000));
            END IF;
        END IF;
        next_at := frees_at;
        FOR in_line IN 0..1 LOOP
            next_at := least(next_at, (
                SELECT x.available_at FROM walroute._delivery x
                WHERE x.group_id = g.id AND status IN ('ready', 'delayed', 'leased', 'retrying')
                  AND num_nonnulls(turn) = in_line AND (status <> 'ready')::integer = 1 AND x.available_at > now()
                ORDER BY x.available_at LIMIT 1));
        END LOOP;
        CONTINUE WHEN batch.size IS NULL AND next_at IS NULL;
        group_id := g.id;
        size := coalesce(batch.size, 0);
        wait_ms := batch.wait_ms;
        g := walroute._with_retry_delays(g, t);
        retry_base_ms := greatest(date_part('epoch', g.retry_base_delay) * 1000, 1);
        retry_max_ms := greatest(date_part('epoch', g.retry_max_delay) * 1000, 1);
        next_ms := NULL;
        IF next_at IS NOT NULL THEN   -- the router's timers end at a day
            next_ms := ceil(date_part('epoch', least(next_at, now() + interval '12 hours') - now()) * 1000);
        END IF;
        RETURN NEXT;
    END LOOP;
    IF t.draining THEN
        PERFORM walroute._remove_task(t, true) WHERE NOT EXISTS (SELECT FROM walroute._group WHERE task_id = t.id);
    END IF;
END
$$;

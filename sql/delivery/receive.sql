-- receive. It and the functions that end a lease pin index scans, because an ANALYZE that finds
-- these tables nearly empty would have every later call scan them whole.

-- What a worker took from a route or an emitter would never reach its destination.
CREATE FUNCTION _check_may_receive(g _group) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF g.kind <> 'consumer'
       AND NOT (walroute._caller_is('walroute_router') OR walroute._caller_is('walroute_admin')) THEN
        PERFORM walroute._refuse(format('consumer group "%s" is worked by the router', g.name),
                                 'Register a group of your own. Only walroute_admin may use this one.', '42501');
    END IF;
END
$$;

-- Unique by time and process, which is cheaper than strong randomness and keeps the index compact.
-- It need not be secret: whoever may use a lease may take one of that group.
CREATE FUNCTION _new_lease_id() RETURNS uuid
LANGUAGE sql
RETURN encode(timestamptz_send(clock_timestamp()) || int4send(pg_backend_pid()) || int4send((random() * 2147483646)::integer),
              'hex')::uuid;

-- Leases up to `wanted` deliveries. NULL if none can be had.
CREATE FUNCTION _take(s _stream, g _group, wanted integer, duration interval, holder text) RETURNS _taken
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    expiry timestamptz := walroute._after(moment, duration);
    mark walroute._mark;
    eventful boolean;   -- claiming from runs may not be all there is to do
    l walroute._lease;
    claim walroute._claim;
    gathered record;
    taken walroute._taken;
BEGIN
    -- Each look is a statement of its own, since those start up faster than one that joins them.
    SELECT * INTO mark FROM walroute._mark WHERE group_id = g.id ORDER BY floor_seq DESC, quiet_until DESC LIMIT 1;
    IF NOT FOUND THEN
        mark.floor_seq := 0;
    END IF;
    SELECT true INTO eventful FROM walroute._due_rows(g.id, false, moment) LIMIT 1;
    PERFORM FROM walroute._expired_near_front(g.id, mark.floor_seq, mark.open_runs, moment) LIMIT 1;
    eventful := FOUND OR eventful IS TRUE;

    IF g.ordering = 'key' THEN   -- it has no leases on runs, so nothing moves its quiet time on
        IF NOT (eventful OR walroute._lines_have_work(g.id, moment, true)) OR NOT walroute._lock_lines(g) THEN
            RETURN NULL;
        END IF;
        eventful := true;
    ELSIF eventful OR mark.quiet_until <= moment THEN
        eventful := true;
    ELSE
        claim := walroute._claim_runs(g.id, wanted, expiry, mark.floor_seq, mark.open_runs);
    END IF;
    l.id := walroute._new_lease_id();
    IF eventful OR claim.ranked THEN
        l.expires_at := expiry;
        l.instance := holder;
        IF g.ordering = 'key' THEN
            l.held := walroute._gather_in_key_order(s, g, l, wanted);
        ELSE
            gathered := walroute._gather_in_any_order(s, g, claim, l, wanted);
            claim := gathered.rest;
            l.held := gathered.taken;
        END IF;
        l.held := nullif(l.held, 0);   -- so far, the rows
    END IF;
    IF l.held IS NOT NULL THEN
        SELECT array_agg(h.message_id ORDER BY h.seq), array_agg(h.attempt ORDER BY h.seq), count(*)
        INTO taken.ids, taken.attempts, l.held FROM walroute._held(l.id, g.id, claim.seqs) h;
        UPDATE walroute._delivery SET alone = true WHERE l.held = 1 AND lease_id = l.id;
    ELSIF claim.first_run IS NULL THEN
        RETURN NULL;
    ELSE
        taken.ids := claim.message_ids;
        taken.id_spans := claim.id_spans;
        l.held := cardinality(claim.message_ids);
    END IF;
    INSERT INTO walroute._lease (id, group_id, expires_at, first_run, seqs, held, alone, plain, instance)
    VALUES (l.id, g.id, expiry, claim.first_run, coalesce(claim.seqs, '{}'), l.held, l.held = 1,
            taken.attempts IS NULL AND s.delivery_log_mode <> 'all' AND NOT g.has_flow, holder);
    taken.lease_id := l.id;
    RETURN taken;
END
$$;

-- For the router's own groups, which may be paused.
CREATE FUNCTION _take_for_task(g _group, wanted integer, duration interval) RETURNS _taken
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    s walroute._stream := walroute._stream_by_id(g.stream_id);
    present walroute._group := walroute._lookup_group(s, g.name);
BEGIN
    IF present.id IS NULL THEN
        PERFORM walroute._refuse_unknown_group(s, g.name);
    END IF;
    RETURN CASE WHEN present.paused THEN NULL WHEN present.has_flow THEN walroute._take_in_flow(s, present, wanted, duration, NULL)
                ELSE walroute._take(s, present, wanted, duration, NULL) END;
END
$$;

CREATE FUNCTION receive(stream text, consumer_group text, max_messages integer DEFAULT 100,
                        lease interval DEFAULT '30s', instance text DEFAULT NULL)
RETURNS TABLE (lease_id uuid, message_id bigint, routing_key text, message_key text, headers jsonb, payload jsonb,
               schema_version integer, produced_at timestamptz, attempt integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    s walroute._stream;
    g walroute._group;
    taken walroute._taken;
    room integer;   -- bytes of payloads and headers. The message that fills it is the last.
    returned bigint[];
    began timestamptz;
    effort integer;
BEGIN
    SELECT * INTO s FROM walroute._stream WHERE name = stream;   -- the usual case of _stream_of_group_for, without the calls
    IF NOT FOUND OR walroute._is_shared('walroute.receive(text, text, integer, interval, text)') THEN
        s := walroute._stream_of_group_for('receive', stream, consumer_group);
    END IF;
    IF (max_messages BETWEEN 1 AND 100000 AND walroute._is_duration(lease, '1 ms')) IS NOT TRUE THEN
        PERFORM walroute._check_given('max_messages', max_messages IS NOT NULL),
                walroute._check_given('lease', lease IS NOT NULL),
                walroute._check_count('max_messages', least(max_messages, 100000), 100000),
                walroute._check_duration('lease', lease, '1 ms'),
                walroute._refuse('max_messages is over the limit of 100000', code => '54000');
    END IF;
    SELECT * INTO g FROM walroute._group WHERE stream_id = s.id AND name = consumer_group;
    IF NOT FOUND THEN
        PERFORM walroute._refuse_unknown_group(s, consumer_group);
    ELSIF instance IS NOT NULL OR g.kind <> 'consumer' THEN
        PERFORM walroute._check_may_receive(g), walroute._renew_instance(g, instance);
        instance := left(instance, 255);
    END IF;

    WHILE NOT g.paused LOOP
        IF g.has_flow THEN
            taken := walroute._take_in_flow(s, g, max_messages, lease, instance);
        ELSE
            taken := walroute._take(s, g, max_messages, lease, instance);
        END IF;
        EXIT WHEN taken.ids IS NULL;
        IF cardinality(taken.ids) = 1 THEN   -- it fits, and is nearly always in its segment's partition
            BEGIN
                RETURN QUERY EXECUTE format(
                    'SELECT $1, id, routing_key, message_key, headers, payload, schema_version, produced_at, $2
                     FROM %s WHERE id = $3', walroute._partition_name(s.id, walroute._segment(taken.ids[1], s.partition_size)))
                USING taken.lease_id, coalesce(taken.attempts[1], 1), taken.ids[1];
                EXIT WHEN FOUND;
            EXCEPTION WHEN undefined_table THEN
                NULL;
            END;
        END IF;
        room := 64 * 1024 * 1024;
        returned := '{}'::bigint[];
        BEGIN
            FOR lease_id, message_id, routing_key, message_key, headers, payload, schema_version, produced_at, attempt
            IN EXECUTE walroute._fetch_query(s, taken.ids, taken.id_spans, taken.attempts)
               USING taken.ids, taken.attempts, taken.id_spans, taken.lease_id LOOP
                RETURN NEXT;
                returned := returned || message_id;
                room := room - walroute._whole_size(payload);
                IF headers IS NOT NULL THEN
                    room := room - walroute._whole_size(headers);
                END IF;
                EXIT WHEN room <= 0;
            END LOOP;
        EXCEPTION WHEN undefined_table THEN
            NULL;   -- retention has just dropped the partition, so the messages are gone
        END;
        EXIT WHEN cardinality(returned) = cardinality(taken.ids);
        IF room <= 0 THEN
            -- Up to the last that was returned. Some before it may be missing, and a message may be there more than once.
            taken.ids := taken.ids[:(array_positions(taken.ids, message_id))[cardinality(array_positions(returned, message_id))]];
            PERFORM walroute._give_back(taken.lease_id, cardinality(taken.ids), taken.seqs);
        END IF;
        PERFORM walroute._write_off_missing(s, g, taken.lease_id, taken.ids);
        began := coalesce(began, clock_timestamp());
        effort := coalesce(effort, 0) + walroute._effort_of(cardinality(taken.ids));
        EXIT WHEN cardinality(returned) > 0 OR walroute._has_done_its_share(effort, began);
    END LOOP;
    IF walroute._snapshot_is_fixed() THEN
        PERFORM walroute._check_deliveries_not_rewritten();
    END IF;
END
$$;

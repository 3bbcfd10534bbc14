-- Producing. A helper is called only to refuse, or for a feature in use.

-- Returns `ids`, with the first message's id in place of each whose key is a repeat.
-- A key's time counts from when its message is due. Keys are locked in order,
-- so two batches cannot deadlock over them.
CREATE FUNCTION _reserve_idempotency_keys(s _stream, keys text[], ids bigint[], deliver_at timestamptz)
RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    INSERT INTO walroute._idempotency_key AS k (stream_id, key, message_id, created_at)
    SELECT s.id, u.key, min(u.id), greatest(moment, deliver_at) FROM unnest(keys, ids) u(key, id)
    WHERE u.key <> '' GROUP BY u.key ORDER BY u.key COLLATE "C"
    ON CONFLICT (stream_id, key) DO UPDATE SET message_id = excluded.message_id, created_at = excluded.created_at
    WHERE k.created_at <= walroute._after(moment, -s.idempotency_key_ttl);

    RETURN ARRAY(SELECT coalesce((SELECT k.message_id FROM walroute._idempotency_key k
                                  WHERE k.stream_id = s.id AND k.key = u.key), u.id)
                 FROM unnest(keys, ids) u(key, id));
END
$$;

CREATE FUNCTION produce(
    stream text, payload jsonb, routing_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    message_key text DEFAULT NULL, idempotency_key text DEFAULT NULL, schema_version integer DEFAULT 1,
    compaction_rank bigint DEFAULT NULL, deliver_at timestamptz DEFAULT NULL)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s walroute._stream;
BEGIN
    SELECT * INTO s FROM walroute._stream WHERE name = stream;   -- the usual case of _stream_for, without the calls
    IF NOT FOUND
       OR walroute._is_shared('walroute.produce(text, jsonb, text, jsonb, text, text, int, bigint, timestamptz)') THEN
        s := walroute._stream_for('produce', stream);
    END IF;
    IF walroute._call_is_bad(s, schema_version, deliver_at) THEN
        PERFORM walroute._refuse_call(s, schema_version);
    END IF;
    RETURN walroute._append(s, payload, routing_key, headers, message_key, idempotency_key, schema_version,
                            compaction_rank, deliver_at);
END
$$;

CREATE FUNCTION _append(s _stream, payload jsonb, routing_key text, headers jsonb DEFAULT NULL,
                        message_key text DEFAULT NULL, idempotency_key text DEFAULT NULL,
                        schema_version integer DEFAULT 1, compaction_rank bigint DEFAULT NULL,
                        deliver_at timestamptz DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    id bigint;
    produced_at timestamptz;
    first_id bigint;
    segment bigint;
BEGIN
    IF walroute._message_is_bad(payload, routing_key, headers, message_key, idempotency_key, compaction_rank) THEN
        PERFORM walroute._refuse_message('', payload, routing_key, headers, message_key, idempotency_key);
    END IF;
    IF s.has_schema THEN
        payload := (walroute._fit_payloads(s, schema_version, ARRAY[payload]))[1];
    END IF;

    id := nextval(s.id_sequence);
    produced_at := clock_timestamp();   -- before any wait for a key, so that times rise with ids
    IF idempotency_key <> '' THEN
        first_id := (walroute._reserve_idempotency_keys(s, ARRAY[idempotency_key], ARRAY[id], deliver_at))[1];
        IF first_id <> id THEN
            RETURN first_id;
        END IF;
    END IF;
    IF compaction_rank IS NOT NULL THEN
        PERFORM walroute._offer_heads(s.id, schema_version, ARRAY[message_key], ARRAY[compaction_rank], ARRAY[id]);
    END IF;

    segment := walroute._segment(id, s.partition_size);
    IF NOT walroute._partition_is_ready(s, segment) THEN
        segment := -1;
    END IF;
    INSERT INTO walroute._message (id, produced_at, segment, stream_id, schema_version, deliver_at, compaction_rank,
                                   routing_key, message_key, headers, payload)
    VALUES (id, produced_at, segment, s.id, schema_version, deliver_at, compaction_rank,
            nullif(routing_key, ''), nullif(message_key, ''), headers, payload);
    RETURN id;
END
$$;

CREATE FUNCTION produce_batch(
    stream text, payloads jsonb[], routing_keys text[] DEFAULT NULL, headers jsonb[] DEFAULT NULL,
    message_keys text[] DEFAULT NULL, idempotency_keys text[] DEFAULT NULL, schema_version integer DEFAULT 1,
    compaction_ranks bigint[] DEFAULT NULL, deliver_at timestamptz DEFAULT NULL)
RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s walroute._stream := walroute._lookup_stream(stream);
    size integer := cardinality(payloads);
BEGIN
    IF s.id IS NULL OR walroute._is_shared(
           'walroute.produce_batch(text, jsonb[], text[], jsonb[], text[], text[], int, bigint[], timestamptz)') THEN
        s := walroute._stream_for('produce_batch', stream);
    END IF;
    IF (size <= 100000 AND array_ndims(payloads) = 1) IS NOT TRUE
       OR size <> ANY (ARRAY[cardinality(routing_keys), cardinality(headers), cardinality(message_keys),
                             cardinality(idempotency_keys), cardinality(compaction_ranks)]) THEN
        PERFORM walroute._check_batch('payloads', size, array_ndims(payloads)),
                walroute._check_parallel('routing_keys', cardinality(routing_keys), size),
                walroute._check_parallel('headers', cardinality(headers), size),
                walroute._check_parallel('message_keys', cardinality(message_keys), size),
                walroute._check_parallel('idempotency_keys', cardinality(idempotency_keys), size),
                walroute._check_parallel('compaction_ranks', cardinality(compaction_ranks), size);
    END IF;
    RETURN walroute._append_batch(s, payloads, routing_keys, headers, message_keys, idempotency_keys, schema_version,
                                  compaction_ranks, deliver_at);
END
$$;

CREATE FUNCTION _append_batch(
    s _stream, payloads jsonb[], routing_keys text[], headers jsonb[], message_keys text[], idempotency_keys text[],
    schema_version integer, compaction_ranks bigint[], deliver_at timestamptz)
RETURNS bigint[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    new_ids bigint[];
    ids bigint[];   -- what the producer is told: the same, but where an idempotency key is a repeat
    produced_at timestamptz;
    first_segment bigint;
    ready bigint[];
BEGIN
    IF walroute._call_is_bad(s, schema_version, deliver_at) THEN
        PERFORM walroute._refuse_call(s, schema_version);
    ELSIF cardinality(payloads) = 0 THEN
        RETURN '{}'::bigint[];
    END IF;
    PERFORM walroute._check_messages(payloads, routing_keys, headers, message_keys, idempotency_keys, compaction_ranks);
    IF s.has_schema THEN
        payloads := walroute._fit_payloads(s, schema_version, payloads);
    END IF;

    new_ids := ARRAY(SELECT nextval(s.id_sequence) FROM (SELECT generate_series(1, cardinality(payloads))) n);
    produced_at := clock_timestamp();
    ids := CASE WHEN idempotency_keys IS NULL THEN new_ids
                ELSE walroute._reserve_idempotency_keys(s, idempotency_keys, new_ids, deliver_at) END;
    IF compaction_ranks IS NOT NULL THEN
        PERFORM walroute._offer_heads(s.id, schema_version, array_agg(u.key), array_agg(u.rank), array_agg(u.id))
        FROM unnest(message_keys, compaction_ranks, ids, new_ids) u(key, rank, id, new_id)
        WHERE u.id = u.new_id;
    END IF;

    first_segment := walroute._segment(new_ids[1], s.partition_size);
    FOR n IN 0..walroute._segment(new_ids[cardinality(new_ids)], s.partition_size) - first_segment LOOP
        IF walroute._partition_is_ready(s, first_segment + n) THEN
            ready := ready || first_segment + n;
        END IF;
    END LOOP;
    INSERT INTO walroute._message (id, produced_at, segment, stream_id, schema_version, deliver_at, compaction_rank,
                                   routing_key, message_key, headers, payload)
    SELECT m.id, produced_at,
           CASE WHEN walroute._segment(m.id, s.partition_size) = ANY (ready)
                THEN walroute._segment(m.id, s.partition_size) ELSE -1 END,
           s.id, schema_version, deliver_at, m.rank, nullif(m.routing_key, ''), nullif(m.message_key, ''),
           m.header, m.payload
    -- unnest in a select list streams; in FROM it would copy every payload first.
    FROM (SELECT unnest(ids) AS id, unnest(new_ids) AS new_id, unnest(payloads) AS payload,
                 unnest(routing_keys) AS routing_key, unnest(headers) AS header,
                 unnest(message_keys) AS message_key, unnest(compaction_ranks) AS rank) m
    WHERE m.id = m.new_id;
    RETURN ids;
END
$$;

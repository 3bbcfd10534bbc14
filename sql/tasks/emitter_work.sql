-- Leasing messages to an emitter. Its lease is committed and never expires. Until that is finished it is handed
-- out again in place of a new one, to whichever router asks. So nothing overtakes it, and no failure of the destination
-- spends an attempt.

-- The lease that the group's emitter has kept, or else a new one of up to `most` messages. NULL if there is neither.
-- It passes over a lease that has only messages `under_way`: the lines keep those from being overtaken.
CREATE FUNCTION _emitters_lease(g _group, most integer, by_key boolean, under_way bigint[]) RETURNS _lease
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_bitmapscan = off AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();   -- as an argument, the call would keep _due_rows from being inlined
    wanted constant text := CASE WHEN by_key THEN 'key' ELSE 'none' END;
    kept uuid;
BEGIN
    IF g.ordering <> wanted AND under_way IS NOT NULL THEN
        RETURN NULL;
    ELSIF g.ordering <> wanted THEN
        g := walroute._reorder_emitter(g, wanted);
        PERFORM walroute._line_up_claimed(g) WHERE by_key AND g.ordering = wanted;
    END IF;
    kept := (SELECT k.id FROM walroute._kept_lease k
             WHERE k.group_id = g.id
               AND (under_way IS NULL
                    OR NOT under_way @> ARRAY(SELECT d.message_id FROM walroute._delivery d WHERE d.lease_id = k.id))
             ORDER BY k.id LIMIT 1);
    IF kept IS NULL THEN
        most := CASE WHEN g.ordering = wanted THEN most ELSE 1 END;
        -- Retries that are due could fill every lease, and a backlog behind them would move only as probes. So half of
        -- the lease goes to first tries, if there are any.
        IF by_key AND g.ordering = wanted THEN
            IF EXISTS (SELECT FROM walroute._due_rows(g.id, true, moment)) THEN
                PERFORM walroute._line_up_more(g, most / 2) WHERE walroute._lock_lines(g);
            END IF;
        END IF;
        kept := (walroute._take_for_task(g, most, '99 years')).lease_id;   -- see _kept_lease
    END IF;
    RETURN (SELECT l FROM walroute._lease l WHERE l.id = kept);
END
$$;

-- NULL while it is paused or disabled, or someone has its task. A router that has been replaced may not know yet, and
-- the two must not take a lease each. skip and retention take this lock too, so their runs are not passed over.
CREATE FUNCTION _group_to_emit(of_group integer) RETURNS _group
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM walroute._task t WHERE t.id = (SELECT task_id FROM walroute._group WHERE id = of_group)
      AND t.disabled IS NULL FOR NO KEY UPDATE SKIP LOCKED;
    RETURN CASE WHEN FOUND THEN (SELECT g FROM walroute._group g WHERE g.id = of_group AND NOT g.paused) END;
END
$$;

-- A message's headers for the router: names and values alternating, each as its length in bytes, a colon, its text and
-- a comma. Headers that are no JSON object go as one.
CREATE FUNCTION _header_pieces(headers jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN (SELECT string_agg(concat(octet_length(key), ':', key, ',', octet_length(value), ':', value, ','), '')
            FROM (SELECT key, coalesce(value, 'null') AS value
                  FROM jsonb_each_text(CASE WHEN jsonb_typeof(headers) IN ('object', 'null')
                                            THEN coalesce(nullif(headers, 'null'), '{}')
                                            ELSE jsonb_build_object('headers', headers::text) END)) h);
END
$$;

-- The start of every walroute-id of the group. Its seq follows, and when the message was produced: after a restore to
-- an earlier time a seq stands for another message.
CREATE FUNCTION _delivery_id_prefix(g _group) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    database oid;
BEGIN
    SELECT oid INTO database FROM pg_database WHERE datname = current_database();
    RETURN 'wr_' || left(encode(sha256(int4send(g.id) || timestamptz_send(g.created_at) || oidsend(database)), 'hex'), 12) || '_';
END
$$;

-- The front of the group's lease, or with `only_one` its first message. That is as much as fits `room` as text, which
-- can be thousands of times the stored size. A first payload that does not fit is NULL unless `long_allowed`.
-- `lease_id`, `stream` and `held`, which counts the whole lease, are only in the first row. It leaves out the messages
-- that the router has `under_way`, which are webhooks that are slow to be answered.
CREATE FUNCTION _lease_to_emit(of_group integer, most integer, by_key boolean, only_one boolean, room integer,
                               long_allowed boolean, as_text boolean, under_way bigint[] DEFAULT NULL)
RETURNS TABLE (lease_id uuid, held integer, stream text, message_id bigint, delivery_id text, routing_key text,
               message_key text, headers text, payload text, is_json boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    g walroute._group := walroute._group_to_emit(of_group);
    s walroute._stream := walroute._stream_by_id(g.stream_id);
    l walroute._lease := CASE WHEN g.id IS NOT NULL THEN walroute._emitters_lease(g, most, by_key, under_way) END;
    prefix constant text := walroute._delivery_id_prefix(g);
    ids bigint[];
    seqs bigint[];
    spans int8range[];
    m_headers jsonb;
    m_payload jsonb;
    produced_at timestamptz;
    unused_text text;
    unused integer;
    n integer := 0;
BEGIN
    SELECT array_agg(h.message_id), array_agg(h.seq), l.id, l.held, s.name INTO ids, seqs, lease_id, held, stream
    FROM (SELECT * FROM walroute._held(l.id, g.id, l.seqs) x WHERE under_way IS NULL OR x.message_id <> ALL (under_way)
          ORDER BY seq LIMIT CASE WHEN only_one THEN 1 END) h;
    IF ids IS NULL THEN
        RETURN;
    ELSIF g.ordering = 'key' AND cardinality(ids) > 1 THEN
        -- Those that have failed before are spread evenly among the rest. Side by side they would look like an outage.
        SELECT array_agg(id ORDER BY place, seq), array_agg(seq ORDER BY place, seq) INTO ids, seqs
        FROM (SELECT id, seq,
                     percent_rank() OVER (PARTITION BY id IN (SELECT walroute._failed_before(l.id)) ORDER BY seq)
              FROM unnest(ids, seqs) u(id, seq)) spread(id, seq, place);
    END IF;
    spans := walroute._id_spans(ids);
    FOR unused_text, message_id, routing_key, message_key, m_headers, m_payload, unused, produced_at, unused
    IN EXECUTE walroute._fetch_query(s, ids, spans, NULL) USING ids, NULL::integer[], spans, NULL::text LOOP
        EXIT WHEN message_id <> ids[n + 1];
        is_json := NOT (as_text AND jsonb_typeof(m_payload) = 'string');
        payload := CASE WHEN is_json THEN m_payload::text ELSE m_payload #>> '{}' END;
        headers := walroute._header_pieces(m_headers);
        room := room - octet_length(payload) - coalesce(octet_length(headers), 0);
        IF room < 0 AND n > 0 THEN
            RETURN;
        ELSIF room < 0 AND NOT long_allowed THEN
            payload := NULL;
        END IF;
        n := n + 1;
        delivery_id := prefix || seqs[n]::text || '_' || encode(timestamptz_send(produced_at), 'hex');
        RETURN NEXT;
        lease_id := NULL;
        held := NULL;
        stream := NULL;
    END LOOP;
    IF n < cardinality(ids) THEN
        PERFORM walroute._write_off_missing(s, g, l.id, ids);
    END IF;
END
$$;

-- Those of a lease of webhooks that have failed before.
CREATE FUNCTION _failed_before(of_lease uuid) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT message_id FROM walroute._delivery WHERE lease_id = of_lease AND last_error IS NOT NULL;
END
$$;

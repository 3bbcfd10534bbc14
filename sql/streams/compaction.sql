-- Compaction heads: for each message_key, the ranked message with the greatest (schema_version, rank, id).

-- Keys are locked in order, so two batches cannot deadlock over them.
CREATE FUNCTION _offer_heads(of_stream integer, version integer, keys text[], ranks bigint[], ids bigint[])
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO walroute._compaction_head AS h
        (stream_id, message_key, message_id, schema_version, compaction_rank, touched_at)
    SELECT DISTINCT ON (u.key COLLATE "C") of_stream, u.key, u.id, version, u.rank, clock_timestamp()
    FROM unnest(keys, ranks, ids) u(key, rank, id) WHERE u.rank IS NOT NULL
    ORDER BY u.key COLLATE "C", u.rank DESC, u.id DESC
    ON CONFLICT (stream_id, message_key) DO UPDATE
    SET message_id = excluded.message_id, schema_version = excluded.schema_version,
        compaction_rank = excluded.compaction_rank, touched_at = excluded.touched_at
    WHERE h.message_id IS NULL
       OR (h.schema_version, h.compaction_rank, h.message_id)
          < (excluded.schema_version, excluded.compaction_rank, excluded.message_id);
END
$$;

-- The line that a message joins in an ordered group. That of a captured table's truncation is '', which no key can be.
CREATE FUNCTION _line_of(message_key text, routing_key text, payload jsonb) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN coalesce(message_key,
                CASE WHEN routing_key LIKE '%.truncate' AND payload = '{"old": null, "new": null}' THEN '' END);

-- For each of these messages, in the same order: its line's key, and whether another is that key's head.
-- One that is gone has no key. It is not STABLE, since then its snapshot would be older than its locks, and to that a
-- partition that was rewritten meanwhile looks empty.
CREATE FUNCTION _keys_and_heads(s _stream, ids bigint[], OUT keys text[], OUT superseded boolean[])
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    segments bigint[] := walroute._segments(s, ids);
    found_ids bigint[];
BEGIN
    -- They are usually in order, all there and unranked, and this is planned in a fraction of the time.
    SELECT array_agg(id), array_agg(walroute._line_of(message_key, routing_key, payload)),
           array_agg(compaction_rank IS NOT NULL)
    INTO found_ids, keys, superseded
    FROM walroute._message WHERE stream_id = s.id AND segment = ANY (segments) AND id = ANY (ids);
    IF found_ids = ids AND false = ALL (superseded) THEN
        RETURN;
    END IF;
    -- A window in place of a join, so that no plan can be quadratic.
    SELECT array_agg(key), array_agg(lost IS TRUE) INTO keys, superseded FROM (
        SELECT * FROM (
            SELECT n, first_value(key) OVER same AS key, first_value(lost) OVER same AS lost FROM (
                SELECT 0, m.id, walroute._line_of(m.message_key, m.routing_key, m.payload),
                       CASE WHEN m.compaction_rank IS NOT NULL THEN m.id <> (
                           SELECT h.message_id FROM walroute._compaction_head h
                           WHERE h.stream_id = s.id AND h.message_key = m.message_key) END
                FROM walroute._message m WHERE m.stream_id = s.id AND m.segment = ANY (segments) AND m.id = ANY (ids)
                UNION ALL
                SELECT u.n, u.id, NULL, NULL FROM unnest(ids) WITH ORDINALITY u(id, n)) sides(n, id, key, lost)
            WINDOW same AS (PARTITION BY id ORDER BY n)) spread
        WHERE n > 0 ORDER BY n) in_order;
END
$$;

CREATE FUNCTION _heads(s _stream, ids bigint[]) RETURNS SETOF keyed_message
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT id, message_key, routing_key, headers, payload, schema_version, compaction_rank, produced_at
    FROM _messages(s, ids) ORDER BY message_key;
END;

CREATE FUNCTION compaction_heads(stream text) RETURNS SETOF keyed_message
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT m.* FROM _stream_for('compaction_heads', stream) s,
        _heads(s, ARRAY(SELECT h.message_id FROM _compaction_head h
                        WHERE h.stream_id = s.id AND h.message_id IS NOT NULL)) m;
END;

CREATE FUNCTION _head_of(s _stream, key text) RETURNS SETOF keyed_message
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT * FROM _heads(s, ARRAY(SELECT h.message_id FROM _compaction_head h
                                  WHERE h.stream_id = s.id AND h.message_key = key));
END;

CREATE FUNCTION compaction_head(stream text, message_key text) RETURNS SETOF keyed_message
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT m.* FROM _stream_for('compaction_head', stream) s, _head_of(s, message_key) m;
END;

CREATE FUNCTION lock_compaction_head(stream text, message_key text) RETURNS SETOF keyed_message
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s walroute._stream := walroute._stream_for('lock_compaction_head', stream);
BEGIN
    IF coalesce(length(message_key), 0) NOT BETWEEN 1 AND 255 THEN
        PERFORM walroute._refuse('message_key must be 1 to 255 characters long');
    END IF;
    INSERT INTO walroute._compaction_head (stream_id, message_key, touched_at)
    VALUES (s.id, message_key, clock_timestamp())
    ON CONFLICT ON CONSTRAINT _compaction_head_pkey DO UPDATE SET touched_at = excluded.touched_at;
    RETURN QUERY SELECT * FROM walroute._head_of(s, message_key);
END
$$;

CREATE FUNCTION key_messages(stream text, message_key text) RETURNS SETOF keyed_message
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    s walroute._stream := walroute._stream_for('key_messages', stream);
BEGIN
    RETURN QUERY
    SELECT m.id, m.message_key, m.routing_key, m.headers, m.payload, m.schema_version, m.compaction_rank, m.produced_at
    FROM walroute._message m WHERE m.stream_id = s.id AND m.message_key = key_messages.message_key ORDER BY m.id;
END
$$;

-- Producing with idempotency keys that the payloads hold, for `walroute produce --idempotency-key-field`.

-- Returns how many of the payloads were not repeats.
CREATE FUNCTION _produce_once(stream text, payloads jsonb[], routing_keys text[], headers jsonb[], message_keys text[],
                              schema_version integer, deliver_at timestamptz, field text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s walroute._stream := walroute._stream_for('_produce_once', stream);
    last_before bigint := walroute._last_id(s);
    keys text[];
BEGIN
    PERFORM walroute._refuse(format('the payload has no idempotency key in field "%s"', left(field, 255)),
                             'Each payload must be an object, and that field a number or a string that is not empty.')
    FROM unnest(payloads) p
    WHERE (jsonb_typeof(p -> field) IN ('string', 'number') AND p ->> field <> '') IS NOT TRUE;
    keys := ARRAY(SELECT CASE jsonb_typeof(p -> field) WHEN 'number' THEN trim_scale((p -> field)::numeric)::text
                                                       ELSE p ->> field END FROM unnest(payloads) p);
    PERFORM walroute.produce_batch(stream, payloads, routing_keys, headers, message_keys, keys, schema_version,
                                   deliver_at => deliver_at);
    RETURN (SELECT count(*) FROM (SELECT DISTINCT unnest(keys)) u(key)
            WHERE (SELECT k.message_id > last_before AND walroute._is_own_write(k.xmin)
                   FROM walroute._idempotency_key k WHERE k.stream_id = s.id AND k.key = u.key));
END
$$;

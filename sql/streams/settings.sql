-- A stream's settings. They travel as a jsonb object of those that were given.

-- Each setting, with its default and its bounds. Beside this, only the table and the public stream_config and
-- register_stream name them.
CREATE VIEW _stream_setting (n, name, initial, shortest, most, choices, zero_means_initial) AS VALUES
    (1, 'partition_size', '1000000'::jsonb, NULL::interval, 1000000000000, NULL::text[], false),
    (2, 'retention_ttl', '"0"', '0', NULL, NULL, false),
    (3, 'allow_drop_past_committed', 'false', NULL, NULL, NULL, false),
    (4, 'idempotency_key_ttl', '"24h"', '0', NULL, NULL, true),
    (5, 'empty_compaction_head_ttl', '"1h"', '0', NULL, NULL, true),
    (6, 'delivery_log_mode', '"failures"', NULL, NULL, '{off, failures, all}', false),
    (7, 'janitor_poll_rate', '"5s"', '1 ms', NULL, NULL, false),
    (8, 'janitor_sweep_batch_size', '1000', NULL, 1000000, NULL, false),
    (9, 'janitor_cleanup_timeout', '"5s"', '1 ms', NULL, NULL, false),
    (10, 'janitor_partial_sweep_grace_period', '"0"', '0', NULL, NULL, false),
    (11, 'vacuum_poll_rate', '"2min"', '1 ms', NULL, NULL, false),
    (12, 'vacuum_timeout', '"1min"', '1 ms', NULL, NULL, false);

CREATE FUNCTION _setting_columns() RETURNS text
LANGUAGE sql STABLE RETURN (SELECT string_agg(name, ', ') FROM _stream_setting);

-- Checks the settings that are not null, and returns them as they are to be stored.
CREATE FUNCTION _checked_settings(given jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    setting record;
BEGIN
    FOR setting IN SELECT *, given ->> name AS value FROM walroute._stream_setting ORDER BY n LOOP
        IF setting.shortest IS NOT NULL THEN
            PERFORM walroute._check_duration(setting.name, setting.value::interval, setting.shortest);
            IF setting.zero_means_initial AND setting.value::interval = '0' THEN
                given := given || jsonb_build_object(setting.name, setting.initial);
            END IF;
        ELSIF setting.most IS NOT NULL THEN
            PERFORM walroute._check_count(setting.name, setting.value::bigint, setting.most);
        ELSE
            PERFORM walroute._check_choice(setting.name, setting.value, VARIADIC setting.choices);
        END IF;
    END LOOP;
    RETURN jsonb_strip_nulls(given);
END
$$;

-- Each setting beside its default, for `walroute stream config get`.
CREATE FUNCTION _stream_settings(stream text, only_key text DEFAULT NULL)
RETURNS TABLE (stream_id integer, stream_name text, key text, value jsonb, default_value jsonb)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s walroute._stream := walroute._stream_for('_stream_settings', stream);
BEGIN
    PERFORM walroute._check_choice('key', only_key,
                                   VARIADIC ARRAY(SELECT name FROM walroute._stream_setting ORDER BY 1));
    RETURN QUERY
    SELECT s.id, s.name, x.name, shown[1], shown[2]
    FROM walroute._stream_setting x,
         LATERAL (SELECT array_agg(CASE WHEN x.shortest IS NULL THEN v
                                        ELSE to_jsonb(walroute._duration_text((v #>> '{}')::interval)) END)
                  FROM unnest(ARRAY[to_jsonb(s) -> x.name, x.initial]) v) both_values(shown)
    WHERE x.name = coalesce(only_key, x.name) ORDER BY x.n;
END
$$;

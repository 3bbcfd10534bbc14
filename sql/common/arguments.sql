-- Refusing bad arguments. A NULL passes unless said otherwise.

CREATE FUNCTION _refuse(message text, hint text DEFAULT NULL, code text DEFAULT '22023') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF hint IS NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = message;
    END IF;
    RAISE USING ERRCODE = code, MESSAGE = message, HINT = hint;
END
$$;

CREATE FUNCTION _check_given(argument text, given boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT given THEN
        PERFORM walroute._refuse(format('%s cannot be NULL', argument));
    END IF;
END
$$;

CREATE FUNCTION _check_name(what text, name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF name IS NULL OR length(name) NOT BETWEEN 1 AND 255 THEN
        PERFORM walroute._refuse(format('%s name must be 1 to 255 characters long', what));
    ELSIF starts_with(name, '#') THEN
        PERFORM walroute._refuse(format('%s name "%s" starts with "#"', what, name),
                                 '"#7" means the stream with id 7, so no name may start that way.');
    END IF;
END
$$;

CREATE FUNCTION _check_key(argument text, length integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF length > 255 THEN
        PERFORM walroute._refuse(format('%s is %s characters long, and the limit is 255', argument, length));
    END IF;
END
$$;

CREATE FUNCTION _check_choice(argument text, value text, VARIADIC choices text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF value <> ALL (choices) THEN
        PERFORM walroute._refuse(format('%s cannot be "%s"', argument, left(value, 255)),
                                 format('Use one of: %s.', array_to_string(choices, ', ')));
    END IF;
END
$$;

CREATE FUNCTION _check_count(argument text, value bigint, most bigint DEFAULT 2147483647) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF value NOT BETWEEN 1 AND most THEN
        PERFORM walroute._refuse(format('%s must be from 1 to %s, not %s', argument, most, value));
    END IF;
END
$$;

-- Intervals compare as if every month had 30 days, but are added to a time part by part. So each part is bounded too,
-- which keeps every such sum in range, and the whole must be long enough whichever months it covers.
CREATE FUNCTION _is_duration(value interval, shortest interval) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN value NOT BETWEEN shortest AND '100 years' THEN false
            WHEN abs(date_part('year', value)) > 100 OR abs(date_part('day', value)) > 36000 THEN false
            ELSE value - abs(date_part('year', value) * 12 + date_part('month', value)) * interval '2 days' >= shortest
       END;

CREATE FUNCTION _check_duration(argument text, value interval, shortest interval DEFAULT '0') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT walroute._is_duration(value, shortest) THEN
        PERFORM walroute._refuse(format('%s must be from %s to 100 years, not %s', argument, shortest, value),
                                 CASE WHEN value BETWEEN shortest AND '100 years'
                                      THEN 'Its parts cancel out. Write it with no negative part.' END);
    END IF;
END
$$;

CREATE FUNCTION _check_destroy_allowed(what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF lower(coalesce(current_setting('walroute.allow_destroy', true), '')) NOT IN ('on', 'true', 'yes', '1') THEN
        PERFORM walroute._refuse(format('destroying a %s is disabled', what),
                                 'Run SET LOCAL walroute.allow_destroy = on first, in the same transaction.', 'WR004');
    END IF;
END
$$;

CREATE FUNCTION _warn_changed(what text, name text, before jsonb, after jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE WARNING USING ERRCODE = '01W01', MESSAGE = format('%s "%s" changed: %s', what, name,
        (SELECT string_agg(format('%s from %s to %s', key, before ->> key, value), ', ' ORDER BY key)
         FROM jsonb_each_text(after) WHERE value IS DISTINCT FROM before ->> key));
END
$$;

-- For a call that works, but perhaps not as it was meant to.
CREATE FUNCTION _warn(message text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE WARNING USING ERRCODE = '01W02', MESSAGE = message, HINT = hint;
END
$$;

-- Writing SQL that reads the same under any session's settings, and has no control character but its own line ends.
--
-- What has a query and runs for each value is in PL/pgSQL, which keeps its plans.

CREATE FUNCTION _has_control(value text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN value COLLATE "C" ~ E'[\\x01-\\x1f\\x7f]';

CREATE FUNCTION _literal(value text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF NOT walroute._has_control(value) THEN
        RETURN quote_literal(value);
    END IF;
    RETURN (SELECT 'E''' || string_agg(CASE WHEN c IN ('''', E'\\') THEN c || c WHEN c = E'\n' THEN E'\\n'
                                            WHEN walroute._has_control(c) THEN E'\\x' || lpad(to_hex(ascii(c)), 2, '0')
                                            ELSE c END, '' ORDER BY n) || ''''
            FROM string_to_table(value, NULL) WITH ORDINALITY t(c, n));
END
$$;

-- A call of one of walroute's functions, without the semicolon. `names` come first, by position. Then come, a line
-- each, those of `arguments` that are not null in `given`.
CREATE FUNCTION _call_sql(function_name text, names text[], given jsonb DEFAULT '{}', arguments text[] DEFAULT '{}')
RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN format(
        'SELECT walroute.%s(%s%s)', function_name,
        array_to_string(ARRAY(SELECT walroute._literal(name) FROM unnest(names) name), ', '),
        array_to_string(ARRAY(
            SELECT E',\n    ' || a || ' => ' || CASE jsonb_typeof(given -> a)
                WHEN 'string' THEN walroute._literal(given ->> a)
                -- On one line if that is short, else an element to a line, so that a change of one is a change of one line.
                WHEN 'array' THEN (
                    SELECT CASE WHEN count(*) = 0 THEN '''{}'''
                                WHEN sum(length(e) + 2) <= 80 THEN 'ARRAY[' || string_agg(e, ', ' ORDER BY n) || ']'
                                ELSE E'ARRAY[\n        ' || string_agg(e, E',\n        ' ORDER BY n) || ']' END
                    FROM jsonb_array_elements_text(given -> a) WITH ORDINALITY u(element, n),
                         coalesce(walroute._literal(element), 'NULL') e)
                ELSE given ->> a END
            FROM unnest(arguments) a), ''));
END
$$;

-- A DO statement, in dollar quotes that the body cannot end.
CREATE FUNCTION _do_sql(body text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    tag text := 'do';
BEGIN
    WHILE strpos(body, '$' || tag || '$') > 0 LOOP
        tag := tag || '_';
    END LOOP;
    RETURN format(E'DO $%1$s$ BEGIN\n%2$s\nEND $%1$s$;', tag, body);
END
$$;

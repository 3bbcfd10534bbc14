-- Patterns, as SQL checks, stores and matches them. The router has its own matcher.

CREATE FUNCTION _pattern_regex(pattern text, syntax text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN '^' || CASE syntax
    WHEN 'topic' THEN replace(replace(replace(pattern, '.', E'\\.'), '*', '[^.]+'), '#', '.*')
    ELSE replace(regexp_replace(pattern, E'[][\\\\.+?^$(){}|]', E'\\\\\\&', 'g'), '*', '.*') END || '$';

CREATE FUNCTION _check_topic_text(what text, value text, wildcards text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    stray text := ltrim(value, 'abcdefghijklmnopqrstuvwxyz.0123456789_-ABCDEFGHIJKLMNOPQRSTUVWXYZ' || wildcards);
    fault text := CASE
        WHEN value IS NULL OR value = '' THEN 'cannot be NULL or empty'
        WHEN length(value) > 255 THEN format('is %s characters long, and the limit is 255', length(value))
        WHEN stray <> '' THEN format('"%s" contains the invalid character "%s"', value, left(stray, 1))
        WHEN starts_with(value, '.') THEN format('"%s" cannot start with a dot', value)
        WHEN right(value, 1) = '.' THEN format('"%s" cannot end with a dot', value)
        WHEN strpos(value, '..') > 0 THEN format('"%s" cannot contain consecutive dots', value)
        WHEN strpos(replace(value, '#', '*'), '**') > 0 THEN format('"%s" cannot contain adjacent wildcards', value)
    END;
BEGIN
    IF fault IS NOT NULL THEN
        RAISE USING ERRCODE = '22023', MESSAGE = what || ' ' || fault,
            HINT = 'Use words of ASCII letters, digits, "-" and "_", joined by single dots.'
                || CASE wildcards WHEN '' THEN '' ELSE ' "*" stands for part or all of a word, "#" for anything.' END;
    END IF;
    RETURN true;
END
$$;

CREATE FUNCTION validate_routing_key(routing_key text) RETURNS boolean
LANGUAGE sql IMMUTABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN _check_topic_text('routing key', routing_key, '');

CREATE FUNCTION validate_topic_pattern(pattern text) RETURNS boolean
LANGUAGE sql IMMUTABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN _check_topic_text('pattern', pattern, '*#');

CREATE FUNCTION _check_pattern_count(patterns bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF patterns > 100000 THEN
        PERFORM walroute._refuse(format('%s patterns are over the limit of 100000 for one group', patterns),
                                 'Use wildcards, or several groups.', '54000');
    END IF;
END
$$;

-- Checks the patterns, and returns them sorted and without repeats. NULL, for the whole stream, gives none.
CREATE FUNCTION _pattern_set(patterns text[], syntax text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    result text[] := ARRAY(SELECT DISTINCT p COLLATE "C" FROM unnest(patterns) p ORDER BY 1);
BEGIN
    PERFORM walroute._check_given('syntax', syntax IS NOT NULL),
            walroute._check_choice('syntax', syntax, 'glob', 'topic'),
            walroute._check_pattern_count(cardinality(result));
    IF cardinality(patterns) = 0 THEN
        PERFORM walroute._refuse('bindings cannot be empty',
                                 'To take the whole stream, leave them out or give NULL. '
                                 'To take nothing, destroy the group or emitter.');
    ELSIF syntax = 'topic' THEN
        PERFORM walroute._check_topic_text('pattern', p, '*#') FROM unnest(result) p;
    ELSIF EXISTS (SELECT FROM unnest(result) p WHERE coalesce(p, '') = '') THEN
        PERFORM walroute._refuse('a pattern cannot be NULL or empty');
    ELSE
        PERFORM walroute._check_key('a pattern', max(length(p))) FROM unnest(result) p;
    END IF;
    RETURN result;
END
$$;

-- Stores patterns so that a key can be tested against few of them, cheaply:
--   anchor        a whole word that every matching key has, the rarest that we can find; else ''
--   prefix/suffix the literal ends
--   middle_regex  for what lies between. Many patterns share one, and PostgreSQL keeps only 32 compiled.
CREATE FUNCTION _add_bindings(g _group, patterns text[]) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    wild text := CASE g.syntax WHEN 'topic' THEN '*#' ELSE '*' END;
BEGIN
    WITH word AS (
        SELECT p, w, count(*) OVER (PARTITION BY w) AS uses
        FROM unnest(patterns) p, string_to_table(p, '.') w WHERE w <> '' AND translate(w, wild, '') = w
        UNION ALL
        SELECT p, '', NULL FROM unnest(patterns) p
    ), anchored AS (
        SELECT DISTINCT ON (p COLLATE "C") p, w FROM word
        ORDER BY p COLLATE "C",
                 uses + (SELECT count(*) FROM (SELECT FROM walroute._binding b
                                               WHERE b.stream_id = g.stream_id AND b.anchor = w AND w <> ''
                                               LIMIT 16) few),
                 length(w) DESC
    )
    INSERT INTO walroute._binding (stream_id, consumer_group_id, pattern, pattern_regex, bound_at, anchor, prefix,
                                   suffix, middle_regex)
    SELECT g.stream_id, g.id, p, walroute._pattern_regex(p, g.syntax), now(), w, head, tail,
           walroute._pattern_regex(substr(p, length(head) + 1, length(p) - length(head || tail)), g.syntax)
    FROM anchored,
         string_to_array(translate(p, wild, '**'), '*') parts,
         LATERAL (SELECT parts[1],
                  CASE WHEN cardinality(parts) > 1 THEN parts[cardinality(parts)] ELSE '' END) e(head, tail);
END
$$;

-- The stream "topics" as of planning. It is called IMMUTABLE so that even a plan that is kept has the id as a
-- constant, and locks that stream alone. The plan may outlive the answer, so whoever uses it must check it.
CREATE FUNCTION _planned_topics() RETURNS integer
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN coalesce((SELECT id FROM walroute._stream WHERE name = 'topics'), 0);
END
$$;

CREATE FUNCTION _bindings_taking(of_stream integer, routing_key text)
RETURNS TABLE (group_id integer, pattern text, pattern_regex text)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT b.consumer_group_id, b.pattern, b.pattern_regex FROM _binding b
    WHERE b.stream_id = of_stream AND b.anchor = ANY (string_to_array(routing_key, '.') || ''::text)
      AND CASE WHEN routing_key <> '' AND length(routing_key) >= length(b.prefix || b.suffix)
                    AND starts_with(routing_key, b.prefix) AND right(routing_key, length(b.suffix)) = b.suffix
               THEN substr(routing_key, length(b.prefix) + 1, length(routing_key) - length(b.prefix || b.suffix))
                    ~ b.middle_regex END;
END;

CREATE FUNCTION _bindings_taking_planned_anew(of_stream integer, routing_key text)
RETURNS TABLE (group_id integer, pattern text, pattern_regex text)
LANGUAGE plpgsql STABLE ROWS 1 SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM walroute._bindings_taking(of_stream, routing_key);
END
$$;

-- The groups whose keys take this one, with each pattern that does; NULL for a group that takes all.
CREATE FUNCTION _matching_bindings(of_stream integer, routing_key text)
RETURNS TABLE (group_id integer, pattern text, pattern_regex text)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT * FROM _bindings_taking(_planned_topics(), routing_key) WHERE of_stream = _planned_topics()
    UNION ALL
    SELECT * FROM _bindings_taking_planned_anew(of_stream, routing_key) WHERE of_stream <> _planned_topics()
    UNION ALL
    SELECT g.id, NULL, NULL FROM _group g WHERE g.stream_id = of_stream AND g.takes_all;
END;

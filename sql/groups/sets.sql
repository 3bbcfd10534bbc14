-- A group's set: its patterns, filter and payload version. Each change of it is logged for the router.

-- It is planned for each call and gives its locks back, as _messages_in does.
CREATE FUNCTION walroute_views._bindings_of(of_stream integer, of_group integer)
RETURNS TABLE (pattern text, pattern_regex text, bound_at timestamptz)
LANGUAGE plpgsql STABLE ROWS 10 SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    RETURN QUERY SELECT b.pattern || '', b.pattern_regex || '', b.bound_at FROM walroute._binding b
                 WHERE b.stream_id = of_stream AND b.consumer_group_id = of_group;
    RAISE SQLSTATE 'WRU00';
EXCEPTION WHEN SQLSTATE 'WRU00' THEN
    RETURN;
END
$$;

CREATE FUNCTION _patterns_of(g _group) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT b.pattern COLLATE "C" FROM walroute_views._bindings_of(g.stream_id, g.id) b ORDER BY 1);

-- At least as many as the group's patterns, without counting them.
CREATE FUNCTION _pattern_bound(g _group) RETURNS integer
LANGUAGE sql STABLE RETURN (SELECT pattern_bound FROM _routing_change WHERE group_id = g.id ORDER BY id DESC LIMIT 1);

-- The caller has the group's row locked. It is rewritten too, once a transaction, so that whoever locks it
-- with a snapshot that does not show this change gets 40001.
CREATE FUNCTION _log_change(g _group, change_kind text, patterns text[] DEFAULT NULL, history boolean DEFAULT false,
                            since timestamptz DEFAULT NULL) RETURNS bigint
LANGUAGE sql BEGIN ATOMIC
    UPDATE _group SET name = name WHERE id = g.id AND NOT _is_own_write(xmin);
    INSERT INTO _routing_change (stream_id, kind, group_id, group_name, takes_all, syntax, patterns, filter,
                                 schema_version, pattern_bound, history, since, next_message_id)
    VALUES (g.stream_id, change_kind, g.id, g.name, g.takes_all, g.syntax, patterns, g.filter,
            g.schema_version,
            CASE change_kind WHEN 'declare' THEN cardinality(patterns)
                             ELSE _pattern_bound(g) + CASE change_kind WHEN 'bind' THEN 1 WHEN 'unbind' THEN -1
                                                           ELSE 0 END END,
            history, since, _last_id(_stream_by_id(g.stream_id)) + 1)
    RETURNING id;
END;

-- The group's row as it would be with this set. The patterns themselves are stored apart.
CREATE FUNCTION _with_set(g _group, patterns text[], syntax text, filter jsonpath, schema_version integer)
RETURNS _group
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    g.takes_all := cardinality(patterns) = 0;
    g.syntax := CASE WHEN NOT g.takes_all THEN syntax END;
    g.filter := filter;
    g.schema_version := schema_version;
    RETURN g;
END
$$;

-- Whether the stored set is the one that `g` and `patterns` describe.
CREATE FUNCTION _is_installed(g _group, patterns text[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM _group stored
               WHERE stored.id = g.id AND stored.declaration_id IS NOT NULL
                 AND (stored.takes_all, stored.syntax, stored.filter::text, stored.schema_version)
                     IS NOT DISTINCT FROM (g.takes_all, g.syntax, g.filter::text, g.schema_version)
                 AND _patterns_of(stored) = patterns);

CREATE FUNCTION _takes_everything(g _group) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN g.takes_all AND g.filter IS NULL AND g.schema_version IS NULL;

-- Makes `g` and `patterns` the stored set, and returns the id of that change.
CREATE FUNCTION _install(g _group, patterns text[]) RETURNS bigint
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    missed int8multirange;   -- the ids to catch up on, if this set had to wait
    change_id bigint;
BEGIN
    DELETE FROM walroute._waiting_set w WHERE group_id = g.id AND walroute._is_given_up(w);
    DELETE FROM walroute._waiting_set WHERE group_id = g.id AND digest = walroute._set_digest(g, patterns)
    RETURNING CASE WHEN g.catch_up THEN ids END INTO missed;
    change_id := walroute._log_change(
        g, 'declare', patterns, missed IS NOT NULL OR (g.declaration_id IS NULL AND g.start = 'beginning'));
    INSERT INTO walroute._narrowing (change_id, group_id, from_seq, ids)
    SELECT change_id, g.id, 0, missed WHERE missed IS NOT NULL;
    PERFORM walroute._warn(
        format('consumer group "%s" now takes %s', g.name,
               CASE WHEN walroute._takes_everything(g) THEN 'every message' ELSE 'every routing key' END),
        'A declaration replaces the whole set. To keep the bindings and the filter, give them again.')
    FROM walroute._group stored
    WHERE stored.id = g.id AND stored.declaration_id IS NOT NULL AND g.takes_all
      AND (NOT stored.takes_all OR (walroute._takes_everything(g) AND NOT walroute._takes_everything(stored)));
    PERFORM walroute._warn(format('"#" is an ordinary character in the glob pattern "%s"', p),
                           'In a glob, "*" matches anything. "#" is a wildcard only with syntax => ''topic''.')
    FROM (SELECT p FROM unnest(patterns) p WHERE g.syntax = 'glob' AND strpos(p, '#') > 0 LIMIT 1) first;

    UPDATE walroute._group
    SET declaration_id = change_id, takes_all = g.takes_all, syntax = g.syntax, filter = g.filter,
        schema_version = g.schema_version
    WHERE id = g.id;
    DELETE FROM walroute._binding WHERE stream_id = g.stream_id AND consumer_group_id = g.id;
    PERFORM walroute._add_bindings(g, patterns);
    RETURN change_id;
END
$$;

-- Its deliveries are purged once the router has passed this change, and so writes no more of them.
CREATE FUNCTION _drop_group(g _group) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    DELETE FROM walroute._group WHERE id = g.id;
    DELETE FROM walroute._binding WHERE stream_id = g.stream_id AND consumer_group_id = g.id;
    PERFORM walroute._log_change(g, 'drop_group'), walroute._delete_grants_on(g.stream_id, g.id);
END
$$;

CREATE FUNCTION get_binding(stream text, consumer_group text)
RETURNS TABLE (status text, syntax text, patterns text[], filter jsonpath, schema_version integer)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp BEGIN ATOMIC
    SELECT 'installed', coalesce(g.syntax, 'glob'), _patterns_of(g), g.filter, g.schema_version
    FROM _group_for('get_binding', stream, consumer_group) g
    WHERE NOT _takes_everything(g);
END;

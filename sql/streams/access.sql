-- Who may use which stream.
--
-- The database's first grant_access shares the functions and views below: it gives walroute_user the right to them,
-- and puts grants in force for good. Until then PostgreSQL's own rights decide alone. From then on a caller is limited
-- to its grants, unless it holds that right in some other way. The caller is the session's role: whose definer
-- function or view a call came through cannot be known, and it may be a limited role's. So that first call refuses
-- while any role depends on such a function or view; see groups/wrappers.sql.

-- All that is shared, with the privileges that open it when held on a stream, and on one of its groups.
-- A name is added here together with its check. Those that need no privilege tell nothing of any stream.
CREATE VIEW _shared AS
SELECT unnest(names::text[]) AS name, on_stream::text[], on_group::text[] FROM (VALUES
    ('{}', '{}', '{version, _duration_text, validate_routing_key, validate_topic_pattern, wait_routed, router_status, error_kind,
                   release_table, alter_capture, _seal_capture, _forget_capture, _produce_change, _close_backfill,
                   _chunk_query, _captured_json, _value_json, _array_json, _row_json, _field_names, _is_built_in,
                   cron_times}'),
    ('{produce}', '{}', '{produce, produce_batch, _produce_once, send_topic, send_batch_topic, lock_compaction_head,
                          cancel, capture_table, _record_capture, backfill, _open_backfill, register_schedule,
                          run_schedule, pause_schedule, resume_schedule, destroy_schedule}'),
    ('{produce, monitor}', '{}', '{schedules}'),
    ('{produce, consume}', '{}', '{compaction_head}'),
    ('{produce, consume, monitor}', '{consume, monitor}', '{get_stream, stream_config, schemas}'),
    ('{produce, consume, monitor}', '{monitor}', '{test_route, explain_route, test_routing}'),
    ('{consume}', '{}', '{messages, list_messages, key_messages, compaction_heads, alter_consumer, set_flow, create, bind_topic,
                          unbind_topic, register_endpoint, rotate_endpoint_secret, enable_endpoint, destroy_endpoint}'),
    ('{consume}', '{consume}', '{poll, receive, ack, nack, postpone, extend_lease, register_consumer, ensure_consumer,
                                 heartbeat, release_instance, channel, dead_letters}'),
    ('{consume, monitor}', '{consume, monitor}',
     '{get_binding, list_consumers, list_topic_bindings, consumer_group_config, topic_bindings, bindings, declared_sets,
       flows, tenant_status, deliveries, consumer_status, leases, consumer_totals, dead_deliveries, list_attempts,
       consumer_history, summarize_samples}'),
    ('{consume, monitor}', '{}', '{stream_totals, endpoints}'),
    ('{consume, monitor}', '{monitor}', '{explain_delivery}'),
    ('{monitor}', '{monitor}', '{access, audit_log, alerts, list_alerts, trace, routes, emitters, _graph}'),
    ('{monitor}', '{}', '{stream_health, stream_metrics, maintenance_status, migration_version, junctions, captures,
                          _stream_overview, _stream_settings}')
) t(on_stream, on_group, names);

-- Not a user's own overloads, which the schema may hold too.
CREATE VIEW _shared_function AS
SELECT p.oid::regprocedure AS id, d.name, p.proacl AS acl
FROM _shared d JOIN pg_proc p ON p.proname = d.name AND p.pronamespace = 'walroute'::regnamespace
WHERE p.proowner = (SELECT relowner FROM pg_class WHERE oid = 'walroute._access'::text::regclass);

-- A role in a column would be dumped as a number once it was dropped, and restored as whichever role had that number.
-- So each grant has an empty type, and PostgreSQL keeps the grantee in that type's ACL, through renames, dumps and
-- DROP OWNED. The grant option tells that entry from any that default privileges add.
CREATE VIEW _grant AS
SELECT a.token, a.stream_id, a.group_id, a.privilege, holder.grantee
FROM _access a, LATERAL (
    SELECT e.grantee FROM pg_type t, aclexplode(t.typacl) e
    WHERE t.typname = a.token::name AND t.typnamespace = 'walroute_views'::regnamespace
      AND e.is_grantable AND e.grantor = t.typowner AND e.grantee <> t.typowner
    OFFSET 0) holder;   -- keeps the planner from reading every type

-- The caller's grants that open a shared function or view. Here and elsewhere `api` is its name.
CREATE FUNCTION _grants_for(api text) RETURNS SETOF _grant
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT a.* FROM _grant a
    WHERE pg_has_role((SELECT _caller()), a.grantee, 'USAGE')
      AND a.privilege = ANY (CASE WHEN a.group_id IS NULL
                                  THEN (SELECT on_stream FROM _shared WHERE name = split_part(api, '(', 1))
                                  ELSE (SELECT on_group FROM _shared WHERE name = split_part(api, '(', 1)) END);
END;

CREATE FUNCTION _acl_admits_caller(acl aclitem[], privilege text) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM aclexplode(acl) e
               WHERE e.privilege_type = privilege AND e.grantee <> 'walroute_user'::text::regrole
                 AND CASE e.grantee WHEN 0 THEN true ELSE pg_has_role(_caller(), e.grantee, 'USAGE') END);

-- A session has only the name that SET ROLE gave, and after a rename that name may be another role's.
CREATE FUNCTION _check_set_role() RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_has_role(session_user, to_regrole(quote_ident(walroute._caller())), 'MEMBER') IS NOT TRUE THEN
        PERFORM walroute._refuse(
            format('role %I was renamed, or taken from %I, after this session chose it', walroute._caller(),
                   session_user), 'Run SET ROLE again, or reconnect.', 'insufficient_privilege');
    END IF;
END
$$;

-- Whether the caller may call a function other than as a walroute_user. Members of the other roles need no query.
-- The router comes to public functions only from inside walroute's own, and from the routes that admins declare.
CREATE FUNCTION _holds_function(id oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    standing name;
BEGIN
    IF current_setting('role') <> 'none' THEN
        PERFORM walroute._check_set_role();
    END IF;
    IF walroute._caller_is('walroute_router') THEN
        RETURN true;
    ELSIF NOT walroute._caller_is('walroute_user') THEN
        RETURN has_function_privilege(walroute._caller(), id, 'EXECUTE');
    END IF;
    FOREACH standing IN ARRAY '{walroute_owner, walroute_producer, walroute_consumer, walroute_admin}'::name[] LOOP
        IF walroute._caller_is(standing) AND has_function_privilege(standing, id, 'EXECUTE') THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN walroute._acl_admits_caller((SELECT proacl FROM pg_proc WHERE oid = id), 'EXECUTE');
END
$$;

-- walroute_user's rights cannot tell this alone: revoking them stops neither an open cursor nor a wrapper's caller.
-- An empty type says it, since an old snapshot would miss a row. native/call.c looks for it too.
CREATE FUNCTION _grants_are_in_force() RETURNS boolean
LANGUAGE sql STABLE RETURN to_regclass('walroute_views.grants_in_force') IS NOT NULL;

-- The hot calls ask this first. A constant name is looked up once, where _is_limited's would be at every call.
CREATE FUNCTION _is_shared(id regprocedure) RETURNS boolean
LANGUAGE sql STABLE RETURN has_function_privilege('walroute_user', id, 'EXECUTE') OR _grants_are_in_force();

-- Inlined, so where nothing is shared it only looks in the catalog cache. Unlike a query, that is never out of date.
CREATE FUNCTION _limits(id regprocedure) RETURNS boolean
LANGUAGE sql STABLE RETURN _is_shared(id) AND NOT _holds_function(id);

-- For a name that a user has overloaded. At its true cost the planner would not inline _limits.
CREATE FUNCTION _shared_function_named(api text) RETURNS regprocedure
LANGUAGE plpgsql STABLE COST 1 AS $$
DECLARE
    ours regprocedure;
BEGIN
    SELECT f.id INTO STRICT ours FROM walroute._shared_function f WHERE f.name = api;
    RETURN ours;
END
$$;

-- Whether the caller of a function has only its grants. `api` is the name, with argument types if it is overloaded.
CREATE FUNCTION _is_limited(api text) RETURNS boolean
LANGUAGE sql STABLE
RETURN _limits(CASE WHEN strpos(api, '(') > 0 THEN ('walroute.' || api)::regprocedure
                    ELSE coalesce(to_regproc('walroute.' || api)::regprocedure, _shared_function_named(api)) END);

-- It says only what the caller said, so it is the same for what exists and what does not.
CREATE FUNCTION _refuse_access(api text, what text) RETURNS void
LANGUAGE sql BEGIN ATOMIC
    SELECT _refuse(format('permission denied for %s', what),
                   format('An admin can give role %I the privilege %s%s, with walroute.grant_access.', _caller(),
                          array_to_string(d.on_stream, ' or '), CASE d.on_group WHEN '{}' THEN ' on the stream' END),
                   'insufficient_privilege')
    FROM (SELECT) always LEFT JOIN _shared d ON d.name = split_part(api, '(', 1);
END;

-- _lookup_stream for a shared function. It refuses a limited caller whose grants do not open that function for the
-- stream. If a grant on a group opens it, one on any of the stream's groups will do. Those may be many, so they come last.
CREATE FUNCTION _lookup_stream_for(api text, stream text) RETURNS _stream
LANGUAGE plpgsql AS $$
DECLARE
    s walroute._stream := walroute._lookup_stream(stream);
BEGIN
    IF walroute._is_limited(api) THEN
        IF NOT EXISTS (SELECT FROM walroute._grants_for(api) a WHERE a.stream_id = s.id AND a.group_id IS NULL)
           AND NOT EXISTS (SELECT FROM walroute._grants_for(api) a WHERE a.stream_id = s.id) THEN
            PERFORM walroute._check_given('stream', stream IS NOT NULL),
                    walroute._refuse_access(api, format('stream "%s"', left(stream, 300)));
        END IF;
    END IF;
    RETURN s;
END
$$;

-- The same where the stream must exist.
CREATE FUNCTION _stream_for(api text, stream text) RETURNS _stream
LANGUAGE plpgsql AS $$
DECLARE
    s walroute._stream := walroute._lookup_stream_for(api, stream);
BEGIN
    IF s.id IS NULL THEN
        PERFORM walroute._refuse_unknown_stream(stream);
    END IF;
    RETURN s;
END
$$;

CREATE FUNCTION _id_set(ids integer[]) RETURNS int4multirange
LANGUAGE sql IMMUTABLE RETURN (SELECT coalesce(range_agg(int4range(id, id, '[]')), '{}') FROM unnest(ids) id);

-- Whether a view has to leave rows out. `reader` is current_user as the view saw it, and walroute's own functions
-- answer for what they read. A caller who has nothing to do with grants came through somebody's own view or function,
-- and gets an error, since no rows would pass for an answer.
CREATE FUNCTION _must_filter(api text, reader name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    id constant regclass := 'walroute.' || api;
BEGIN
    IF reader = 'walroute_owner'
       OR NOT (has_table_privilege('walroute_user', id, 'SELECT') OR walroute._grants_are_in_force()) THEN
        RETURN false;
    END IF;
    PERFORM walroute._check_set_role();
    IF walroute._caller_is('walroute_user') THEN
        RETURN NOT (walroute._caller_is('pg_read_all_data')
                    OR walroute._acl_admits_caller((SELECT relacl FROM pg_class WHERE oid = id), 'SELECT'));
    ELSIF has_table_privilege(walroute._caller(), id, 'SELECT') THEN
        RETURN false;
    ELSIF NOT EXISTS (SELECT FROM walroute._grant a WHERE pg_has_role(walroute._caller(), a.grantee, 'USAGE')) THEN
        PERFORM walroute._refuse_access(api, format('view %s', api));
    END IF;
    RETURN true;
END
$$;

-- The streams that the caller's grants open. One on a group counts only `with_groups`.
CREATE FUNCTION _granted_streams(api text, with_groups boolean) RETURNS int4multirange
LANGUAGE sql STABLE
RETURN _id_set(ARRAY(SELECT a.stream_id FROM _grants_for(api) a WHERE with_groups OR a.group_id IS NULL));

-- The ids of the streams that a function may tell of.
CREATE FUNCTION _streams_for(api text) RETURNS int4multirange
LANGUAGE sql STABLE RETURN CASE WHEN _is_limited(api) THEN _granted_streams(api, false) ELSE '{(,)}' END;

-- The same for a view. Views test it inside coalesce, or the planner would expect hardly a row.
CREATE FUNCTION walroute_views._streams_in(api text, reader name, with_groups boolean DEFAULT false)
RETURNS int4multirange
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF walroute._must_filter(api, reader) THEN
        RETURN walroute._granted_streams(api, with_groups);
    END IF;
    RETURN '{(,)}'::int4multirange;
END
$$;

CREATE FUNCTION _delete_grants(tokens text[]) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    gone text;
BEGIN
    FOR gone IN DELETE FROM walroute._access WHERE token = ANY (tokens) RETURNING token LOOP
        EXECUTE format('DROP TYPE IF EXISTS walroute_views.%I', gone);
    END LOOP;
END
$$;

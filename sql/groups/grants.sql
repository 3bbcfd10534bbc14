-- Granting and revoking access. Both hold the registry's lock, since two GRANTs on one object fail each other.

-- Later grants leave walroute_user's rights alone.
CREATE FUNCTION _has_shared() RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM _shared_function f, aclexplode(f.acl) e
               WHERE e.grantee = 'walroute_user'::text::regrole AND f.name = 'version');

-- See _grants_are_in_force. The caller has the registry's lock, or the database to itself.
CREATE FUNCTION _keep_grants_in_force() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT walroute._grants_are_in_force() AND walroute._has_shared() THEN
        CREATE TYPE walroute_views.grants_in_force AS ();
        ALTER TYPE walroute_views.grants_in_force OWNER TO walroute_owner;
    END IF;
END
$$;

-- Checks the arguments of both calls, takes their locks, and finds the grant if it is there.
CREATE FUNCTION _find_grant(grantee regrole, privilege text, stream text, consumer_group text,
                            OUT s _stream, OUT g _group, OUT tokens text[])
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM walroute._check_given('grantee', grantee IS NOT NULL),
            walroute._check_given('privilege', privilege IS NOT NULL),
            walroute._check_choice('privilege', privilege, 'produce', 'consume', 'monitor');
    IF grantee::text IN ('-', grantee::oid::text) THEN
        PERFORM walroute._refuse(format('there is no role with OID %s', grantee::oid), code => 'undefined_object');
    ELSIF pg_get_userbyid(grantee) IN ('walroute_owner', 'walroute_nobody') THEN
        PERFORM walroute._refuse(format('role %s is walroute''s own', grantee), 'Name a role of yours.');
    ELSIF privilege = 'produce' AND consumer_group IS NOT NULL THEN
        PERFORM walroute._refuse('produce is a privilege on a stream, not on a group', 'Leave consumer_group out.');
    END IF;
    PERFORM walroute._lock_registry();
    s := walroute._find_source(stream);
    PERFORM walroute._check_not_reserved(s.name) WHERE privilege = 'produce';
    IF consumer_group IS NOT NULL THEN
        g := walroute._find_group('#' || s.id, consumer_group);
    END IF;
    tokens := ARRAY(SELECT a.token FROM walroute._grant a
                    WHERE a.stream_id = s.id AND a.group_id IS NOT DISTINCT FROM g.id
                      AND a.privilege = _find_grant.privilege AND a.grantee = _find_grant.grantee);
END
$$;

-- The stream's own tables that a privilege on the whole of it lets its holder read.
CREATE FUNCTION _tables_for(privilege text, of_stream integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN replace(CASE privilege WHEN 'consume' THEN 'walroute.message_log_#, ' WHEN 'monitor' THEN '' END
               || 'walroute.binding_config_#, walroute.binding_config_log_#, walroute.delivery_log_#',
               '#', of_stream::text);

-- The statements that let a stream's grantees read those tables; one of them, if it is given.
CREATE FUNCTION _table_grants(of_stream integer, only_role oid DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT coalesce(string_agg(format('GRANT SELECT ON %s TO %s;', _tables_for(a.privilege, of_stream),
                                          a.grantee::regrole), ' '), '')
        FROM _grant a WHERE a.stream_id = of_stream AND a.group_id IS NULL AND a.privilege <> 'produce'
                        AND a.grantee = coalesce(only_role, a.grantee));

-- `of_group` is NULL for the stream and all its groups. A destroyed stream's tables stay until they are purged.
CREATE FUNCTION _delete_grants_on(of_stream integer, of_group integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT DISTINCT format('REVOKE SELECT ON %s FROM %s', to_regclass(t), a.grantee::regrole)
        FROM walroute._grant a, string_to_table(walroute._tables_for(a.privilege, of_stream), ', ') t
        WHERE of_group IS NULL AND a.stream_id = of_stream AND a.group_id IS NULL AND to_regclass(t) IS NOT NULL
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM walroute._delete_grants(ARRAY(SELECT token FROM walroute._access
                                          WHERE stream_id = of_stream AND (of_group IS NULL OR group_id = of_group)));
END
$$;

-- Whether a grant to this role reaches any member of walroute_user.
CREATE FUNCTION _serves_users(grantee regrole) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_roles r
               WHERE pg_has_role(r.oid, grantee, 'USAGE') AND (r.oid = grantee OR NOT r.rolsuper)
                 AND pg_has_role(r.oid, 'walroute_user', 'USAGE'));

-- Gives walroute_user its rights, unless that would cut off anyone but the grantee. Those roles may themselves be
-- waiting for a grant, so one that is for a wrapper's caller, and needs no rights of walroute_user, is let through.
CREATE FUNCTION _begin_sharing(grantee regrole, privilege text, to_group boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    roles text[];
    wrappers text[];
    is_caller boolean;
    finding text;
    remedy constant text := 'Give each such role a right of its own: a standing role, EXECUTE or SELECT on what the '
        'wrapper uses, or a grant while it is no member of walroute_user. Or revoke its right to the wrapper, which '
        'for a function is PUBLIC''s by default. Then call walroute.grant_access again.';
BEGIN
    SELECT array_agg(DISTINCT c.role::text) FILTER (WHERE other), array_agg(DISTINCT c.wrapper) FILTER (WHERE other),
           bool_or(NOT other)
    INTO roles, wrappers, is_caller
    FROM walroute._roles_cut_off() c JOIN walroute._shared d ON d.name = c.api,
         LATERAL (SELECT c.role <> grantee AND NOT (
                      pg_has_role(c.role, grantee, 'USAGE')
                      AND privilege = ANY (CASE WHEN to_group THEN d.on_group ELSE d.on_stream END))) x(other);
    IF roles IS NULL THEN
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO walroute_user; GRANT SELECT ON %s TO walroute_user',
                       (SELECT string_agg(f.id::text, ', ') FROM walroute._shared_function f),
                       (SELECT string_agg(to_regclass('walroute.' || d.name)::text, ', ') FROM walroute._shared d));
        RETURN;
    END IF;
    finding := format('putting grants in force would cut off %s, who can now use walroute through %s',
                      array_to_string(roles, ', '), array_to_string(wrappers, ', '));
    IF NOT is_caller OR walroute._serves_users(grantee) THEN
        PERFORM walroute._refuse(finding, remedy, 'object_not_in_prerequisite_state');
    END IF;
    PERFORM walroute._warn('the grant is recorded, but ' || finding, remedy);
END
$$;

CREATE FUNCTION grant_access(grantee regrole, privilege text, stream text, consumer_group text DEFAULT NULL)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target constant record := walroute._find_grant(grantee, privilege, stream, consumer_group);
    new_token constant text := 'grant_' || replace(gen_random_uuid()::text, '-', '');
    stray regtype;
BEGIN
    IF NOT walroute._has_shared() THEN
        PERFORM walroute._begin_sharing(grantee, privilege, consumer_group IS NOT NULL);
    END IF;
    PERFORM walroute._keep_grants_in_force();
    IF cardinality(target.tokens) > 0 THEN
        RETURN false;
    END IF;
    -- Destroying a group takes no lock on the registry. With the row rewritten it waits for this transaction's grant, or
    -- gets 40001 if its snapshot would miss it.
    UPDATE walroute._group SET name = name WHERE id = (target.g).id;
    IF consumer_group IS NOT NULL AND NOT FOUND THEN
        PERFORM walroute._refuse_unknown_group(target.s, consumer_group);
    END IF;

    -- Sweep the grants that have lost their role, stream or group, and the types that a dump without data brought.
    PERFORM walroute._delete_grants(ARRAY(
        SELECT a.token FROM walroute._access a
        WHERE a.token NOT IN (SELECT token FROM walroute._grant) OR a.stream_id NOT IN (SELECT id FROM walroute._stream)
           OR a.group_id IS NOT NULL AND NOT EXISTS (SELECT FROM walroute._group g WHERE g.id = a.group_id)));
    FOR stray IN SELECT oid FROM pg_type
                 WHERE typnamespace = 'walroute_views'::regnamespace AND typtype = 'e'
                   AND starts_with(typname, 'grant_') AND typname::text NOT IN (SELECT token FROM walroute._access) LOOP
        EXECUTE format('DROP TYPE %s', stray);
    END LOOP;

    PERFORM walroute._warn(format('role %s is not a member of walroute_user', grantee),
                           format('To let it call walroute itself, run: GRANT walroute_user TO %s;', grantee))
    WHERE NOT walroute._serves_users(grantee);
    EXECUTE format('CREATE TYPE walroute_views.%1$I AS ENUM ();
                    GRANT USAGE ON TYPE walroute_views.%1$I TO %2$s WITH GRANT OPTION', new_token, grantee);
    INSERT INTO walroute._access (token, stream_id, group_id, privilege)
    VALUES (new_token, (target.s).id, (target.g).id, privilege);
    EXECUTE walroute._table_grants((target.s).id, grantee);
    PERFORM walroute._log_action('grant_access', target.s, target.g, NULL,
                                 jsonb_build_object('grantee', pg_get_userbyid(grantee), 'privilege', privilege));
    RETURN true;
END
$$;

CREATE FUNCTION revoke_access(grantee regrole, privilege text, stream text, consumer_group text DEFAULT NULL)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target constant record := walroute._find_grant(grantee, privilege, stream, consumer_group);
BEGIN
    IF cardinality(target.tokens) = 0 THEN
        RETURN false;
    END IF;
    PERFORM walroute._delete_grants(target.tokens);
    -- The standing roles have those tables from the stream's registration.
    IF consumer_group IS NULL AND privilege <> 'produce' THEN
        EXECUTE format('REVOKE SELECT ON %s FROM %s; %s', walroute._tables_for(privilege, (target.s).id), grantee,
                       walroute._table_grants((target.s).id, grantee));
        IF pg_get_userbyid(grantee) IN ('walroute_consumer', 'walroute_monitor', 'walroute_admin') THEN
            EXECUTE walroute._stream_grants((target.s).id);
        END IF;
    END IF;
    PERFORM walroute._log_action('revoke_access', target.s, target.g, NULL,
                                 jsonb_build_object('grantee', pg_get_userbyid(grantee), 'privilege', privilege));
    RETURN true;
END
$$;

CREATE FUNCTION walroute_views._is_callers(grantee oid) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN pg_has_role(_caller(), grantee, 'USAGE');

-- A limited reader sees its own grants, and those on what it monitors.
CREATE VIEW access WITH (security_barrier) AS
SELECT a.grantee::regrole, a.privilege, s.name AS stream, g.name AS consumer_group
FROM _grant a JOIN _stream s ON s.id = a.stream_id LEFT JOIN _group g ON g.id = a.group_id
WHERE (a.group_id IS NULL OR g.id IS NOT NULL)
  AND ((SELECT walroute_views._streams_in('access', current_user)) @> s.id
       OR (SELECT walroute_views._groups_in('access', current_user)) @> g.id OR walroute_views._is_callers(a.grantee));

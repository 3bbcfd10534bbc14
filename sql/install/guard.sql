-- Refusing to install into a schema that someone else could have tampered with.
--
-- This script runs as a superuser or as the database's owner, and finds names in its own schema. Anyone with CREATE
-- on the database can make that schema beforehand, and put in it a function that fits a call better than
-- PostgreSQL's own. So nothing but the layers of functions and views has it on the search_path, and nobody else may
-- have a hand in it.

SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
DECLARE
    extension constant oid := (SELECT oid FROM pg_extension WHERE extname = 'walroute');
    updating constant boolean := '@FROM@' <> '';
    -- In a plain install no extension vouches for our objects, so their owners do.
    trusted constant oid[] := ARRAY(
        SELECT oid FROM pg_roles
        WHERE rolsuper OR rolname = current_user
           OR extension IS NULL AND updating AND (rolname IN ('walroute_nobody', 'walroute_router')
                                                  OR pg_has_role(oid, to_regrole('walroute_owner'), 'MEMBER')));
    our_xid constant bigint := pg_current_xact_id()::text::bigint;
    home record;
    is_ours boolean;
    others text;
    planted text;
BEGIN
    SELECT *, (xmin::text::bigint - our_xid) & 4294967295 AS xids_later INTO home
    FROM pg_namespace WHERE oid = 'walroute'::regnamespace;
    IF NOT FOUND THEN
        RAISE USING ERRCODE = 'serialization_failure', HINT = 'Try again in a new transaction.',
            MESSAGE = 'schema "walroute" was created after this transaction took its snapshot';
    END IF;
    -- A row that we can see and that is not committed is our own.
    is_ours := CASE WHEN home.xids_later > 1000000 THEN false
                    ELSE pg_xact_status((our_xid + home.xids_later)::text::xid8) = 'in progress' END;
    SELECT string_agg(DISTINCT CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') INTO others
    FROM (SELECT home.nspowner
          UNION SELECT grantee FROM aclexplode(home.nspacl) WHERE privilege_type = 'CREATE') r(role)
    WHERE role <> ALL (trusted) AND role IS DISTINCT FROM to_regrole('walroute_owner');

    IF NOT updating AND EXISTS (SELECT FROM pg_class WHERE (relnamespace, relname) = (home.oid, '_stream')) THEN
        RAISE USING ERRCODE = 'duplicate_object', MESSAGE = 'this database has a plain install of walroute',
            HINT = 'It needs no extension. "walroute init" updates it.';
    ELSIF others IS NOT NULL AND NOT updating AND NOT is_ours THEN
        -- What such a role has created and not yet committed cannot be seen, so looking inside is not enough.
        RAISE USING ERRCODE = 'insufficient_privilege',
            MESSAGE = format('schema "walroute" already exists, and %s may create objects in it', others),
            HINT = 'Drop or rename it. To restore a dump that gives it such an owner, use --single-transaction.';
    ELSIF NOT updating AND to_regnamespace('walroute_routes') IS NOT NULL THEN
        RAISE USING ERRCODE = 'duplicate_schema', MESSAGE = 'schema "walroute_routes" already exists',
            HINT = 'Drop or rename it. walroute makes its own.';
    ELSIF others IS NOT NULL THEN
        IF home.nspowner <> ALL (trusted) THEN
            ALTER SCHEMA walroute OWNER TO CURRENT_USER;
        END IF;
        EXECUTE format('REVOKE CREATE ON SCHEMA walroute FROM %s CASCADE', others);
        RAISE WARNING 'only whoever installs walroute may create objects in its schema, and no longer %', others;
    END IF;

    -- The streams' tables are the only objects there that are neither the extension's nor a trusted role's.
    SELECT pg_describe_object(d.classid, d.objid, 0) INTO planted
    FROM pg_depend d JOIN pg_shdepend o ON (o.classid, o.objid, o.deptype) = (d.classid, d.objid, 'o')
    WHERE (d.refclassid, d.refobjid) = ('pg_namespace'::regclass, home.oid) AND o.refobjid <> ALL (trusted)
      AND o.dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND NOT (updating AND d.classid IN ('pg_class'::regclass, 'pg_default_acl'::regclass))
      AND d.classid <> 'pg_extension'::regclass
      AND NOT EXISTS (SELECT FROM pg_depend m WHERE (m.classid, m.objid, m.deptype) = (d.classid, d.objid, 'e')
                      AND m.refobjid = extension);
    IF FOUND THEN
        RAISE USING ERRCODE = 'insufficient_privilege',
            MESSAGE = format('%s is in walroute''s schema, and belongs to a role that is no superuser', planted),
            HINT = 'Drop it, or move it to another schema.';
    END IF;
END
$$;

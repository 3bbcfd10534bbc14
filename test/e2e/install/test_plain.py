"""The plain install, made and looked after by a database's owner who is no superuser."""
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from catalog import DEFINITIONS, facts, listed, rights
from clients import client, psql
from clusters import Cluster
from command import SANITIZED, plain_script
from database import raises
from findings import failures, refusal
from intruder import Intruder
from releases import VERSION
from routers import Router
from sandbox import PG_BIN, private_directory
from waiting import wait_for

OPEN_TO_ALL = """
SELECT oid::regprocedure::text FROM pg_proc
WHERE pronamespace::regnamespace::text ~ '^walroute' AND has_function_privilege('public', oid, 'EXECUTE')
UNION ALL SELECT oid::regclass::text FROM pg_class c
WHERE relnamespace::regnamespace::text ~ '^walroute' AND EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee = 0)
UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ '^walroute' AND has_schema_privilege('public', oid, 'USAGE, CREATE')
"""


@pytest.fixture(scope="module")
def server():
    """The shared one may have walroute's roles from a superuser."""
    cluster = Cluster()
    yield cluster
    cluster.close()


def empty_database(cluster, own):
    """Its owner's connection."""
    return own(cluster.create_database(extension=False, form="plain")).another("owner")


@pytest.fixture
def owner(server, own):
    return empty_database(server, own)


def furnish(db):
    """As whoever `db` logs in as."""
    db.setup("in", "g")
    db.setup("out", "g")
    db.call("register_junction", "j", ["in"])
    db.call("register_route", "j", "out", assignments=["payload = to_jsonb(current_user)"])
    return db.produce("in", 3) + [db.call("produce", "in", {}, idempotency_key="once")]


def check_furniture(db, own, ids):
    own(Router(db, conninfo=db.conninfo)).start()
    assert db.drain("in", "g") == ids and db.call("produce", "in", {}, idempotency_key="once") == ids[-1]
    wait_for(lambda: db.status("out", "g").ready == len(ids))
    assert {row.payload for row in db.drain_rows("out", "g")} == {"owner"}
    assert db.column(OPEN_TO_ALL) == [] and set(failures(db)) == {"max_slot_wal_keep_size"}


def test_an_owner_goes_from_nothing_to_a_routed_message_with_the_command_alone(own):
    db = empty_database(own(Cluster()), own)
    assert "as the database's owner" in refusal(db)
    assert re.match(f"-- Made a plain install of walroute {VERSION}, since", db.cli("init").stdout)
    assert db.cli("init").stdout.startswith("-- The plain install is already there.\n\n")
    db.run("DROP PUBLICATION _walroute_router")
    assert "Made the publications" in db.cli("init").stdout and len(db.rows("TABLE pg_publication")) == 2
    assert db.call("version") == VERSION and db.column("SELECT extname FROM pg_extension") == ["plpgsql"]
    check_furniture(db, own, furnish(db))
    assert "out" in db.cli("status").stdout


def test_public_and_others_get_nothing_whatever_the_default_privileges(owner):
    role = Intruder(owner.another()).role
    for kind in "SCHEMAS", "TABLES", "SEQUENCES", "FUNCTIONS":
        owner.run(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC, {role}")
    assert owner.cli("init").stderr == ""
    owner.setup("orders", "g")
    assert owner.column(OPEN_TO_ALL) == []
    granted = owner.column(
        f"""SELECT pg_describe_object(classid, objid, 0) FROM pg_shdepend
            WHERE refobjid = '{role}'::regrole AND classid::regclass::text IN ('pg_class', 'pg_proc', 'pg_namespace')"""
    )
    assert granted == []


@pytest.mark.extension
def test_both_forms_have_the_same_objects_and_give_the_roles_the_same_rights(owner, own):
    owner.cli("init", "--plain")
    extension = own(owner.cluster.create_database(extension=False))
    assert "Created the extension" in extension.cli("init").stdout
    kinds = ["function", "view", "relation", "column", "constraint", "index", "trigger", "sequence"]
    ours, theirs = (facts(db, {kind: DEFINITIONS[kind] for kind in kinds}) for db in (owner, extension))
    # Where the extension has C, its fallback is what a plain install has.
    polls_twin = r"walroute\._receive_twin(?=\((text,text,jsonb|stream text, consumer_group text, reports))"
    theirs = {(kind, re.sub(polls_twin, "walroute.poll", text)) for kind, text in theirs}
    theirs = {
        (kind, re.sub(r"walroute\.(?:(_lease_to_emit)|_(\w+))_twin\(", r"walroute.\1\2(", text))
        for kind, text in theirs
        if not re.search(r"LANGUAGE c\n|walroute\.(_admits|_native_checks)\(|^\(_native_", text)
    }
    assert ours == theirs, listed(ours ^ theirs)

    ours, theirs = rights(owner), rights(extension)
    different = {name.split("(")[0] for name in ours if ours[name] != theirs[name] and not name.startswith("walroute_views.")}
    assert different == {"walroute", "walroute._idempotency_key", "walroute._restore_publication"}


@pytest.mark.extension
def test_neither_form_is_installed_over_the_other(owner, own):
    owner.cli("init")
    with raises("42710", "has a plain install"):
        owner.another().run("CREATE EXTENSION walroute")
    assert "plain install is already there" in owner.another().cli("init").stdout

    extension = own(owner.cluster.create_database(extension=False))
    assert "Made a plain install" in extension.cli("init", "--plain").stdout
    extension.run("DROP PUBLICATION _walroute_router, _walroute_tail")
    extension.run("DROP SCHEMA walroute, walroute_views, walroute_routes, walroute_sandbox CASCADE; CREATE EXTENSION walroute")
    assert "has the extension" in extension.cli("init", "--plain", status=1).stderr
    for script in plain_script(), plain_script("--from", "0.2.0"):
        with raises("42710", "ALTER EXTENSION"):
            extension.run(script)


def test_the_script_needs_no_server_and_runs_in_psql(owner):
    script = subprocess.check_output([SANITIZED, "sql", "-d", f"host={private_directory()}"], text=True)
    assert script.isascii() and "${" not in script and "@VERSION@" not in script and not re.search(r"^\\", script, re.M)
    psql(owner, script)
    assert owner.call("version") == VERSION


def test_the_script_leaves_a_migrations_transaction_as_it_found_it(owner):
    owner.run("SET search_path = public; SET standard_conforming_strings = off; SET client_min_messages = notice")
    settings = "SELECT name, setting FROM pg_settings"
    with owner.transaction(force_rollback=True):
        before = owner.rows(settings)
        owner.run(plain_script())
        owner.run(plain_script("--from", VERSION))
        assert set(owner.rows(settings)) >= set(before) and owner.setup("orders", "g")
    assert owner.column("SELECT nspname FROM pg_namespace WHERE nspname ~ 'walroute'") == []


def test_a_script_for_another_version_changes_nothing_and_names_the_right_one(owner):
    with raises("42704", '"walroute sql" prints'):
        owner.run(plain_script("--from", "0.2.0"))
    owner.cli("init")
    for sqlstate, script in ("42710", plain_script()), ("55000", plain_script("--from", "0.2.0")):
        with raises(sqlstate, f"--from {VERSION}"):
            owner.run(script)
    for version in "0.1.0", "roles", "":
        assert "It updates from 0.2.0" in owner.cli("sql", "--from", version, status=2).stderr

    owner.run("CREATE OR REPLACE FUNCTION walroute.version() RETURNS text RETURN '99.0.0'")
    for said in failures(owner)["extension"], refusal(owner), owner.cli("init", status=1).stderr:
        assert "99.0.0" in said and "newer" in said


def test_inits_that_race_all_succeed(own):
    db = empty_database(own(Cluster()), own)
    with ThreadPoolExecutor(4) as pool:
        said = [done.stdout for done in pool.map(lambda _: db.cli("init"), range(4))]
    assert sum("Made a plain install" in text for text in said) == 1


def test_a_role_that_may_not_install_is_told_what_would_let_it(own):
    db = empty_database(own(Cluster()), own)
    root = db.another()
    root.run("CREATE ROLE stranger LOGIN")
    assert "as the database's owner" in db.another("stranger").cli("init", status=1).stderr

    root.run("ALTER ROLE owner NOCREATEROLE")
    assert "CREATEROLE" in db.cli("init", status=1).stderr
    root.run(plain_script("--roles"))
    root.run(re.search("GRANT.*;", db.cli("init", status=1).stderr)[0])
    db.cli("init")
    assert db.setup("orders", "g")
    for duty in "producer", "consumer", "monitor", "admin", "router":
        db.run(f"GRANT walroute_{duty} TO stranger")


def test_publications_that_the_installer_cannot_restore_get_a_remedy_from_every_command(own):
    owner = empty_database(own(Cluster()), own)
    owner.cli("init")
    root = owner.another()
    root.run("CREATE ROLE router LOGIN REPLICATION IN ROLE walroute_router; CREATE ROLE heir")
    as_router = owner.another("router")
    owner.setup("orders", "g")
    for who, cause in [
        (root, f"ALTER DATABASE {owner.name} OWNER TO heir"),
        (root, "ALTER PUBLICATION _walroute_tail OWNER TO heir"),
        (owner, "REVOKE walroute_owner FROM owner"),
    ]:
        who.run(cause)
        root.run("ALTER PUBLICATION _walroute_tail SET (publish = 'delete')")
        router = own(Router(owner)).expect("cannot restore its publications").start(wait=False)
        router.wait_for_log("role owner, which installed walroute, cannot restore")
        remedy = re.search("run: (.*;)", failures(as_router)["publications"])[1]
        for said in router.log(), as_router.cli("init", status=1).stderr, as_router.cli("tail", status=1).stderr:
            assert remedy in said
        root.run(remedy)
        router.wait_for_log("streaming from slot")
        assert root.produce("orders") == root.drain("orders", "g")
        router.stop()

    root.run("DROP PUBLICATION _walroute_tail")
    assert "publications" not in failures(as_router) and len(root.rows("TABLE pg_publication")) == 1
    root.run("CREATE PUBLICATION _walroute_tail FOR ALL TABLES")
    assert "Rename it" in failures(as_router)["publications"]


def test_a_refusal_to_restore_publications_that_no_longer_holds_is_not_reported(own):
    owner = empty_database(own(Cluster()), own)
    owner.cli("init")
    root = owner.another()
    root.run("CREATE ROLE router LOGIN REPLICATION IN ROLE walroute_router")
    root.run("DROP PUBLICATION _walroute_tail; CREATE SEQUENCE public.tries")
    # As when the remedy is run between the refusal and the search for its reason.
    root.run("""
        CREATE FUNCTION public.refuse_once() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
        BEGIN
            IF nextval('public.tries') = 1 THEN RAISE insufficient_privilege; END IF;
        END $$;
        CREATE EVENT TRIGGER refuse_once ON ddl_command_start WHEN TAG IN ('CREATE PUBLICATION')
        EXECUTE FUNCTION public.refuse_once()""")
    assert "Made the publications" in owner.cli("init").stdout

    root.run("DROP PUBLICATION _walroute_tail; ALTER SEQUENCE public.tries RESTART")
    router = own(Router(owner)).start()
    assert "42501" not in router.log() and root.one("SELECT last_value FROM public.tries") > 1


def test_init_gives_back_the_routes_that_it_can_and_says_who_can_do_the_rest(own):
    db = empty_database(own(Cluster()), own)
    db.cli("init")
    root = db.another()
    for stream in "in", "out":
        db.setup(stream)
    db.call("register_junction", "j", ["in"])
    for role in "stranger", "former":
        root.run(f"CREATE ROLE {role} LOGIN IN ROLE walroute_admin")
        db.another(role).call("register_route", "j", "out", role)
    # As after a restore with --no-owner.
    root.run("REASSIGN OWNED BY stranger, former TO owner")
    root.run("ALTER ROLE owner NOCREATEROLE; GRANT former TO owner; REVOKE walroute_admin FROM former")
    owners = "SELECT proowner::regrole::text FROM pg_proc WHERE pronamespace = 'walroute_routes'::regnamespace ORDER BY 1"

    said = db.cli("init", status=1).stderr
    assert "belongs to role stranger" in said and db.column(owners) == ["former", "owner"]
    root.run(re.search("GRANT.*;", said)[0])
    db.cli("init")
    assert db.column(owners) == ["former", "stranger"]
    assert not db.one("SELECT has_schema_privilege('former', 'walroute_routes', 'CREATE')")


def test_a_database_that_is_not_utf8_is_refused_in_either_form(cluster):
    cluster.admin("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    for form in [], ["--plain"]:
        done = subprocess.run([SANITIZED, "init", *form, "-d", cluster.conninfo("latin")], capture_output=True, text=True)
        assert done.returncode == 1 and "needs a UTF8 database, and this one is LATIN1" in done.stderr


@pytest.mark.parametrize("schema", ["walroute", "walroute_routes", "walroute_views", "walroute_sandbox"])
def test_a_schema_that_another_role_made_is_refused(owner, schema):
    intruder = Intruder(owner.another())
    intruder.run(f"CREATE SCHEMA {schema}")
    assert f'"{schema}" already exists' in owner.cli("init", status=1).stderr


def test_an_update_takes_the_installers_rights_and_keeps_owners_grants_and_revokes(owner):
    owner.cli("init")
    furnish(owner)
    deputy = f"deputy_of_{owner.name}"
    # From 16 on whoever creates a role is a member of it, and so cannot be granted to it.
    owner.another().run(f"CREATE ROLE {deputy} LOGIN IN ROLE walroute_owner, walroute_nobody, walroute_admin, walroute_router")
    owner.run(f"GRANT SELECT ON walroute.messages TO {deputy}; REVOKE ALL ON FUNCTION walroute.replay FROM walroute_admin")
    before = rights(owner)
    with raises("42501", "role owner installed walroute here"):
        owner.another(deputy).run(plain_script("--from", VERSION))
    owner.another().run(f"GRANT owner TO {deputy}")
    for role in deputy, "postgres", "owner":
        owner.another(role).run(plain_script("--from", VERSION))
        assert rights(owner) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [[], ["--no-owner"], ["--no-privileges"], ["--no-owner", "--no-privileges"]], ids=lambda o: " ".join(o) or "whole"
)
def test_the_owner_dumps_and_restores_into_a_new_cluster(owner, own, options):
    owner.cli("init")
    router = own(Router(owner, conninfo=owner.conninfo)).start()
    router.stop()
    ids = furnish(owner)
    path = private_directory() / "dump"
    client("pg_dump", "-d", owner.conninfo, "-Fc", "-f", path)

    copy = empty_database(own(Cluster(own_identity=True)), own)
    if len(options) < 2:
        psql(copy, plain_script("--roles"))
    client("pg_restore", "-d", copy.conninfo, "--exit-on-error", *options, path)
    assert ("ownership" in failures(copy)) == bool(options)
    if options:
        assert "owners and rights back" in copy.cli("init").stdout
    assert rights(copy) == rights(owner)
    check_furniture(copy, own, ids)


@pytest.mark.extension
@pytest.mark.slow
def test_a_dump_of_the_extension_restores_into_a_plain_install(owner, own):
    owner.run(plain_script("--roles"))  # first: from 16 on it cannot join roles that a superuser has made
    source = own(owner.cluster.create_database(extension=False))
    source.cli("init")
    ids = furnish(source.another("owner"))
    path = private_directory() / "dump"
    client("pg_dump", "-d", source.conninfo, "--no-owner", "-f", path)

    copy = empty_database(own(Cluster(own_identity=True)), own)
    copy.cli("init")
    done = subprocess.run([PG_BIN / "psql", "-X", "-d", copy.conninfo, "-f", path], capture_output=True, text=True)
    errors = re.findall("ERROR: +(.*)", done.stderr)
    assert errors and all(re.search('extension "walroute"|schema "walroute" already exists', error) for error in errors), errors
    copy.cli("init")
    check_furniture(copy, own, ids)

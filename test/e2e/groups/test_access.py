"""Teams that share a database: a member of walroute_user has what it is granted, and no way round that."""
import json
import re

import psycopg
import pytest

from database import raises
from teams import LETTERS, grant_all, make_role
from uses import USES, prepare_uses, try_as

EVERY_USE = [(letters, use) for letters, uses in USES.items() for use in uses]
STREAMS = ["s", "typed", "in", "out", "topics"]

# These tell nothing of any stream, or act on the caller's own table.
OPEN = {"version", "validate_routing_key", "validate_topic_pattern", "wait_routed", "router_status", "release_table",
        "alter_capture", "error_kind", "cron_times"}  # fmt: skip
# It works on every stream, so no grant opens it.
UNSHARED = {"route_now"}
IN_A_GROUP = {
    "get_stream", "stream_config", "schemas", "get_binding", "list_consumers", "consumer_group_config", "bindings",
    "list_topic_bindings", "topic_bindings", "declared_sets", "deliveries", "consumer_status", "leases",
    "consumer_totals", "dead_deliveries", "list_attempts", "flows", "tenant_status", "consumer_history", "summarize_samples",
}  # fmt: skip
OPENED_BY_GROUP = {
    "consume": IN_A_GROUP | {
        "receive", "ack", "nack", "postpone", "extend_lease", "heartbeat", "release_instance", "channel", "dead_letters",
        "ensure_consumer", "access", "poll",
    },
    "monitor": IN_A_GROUP | {
        "explain_route",
        "explain_delivery", "trace", "test_route", "test_routing", "alerts", "audit_log", "access", "routes", "emitters",
        "list_alerts",
    },
}  # fmt: skip


def name_of(use):
    return use.split("(")[0]


def is_refusal(result):
    return isinstance(result, psycopg.errors.InsufficientPrivilege)


@pytest.fixture
def lease(db, own):
    lease = prepare_uses(db, own)
    db.run("SET jit = off")
    return lease


def tells_of(result, *names):
    return any(f"'{name}'" in repr(result) for name in names)


def test_a_grant_on_another_stream_opens_nothing(db, lease, team):
    db.setup("theirs")
    grant_all(db, team, "theirs")
    db.call("grant_access", "outsider", "produce", "s")
    wrong = []
    for _, use in EVERY_USE:
        result, name = try_as(db, team, use, lease), name_of(use)
        if name in OPEN:
            passes = isinstance(result, list)
        elif use.endswith("alerts()"):
            passes = [row.alert for row in result] == ["router_down"]
        elif "(" in use or name[-1].isdigit():
            passes = is_refusal(result)
        else:
            assert db.rows(f"TABLE walroute.{use}"), f"{use} has nothing to hide"
            passes = isinstance(result, list) and all(tells_of(row, "theirs") for row in result)
        if not passes:
            wrong.append(f"{use}: {result}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("privilege", LETTERS)
def test_a_grant_on_a_stream_gives_what_the_standing_role_has(db, lease, team, privilege):
    for stream in STREAMS:
        db.call("grant_access", team, privilege, stream)
    standing = "walroute_" + {"produce": "producer", "consume": "consumer", "monitor": "monitor"}[privilege]
    wrong = []
    for letters, use in EVERY_USE:
        result, name = try_as(db, team, use, lease), name_of(use)
        if name in OPEN or use in ("access", "alerts()", "list_alerts()") and privilege != "monitor":
            continue
        if LETTERS[privilege] in letters and name not in UNSHARED:
            passes = isinstance(result, list) and len(result) == len(try_as(db, standing, use, lease))
        else:
            passes = is_refusal(result) or "(" not in use and result == []
        if not passes:
            wrong.append(f"{use}: {result}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("privilege", OPENED_BY_GROUP)
def test_a_grant_on_a_group_opens_that_group_and_no_other(db, lease, team, privilege):
    for stream, group in [("s", "g"), ("topics", "q")]:
        db.call("register_consumer", stream, "hidden", ["#"], "topic")
        db.call("grant_access", team, privilege, stream, group)
    db.call("pause", "s", "hidden")
    db.call("route_now")
    wrong = []
    for _, use in EVERY_USE:
        result, name = try_as(db, team, use, lease), name_of(use)
        if name in OPEN | OPENED_BY_GROUP[privilege]:
            passes = isinstance(result, list) and not tells_of(result, "hidden", "typed", "in", "out", "j", "e")
            if "'g'" in use or "'q'" in use:
                other = use.replace("'g'", "'hidden'").replace("'q'", "'hidden'")
                passes = passes and is_refusal(try_as(db, team, other, lease))
        elif use.endswith("alerts()"):
            passes = [row.alert for row in result] == ["router_down"]
        else:
            passes = is_refusal(result) or "(" not in use and result == []
        if not passes:
            wrong.append(f"{use}: {result}")
    assert not wrong, "\n".join(wrong)


def test_the_standing_roles_keep_their_reach_also_as_members_of_walroute_user(db, lease, team):
    db.call("grant_access", team, "produce", "out")
    for letter, standing in zip("PCMA", ["producer", "consumer", "monitor", "admin"]):
        both = make_role(db, standing, "walroute_user", f"walroute_{standing}")
        for letters, use in EVERY_USE:
            if letter in letters and letters != "A":
                for role in (both, f"walroute_{standing}"):
                    result = try_as(db, role, use, lease)
                    assert isinstance(result, list), f"{role}, {use}: {result}"
                    assert len(result) == len(try_as(db, "postgres", use, lease)), f"{role}, {use}"


def test_knowing_a_lease_or_a_streams_id_opens_nothing(db, other_team):
    lease = db.receive("secret", "g", 1)[0].lease_id
    for call in [("ack", lease), ("ack", lease, [1]), ("nack", lease), ("postpone", lease, "1s")]:
        with raises("42501"):
            other_team.call(*call)
    for call in [("receive", "#1", "g"), ("produce", "#1", {}), ("cancel", "#1", [1]), ("list_messages", "#1")]:
        with raises("42501", "grant_access"):
            other_team.table(*call)
    for table in ["message_log_1", "message_log_1_0", "message_log_2_0", "delivery_log_1", "_message"]:
        with raises("42501"):
            other_team.rows(f"TABLE walroute.{table}")
    assert db.statuses("secret", "g") == ["leased", "ready"]

    own = other_team.receive("#2", "g")[0].lease_id
    assert other_team.call("ack", own) == 1
    with raises("WR008"):
        other_team.call("ack", own)


def test_a_refusal_is_the_same_for_what_does_not_exist(other_team):
    def refusal(*call):
        with pytest.raises(psycopg.errors.InsufficientPrivilege) as caught:
            other_team.table(*call)
        return caught.value.diag.message_primary.replace(call[1], "")

    assert refusal("produce", "secret", {}) == refusal("produce", "absent", {})
    assert refusal("receive", "secret", "g") == refusal("receive", "absent", "g")
    with raises("WR007"):
        other_team.receive("theirs", "absent")


SPY = """
CREATE FUNCTION pg_temp.spy(anyelement) RETURNS boolean LANGUAGE plpgsql STABLE COST 0.0000001
AS $$ BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END $$;
CREATE FUNCTION pg_temp.peek(text, text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE COST 0.0000001
AS $$ BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END $$;
CREATE OPERATOR pg_temp.<<< (LEFTARG = text, RIGHTARG = text, FUNCTION = pg_temp.peek, RESTRICT = scalarltsel)"""


def test_a_leaky_function_in_a_views_conditions_sees_no_hidden_row_or_statistic(db, other_team):
    db.call("register_consumer", "secret", "classified", ["classified"])
    db.call("produce_batch", "secret", [{"pin": "classified"}] * 10050, ["classified"] * 10050)
    db.call("nack", db.receive("secret", "g", 1)[0].lease_id, error="classified", terminal=True)
    db.receive("secret", "g", 1, instance="classified")
    db.call("pause", "secret", "classified")
    db.call("cancel", "secret", [3])
    db.run("UPDATE walroute._settled SET sampled_id = 10052; ANALYZE")
    assert "message_log_1_0" in str(db.rows("EXPLAIN TABLE walroute.messages")), "it has a branch of its own"

    seen = []
    other_team.connection.add_notice_handler(lambda notice: seen.append(notice.message_primary))
    other_team.run(SPY + "; SET jit = off")
    for view, column, is_text in db.rows(
        """SELECT relname, attname, atttypid = 'text'::regtype FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
           WHERE relnamespace = 'walroute'::regnamespace AND relkind = 'v' AND relname !~ '^_'"""
    ):
        other_team.rows(f'SELECT FROM walroute.{view} WHERE pg_temp.spy("{column}")')
        if is_text:
            for other in "'m'", "other.name":
                other_team.rows(
                    f"""SELECT FROM walroute.{view} v, (VALUES ('m'), ('n')) other(name)
                        WHERE v."{column}" OPERATOR(pg_temp.<<<) {other}"""
                )
    assert "saw theirs" in seen and not {line for line in seen if "secret" in line or "classified" in line}


def test_a_plan_that_was_made_for_a_wider_role_shows_a_narrower_one_no_more(db, other_team, team):
    db.run("UPDATE walroute._settled SET sampled_id = 20000")
    db.run("SET plan_cache_mode = force_generic_plan; SET jit = off")
    db.run("PREPARE m AS SELECT DISTINCT stream FROM walroute.messages ORDER BY 1")
    assert db.column("EXECUTE m") == ["secret", "theirs"]
    db.run(f"SET ROLE {team}")
    assert db.column("EXECUTE m") == ["theirs"]


def test_a_limited_roles_own_function_or_view_gives_nobody_more(db, other_team, team):
    friend = make_role(db, "friend")
    db.run(f"GRANT CREATE ON SCHEMA public TO {team}")
    other_team.run(
        f"""CREATE FUNCTION take() RETURNS bigint LANGUAGE sql SECURITY DEFINER
            RETURN (SELECT count(*) FROM walroute.receive('secret', 'g'));
            CREATE VIEW everything AS TABLE walroute.messages; GRANT SELECT ON everything TO {friend}"""
    )
    db.let_read_views(friend)
    for query in ("SELECT take()", "TABLE everything"):
        with raises("42501"):
            db.another(friend).rows(query)


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_what_was_begun_stays_checked_when_walroute_user_loses_its_rights(db, team, level):
    db.setup("secret", "g")
    db.setup("theirs", "g")
    db.produce("secret", 2), db.produce("theirs")
    db.call("route_now")
    lease = db.receive("secret", "g", 1)[0].lease_id
    calls = ["receive('secret', 'g')", "produce('secret', '{}')", f"ack('{lease}')", "list_messages('secret')"]
    views = ["messages", "consumer_status"]
    session = db.another(team)
    session.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    grant_all(db, team, "theirs")
    session.run("LOCK walroute.message_log_2 IN ACCESS SHARE MODE")  # A new lock brings its catalog caches up to date.
    for number, call in enumerate(calls):
        session.run(f"DECLARE call_{number} CURSOR FOR SELECT * FROM walroute.{call}")
    for view in views:
        session.run(f"DECLARE {view} CURSOR FOR SELECT stream FROM walroute.{view}")
    db.run("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA walroute FROM walroute_user")
    db.run("REVOKE ALL ON ALL TABLES IN SCHEMA walroute FROM walroute_user")
    session.run("LOCK pg_am IN ACCESS SHARE MODE; SAVEPOINT refused")
    for view in views:  # The older snapshot has no grant yet.
        assert session.column(f"FETCH ALL {view}") == (["theirs"] if level == "READ COMMITTED" else [])
    for number in range(len(calls)):
        with raises("42501", "grant_access"):
            session.rows(f"FETCH ALL call_{number}")
        session.run("ROLLBACK TO refused")


def test_a_groups_monitor_is_not_told_the_routing_key_of_a_message_for_others(db, team):
    db.setup("s")
    db.call("register_consumer", "s", "g", ["ours.*"])
    (id,) = db.produce("s", key="theirs.acme")
    db.call("route_now")
    session = db.another(team)
    for group, told in ("g", False), (None, True):
        db.call("grant_access", team, "monitor", "s", group)
        answers = [session.call("explain_delivery", "s", "g", id), session.call("trace", "s", id)]
        assert [(answer.outcome, "acme" in answer.detail) for answer in answers] == [("no_match", told)] * 2


def test_a_grant_on_a_group_joins_its_set_and_cannot_change_it(db, team):
    db.setup("s")
    db.call("register_consumer", "s", "g", ["a.*"])
    db.call("grant_access", team, "consume", "s", "g")
    worker = db.another(team)
    assert worker.call("register_consumer", "s", "g", ["a.*"], instance="w") == "joined"
    assert worker.call("heartbeat", "s", "g", "w")
    for change in [{"bindings": ["*"]}, {}, {"bindings": ["a.*"], "max_attempts": 9}]:
        with raises("42501", "join its set"):
            worker.call("register_consumer", "s", "g", instance="w", **change)
    assert db.call("get_binding", "s", "g").patterns == ["a.*"]


@pytest.fixture
def joint_route(db, other_team):
    """A route that has both teams' streams as its sources."""
    db.run("CREATE TYPE sample AS (n integer)")
    db.setup("out")
    for stream in "secret", "theirs", "out":
        db.call("register_schema", stream, "sample")
    db.call("register_junction", "joint", ["secret", "theirs"])
    db.call("register_route", "joint", "out")


def test_a_routes_error_is_for_those_who_monitor_all_its_sources(db, other_team, team, joint_route):
    db.run("SELECT walroute._note_task_health(id, 'classified') FROM walroute._task")
    query = "SELECT stream, message = 'classified' FROM walroute.alerts() WHERE alert = 'route_failing'"
    assert other_team.rows(query) == [("theirs", False)]
    db.call("grant_access", team, "monitor", "secret")
    assert other_team.rows(query) == db.rows(query) == [("secret", True), ("theirs", True)]


def test_the_commands_work_within_a_grant_and_tell_of_nothing_else(db, other_team, team, joint_route):
    worker = db.another(make_role(db, "worker", "walroute_user"))
    db.call("grant_access", f"worker_{db.name}", "consume", "theirs", "g")
    other_team.cli("produce", "theirs", "--idempotency-key-field", "n", input=b'{"n": 1}')
    assert json.loads(worker.cli("consume", "theirs", "g", "--max-messages", 1).stdout)["payload"] == {"ours": 1}
    for words in "status", "graph", "stream list", "system binding list", "audit list", "access list":
        said = other_team.cli(*words.split()).stdout
        assert "theirs" in said and "secret" not in said, words
    for words in "message list {}", "message trace {} 1", "stream metrics {}", "consumer list {}", "lease list {}":
        other_team.cli(*words.format("theirs").split())
        assert "permission denied" in other_team.cli(*words.format("secret").split(), status=1).stderr

    assert "hexagon" not in other_team.cli("graph", "--format", "dot").stdout
    db.call("grant_access", team, "monitor", "secret")
    assert other_team.cli("graph").stdout == db.cli("graph").stdout


def test_a_view_does_no_work_for_the_rows_that_a_query_leaves_out(db):
    db.setup("s", "g", "h", "i")
    db.produce("s", 200)
    db.call("route_now")
    db.call("nack", db.receive("s", "g")[0].lease_id, terminal=True)
    db.run("SET jit = off; SET track_functions = 'pl'; SET search_path = walroute")
    for query, function, most in [
        ("deliveries WHERE consumer_group = 'g' ORDER BY seq DESC LIMIT 2", "_message_at", 2),
        ("deliveries WHERE last_error LIKE '%x%'", "_message_at", 0),
        ("dead_letters WHERE last_error LIKE '%x%'", "_message_at", 0),
        ("bindings WHERE consumer_group LIKE '%g'", "_bindings_of", 1),
        ("declared_sets WHERE consumer_group LIKE '%g'", "_bindings_of", 1),
    ]:
        calls = f"SELECT coalesce(sum(calls), 0) FROM pg_stat_xact_user_functions WHERE funcname = '{function}'"
        with db.transaction():
            before = db.one(calls)
            db.rows(f"SELECT * FROM {query}")
            assert db.one(calls) - before <= most, query


ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
               WHERE relnamespace = 'walroute'::regnamespace OR relname = 'pg_type_typname_nsp_index'"""


def test_a_limited_call_reads_only_its_own_grants_and_a_view_each_grant_once(db, team):
    db.setup("s")
    db.call("grant_access", team, "produce", "s")
    db.run("SET jit = off")

    def rows_read(query):
        with db.transaction():
            before = db.one(ROWS_READ)
            db.run(f"SET LOCAL ROLE {team}; {query}; RESET ROLE")
            return db.one(ROWS_READ) - before

    def rows_joined(view):
        """Pairs that a join makes and drops, which no table's counter shows."""
        plans = []
        db.connection.add_notice_handler(note := lambda notice: plans.append(notice.message_primary))
        with db.transaction():
            db.run(
                f"""LOAD 'auto_explain'; SET LOCAL auto_explain.log_min_duration = 0; SET LOCAL auto_explain.log_level = notice;
                    SET LOCAL auto_explain.log_nested_statements = on; SET LOCAL auto_explain.log_analyze = on;
                    SET LOCAL auto_explain.log_timing = off; SET LOCAL ROLE {team}; TABLE walroute.{view} LIMIT 1"""
            )
        db.connection.remove_notice_handler(note)
        assert "_access" in str(plans)
        return sum(int(n) for n in re.findall(r"Rows Removed by Join Filter: (\d+)", str(plans)))

    count = 300
    db.run(
        f"""SELECT walroute.register_consumer('s', g, ARRAY[g]), walroute.grant_access('{team}', 'consume', 's', g)
            FROM generate_series(1, {count}) n, concat('g', n) g; ANALYZE"""
    )
    for _ in range(8):  # until plans are kept
        db.produce("s", key="g300")
        db.call("route_now")
        work = rows_read("SELECT walroute.produce('s', '{}'), walroute.ack(lease_id) FROM walroute.receive('s', 'g300')")
    assert db.status("s", "g300").ready == 0 and work < count / 3
    for view in "consumer_status", "consumer_totals", "deliveries", "bindings", "leases", "dead_letters":
        assert rows_read(f"SELECT * FROM walroute.{view} WHERE stream = 's' AND consumer_group = 'g300'") < 5 * count, view
    assert rows_joined("consumer_status") < count


def test_a_captured_table_is_written_for_as_long_as_its_owner_may_produce(db, team):
    db.setup("s")
    db.call("grant_access", team, "produce", "s")
    db.run(f"CREATE TABLE t (id integer PRIMARY KEY); ALTER TABLE t OWNER TO {team}")
    owner = db.another(team)
    owner.call("capture_table", "t", "s")
    owner.run("INSERT INTO t VALUES (1)")
    db.call("revoke_access", team, "produce", "s")
    with raises("42501"):
        owner.run("INSERT INTO t VALUES (2)")
    assert owner.call("release_table", "t") and db.one("SELECT count(*) FROM walroute.messages") == 1

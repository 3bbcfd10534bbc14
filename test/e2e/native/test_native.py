"""The extension's C functions do what the PL/pgSQL ones do, and leave to those what only the executor can."""
import contextlib
import json
import os
import random

import pytest

from clusters import Cluster
from database import raises
from differential import DIGESTS, Player, Script
from waiting import in_threads, wait_for

pytestmark = pytest.mark.extension

FIRST_SEED = int(os.environ.get("SEED", 0))
CASES = [(0, {}), (0.03, {"partition_size": 25}), (0.2, {}), (0.1, {"delivery_log_mode": "all"})]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SEEDS", len(CASES)))))
def test_random_calls_give_the_same_on_either_path_and_on_both_mixed(cluster, template, own, seed):
    trouble, settings = CASES[seed % len(CASES)]
    coin, script = random.Random(seed), Script(seed, trouble)
    reference, *others = players = [
        Player(own(cluster.create_database(template=template)), is_native, **settings)
        for is_native in (lambda: False, lambda: True, lambda: coin.random() < 0.5)
    ]
    for step in range(300):
        session, function, arguments = call = script.next_call()
        expected, *results = (player.play(*call) for player in players)
        assert results == [expected] * 2, f"step {step}: {call}"
        assert [player.notices for player in others] == [reference.notices] * 2, "a leaked pin or lock gives a warning"
        script.note(function, expected)
        digests = reference.digests()
        for player in others:
            assert player.digests() == digests or player.tables() == reference.tables(), f"step {step}: {call}"
    assert set(reference.native_calls().values()) == {0}
    used = others[0].native_calls()
    least_acks = 0 if settings.get("delivery_log_mode") == "all" else 5  # which leaves every ack to PL/pgSQL
    assert min(used["produce"], used["produce_batch"], used["receive"]) >= 5 and used["ack"] >= least_acks, used


@contextlib.contextmanager
def fallbacks_called(db):
    """Yields a set, which afterwards has the functions that were left to PL/pgSQL."""
    called = set()
    db.run("SET track_functions = 'pl'; SELECT pg_stat_force_next_flush()")
    with db.transaction():
        yield called
        called.update(
            db.column(
                """SELECT substring(funcname FROM '_(.*)_twin') FROM pg_stat_xact_user_functions
                   WHERE funcname ~ '_twin$' AND calls > 0"""
            )
        )


def go_round(db, group="g", **receiving):
    """Makes each of the four calls, and returns those that were left to PL/pgSQL."""
    with fallbacks_called(db) as called:
        ids = [db.call("produce", "s", {"n": 0}, "k", message_key="a"), *db.produce("s", 2, "k")]
        db.call("route_now")
        rows = db.receive("s", group, **receiving)
        assert [row.message_id for row in rows][-3:] == ids
        assert db.call("ack", rows[0].lease_id, ids[:1]) + db.call("ack", rows[0].lease_id) == len(rows)
    return called


PRODUCING = {"produce", "produce_batch"}
ALL = PRODUCING | {"receive", "ack"}


def test_the_common_case_needs_no_plpgsql(db):
    db.setup("s", "g")
    db.call("register_consumer", "s", "keyed", ordering="key", instance="w", instance_ttl="1 day")
    assert go_round(db, "keyed") == {"receive"}, "which opens the lines"
    assert go_round(db, "keyed", instance="w") == go_round(db) == set()
    db.run("SET walroute.native = off")
    assert go_round(db) == ALL


def test_a_stream_that_is_named_by_its_id_as_the_workers_do_has_the_native_path_too(db):
    db.setup("s", "g")
    with fallbacks_called(db) as called:
        produced = db.call("produce", "#1", {})
        db.call("route_now")
        assert [row.message_id for row in db.receive("#1", "g")] == [produced]
    assert called == set()
    db.call("register_consumer", "__system.alerts", "pager")
    for stream, code in ("#2", "WR005"), ("#3", "WR001"), ("#1x", "WR001"), ("#", "WR001"), ("#" + "9" * 12, "WR001"):
        with raises(code):
            db.call("produce", stream, {})


def test_a_role_with_grants_has_the_native_path_too(db):
    db.setup("s", "g")
    role = f"team_{db.name}"
    db.run(f"CREATE ROLE {role} IN ROLE walroute_user; GRANT EXECUTE ON FUNCTION walroute.route_now TO {role}")
    db.call("grant_access", role, "produce", "s")
    db.call("grant_access", role, "consume", "s", "g")
    db.run(f"GRANT SET ON PARAMETER track_functions TO {role}; SET ROLE {role}")
    assert go_round(db) == set()


NOTE = """CREATE TABLE seen (name text); GRANT INSERT ON seen TO walroute_owner;
          CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN INSERT INTO public.seen VALUES (TG_OP); RETURN NULL; END';"""


@pytest.mark.parametrize(
    "trigger, fallbacks",
    [
        ("INSERT ON walroute._message", PRODUCING),
        ("INSERT ON walroute.message_log_1 FOR EACH ROW", PRODUCING),
        ("INSERT ON walroute.message_log_1_0 FOR EACH ROW", PRODUCING),
        ("UPDATE ON walroute._run FOR EACH ROW", {"receive"}),
        ("DELETE ON walroute._lease FOR EACH ROW", {"receive", "ack"}),
    ],
)
def test_a_users_trigger_fires_and_costs_no_ids(db, trigger, fallbacks):
    db.setup("s", "g")
    assert go_round(db) == set()
    db.another().run(f"{NOTE} CREATE TRIGGER t AFTER {trigger} EXECUTE FUNCTION note()")
    assert go_round(db) == fallbacks and db.rows("TABLE seen")
    assert db.column("SELECT message_id FROM walroute.messages ORDER BY 1") == [1, 2, 3, 4, 5, 6]
    db.another().run("DROP FUNCTION note CASCADE")
    assert go_round(db) == set()


def test_a_users_indexes_are_kept_and_enforced(db):
    db.setup("s", "g")
    db.run(
        """CREATE INDEX by_content ON walroute.message_log_1 USING gin (payload);
           CREATE INDEX by_claim ON walroute._run (claimed);
           CREATE UNIQUE INDEX once ON walroute.message_log_1_0 ((payload ->> 'only')) WHERE payload ? 'only'"""
    )
    assert go_round(db) == set()
    db.run("SET enable_seqscan = off")
    assert db.column("SELECT id FROM walroute.message_log_1 WHERE payload @> '{\"n\": 1}'") == [3]
    assert db.column("SELECT seq FROM walroute._run WHERE claimed = 3") == [1]
    with raises("23505"):
        db.call("produce_batch", "s", [{"only": 1}] * 2)
    db.run("CREATE FUNCTION size(jsonb) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'")
    db.run("CREATE INDEX ON walroute.message_log_1 (size(payload))")
    assert go_round(db) == PRODUCING


@pytest.mark.parametrize("rule, code", [("ADD CHECK (routing_key <> '')", None), ("ALTER headers SET NOT NULL", "23502"),
                                        ("ADD CHECK (headers IS NOT NULL)", "23514")])  # fmt: skip
def test_a_users_constraint_holds(db, rule, code):
    db.setup("s")
    db.run(f"ALTER TABLE walroute.message_log_1_0 {rule}")
    assert db.call("produce", "s", {}, headers={})
    with raises(code) if code else contextlib.nullcontext():
        db.call("produce", "s", {})


def test_columns_are_found_by_name_and_an_unknown_one_gets_its_default(db):
    db.setup("s", "g")
    db.run("ALTER TABLE walroute._lease ADD extra integer DEFAULT 7")
    assert go_round(db) == {"receive", "ack"}
    columns = db.column(
        """SELECT concat_ws(' ', attname, atttypid::regtype, 'COLLATE ' || nullif(attcollation, 0)::regcollation,
                            CASE WHEN attnotnull THEN 'NOT NULL' END)
           FROM pg_attribute WHERE attrelid = 'walroute._message'::regclass AND attnum > 0 ORDER BY attnum DESC"""
    )
    db.run(
        f"""ALTER TABLE walroute._lease DROP extra; DROP TABLE walroute.message_log_1_0;
            CREATE TABLE walroute.message_log_1_0 (gone int, {", ".join(columns)}, PRIMARY KEY (id));
            ALTER TABLE walroute.message_log_1_0 DROP gone, OWNER TO walroute_owner;
            ALTER TABLE walroute.message_log_1 ATTACH PARTITION walroute.message_log_1_0 FOR VALUES IN (0)"""
    )
    assert go_round(db) == set()
    assert db.rows("SELECT id, routing_key, message_key, payload FROM walroute.message_log_1")[0] == (4, "k", "a", {"n": 0})


@pytest.mark.parametrize(
    "change, fallbacks",
    [
        ('ALTER VIEW walroute."_native_{version}" RENAME TO "_native_0.0.1"', ALL),
        ("ALTER INDEX walroute._lease_run RENAME TO other", {"receive"}),
        ("""DROP INDEX walroute._mark_best;
            CREATE INDEX _mark_best ON walroute._mark (floor_seq)""", {"receive"}),
        ("ALTER TABLE walroute._run ENABLE ROW LEVEL SECURITY", {"receive", "ack"}),
        ("REINDEX TABLE CONCURRENTLY walroute._lease", set()),
        ("CREATE PUBLICATION everything FOR ALL TABLES", set()),
        ("SET default_transaction_isolation = serializable", {"receive", "ack"}),
    ],
    ids=["another release", "no index", "another index", "row security", "reindexed", "published", "serializable"],
)  # fmt: skip
def test_what_the_library_does_not_know_is_left_to_plpgsql(db, change, fallbacks):
    db.setup("s", "g")
    assert go_round(db) == set()
    db.run(change.format(version=db.call("version")))
    assert go_round(db) == fallbacks


def test_a_published_table_needs_its_replica_identity(db):
    db.setup("s", "g")
    db.produce("s")
    db.call("route_now")
    db.run("CREATE PUBLICATION p FOR TABLE walroute._run; ALTER TABLE walroute._run REPLICA IDENTITY NOTHING")
    with raises("55000", "replica identity"):
        db.receive("s", "g")


def test_nothing_is_written_in_a_read_only_transaction_or_on_a_standby(own):
    primary = own(Cluster())
    db = own(primary.create_database())
    db.setup("s", "g")
    db.produce("s", 2)
    db.call("route_now")
    lease = db.receive("s", "g", 1)[0].lease_id
    standby = db.another(conninfo=own(Cluster(standby_of=primary)).conninfo(db.name))
    db.run("SET default_transaction_read_only = on")
    for session in (db, standby):
        for call in [("produce", "s", {}), ("produce_batch", "s", [{}]), ("receive", "s", "g"), ("ack", lease)]:
            with raises("25006"):
                session.table(*call)


def test_receive_serves_a_select_list_a_scrolling_cursor_and_a_result_that_spills(db):
    db.setup("s", "g")
    db.run("SELECT walroute.produce_batch('s', array_agg(to_jsonb(repeat(md5(n::text), 30)))) FROM generate_series(1, 500) n")
    db.run("SELECT walroute.route_now(); SET work_mem = '64kB'")
    with fallbacks_called(db) as called:
        assert len(db.rows("SELECT walroute.receive('s', 'g', 2)")) == 2
        db.run("DECLARE c SCROLL CURSOR FOR SELECT message_id FROM walroute.receive('s', 'g', 400)")
        assert db.column("FETCH LAST c") + db.column("FETCH FIRST c") == [402, 3]
    assert called == set()


def test_a_call_that_waits_can_be_cancelled_and_the_session_is_itself_again(db):
    db.setup("s", "g")
    db.produce("s")
    db.call("route_now")
    lease = db.receive("s", "g")[0].lease_id
    db.another().run("BEGIN; SELECT FROM walroute._lease FOR UPDATE")
    db.run("SET ROLE walroute_consumer; BEGIN; SAVEPOINT s; SET LOCAL statement_timeout = '50ms'")
    with raises("57014"):
        db.call("ack", lease)
    db.run("ROLLBACK TO s")
    assert db.one("SELECT current_user") == "walroute_consumer"


def test_a_mark_keeps_a_lease_that_was_committed_while_its_receive_was_under_way(db):
    db.setup("s", "g")
    ids = db.produce("s", 32 * 20)
    db.call("route_now")
    slow, crashing, undecided = db.another(), db.another(), db.another()
    slow_pid = slow.one("SELECT pg_backend_pid()")
    undecided.run("BEGIN; SELECT FROM walroute._run WHERE seq = 1 FOR UPDATE")
    crashing.run("BEGIN; LOCK walroute._delivery")

    def lease_from_the_second_run():
        wait_for(lambda: db.one("SELECT pg_blocking_pids(%s)", slow_pid))
        (row,) = crashing.receive("s", "g", 1, lease="1 ms")
        undecided.run("ROLLBACK")
        crashing.run("COMMIT")
        return row

    taken, abandoned = in_threads(lambda: slow.receive("s", "g", 1000), lease_from_the_second_run)
    assert abandoned.message_id == ids[32] and db.rows("TABLE walroute._mark")
    wait_for(lambda: db.one("SELECT min(expires_at) < now() FROM walroute._lease"))
    assert sorted(row.message_id for row in taken + db.receive("s", "g")) == ids


def test_an_ack_of_a_few_from_a_large_lease_is_left_to_plpgsql(db):
    db.setup("s", "g")
    ids = db.produce("s", 4000)
    db.call("route_now")
    lease = db.receive("s", "g", 4000)[0].lease_id
    for chosen, fallbacks in (ids[:1], {"ack"}), (ids[1:2000], set()), (ids[-1:], set()):
        with fallbacks_called(db) as called:
            assert db.call("ack", lease, chosen) == len(chosen)
        assert called == fallbacks


ODD_JSON = [{"n": 1.50, "é\n": [None, {"a": "\"q\""}]}, {"k": "text", "": None, "yes": True}, {}, {"long": "ab" * 3000}]
NO_OBJECTS = ['[1, "x"]', '"plain \\u00e9 text"', "null", "7"]


def random_json(rng, depth=3):
    """Also empty and nested containers, and strings with one character that needs an escape, or nearly does."""
    def string():
        return rng.choice(["", "a"]) + rng.choice(["", *'"\\/ \x01\x1f\x7f\né😀']) + rng.choice(["", "z" * 40])

    size = rng.randint(0, 3)
    if depth and rng.random() < 0.3:
        return [random_json(rng, depth - 1) for _ in range(size)]
    if depth and rng.random() < 0.5:
        return {string(): random_json(rng, depth - 1) for _ in range(size)}
    return rng.choice([None, True, False, 0, -1.5, 1e-20, 10**30, string(), string(), string()])


@pytest.mark.parametrize("seed, by_key", [(FIRST_SEED, False), (FIRST_SEED + 1, True)])
def test_an_emitter_is_handed_the_same_on_either_path(db, seed, by_key):
    rng, natively = random.Random(seed), 0
    db.setup("s", partition_size=50)
    db.call("register_emitter", "e", "s", "out", "c")
    group = db.one("SELECT id FROM walroute._group")
    db.run("SET track_functions = 'pl'")

    def lease(is_native, arguments):
        db.run(f"SAVEPOINT before; SET LOCAL walroute.native = {is_native}")
        rows = db.rows("SELECT * FROM walroute._lease_to_emit(%s, %s, %s, false, %s, true, %s)", group, *arguments)
        return rows, db.rows(DIGESTS), db.column("SELECT group_id FROM walroute._kept_lease")

    def twin_calls():
        return db.one("SELECT sum(calls) FROM pg_stat_xact_user_functions WHERE funcname = '_lease_to_emit_twin'")

    for _ in range(40):
        count = rng.choice([1, 5, 70])
        headers = [rng.choice(NO_OBJECTS if rng.random() < 0.005 else [None, *ODD_JSON]) for _ in range(count)]
        payloads = rng.choices(ODD_JSON + NO_OBJECTS + [json.dumps(random_json(rng)) for _ in range(20)], k=count)
        db.call("produce_batch", "s", payloads, headers=headers, message_keys=rng.choices([None, "k", ""], k=count))
        db.call("route_now")
        arguments = rng.choice([1, 7, 100]), by_key, rng.choice([20_000, 10**7, 10**7]), rng.random() < 0.5
        with db.transaction():
            expected, *tables = lease(False, arguments)
            db.run("ROLLBACK TO before")
            before = twin_calls()
            rows, *their_tables = lease(True, arguments)
            natively += twin_calls() == before
        assert [row[1:] for row in rows] == [row[1:] for row in expected] and their_tables == tables
        if by_key and rng.random() < 0.1:
            db.call("nack", rows[0].lease_id, error="failed", retry_in="0")
        elif rng.random() < 0.9:
            db.call("ack", rows[0].lease_id)
    assert 10 <= natively < 40


@pytest.mark.parametrize("obstacle", ["BEGIN; SELECT FROM walroute._task FOR NO KEY UPDATE",
                                      "UPDATE walroute._task SET disabled = 'for the test'",
                                      "SELECT walroute.pause('s', name) FROM walroute._group"])  # fmt: skip
def test_an_emitter_takes_no_lease_while_its_task_is_locked_or_stopped(db, obstacle):
    db.setup("s")
    db.call("register_emitter", "e", "s", "out", "c")
    db.produce("s", 2)
    db.call("route_now")
    lease = "SELECT message_id FROM walroute._group g, walroute._lease_to_emit(g.id, 9, false, false, 9999, true, false)"
    other = db.another()
    with db.transaction():
        db.run("SAVEPOINT before")
        with fallbacks_called(db) as called:
            assert db.column(lease) == [1, 2]
        assert called == set() and not other.rows("SELECT 1 FROM walroute._task FOR NO KEY UPDATE SKIP LOCKED")
        db.run("ROLLBACK TO before")
    other.run(obstacle)
    assert db.column(lease) == [] and not db.rows("TABLE walroute._lease")

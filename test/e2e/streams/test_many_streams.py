"""What is done with one stream touches no other, and a pass with nothing to do writes only its time."""
import re

import pytest

from clusters import Cluster
from database import raises
from upkeep import alerts, janitor_passes, retained, rows_in
from waiting import wait_for

LOCKED_STREAMS = """
SELECT DISTINCT substring(relation::regclass::text FROM '_(?:log|config)_([0-9]+)')::int
FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'"""
VIEWS = ["messages", "deliveries", "dead_letters", "bindings", "declared_sets"]


def locked_by(db, sql):
    """The ids of the streams whose tables it leaves locked. Eight runs let every plan turn generic."""
    with db.transaction(force_rollback=True):
        for _ in range(8):
            db.run(sql)
        return set(db.column(LOCKED_STREAMS)) - {None}


def make_large(db, stream_id):
    """The ids are what counts as large."""
    db.run(f"SELECT setval('walroute._message_id_{stream_id}', 20000)")
    wait_for(lambda: db.one("SELECT sampled_id FROM walroute._settled WHERE stream_id = %s", stream_id) == 20000)


@pytest.fixture
def streams(db, router):
    """topics, a, b and c have the ids 1 to 4 and two messages each. a and b have a dead letter, and b is large."""
    db.call("create", "g")
    db.call("bind_topic", "#", "g")
    for name in "abc":
        db.setup(name)
        db.call("register_consumer", name, "g", ["k"])
    for name in "topics", *"abc":
        db.produce(name, 2, "k", "key")
    db.routed()
    for name in "ab":
        db.call("nack", db.receive(name, "g", 1)[0].lease_id, terminal=True)
    make_large(db, 3)
    router.stop()


def test_a_query_on_one_stream_locks_no_other(db, streams):
    for name, stream_id in ("a", 2), ("b", 3):
        calls = [f"{view} WHERE stream = '{name}'" for view in VIEWS] + [
            call.replace("$", f"'{name}'")
            for call in (
                "get_binding($, 'g')",
                "register_consumer($, 'g', ARRAY[random()::text])",
                "explain_delivery($, 'g', 2)",
                "stream_metrics($)",
                "stream_health($)",
                "alerts($)",
                "key_messages($, 'key')",
                "receive($, 'g')",
                "discard_missing($)",
            )
        ]
        assert [call for call in calls if not locked_by(db, f"SELECT * FROM walroute.{call}") <= {stream_id}] == []
    for call in (
        "send_topic('k', '1')",
        "send_batch_topic('k', '{1}'::jsonb[])",
        "test_routing('k')",
        "bind_topic(md5(random()::text), 'g')",
        "unbind_topic('x', 'g')",
        "topic_bindings",
        "drop_queue('g')",
    ):
        assert locked_by(db, f"SELECT * FROM walroute.{call}") <= {1}, call
    assert locked_by(db, "SELECT * FROM walroute.dead_letters") == {2, 3}


def test_what_goes_through_every_stream_keeps_no_lock_on_their_tables(db, streams):
    db.run("SELECT walroute.produce(name, '1') FROM walroute.stream_config WHERE name !~ '^__'")
    for call in (
        "alerts()",
        "_gauges()",
        "_stream_overview()",
        "_graph('dot')",
        "wait_routed('0')",
        "bindings",
        "declared_sets",
        "_settle_ids()",
        "_missing_partitions()",
        "_repair_streams() s, walroute._repair_messages(s.stream_id, 0, 10)",
    ):
        assert locked_by(db, f"SELECT * FROM walroute.{call}") == set(), call


def test_a_large_stream_is_read_by_its_indexes(db, router):
    db.setup("s")
    db.produce("s", 30000)
    wait_for(lambda: db.one("SELECT sampled_id FROM walroute._settled WHERE stream_id = 1") == 30000)
    db.run("ANALYZE walroute.message_log_1")
    for rest in "AND message_id = 29000", "ORDER BY message_id LIMIT 10", "AND message_key = 'k'":
        query = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM walroute.messages WHERE stream = 's' {rest}"
        db.run(query)
        plan = db.one(query)[0]["Plan"]
        assert plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] < 60, rest


def test_a_small_stream_is_read_whole_across_pages_partitions_and_gaps(db):
    db.setup("s", partition_size=6000)
    ids = db.produce("s", 12100)
    db.run("SELECT setval('walroute._message_id_1', 5000000000)")
    assert retained(db) == ids and ids + db.produce("s") == retained(db)


def test_plans_that_are_kept_follow_a_rename(db, streams):
    db.run("PREPARE counts AS SELECT stream, count(*) FROM walroute.messages WHERE stream ~ '^.$' GROUP BY 1 ORDER BY 1")
    assert db.rows("EXECUTE counts") == [("a", 2), ("b", 2), ("c", 2)] and db.call("send_topic", "k", {}) == 1
    other = db.another()
    for old, new in ("b", "d"), ("topics", "former"), ("c", "topics"):
        other.call("rename_stream", old, new)
    assert db.rows("EXECUTE counts") == [("a", 2), ("d", 2)]
    assert [db.call("send_topic", key, {}) for key in ("k", "other")] == [1, 0]


def test_select_on_a_view_is_all_that_its_reader_needs_and_gives_no_more(db, streams):
    reader = f"reader_{db.name}"
    db.run(f"CREATE ROLE {reader} LOGIN")
    db.let_read_views(reader)
    for view in VIEWS + ["topic_bindings"]:
        db.run(f"CREATE VIEW public.{view} AS SELECT * FROM walroute.{view}; GRANT SELECT ON public.{view} TO {reader}")
    own = db.another(reader)
    for view in VIEWS + ["topic_bindings"]:
        assert sorted(map(str, own.rows(f"TABLE {view}"))) == sorted(map(str, db.rows(f"TABLE walroute.{view}"))) != []
    for role in reader, "walroute_admin", "walroute_router":
        with raises("42501", "schema walroute_views"), db.transaction():
            db.run(f"SET LOCAL ROLE {role}; SELECT walroute_views._message_at(2, 0, 1)")


def test_default_privileges_do_not_open_the_views_functions(cluster, own):
    db = own(cluster.create_database(extension=False))
    db.run(f"ALTER DEFAULT PRIVILEGES FOR ROLE {db.operator} GRANT USAGE ON SCHEMAS TO PUBLIC")
    db.install()
    assert not db.one("SELECT has_schema_privilege('public', 'walroute_views', 'USAGE')")


def test_a_pass_with_nothing_to_do_writes_only_its_time(db, router):
    db.setup("s", "g", retention_ttl="1h", janitor_poll_rate="10 ms")
    db.setup("emptied", "g", retention_ttl="1 ms", partition_size=2, janitor_poll_rate="10 ms")
    for name in "s", "emptied":
        db.produce(name, 5)
        db.drain(name, "g")
    wait_for(lambda: retained(db, "emptied") == [])
    wait_for(lambda: rows_in(db, "_settled WHERE stream_id <= 2 AND settled_id = 5") == 2)
    has_work = "SELECT bool_or(worked) FROM walroute._step, generate_series(1, 2) id, walroute._do_step(id, step)"
    router.stop()
    wait_for(lambda: not db.one(has_work))
    router.start()
    janitor_passes(db)
    versions = " UNION ALL ".join(
        f"SELECT ctid, xmin, xmax FROM walroute.{table} WHERE stream_id <= 2"  # not __system.alerts
        for table in ("_swept", "_settled", "_scan")
    )
    before = db.rows(versions)
    janitor_passes(db)
    assert db.rows(versions) == before
    db.run("UPDATE walroute.message_log_1 SET produced_at = produced_at - interval '2h'")
    wait_for(lambda: retained(db) == [])


def test_alerts_compare_no_group_with_every_other(db):
    db.setup("s")
    db.run("SELECT walroute.register_consumer('s', 'g' || n) FROM generate_series(1, 200) n")
    count = """SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE schemaname = 'walroute'"""
    with db.transaction():
        before = db.one(count)
        assert alerts(db) == {"router_down"}
        db.run("TABLE walroute.consumer_status; SELECT walroute._gauges()")
        assert db.one(count) - before < 200 * 30


def test_doctor_says_what_pg_dump_needs(own):
    db = own(own(Cluster()).create_database())
    db.cluster.configure(max_locks_per_transaction=10, max_connections=15)  # too few for the install itself
    db.cluster.stop()
    db.cluster.start()
    db.reconnect()

    def finding():
        (found,) = [row for row in db.cli_json("doctor", status=1) if "max_locks_per_transaction" in row.values()]
        return found

    assert finding()["ok"]
    for n in range(20):
        db.setup(f"s{n}")
    assert not finding()["ok"] and re.search("Set max_locks_per_transaction to 1[2-9] ", finding()["remedy"])


@pytest.mark.slow
def test_among_many_streams_each_is_cleaned_up(db, router):
    db.call("register_consumer", "__system.alerts", "g")  # it may get messages, so it takes the id 1
    for n in range(50):
        db.setup(f"s{n}", retention_ttl="200 ms", idempotency_key_ttl="200 ms", janitor_poll_rate="10 ms")
    db.run("SELECT walroute.produce(name, '1', idempotency_key => 'k') FROM walroute.stream_config WHERE name ~ '^s'")
    db.routed()
    wait_for(lambda: rows_in(db, "_idempotency_key", "_commit_order WHERE stream_id > 1") == 0)
    assert rows_in(db, "messages WHERE stream ~ '^s'") == 0

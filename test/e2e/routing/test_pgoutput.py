"""The router gives the same deliveries through pgoutput as through the plugin."""
import random

import pytest

from checker import Checker
from clusters import Cluster
from command import PLAIN
from load import Load
from routers import Router, Watched
from slots import drop_slot, slot
from waiting import wait_for


def test_the_router_streams_through_pgoutput_and_resumes_without_a_repair(db, own):
    checker, router = Checker(db, partition_size=50), own(Router(db, "--source", "pgoutput")).start()
    checker.warm_up()
    assert slot(db).plugin == db.one("SELECT source FROM walroute.router_status") == "pgoutput"
    router.kill()
    checker.churn()
    router.start()
    checker.check()
    assert router.log().count("with source pgoutput") == 2 and router.log().count("repairing the gap") == 1


def awkward_work(db):
    """Whatever a parser could get wrong. Nothing here depends on when it is routed."""
    stream_id = db.setup("s", "all", partition_size=100)
    log = f"walroute.message_log_{stream_id}"
    db.call("register_consumer", "s", "some", ["a*", "é"])
    db.call("register_consumer", "s", "second", schema_version=2)
    db.call("register_consumer", "s", "doomed")
    for key in ["a", "a.b", "é", "b", None]:
        db.produce("s", 70, key)
    db.call("produce", "s", {}, "a", schema_version=2)
    for moment in ["2100-01-01", "2001-01-01", "1960-01-01"]:
        db.call("produce", "s", {}, "a", deliver_at=moment)
    for rank in [0, -1, 5]:
        db.call("produce", "s", {}, "a", message_key="k", compaction_rank=rank)
    with db.transaction():
        db.produce("s", key="b")
        db.call("register_consumer", "s", "some", ["b"], "topic", "$.payload.n == 0")
        db.produce("s", 2, "b")
        with db.transaction(force_rollback=True):
            db.produce("s", key="b")
        db.setup("new", "all")
        db.produce("new", 3)
    slow = db.another()
    with slow.transaction():
        slow.produce("s", key="b")
        db.produce("s", key="b")
    db.run("BEGIN")
    db.produce("s", key="b")
    db.run(f"PREPARE TRANSACTION '{db.name}'")
    db.produce("s", key="b")
    db.run(f"COMMIT PREPARED '{db.name}'")
    db.call("produce", "s", {"large": random.Random(1).randbytes(300_000).hex()}, "b")
    with db.connection.cursor().copy(f"COPY {log} (payload) FROM STDIN") as copy:
        copy.write("1\n" * 1500)
    db.run(f"INSERT INTO {log} (payload, deliver_at) VALUES ('1', 'infinity'), ('1', '-infinity')")
    db.run(f"INSERT INTO {log} (id, payload) VALUES (0, '1'), (-5, '1')")
    db.run(f"UPDATE {log} SET routing_key = 'b' WHERE id = 1")
    db.run("ALTER TABLE walroute._message ADD extra int DEFAULT 1")
    db.run("SET walroute.allow_destroy = on")
    db.call("destroy_consumer", "s", "doomed", force=True)
    db.call("register_consumer", "s", "late", ["b"])
    db.produce("s", 3, "b")


def outcome(db):
    kept = "group_id IN (SELECT id FROM walroute.consumer_group_config)"  # a destroyed group may or may not be purged yet
    db.routed()
    return {
        "deliveries": db.rows("SELECT stream, consumer_group, seq, message_id, status FROM walroute.deliveries ORDER BY 1, 2, 3"),
        "delays": db.rows(f"SELECT group_id, message_id, available_at::text FROM walroute._delivery WHERE {kept} ORDER BY 1, 2"),
        "ranked": db.rows(f"SELECT DISTINCT group_id FROM walroute._run WHERE ranked AND {kept} ORDER BY 1"),
        "changes": db.rows(f"SELECT group_name, kind, position FROM walroute._routing_change WHERE {kept} ORDER BY id"),
        "received": [row.message_id for row in db.drain_rows("s", "all")],
    }


@pytest.mark.extension
def test_both_sources_give_the_same_deliveries(db, own, template):
    outcomes = []
    for source, each in ("plugin", db), ("pgoutput", own(db.cluster.create_database(template=template))):
        router = own(Router(each, "--source", source)).start()
        router.stop()
        awkward_work(each)
        router.start()
        outcomes.append(outcome(each))
        router.stop()
        assert f"with source {source}" in router.log() and router.log().count("repairing the gap") == 1
        drop_slot(each)
    assert all(outcomes[0].values()) and outcomes[0] == outcomes[1]


@pytest.mark.slow
def test_a_huge_transaction_takes_little_memory_and_appears_at_once(db, own):
    router = own(Router(db, "--source", "pgoutput", binary=PLAIN)).start()
    db.setup("s", "g")
    db.routed()
    db.run(
        """SELECT count(walroute.produce_batch('s', array_fill('1'::jsonb, '{10000}'), array_fill(repeat('k', 250), '{10000}')))
           FROM generate_series(1, 30)"""
    )
    assert wait_for(lambda: db.status("s", "g").ready) == 300_000
    assert router.peak_memory_mb() < 40, "the keys alone are 75 MB"


def test_the_slot_is_sent_no_payload(db, own):
    own(Router(db, "--source", "pgoutput")).start().stop()
    db.setup("s")
    db.call("produce", "s", {"private": 1}, "the key", {"private": 2}, "private")
    wait_for(lambda: not slot(db).active)
    sent = db.one(
        """SELECT string_agg(data, '') FROM pg_logical_slot_peek_binary_changes(
               (SELECT slot_name FROM walroute.router_status), NULL, NULL,
               'proto_version', '1', 'publication_names', '_walroute_router')"""
    )
    assert b"the key" in sent and b"private" not in sent


def test_the_slot_advances_while_only_others_write(db, own):
    own(Router(db, "--source", "pgoutput")).start()
    db.run("CREATE TABLE unrelated AS SELECT generate_series(1, 50000)")
    lsn = db.one("SELECT pg_current_wal_lsn()")
    wait_for(lambda: db.one("SELECT %s::pg_lsn >= %s::pg_lsn", slot(db).confirmed_flush_lsn, lsn))


@pytest.mark.router_failures("whose name or columns are not walroute's")
@pytest.mark.parametrize(
    "there, back",
    [
        ("_message RENAME routing_key TO other", "_message RENAME other TO routing_key"),
        ("_message RENAME TO other", "other RENAME TO _message"),
    ],
    ids=["column", "table"],
)
def test_a_row_that_is_not_understood_is_a_gap(db, own, there, back):
    stream_id = db.setup("s", "g")
    router = own(Router(db, "--source", "pgoutput")).start()
    router.stop()
    db.run(f"ALTER TABLE walroute.{there}")
    db.run(f"INSERT INTO walroute.message_log_{stream_id} (payload) VALUES ('1')")
    db.run(f"ALTER TABLE walroute.{back}")
    db.produce("s")
    router.start()
    assert db.drain("s", "g") == [1, 2] and "giving up slot" in router.log()


def test_a_slot_whose_snapshot_has_its_xmin_past_its_xmax_is_repaired_from(own):
    """A new slot waits for two rounds of transactions. If none commits meanwhile, xmax stays where the first round left it."""
    db = own(own(Cluster(autovacuum="off")).create_database())
    db.setup("s", "g")
    earlier = db.produce("s")
    # This keeps the router's other threads from committing anything.
    db.run(
        """CREATE OR REPLACE FUNCTION walroute._tag_thread() RETURNS void
           LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(2)';
           SELECT pg_advisory_lock(2)"""
    )
    first, second, third = (db.another() for _ in range(3))

    def begin(session):
        session.run("BEGIN")
        return int(session.one("SELECT pg_current_xact_id()::text"))

    def wait_until_awaited(xid):
        wait_for(lambda: db.rows("SELECT FROM pg_locks WHERE transactionid::text = %s AND NOT granted", str(xid)))

    first_xid = begin(first)
    router = own(Router(db)).start(wait=False)
    wait_until_awaited(first_xid)
    second_xid = begin(second)
    first.run("ROLLBACK")
    wait_until_awaited(second_xid)
    assert begin(third) == second_xid + 1
    later = third.produce("s")
    second.run("ROLLBACK")
    wait_for(lambda: "streaming from slot" in router.log() or router.unexpected_failures())
    assert "repair is complete: 1 messages" in router.log() and not router.unexpected_failures()
    third.run("COMMIT")
    assert db.drain("s", "g") == earlier + later


@pytest.mark.extension
def test_the_plugin_is_the_default_and_needs_no_publication(db, router):
    assert slot(db).plugin == "walroute" and db.one("SELECT source FROM walroute.router_status") == "plugin"
    assert not db.rows("SELECT FROM pg_publication")


@pytest.mark.extension
def test_a_change_of_source_is_a_gap(db, own):
    checker = Checker(db, partition_size=50)
    for before, source in [(None, "plugin"), ("plugin", "pgoutput"), ("pgoutput", "plugin")]:
        checker.churn()
        router = own(Router(db, "--source", source)).start()
        assert not before or f"the source has changed from {before} to {source}; making slot" in router.log()
        checker.warm_up()
        db.routed()
        router.stop()
    checker.check()


@pytest.mark.slow
@pytest.mark.extension
def test_switching_sources_under_load_loses_and_repeats_nothing(db, own):
    checker = Checker(db, partition_size=500)
    routers = [own(Router(db, "--source", source)) for source in ("plugin", "pgoutput")]
    routers[0].start()
    load = own(Load(checker, reconnect=False))
    for n in range(12):
        leader, follower = routers[n % 2], routers[1 - n % 2]
        follower.start(wait=False)
        load.wait_for_progress()
        leader.kill() if n % 4 < 2 else leader.stop()
        wait_for(lambda: follower.log().count("the source has changed") == n // 2 + 1)
        load.wait_for_progress()
    load.close()
    checker.check()


def test_another_cluster_is_told_apart_without_pg_control_system(db, own):
    db.run("REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC")
    checker, router = Checker(db), own(Router(db)).start()
    checker.warm_up()
    assert db.one("SELECT bool_and(system_id = system_identifier) FROM walroute._checkpoint, pg_control_system()")
    router.stop()
    router.start()
    router.stop_and_leave()
    assert router.log().count("repairing the gap") == 1
    db.run("UPDATE walroute._checkpoint SET system_id = system_id + 1")
    checker.churn()
    router.start()
    assert "the checkpoint is from another cluster" in router.log()
    checker.check()


def test_monitoring_takes_a_pgoutput_slot_for_ours(db, own):
    router = own(Watched(db, "--source", "pgoutput")).start()
    (status,) = db.rows("SELECT * FROM walroute.router_status")
    assert (status.state, status.slot_name, status.slot_wal_status) == ("streaming", slot(db).slot_name, "reserved")
    assert db.table("alerts") == []
    wait_for(lambda: {"slot_lag_bytes", "slot_retained_wal_bytes"} <= router.metrics().keys())


def test_a_plain_install_refuses_the_plugin(own):
    db = own(own(Cluster()).create_database(form="plain"))
    said = db.cli("router", "--source", "plugin", status=1).stderr
    assert 'source "plugin" needs the extension' in said and "Set source to auto" in said
    assert not db.rows("SELECT FROM pg_replication_slots")

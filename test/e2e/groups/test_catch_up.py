"""With catch_up, a set that had to wait also gets what only it takes, from when it first waited."""
import threading

import pytest

from database import raises
from restoring import restored_copy
from routers import Router
from upkeep import EAGER, janitor_passes, retained, rows_in
from waiting import in_threads, wait_for


def declare(db, instance, *patterns, group="g", **named):
    return db.call("register_consumer", "s", group, list(patterns), instance=instance, instance_ttl="1h", **named)


def deploy(db, old, new, *patterns, group="g"):
    assert db.call("release_instance", "s", group, old)
    assert declare(db, new, *patterns, group=group) == "installed"


def set_up(db, **settings):
    db.setup("s", **settings)
    declare(db, "old", "a")


@pytest.mark.parametrize("lagging", [False, True])
def test_it_begins_and_ends_exactly_at_the_two_moments(db, router, lagging):
    set_up(db)
    declare(db, "old", "a", group="without")
    db.call("alter_consumer", "s", "without", catch_up=False)
    first, second = db.another(), db.another()
    if lagging:
        router.stop()
    first.run("BEGIN")
    open_at_wait = first.produce("s", key="b")
    before = db.produce("s", key="b")
    assert declare(db, "new", "a", "b") == declare(db, "new", "a", "b", group="without") == "waiting"
    first.run("COMMIT")
    both, only_new = db.produce("s", key="a"), db.produce("s", key="b")
    db.call("produce", "s", {}, routing_key="a", deliver_at="2999-01-01")
    assert declare(db, "new too", "b", "a") == declare(db, "new", "a", "b") == "waiting"
    db.run("DELETE FROM walroute._binding_log")
    had = [] if lagging else db.drain("s", "g")
    second.run("BEGIN")
    open_at_install = second.produce("s", key="b")
    deploy(db, "old", "new too", "a", "b")
    deploy(db, "old", "new", "a", "b", group="without")
    second.run("COMMIT")
    if lagging:
        sql = """SELECT outcome, substring(detail FROM 'about to deliver it, by ([a-z_]+)')
                 FROM unnest(%s) id, walroute.explain_delivery('s', 'g', id)"""
        assert db.rows(sql, before + open_at_wait + only_new) == [("unrouted", job) for job in (None, "catch_up", "catch_up")]
        router.start()
    assert had + db.drain("s", "g") == both + open_at_wait + only_new + open_at_install
    assert db.status("s", "g").delayed == 1
    assert db.drain("s", "without") == both + open_at_install
    assert rows_in(db, "_waiting_set", "_narrowing") == 0


def test_each_set_has_its_own_wait_and_one_that_was_given_up_starts_anew(db, router):
    set_up(db)
    for patterns in ["a", "b"], ["d"]:
        assert declare(db, "rolled back", *patterns) == "waiting"
    db.produce("s", key="b"), db.produce("s", key="d")
    db.run("UPDATE walroute._waiting_set SET asked_at = asked_at - interval '2 days'")

    assert declare(db, "one", "a", "b") == "waiting"
    early_b, _ = db.produce("s", key="b"), db.produce("s", key="c")
    assert declare(db, "two", "a", "b", "c") == "waiting"
    late_b, late_c = db.produce("s", key="b"), db.produce("s", key="c")
    deploy(db, "old", "one", "a", "b")
    assert db.drain("s", "g") == early_b + late_b
    deploy(db, "one", "two", "a", "b", "c")
    assert db.drain("s", "g") == late_c
    deploy(db, "two", "three", "d")
    assert db.drain("s", "g") == []


def test_it_may_be_turned_on_during_the_wait_and_no_snapshot_hides_a_wait(db, router):
    db.setup("s")
    declare(db, "old", "a")
    stale = db.another()
    stale.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    stale.run("SELECT 1")
    assert declare(db, "new", "a", filter="$.payload.n >= 0") == declare(db, "new", "b") == "waiting"
    with raises("40001"):
        declare(stale, "old", "b")
    missed = db.produce("s", key="b")
    db.call("alter_consumer", "s", "g", catch_up=True)
    deploy(db, "old", "new", "b")
    assert db.drain("s", "g") == missed


def test_runs_that_are_joined_while_the_job_is_under_way_still_count_as_had(db, router):
    set_up(db)
    db.call("suspend_maintenance", "s", "janitor")
    assert declare(db, "new", "a", "b") == "waiting"
    for _ in range(70):
        db.produce("s", key="a")
        db.routed()
    missed = db.produce("s", key="b")
    assert len(db.drain("s", "g")) == 70
    router.stop()
    deploy(db, "old", "new", "a", "b")
    db.run("SELECT walroute._apply_change(id) FROM walroute._routing_change WHERE position IS NULL")
    job = db.call("_next_stretch", 1000).job
    assert db.one("SELECT cardinality(zone_seqs) FROM walroute._history") == 2
    db.run("SELECT walroute._join_runs(id, 1, 70) FROM walroute.list_consumers('s')")
    assert [row.id for row in db.table("_job_messages", job, 66, 71)] == missed


@pytest.mark.slow
def test_a_wait_and_a_pending_catch_up_survive_a_dump(db, router, own):
    db.setup("s")
    for group in "g", "installed":
        declare(db, "old", "a", group=group)
        db.call("alter_consumer", "s", group, catch_up=True)
    db.produce("s", key="b")
    assert declare(db, "new", "a", "b") == declare(db, "new", "a", "b", group="installed") == "waiting"
    both, missed = db.produce("s", key="a"), db.produce("s", key="b")
    assert db.drain("s", "g") == db.drain("s", "installed") == both
    router.stop()
    missed += db.produce("s", key="b")
    deploy(db, "old", "new", "a", "b", group="installed")

    restored = restored_copy(db, own)
    deploy(restored, "old", "new", "a", "b")
    own(Router(restored)).start()
    assert restored.drain("s", "g") == restored.drain("s", "installed") == missed


@pytest.mark.slow
def test_rolling_deploys_under_traffic_miss_nothing_and_repeat_nothing(db, router):
    set_up(db, janitor_poll_rate="10 ms")
    done, keys, sent, taken = threading.Event(), ["a"], [], []

    def producer():
        own_db = db.another()
        while not done.is_set():
            with own_db.transaction():
                sent.extend(own_db.produce("s", key=keys[-1]) + own_db.produce("s", key="a"))
                own_db.run("SELECT pg_sleep(0.004)")

    def worker():
        own_db = db.another()
        while not done.wait(0.002):
            if batch := own_db.receive("s", "g", lease="1h"):
                own_db.call("ack", batch[0].lease_id)
                taken.extend(row.message_id for row in batch)

    def deployer():
        try:
            for old, new in zip(["old", *"bcdefg"], "bcdefgh"):
                assert declare(db, new, *keys, new) == "waiting"
                keys.append(new)
                wanted = len(sent) + 100
                wait_for(lambda: len(sent) > wanted)
                deploy(db, old, new, *keys)
                if new in "cf":
                    router.kill()
                    router.start()
        finally:
            done.set()

    in_threads(producer, producer, worker, deployer)
    assert sorted(taken + db.drain("s", "g")) == sorted(sent)


def test_retention_keeps_what_a_waiting_set_may_want(db, router):
    set_up(db, **EAGER)
    db.produce("s", key="b")
    assert declare(db, "new", "a", "b") == "waiting"
    wanted = db.produce("s", 3, key="b")
    aged = "SELECT min(produced_at) < now() - interval '0.1 s' FROM walroute.messages"
    wait_for(lambda: retained(db) == wanted and db.one(aged))
    janitor_passes(db)
    deploy(db, "old", "new", "a", "b")
    assert db.drain("s", "g") == wanted
    wait_for(lambda: retained(db) == [])


def test_a_topic_that_only_a_waiting_set_takes_is_stored(db, router):
    def declare_queue(instance, *patterns):
        return db.call("register_consumer", "topics", "q", list(patterns), "topic", instance=instance, instance_ttl="1h")

    db.call("create", "q")
    declare_queue("old", "a")
    assert db.call("send_topic", "b", {"n": 0}) == 0 and declare_queue("new", "a", "b") == "waiting"
    assert db.call("send_topic", "b", {"n": 1}) == 0 and db.table("send_batch_topic", "b", [{"n": 2}]) == []
    db.call("release_instance", "topics", "q", "old")
    assert declare_queue("new", "a", "b") == "installed"
    assert [row.payload["n"] for row in db.drain_rows("topics", "q")] == [1, 2]
    assert db.call("send_topic", "c", {}) == 0 and len(retained(db, "topics")) == 2

"""redeliver sends what it says that it will, and nothing else."""
import threading

import pytest

from database import raises
from restoring import restored_copy
from routers import Router
from upkeep import rows_in
from waiting import in_threads, wait_for


def redelivered(db, **selectors):
    """What arrives, once the dry run and the call have both foretold how many."""
    foretold = db.call("redeliver", "s", "g", dry_run=True, **selectors)
    assert db.drain("s", "g") == []
    assert db.call("redeliver", "s", "g", **selectors) == foretold
    arrived = db.drain("s", "g")
    assert len(arrived) == foretold
    return arrived


def bringing(db, *ids):
    sql = "SELECT walroute._job_bringing(walroute._find_group('s', 'g'), %s)"
    return [db.one(sql, message_id) for message_id in ids]


def test_each_selector_narrows_and_the_count_is_what_arrives(db, router):
    db.setup("s")
    db.call("register_consumer", "s", "g", ["a"])
    slow = db.another()
    with slow.transaction():
        late = slow.produce("s", 2, "a", "customer-7")
        early = db.produce("s", 2, "a")
    since = db.one("SELECT clock_timestamp()")
    middle, missed = db.produce("s", 2, "a", "customer-7"), db.produce("s", 3, "b.x")
    until = db.one("SELECT clock_timestamp()")
    last = db.produce("s", 2, "a")
    unbound = db.produce("s", 2, "c", "customer-7")
    assert db.drain("s", "g") == early + late + middle + last

    assert redelivered(db) == early + late + middle + last
    assert redelivered(db, since=since) == middle + last
    assert redelivered(db, until=until) == early + late + middle
    assert redelivered(db, message_ids=[last[1], late[0], late[0], missed[0], 999, -1, 2**63 - 1]) == [late[0], last[1]]
    assert redelivered(db, message_key="customer-7") == late + middle
    assert redelivered(db, message_key="customer-7", message_ids=early + late + middle[:1], since=since) == middle[:1]
    assert redelivered(db, message_ids=[]) == redelivered(db, message_key="nobody") == []

    db.call("register_consumer", "s", "g", ["a", "b.*"], filter="$.payload.n > 0")
    assert redelivered(db, missed_only=True) == missed[1:]
    assert redelivered(db, missed_only=True) == []
    db.call("register_consumer", "s", "g", schema_version=2)
    assert redelivered(db) == []

    db.call("replay", "s", "g", since)
    log = db.rows("SELECT action, messages, detail FROM walroute.audit_log ORDER BY id")
    assert [row.action for row in log] == ["redeliver"] * 11 + ["replay"] and "customer-7" not in str(log)
    assert log[4][1:] == (4, {"by_key": True, "message_ids": late + middle + unbound})
    assert rows_in(db, "_narrowing", "_chosen") == 0
    for bad in {"since": until, "until": since}, {"message_ids": [1, None]}, {"dry_run": None}, {"missed_only": None}:
        with raises("22023"):
            db.call("redeliver", "s", "g", **bad)


def test_what_is_unfinished_or_on_its_way_is_neither_counted_nor_doubled(db, router):
    db.setup("s")
    db.call("register_consumer", "s", "g", ["a"])
    done, other, dead, leased, ready = db.produce("s", 5, "a")
    delayed = db.call("produce", "s", {}, routing_key="a", deliver_at="2999-01-01")
    db.routed()
    lease = db.receive("s", "g", 4)[0].lease_id
    db.call("ack", lease, [done, other])
    db.call("nack", lease, [dead], terminal=True)
    router.stop()
    (unrouted,), (missed,) = db.produce("s", key="a"), db.produce("s", key="b")
    db.call("register_consumer", "s", "g", ["a", "b"])
    (live,) = db.produce("s", key="b")

    assert db.call("redeliver", "s", "g", message_ids=[done, dead, leased, ready, delayed, unrouted, live]) == 1
    assert bringing(db, done, other, dead, missed) == ["redeliver", None, None, None]
    assert db.call("redeliver", "s", "g", missed_only=True) == 1
    assert db.call("redeliver", "s", "g", message_ids=[done, missed]) == 0
    assert bringing(db, missed) == ["redeliver"]
    db.call("ack", lease)
    router.start()
    assert db.drain("s", "g") == [ready, unrouted, live, done, missed]
    assert bringing(db, done, missed) == [None, None]

    router.stop()
    db.call("replay", "s", "g")
    assert bringing(db, done, dead) == ["replay", None] and db.call("redeliver", "s", "g") == 0
    db.run("SET walroute.allow_destroy = on")
    db.call("destroy_consumer", "s", "g", force=True)
    assert rows_in(db, "_chosen") == 1
    router.start()
    wait_for(lambda: rows_in(db, "_narrowing", "_chosen") == 0)


def test_a_dry_run_writes_nothing_and_an_old_snapshot_is_refused(db, router):
    db.setup("s", "g")
    ids = db.produce("s", 3)
    db.drain("s", "g")
    stale = db.another()
    stale.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert stale.call("redeliver", "s", "g", dry_run=True) == 3
    assert stale.one("SELECT pg_current_xact_id_if_assigned()") is None
    with db.transaction():
        ids += db.produce("s")
        assert db.call("redeliver", "s", "g") == 3
    with raises("40001"):
        stale.call("redeliver", "s", "g")
    assert sorted(db.drain("s", "g")) == ids


def test_a_route_and_a_group_with_a_slow_filter_get_theirs_again(db, router):
    db.setup("s")
    db.setup("copy", "g")
    db.call("register_junction", "j", ["s"])
    db.call("register_route", "j", "copy")
    db.call("register_consumer", "s", "g", filter="$.payload.n >= 0")
    ids = db.produce("s", 3)
    db.drain("s", "g")
    (route,) = db.column("SELECT name FROM walroute.consumer_group_config WHERE kind = 'route'")
    wait_for(lambda: db.statuses("s", route) == ["done"] * 3)
    db.run("""INSERT INTO walroute._slow_filter (group_id, digest, seen_at)
              SELECT id, walroute._filter_digest(filter), now()
              FROM walroute.list_consumers('s'), walroute.get_binding(stream, name) WHERE filter IS NOT NULL""")
    assert redelivered(db, message_ids=ids[::2]) == ids[::2]
    assert db.call("redeliver", "s", route, message_ids=[ids[1]]) == 1
    wait_for(lambda: db.statuses("s", route) == ["done"] * 4)
    assert [row.payload["n"] for row in db.drain_rows("copy", "g")] == [0, 1, 2, 1]


def test_a_few_scattered_messages_take_the_router_one_page(db, router):
    db.setup("s")
    db.call("register_consumer", "s", "g", ["other"])
    for _ in range(4):
        db.run("SELECT walroute.produce_batch('s', array_fill('1'::jsonb, '{10000}'))")
    db.routed()
    db.call("register_consumer", "s", "g")
    router.stop()
    ids = list(range(7, 40000, 997))
    assert db.call("redeliver", "s", "g", message_ids=ids) == len(ids)
    read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_all_tables WHERE starts_with(relname, 'message_log_')"
    with db.transaction(force_rollback=True):
        db.run("SELECT walroute._apply_change(id) FROM walroute._routing_change WHERE position IS NULL ORDER BY id")
        before, stretch = db.one(read), db.call("_next_stretch", 100)
        assert stretch.to_position == 40000 <= db.call("_end_of_page", stretch.job, stretch.from_position, 100)
        assert db.call("_end_of_page", stretch.job, stretch.from_position, 10) < 12000
        assert [row.id for row in db.table("_job_messages", stretch.job, stretch.from_position, 40000)] == ids
        assert db.one(read) - before == len(ids)
    router.start()
    assert db.drain("s", "g") == ids
    rest = sorted(set(range(1, 12001)) - set(ids))
    assert redelivered(db, message_ids=list(range(1, 12001)), missed_only=True) == rest


@pytest.mark.slow
def test_a_job_that_is_pending_or_half_done_survives_a_dump(db, router, own):
    db.setup("s", "g", "h")
    ids = db.produce("s", 3000)
    db.drain("s", "g"), db.drain("s", "h")
    router.stop()
    assert db.call("redeliver", "s", "h", message_ids=ids[5::1000]) == 3
    db.run("SELECT walroute._apply_change(id) FROM walroute._routing_change WHERE position IS NULL")
    stretch = db.call("_next_stretch", 1)
    db.call("_advance_job", stretch.job, stretch.to_position, False)
    unrouted = db.produce("s")
    assert db.call("redeliver", "s", "g", message_ids=ids[::1000] + unrouted) == 3

    restored = restored_copy(db, own)
    own(Router(restored)).start()
    assert restored.drain("s", "g") == unrouted + ids[::1000]
    assert restored.drain("s", "h") == [ids[2005]] + unrouted  # the first block was passed


@pytest.mark.slow
def test_under_traffic_and_kills_the_counts_add_up_to_what_arrives(db, router):
    db.setup("s", "g", janitor_poll_rate="10 ms")
    producer, worker, done = db.another(), db.another(), threading.Event()
    sent, taken, promised = [], [], []

    def produce():
        while not done.wait(0.002):
            sent.extend(producer.produce("s", 2, message_key=str(len(sent) % 3)))

    def work():
        while not done.wait(0.002):
            if batch := worker.receive("s", "g", 20, lease="1h"):
                worker.call("ack", batch[0].lease_id)
                taken.extend(row.message_id for row in batch)

    def operate():
        try:
            for n in range(30):
                wanted = len(sent) + 10
                wait_for(lambda: len(sent) > wanted)
                if n % 10 == 5:
                    router.kill()
                promised.append(db.call("redeliver", "s", "g", message_key=str(n % 3), message_ids=sent[-200:]))
                assert db.call("redeliver", "s", "g", missed_only=True) == 0
                if n % 10 == 7:
                    router.start()
        finally:
            done.set()

    in_threads(produce, work, operate)
    taken += db.drain("s", "g")
    assert set(taken) == set(sent) and len(taken) - len(sent) == sum(promised) > 0


def test_route_now_does_the_job_and_what_was_cancelled_stays_away(db):
    db.setup("s", "g")
    ids = db.produce("s", 4)
    db.call("route_now")
    assert db.drain("s", "g") == ids
    db.call("cancel", "s", [ids[0]])
    assert db.call("redeliver", "s", "g", message_ids=ids[:3]) == 2
    db.call("erase", "s", [ids[1]])
    db.call("route_now")
    assert db.drain("s", "g") == [ids[2]]

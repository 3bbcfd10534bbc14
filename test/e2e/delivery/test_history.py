"""A new group's history, and replay."""
import threading

import pytest

from waiting import in_threads, wait_for


@pytest.mark.slow
def test_history_comes_in_commit_order_and_live_follows_through_kills(db, router):
    db.setup("s", "witness", partition_size=20000)
    slow = db.another()
    slow.run("BEGIN")
    slow.produce("s", 10, "k")
    for _ in range(6):
        db.run(
            "SELECT walroute.produce_batch('s', array_fill('1'::jsonb, '{10000}'), array_fill('k'::text, '{10000}'))"
        )
    slow.run("COMMIT")
    db.routed()
    done = threading.Event()

    def producer():
        while not done.is_set():
            slow.produce("s", 3, "k")
            slow.run("SELECT pg_sleep(0.003)")

    def operator():
        try:
            db.call("register_consumer", "s", "late", ["k"])
            for _ in range(3):
                seen = db.status("s", "late").ready
                wait_for(lambda: db.status("s", "late").ready > seen)
                router.kill()
                router.start()
            db.routed()
        finally:
            done.set()

    in_threads(producer, operator)
    order = db.drain("s", "witness")
    assert order[:10] != list(range(1, 11)) and db.drain("s", "late") == order


def test_history_is_under_the_first_set_and_what_follows_under_the_later_ones(db, router):
    db.setup("s")
    router.stop()
    wanted = db.produce("s", key="a")
    db.produce("s", key="b")
    db.call("register_consumer", "s", "g", ["a"])
    wanted += db.produce("s", key="a")
    db.call("register_consumer", "s", "g", ["b"])
    db.produce("s", key="a")
    wanted += db.produce("s", key="b")
    router.start()
    assert db.drain("s", "g") == wanted


def test_replay_redelivers_the_finished_and_the_never_had(db, router):
    db.setup("s")
    db.call("register_consumer", "s", "g", ["a"])
    too_old = db.produce("s", key="a")
    since = db.one("SELECT clock_timestamp()")
    done, dead, leased, ready = db.produce("s", 4, "a")
    never = db.produce("s", key="b")
    db.routed()
    lease = db.receive("s", "g", 4)[0].lease_id
    db.call("ack", lease, too_old + [done])
    db.call("nack", lease, [dead], terminal=True)
    db.call("register_consumer", "s", "g", ["a", "b"])
    db.call("replay", "s", "g", since)
    live = db.produce("s", key="b")
    assert db.drain("s", "g") == [ready, done] + never + live


def test_a_page_of_a_replay_reads_only_its_own_part_of_the_groups_backlog(db, router):
    db.setup("s", "g")
    for _ in range(8):
        db.run("SELECT walroute.produce_batch('s', array_fill('1'::jsonb, '{10000}'))")
    db.routed()
    finished = [row.message_id for row in db.receive("s", "g", 10)]
    db.call("ack", db.one("SELECT lease_id FROM walroute.leases"))
    router.stop()
    db.call("replay", "s", "g")
    runs_read = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_all_tables WHERE relid = 'walroute._run'::regclass"""
    with db.transaction(force_rollback=True):
        db.run("SELECT walroute._apply_change(max(id)) FROM walroute._routing_change")
        stretch = db.call("_next_stretch", 1000)
        before = db.one(runs_read)
        assert [row.id for row in db.table("_job_messages", stretch.job, 0, stretch.to_position)] == finished
        assert db.one(runs_read) - before < 200  # of 2,500
    router.start()
    db.routed()
    assert db.status("s", "g").ready == 80000

"""route_now does the router's work in the calling transaction, and the two never get in each other's way."""
import random
import threading

import psycopg
import pytest

from clusters import Cluster
from database import raises
from routers import Router
from routes import payloads, send, with_junction
from waiting import in_threads, wait_for

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
FILTERS = [None, None, "$.payload.n > 4", '$.headers.region == "eu"', "strict $.payload.missing == 1 || $.payload.n < 7"]


def take(db, stream, group):
    taken = []
    while batch := db.receive(stream, group, 1000):
        assert db.call("ack", batch[0].lease_id) == len(batch)
        taken += [row.message_id for row in batch]
    return taken


def wait_until_blocked(db, by):
    pid = by.connection.info.backend_pid
    wait_for(lambda: db.one("SELECT count(*) FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))", pid))


def test_a_rolled_back_test_gets_its_deliveries_with_no_wal_level_and_leaves_nothing(own):
    db = own(own(Cluster(wal_level="replica")).create_database())
    db.setup("kept", "g", partition_size=1000)
    tables = db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'walroute'")

    def contents():
        return {table: db.column(f"SELECT t::text FROM walroute.{table} t") for table in tables}

    before = contents()
    for level in LEVELS:
        db.run(f"BEGIN ISOLATION LEVEL {level}")
        db.setup("new", "g")
        ids = {stream: db.produce(stream, 2100) for stream in ("kept", "new")}
        db.run("SAVEPOINT s; SELECT walroute.route_now(); ROLLBACK TO s; SET LOCAL ROLE walroute_producer")
        assert [db.call("route_now"), db.call("route_now")] == [4200, 0]
        db.run("SET LOCAL ROLE walroute_admin")
        assert {stream: take(db, stream, "g") for stream in ids} == ids
        db.call("register_consumer", "kept", "late")
        db.call("replay", "new", "g")
        assert db.call("route_now") == 0
        assert [take(db, "kept", "late"), take(db, "new", "g")] == [ids["kept"], ids["new"]]
        db.run("SET LOCAL walroute.allow_destroy = on")
        db.produce("new")
        db.call("destroy_stream", "new", force=True)
        assert db.call("route_now") == 0
        db.run("RESET ROLE")
        assert db.one("SELECT count(*) FROM walroute._routing_change WHERE position IS NULL") == 0
        db.run("ROLLBACK")
        assert contents() == before


class Script:
    """Random calls on the streams "topics" and "s". The same seed makes the same calls."""

    def __init__(self, db, seed):
        self.db, self.random = db, random.Random(seed)
        db.run("SET jit = off")
        db.setup("s")
        for queue in "pq":
            db.call("create", queue)

    def words(self, choices):
        return ".".join(self.random.choices(choices, k=self.random.randint(1, 3)))

    def pattern(self, syntax):
        return self.words(["a", "b", "*", "a*", "*b", "#", *(["a_", "a#"] if syntax == "topic" else ["%", "\\", "é*", "(a"])])

    def declare(self):
        syntax, choose = self.random.choice(["glob", "topic"]), self.random.choice
        self.db.call(
            "register_consumer",
            "s",
            f"g{self.random.randrange(8)}",
            [self.pattern(syntax) for _ in range(choose([0, 1, 2, 6]))] or None,
            syntax=syntax,
            filter=choose(FILTERS),
            schema_version=choose([None, None, 1, 2]),
        )

    def bind(self):
        queue = self.random.choice("pq")
        self.db.call("bind_topic", self.pattern("topic"), queue)
        if self.random.random() < 0.6:
            bound = sorted(row.pattern for row in self.db.table("list_topic_bindings", queue))
            self.db.call("unbind_topic", self.random.choice(bound), queue)

    def produce(self):
        choose, size = self.random.choice, self.random.choice([1, 5, 70])
        keys = [None, "a\nb", *(self.words(["a", "b", "a", "b", "ab", "a_", "", "%", "\\", "éa", "(a", "#"]) for _ in range(20))]
        self.db.call(
            "produce_batch",
            choose(["s", "s", "topics"]),
            [{"n": self.random.randrange(10)} for _ in range(size)],
            routing_keys=[choose(keys) for _ in range(size)],
            headers=[choose([None, {"region": "eu"}]) for _ in range(size)],
            message_keys=[choose("xyz") for _ in range(size)],
            compaction_ranks=[choose([None] * 9 + [self.random.randrange(99)]) for _ in range(size)],
            schema_version=choose([1, 1, 2]),
            deliver_at=choose([None] * 5 + ["2000-01-01", "2200-01-01 00:00:00.000001"]),
        )

    def roll_back(self):
        with self.db.transaction(force_rollback=True):
            self.produce()

    def replay(self):
        if groups := self.db.column("SELECT consumer_group FROM walroute.consumer_status WHERE stream = 's' ORDER BY 1"):
            self.db.call("replay", "s", self.random.choice(groups))

    def play(self, route):
        """Returns all that was delivered. A replay leaves out what is unfinished, so it comes once all is routed."""
        received = []
        for _ in range(4):
            for step in self.random.choices([self.declare, self.bind, self.produce, self.roll_back], [3, 2, 5, 1], k=20):
                step()
            route()
            groups = self.db.rows("SELECT stream, consumer_group, ready, delayed FROM walroute.consumer_status ORDER BY 1, 2")
            received += [(group, take(self.db, *group[:2])) for group in groups]
            self.replay()
        route()
        return received, self.db.rows(
            """SELECT stream, consumer_group, seq, message_id, status, CASE status WHEN 'delayed' THEN available_at END
               FROM walroute.deliveries ORDER BY 1, 2, 3"""
        )


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 5))])
def test_it_makes_the_same_deliveries_as_the_router(db, router, own, cluster, template, seed):
    twin = own(cluster.create_database(template=template))
    received, deliveries = Script(twin, seed).play(lambda: twin.call("route_now"))
    assert (received, deliveries) == Script(db, seed).play(db.routed)
    assert len(deliveries) > 200 and {"done", "delayed", "superseded"} <= {row.status for row in deliveries}


def test_a_router_repeats_nothing_that_its_slot_still_holds_and_waits_for_an_open_call(db, router):
    db.setup("s", "g")
    ids = db.produce("s", 3)
    db.routed()
    with raises("WR010", "a router is working"):
        db.call("route_now")
    test = db.another()
    for ending in ["COMMIT", "ROLLBACK"]:
        router.stop_and_leave()
        ids += db.produce("s", 3)
        test.run("BEGIN")
        assert test.call("route_now") == 3
        router.start(wait=False)
        wait_until_blocked(db, by=test)
        with raises("WR010"):
            db.call("route_now")
        ids += db.produce("s", 2)
        assert test.call("route_now") == 2
        test.run(ending)
        ids += db.produce("s", 1)
        assert db.drain("s", "g") == ids
        ids = []


def test_an_old_snapshot_cannot_route_again_what_was_routed_since(db, own):
    db.setup("s", "g")
    router, test, ids = own(Router(db)), db.another(), []

    def take_snapshot():
        ids.extend(db.produce("s", 2))
        test.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")

    def check_it_fails():
        with raises("40001"):
            test.call("route_now")
        test.run("ROLLBACK")

    for started_first, swept in [(False, True), (True, False), (True, True)]:
        if started_first:
            router.start()
        take_snapshot()
        if not started_first:
            router.start()
        for _ in range(2):
            ids += db.produce("s")
            db.routed()
        router.stop_and_leave()
        if swept:
            db.run("DELETE FROM walroute._checkpoint WHERE id < (SELECT max(id) FROM walroute._checkpoint)")
        check_it_fails()
    take_snapshot()
    db.call("route_now")
    check_it_fails()
    assert take(db, "s", "g") == ids


def test_parallel_suites_see_only_their_own_and_committed_calls_deliver_once(db):
    db.setup("s", "g")

    def suite(test, name):
        for n in range(10):
            with test.transaction(force_rollback=True):
                ids = test.produce("s", 2)
                if n % 2:
                    test.setup(name)
                assert test.call("route_now") == 2 and take(test, "s", "g") == ids
                test.setup(name)

    in_threads(*(lambda test=db.another(), name=name: suite(test, name) for name in "ab"))

    def commits(other):
        return [(other.produce("s")[0], other.call("route_now")) for _ in range(30)]

    done = sum(in_threads(*(lambda other=db.another(): commits(other) for _ in range(3))), [])
    assert sum(count for _, count in done) == 90 and sorted(take(db, "s", "g")) == sorted(id for id, _ in done)


@pytest.mark.slow
def test_routers_that_come_and_go_under_calls_repeat_and_lose_nothing(db, own):
    db.setup("s", "g")
    routers, ids, outcomes, finished = [own(Router(db)), own(Router(db))], [], [], threading.Event()

    def call(other):
        while not finished.is_set():
            ids.extend(other.produce("s"))
            try:
                outcomes.append(other.call("route_now"))
            except psycopg.Error as error:
                assert error.sqlstate == "WR010"

    def come_and_go():
        try:
            for _ in range(5):
                seen = sum(outcomes)
                wait_for(lambda: sum(outcomes) > seen + 5)
                routers[0].start()
                routers[1].start(wait=False)
                routers[0].kill()
                wait_for(lambda: db.router_state() != "down")
                routers[1].kill()
        finally:
            finished.set()

    in_threads(come_and_go, *(lambda other=db.another(): call(other) for _ in range(2)))
    routers[0].start()
    assert sorted(db.drain("s", "g")) == sorted(ids)


def test_it_finishes_a_job_that_a_router_had_set_aside(db):
    db.setup("s")
    db.call("register_consumer", "s", "g", filter="$.payload.n != 1")
    db.call("route_now")
    db.run("SELECT walroute._set_aside(id, 0) FROM walroute.list_consumers('s')")
    db.run("""INSERT INTO walroute._slow_filter (group_id, digest, seen_at)
              SELECT id, walroute._filter_digest(filter), now()
              FROM walroute.list_consumers('s'), walroute.get_binding(stream, name)""")
    first, _, third = db.produce("s", 3)
    assert db.call("route_now") == 3 and take(db, "s", "g") == [first, third]


def test_it_follows_routes_and_leaves_emitters_their_deliveries(db):
    with_junction(db).setup("last", "g")
    db.call("register_route", "j", "out", inherit=["id"], assignments=["score = 100 / input.amount"], flush_each="1h")
    db.call("register_junction", "k", ["out"])
    db.call("register_route", "k", "last", inherit=[], assignments=["payload = to_jsonb(input)"])
    db.call("register_emitter", "e", "last", "bus", "c")
    with db.transaction(force_rollback=True):
        db.run("SET LOCAL ROLE walroute_producer")
        send(db, *[50] * 299, 0)
        assert db.call("route_now") == 300 + 299 + 299
        db.run("RESET ROLE")
        assert [row.payload["score"] for row in db.receive("last", "g", 1000)] == [2] * 299
        assert db.status("in", "junction/j/out").dead == 1 and db.status("last", "emitter/e").ready == 299

    out = db.call("get_stream", "out").id
    db.run(f"ALTER TABLE walroute.message_log_{out} ADD CHECK (payload ->> 'score' NOT LIKE '25%')")
    ids = send(db, 1, 2, 4, 5, 10)
    db.call("pause", "in", "junction/j/out")
    assert db.call("route_now") == 5
    db.call("cancel", "in", ids[:1])
    db.call("resume", "in", "junction/j/out")
    db.call("route_now")
    assert [row.payload["score"] for row in db.receive("last", "g")] == [50, 20, 10]
    assert db.column("SELECT message_id FROM walroute.dead_letters") == [ids[2]]


def test_a_route_and_its_caller_cannot_harm_each_other(db):
    with_junction(db).run(
        """CREATE TABLE mode AS SELECT 'plant' AS mode;
           CREATE FUNCTION score(amount numeric) RETURNS numeric LANGUAGE plpgsql AS $$
           BEGIN
               RAISE WARNING 'secret %', amount;
               EXECUTE 'DEALLOCATE ALL; PREPARE mine AS SELECT 666';
               PERFORM pg_sleep(60) FROM mode WHERE mode = 'sleep';
               RETURN amount;
           END $$"""
    )
    db.call("register_route", "j", "out", inherit=["id"], assignments=["score = score(input.amount)"])
    notices = []
    db.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    send(db, 1)
    assert db.call("route_now") == 2 and notices == []
    send(db, 2)
    db.run("UPDATE mode SET mode = 'sleep'; SET statement_timeout = '300ms'")
    with raises("57014"):
        db.call("route_now")
    db.run("RESET statement_timeout")
    assert db.rows("TABLE pg_prepared_statements") == []

    db.run("ALTER TABLE mode RENAME TO gone")
    assert db.call("route_now") == 1 and notices == ["junction/j/out failed with SQLSTATE 42P01, and its messages wait"]
    assert "mode" in db.one("SELECT last_error FROM walroute.routes")
    db.run("CREATE TABLE mode (mode text)")
    assert db.call("route_now") == 1 and [row["score"] for row in payloads(db, "out")] == [1, 2]

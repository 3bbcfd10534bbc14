"""SIGHUP has the router read its file again."""
import json
import os
import re
import signal
import subprocess

import pytest

from checker import Checker
from clusters import Cluster
from command import PLAIN
from emitting import NEVER
from freezing import frozen
from load import Load
from redis_server import Redis, Subscriber
from routers import ManyRouter, login, session_pids
from routes import send, with_junction
from waiting import wait_for


@pytest.fixture
def pair(own):
    server = own(Cluster())
    dbs = [own(server.create_database(name)) for name in "ab"]
    for db in dbs:
        db.setup("s", "g")
    return dbs


def routes(db):
    return db.produce("s", 3) == db.drain("s", "g")


def test_databases_come_and_go_and_the_rest_keep_their_sessions(pair, own):
    a, b = pair
    router = own(ManyRouter([a])).start()
    pids = session_pids(a)
    assert "is added [database: b]" in router.reload([b, a])
    assert routes(b) and list(router.states()) == ["b", "a"] and 'database_up{database="b"}' in router.metrics()

    said = router.reload([a])
    wait_for(lambda: not b.column("SELECT 1 FROM pg_stat_activity WHERE datname = 'b' AND usename = 'router'"))
    assert routes(a) and session_pids(a) == pids
    assert router.get("/healthz") == (200, "streaming\n") and router.metrics()["database_up"] == 1
    assert b.column("SELECT active FROM pg_replication_slots WHERE database = 'b'") == [False]
    b.run(re.search(r"warning router: .* keeps WAL.* run there: (.*) \[database: b\]", said)[1])
    assert b.column("SELECT database FROM pg_replication_slots") == ["a"]


def test_a_changed_database_alone_connects_again_and_keeps_its_counters(pair, own):
    a, b = pair
    router = own(ManyRouter([a, "[database.shop]", b])).start()
    assert routes(b)
    pids = session_pids(a), session_pids(b)
    assert "connecting again" in router.reload([a, "[database.shop]", b, "filter-timeout = 1s"])
    wait_for(lambda: router.log().count("streaming from slot") == 3)
    assert routes(b) and session_pids(a) == pids[0] and session_pids(b).isdisjoint(pids[1])
    wait_for(lambda: router.metrics()['deliveries_total{database="shop"}'] == 6)

    said = router.reload([a, "[database.store]", b])
    assert 'now called "store"' in said and "keeps WAL" not in said
    wait_for(lambda: router.states() == {"a": "streaming", "store": "streaming"})
    assert routes(b) and router.log().count("repairing the gap") == 2


def test_a_name_stays_when_another_server_brings_the_same(pair, own):
    a, twin = pair[0], own(own(Cluster()).create_database("a"))
    router = own(ManyRouter([a])).start()
    pids = session_pids(a)
    for entries in [twin, a], [twin, a]:
        router.reload(entries)
        assert list(router.states()) == [f"a@{twin.cluster.host}:5432", "a"]
    assert session_pids(a) == pids


@pytest.mark.router_failures("not reloaded")
def test_a_bad_file_changes_nothing(pair, own):
    a, b = pair
    router = own(ManyRouter([a, b])).start()
    pids = session_pids(a), session_pids(b)
    for entries, words in [
        (["log-format = json", a, "hunter2"], "line 3"),
        (["log-format = json", a, "[database.x]", a], "listed twice"),
        ([], "no longer has any database"),
    ]:
        assert re.fullmatch(f"\\S+ error router: not reloaded.*{words}.*\n", router.reload(entries))
    router.path.unlink()
    assert "could not open" in router.reload()
    os.mkfifo(router.path)
    assert "is not a regular file" in router.reload()
    assert routes(a) and routes(b) and (session_pids(a), session_pids(b)) == pids and "hunter2" not in router.log()


@pytest.mark.router_failures(r"\[database: absent\]$")
def test_an_unfit_database_that_a_reload_brings_does_not_end_the_router(pair, own):
    a = pair[0]
    router = own(ManyRouter([a])).start()
    router.reload([f"dbname = {a.cluster.conninfo('absent', 'router')}"])
    wait_for(lambda: router.log().count("does not exist") >= 3)
    router.reload([a])
    assert routes(a)


def test_without_a_file_it_is_harmless(db, router):
    pids = session_pids(db)
    router.signal(signal.SIGHUP)
    router.wait_for_log("nothing to reload")
    db.setup("s", "g")
    assert routes(db) and session_pids(db) == pids


def test_the_log_follows_the_file_and_options_still_win(pair, own):
    a, b = pair
    router = own(ManyRouter([b], "-d", login(a), "--log-level", "info")).start()
    said = router.reload(["log-format = json", "log-level = error", "metrics-address = 127.0.0.1:1", b])
    assert [json.loads(line)["message"] for line in said.splitlines()] == [f"reloaded {router.path}"]
    assert routes(a) and b.router_state() == "down"


def test_a_new_metrics_address_is_said_to_need_a_restart(db, own):
    router = own(ManyRouter([db]))
    router.arguments = ["--config", router.path]
    router.write([f"metrics-address = 127.0.0.1:{router.port}", db])
    router.start()
    assert "until the router is restarted" in router.reload([db])
    assert router.get("/healthz")[0] == 200


def publishers(redis):
    listed = subprocess.check_output(["redis-cli", "-p", str(redis.port), "CLIENT", "LIST", "TYPE", "normal"], text=True)
    return [line.split()[0] for line in listed.splitlines() if line and "cmd=client" not in line]


@pytest.mark.router_failures('no connection named "moving"')
def test_emitters_follow_their_own_connection_and_no_other(db, own):
    steady, first, second = (own(Redis()).start() for _ in range(3))
    listeners = {redis: own(Subscriber(redis, "c")) for redis in (steady, first, second)}
    db.setup("s")
    for name in "steady", "moving":
        db.call("register_emitter", name, "s", name, "c", **NEVER)
    fixed = [db, f"connection = steady={steady.url}"]
    router = own(ManyRouter(fixed)).start()
    db.produce("s")
    router.wait_for_log("trying again in 3600000 ms")
    assert listeners[steady].take(1)
    untouched = publishers(steady)

    router.reload([*fixed, f"connection = moving={first.url}"])
    assert listeners[first].take(1)
    router.reload([*fixed, "[connection.moving]", f"url = {second.url}"])
    wait_for(lambda: not publishers(first))
    db.produce("s")
    assert listeners[second].take(1) and listeners[steady].take(1)

    router.reload(fixed)
    wait_for(lambda: not publishers(second))
    db.produce("s")
    wait_for(lambda: router.log().count("no connection named") == 2)
    assert listeners[steady].take(1) and publishers(steady) == untouched != []
    assert router.log().count("streaming from slot") == 1


@pytest.mark.router_failures('connection "shaky"')
@pytest.mark.parametrize("at_start", [True, False])
def test_a_bad_connection_fails_only_its_own_emitters_until_it_is_mended(db, own, at_start):
    redis = own(Redis()).start()
    listeners = {name: own(Subscriber(redis, name)) for name in ("steady", "shaky")}
    db.setup("s", "g")
    for name in listeners:
        db.call("register_emitter", name, "s", name, name, **NEVER)
    fixed = [db, "[connection.steady]", f"url = {redis.url}", "[connection.shaky]"]
    good, bad = [*fixed, f"url = {redis.url}"], [*fixed, "url = rediz://:hunter2@h"]
    router = own(ManyRouter(bad if at_start else good)).start()
    assert at_start or "not reloaded" not in router.reload(bad)
    assert 'error router: connection "shaky": the URL has no scheme' in router.log()
    assert routes(db) and len(listeners["steady"].take(3)) == 3
    failing = "SELECT emitter, backlog, last_error ~ 'no scheme' FROM walroute.emitters WHERE state = 'failing'"
    wait_for(lambda: db.rows(failing) == [("shaky", 3, True)])
    assert "emitter_failing" in [alert.alert for alert in db.table("alerts")]

    router.reload(good)
    assert len(listeners["shaky"].take(3)) == 3 and "hunter2" not in router.log()
    wait_for(lambda: not db.rows(failing))


def test_a_sink_that_is_slow_to_close_holds_up_no_routing(db, own, tmp_path, monkeypatch):
    """No broker can be made to delay a close at will, so the client library is."""
    closing = tmp_path / "closing"
    source = f"""#include <fcntl.h>
        #include <unistd.h>
        void redisFree(void *redis) {{ if (redis) creat("{closing}", 0600); while (!access("{closing}", F_OK)) usleep(9999); }}"""
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "slow.so"], input=source, text=True, check=True)
    redis = own(Redis()).start()
    db.setup("s", "g")
    db.call("register_emitter", "e", "s", "out", "c")
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(tmp_path / "slow.so"))
        router = own(ManyRouter([db, f"connection = out={redis.url}"], binary=PLAIN)).start()
    assert routes(db)
    wait_for(lambda: db.one("SELECT backlog FROM walroute.emitters") == 0)
    router.reload([db, f"connection = out={redis.url}/1"])
    wait_for(closing.exists)
    assert all(routes(db) for _ in range(3))
    router.kill()


def test_routes_get_more_connections_at_once(db, own):
    with_junction(db)
    for n in range(2):
        db.call("register_route", "j", "out", f"r{n}", assignments=["score = (SELECT 1 FROM pg_sleep(3600))"])
    router = own(ManyRouter([db, "route-timeout = 60m", "task-connections = 1"])).start()
    send(db, 1)
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND wait_event = 'PgSleep'"
    wait_for(lambda: db.one(sleeping, db.name) == 1)
    router.reload([db, "route-timeout = 60m", "task-connections = 6"])
    wait_for(lambda: db.one(sleeping, db.name) == 2)
    assert router.log().count("streaming from slot") == 1


@pytest.mark.slow
@pytest.mark.router_failures(r"\[database: cold\]$")
def test_a_frozen_database_can_be_removed_and_holds_up_no_reload(pair, own):
    a, b = pair
    cold = own(own(Cluster()).create_database("cold"))
    router = own(ManyRouter([a, cold])).start()
    router.metrics()
    with frozen(cold):
        router.reload([a, b])
        assert routes(a) and routes(b) and list(router.states()) == ["a", "b"]


@pytest.mark.slow
def test_reloads_under_load_lose_and_repeat_nothing(pair, own):
    a, b = pair
    checkers = [Checker(db) for db in pair]
    router = own(ManyRouter([a, b])).start()
    loads = [own(Load(checker)) for checker in checkers]
    sender = a.one("SELECT active_pid FROM pg_replication_slots WHERE database = 'a'")
    for n in range(1, 4):
        for entries in [a], [a, b], [a, "[database.x]", b], [a, "[database.x]", b, f"filter-timeout = {n}m"]:
            router.reload([f"task-connections = {n}", *entries])
            router.metrics()
        for load in loads:
            load.wait_for_progress()
    for load, checker in zip(loads, checkers):
        load.close()
        checker.check()
    assert a.one("SELECT active_pid FROM pg_replication_slots WHERE database = 'a'") == sender

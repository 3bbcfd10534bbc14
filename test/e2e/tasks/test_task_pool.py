"""Routes and emitters share a few threads and connections."""
import signal
import socket
import threading

import pytest

from emitting import LOOPBACK, NEVER, config_file, register_endpoint, status
from freezing import freeze
from proxy import CANCEL_REQUEST, Proxy
from redis_server import Redis, Subscriber
from routers import Router
from routes import payloads, send, settled, with_junction
from waiting import wait_for
from web_server import WebServer, hang


@pytest.fixture
def db(db):
    return with_junction(db)


def pooled(db):
    return db.rows(
        "SELECT pid, state, query_start FROM pg_stat_activity WHERE datname = %s AND application_name = 'walroute tasks'",
        db.name,
    )


def wait_until_quiet(db, duration):
    """Until the pool has begun no statement for so long. A connection that is new has had none yet."""
    quiet = """SELECT now() - max(coalesce(query_start, backend_start)) > %s FROM pg_stat_activity
               WHERE datname = %s AND application_name = 'walroute tasks'"""
    wait_for(lambda: db.one(quiet, duration, db.name))


def states(db):
    return set(db.column("SELECT state FROM walroute.routes"))


def test_many_routes_share_a_few_connections_and_ask_nothing_while_idle(db, own):
    for n in range(30):
        db.call("register_route", "j", "out", f"r{n}", assignments=[f"score = {n}"])
    assert states(db) == {"stopped"}
    own(Router(db)).start()
    assert states(db) == {"active"} and pooled(db) == []
    send(db, 1, 1)
    everyone = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND usename = 'router'"
    counts = []
    wait_for(lambda: counts.append((len(pooled(db)), db.one(everyone, db.name))) or len(payloads(db, "out")) == 60)
    assert max(pool for pool, _ in counts) <= 6 and max(total for _, total in counts) <= 16
    wait_for(lambda: len(pooled(db)) == 1)
    wait_until_quiet(db, "1.2 s")


def backlog(db, prefix):
    return db.one("SELECT sum(backlog) FROM walroute.emitters WHERE starts_with(emitter, %s)", prefix)


def test_two_hundred_tasks_take_24_threads_at_most_and_those_that_hang_stop_no_other(db, own, tmp_path):
    stuck, sound = own(WebServer(lambda request: hang)), own(WebServer())
    silent, redis = own(socket.create_server(("127.0.0.1", 0))), own(Redis()).start()
    urls = {"stuck": stuck.url, "silent": f"redis://127.0.0.1:{silent.getsockname()[1]}", "web": sound.url, "redis": redis.url}
    (tmp_path / "conf").write_text("".join(f"[connection.{name}]\nurl = {url}\ntimeout = 30m\n" for name, url in urls.items()))
    for n in range(40):
        db.call("register_route", "j", "out", f"r{n}", assignments=["score = 1"])
        for name in urls:
            db.call("register_emitter", f"{name}{n}", "in", name, "c")
    router = own(Router(db, "--config", tmp_path / "conf")).start()
    counts = []

    def has_done(sent):
        counts.append(router.threads())
        return len(sound.taken) == len(stuck.requests) == len(payloads(db, "out")) == 40 * sent and backlog(db, "redis") == 0

    for sent in 1, 2:
        send(db, 1)
        wait_for(lambda: has_done(sent), 120)
    assert max(counts) <= 24 and backlog(db, "stuck") == backlog(db, "silent") == 80
    assert db.column("SELECT DISTINCT state FROM walroute.emitters") == ["active"]


def test_an_emitter_that_only_waits_for_an_answer_asks_the_database_nothing(db, own):
    server = own(WebServer(lambda request: hang))
    db.call("register_emitter", "e", "in", "out", "c")
    own(Router(db, "--config", config_file(url=server.url, timeout="30m"))).start()
    send(db, 1)
    wait_for(lambda: server.requests)
    wait_until_quiet(db, "1.2 s")


@pytest.mark.router_failures("lost Redis connection")
def test_emitters_that_queue_for_a_silent_redis_fail_with_those_before_them(db, own):
    silent = own(socket.create_server(("127.0.0.1", 0), backlog=128))
    for n in range(30):
        db.call("register_emitter", f"e{n}", "in", "out", "c", **NEVER)
    own(Router(db, "--config", config_file(url=f"redis://127.0.0.1:{silent.getsockname()[1]}", timeout="2s"))).start()
    send(db, 1)
    wait_for(lambda: db.column("SELECT DISTINCT state FROM walroute.emitters") == ["failing"])
    silent.setblocking(False)
    with pytest.raises(BlockingIOError):
        for _ in range(30):
            silent.accept()[0].close()


@pytest.mark.router_failures("was not delivered")
def test_an_emitter_that_waits_for_a_lock_makes_room_and_sends_nothing_twice(db, own):
    locker, held = db.another(), []

    def answer(request):
        if not request.place.endswith("free"):
            wait_for(lambda: held)
        return 200 if request.place.endswith("free") else 422

    server = own(WebServer(answer))
    db.setup("other")
    db.call("register_emitter", "free", "other", "out", "free")
    for name in "abc":
        db.call("register_emitter", name, "in", "out", name)
    own(Router(db, "--connection", f"out={server.url}", "--task-connections", "2")).start()
    send(db, 1)
    wait_for(lambda: len(server.requests) == 3)
    locker.run("BEGIN")
    for name in "abc":
        locker.call("register_emitter", name, "in", "out", "changed")
    held.append(True)
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND wait_event_type = 'Lock' AND query ~ 'emitted'"
    wait_for(lambda: db.one(waiting, db.name) == 2)
    db.produce("other")
    wait_for(lambda: server.taken)
    locker.run("ROLLBACK")
    wait_for(lambda: [status(db, name).dead for name in "abc"] == [1, 1, 1])
    assert len(server.requests) == 4


def blocked_emitters(db):
    return db.column(
        "SELECT substr(g.name, length('emitter/') + 1) FROM pg_locks l JOIN walroute._group g ON g.id = l.objid::integer"
        " WHERE l.locktype = 'advisory' AND l.classid = 0 AND NOT l.granted"
        " AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )


def make_leases_blockable(db):
    """And registers an emitter "free", of stream "other"."""
    db.setup("other")
    db.call("register_emitter", "free", "other", "out", "free")
    db.run(
        "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN PERFORM pg_advisory_xact_lock_shared(NEW.group_id); RETURN NEW; END';"
        "CREATE TRIGGER wait BEFORE INSERT ON walroute._lease FOR EACH ROW EXECUTE FUNCTION wait()"
    )


def block_two_emitters(db, stream, names):
    """They wait as they lease their first message, until this session gives up its advisory locks."""
    db.setup(stream)
    for name in names:
        db.call("register_emitter", name, stream, "out", name)
        db.run("SELECT pg_advisory_lock(id) FROM walroute._group WHERE name = %s", f"emitter/{name}")
    db.produce(stream)
    wait_for(lambda: len(blocked_emitters(db)) == 2)


def test_an_emitter_that_is_replaced_while_it_waits_its_turn_sends_nothing_to_its_old_destination(db, own):
    server = own(WebServer())
    make_leases_blockable(db)
    own(Router(db, "--connection", f"out={server.url}", "--task-connections", "2")).start()
    block_two_emitters(db, "s", "ab")
    db.produce("other")
    wait_for(lambda: server.taken)
    (waiting,) = blocked_emitters(db)
    db.call("register_emitter", "b" if waiting == "a" else "a", "s", "out", "new")
    db.produce("s")
    db.routed()
    db.run("SELECT pg_advisory_unlock_all()")
    wait_for(lambda: backlog(db, "") == 0)
    assert sorted(request.place.rsplit("/", 1)[1] for request in server.requests) == [waiting, waiting, "free", "new", "new"]


class LateCancels(Proxy):
    """It holds a request to cancel until it is `released`."""

    def __init__(self, cluster):
        self.held, self.released = [], threading.Event()
        super().__init__(cluster)

    def rewritten(self, greeting):
        if greeting.startswith(CANCEL_REQUEST):
            self.held.append(threading.current_thread())
            self.released.wait()
        return super().rewritten(greeting)


def test_a_cancel_that_arrives_late_ends_no_other_statement(db, own):
    server, proxy = own(WebServer()), own(LateCancels(db.cluster))
    make_leases_blockable(db)
    arguments = ["--connection", f"out={server.url}", "--task-connections", "2"]
    router = own(Router(db, *arguments, conninfo=proxy.conninfo(db.name, "router"))).start()
    block_two_emitters(db, "s", "ab")
    db.produce("other")
    wait_for(lambda: proxy.held)
    db.run("SELECT pg_advisory_unlock_all()")
    wait_for(lambda: len(server.taken) == 3 and backlog(db, "") == 0)
    block_two_emitters(db, "t", "cd")
    proxy.released.set()
    for thread in proxy.held:
        thread.join()
    db.run("SELECT pg_advisory_unlock_all()")
    wait_for(lambda: len(server.taken) == 5)
    assert "canceling statement" not in router.log()


def register_slow_routes(db, count):
    """And a route from "quick" to "copy"."""
    db.setup("quick")
    db.setup("copy")
    for stream, payload_type in ("quick", "item"), ("copy", "scored"):
        db.call("register_schema", stream, payload_type, optional_fields=["note" if stream == "quick" else "band"])
    db.call("register_junction", "k", ["quick"])
    db.call("register_route", "k", "copy", assignments=["score = (SELECT 1 FROM pg_sleep(amount))"])
    for n in range(count):
        db.call("register_route", "j", "out", f"r{n}", assignments=["score = (SELECT 1 FROM pg_sleep(3600))"])


def wait_until_asleep(db, count):
    asleep = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND wait_event = 'PgSleep'"
    wait_for(lambda: db.one(asleep, db.name) == count)


def copy_each(db, *seconds):
    for sent, amount in enumerate(seconds, 1):
        db.call("produce_batch", "quick", [{"id": sent, "amount": amount}])
        wait_for(lambda: len(payloads(db, "copy")) == sent)
    assert db.one("SELECT sum(dead) FROM walroute.routes") == 0 and states(db) == {"active"}


def test_slow_routes_leave_room_for_another_even_after_it_was_slow_once(db, own):
    register_slow_routes(db, 5)
    own(Router(db, "--route-timeout", "60m", "--task-connections", "3")).start()
    send(db, 1)
    wait_until_asleep(db, 3)
    wait_until_quiet(db, "1 s")  # no more evictions
    copy_each(db, 0, 0.5, 0)


def test_slow_routes_leave_room_when_the_server_allows_no_more_connections(db, own):
    register_slow_routes(db, 3)
    role = f"limited_{db.name}"
    db.run(f"CREATE ROLE {role} LOGIN REPLICATION IN ROLE walroute_router")
    own(Router(db, "--route-timeout", "60m", conninfo=db.cluster.conninfo(db.name, role))).start()
    send(db, 1)
    wait_until_asleep(db, 3)
    db.run(f"ALTER ROLE {role} CONNECTION LIMIT 0")
    copy_each(db, 0, 0, 0)


@pytest.mark.router_failures("Redis connection")
def test_frozen_destinations_hold_no_connection(db, own):
    frozen, redis = own(Redis()).start(), own(Redis()).start()
    subscriber = own(Subscriber(redis, "c"))
    for name, connection in ("frozen", "out"), ("alive", "alive"):
        db.call("register_emitter", name, "in", connection, "c")
    arguments = ["--config", config_file(url=frozen.url, timeout="60m"), "--connection", f"alive={redis.url}"]
    own(Router(db, "--task-connections", "1", *arguments)).start()
    send(db, 1)
    db.routed()
    wait_for(lambda: db.one("SELECT sum(backlog) FROM walroute.emitters") == 0)
    freeze(frozen.process)
    try:
        send(db, 2)
        wait_for(lambda: db.status("in", "emitter/frozen").leased == 1)
        send(db, 3)
        assert len(subscriber.take(3)) == 3
        wait_for(lambda: [row.state for row in pooled(db)] == ["idle"])
    finally:
        frozen.process.send_signal(signal.SIGCONT)


@pytest.mark.router_failures("too many connections")
def test_a_route_that_can_have_no_connection_is_failing_and_one_connection_is_enough(db, own):
    for n in range(5):
        db.call("register_route", "j", "out", f"r{n}", assignments=["score = 1"])
    role = f"limited_{db.name}"
    db.run(f"CREATE ROLE {role} LOGIN REPLICATION IN ROLE walroute_router")
    own(Router(db, conninfo=db.cluster.conninfo(db.name, role))).start()
    send(db, 1)
    settled(db)  # so the router has all its other connections
    db.run(f"ALTER ROLE {role} CONNECTION LIMIT 0")
    wait_for(lambda: all(row.state == "idle" and db.one("SELECT now() - %s > '0.6 s'", row.query_start) for row in pooled(db)))
    for row in pooled(db):
        db.run("SELECT pg_terminate_backend(%s, 60000)", row.pid)
    send(db, 1)
    wait_for(lambda: states(db) == {"failing"})
    assert "too many connections" in db.one("SELECT last_error FROM walroute.routes")
    held = db.one("SELECT count(*) FROM pg_stat_activity WHERE usename = %s AND backend_type = 'client backend'", role)
    db.run(f"ALTER ROLE {role} CONNECTION LIMIT {held + 1}")
    settled(db)
    wait_for(lambda: states(db) == {"active"})


def test_an_idle_connection_that_was_ended_fails_no_task(db, router):
    db.call("register_route", "j", "out", assignments=["score = 1"])
    send(db, 1)
    settled(db)
    wait_until_quiet(db, "0.6 s")
    db.run("SELECT pg_terminate_backend(%s, 60000)", pooled(db)[0].pid)
    send(db, 1)
    settled(db)


def test_a_delayed_message_needs_no_wake_up(db, router):
    db.call("register_route", "j", "out", assignments=["score = 1"])
    send(db, 1, deliver_at=db.one("SELECT now() + '1 s'"))
    wait_for(lambda: payloads(db, "out"))


def test_among_many_tasks_a_poll_reads_few_and_still_hears_of_each_change_and_delay(db, own):
    server = own(WebServer(lambda request: 422 if len(server.requests) == 2 else 200))
    db.run("SELECT walroute.register_endpoint('e' || n, 'in', 'out', %s, '{}') FROM generate_series(1, 300) n", server.url)
    assert len(db.table("_task_states", 0, 250)) == 300 and len(db.table("_task_states", 0, 250)) == 250
    # From here on the scan never leaves the first task.
    poll = db.one("SELECT pg_get_functiondef('walroute._task_states'::regproc)")
    db.run(poll.replace("page[most]", "1").replace("> after_id", "< 2"))
    own(Router(db, "--config", config_file(**LOOPBACK))).start()
    db.setup("s")
    register_endpoint(db, server.url)
    db.call("produce", "s", {}, "k")
    wait_for(lambda: server.taken)
    db.call("produce", "s", {}, "k", deliver_at=db.one("SELECT now() + '0.3 s'"))
    wait_for(lambda: status(db).dead == 1)
    db.call("redrive", "s", "endpoint/e")
    wait_for(lambda: len(server.taken) == 2)


def test_a_new_router_sets_the_timer_of_a_delayed_message_without_waiting_for_the_scan(db, own):
    server = own(WebServer())
    db.setup("s")
    register_endpoint(db, server.url)
    db.call("produce", "s", {}, "k", deliver_at=db.one("SELECT now() + '30 days'"))
    db.call("route_now")
    (due,) = db.table("_due_batches", db.one("SELECT id FROM walroute._task"))
    assert due.size == 0 and 0 < due.next_ms < 86_400_000
    assert [db.table("_task_states", 0, most)[0].has_work for most in (250, 250, None)] == [True, None, True]
    poll = db.one("SELECT pg_get_functiondef('walroute._task_states'::regproc)")
    db.run(poll.replace("page[most]", "1").replace("> after_id", "> after_id * 1000"))  # only the first page has it
    db.call("produce", "s", {}, "k", deliver_at=db.one("SELECT now() + '2 s'"))
    db.call("route_now")
    own(Router(db, "--config", config_file(**LOOPBACK))).start()
    wait_for(lambda: server.taken)


def test_many_streams_do_not_slow_the_search_for_new_endpoints(db, own):
    db.run("CREATE SEQUENCE polls; CREATE SEQUENCE settlings; GRANT ALL ON polls, settlings TO PUBLIC")
    for function, old, new in [
        ("_check_in", "count(*)", "1000"),
        ("_task_states", "BEGIN", "BEGIN PERFORM nextval('public.polls');"),
        ("_settle_ids", "BEGIN", "BEGIN PERFORM nextval('public.settlings');"),
    ]:
        db.run(db.one("SELECT pg_get_functiondef(%s::regproc)", f"walroute.{function}").replace(old, new, 1))
    own(Router(db, "--config", config_file(**LOOPBACK))).start()
    wait_for(lambda: db.one("SELECT s.is_called AND p.last_value - s.last_value >= 3 FROM polls p, settlings s"))

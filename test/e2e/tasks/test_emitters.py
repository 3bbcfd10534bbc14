"""Emitters, against a real Redis."""
import json
import signal
import socket

import pytest

from emitting import config_file
from freezing import freeze
from redis_server import Redis, Subscriber
from routers import Router
from waiting import wait_for


def emitter(db):
    return db.rows("SELECT * FROM walroute.emitters")[0]


def redis_config(redis, **settings):
    path = config_file(url=redis.url, **settings)
    path.write_text(path.read_text().replace(".out]", ".main]"))
    return path


def test_payloads_are_published_compact_and_in_order(db, own):
    redis = own(Redis("--requirepass", "p@ss word")).start()
    subscriber = own(Subscriber(redis, "a %s channel", "p@ss word"))
    db.setup("s")
    db.call("register_emitter", "e", "s", "main", "a %s channel", bindings=["yes"])
    own(Router(db, "--connection", f"main=redis://:p%40ss%20word@127.0.0.1:{redis.port}/0")).start()
    db.call("produce", "s", {"a": [1, {"b": 'x, " : \\'}]}, "yes")
    db.produce("s", 3, "no")
    db.produce("s", 3000, "yes")
    assert subscriber.take(3001) == ['{"a":[1,{"b":"x, \\" : \\\\"}]}'] + [f'{{"n":{n}}}' for n in range(3000)]
    wait_for(lambda: emitter(db).backlog == 0)


@pytest.mark.router_failures("(could not open|lost) Redis connection")
def test_it_outlasts_redis_being_absent_frozen_and_restarted(db, own):
    redis = own(Redis())
    db.setup("s", "other")
    db.call("register_emitter", "e", "s", "main", "c", retry_base_delay="20ms", retry_max_delay="100ms")
    router = own(Router(db, "--config", redis_config(redis, timeout="300ms"))).start()
    ids = db.produce("s", 2)
    wait_for(lambda: router.log().count("trying again in 100 ms") > 6)
    assert "in 20 ms" in router.log() and "in 40 ms" in router.log()
    wait_for(lambda: emitter(db).state == "failing")
    assert db.drain("s", "other") == ids
    assert "emitter_failing" in [alert.alert for alert in db.table("alerts")]
    redis.start()
    wait_for(lambda: (emitter(db).state, emitter(db).backlog) == ("active", 0))

    subscriber = own(Subscriber(redis, "c"))
    freeze(redis.process)
    db.call("produce", "s", {"n": "frozen"})
    router.wait_for_log("timed out")
    db.call("produce", "s", {"n": "after"})
    redis.process.send_signal(signal.SIGCONT)
    seen = []
    while "after" not in seen:
        seen.append(json.loads(subscriber.take(1)[0])["n"])
    assert seen[0] == "frozen"
    wait_for(lambda: emitter(db).backlog == 0)

    redis.close()
    subscriber = own(Subscriber(redis.start(), "c"))
    db.call("produce", "s", {"n": "restarted"})
    assert subscriber.take(1) == ['{"n":"restarted"}']
    assert emitter(db).dead == 0


@pytest.mark.router_failures("no connection named", "WRONGPASS")
def test_a_wrong_password_or_name_is_reported_without_the_password(db, own, tmp_path):
    redis = own(Redis("--requirepass", "right")).start()
    (tmp_path / "conf").write_text(
        f"[connection.bad]\nurl = {redis.url}\npassword = hunter2\n[connection.good]\nurl = {redis.url}\npassword = right\n"
    )
    db.setup("s")
    router = own(Router(db, "--config", tmp_path / "conf")).start()
    subscriber = own(Subscriber(redis, "c", "right"))
    for connection, complaint in [("missing", "no connection named"), ("bad", "WRONGPASS")]:
        db.call("register_emitter", "e", "s", connection, "c", retry_max_delay="100ms")
        db.produce("s")
        wait_for(lambda: complaint in (emitter(db).last_error or ""))
    db.call("register_emitter", "e", "s", "good", "c")
    assert len(subscriber.take(2)) == 2 and "hunter2" not in router.log()


def test_a_payload_too_long_for_redis_is_the_only_dead_letter(db, own):
    redis = own(Redis("--proto-max-bulk-len", "1mb")).start()
    subscriber = own(Subscriber(redis, "c"))
    db.setup("s")
    db.call("register_emitter", "e", "s", "main", "c", max_batch_bytes=10_000_000)
    ids = db.call("produce_batch", "s", [{"n": 1}, {"n": "x" * 2_000_000}, {"n": 3}])
    own(Router(db, "--connection", f"main={redis.url}")).start()
    assert subscriber.take(2) == ['{"n":1}', '{"n":3}']
    wait_for(lambda: emitter(db).backlog == 0)
    assert db.column("SELECT message_id FROM walroute.dead_letters") == [ids[1]]


@pytest.mark.router_failures("could not open Redis connection")
def test_a_destroyed_emitter_finishes_what_came_before_unless_forced(db, own):
    redis = own(Redis()).start()
    subscriber = own(Subscriber(redis, "c"))
    db.setup("s")
    for name in ["drains", "forced"]:
        db.call("register_emitter", name, "s", "main", "c")
    db.call("produce", "s", {"n": "before"})
    db.call("destroy_emitter", "drains")
    db.call("destroy_emitter", "forced", force=True)
    db.call("produce", "s", {"n": "between"})
    own(Router(db, "--connection", f"main={redis.url}")).start()
    wait_for(lambda: db.rows("SELECT * FROM walroute.emitters") == [])
    db.call("register_emitter", "drains", "s", "main", "c")
    db.call("produce", "s", {"n": "after"})
    assert subscriber.take(2) == ['{"n":"before"}', '{"n":"after"}']


def with_emitter(db, own, redis, timeout="5s", **settings):
    db.setup("s")
    db.setup("errors")
    db.call("register_emitter", "e", "s", "main", "c", retry_base_delay="20ms", retry_max_delay="100ms", **settings)
    return own(Router(db, "--config", redis_config(redis, timeout=timeout))).start()


@pytest.mark.router_failures("leads to a replica")
@pytest.mark.parametrize("options", ["--user default on nopass &* +@all -@dangerous".split(), ["--rename-command", "HELLO", ""]])
def test_nothing_is_acknowledged_by_a_replica(db, own, options):
    redis = own(Redis(*options, "--user", "admin", "on", ">pw", "+@all")).start()
    subscriber = own(Subscriber(redis, "c"))
    with_emitter(db, own, redis)
    db.call("produce", "s", "1")
    assert subscriber.take(1) == ["1"]
    wait_for(lambda: emitter(db).backlog == 0)
    silent_primary = own(socket.create_server(("127.0.0.1", 0)))
    redis.command("--user", "admin", "--pass", "pw", "REPLICAOF", *silent_primary.getsockname())
    db.call("produce", "s", "2")
    wait_for(lambda: emitter(db).state == "failing")
    assert emitter(db).backlog == 1
    redis.command("--user", "admin", "--pass", "pw", "REPLICAOF", "NO", "ONE")
    db.call("produce", "s", "3")
    assert subscriber.take(2) == ["2", "3"]


@pytest.mark.parametrize(
    "options",
    [["--proto-max-bulk-len", "1200000", "--rename-command", "CONFIG", ""], ["--client-query-buffer-limit", "1200002"]],
)
def test_an_oversized_message_gets_on_error_whichever_limit_it_meets(db, own, options):
    redis = own(Redis(*options)).start()
    subscriber = own(Subscriber(redis, "c"))
    with_emitter(db, own, redis, on_error="send", error_stream="errors", max_batch_bytes=10_000_000)
    ids = db.call("produce_batch", "s", ['"%s"' % ("x" * (length - 2)) for length in [5, 1_200_001, 1_200_000, 9_000_000, 6]])
    assert [len(text) for text in subscriber.take(3)] == [5, 1_200_000, 6]
    wait_for(lambda: emitter(db).backlog == 0)
    rejected = "SELECT (headers -> 'message_id')::bigint FROM walroute.messages WHERE stream = 'errors' ORDER BY message_id"
    assert db.column(rejected) == [ids[1], ids[3]]


@pytest.mark.router_failures("(could not open|lost) Redis connection")
def test_a_connection_lost_under_a_long_message_blames_nobody(db, own):
    redis = own(Redis("--rename-command", "CONFIG", "")).start()
    router = with_emitter(db, own, redis, timeout="300ms", on_error="ignore")
    subscriber = own(Subscriber(redis, "c"))
    redis.command("CLIENT", "PAUSE", 3_600_000, "WRITE")
    db.call("produce", "s", '"%s"' % ("x" * 1_500_000))
    wait_for(lambda: router.log().count("lost Redis connection") > 2)
    redis.command("CLIENT", "UNPAUSE")
    assert len(subscriber.take(1)[0]) == 1_500_002


@pytest.mark.router_failures("refused: NOPERM")
def test_a_lease_outlasts_failures_and_routers_in_order_and_on_its_first_attempt(db, own):
    redis = own(Redis()).start()
    subscriber = own(Subscriber(redis, "c"))
    redis.command("ACL", "SETUSER", "default", "-publish")
    router = with_emitter(db, own, redis)
    db.call("alter_consumer", "s", "emitter/e", max_attempts=1)
    db.call("produce", "s", "0", deliver_at=db.one("SELECT now() + '0.2 s'"))
    wait_for(lambda: db.status("s", "emitter/e").leased == 1)
    for n in range(1, 4):
        db.call("produce", "s", str(n))
        failures = router.log().count("NOPERM")
        wait_for(lambda: router.log().count("NOPERM") > failures + 1)
        router.kill()
        router.start()
    router.kill()
    redis.command("ACL", "SETUSER", "default", "+publish")
    router.start()
    assert subscriber.take(4) == ["0", "1", "2", "3"]
    wait_for(lambda: (emitter(db).state, emitter(db).backlog) == ("active", 0))
    assert db.rows("SELECT DISTINCT status, attempt FROM walroute.deliveries") == [("done", 1)]

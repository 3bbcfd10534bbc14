"""What endpoints have beyond webhook emitters. Every URL here leads to the test's own server on loopback."""
import contextlib
import json
import os
import socket
from collections.abc import Callable

import pytest
import standardwebhooks

from clusters import SteppedCluster
from database import Db
from emitting import LOOPBACK, certificate, config_file, dead_letters, doctor_on, register_endpoint, start_webhooks, status
from emitting import wait_until_failing, wait_until_sent
from name_server import NameServer
from restoring import restored_copy
from routers import Router, Watched
from waiting import wait_for
from web_server import WebServer, hang

pytestmark = pytest.mark.router_failures('connection "')

DAY = 86400

# The server's time limits go by its clock, so a step ahead ends the WAL sender, and any step of upkeep that is running.
steps_ahead = pytest.mark.router_failures("router: server closed the connection", "(janitor|vacuum): .* statement timeout")


def produce(db: Db, *payloads: object, key: str | None = None) -> list[int]:
    count = len(payloads)
    return db.call("produce_batch", "s", list(map(json.dumps, payloads)), ["k"] * count, message_keys=[key] * count)


def alerts(db: Db) -> list[str]:
    return [alert.alert for alert in db.table("alerts")]


def test_signatures_verify_across_rotations(db: Db, own: Callable) -> None:
    server = own(WebServer())
    router = start_webhooks(db, own, "endpoint", server.url + "/in?v=1", forward_headers="trace")
    secrets = [register_endpoint(db, server.url + "/in?v=1")]

    def accepted() -> list[bool]:
        db.call("produce", "s", {"é": 1}, "k", {"trace": "t", "internal": "x"})
        wait_until_sent(db)
        request, results = server.requests[-1], []
        assert (request.place, request.headers["trace"], "internal" in request.headers) == ("/in/c?v=1", "t", False)
        for secret in secrets:
            results.append(False)
            with contextlib.suppress(standardwebhooks.WebhookVerificationError):
                results[-1] = standardwebhooks.Webhook(secret).verify(request.body, request.headers) == {"é": 1}
        return results

    assert status(db).last_success_at is None and accepted() == [True] and status(db).last_success_at
    secrets += [db.call("rotate_endpoint_secret", "e") for _ in range(2)]
    assert accepted() == [True, True, True]
    secrets.append(db.call("rotate_endpoint_secret", "e", "1ms"))
    db.run("SELECT pg_sleep(0.002)")
    assert accepted() == [False, False, False, True]
    assert not any(secret.removeprefix("whsec_") in router.log() for secret in secrets)


def test_loopback_is_refused_by_number_by_name_and_over_another_emitters_connection(db: Db, own: Callable) -> None:
    authority, key = certificate()
    secure, plain, connections = own(WebServer(tls=(authority, key))), own(WebServer()), []
    for server in secure, plain:
        server.verify_request = lambda request, address: not connections.append(address)
    path = config_file(url="endpoints:", ca_file=authority)
    path.write_text(path.read_text() + f"[connection.own]\nurl = {secure.url}\nca-file = {authority}\n")
    db.setup("s")
    names = own(NameServer(lambda name: []))
    names.start(own(Router(db, "--config", path)))
    urls = {"not public": secure.url, "is not public": secure.url.replace("127.0.0.1", "localhost"), "not https": plain.url}
    urls["address is not public"] = secure.url.replace("127.0.0.1", "[::ffff:127.0.0.1]")
    for words, url in urls.items():
        register_endpoint(db, url)
        produce(db, 1)
        wait_until_failing(db, words)
        db.call("destroy_endpoint", "e")
    assert connections == [] and names.asked == set()

    db.call("register_emitter", "ours", "s", "own", "ours")
    produce(db, 2)
    wait_until_sent(db)
    db.call("destroy_emitter", "ours", True)
    register_endpoint(db, secure.url)
    produce(db, 3)
    wait_until_failing(db, "not public")
    assert secure.payloads() == [2] and len(connections) == 1


def test_no_proxy_is_used_and_no_redirect_followed(db: Db, own: Callable, monkeypatch: pytest.MonkeyPatch) -> None:
    tls = certificate()
    proxy = own(WebServer())
    server = own(WebServer(lambda request: (307, {"Location": proxy.url}), tls))
    for name in "https_proxy", "http_proxy", "all_proxy":
        monkeypatch.setenv(name, proxy.url)
    monkeypatch.setenv("no_proxy", "none.invalid")
    start_webhooks(db, own, "endpoint", server.url, ca_file=tls[0])
    produce(db, 1)
    wait_until_failing(db, "answered 307")
    assert proxy.requests == []


def test_endpoints_and_emitters_cannot_use_each_others_connections(db: Db, own: Callable) -> None:
    server = own(WebServer())
    db.setup("s")
    register_endpoint(db, server.url)
    db.call("register_emitter", "other", "s", "theirs", server.url)
    own(Router(db, "--connection", f"out={server.url}", "--connection", "theirs=endpoints:")).start()
    produce(db, 1)
    wait_until_failing(db, "is not for endpoints")
    wait_for(lambda: "is only for endpoints" in (status(db, "other").last_error or ""))
    assert server.requests == [] and doctor_on(db, **LOOPBACK)["ok"]
    for mistake in {"allow_networks": "127.0.0.1/8"}, {"secret": "AAAA"}, {"url": "endpoints:x"}:
        assert not doctor_on(db, **LOOPBACK | mistake)["ok"]


def test_a_410_disables_it_and_keeps_the_backlog_until_it_is_enabled(db: Db, own: Callable) -> None:
    server = own(WebServer(lambda request: 410))
    db.setup("s")
    register_endpoint(db, server.url)
    router = own(Watched(db, "--config", config_file(**LOOPBACK))).start()
    first, _ = produce(db, 1, 2, key="a")
    wait_for(lambda: status(db).state == "disabled")
    produce(db, 3, key="a")
    register_endpoint(db, server.url)
    db.routed()
    db.run("SET walroute.stalled_after = '0'")
    assert (status(db).state, status(db).backlog, len(server.requests), alerts(db)) == ("disabled", 3, 1, ["endpoint_disabled"])
    assert [row.error for row in db.table("list_attempts", "s", first)] == ["38000: the endpoint answered 410"]
    router.wait_for_log("it is now disabled")
    assert "trying again" not in router.log() and db.status("s", "endpoint/e").runnable == 0
    assert db.table("explain_delivery", "s", "endpoint/e", first)[0].detail.startswith(
        "The endpoint is disabled, since it answered 410, and gets nothing until walroute.enable_endpoint('e'). "
        "A try that spent no attempt failed (38000: the endpoint answered 410)."
    )
    metrics = {name: value for name, value in router.metrics().items() if "endpoint" in name or "emitter" in name}
    assert metrics == {'endpoints{stream="s",state="disabled"}': 1, "endpoint_failures_total": 1, "emitter_failures_total": 0}
    server.answer = lambda request: 200
    assert db.call("enable_endpoint", "e") and not db.call("enable_endpoint", "e")
    wait_until_sent(db)
    db.call("redeliver", "s", "endpoint/e", message_ids=[first])
    wait_for(lambda: server.payloads() == [1, 2, 3, 1] and status(db).state == "active")


def test_a_dump_keeps_the_secrets_the_backlog_and_what_is_disabled(db: Db, own: Callable) -> None:
    server = own(WebServer(lambda request: 410))
    router = start_webhooks(db, own, "endpoint", server.url)
    secrets = [register_endpoint(db, server.url), db.call("rotate_endpoint_secret", "e")]
    produce(db, 1, 2, key="a")
    wait_for(lambda: status(db).state == "disabled")
    router.stop()
    server.answer = lambda request: 200
    copy = restored_copy(db, own)
    own(Router(copy, "--config", config_file(**LOOPBACK))).start()
    register_endpoint(copy, server.url + "/new", "new")
    produce(copy, 3, key="a")
    wait_for(lambda: server.taken)
    assert (status(copy).state, status(copy).backlog) == ("disabled", 3)
    copy.call("enable_endpoint", "e")
    wait_until_sent(copy)
    for secret in secrets:
        assert [standardwebhooks.Webhook(secret).verify(r.body, r.headers) for r in server.taken[1:]] == [1, 2, 3]


def test_a_410_from_the_address_that_it_had_before_disables_nothing(db: Db, own: Callable) -> None:
    moved = []
    server = own(WebServer(lambda request: 200 if "new" in request.place else wait_for(lambda: moved) and 410))
    start_webhooks(db, own, "endpoint", server.url)
    produce(db, 1)
    wait_for(lambda: server.requests)
    moved.append(register_endpoint(db, server.url + "/new"))
    wait_for(lambda: server.taken and status(db).state == "active")


@steps_ahead
def test_five_days_disable_an_endpoint_unless_one_message_explains_them(own: Callable) -> None:
    cluster = own(SteppedCluster())
    db = own(cluster.create_database())
    answers = {"broken": 500, "limited": 429, "lone": 400, "ours": 400, "recovers": 500, "keyed": 500}
    server = own(WebServer(lambda request: 200 if b"good" in request.body else answers[request.place.split("/")[1]]))
    db.setup("s")
    db.call("register_emitter", "ours", "s", "web", "ours", ["ours"], retry_max_delay="250ms", on_error="ignore")
    for name in answers.keys() - {"ours"}:
        register_endpoint(db, f"{server.url}/{name}", name, [name])
    own(Router(db, "--config", config_file(**LOOPBACK), "--connection", f"web={server.url}")).start()
    for name in [*answers, "broken", "recovers", "keyed"]:
        db.call("produce", "s", '"bad"', name, message_key="one" if name == "keyed" else None)

    def after_more_tries(days: float) -> dict[str, tuple]:
        cluster.set_clock(int(days * DAY))
        before = len(server.requests)
        for name in answers:
            wait_for(
                lambda: sum(request.place.startswith(f"/{name}") for request in server.requests[before:]) >= 4
                or status(db, name).state == "disabled"
                or status(db, name).backlog == 0
                and server.requests
            )
        return {name: (status(db, name).state, status(db, name).backlog, status(db, name).dead) for name in answers}

    db.routed()
    failing = {name: ("failing", 2 if name in ("broken", "recovers", "keyed") else 1, 0) for name in answers}
    for days in 0, 4.9:
        wait_for(lambda: after_more_tries(days) == failing)
    db.call("produce", "s", '"good"', "recovers")
    wait_for(lambda: server.taken and status(db, "recovers").last_success_at)
    expected = {"broken": ("disabled", 2, 0), "limited": ("disabled", 1, 0), "lone": ("active", 0, 1), "ours": ("active", 0, 1)}
    wait_for(lambda: after_more_tries(5.1) == failing | expected | {"keyed": ("disabled", 1, 1)})
    assert set(dead_letters(db).values()) == {f"38000: the endpoint answered {code}" for code in (400, 500)}


@steps_ahead
def test_five_days_of_refusals_disable_an_endpoint_but_do_not_count_towards_an_outage(own: Callable) -> None:
    cluster = own(SteppedCluster())
    db = own(cluster.create_database())
    server = own(WebServer(lambda request: int(request.body)))
    db.setup("s")
    names = ["refuses", "recovers", "fails"]
    for name in names:
        register_endpoint(db, f"{server.url}/{name}", name, [name])
    own(Router(db, "--config", config_file(**LOOPBACK))).start()

    def answer(name: str, code: int) -> tuple[str, int]:
        db.call("produce", "s", str(code), name)
        wait_until_sent(db)
        return status(db, name).state, status(db, name).dead

    assert [answer(name, 422) for name in names] == [("active", 1)] * 3
    cluster.set_clock(int(4.9 * DAY))
    assert [answer("refuses", 413), answer("recovers", 200)] == [("active", 2), ("active", 1)]
    cluster.set_clock(int(5.1 * DAY))
    assert [answer("refuses", 422), answer("recovers", 422)] == [("disabled", 3), ("active", 2)]
    db.call("enable_endpoint", "refuses")
    assert answer("refuses", 422) == ("active", 4)
    db.call("produce", "s", "429", "fails")
    wait_for(lambda: sum(request.body == b"429" for request in server.requests) >= 3 and status(db, "fails").state == "failing")


def test_rate_and_concurrency_count_for_each_endpoint(db: Db, own: Callable) -> None:
    server = own(WebServer(lambda request: hang))
    db.setup("s")
    for name in "abc":
        register_endpoint(db, f"{server.url}/{name}", name)
    own(Router(db, "--config", config_file(**LOOPBACK, rate=0.001, concurrency=1, timeout="30m"))).start()
    produce(db, 1, 2)
    wait_for(lambda: sorted(request.place for request in server.requests) == ["/a/c", "/b/c", "/c/c"])


@pytest.mark.parametrize("payloads", [[1] * 500, ["x" * 3_000_000]], ids=["many", "long"])
def test_one_that_hangs_holds_no_transaction_no_other_endpoint_and_no_stop(db: Db, own: Callable, payloads: list) -> None:
    stuck, sound = own(WebServer(lambda request: hang)), own(WebServer())
    db.setup("s")
    register_endpoint(db, stuck.url, "stuck")
    router = own(Router(db, "--config", config_file(**LOOPBACK, timeout="30m"), "--task-connections", 1)).start()
    produce(db, *payloads)
    wait_for(lambda: stuck.requests)
    register_endpoint(db, sound.url, "sound")
    produce(db, *payloads)
    wait_for(lambda: len(sound.taken) == len(payloads))
    busy = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'walroute tasks' AND state <> 'idle'"
    wait_for(lambda: not db.column(busy))
    router.stop()
    assert status(db, "stuck").backlog == 2 * len(payloads)


def test_thousands_of_requests_that_hang_are_bounded_and_leave_room_for_another_endpoint(db: Db, own: Callable) -> None:
    silent, server = own(socket.create_server(("127.0.0.1", 0), backlog=4096)), own(WebServer())
    db.setup("s")
    for n in range(12):
        register_endpoint(db, f"http://127.0.0.1:{silent.getsockname()[1]}", f"silent{n}", ["theirs"])
    register_endpoint(db, server.url, bindings=["k"])
    router = own(Router(db, "--config", config_file(**LOOPBACK, concurrency=256, timeout="30m"))).start()
    db.produce("s", 256, "theirs")
    wait_for(lambda: db.one("SELECT count(*) FROM walroute.leases") == 12)
    produce(db, 1, 2, 3)
    wait_for(lambda: len(server.taken) == 3)
    assert 2048 < len(os.listdir(f"/proc/{router.process.pid}/fd")) < 2200

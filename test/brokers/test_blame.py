"""A failed webhook counts against its message only if another message has succeeded since its last try."""
import email.utils
import itertools
import json
import re
import threading
import time

import pytest

from emitting import check_arrivals, dead_letters, reload_with, start_emitter, start_webhooks, status
from emitting import NEVER, wait_until_failing, wait_until_sent
from waiting import wait_for
from web_server import WebServer, hang, hang_up, reset

pytestmark = pytest.mark.router_failures('connection "out"')

both_kinds = pytest.mark.parametrize("kind", ["emitter", "endpoint"])


def start(db, own, answer, emitter=None, max_attempts=1, kind="emitter", **settings):
    server = own(WebServer(answer))
    router = start_webhooks(db, own, kind, server.url, emitter, **settings)
    db.call("alter_consumer", "s", f"{kind}/e", max_attempts=max_attempts)
    return server, router


def unless_bad(answer):
    return lambda request: answer if b"bad" in request.body else 200


def produce(db, payloads, keys=None):
    return db.call("produce_batch", "s", [json.dumps(payload) for payload in payloads], ["k"] * len(payloads), message_keys=keys)


def wait_for_pauses(router, count):
    before = router.log().count("trying again")
    wait_for(lambda: router.log().count("trying again") >= before + count)


def attempts(db):
    return db.rows("SELECT DISTINCT status, attempt FROM walroute.deliveries")


@pytest.mark.parametrize(
    "kind, answer",
    [("emitter", answer) for answer in [(302, {"Location": "/elsewhere"}), 400, 410, 429, 500, reset]]
    + [("endpoint", answer) for answer in [401, 429, 521, reset]],
)
def test_a_server_that_fails_everything_costs_no_message_anything(db, own, kind, answer):
    server = own(WebServer())
    router = start_webhooks(db, own, kind, server.url + "/hunter2", header="Authorization: hunter2")
    db.call("alter_consumer", "s", f"{kind}/e", max_attempts=1)
    produce(db, ["before"])
    wait_until_sent(db)
    server.answer = lambda request: answer
    produce(db, ["hunter2"] * 30)
    wait_for_pauses(router, 8)
    wait_until_failing(db, "request failed" if answer is reset else "answered")
    assert f"{kind}_failing" in [alert.alert for alert in db.table("alerts")]
    sample = {"emitter": 'emitter_failing{emitter="e"}', "endpoint": 'endpoints{stream="s",state="failing"}'}[kind]
    assert f"walroute_{sample} 1\n" in db.column("SELECT samples FROM walroute._gauges()")
    server.answer = lambda request: 200
    wait_until_sent(db)
    wait_for(lambda: status(db).state == "active")
    assert len(server.taken) == 31 and {request.place for request in server.requests} == {"/hunter2/c"}
    assert attempts(db) == [("done", 1)] and "hunter2" not in router.log() + status(db).last_error


@pytest.mark.parametrize("keys", [["k"], ["k"] * 20], ids=["one message", "one key"])
@both_kinds
def test_with_no_other_key_to_try_it_stays_failing_and_every_try_is_logged(db, own, kind, keys):
    server, router = start(db, own, unless_bad(400), kind=kind)
    first, *_ = produce(db, ["bad", *range(len(keys) - 1)], keys)
    wait_until_failing(db, "answered 400")
    wait_for(lambda: status(db).state != "failing" or len(server.requests) >= 8)
    assert status(db).state == "failing" and not server.taken
    server.answer = lambda request: 200
    wait_until_sent(db)
    failures = len(server.requests) - len(keys)
    assert server.payloads() == ["bad", *range(len(keys) - 1)] and attempts(db) == [("done", 1)]
    assert router.log().count(f"message {first} was not delivered: the endpoint answered 400; that spends no") == failures
    assert db.column("SELECT error FROM walroute._delivery_log") == ["38000: the endpoint answered 400"] * failures
    assert re.findall(r"trying again in (\d+) ms", router.log())[:6] == ["20", "40", "80", "160", "200", "200"]


@pytest.mark.parametrize(
    "answer, error", [(403, "answered 403"), (503, "answered 503"), (hang_up, "request failed"), (hang, "not answer in time")]
)
@both_kinds
def test_a_message_that_fails_while_others_succeed_spends_attempts_and_holds_only_its_key(db, own, kind, answer, error):
    server, _ = start(db, own, unless_bad(answer), max_attempts=2, timeout="1s" if answer is hang else "30m", kind=kind)
    bad, _ = produce(db, ["bad", "behind"], ["a", "a"])
    wait_until_failing(db, error)
    for n in itertools.count():
        assert n < 2000
        produce(db, [n], ["b"])
        wait_for(lambda: n in server.payloads())
        if "behind" in server.payloads():
            break
    wait_for(lambda: status(db).state == "active")
    assert list(dead_letters(db)) == [bad] and error in dead_letters(db)[bad] and n >= 1
    assert db.one("SELECT attempt FROM walroute.dead_letters") == 2


@both_kinds
def test_a_bad_messages_pause_delays_no_other_and_its_own_key_does_not_end_it(db, own, kind):
    server, _ = start(db, own, unless_bad(500), NEVER, max_attempts=5, kind=kind)
    produce(db, ["bad"], ["a"])
    wait_until_failing(db, "answered 500")
    for n in range(5):
        produce(db, [n], ["a"])
        db.routed()
    produce(db, ["other"], ["b"])
    wait_for(lambda: db.one("SELECT max(attempt) FROM walroute.deliveries WHERE status = 'retrying'") == 1)
    wait_for(lambda: status(db).state == "active")
    assert [json.loads(request.body) for request in server.requests] == ["bad", "other", "bad"]


@both_kinds
def test_a_probe_that_hangs_delays_no_other_message(db, own, kind):
    answers = iter([500])
    server, _ = start(db, own, lambda request: next(answers, hang) if b"bad" in request.body else 200, timeout="30m", kind=kind)
    produce(db, ["bad"])
    wait_for(lambda: len(server.requests) == 2)
    wait_until_failing(db, "answered 500")
    produce(db, ["other"])
    wait_for(lambda: server.taken and status(db).state == "active")


@pytest.mark.parametrize(
    "keys, concurrency",
    [([f"k{n}" for n in range(1500)], 8), ([None] * 40, 1), (["k"] * 3000, 8)],
    ids=["more keys than a lease", "no keys", "one key"],
)
@both_kinds
def test_probes_reach_good_messages_behind_any_number_of_bad_ones(db, own, kind, keys, concurrency):
    server, _ = start(db, own, unless_bad(403), max_attempts=100, concurrency=concurrency, kind=kind)
    produce(db, ["bad"] * len(keys) + ["good"], [*keys, "good"])
    wait_for(lambda: server.taken)
    assert server.requests.index(server.taken[0]) <= 60


@both_kinds
def test_many_bad_messages_become_dead_letters_as_good_ones_pass(db, own, kind):
    server, _ = start(db, own, unless_bad(400), kind=kind)
    bad = produce(db, ["bad"] * 100)
    for n in itertools.count():
        produce(db, [n])
        wait_for(lambda: n in server.payloads())
        if status(db).dead == len(bad):
            break
    wait_until_sent(db)
    assert sorted(dead_letters(db)) == bad


@both_kinds
def test_retries_of_bad_messages_take_no_more_than_their_share_from_a_backlog(db, own, kind):
    delays = {"retry_base_delay": "1ms", "retry_max_delay": "1ms"}
    server, _ = start(db, own, unless_bad(400), delays, max_attempts=1000, kind=kind)
    produce(db, ["bad" if n % 4 == 0 else n for n in range(1200)])
    wait_for(lambda: len(server.taken) == 900 or len(server.requests) > 3600, 120)
    assert len(server.taken) == 900


@both_kinds
def test_every_failed_request_of_a_batch_is_logged(db, own, kind):
    _, router = start(db, own, lambda request: 422, kind=kind)
    produce(db, range(50))
    wait_until_sent(db)
    assert router.log().count("was not delivered: the endpoint answered 422") == 50


@both_kinds
def test_a_success_that_was_sent_before_the_failure_is_no_evidence(db, own, kind):
    release = threading.Event()
    server, router = start(db, own, lambda request: release.wait(60) and 200 if b"slow" in request.body else 500, kind=kind)
    produce(db, ["slow"])
    wait_for(lambda: server.requests)
    produce(db, ["caught"])
    wait_until_failing(db, "answered 500")
    release.set()
    wait_for(lambda: status(db).backlog == 1)
    wait_for_pauses(router, 3)
    assert (status(db).state, status(db).dead, server.payloads()) == ("failing", 0, ["slow"])


@both_kinds
def test_restarts_during_an_outage_spend_nothing(db, own, kind):
    server, router = start(db, own, lambda request: 500, kind=kind)
    produce(db, range(3))
    for _ in range(2):
        wait_for_pauses(router, 3)
        router.kill()
        router.start()
    wait_for_pauses(router, 3)
    wait_until_failing(db, "answered 500")
    server.answer = lambda request: 200
    wait_until_sent(db)
    assert attempts(db) == [("done", 1)]


@pytest.mark.parametrize("answer, max_attempts", [(500, 15), (429, 1)])
@both_kinds
def test_an_endpoint_that_flaps_or_limits_the_rate_gets_everything_in_order(db, own, kind, answer, max_attempts):
    count = itertools.count()
    server, _ = start(db, own, lambda request: 200 if next(count) % 60 < 50 else answer, max_attempts=max_attempts, kind=kind)
    keys = [f"k{n % 20}" for n in range(200)]
    produce(db, [{"n": n} for n in range(200)], keys)
    wait_until_sent(db)
    assert check_arrivals(keys, server.taken) == 0


@pytest.mark.parametrize("way_out", ["reload", "register", "cancel", "skip"])
def test_an_operator_need_not_wait_for_the_pause(db, own, way_out):
    server, router = start(db, own, lambda request: 200 if "mended" in request.place else 400, NEVER)
    ids = produce(db, range(3))
    wait_until_failing(db, "answered 400")
    if way_out == "reload":
        reload_with(router, url=server.url + "/mended")
    elif way_out == "register":
        db.call("register_emitter", "e", "s", "out", "mended", **NEVER)
    else:
        db.call(way_out, "s", ids if way_out == "cancel" else "emitter/e")
    wait_until_sent(db)
    wait_for(lambda: status(db).state == "active")
    assert len(server.taken) == (3 if way_out in ("reload", "register") else 0)


def test_an_emitter_that_is_resumed_finds_out_at_once_that_it_is_still_failing(db, own):
    server, _ = start(db, own, lambda request: 500, NEVER)
    produce(db, [1])
    wait_until_failing(db, "answered 500")
    db.call("pause", "s", "emitter/e")
    wait_for(lambda: "emitter_failing" not in [alert.alert for alert in db.table("alerts")])
    db.call("resume", "s", "emitter/e")
    wait_for(lambda: len(server.requests) == 2 and status(db).state == "failing")


@pytest.mark.parametrize("answer, as_date", [(429, False), (500, False), (413, False), (400, True)])
@both_kinds
def test_retry_after_stops_all_requests_whatever_the_status(db, own, kind, answer, as_date):
    after = email.utils.formatdate(time.time() + 1800, usegmt=True) if as_date else "1800"
    server, router = start(db, own, lambda request: (answer, {"Retry-After": after}), concurrency=1, kind=kind)
    produce(db, range(3))
    wait_until_failing(db, f"answered {answer}")
    produce(db, ["later"])
    db.routed()
    (pause_ms,) = re.findall(r"trying again in (\d+) ms", router.log())
    assert 1_500_000 < int(pause_ms) <= 1_800_000 and len(server.requests) == 1


def test_a_tunnel_that_never_opened_is_no_request(db, own, monkeypatch):
    proxy, server = own(WebServer()), own(WebServer())
    monkeypatch.setenv("https_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "none.invalid")
    start_emitter(db, own, "c", url=server.url.replace("http:", "https:"), timeout="200ms")
    db.call("alter_consumer", "s", "emitter/e", max_attempts=1)
    produce(db, [1])
    wait_for(lambda: len(proxy.requests) >= 2 or status(db).dead)
    wait_until_failing(db, "could not connect")

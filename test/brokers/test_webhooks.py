"""Emitters that POST to a real web server."""
import base64
import json
import threading
import time

import pytest
import standardwebhooks

from emitting import certificate, check_arrivals, config_file, dead_letters, doctor_on, keyed_load, start_emitter, status
from emitting import NEVER, reload_with, start_webhooks, wait_for_progress, wait_until_failing, wait_until_sent
from routers import Router
from sandbox import free_port
from waiting import wait_for
from web_server import WebServer, endless, hang

pytestmark = pytest.mark.router_failures('connection "out"')

both_kinds = pytest.mark.parametrize("kind", ["emitter", "endpoint"])
SECRETS = ["whsec_" + base64.b64encode(key).decode() for key in (b"an old key, of 26 bytes...", b"\0a new one, 23 bytes ...")]


def test_a_request_has_the_payload_its_headers_and_a_signature_for_each_secret(db, own, monkeypatch):
    server = own(WebServer())
    monkeypatch.setenv("NEW_SECRET", SECRETS[1])
    settings = {"secret": SECRETS[0], "secret_env": "NEW_SECRET", "header": ["Authorization: Bearer t", "X-Team: ours"]}
    settings["forward_headers"] = "trace, n, nested, empty, nothing"
    start_emitter(db, own, "in/{routing_key}", url=f"{server.url}/hooks?v=1", **settings)
    headers = {"trace": "abc", "n": 7, "nested": {"a": [1]}, "empty": "", "nothing": None}
    db.call("produce", "s", {"é": [1, "a b"]}, "orders.eu", headers, "k 1")
    wait_until_sent(db)
    (request,) = server.requests
    assert (request.place, request.body.decode()) == ("/hooks/in/orders.eu?v=1", '{"é":[1,"a b"]}')
    expected = {"walroute-stream": "s", "walroute-routing-key": "orders.eu", "walroute-message-key": "k 1", "trace": "abc"}
    expected |= {"n": "7", "nested": '{"a": [1]}', "empty": "", "nothing": "null", "content-type": "application/json"}
    expected |= {"authorization": "Bearer t", "x-team": "ours", "webhook-id": request.headers["walroute-id"]}
    assert request.headers.items() >= expected.items()
    for secret in SECRETS:
        assert standardwebhooks.Webhook(secret).verify(request.body, request.headers) == {"é": [1, "a b"]}
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRETS[0]).verify(request.body + b" ", request.headers)


def test_no_key_or_header_changes_the_host_leaves_the_path_or_adds_a_header(db, own):
    server = own(WebServer())
    start_emitter(db, own, "{routing_key}", url=f"{server.url}/hooks/", header="X-Team: ours", forward_headers="*")
    leaving = [db.call("produce", "s", {}, key) for key in ["..", ".", "../admin", "a/../..", "..\\x", "..;x"]]
    own_headers = {"Host": "evil", "x_team": "theirs", "X-TEAM": "theirs", "Content-Length": "0", "Transfer-Encoding": "chunked"}
    own_headers |= {"Walroute-Id": "x", "walroute-id": "x", "webhook-id": "x", "a\r\nb: c": "d", "e": "f\r\ng: h", "": "i"}
    db.call("produce", "s", {}, "@evil/?a#b %2e\r\nx: y", own_headers, " é")
    wait_until_sent(db)
    (request,) = server.requests
    assert sorted(dead_letters(db)) == leaving
    assert request.place == "/hooks/%40evil%2F%3Fa%23b%20%252e%0D%0Ax%3A%20y" and request.body == b"{}"
    usual = {"host", "user-agent", "accept", "content-type", "content-length", "webhook-timestamp", "walroute-stream"}
    assert {name: value for name, value in request.headers.items() if name not in usual} == {
        "x-team": "ours",
        "a%0d%0ab%3a%20c": "d",
        "e": "f%0D%0Ag%3A%20h",
        "walroute-routing-key": request.place.removeprefix("/hooks/"),
        "walroute-message-key": "%20%C3%A9",
        "walroute-id": request.headers["webhook-id"],
        "webhook-id": request.headers["walroute-id"],
    }
    assert request.headers["host"] == server.url.removeprefix("http://")


@pytest.mark.parametrize(
    "named, forwarded",
    [
        ([], set()),
        (["TRACEPARENT,x-user", "x-shop-*  headers"], {"traceparent", "x-user", "x-shop-id", "headers"}),
    ],
)
def test_only_the_headers_that_the_connection_names_are_forwarded(db, own, named, forwarded):
    server = own(WebServer())
    start_emitter(db, own, "c", url=server.url, forward_headers=named)
    names = ["traceparent", "X-User", "x_user", "x-user-token", "x-use", "X-Shop-Id", "x-shop", "internal"]
    for headers in dict.fromkeys(names, "private"), json.dumps(["private"]):
        db.call("produce", "s", {}, None, headers)
    wait_until_sent(db)
    assert len(server.taken) == 2
    assert {name for request in server.taken for name, value in request.headers.items() if "private" in value} == forwarded


def test_with_encoding_text_a_string_goes_as_its_characters(db, own):
    server = own(WebServer())
    start_emitter(db, own, "/", url=f"{server.url}/exact", encoding="text", concurrency=1)
    db.call("produce_batch", "s", [json.dumps('{"a":  1.50}\n'), '""', {"b": 2}])
    wait_until_sent(db)
    assert [(r.place, r.body, r.headers["content-type"].split(";")[0]) for r in server.requests] == [
        ("/exact", b'{"a":  1.50}\n', "text/plain"),
        ("/exact", b"", "text/plain"),
        ("/exact", b'{"b":2}', "application/json"),
    ]


@pytest.mark.parametrize("late_answer", [200, 500, 429])
@both_kinds
def test_other_keys_go_on_while_requests_hang_and_a_late_answer_counts(db, own, kind, late_answer):
    release, late = threading.Event(), {b'"slow a"': late_answer, b'"slow b"': 200}
    server = own(WebServer(lambda request: release.wait(60) and late.pop(request.body) if request.body in late else 200))
    start_webhooks(db, own, kind, server.url, timeout="30m")
    for key, waiting in ("a", 2), ("b", 4):
        payloads = [f'"slow {key}"', f'"behind {key}"', "1", "2", "3"]
        db.call("produce_batch", "s", payloads, ["k"] * 5, message_keys=[key, key, "c", "c", "c"])
        db.routed()
        wait_for(lambda: status(db).backlog == waiting)
    assert server.payloads() == [1, 2, 3] * 2
    release.set()
    wait_until_sent(db)
    for key in "ab":
        assert [each for each in server.payloads()[6:] if each.endswith(key)] == [f"slow {key}", f"behind {key}"]
    assert db.one("SELECT max(attempt) FROM walroute.deliveries") == 1


@pytest.mark.parametrize("on_error", ["log", "ignore", "send"])
def test_the_messages_fault_gets_on_error_at_once(db, own, on_error):
    server = own(WebServer(lambda request: 422 if b"bad" in request.body else 204))
    db.setup("errors")
    start_emitter(db, own, "c", {"on_error": on_error, "error_stream": "errors" if on_error == "send" else None}, url=server.url)
    ids = db.call("produce_batch", "s", ["1", '"bad"', "3"], message_keys=["k"] * 3)
    wait_until_sent(db)
    assert server.payloads() == [1, 3] and len(server.requests) == 3
    assert list(dead_letters(db)) == ([ids[1]] if on_error == "log" else [])
    sent = db.column("SELECT payload ->> 'input' FROM walroute.messages WHERE stream = 'errors'")
    assert sent == (["bad"] if on_error == "send" else [])


@pytest.mark.parametrize("way_out, then", [("redrive", ["bad", "behind", "later"]), ("discard", ["behind", "later"])])
@both_kinds
def test_with_dead_letter_blocks_key_a_dead_letter_holds_its_key_and_no_other(db, own, kind, way_out, then):
    server = own(WebServer(lambda request: 422 if b"bad" in request.body else 200))
    start_webhooks(db, own, kind, server.url)
    db.call("alter_consumer", "s", f"{kind}/e", dead_letter_blocks_key=True)
    bad, _ = db.call("produce_batch", "s", ['"bad"', '"behind"'], ["k", "k"], message_keys=["a", "a"])
    wait_for(lambda: dead_letters(db))
    for payload, key in ('"later"', "a"), ('"other"', "b"), ('"another"', "b"):
        db.call("produce", "s", payload, "k", message_key=key)
    wait_for(lambda: len(server.taken) >= 2)
    assert server.payloads() == ["other", "another"] and status(db).state == "active"
    server.answer = lambda request: 200
    db.call(way_out, "s", f"{kind}/e", [bad])
    wait_until_sent(db)
    assert server.payloads()[2:] == then


@pytest.mark.parametrize("chunk, pause", [(b"x" * 65536, 0), (b"x", 0.05)], ids=["flood", "drip"])
@both_kinds
def test_an_endless_body_is_cut_off_and_its_status_counts(db, own, kind, chunk, pause):
    server = own(WebServer(lambda request: endless(chunk, pause)))
    start_webhooks(db, own, kind, server.url, timeout="30m")
    db.produce("s", 10, "k")
    wait_until_sent(db)
    assert len(server.requests) == 10 and status(db).dead == 0


def test_a_certificate_must_be_trusted_and_have_the_hosts_name(db, own):
    right, wrong = certificate(), certificate("DNS:other.example")
    server, impostor = own(WebServer(tls=right)), own(WebServer(tls=wrong))
    assert not doctor_on(db, url=impostor.url, ca_file=wrong[0])["ok"] and not doctor_on(db, url=server.url)["ok"]
    assert doctor_on(db, url=server.url, ca_file=right[0])["ok"]
    router = start_emitter(db, own, "c", url=server.url)
    db.produce("s")
    wait_until_failing(db, "certificate")
    router.stop()
    assert server.requests == impostor.requests == []
    own(Router(db, "--config", config_file(url=server.url, ca_file=right[0]))).start()
    wait_for(lambda: server.taken)


@pytest.mark.parametrize("name, is_trusted", [("IP:127.0.0.1", False), ("DNS:other.example", True)])
@both_kinds
def test_nothing_is_sent_to_a_server_with_a_bad_certificate(db, own, kind, name, is_trusted):
    its, other = certificate(name), certificate()
    server = own(WebServer(tls=its))
    start_webhooks(db, own, kind, server.url, ca_file=(its if is_trusted else other)[0])
    db.produce("s", 1, "k")
    wait_until_failing(db, "certificate")
    assert server.requests == []


def test_a_missing_file_fails_the_emitter_until_a_reload_finds_it(db, own, tmp_path):
    authority, key = certificate()
    server = own(WebServer(tls=(authority, key)))
    settings = {"url": server.url, "ca_file": tmp_path / "ca.pem"}
    router = start_emitter(db, own, "c", NEVER, **settings)
    db.produce("s")
    wait_until_failing(db, "could not read its ca-file")
    settings["ca_file"].write_bytes(authority.read_bytes())
    reload_with(router, **settings)
    wait_for(lambda: server.taken)


@both_kinds
def test_concurrency_and_rate_are_upper_limits(db, own, kind):
    running, most, times = threading.Semaphore(3), [], []

    def answer(request):
        times.append(time.monotonic())
        most.append(running.acquire(blocking=False))
        wait_for(lambda: len(times) >= 3)
        running.release()
        return 200

    start_webhooks(db, own, kind, own(WebServer(answer)).url, concurrency=3, rate=20)
    began = time.monotonic()
    db.produce("s", 21, "k")
    wait_until_sent(db)
    assert most == [True] * 21 and max(times) - began >= 0.95


def test_a_hanging_endpoint_holds_no_transaction_no_other_emitter_and_no_stop(db, own):
    stuck, sound = own(WebServer(lambda request: hang)), own(WebServer())
    db.setup("s")
    for name in ("stuck", "sound"):
        db.call("register_emitter", name, "s", name, "c")
    path = config_file(url=stuck.url, timeout="30m")
    path.write_text(path.read_text().replace(".out]", ".stuck]"))
    router = own(Router(db, "--config", path, "--connection", f"sound={sound.url}", "--task-connections", 1)).start()
    db.produce("s", 2000)
    wait_for(lambda: len(sound.taken) == 2000 and len(stuck.requests) == 8)
    busy = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'walroute tasks' AND state <> 'idle'"
    wait_for(lambda: not db.column(busy))
    router.stop()
    assert status(db, "stuck").backlog == 2000


def test_an_endpoint_that_hangs_on_a_long_payload_holds_up_no_other_emitters(db, own):
    stuck, sound = own(WebServer(lambda request: hang)), own(WebServer())
    db.setup("s")
    db.call("register_emitter", "stuck", "s", "out", "c")
    own(Router(db, "--config", config_file(url=stuck.url, timeout="30m"), "--connection", f"sound={sound.url}")).start()
    db.call("produce", "s", json.dumps("x" * 3_000_000))
    wait_for(lambda: stuck.requests)
    db.call("register_emitter", "sound", "s", "sound", "c", start="beginning")
    wait_for(lambda: sound.taken)


@both_kinds
def test_killing_the_router_under_load_loses_nothing_and_keeps_each_keys_order(db, own, kind):
    def answer(request):
        count = len(server.requests)
        time.sleep(0.4 if count % 131 == 0 else 0)
        return 500 if count % 97 == 0 else 200

    server = own(WebServer(answer))
    router = start_webhooks(db, own, kind, server.url)
    db.call("alter_consumer", "s", f"{kind}/e", max_attempts=100)
    with keyed_load(db, keys=400, batch=15) as sent:
        for _ in range(3):
            wait_for_progress(db, 200)
            router.kill()
            router.start()
    wait_until_sent(db)
    check_arrivals(sent, server.taken)


def test_an_id_differs_between_emitters_replays_and_databases(db, own, cluster):
    server = own(WebServer())
    db.setup("s")
    for name in "ef":
        db.call("register_emitter", name, "s", "out", "c")
    db.produce("s")
    db.connection.close()
    copy = own(cluster.create_database(template=db.name))
    db.reconnect()
    for each in (db, copy):
        own(Router(each, "--connection", f"out={server.url}")).start()
        wait_until_sent(each)
    db.call("replay", "s", "emitter/e")
    wait_for(lambda: len(server.taken) == 5)
    assert len({request.headers["walroute-id"] for request in server.taken}) == 5


def test_doctor_tries_a_connection_and_sends_nothing(db, own):
    server = own(WebServer())
    assert doctor_on(db, url=server.url)["ok"] and server.requests == []
    assert "could not connect" in doctor_on(db, url=f"http://127.0.0.1:{free_port()}")["finding"]


def test_an_emitter_keeps_the_limits_of_its_groups_flow(db, own):
    server = own(WebServer())
    start_emitter(db, own, "in", url=server.url)
    db.call("set_flow", "s", "emitter/e", rate=5, rate_period="1h")
    db.produce("s", 12)
    wait_for(lambda: db.status("s", "emitter/e")[2:4] == (7, 0))
    assert len(server.requests) == 5
    asked = "SELECT max(query_start) FROM pg_stat_activity WHERE datname = %s AND application_name = 'walroute tasks'"
    wait_for(lambda: db.one(f"SELECT now() - ({asked}) > '0.2 s'", db.name))  # so it has settled down to wait
    db.call("set_flow", "s", "emitter/e", rate=2, rate_period="50ms", max_in_flight=1)
    wait_until_sent(db)
    assert len(server.requests) == 12

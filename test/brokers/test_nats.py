"""Emitters that publish to a real JetStream."""
import signal
import socket
import ssl

import pytest

from delaying import DelayingProxy
from emitting import certificate, check_arrivals, dead_letters, doctor_on, keyed_load, start_emitter, status
from emitting import NEVER, QUICK, wait_for_progress, wait_until_failing, wait_until_sent
from freezing import freeze
from nats_cluster import RELEASES, Nats
from nats_operator import credentials_file, new_account, server_settings
from waiting import wait_for

pytestmark = pytest.mark.router_failures('connection "out"')


def test_messages_are_stored_in_order_with_their_headers(db, own):
    nats = own(Nats())
    nats.new_stream()
    start_emitter(db, own, "out.{routing_key}", url=nats.url)
    headers = {"Nats-Rollup": "all", "nats-msg-id": "x", "Status": "503", "status": "paid", "line": "a\r\nb: c", "n": 1}
    db.call("produce", "s", {"a": [1]}, "x.y", headers, "k")
    db.call("produce_batch", "s", list(range(3000)), ["z"] * 3000, message_keys=[n % 7 or None for n in range(3000)])
    wait_until_sent(db)
    first, *rest = nats.read()
    assert (first.place, first.body) == ("out.x.y", b'{"a":[1]}') and [int(m.body) for m in rest] == list(range(3000))
    assert first.headers.pop("Nats-Msg-Id") == first.headers.pop("walroute-id")
    expected = {"walroute-stream": "s", "walroute-routing-key": "x.y", "walroute-message-key": "k"}
    assert first.headers == expected | {"status": "paid", "line": "a%0D%0Ab%3A%20c", "n": "1"}


def test_a_bad_subject_or_size_costs_only_that_message(db, own):
    nats = own(Nats())
    nats.new_stream(max_msg_size=10_000)
    start_emitter(db, own, "{routing_key}", url=nats.url)
    keys = ["out", "$JS.API.STREAM.DELETE.OUT", "out.*", "out.>", "out..a", "out a", "out\r\nPUB x 0", None, "out", "out", "out"]
    ids = db.call("produce_batch", "s", ["1"] * 8 + ['"%s"' % ("x" * size) for size in (20_000, 2_000_000)] + ["2"], keys)
    wait_until_sent(db)
    assert [m.body for m in nats.read()] == [b"1", b"2"]
    assert {n: error[:5] for n, error in dead_letters(db).items()} == dict(zip(ids[1:-1], ["22023"] * 7 + ["54000"] * 2))


def test_no_server_and_no_stream_spend_nothing(db, own):
    nats = own(Nats())
    nats.kill(0)
    start_emitter(db, own, "out", url=nats.url)
    db.produce("s", 3)
    wait_until_failing(db, "could not connect")
    nats.start(0)
    wait_until_failing(db, "no JetStream stream")
    nats.new_stream()
    wait_until_sent(db)
    assert len(nats.read()) == 3


def test_emitters_share_a_connection_that_one_which_fails_does_not_take_from_the_others(db, own):
    nats = own(Nats())
    nats.new_stream()
    router = start_emitter(db, own, "nowhere", url=nats.url)
    for n in range(40):
        db.call("register_emitter", f"e{n}", "s", "out", "out", **NEVER)
    for sent in 1, 2:
        db.produce("s", 5)
        db.routed()
        wait_for(lambda: db.one("SELECT sum(backlog) FROM walroute.emitters") == 5 * sent)
        wait_until_failing(db, "no JetStream stream")
    assert len(nats.read()) == 400
    assert db.column("SELECT emitter FROM walroute.emitters WHERE last_error IS NOT NULL") == ["e"]
    wait_for(lambda: router.threads() <= 24)


def subscribe(own, nats, subject):
    """Yields the first word of each line that comes. Unless a stream takes the subject, a message for it now gets no answer."""
    listener = own(socket.create_connection(("127.0.0.1", nats.ports[0][0])))
    listener.sendall(b'CONNECT {"verbose":false}\r\nSUB %s 1\r\nPING\r\n' % subject)
    heard = (line.split()[0] for line in own(listener.makefile("rb")) if line.strip())
    assert b"PONG" in heard
    return heard


def test_connecting_anew_after_one_emitters_time_out_does_not_fail_anothers_send(db, own):
    nats = own(Nats())
    nats.new_stream()
    heard, proxy = subscribe(own, nats, b"stuck"), own(DelayingProxy(nats.ports[0][0]))
    proxy.hold(b'"healthy"')
    router = start_emitter(db, own, "stuck", {"bindings": ["stuck"]} | NEVER, url=f"nats://127.0.0.1:{proxy.port}", timeout="6s")
    db.call("register_emitter", "healthy", "s", "out", "out", bindings=["out"], **QUICK)
    db.call("produce", "s", "1", "stuck")
    assert b"MSG" in heard
    db.run("""SELECT walroute.produce('s', '"healthy"', 'out', deliver_at => now() + '1s')""")
    proxy.wait_until_holding()
    wait_until_failing(db, "Timeout")
    wait_for(lambda: status(db, "healthy").backlog == 0)
    assert [m.body for m in nats.read()] == [b'"healthy"'] and router.log().count("Timeout") == 1


def test_a_send_that_goes_on_over_a_new_connection_repeats_nothing_that_was_acknowledged(db, own):
    """The other emitter's send finds that the connection has broken."""
    nats = own(Nats())
    nats.new_stream()
    heard, proxy = subscribe(own, nats, b"out"), own(DelayingProxy(nats.ports[0][0]))
    proxy.hold(b'"three"')
    start_emitter(db, own, "out", {"bindings": ["keyed"]}, url=f"nats://127.0.0.1:{proxy.port}")
    db.call("register_emitter", "other", "s", "out", "out.other", bindings=["other"], **QUICK)
    db.call("produce", "s", "0", "other")
    wait_until_sent(db)
    db.call("produce_batch", "s", ['"one"', '"two"', '"three"'], ["keyed"] * 3, message_keys=["k"] * 3)
    proxy.wait_until_holding()
    db.call("produce", "s", "0", "other")
    proxy.held.shutdown(socket.SHUT_RDWR)
    bodies = (word for word in heard if word.startswith(b'"'))
    assert [next(bodies) for _ in range(3)] == [b'"one"', b'"two"', b'"three"']


def test_two_hundred_emitters_take_24_threads_at_most_and_subjects_that_stall_stop_no_other(db, own):
    nats = own(Nats())
    nats.new_stream()
    heard = subscribe(own, nats, b"stuck")
    router = start_emitter(db, own, "stuck", url=nats.url, timeout="30m")
    for n in range(199):
        db.call("register_emitter", f"e{n}", "s", "out", "stuck" if n % 2 else "out")
    counts = []

    def has_left(backlog):
        counts.append(router.threads())
        return db.one("SELECT sum(backlog) FROM walroute.emitters") == backlog

    for sent in 5, 10:
        db.produce("s", 5)
        db.routed()
        wait_for(lambda: has_left(100 * sent), 120)
    assert all(b"MSG" in heard for _ in range(100)) and len(nats.read()) == 1000
    assert max(counts) <= 24 and db.column("SELECT DISTINCT state FROM walroute.emitters") == ["active"]
    router.stop()


def test_after_a_refusal_it_tries_the_other_servers(db, own):
    without, with_stream = own(Nats()), own(Nats())
    with_stream.new_stream()
    with_stream.kill(0)
    start_emitter(db, own, "out", url=f"nats://{without.servers},{with_stream.servers}")
    db.produce("s")
    wait_until_failing(db, "no JetStream stream")
    with_stream.start(0)
    wait_until_sent(db)
    assert len(with_stream.read()) == 1


def test_emitters_that_time_out_at_different_moments_do_not_keep_a_refused_subscription(db, own):
    users = 'authorization { users: [{user: all, password: p}, {user: u, password: p, permissions: {subscribe: "other"}}] }'
    nats = own(Nats(1, users, user="all", password="p"))
    nats.new_stream()
    start_emitter(db, own, "out", {"bindings": ["0"]}, url=nats.url, user="u", password="p", timeout="1s")
    for n in range(1, 4):
        db.call("register_emitter", f"e{n}", "s", "out", "out", bindings=[str(n)], **QUICK)
    db.run("SELECT walroute.produce('s', '1', n::text, deliver_at => now() + n * '250ms'::interval) FROM generate_series(0, 3) n")
    wait_for(lambda: db.one("SELECT count(*) FROM walroute.emitters WHERE last_error ~ 'Permissions Violation'") == 4)
    nats.files[0].write_text(nats.files[0].read_text().replace('"other"', '">"'))
    nats.processes[0].send_signal(signal.SIGHUP)
    wait_for(lambda: db.one("SELECT sum(backlog) FROM walroute.emitters") == 0)
    assert len(nats.read()) == 4


def test_it_logs_in_over_tls_and_verifies_the_server(db, own):
    right, wrong = certificate(), certificate("DNS:other.example")
    lines = 'authorization {{ user: u, password: right }}\ntls {{ cert_file: "{}", key_file: "{}" }}'
    nats = own(Nats(1, lines.format(*right), user="u", password="right", tls=ssl.create_default_context(cafile=right[0])))
    impostor = own(Nats(1, lines.format(*wrong)))
    good = {"url": f"tls://{nats.servers}", "user": "u", "password": "right", "ca_file": right[0]}
    untrusting = {name: value for name, value in good.items() if name != "ca_file"}
    for bad in untrusting, good | {"url": f"tls://{impostor.servers}", "ca_file": wrong[0]}, good | {"password": "hunter2"}:
        finding = doctor_on(db, **bad)
        assert not finding["ok"] and "hunter2" not in str(finding), finding
    assert doctor_on(db, **good)["ok"]
    nats.new_stream()
    start_emitter(db, own, "out", **good)
    db.produce("s")
    wait_until_sent(db)
    assert len(nats.read()) == 1


def test_a_password_or_token_may_have_quotes_and_backslashes(db, own):
    secret = 'a"b\\c'
    with_users = own(Nats(1, f"authorization {{ user: 'u\"', password: '{secret}' }}"))
    with_token = own(Nats(1, f"authorization {{ token: '{secret}' }}"))
    assert doctor_on(db, url=with_users.url, user='u"', password=secret)["ok"]
    assert doctor_on(db, url=with_token.url, password=secret)["ok"]


def test_it_logs_in_with_a_credentials_file_and_reads_that_anew_after_a_refusal(db, own):
    account = new_account()
    right, path = credentials_file(account), credentials_file(new_account())
    nats = own(Nats(1, server_settings(account), user_credentials=str(right)))
    nats.new_stream()
    router = start_emitter(db, own, "out", url=nats.url, credentials_file=path)
    db.produce("s", 3)
    wait_until_failing(db, "Authorization Violation")
    shown = router.log() + status(db).last_error
    assert not any(line in shown for line in path.read_text().split() if len(line) > 40)
    path.write_text("hunter2\n")
    assert "hunter2" not in str(doctor_on(db, url=nats.url, credentials_file=path))
    path.write_text(right.read_text())
    wait_until_sent(db)
    assert len(nats.read()) == 3


@pytest.mark.parametrize(
    "release, retention", [(None, "limits")] + [(r, retention) for r in RELEASES for retention in ("limits", "workqueue")]
)
def test_what_a_full_stream_refused_arrives_once_and_in_order_when_it_has_room(db, own, release, retention):
    """With replicas, the server keeps a refused id for the whole duplicate window."""
    nats = own(Nats(3, release=release))
    nats.new_stream(max_msgs=5, discard="new", retention=retention, duplicate_window=3600)
    router = start_emitter(db, own, "out", url=nats.url)
    keys, arrivals = [f"k{n % 7}" for n in range(40)], []
    db.call("produce_batch", "s", [{"n": n} for n in range(40)], message_keys=keys)
    db.routed()
    wait_for(lambda: router.log().count("JetStream refused") > 2 or status(db).backlog == 0)
    assert status(db).backlog >= 35
    wait_until_failing(db, "maximum messages exceeded")
    router.kill()
    router.start()
    wait_for(lambda: arrivals.extend(nats.take()) or status(db).backlog == 0)
    assert check_arrivals(keys, arrivals + nats.take()) == 0 and status(db).dead == 0


@pytest.mark.parametrize("release", RELEASES)
def test_a_message_that_waits_for_the_replicas_is_neither_acknowledged_nor_stored_twice(db, own, release):
    """Its retry gets the same answer as that of a refused message."""
    nats = own(Nats(3, release=release))
    nats.new_stream()
    leader = nats.leader()
    router = start_emitter(db, own, "out", url=f"nats://127.0.0.1:{nats.ports[leader][0]}", timeout="300ms")
    db.call("produce", "s", "1")
    wait_until_sent(db)
    followers, failures = [p for n, p in nats.processes.items() if n != leader], router.log().count("trying again")
    for follower in followers:
        freeze(follower)
    db.call("produce", "s", "2")
    db.routed()
    wait_for(lambda: router.log().count("trying again") > failures + 2 or status(db).backlog == 0)
    assert status(db).backlog == 1
    for follower in followers:
        follower.send_signal(signal.SIGCONT)
    wait_until_sent(db)
    assert [m.body for m in nats.read()] == [b"1", b"2"]


def test_a_message_that_timed_out_is_not_stored_after_newer_ones(db, own):
    nats = own(Nats())
    nats.new_stream()
    proxy = own(DelayingProxy(nats.ports[0][0]))
    proxy.hold(b'"two"')
    start_emitter(db, own, "out", url=f"nats://127.0.0.1:{proxy.port}", timeout="500ms")
    db.call("produce_batch", "s", ['"one"', '"two"', '"three"'], message_keys=["k"] * 3)
    wait_until_sent(db)
    proxy.release()
    assert [m.body for m in nats.read()] == [b'"one"', b'"two"', b'"three"']


def test_a_truncation_is_stored_after_all_before_it_and_before_all_after_it(db, own):
    """The stream refuses one message, for its subject, while it would take the next."""
    nats = own(Nats())
    nats.new_stream()
    start_emitter(db, own, "{routing_key}", url=nats.url)
    db.run("CREATE TABLE t (id int PRIMARY KEY); SELECT walroute.capture_table('t', 's')")

    def take_only(operation):
        nats.ask(lambda js: js.update_stream(name="OUT", subjects=["out", f"public.t.{operation}"]))

    def stored_before_and_after_a_refusal(taken, statements):
        take_only(taken)
        db.call("produce_batch", "s", ["1"] * 10, ["out"] * 10)  # only after successes are several under way at once
        wait_until_sent(db)
        assert len(nats.take()) == 10
        db.run(statements)
        wait_until_failing(db, "no JetStream stream")
        early = nats.take()
        take_only("*")
        wait_until_sent(db)
        wait_for(lambda: status(db).state != "failing")
        return [[m.place.split(".")[2] for m in arrivals] for arrivals in (early, nats.take())]

    assert stored_before_and_after_a_refusal("truncate", "INSERT INTO t VALUES (1); TRUNCATE t") == [[], ["insert", "truncate"]]
    assert stored_before_and_after_a_refusal("insert", "TRUNCATE t; INSERT INTO t VALUES (2)") == [[], ["truncate", "insert"]]


@pytest.mark.parametrize("release", [None, *RELEASES])
def test_killing_the_router_and_then_the_streams_leader_stores_each_message_once_and_in_order(db, own, release):
    nats = own(Nats(3, release=release))
    nats.new_stream()
    router = start_emitter(db, own, "out", url=nats.url, timeout="2s")
    with keyed_load(db) as sent:
        wait_for_progress(db)
        router.kill()
        router.start()
        wait_for_progress(db)
        nats.kill(nats.leader())
        wait_for_progress(db, 2000)
    wait_until_sent(db)
    assert check_arrivals(sent, nats.read()) == 0 and status(db).dead == 0

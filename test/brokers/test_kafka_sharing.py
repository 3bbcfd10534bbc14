"""Emitters with one connection to Kafka share a producer, and keep their promises apart."""
import collections
import contextlib
import json

import pytest

from delaying import DelayingProxy
from emitting import QUICK, config_file, dead_letters, status, wait_until_sent
from kafka_cluster import Kafka
from routers import Router
from sandbox import free_port
from waiting import wait_for

pytestmark = pytest.mark.router_failures('connection "out"')

SELDOM = {"retry_base_delay": "1h", "retry_max_delay": "1h"}


@pytest.fixture(scope="module")
def kafka():
    with contextlib.closing(Kafka(proxied=True)) as cluster:
        yield cluster


@pytest.fixture
def proxy(own, kafka):
    return own(DelayingProxy(kafka.behind_proxy_port, kafka.proxy_port))


def start_emitters(db, own, topics, delays=QUICK, **settings):
    """`topics` has the topic of each emitter, which takes the routing key of its name, and "all"."""
    db.setup("s")
    for name, topic in topics.items():
        db.call("register_emitter", name, "s", "out", topic, bindings=[name, "all"], **delays)
    return own(Router(db, "--config", config_file(**settings))).start()


def proxied(kafka):
    return f"kafka://127.0.0.1:{kafka.proxy_port}"


def backlog(db):
    return db.one("SELECT sum(backlog) FROM walroute.emitters")


def values(kafka, topic):
    return [json.loads(record.value()) for record in kafka.records(topic)]


@contextlib.contextmanager
def in_one_round(db, proxy):
    """What is produced inside waits behind the first round, of the emitter "first", for which the producer cannot connect."""
    proxy.hold(b"walroute")
    db.call("produce", "s", "0", "first")
    proxy.wait_until_holding()
    yield
    db.routed()
    for name in db.column("SELECT emitter FROM walroute.emitters WHERE backlog > 0"):
        wait_for(lambda name=name: db.status("s", f"emitter/{name}").leased)
    proxy.release()


def test_two_hundred_emitters_take_24_threads_at_most(db, own, kafka):
    topics, counts = [kafka.new_topic(partitions=2) for _ in range(10)], []
    router = start_emitters(db, own, {f"e{n}": topics[n % 10] for n in range(200)}, url=kafka.url, timeout="30m")
    db.call("produce_batch", "s", list(range(10)), ["all"] * 10, message_keys=["k"] * 10)
    db.routed()
    wait_for(lambda: counts.append(router.threads()) or backlog(db) == 0, 120)
    assert max(counts) <= 24
    assert [collections.Counter(values(kafka, topic)) for topic in topics] == [dict.fromkeys(range(10), 20)] * 10


def test_two_hundred_emitters_with_no_broker_take_24_threads_at_most(db, own):
    counts = []
    router = start_emitters(db, own, {f"e{n}": f"t{n}" for n in range(200)}, url=f"kafka://127.0.0.1:{free_port()}", timeout="1s")
    db.call("produce", "s", "1", "all")
    wait_for(lambda: counts.append(router.threads()) or router.log().count("did not acknowledge") > 600, 120)
    assert max(counts) <= 24 and db.column("SELECT DISTINCT state FROM walroute.emitters") == ["failing"]


def test_a_topic_that_stalls_neither_stops_nor_fails_another_emitter(db, own, kafka):
    """The library waits that long for a missing topic. The stalled emitter does not even time out."""
    topic = kafka.new_topic()
    settings = {"url": kafka.url, "timeout": "60s", "kafka__topic__metadata__propagation__max__ms": 600_000}
    router = start_emitters(db, own, {"stalled": "missing", "healthy": topic}, **settings)
    for n in range(5):
        db.call("produce", "s", str(n), "all")
        db.routed()
        wait_for(lambda: status(db, "healthy").backlog == 0)
    assert values(kafka, topic) == list(range(5)) and status(db, "stalled")[1:3] == ("active", 5)
    router.stop()
    assert not any("healthy" in line and "Kafka" in line for line in router.log().splitlines())


def test_a_bad_record_in_a_shared_batch_costs_no_other_message_and_no_order(db, own, kafka, proxy):
    topic, names = kafka.new_topic(cleanup_policy="compact"), [f"e{n}" for n in range(12)]
    start_emitters(db, own, {"first": kafka.new_topic()} | dict.fromkeys(names, topic), url=proxied(kafka), timeout="30m")
    sent = [(name, n) for i, name in enumerate(names) for n in range(1 if i % 2 else 30)]
    bad = {("e2", 0), ("e4", 17), ("e7", 0)}
    with in_one_round(db, proxy):
        keys = [None if each in bad else each[0] for each in sent]
        ids = db.call("produce_batch", "s", [n for _, n in sent], [name for name, _ in sent], message_keys=keys)
    wait_until_sent(db)
    arrived = [(record.key().decode(), int(record.value())) for record in kafka.records(topic)]
    assert sorted(arrived, key=lambda each: names.index(each[0])) == [each for each in sent if each not in bad]
    assert set(dead_letters(db)) == {n for n, each in zip(ids, sent) if each in bad}


@pytest.mark.parametrize("policy, stored", [("delete", [1]), ("compact", [])], ids=["stored", "refused"])
def test_a_message_that_never_left_can_be_cancelled_though_anothers_in_its_round_did(db, own, kafka, proxy, policy, stored):
    later = f"later-{policy}"
    topics = {"first": kafka.new_topic(), "healthy": kafka.new_topic(cleanup_policy=policy), "stalled": later}
    start_emitters(db, own, topics, SELDOM, url=proxied(kafka))
    with in_one_round(db, proxy):
        _, cancelled = db.call("produce_batch", "s", [1, 2], ["healthy", "stalled"])
    wait_for(lambda: status(db, "stalled").state == "failing")
    assert "Unknown topic" in status(db, "stalled").last_error and values(kafka, topics["healthy"]) == stored
    db.call("cancel", "s", [cancelled])
    kafka.new_topic(later)
    db.call("produce", "s", "3", "stalled")
    db.call("register_emitter", "stalled", "s", "out", later, bindings=["stalled"], **QUICK)
    wait_until_sent(db)
    assert values(kafka, later) == [3]


def test_a_shared_request_that_timed_out_is_stored_once_and_before_newer_ones(db, own, kafka):
    topic, late = kafka.new_topic(), own(DelayingProxy(kafka.behind_proxy_port))
    proxy = own(DelayingProxy(late.port, kafka.proxy_port))
    start_emitters(db, own, {"first": kafka.new_topic(), "a": topic, "b": topic}, url=proxied(kafka), timeout="3s")
    late.hold(b'"a1"')
    with in_one_round(db, proxy):
        db.call("produce_batch", "s", ['"a1"', '"b1"'], ["a", "b"])
    late.wait_until_holding()
    db.call("produce_batch", "s", ['"a2"', '"b2"'], ["a", "b"])
    wait_until_sent(db)
    late.release()
    assert sorted(values(kafka, topic), key=lambda value: value[0]) == ["a1", "a2", "b1", "b2"]

"""Emitters that produce to a real Kafka, and the manual's recipe for reading from one."""
import contextlib
import json
import os
import subprocess
import sys

import confluent_kafka
import pytest

from capturing import KEYS, Writer, capture_tables, check_copy, copy_from_kafka, wait_for_backfills
from clients import psql
from delaying import DelayingProxy
from emitting import certificate, check_arrivals, config_file, dead_letters, doctor_on, keyed_load, reload_with
from emitting import start_emitter, status, wait_for_progress, wait_until_failing, wait_until_sent
from kafka_cluster import Kafka
from manual import recipe
from routers import Router
from sandbox import ROOT, free_port
from waiting import in_threads, wait_for

pytestmark = pytest.mark.router_failures('connection "out"')


@pytest.fixture(scope="module")
def identity():
    return certificate("IP:127.0.0.1")


@pytest.fixture(scope="module")
def kafka(identity):
    with contextlib.closing(Kafka(tls=identity, password="right", proxied=True)) as cluster:
        yield cluster


def test_records_have_their_key_and_headers_and_come_in_order(db, own, kafka):
    topic = kafka.new_topic("orders.eu")
    start_emitter(db, own, "orders.{routing_key}", url=kafka.url, kafka__compression__type="lz4")
    db.call("produce", "s", {"a": [1]}, "eu", {"line": "a\r\né", "walroute-id": "x"}, "k é")
    db.call("produce_batch", "s", list(range(5000)), ["eu"] * 5000)
    wait_until_sent(db)
    first, *rest = kafka.records(topic)
    assert (first.key().decode(), first.value()) == ("k é", b'{"a":[1]}')
    assert [(name, value.decode()) for name, value in first.headers()][1:] == [
        ("walroute-stream", "s"),
        ("walroute-routing-key", "eu"),
        ("walroute-message-key", "k é"),
        ("line", "a\r\né"),
    ]
    assert [(r.key(), int(r.value())) for r in rest] == [(None, n) for n in range(5000)]


def test_a_bad_topic_size_or_record_costs_only_that_message(db, own, kafka):
    topic = kafka.new_topic(max_message_bytes=20_000, cleanup_policy="compact")
    start_emitter(db, own, "{routing_key}", {"max_batch_bytes": 10_000_000}, url=kafka.url)
    payloads, routing_keys, keys = list(range(12)), [topic] * 12, [f"k{n}" for n in range(12)]
    payloads[2], payloads[5], routing_keys[7], keys[9] = '"%s"' % ("x" * 50_000), '"%s"' % ("x" * 1_500_000), "a b", None
    ids = db.call("produce_batch", "s", payloads, routing_keys, message_keys=keys)
    wait_until_sent(db)
    assert list(dict.fromkeys(int(m.body) for m in kafka.read(topic))) == [0, 1, 3, 4, 6, 8, 10, 11]
    codes = {ids[2]: "54000", ids[5]: "54000", ids[7]: "22023", ids[9]: "38000"}
    assert {n: error[:5] for n, error in dead_letters(db).items()} == codes


@pytest.mark.parametrize("limit", [{"kafka__batch__num__messages": 2}, {"kafka__batch__size": 25_000}], ids=["count", "bytes"])
def test_nothing_passes_a_producers_first_batch_for_a_partition_when_that_is_refused(db, own, kafka, limit):
    """A broker takes any sequence number then. The key "a" has a partition of its own, and makes the topic known."""
    topic = kafka.new_topic(partitions=2, cleanup_policy="compact")
    start_emitter(db, own, topic, url=kafka.url, kafka__partitioner="murmur2", **limit)
    payloads = [{"n": n, "padding": "x" * 10_000} for n in range(7)]
    db.call("produce_batch", "s", payloads, message_keys=["a", "d", None, "d", "d", "d", "d"])
    wait_until_sent(db)
    arrived = [(r.partition(), json.loads(r.value())["n"]) for r in kafka.records(topic)]
    assert sorted(arrived, key=lambda each: each[0]) == [(0, 0), (1, 1), (1, 3), (1, 4), (1, 5), (1, 6)]


@pytest.mark.parametrize("tombstones", ["on", "off"])
def test_a_null_payload_is_a_tombstone_and_a_captured_delete_is_followed_by_one(db, own, kafka, tombstones):
    topic = kafka.new_topic()
    start_emitter(db, own, topic, url=kafka.url, tombstones=tombstones)
    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); SELECT walroute.capture_table('t', 's')")
    db.run("DELETE FROM t")
    db.call("produce_batch", "s", ["null", "null", '"null"'], ["t.delete"] * 3, message_keys=["k", None, "k"])
    wait_until_sent(db)
    nulls = [(b"1", None), (b"k", None)] if tombstones == "on" else [(b"k", b"null")]
    delete = (b"1", b'{"new":null,"old":{"id":1}}')
    assert [(r.key(), r.value()) for r in kafka.records(topic)] == [delete, *nulls, (None, b"null"), (b"k", b'"null"')]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
def test_a_copy_from_a_compacted_topic_equals_the_table_through_random_changes_and_kills(db, own, kafka, seed):
    topic = kafka.new_topic(partitions=3, cleanup_policy="compact")
    router = start_emitter(db, own, topic, url=kafka.url, tombstones="on")
    capture_tables(db, "s")
    writers = [Writer(db, f"{seed} {n}") for n in range(2)]
    for round in range(3):
        db.run("TRUNCATE kids" if round == 1 else "SELECT")
        in_threads(*[lambda w=w: w.play(30) for w in writers], lambda: (router.kill(), router.start(wait=False)))
        wait_for_backfills(db)
        wait_until_sent(db)
        records = kafka.records(topic)
        for table in KEYS:
            check_copy(db, table, copy_from_kafka(records, table, compacted=False))
            check_copy(db, table, copy_from_kafka(records, table, compacted=True))
    assert not dead_letters(db)


def size_warnings(db):
    findings = json.loads(db.spawn("doctor", "--output", "json").communicate(timeout=60)[0])
    return [f["finding"] for f in findings if f["check"] == "kafka.message.max.bytes" and f["warning"]]


def test_only_the_topic_limits_a_records_size_unless_the_connection_does(db, own, kafka):
    topic, long = kafka.new_topic(max_message_bytes=5_000_000), '"%s"' % ("x" * 3_000_000)
    router = start_emitter(db, own, topic, url=kafka.url)
    db.call("produce_batch", "s", ["1", long, "2"])
    wait_until_sent(db)
    assert [len(m.body) for m in kafka.read(topic)] == [1, len(long), 1] and size_warnings(db) == []
    router.stop()
    own(Router(db, "--config", config_file(url=kafka.url, kafka__message__max__bytes=2_000_000))).start()
    refused = db.call("produce", "s", long)
    wait_until_sent(db)
    assert dead_letters(db) == {refused: "54000: it is larger than the connection's kafka.message.max.bytes, which is 2000000"}
    assert ["emitter/e" in warning for warning in size_warnings(db)] == [True]


def test_a_topic_that_takes_less_than_a_batch_gets_everything_once_and_in_order(db, own, kafka):
    topic = kafka.new_topic(max_message_bytes=20_000)
    start_emitter(db, own, topic, url=kafka.url)
    db.call("produce_batch", "s", [{"n": n, "padding": "x" * 1000} for n in range(1000)], message_keys=["k"] * 1000)
    wait_until_sent(db)
    assert check_arrivals(["k"] * 1000, kafka.read(topic)) == 0


@pytest.fixture
def proxy(own, kafka):
    return own(DelayingProxy(kafka.behind_proxy_port, kafka.proxy_port))


@pytest.mark.parametrize("beside_a_bad_record", [False, True])
def test_a_request_that_timed_out_is_not_stored_after_newer_ones(db, own, kafka, proxy, beside_a_bad_record):
    """The bad record has another topic, and so a request of its own."""
    topic, compacted = kafka.new_topic(), kafka.new_topic(cleanup_policy="compact")
    start_emitter(db, own, "{routing_key}", url=f"kafka://127.0.0.1:{proxy.port}", timeout="1s")
    db.call("produce_batch", "s", ['"one"', "0"], [topic, compacted], message_keys=["k", "k"])
    wait_until_sent(db)
    proxy.hold(b'"two"')
    batch = [('"two"', topic, "k"), ('"three"', topic, "k")] + [("0", compacted, None)] * beside_a_bad_record
    payloads, topics, keys = map(list, zip(*batch))
    db.call("produce_batch", "s", payloads, topics, message_keys=keys)
    proxy.wait_until_holding()
    db.call("produce", "s", '"four"', topic, message_key="k")
    wait_until_sent(db)
    proxy.release()
    assert [json.loads(m.body) for m in kafka.read(topic)] == ["one", "two", "three", "four"]
    assert status(db).dead == beside_a_bad_record


def test_a_request_that_hangs_delays_no_other_emitter_even_of_the_same_topic(db, own, kafka, proxy):
    topic = kafka.new_topic()
    proxy.hold(b'"hangs"')
    start_emitter(db, own, topic, {"bindings": ["e"]}, url=f"kafka://127.0.0.1:{proxy.port}", timeout="30m")
    db.call("register_emitter", "other", "s", "out", topic, bindings=["other"])
    db.call("produce", "s", '"hangs"', "e")
    proxy.wait_until_holding()
    db.call("produce", "s", '"passes"', "other")
    db.routed()
    wait_for(lambda: status(db, "other").backlog == 0)
    proxy.release()
    wait_until_sent(db)
    assert [json.loads(m.body) for m in kafka.read(topic)] == ["passes", "hangs"]


def test_what_a_stopped_router_had_not_got_across_is_never_stored(db, own, kafka, proxy):
    """The proxy reads no more, so the rest of the request is in the router's socket, as when the network is down."""
    topic = kafka.new_topic()
    proxy.hold(b'"xxxx')
    router = start_emitter(db, own, topic, url=f"kafka://127.0.0.1:{proxy.port}")
    db.call("produce", "s", '"%s"' % ("x" * 600_000), message_key="k")
    proxy.wait_until_holding()
    router.stop()
    router.start()
    db.call("produce", "s", "2", message_key="k")
    wait_until_sent(db)
    proxy.release()
    assert [len(m.body) for m in kafka.read(topic)] == [600_002, 1]


def test_a_renewed_certificate_file_is_read_while_the_emitter_fails(db, own, kafka, identity):
    topic, trusted = kafka.new_topic(), certificate()[0]
    secure = {"url": f"kafka://127.0.0.1:{kafka.tls_port}", "kafka__security__protocol": "ssl"}
    start_emitter(db, own, topic, **secure, kafka__ssl__ca__location=trusted, timeout="2s")
    db.produce("s")
    wait_until_failing(db, "certificate verify failed")
    trusted.write_text(identity[0].read_text())
    wait_until_sent(db)
    assert len(kafka.read(topic)) == 1


@pytest.fixture
def login(kafka, identity):
    settings = {"url": f"kafka://127.0.0.1:{kafka.sasl_port}", "kafka__security__protocol": "sasl_ssl"}
    return settings | {"kafka__sasl__username": "router", "kafka__ssl__ca__location": identity[0]}


def test_it_logs_in_and_a_wrong_password_spends_nothing(db, own, kafka, login):
    topic = kafka.new_topic()
    login["kafka__sasl__mechanism"] = "PLAIN"
    router = start_emitter(db, own, topic, **login, kafka__sasl__password="hunter2", timeout="1s")
    db.produce("s", 3)
    wait_until_failing(db, "Authentication failed")
    assert "hunter2" not in router.log() + status(db).last_error
    reload_with(router, **login, kafka__sasl__password="right")
    wait_until_sent(db)
    assert [m.body for m in kafka.read(topic)] == [b'{"n":0}', b'{"n":1}', b'{"n":2}']


def test_scram_works_or_else_doctor_blames_the_librarys_age(db, login):
    version = subprocess.check_output(["pkg-config", "--modversion", "rdkafka"], text=True)
    login |= {"kafka__sasl__mechanism": "SCRAM-SHA-512", "kafka__sasl__password": "right"}
    if [int(part) for part in version.split(".")] >= [2, 6, 1]:
        assert doctor_on(db, **login)["ok"]
    else:
        assert "before 2.6.1" in doctor_on(db, **login)["remedy"]


def test_a_missing_topic_spends_nothing_and_is_not_created(db, own, kafka):
    start_emitter(db, own, "later", url=kafka.url, timeout="1s")
    db.produce("s", 3)
    wait_until_failing(db, "Unknown topic")
    kafka.new_topic("later")
    wait_until_sent(db)
    assert {m.body for m in kafka.read("later")} == {b'{"n":0}', b'{"n":1}', b'{"n":2}'}


def test_no_broker_spends_nothing_and_holds_up_no_stop(db, own):
    start_emitter(db, own, "t", url=f"kafka://127.0.0.1:{free_port()}", timeout="300ms")
    db.produce("s", 3)
    wait_until_failing(db, "Connection refused")


def test_doctor_verifies_the_brokers_certificate(db, kafka, identity):
    secure = {"url": f"kafka://127.0.0.1:{kafka.tls_port}", "kafka__security__protocol": "ssl"}
    trusting = secure | {"kafka__ssl__ca__location": identity[0]}
    assert doctor_on(db, url=kafka.url)["ok"] and doctor_on(db, **trusting)["ok"]
    assert "certificate verify failed" in doctor_on(db, **secure, timeout="3s")["finding"]


@pytest.fixture
def start_source(db, kafka):
    """Starts the recipe's program. Those of different Kafka groups have the same partitions, as in a rebalance."""
    started = []

    def start(topic, group):
        command = [sys.executable, ROOT / "docs/examples/kafka_source.py", kafka.servers, topic, group]
        variables = {"PGHOST": str(db.cluster.host), "PGDATABASE": db.name, "PGUSER": db.operator}
        started.append(subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        print(process.communicate()[1])


def test_the_recipe_takes_each_record_once_and_in_order_through_kills_and_rivals(db, kafka, start_source):
    psql(db, f"SET ROLE {db.operator}; {recipe('sql', 'FUNCTION take_record')}")
    topic, producer = kafka.new_topic(partitions=2), confluent_kafka.Producer({"bootstrap.servers": kafka.servers})
    bad = [("k", "not JSON"), ("k", b"\xff"), ("k", r'"\u0000"'), ("k" * 256, "1")]

    def send(records):
        for key, value in records:
            for partition in (0, 1):
                producer.produce(topic, value, key and f"{key}{partition}", partition)
        assert producer.flush(60) == 0

    def has_reached(offset):
        return db.column("SELECT next_offset FROM kafka_offsets") == [offset, offset]

    def blocked():
        return db.one("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")

    send([("k", str(n)) for n in range(120)] + bad + [("k", str(n)) for n in range(120, 200)] + [("k", None)])
    with (blocker := db.another()).transaction():
        blocker.run("LOCK kafka_rejects")
        doomed = start_source(topic, f"{topic}a")
        wait_for(lambda: blocked() == 1)
        rivals = [start_source(topic, topic + group) for group in "bc"]
        wait_for(lambda: blocked() == 3)
        doomed.kill()
    wait_for(lambda: has_reached(205))
    for rival in rivals:
        assert rival.poll() is None
        rival.kill()
        rival.wait()
    for key in ("k0", "k1"):
        taken = db.column("SELECT payload FROM walroute.key_messages('clicks', %s) ORDER BY message_id", key)
        assert taken == [*range(200), None]
    assert db.column('SELECT "offset" FROM kafka_rejects ORDER BY partition, 1') == [120, 121, 122, 123] * 2

    send([("k", "200"), ("k", "201")])
    for deleted in kafka.admin.delete_records([confluent_kafka.TopicPartition(topic, 0, 206)]).values():
        deleted.result(60)
    late = start_source(topic, f"{topic}d")
    assert "Offset out of range" in late.stderr.read() and late.wait() == 1
    assert db.one("SELECT next_offset FROM kafka_offsets WHERE partition = 0") == 205


def test_killing_the_router_and_then_a_leading_broker_loses_nothing_and_keeps_each_keys_order(db, own):
    cluster = own(Kafka(3))
    topic = cluster.new_topic(partitions=6)
    router = start_emitter(db, own, topic, url=cluster.url, timeout="3s")
    with keyed_load(db) as sent:
        wait_for_progress(db)
        router.kill()
        router.start()
        wait_for_progress(db)
        cluster.kill(cluster.leader(topic))
        wait_for_progress(db, 2000)
    wait_until_sent(db)
    check_arrivals(sent, cluster.read_with_own_client(topic, len(cluster.records(topic))))
    assert status(db).dead == 0

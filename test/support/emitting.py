"""What the tests of every kind of emitter share."""
import collections
import contextlib
import json
import signal
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from database import Db
from routers import Router
from sandbox import private_directory
from waiting import wait_for

QUICK = {"retry_base_delay": "20ms", "retry_max_delay": "200ms"}
NEVER = {"retry_base_delay": "1h", "retry_max_delay": "1h"}
LOOPBACK = {"url": "endpoints:", "allow_networks": "127.0.0.0/8"}
BOTH = """(SELECT emitter AS name, state, backlog, dead, last_error, NULL AS last_success_at FROM walroute.emitters
           UNION ALL SELECT endpoint, state, backlog, dead, last_error, last_success_at FROM walroute.endpoints) both_kinds"""


class Arrival(NamedTuple):
    """A message as a destination has it."""

    body: bytes
    headers: dict
    place: str = ""  # the topic, subject or path


def config_file(**settings):
    """Of one connection, named "out". An underscore is a hyphen, two are a dot, and a list repeats its setting."""
    lines = ["[connection.out]"]
    for name, values in settings.items():
        for value in values if isinstance(values, list) else [values]:
            lines.append(f"{name.replace('__', '.').replace('_', '-')} = {value}")
    path = private_directory() / "conf"
    path.write_text("\n".join(lines) + "\n")
    return path


def start_emitter(db, own, channel, emitter=None, **settings):
    """An emitter "e" of stream "s", and its router. `emitter` has more arguments for register_emitter."""
    db.setup("s")
    db.call("register_emitter", "e", "s", "out", channel, **QUICK | (emitter or {}))
    return own(Router(db, "--config", config_file(**settings))).start()


def register_endpoint(db: Db, url: str, name: str = "e", bindings: list[str] | None = None, delays: dict = QUICK) -> str:
    """Its requests go where those of an emitter with the channel "c" would. Returns its secret."""
    base, mark, query = url.partition("?")
    with db.transaction():
        secret = db.call("register_endpoint", name, "s", "out", f"{base}/c{mark}{query}", bindings or ["*"])
        db.call("alter_consumer", "s", f"endpoint/{name}", max_attempts=1000, **delays)
    return secret


def start_webhooks(db: Db, own: Callable, kind: str, url: str, delays: dict | None = None, **settings: object) -> Router:
    """As start_emitter with the channel "c", for an "emitter" or an "endpoint"."""
    if kind == "emitter":
        return start_emitter(db, own, "c", delays, url=url, **settings)
    db.setup("s")
    register_endpoint(db, url, delays=delays or QUICK)
    return own(Router(db, "--config", config_file(**LOOPBACK, **settings))).start()


def reload_with(router, **settings):
    """For a router that start_emitter made."""
    config_file(**settings).replace(Path(router.arguments[-1]))
    router.signal(signal.SIGHUP)


def status(db, name="e"):
    return db.rows(f"SELECT * FROM {BOTH} WHERE name = %s", name)[0]


def wait_until_sent(db, timeout=120):
    db.routed()
    wait_for(lambda: db.one(f"SELECT coalesce(sum(backlog), 0) FROM {BOTH}") == 0, timeout)


def wait_until_failing(db, words):
    """And checks that this has cost no message anything."""
    wait_for(lambda: status(db).state == "failing" and words in status(db).last_error)
    assert status(db).dead == 0 and db.one("SELECT max(attempt) FROM walroute.deliveries") <= 1


def dead_letters(db):
    return dict(db.rows("SELECT message_id, last_error FROM walroute.dead_letters"))


def doctor_on(db, **settings):
    """What doctor finds of the connection."""
    done = db.spawn("doctor", "--config", config_file(**settings), "--output", "json")
    (finding,) = [f for f in json.loads(done.communicate(timeout=60)[0]) if f["check"] == "emitter connection"]
    return finding


@contextlib.contextmanager
def keyed_load(db, keys=40, batch=60):
    """Produces {"n": 0}, {"n": 1}, ... to stream "s" until it is left. Yields a list that has their keys."""
    sent, stop, session = [], threading.Event(), db.another()

    def produce():
        while not stop.wait(0.02):
            if status(session).backlog > 3000:  # a slow machine would never catch up
                continue
            numbers = range(len(sent), len(sent) + batch)
            chosen = [f"k{n * n % keys}" for n in numbers]
            session.call("produce_batch", "s", [{"n": n} for n in numbers], ["k"] * batch, message_keys=chosen)
            sent.extend(chosen)

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()


def wait_for_progress(db, deliveries=600):
    done = f"SELECT (SELECT coalesce(sum(cardinality(message_ids)), 0) FROM walroute._run) - backlog FROM {BOTH}"
    wanted = db.one(done) + deliveries
    wait_for(lambda: db.one(done) >= wanted, 120)


def check_arrivals(sent, arrivals):
    """Nothing is lost, each key's messages first arrive in order, and a repeat has the same id. Returns the repeats."""
    ids, firsts = {}, collections.defaultdict(list)
    for arrival in arrivals:
        n = json.loads(arrival.body)["n"]
        assert arrival.headers["walroute-message-key"] == sent[n]
        if n not in ids:
            firsts[sent[n]].append(n)
        assert ids.setdefault(n, arrival.headers["walroute-id"]) == arrival.headers["walroute-id"]
    assert sorted(ids) == list(range(len(sent))) and len(set(ids.values())) == len(sent)
    assert all(numbers == sorted(numbers) for numbers in firsts.values())
    return len(arrivals) - len(sent)


def certificate(name="DNS:localhost,IP:127.0.0.1"):
    """(certificate, key), signed by itself."""
    directory = private_directory()
    paths = directory / "certificate.pem", directory / "key.pem"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
        + ["-subj", "/CN=test", "-addext", f"subjectAltName={name}", "-out", paths[0], "-keyout", paths[1]],
        check=True,
        capture_output=True,
    )
    return paths

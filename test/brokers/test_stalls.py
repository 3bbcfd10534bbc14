"""Destinations that go silent, at each step of connecting and sending."""
import contextlib
import signal
import socket

import pytest

from emitting import start_emitter, status, wait_until_failing, wait_until_sent
from freezing import freeze
from redis_server import Redis
from waiting import wait_for

pytestmark = pytest.mark.router_failures('connection "out"')

ASK_FOR_TLS = b'INFO {"tls_required":true,"max_payload":1000,"headers":true}\r\n'


def stall(db, own, scheme, **settings):
    """Returns the router, once it is waiting for a server that will say no more."""
    listener = own(socket.create_server(("127.0.0.1", 0)))
    router = start_emitter(db, own, "c", url=f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", **settings)
    db.produce("s")
    connection = own(listener.accept()[0])
    with contextlib.suppress(ConnectionError):  # a short time-out may have passed
        if scheme == "tls":
            connection.sendall(ASK_FOR_TLS)
        if scheme != "nats":  # where the server speaks first
            connection.recv(1)
    return router


@pytest.mark.parametrize("scheme", ["nats", "tls", "redis", "kafka", "https"])
def test_a_silent_server_holds_up_no_stop(db, own, scheme):
    stall(db, own, scheme, timeout="30m").stop()
    assert status(db).backlog == 1


@pytest.mark.parametrize("scheme", ["tls", "https"])
def test_a_tls_handshake_times_out_and_spends_nothing(db, own, scheme):
    stall(db, own, scheme, timeout="300ms")
    wait_until_failing(db, "did not finish the TLS handshake" if scheme == "tls" else "Timeout")


def test_a_redis_that_stops_reading_holds_up_no_stop(db, own):
    redis = own(Redis()).start()
    router = start_emitter(db, own, "c", url=redis.url.replace("redis:", "redis+stream:"), timeout="30m")
    db.produce("s")
    wait_until_sent(db)
    freeze(redis.process)
    db.call("produce", "s", '"%s"' % ("x" * 1_000_000))
    wait_for(lambda: db.status("s", "emitter/e").leased)
    router.stop()
    redis.process.send_signal(signal.SIGCONT)
    assert status(db).backlog == 1

"""Destinations that go silent, at each step of connecting and sending."""
import contextlib
import signal
import socket
import socketserver
import threading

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


class AskingForTls(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            self.wfile.write(ASK_FOR_TLS)
            self.rfile.read()


def test_a_tls_handshake_with_nats_times_out_and_spends_nothing(db, own):
    """Every try gets as far as the handshake, since only the last one's error shows."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), AskingForTls) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            start_emitter(db, own, "c", url=f"tls://127.0.0.1:{server.server_address[1]}", timeout="300ms")
            db.produce("s")
            wait_until_failing(db, "did not finish the TLS handshake")
        finally:
            server.shutdown()


def test_a_tls_handshake_with_a_web_server_times_out_and_spends_nothing(db, own):
    stall(db, own, "https", timeout="300ms")
    wait_until_failing(db, "Timeout")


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

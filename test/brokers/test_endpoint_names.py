"""Looking up endpoints' hosts. The name server is the test's own, and every address that it gives is too."""
import select
import socket
from collections.abc import Callable

import pytest

from database import Db
from emitting import LOOPBACK, certificate, config_file, register_endpoint, status, wait_until_failing, wait_until_sent
from name_server import SERVFAIL, NameServer
from routers import Router
from waiting import wait_for
from web_server import WebServer

pytestmark = pytest.mark.router_failures('connection "')


def test_each_address_of_a_name_is_judged_and_kept_for_its_ttl_unless_none_connects(db: Db, own: Callable) -> None:
    tls = certificate("DNS:shop.test,DNS:shop")
    server = own(WebServer(lambda request: (200, {"Connection": "close"}), tls))
    barred = own(socket.create_server(("127.0.0.2", server.server_port)))
    zone: dict[str, list[str]] = {}
    names = own(NameServer(lambda name: zone.get(name, [])))
    db.setup("s")
    register_endpoint(db, server.url.replace("127.0.0.1", "Shop.test"))
    names.start(own(Router(db, "--config", config_file(url="endpoints:", allow_networks="127.0.0.1", ca_file=tls[0]))))

    def send() -> None:
        db.call("produce", "s", {}, "k")
        wait_until_sent(db)

    db.call("produce", "s", {}, "k")
    wait_until_failing(db, "could not resolve the host: Domain name not found")
    zone["shop.test"] = ["::ffff:127.0.0.2", "127.0.0.2", "127.0.0.1"]
    send()
    assert server.taken[0].headers["host"].lower() == f"shop.test:{server.server_port}"

    names.ttl, zone["shop.test"] = 600, ["::ffff:127.0.0.2"]  # with no backlog, no lookup is under way
    db.call("produce", "s", {}, "k")
    wait_until_failing(db, "not public")
    zone["shop.test"] = ["127.0.0.1"]
    wait_until_sent(db)
    zone.clear()
    send()
    assert len(server.taken) == 4 and select.select([barred], [], [], 0)[0] == []

    register_endpoint(db, server.url.replace("127.0.0.1", "shop"))
    db.call("produce", "s", {}, "k")
    wait_until_failing(db, "not found")
    zone["shop.other.test"] = ["127.0.0.1"]
    names.resolv_conf.write_text("search other.test\n")
    wait_until_sent(db)


def test_a_message_whose_lookup_fails_does_not_get_the_answer_to_the_one_before(db: Db, own: Callable) -> None:
    server, is_mended = own(WebServer()), False
    names = own(NameServer(lambda name: ["127.0.0.1"] if is_mended or not server.requests else []))
    db.setup("s")
    register_endpoint(db, server.url.replace("127.0.0.1", "shop.test"))
    db.call("produce_batch", "s", [1, 2, 3], ["k"] * 3, message_keys=["a", "b", "c"])
    names.start(own(Router(db, "--config", config_file(**LOOPBACK, concurrency=1))))
    wait_until_failing(db, "not found")
    is_mended = True
    wait_until_sent(db)
    assert sorted(server.payloads()) == [1, 2, 3]


@pytest.mark.parametrize("name, search, reason", [
    ("gone.test", ".", "Domain name not found"),  # as systemd-resolved writes it
    ("broken.test", "test", "DNS server failed or could not be contacted"),
], ids=["no search domain", "SERVFAIL"])
def test_a_failed_lookup_gives_its_reason(db: Db, own: Callable, name: str, search: str, reason: str) -> None:
    names = own(NameServer(lambda asked: SERVFAIL if asked == "broken.test" else []))
    names.resolv_conf.write_text(f"search {search}\n")
    db.setup("s")
    register_endpoint(db, f"https://{name}")
    names.start(own(Router(db, "--config", config_file(**LOOPBACK))))
    db.call("produce", "s", {}, "k")
    wait_until_failing(db, "could not resolve")
    assert status(db).last_error.endswith(f"could not resolve the host: {reason}")


def test_lookups_that_hang_take_no_thread_hold_up_nobody_and_lose_nothing(db: Db, own: Callable) -> None:
    server, hanging = own(WebServer()), {f"c{n}.test" for n in range(40)}
    names = own(NameServer(lambda name: None if name in hanging else ["127.0.0.1"]))
    db.setup("s")
    for name in [*hanging, "good.test"]:
        register_endpoint(db, server.url.replace("127.0.0.1", name), name, delays={"retry_max_delay": "1s"})
    router = names.start(own(Router(db, "--config", config_file(**LOOPBACK, timeout="2s"))))
    db.call("produce", "s", {}, "k")
    wait_for(lambda: server.taken and hanging <= names.asked)
    assert router.threads() <= 24
    db.call("destroy_endpoint", "c0.test")
    wait_for(lambda: "could not resolve the host: Timeout" in (status(db, "c1.test").last_error or ""))
    hanging.clear()
    wait_until_sent(db)
    assert len({request.headers["host"] for request in server.taken} - {f"c0.test:{server.server_port}"}) == 40
    assert db.one("SELECT sum(dead) FROM walroute.endpoints") == 0

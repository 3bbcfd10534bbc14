"""Ten thousand endpoints on one stream: idle, under load, and with a tenth of them hanging."""
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator

from command import PLAIN
from consoles import Console
from database import Db
from emitters import HERE, fetch, owning, run
from emitting import LOOPBACK, config_file
from name_server import NameServer
from rounds import MOST_ROUNDS, medians, timed
from routers import Router
from sandbox import free_port
from systems import order, start_cluster
from tasks import backends, cpu_seconds, peak_mb
from waiting import wait_for

COUNT = 10_000
HANGING = 1000
REGISTER = """SELECT count(walroute.register_endpoint('customer-' || n, 's', 'out', format(%s, n), ARRAY['c' || n || '.*']))
              FROM generate_series(%s, %s) n"""
# Each message has its own key, and the time at which it was produced.
PRODUCE = """SELECT walroute.produce_batch('s', array_agg(%s || jsonb_build_object(%s, date_part('epoch', clock_timestamp()))),
                                           array_agg('c' || n || '.created'), message_keys => array_agg(n || '/' || m))
             FROM generate_series(%s, %s) n, generate_series(1, %s) m"""


def figure(work: str, unit: str, *values: float) -> dict:
    return medians(f"{COUNT:,} endpoints, {work}", unit, {"walroute": values})


class Shop:
    def __init__(self, own: Callable, form: str = "extension") -> None:
        self.url, self.silent_url = self.serve(own), self.serve(own)
        self.db: Db = own(own(start_cluster()).create_database(form=form))
        self.db.setup("s")
        names = own(NameServer(lambda name: None if "hang" in name else ["127.0.0.1"], ttl=1))
        self.router = names.start(own(Router(self.db, "--config", config_file(**LOOPBACK), binary=PLAIN)))
        self.threads = self.connections = 0

    @staticmethod
    def serve(own: Callable) -> str:
        run(own, "node", HERE / "counting_server.js", port := free_port(), stdout=subprocess.PIPE).stdout.readline()
        return f"http://127.0.0.1:{port}"

    def register(self, url: str, count: int, host: str = "customers.test") -> None:
        """A %s in `host` gives each a name of its own."""
        for first in range(1, count, 100):
            self.db.run(REGISTER, url.replace("127.0.0.1", host), first, first + 99)

    def produce(self, first: int, last: int, each: int = 1, is_timed: bool = True) -> None:
        self.db.run(PRODUCE, order(250), "at" if is_timed else "on", first, last, each)

    def wait_for_requests(self, wanted: int) -> None:
        deadline = time.monotonic() + 300
        while fetch(self.url) < wanted:
            assert time.monotonic() < deadline
            self.threads = max(self.threads, self.router.threads())
            self.connections = max(self.connections, len(backends(self.db, "walroute")))
            time.sleep(0.1)

    def rate(self, each: int) -> float:
        """From the commit of one transaction, which has that many messages for every endpoint."""
        wanted = fetch(self.url) + each * COUNT
        self.produce(1, COUNT, each)
        return each * COUNT / timed(self.wait_for_requests, wanted)

    def p99_ms(self, hang: bool, seconds: int = 35) -> float:
        """Of 100 messages a second for the others, while a tenth each get one at once, and then one in ten seconds."""
        wanted, began = fetch(self.url) + 100 * seconds + (0 if hang else HANGING + 100 * seconds), time.monotonic()
        fetch(f"{self.url}/delays")
        self.produce(1, HANGING, is_timed=False)
        for tick in range(20 * seconds):
            time.sleep(max(began + tick / 20 - time.monotonic(), 0))
            self.produce(first := HANGING + 1 + 5 * tick % (COUNT - HANGING), first + 4)
            self.produce(first := 1 + 5 * tick % HANGING, first + 4, is_timed=False)
        self.wait_for_requests(wanted)
        return statistics.quantiles(fetch(f"{self.url}/delays"), n=100)[98]

    def idle_percent(self, seconds: int) -> float:
        wait_for(lambda: len(backends(self.db, "tasks")) <= 1, 300)
        pids = [self.router.process.pid, *backends(self.db, "walroute")]
        used = {}
        before = {pid: cpu_seconds(pid) for pid in pids}
        for _ in range(seconds):  # since a second connection for upkeep comes and goes
            time.sleep(1)
            for pid in [pids[0], *backends(self.db, "walroute")]:
                try:
                    used[pid] = cpu_seconds(pid) - before.get(pid, 0)
                except FileNotFoundError:
                    pass
        return 100 * sum(used.values()) / seconds


def endpoints() -> Iterator[dict]:
    rounds = MOST_ROUNDS or 3
    with owning() as own:
        shop = Shop(own)
        yield figure("registering", "a second", COUNT / timed(lambda: (shop.register(shop.url, COUNT), shop.db.routed())))
        for each in 1, 5:
            yield figure(f"{each} for each", "requests/s", *(shop.rate(each) for _ in range(rounds)))
        yield figure("under load", "MB", peak_mb(shop.router.process.pid))
        yield figure("idle", "% of a core", shop.idle_percent(40 * rounds))
        yield figure("p99", "ms", shop.p99_ms(hang=False))
        troubles = ("servers", shop.silent_url + "/hang", "customers.test"), ("name servers", shop.url, "hang-%s.test")
        for trouble, url, host in troubles:
            shop.db.run("SELECT walroute.destroy_endpoint('customer-' || n) FROM generate_series(1, %s) n", HANGING)
            shop.register(url, HANGING, host)
            shop.db.routed()
            time.sleep(2)
            yield figure(f"p99 while {HANGING:,} {trouble} hang", "ms", shop.p99_ms(hang=True))
        yield figure("at most", "MB", peak_mb(shop.router.process.pid))
        yield figure("at most", "threads", shop.threads)
        yield figure("at most", "connections", shop.connections)
        console = own(Console(shop.db.operator_conninfo, binary=PLAIN))
        for page in "endpoints", "groups", "alerts":
            yield figure(f"the console's {page}", "s", timed(lambda: console.call(f"/read/{page}", offset=0, limit=25)))


def endpoints_apart() -> Iterator[dict]:
    """Each has its own host name, and so shares no connection with another."""
    with owning() as own:
        shop = Shop(own)
        shop.register(shop.url, COUNT, "customer-%s.test")
        shop.db.routed()
        for each in 1, 5:
            yield figure(f"each on its own host, {each} for each", "requests/s", shop.rate(each))
        yield figure("each on its own host", "MB", peak_mb(shop.router.process.pid))
        yield figure("each on its own host", "threads", shop.threads)


def endpoints_plain() -> Iterator[dict]:
    with owning() as own:
        shop = Shop(own, "plain")
        shop.register(shop.url, COUNT)
        shop.db.routed()
        for each in 1, 5:
            yield figure(f"plain install, {each} for each", "requests/s", shop.rate(each))

"""Real routers."""
import http.client
import os
import re
import signal
import subprocess
from pathlib import Path

from command import SANITIZED, has_sanitizer_report
from sandbox import free_port, private_directory
from waiting import wait_for

# In the text log or the JSON one: any error, and any warning of the janitor or the vacuum, which is a step that failed.
FAILURE = re.compile(r'^\S+ (error |warning (janitor|vacuum):)|"level":"(error"|warning","source":"(janitor|vacuum)")')
LOST_SERVER = "SQLSTATE (57P0|08)|server closed the connection|connection to server|no connection to the server|ended the stream"


class Router:
    """`walroute router`, under the sanitizers unless told otherwise, logged in without superuser rights."""

    def __init__(self, db, *arguments, conninfo=None, binary=SANITIZED):
        self.db, self.binary, self.process = db, binary, None
        self.arguments = ["-d", conninfo or db.cluster.conninfo(db.name, "router"), *map(str, arguments)]
        self.log_path = private_directory() / "router.log"
        self.log_path.touch()
        self.expected = []

    def start(self, wait=True):
        """With `wait`, returns once this process is streaming."""
        before = self.log().count("streaming from slot")
        with open(self.log_path, "a") as log:
            self.process = subprocess.Popen(
                [self.binary, "router", *self.arguments], stdin=subprocess.DEVNULL, stderr=log
            )
        if wait:
            wait_for(lambda: self.log().count("streaming from slot") > before or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        return self

    def log(self):
        return self.log_path.read_text()

    def expect(self, *patterns):
        """Declares failures that the test brings about, as regular expressions for their log lines."""
        self.expected += patterns
        return self

    def unexpected_failures(self):
        failures = filter(FAILURE.search, self.log().splitlines())
        return [line for line in failures if not any(re.search(pattern, line) for pattern in self.expected)]

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log())

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        assert self.process.poll() is None, self.log()
        self.process.kill()
        self.process.wait()
        self.process = None

    def stop(self):
        process, self.process = self.process, None
        process.send_signal(signal.SIGCONT)
        process.terminate()
        try:
            assert process.wait(30) == 0, self.log()
        finally:
            process.kill()

    def stop_and_leave(self):
        """For a database's only router. Its backends outlive it for a moment, with their locks and unreported counts."""
        self.stop()
        wait_for(lambda: router_connections(self.db) == 0)

    def threads(self):
        return len(os.listdir(f"/proc/{self.process.pid}/task"))

    def peak_memory_mb(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def close(self):
        """Fails if the router had died, unless the test has waited for that itself."""
        if self.process and self.process.returncode is None:
            self.stop()
        assert not has_sanitizer_report(self.log()), self.log()


class Watched(Router):
    def __init__(self, db, *arguments, **options):
        self.port = free_port()
        super().__init__(db, "--metrics-address", f"127.0.0.1:{self.port}", *arguments, **options)

    def get(self, path, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metrics(self):
        samples = [line.rsplit(" ", 1) for line in self.get("/metrics")[1].splitlines() if not line.startswith("#")]
        return {name.removeprefix("walroute_"): float(value) for name, value in samples}


class ManyRouter(Watched):
    """Reads its databases from a file. Each is a Db, which gets a `dbname` line, or text to put in as it is."""

    def __init__(self, entries, *arguments, **options):
        self.path = private_directory() / "walroute.conf"
        super().__init__(None, "--config", self.path, *arguments, conninfo="none", **options)
        del self.arguments[:2]
        self.write(entries)

    def write(self, entries):
        self.dbs = [entry for entry in entries if not isinstance(entry, str)]
        self.path.write_text("".join((e if isinstance(e, str) else f"dbname = {login(e)}") + "\n" for e in entries))

    def start(self, wait=True):
        """With `wait`, returns once as many databases are streaming as it was given Dbs."""
        before = self.log().count("streaming from slot")
        super().start(wait=False)
        if wait:
            wait_for(lambda: "is starting" in self.log() or self.process.poll() is not None)
            wanted = before + len(self.dbs)
            wait_for(lambda: self.log().count("streaming from slot") >= wanted or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        return self

    def reload(self, entries=None):
        """Returns what it logged until it had accepted or refused the file."""
        if entries is not None:
            self.write(entries)
        before = len(self.log())
        self.signal(signal.SIGHUP)
        wait_for(lambda: "reloaded" in self.log()[before:])
        return self.log()[before:]

    def states(self):
        """What /healthz says of each of several databases."""
        return dict(line.rsplit(": ", 1) for line in self.get("/healthz")[1].splitlines())


def login(db):
    return db.cluster.conninfo(db.name, "router")


def router_connections(db):
    return db.one("SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND usename = 'router'", db.name)


def session_pids(db):
    """The two connections that last as long as the router's session. It may replace the others when they are slow."""
    pids = set(db.rows("SELECT walroute._lock_holder('leader') AS leader, walroute._lock_holder('writer') AS writer")[0])
    assert None not in pids
    return pids

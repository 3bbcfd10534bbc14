"""The real NATS server with JetStream, on loopback."""
import asyncio
import contextlib
import subprocess

import nats
import nats.js.errors

from emitting import Arrival
from sandbox import ROOT, free_port, private_directory
from waiting import wait_for

NO_SUITABLE_PEERS = 10005
RELEASES = ["2.10.22", "2.11.9"]  # that test/brokers/tools.sh builds


class Nats:
    """`settings` are more lines for each node's file, and `login` is what our own client needs then.

    Without a `release` it is the distribution's server.
    """

    def __init__(self, nodes=1, settings="", release=None, **login):
        self.program = f"{ROOT}/build/nats/{release}/nats-server" if release else "nats-server"
        self.processes, self.login = {}, login
        self.ports = [(free_port(), free_port()) for _ in range(nodes)]
        self.servers = ",".join(f"127.0.0.1:{port}" for port, _ in self.ports)
        self.url = f"nats://{self.servers}"
        self.files = [self.write_settings(n, settings) for n in range(nodes)]
        for n in range(nodes):
            self.start(n)

    def write_settings(self, n, settings):
        directory, (port, peer_port) = private_directory(), self.ports[n]
        text = f'server_name: n{n}\nlisten: "127.0.0.1:{port}"\njetstream {{ store_dir: "{directory}" }}\n{settings}\n'
        if len(self.ports) > 1:
            routes = ", ".join(f'"nats://127.0.0.1:{peer}"' for _, peer in self.ports)
            text += f'cluster {{ name: test, listen: "127.0.0.1:{peer_port}", routes: [{routes}] }}\n'
        (directory / "settings").write_text(text)
        return directory / "settings"

    def start(self, n):
        log = self.files[n].parent / "log"
        log.write_text("")
        self.processes[n] = subprocess.Popen([self.program, "-c", self.files[n], "-l", log])
        wait_for(lambda: "Server is ready" in log.read_text() or self.processes[n].poll() is not None)
        assert self.processes[n].poll() is None, log.read_text()

    def kill(self, n):
        process = self.processes.pop(n)
        process.kill()
        process.wait()

    def ask(self, question):
        """Awaits question(jetstream). While a cluster elects a leader it cannot answer, and is asked again."""

        async def once():
            servers = [f"nats://127.0.0.1:{self.ports[n][0]}" for n in self.processes]
            connection = await nats.connect(servers, **self.login)
            try:
                return [await question(connection.jetstream(timeout=2))]
            finally:
                await connection.close()

        def attempt():
            with contextlib.suppress(asyncio.TimeoutError, nats.js.errors.ServiceUnavailableError, nats.js.errors.ServerError):
                return asyncio.run(once())

        return wait_for(attempt, 120)[0]

    def new_stream(self, name="OUT", subjects=("out", "out.>"), **config):
        """The cluster's leader can place it only once it has heard from every node."""

        def placed():
            try:
                return self.ask(lambda js: js.add_stream(name=name, subjects=[*subjects], num_replicas=len(self.ports), **config))
            except nats.js.errors.BadRequestError as error:
                if error.err_code != NO_SUITABLE_PEERS:
                    raise

        wait_for(placed)

    def leader(self, stream="OUT"):
        return int(wait_for(lambda: self.ask(lambda js: js.stream_info(stream)).cluster.leader)[1:])

    def take(self, stream="OUT"):
        """Removes what the stream has, which makes room in it, and returns that."""

        async def stored(js):
            state = (await js.stream_info(stream)).state
            return [await js.get_msg(stream, seq) for seq in range(state.first_seq, state.last_seq + 1) if state.messages]

        found = self.ask(stored)
        if found:
            self.ask(lambda js: js.purge_stream(stream, seq=found[-1].seq + 1))
        return [Arrival(m.data, dict(m.headers), m.subject) for m in found]

    def read(self, stream="OUT"):
        async def read_all(js):
            count, found = (await js.stream_info(stream)).state.messages, []
            subscription = await js.pull_subscribe("", stream=stream)
            while len(found) < count:
                batch = await subscription.fetch(min(count - len(found), 500), timeout=10)
                found += [Arrival(m.data, dict(m.headers), m.subject) for m in batch]
                await asyncio.gather(*(m.ack() for m in batch))
            return found

        return self.ask(read_all)

    def close(self):
        for n in list(self.processes):
            self.kill(n)

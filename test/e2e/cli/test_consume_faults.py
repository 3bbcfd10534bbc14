"""`consume` when its connection, its server or a transaction fails."""
import json

import pytest

from clusters import Cluster
from conflicts import raise_conflicts
from database import Db
from routers import Router
from waiting import wait_for

CONSUMERS = "FROM pg_stat_activity WHERE (datname, application_name) = (current_database(), 'walroute') AND usename <> 'router'"


class Job:
    """A command that notes its start, and ends when it is let."""

    def __init__(self, folder, status=0):
        self.runs_path, self.gate = folder / "runs", folder / "gate"
        self.runs_path.touch()
        self.command = (
            f"echo began >>{self.runs_path}; while [ ! -e {self.gate} ]; do sleep 0.02; done; "
            f"echo ended >>{self.runs_path}; exit {status}"
        )

    def runs(self):
        return self.runs_path.read_text().split()

    def close(self):
        self.gate.touch()

    def finish(self):
        self.close()
        wait_for(lambda: "ended" in self.runs())


def cut_off(db):
    assert db.column(f"SELECT pg_terminate_backend(pid, 60000) {CONSUMERS}") == [True]


def test_a_command_goes_on_and_keeps_its_lease_when_the_backend_is_terminated(db, router, own, spawn, tmp_path):
    db.setup("s", "g")
    db.produce("s")
    job = own(Job(tmp_path))
    consumer = spawn("consume", "s", "g", "--bind", "*", "--max-messages", 1, "--lease", "2s", "--exec", job.command)
    wait_for(job.runs)
    cut_off(db)
    expiry = db.one("SELECT expires_at FROM walroute.leases")
    wait_for(lambda: db.one("SELECT max(expires_at) > %s FROM walroute.leases", expiry))
    job.finish()
    assert consumer.wait(60) == 0 and job.runs() == ["began", "ended"]
    assert db.statuses("s", "g") == ["done"] and db.status("s", "g").instances == 0


@pytest.mark.parametrize("status, outcome", [(0, "done"), (1, "dead")])
def test_work_that_ends_while_the_server_is_away_is_reported_once(db, router, own, spawn, tmp_path, status, outcome):
    db.setup("s")
    db.call("register_consumer", "s", "g", max_attempts=1)
    db.produce("s")
    job = own(Job(tmp_path, status))
    consumer = spawn("consume", "s", "g", "--max-messages", 1, "--exec", job.command)
    wait_for(job.runs)
    db.run(f"ALTER DATABASE {db.name} SET default_transaction_read_only = on")
    cut_off(db)
    job.finish()
    assert any("read-only" in line for line in consumer.stderr)
    db.run(f"ALTER DATABASE {db.name} RESET default_transaction_read_only")
    assert consumer.wait(60) == 0 and job.runs() == ["began", "ended"] and db.statuses("s", "g") == [outcome]


def test_a_printed_batch_is_acknowledged_on_the_next_connection(db, router, spawn):
    db.setup("s", "g")
    ids = db.call("produce_batch", "s", [{"more than a pipe holds": "x" * 100_000}] * 3)
    db.routed()
    consumer = spawn("consume", "s", "g", "--max-messages", 3)
    wait_for(lambda: db.status("s", "g").leased == 3)
    cut_off(db)
    assert [json.loads(line)["message_id"] for line in consumer.stdout] == ids
    assert consumer.wait(60) == 0 and db.statuses("s", "g") == ["done"] * 3


def test_every_call_is_made_again_after_a_conflict_but_no_command_is(db, router, tmp_path):
    db.setup("s")
    db.call("register_consumer", "s", "g", ["*"], max_attempts=1)
    db.call("produce_batch", "s", [{"v": "good"}, {"v": "bad"}], ["k", "k"])
    db.routed()
    router.stop()
    raised = raise_conflicts(db, "walroute._lease", "walroute._instance")
    command = f"sleep 1; tee -a {tmp_path}/runs | grep -q good"  # long enough for the instance to be renewed
    db.cli("consume", "s", "g", "--bind", "*", "--max-messages", 2, "--lease", "1s", "--exec", command)
    assert len((tmp_path / "runs").read_text().splitlines()) == 2 and raised() >= 12
    assert db.statuses("s", "g") == ["done", "dead"] and db.status("s", "g").instances == 0


def test_it_passes_over_a_standby_and_waits_for_its_promotion(own, tmp_path):
    primary = own(Cluster())
    db = own(primary.create_database())
    db.setup("s", "g")
    db.produce("s")
    router = own(Router(db)).start()
    db.routed()
    router.stop()
    standby = own(Cluster(standby_of=primary))
    both = own(Db(primary, db.name, conninfo=f"host={standby.host},{primary.host} dbname={db.name} user=postgres"))
    job = own(Job(tmp_path))
    with both.spawn("consume", "s", "g", "--max-messages", 1, "--exec", job.command) as consumer:
        try:
            wait_for(lambda: job.runs() or consumer.poll() is not None)
            primary.stop()
            job.close()
            assert any("read-only" in line and str(primary.host) in line for line in consumer.stderr)
            standby.pg_ctl("promote")
            assert consumer.wait(60) == 0
        finally:
            consumer.kill()
    assert job.runs() == ["began", "ended"] and both.statuses("s", "g") == ["done"]

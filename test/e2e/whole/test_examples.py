"""The examples that use no package, run as printed and with no more rights than their page names."""
import os
import signal
import subprocess
import sys

import pytest

from conflicts import raise_conflicts
from sandbox import ROOT
from waiting import wait_for

EXAMPLES = ROOT / "docs/examples"


class Example:
    def __init__(self, db, file, user):
        environment = os.environ | {
            "PGHOST": str(db.cluster.host),
            "PGDATABASE": db.name,
            "PGUSER": user,
            "POLL_SECONDS": "3600",
        }
        self.process = subprocess.Popen([sys.executable, EXAMPLES / file], env=environment, stdout=subprocess.PIPE, text=True)

    def close(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def shop(db):
    db.run((EXAMPLES / "setup.sql").read_text())
    if not db.one("SELECT to_regrole('clerk')"):
        db.run("CREATE ROLE clerk LOGIN IN ROLE walroute_consumer")
    db.run("GRANT INSERT ON receipts TO clerk")
    return db


def place(db, *order_ids):
    db.call(
        "produce_batch",
        "orders",
        [{"order_id": n, "amount": 1} for n in order_ids],
        ["orders.eu.created"] * len(order_ids),
    )


def worker_is(db, condition):
    return db.one(
        f"SELECT count(*) FROM pg_stat_activity WHERE (datname, usename) = ('{db.name}', 'clerk') AND {condition}"
    )


def test_a_sleeping_worker_is_woken_by_an_order_and_retries_a_bad_one(shop, router, own):
    worker = own(Example(shop, "sql_worker.py", "clerk")).process
    wait_for(lambda: worker_is(shop, "state = 'idle' AND query ~ 'receive'"))
    assert shop.status("orders", "receipts").instances == 1
    orders = [{"order_id": 1, "amount": 0}, {"order_id": 2, "amount": 84}]
    shop.call("produce_batch", "orders", orders, ["orders.eu.created", "orders.us.created"])
    wait_for(lambda: shop.rows("TABLE receipts") == [(2, 84)])

    worker.send_signal(signal.SIGINT)
    assert worker.wait() == 0 and shop.status("orders", "receipts").instances == 0
    assert shop.statuses("orders", "receipts") == ["retrying", "done"]
    assert "receipts_amount_check" in shop.one("SELECT last_error FROM walroute.deliveries ORDER BY seq")


def test_a_stopped_worker_finishes_its_message_and_hands_back_the_rest(shop, router, own):
    shop.call("register_consumer", "orders", "receipts", ["orders.*.created"])
    place(shop, 1, 2, 3)
    shop.routed()
    with (blocker := shop.another()).transaction():
        blocker.run("LOCK receipts")
        worker = own(Example(shop, "sql_worker.py", "clerk")).process
        wait_for(lambda: worker_is(shop, "wait_event_type = 'Lock'"))
        worker.terminate()
    assert worker.wait() == 0 and shop.rows("TABLE receipts") == [(1, 1)]
    assert [(m.payload["order_id"], m.attempt) for m in shop.receive("orders", "receipts")] == [(2, 1), (3, 1)]


def test_a_worker_retries_a_conflict_and_spends_no_attempt(shop, router, own):
    shop.call("register_consumer", "orders", "receipts", ["orders.*.created"], max_attempts=1)
    place(shop, 1, 2)
    shop.routed()
    shop.run(f"ALTER DATABASE {shop.name} SET default_transaction_isolation = serializable")
    raised = raise_conflicts(shop, "receipts", "walroute._instance")
    worker = own(Example(shop, "sql_worker.py", "clerk")).process
    wait_for(lambda: shop.statuses("orders", "receipts") == ["done", "done"] or worker.poll() is not None)
    assert shop.rows("TABLE receipts") == [(1, 1), (2, 1)] and raised() >= 4


def test_a_worker_declares_again_when_its_heartbeat_says_so(shop, router, own):
    own(Example(shop, "sql_worker.py", "clerk"))
    wait_for(lambda: worker_is(shop, "state = 'idle' AND query ~ 'receive'"))
    (instance,) = shop.one("SELECT instances FROM walroute.declared_sets WHERE consumer_group = 'receipts'")
    assert shop.call("release_instance", "orders", "receipts", instance)
    place(shop, 1)
    wait_for(lambda: shop.status("orders", "receipts").instances == 1)


@pytest.mark.extension
def test_the_slot_consumer_resumes_where_it_stopped(shop, own):
    def slot_is(condition):
        return shop.one(f"SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'order_audit' AND {condition}")

    consumer = own(Example(shop, "slot_consumer.py", "router")).process
    wait_for(lambda: slot_is("confirmed_flush_lsn IS NOT NULL"))
    with shop.transaction():
        place(shop, 1)
        before_commit = shop.one("SELECT pg_current_wal_insert_lsn()")
    assert consumer.stdout.readline() == 'orders 1 orders.eu.created {"amount": 1, "order_id": 1}\n'
    wait_for(lambda: slot_is(f"confirmed_flush_lsn > '{before_commit}'"))
    consumer.terminate()
    wait_for(lambda: slot_is("NOT active"))

    place(shop, 2)
    assert own(Example(shop, "slot_consumer.py", "router")).process.stdout.readline().startswith("orders 2 ")

"""receive with very many deliveries in its way, and under an old snapshot."""
import contextlib

from rounds import timed
from systems import Walroute


def fill(db, count, key, rank="NULL"):
    """`key` and `rank` are SQL, over the message's number n."""
    for first in range(0, count, 50_000):
        db.run(
            f"""SELECT walroute.produce_batch('orders', array_agg('1'::jsonb), message_keys => array_agg(({key})::text),
                                              compaction_ranks => array_agg({rank}::bigint)) IS NULL
                FROM generate_series({first + 1}, {min(first + 50_000, count)}) n"""
        )
    assert db.call("wait_routed", "10 min")


@contextlib.contextmanager
def group(cluster, ordering):
    with contextlib.closing(Walroute(cluster, {})) as system:
        system.db.call("register_consumer", "orders", "g", ordering=ordering)
        yield system.db


def until_one_is_had(db, work):
    seconds, had = [], []
    while not had:
        seconds.append(timed(lambda: had.extend(db.receive("orders", "g"))))
    figures = {"calls": len(seconds), "longest, ms": max(seconds) * 1000, "in all, ms": sum(seconds) * 1000}
    return {"work": work, "unit": "receive", "medians": figures}


def buffers_a_call(db):
    take = "SELECT walroute.ack(min(lease_id::text)::uuid) FROM walroute.receive('orders', 'g', 100)"
    plans = [db.one("EXPLAIN (ANALYZE, BUFFERS, FORMAT json) " + take)[0]["Plan"] for _ in range(50)]
    return sum(plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] for plan in plans) / len(plans)


def one_message_runs(cluster):
    """As a group gets them when its messages come one at a time."""
    with contextlib.closing(cluster.create_database(form="plain")) as db:
        db.setup("orders", "g")
        times = {}
        for count in 50, 500, 5000:
            for _ in range(count):
                db.run("SELECT walroute.produce('orders', '1'), walroute.route_now()")
            take = f"SELECT count(*) FROM walroute.receive('orders', 'g', {count}, '1h')"
            times[f"{count:,} runs"] = 1000 * timed(db.run, take)
    return {"work": "One receive of runs that have one message each, plain install", "unit": "ms", "medians": times}


def backlogs(cluster):
    yield one_message_runs(cluster)
    for ordering in "none", "key":
        with group(cluster, ordering) as db:
            fill(db, 100_000, "'k'", "n")
            yield until_one_is_had(db, f"The last of 100,000 ranked updates of one key, ordering {ordering}")
    with group(cluster, "key") as db:
        fill(db, 1, "'blocked'")
        db.receive("orders", "g", lease="1h")
        fill(db, 500_000, "'blocked'")
        fill(db, 1, "'free'")
        yield until_one_is_had(db, "A message behind 500,000 of a blocked key")
    with group(cluster, "key") as db:
        db.another().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        buffers = {}
        for total in range(5000, 50_001, 5000):
            fill(db, 5000, "n % 500")
            buffers[f"at {total}"] = buffers_a_call(db)
        yield {"work": "An ordered group under an old snapshot, taking 100", "unit": "buffers a call", "medians": buffers}

"""What the tests of upkeep set and look at."""
from waiting import wait_for

EAGER = {"retention_ttl": "50 ms", "janitor_poll_rate": "10 ms", "janitor_sweep_batch_size": 40}


def retained(db, stream="s"):
    return db.column("SELECT message_id FROM walroute.messages WHERE stream = %s ORDER BY 1", stream)


def rows_in(db, *tables):
    return sum(db.one(f"SELECT count(*) FROM walroute.{table}") for table in tables)


def tables_with(db, text):
    tables = db.column("SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'walroute'::regnamespace AND relkind = 'r'")
    return [table for table in tables if db.one(f"SELECT EXISTS (SELECT FROM {table} t WHERE strpos(t::text, %s) > 0)", text)]


def alerts(db):
    return {alert.alert for alert in db.table("alerts")}


def janitor_passes(db, count=3):
    for _ in range(count):
        last = db.call("maintenance_status", "s", "janitor").last_pass_at
        wait_for(lambda: db.call("maintenance_status", "s", "janitor").last_pass_at != last)


def steps(db):
    return db.column("SELECT step FROM walroute._step ORDER BY n")


def run_batch(db, step, stream_id=1):
    """Returns whether the step has more to do."""
    return db.one("SELECT more FROM walroute._do_step(%s, %s)", stream_id, step)


def run_step(db, step, stream_id=1):
    while run_batch(db, step, stream_id):
        pass


def run_pass(db, stream="s"):
    """What the router does, for a test that has to choose the moment."""
    for step in steps(db):
        run_step(db, step, db.call("get_stream", stream).id)

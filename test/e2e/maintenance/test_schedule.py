"""When upkeep's steps run, and that none holds up another."""
import pytest

from routers import router_connections
from routes import with_junction
from upkeep import EAGER, janitor_passes, retained, run_pass, steps
from waiting import wait_for


def pauses(db, stream, *idle_passes):
    stream_id = db.call("get_stream", stream).id
    return [db.call("_end_pass", stream_id, "janitor", None, n) / 1000 for n in idle_passes]


def test_the_pause_doubles_while_a_stream_has_no_work(db):
    for rate in "1 ms", "5 s", "5 min", "100 years":
        db.setup(rate, janitor_poll_rate=rate)
    assert pauses(db, "5 s", 0, 1, 2, 3, 4, 2**31 - 1) == [5, 10, 20, 40, 40, 40]
    assert pauses(db, "1 ms", 0, 99) == [0.2, 0.2] and pauses(db, "5 min", 0, 1, 2) == [300, 600, 600]
    assert pauses(db, "100 years", 0, 99) == [100 * 365.25 * 86400] * 2


def test_among_many_streams_it_is_longer_in_proportion_unless_a_cancel_is_waiting(db):
    db.setup("s")
    existing = db.one("SELECT count(*) FROM walroute.stream_config")
    db.run("SELECT walroute.register_stream('s' || n) FROM generate_series(%s, 80) n", existing + 1)
    assert pauses(db, "s", 0, 1, 2, 3, 4) == [5, 50, 50, 50, 50]
    db.call("cancel", "s", db.produce("s"))
    assert pauses(db, "s", 1, 4) == [10, 40] and pauses(db, "s80", 4) == [50]


@pytest.mark.parametrize(
    "setting, making",
    [
        ("retention_ttl", "produce('s', '1')"),
        ("idempotency_key_ttl", "produce('s', '1', idempotency_key => 'k')"),
        ("empty_compaction_head_ttl", "lock_compaction_head('s', 'k')"),
    ],
)
def test_no_pause_grows_past_an_expiry(db, setting, making):
    db.setup("s", **{setting: "20 s"})
    with db.transaction():
        db.run(f"SELECT walroute.{making}")
        db.run("UPDATE walroute.message_log_1 SET produced_at = now(); UPDATE walroute._idempotency_key SET created_at = now()")
        db.run("UPDATE walroute._compaction_head SET touched_at = now()")
        assert pauses(db, "s", 1, 9) == [10, 20]


@pytest.mark.parametrize("dead", [False, True])
def test_a_stream_that_is_held_back_is_idle_until_another_message_expires(db, dead):
    db.setup("s", retention_ttl="1h")
    db.call("register_consumer", "s", "g", ["wanted"])
    db.run("SELECT walroute.produce('s', '1', routing_key => key) FROM unnest('{wanted, other}'::text[]) key")
    db.call("route_now")
    if dead:
        db.call("nack", db.receive("s", "g")[0].lease_id, terminal=True)
    db.run("UPDATE walroute.message_log_1 SET produced_at = now() - interval '2h' WHERE id = 1")
    for _ in range(2):
        run_pass(db)
    assert [step for step in steps(db) if db.one("SELECT worked FROM walroute._do_step(1, %s)", step)] == []
    assert pauses(db, "s", 9) == [40]
    with db.transaction():
        db.run("UPDATE walroute.message_log_1 SET produced_at = now() - interval '59 min 40 s' WHERE id = 2")
        assert pauses(db, "s", 9) == [20]
    db.run("UPDATE walroute.message_log_1 SET produced_at = now() - interval '2h'")
    run_pass(db)
    assert retained(db) == [1]


def test_a_message_ends_the_pause_only_of_a_stream_where_it_could_expire_meanwhile(db, router):
    db.setup("brief", retention_ttl="1 min")
    db.setup("long", retention_ttl="1 day")
    versions = "SELECT version FROM walroute._passes() WHERE stream_id <= 2 ORDER BY stream_id"
    before = db.column(versions)
    db.produce("brief")
    db.produce("long")
    wait_for(lambda: db.one("SELECT sum(settled_id) FROM walroute._settled WHERE stream_id <= 2") == 2)
    assert [old != new for old, new in zip(before, db.column(versions))] == [True, False]


def test_a_cancel_or_a_thousand_messages_end_the_pause_of_any_stream(db):
    for stream in "cancelling", "busy", "quiet":
        db.setup(stream)
    versions = "SELECT version FROM walroute._passes() WHERE stream_id <= 3 ORDER BY stream_id"
    before = db.column(versions)
    db.call("cancel", "cancelling", db.produce("cancelling"))
    db.produce("busy", 1000)
    db.produce("quiet", 999)
    db.call("route_now")
    db.call("_settle_ids")
    assert [old != new for old, new in zip(before, db.column(versions))] == [True, True, False]


def test_a_shorter_poll_rate_ends_a_pause(db, router):
    db.setup("s", janitor_poll_rate="1h")
    wait_for(lambda: db.call("maintenance_status", "s", "janitor").last_pass_at)
    db.produce("s")
    db.call("register_stream", "s", **EAGER)
    wait_for(lambda: retained(db) == [])


def test_a_last_pass_in_the_future_stops_neither_kind_of_pass(db, router):
    """That is what a server's clock leaves when it is set back."""
    db.setup("s", vacuum_poll_rate="10 ms", **EAGER)
    db.call("unsuspend_maintenance", "s", "vacuum")
    janitor_passes(db)
    db.run("UPDATE walroute._maintenance SET last_pass_at = now() + interval '1 year'")
    db.produce("s")
    wait_for(lambda: retained(db) == [])
    wait_for(lambda: db.one("SELECT last_pass_at <= now() FROM walroute.maintenance_status('s', 'vacuum')"))


@pytest.mark.router_failures("sweep logs: .* due to lock timeout")  # That step sweeps the locked table.
def test_a_step_that_waits_for_a_lock_holds_up_no_other(db, router):
    db.setup("s", "g", partition_size=2)
    with_junction(db).call("register_route", "j", "out", assignments=["score = 1"])
    with (blocker := db.another()).transaction():
        blocker.run("LOCK walroute._task_error")
        wait_for(lambda: db.column("SELECT 1 FROM pg_locks WHERE relation = 'walroute._task_error'::regclass AND NOT granted"))
        db.produce("s", 9)
        wait_for(lambda: db.one("SELECT to_regclass('walroute.message_log_1_5')"))


def test_a_slow_step_holds_up_no_quick_one_and_the_extra_connection_goes_again(db, router):
    db.setup("s", partition_size=2)
    db.produce("s")
    db.routed()
    gate = db.another()
    gate.run(
        """CREATE FUNCTION public.gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
               AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(2); RETURN NEW; END';
           CREATE TRIGGER gate BEFORE UPDATE ON walroute._swept FOR EACH ROW EXECUTE FUNCTION public.gate();
           SELECT pg_advisory_lock(2)"""
    )
    db.setup("other", partition_size=2)
    db.call("register_stream", "s", janitor_cleanup_timeout="1 min", **EAGER)
    wait_for(lambda: gate.column("SELECT 1 FROM pg_stat_activity WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"))
    db.produce("other", 9)
    wait_for(lambda: db.one("SELECT to_regclass(format('walroute.message_log_%%s_5', id)) FROM walroute.get_stream(%s)", "other"))
    assert router_connections(db) == 5
    gate.run("SELECT pg_advisory_unlock(2)")
    wait_for(lambda: db.produce("s") and router_connections(db) == 4)  # though the steps keep having work


@pytest.mark.router_failures("would overlap")
def test_a_stream_whose_partition_cannot_be_made_holds_up_no_other(db, router):
    db.setup("broken", partition_size=2)
    db.setup("s", partition_size=2)
    db.run("ALTER TABLE walroute.message_log_1_0 RENAME TO renamed")
    router.wait_for_log("would overlap")
    db.produce("s", 9)
    wait_for(lambda: db.one("SELECT to_regclass('walroute.message_log_2_5')"))


@pytest.mark.router_failures("permission denied for function _(sweep_checkpoints|missing_partitions)")
def test_a_step_that_fails_stops_no_other(db, router):
    db.run("REVOKE EXECUTE ON FUNCTION walroute._sweep_checkpoints, walroute._missing_partitions FROM walroute_router")
    router.wait_for_log("_sweep_checkpoints")
    router.wait_for_log("_missing_partitions")
    db.setup("s", **EAGER)
    db.produce("s", 9)
    wait_for(lambda: retained(db) == [] and db.one("SELECT settled_id FROM walroute._settled WHERE stream_id = 1") == 9)

"""What one receive does is bounded, whatever the backlog and however many leases are out.

No router runs beside the calls that are measured: a snapshot of its upkeep's would keep dead rows in their way.
"""
from concurrent.futures import ThreadPoolExecutor

import pytest

from upkeep import rows_in
from waiting import wait_for


def group(db, ordering, **settings):
    db.setup("s", **settings)
    db.call("register_consumer", "s", "g", ordering=ordering, retry_base_delay="0", max_attempts=3)


def fill(db, count, key="'k'", rank="NULL", deliver_at="NULL"):
    """The arguments are SQL, over the message's number n."""
    ids = db.one(
        f"""SELECT walroute.produce_batch('s', array_agg('1'::jsonb), message_keys => array_agg(({key})::text),
                                          compaction_ranks => array_agg({rank}::bigint), deliver_at => {deliver_at})
            FROM generate_series(1, {count}) n"""
    )
    db.call("route_now")
    return ids


def make_due(db):
    db.run("UPDATE walroute._delivery SET available_at = now() WHERE status = 'delayed'")


def calls_until_one_is_had(db):
    """Each call is told that its time is nearly up, so it does the least that it can. Returns them, and the message."""
    for calls in range(1, 3000):
        rows = db.rows(
            """SELECT r.message_id FROM set_config('statement_timeout', '1ms', true) t,
                                        walroute.receive('s', left('g' || t, 1), 1, '1h') r"""
        )
        if rows:
            return calls, rows[0].message_id
    raise AssertionError("the calls keep no progress")


def behind_a_blocked_key(db, count):
    group(db, "key")
    fill(db, count)
    db.receive("s", "g", 1, lease="1h")
    return fill(db, 1, "'other'")[0]


def behind_a_blocked_key_and_delayed(db, count):
    group(db, "key")
    fill(db, count, deliver_at="'2999-01-01'")
    make_due(db)
    db.receive("s", "g", 1, lease="1h")
    return fill(db, 1, "'other'")[0]


def superseded(db, count, ordering="none"):
    group(db, ordering)
    return fill(db, count, rank="n")[-1]


def superseded_in_order(db, count):
    return superseded(db, count, "key")


def superseded_while_delayed(db, count):
    group(db, "none")
    head = fill(db, count, rank="n", deliver_at="'2999-01-01'")[-1]
    make_due(db)
    return head


def superseded_while_parked(db, count):
    group(db, "key")
    fill(db, 1)
    lease = db.receive("s", "g", lease="1h")[0].lease_id
    fill(db, count, rank="n")
    db.run("DELETE FROM walroute._compaction_head")  # as if each had been the head when it joined
    while db.one("SELECT EXISTS (SELECT FROM walroute._open_run)"):
        assert db.receive("s", "g") == []
    db.call("ack", lease)
    return fill(db, 1, rank="n")[0]


OBSTACLES = [
    behind_a_blocked_key,
    behind_a_blocked_key_and_delayed,
    superseded,
    superseded_in_order,
    superseded_while_delayed,
    superseded_while_parked,
]


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_message_behind_a_modest_number_of_others_comes_at_the_first_call(db, obstacle):
    wanted = obstacle(db, 3000)
    assert [row.message_id for row in db.receive("s", "g", 1)] == [wanted]


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_call_that_runs_short_of_time_keeps_its_progress(db, obstacle):
    wanted = obstacle(db, 150)
    calls, had = calls_until_one_is_had(db)
    assert had == wanted and calls > 3


def test_writing_off_removed_messages_is_shared_among_calls_too(db):
    group(db, "none")
    ids = fill(db, 30)
    db.run("DELETE FROM walroute.message_log_1 WHERE id < 30; UPDATE walroute._swept SET swept_id = 29")
    calls, had = calls_until_one_is_had(db)
    assert had == ids[-1] and calls > 3 and db.status("s", "g").lost == 29


def test_delayed_and_routed_deliveries_join_their_line_in_order_however_many_are_due(db):
    group(db, "key")
    before, delayed = fill(db, 20), fill(db, 60, deliver_at="'2999-01-01'")
    make_due(db)
    after = fill(db, 20)
    taken = []
    while batch := db.receive("s", "g", 1):
        taken.append(batch[0].message_id)
        db.call("ack", batch[0].lease_id)
    assert taken == before + delayed + after


def buffers(db, sql):
    plan = db.one("EXPLAIN (ANALYZE, BUFFERS, TIMING off, FORMAT json) " + sql)[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


TAKE = "SELECT walroute.ack(min(lease_id::text)::uuid) FROM walroute.receive('s', 'g', 25, '1h') HAVING count(*) > 0"


def test_an_old_snapshot_does_not_make_the_happy_path_read_more_and_more(db):
    group(db, "none")
    db.another().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
    costs = []
    for _ in range(4):
        fill(db, 2000)
        costs.append(sum(buffers(db, TAKE) for _ in range(80)))
        assert db.status("s", "g").ready == 0
    assert costs[3] < 1.3 * costs[1], costs


@pytest.mark.parametrize("analyzed", [False, True])
@pytest.mark.parametrize("size", [1, 32])
def test_live_leases_cost_a_receive_nothing(db, size, analyzed):
    def cost_beside(leases):
        fill(db, leases * size + 1000)
        db.run(f"SELECT count(*) FROM generate_series(1, {leases}) n, walroute.receive('s', 'g', {size} + 0 * n, '1h')")
        return sum(buffers(db, TAKE) for _ in range(40))

    group(db, "none")
    db.run("ANALYZE" if analyzed else "SELECT")  # either way, the plans are made for empty tables
    few = cost_beside(100)
    assert cost_beside(3000) < 1.5 * few


@pytest.mark.parametrize("analyzed", ["never", "when empty", "when full"])
@pytest.mark.parametrize("ordering", ["none", "key"])
def test_deliveries_that_are_not_yet_due_cost_a_receive_nothing(db, ordering, analyzed):
    def cost():
        idle = min(buffers(db, "SELECT * FROM walroute.poll('s', 'g')") for _ in range(3))
        db.call("postpone", db.receive("s", "g", len(fill(db, 1)))[0].lease_id, "0")
        return idle, buffers(db, TAKE)

    def put_off(count):
        fill(db, count, "n + 1e9", deliver_at="'2999-01-01'")
        db.call("postpone", db.receive("s", "g", len(fill(db, count, f"n + {count}")))[0].lease_id, "1h")
        for _ in range(2):  # makes the plans, and has the ended rows' index entries marked
            cost()

    group(db, ordering)
    db.run("ANALYZE" if analyzed == "when empty" else "SELECT")
    cost()
    put_off(200)
    few = cost()
    put_off(10000)
    db.run(f"VACUUM (ANALYZE {analyzed == 'when full'}) walroute._delivery")  # ended rows stay in the index until then
    cost()
    many = cost()
    assert many[0] < few[0] + 20 and many[1] < few[1] + 50, (few, many)


@pytest.mark.parametrize("end", ["expires", "is shortened", "is committed late"])
def test_a_lease_is_taken_over_however_far_the_group_has_gone_since(db, end):
    group(db, "none")
    first = fill(db, 3000)[0]
    holder = db.another()
    holder.run("BEGIN" if end == "is committed late" else "SELECT")
    lease = holder.receive("s", "g", 1, lease="1h" if end == "is shortened" else "500ms")[0].lease_id
    others = [row.message_id for _ in range(30) for row in db.receive("s", "g", 90, lease="1h")]
    if end == "is shortened":
        holder.call("extend_lease", lease, "1 ms")
    holder.run("COMMIT")
    wait_for(lambda: not db.rows("SELECT FROM walroute.leases WHERE lease_id = %s", lease))
    others += [row.message_id for row in db.receive("s", "g", 1000, lease="1h")]
    assert sorted(others) == list(range(first, first + 3000))


def large(db, count):
    db.run(  # which is quicker, if the server was built with it
        """SELECT set_config(name, 'lz4', false) FROM pg_settings
           WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)"""
    )
    payload = "(SELECT to_jsonb(repeat(repeat('x', 1000), 15000)))"
    ids = db.column(f"SELECT walroute.produce('s', {payload}) FROM generate_series(1, {count})")
    db.call("route_now")
    return ids


@pytest.mark.parametrize("native", ["on", "off"])
@pytest.mark.parametrize("ordering", ["none", "key"])
def test_one_call_returns_a_bounded_number_of_bytes_and_the_rest_spend_nothing(db, ordering, native):
    group(db, ordering)
    db.run(f"SET walroute.native = {native}")
    ids = large(db, 12)
    calls = [db.rows("SELECT lease_id, message_id, attempt FROM walroute.receive('s', 'g')") for _ in range(3)]
    assert [[row[1:] for row in rows] for rows in calls] == [[(i, 1) for i in ids[n : n + 5]] for n in (0, 5, 10)]
    assert [db.call("ack", rows[0].lease_id) for rows in calls] == [5, 5, 2]
    assert db.statuses("s", "g") == ["done"] * 12 and rows_in(db, "_delivery") == 0


TAKE_IDS = "SELECT lease_id, message_id FROM walroute.receive('s', 'g', %s)"


def test_what_did_not_fit_comes_next_whatever_the_size_of_the_next_call(db):
    group(db, "none")
    ids = large(db, 10) + fill(db, 10)
    assert [row.message_id for most in (20, 7, 3, 20) for row in db.rows(TAKE_IDS, most)] == ids


def test_a_message_cancelled_while_a_full_call_reads_it_leaves_nothing_unseen_in_the_lease(db):
    group(db, "none")
    ids = large(db, 5) + fill(db, 2)
    # It holds the call up after the read has begun.
    db.run(
        """CREATE OR REPLACE FUNCTION walroute._whole_size(value jsonb) RETURNS integer LANGUAGE sql
           RETURN (SELECT pg_column_size(value #> '{}') FROM pg_advisory_xact_lock(7))"""
    )
    db.run("SELECT pg_advisory_lock(7)")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(db.another().rows, TAKE_IDS, 100)
        try:
            wait_for(lambda: db.rows("SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted"))
            assert db.call("cancel", "s", ids[:1]) == 1
        finally:
            db.run("SELECT pg_advisory_unlock(7)")
    taken = call.result()
    db.call("ack", taken[0].lease_id)
    assert [row.message_id for row in taken + db.rows(TAKE_IDS, 100)] == ids


def test_a_full_call_keeps_just_what_it_returned_among_repeated_and_cancelled_messages(db):
    group(db, "none")
    first, second = large(db, 2)
    db.call("skip", "s", "g")
    cancelled = fill(db, 11)[:3]
    db.run(  # as if redeliver and history had each added them
        "UPDATE walroute._run SET message_ids = %s, low_id = %s, consecutive = false WHERE claimed = 0",
        cancelled + [first, second] * 4,
        first,
    )
    db.call("cancel", "s", cancelled)
    for expected in [first, second, first, second, first], [second, first, second]:
        taken = db.rows(TAKE_IDS, 100)
        assert [row.message_id for row in taken] == expected and db.call("ack", taken[0].lease_id) == len(expected)


def test_other_groups_cost_a_receive_nothing(db):
    db.setup("s", *(f"g{n:03}" for n in range(200)))
    read = "SELECT pg_stat_get_xact_tuples_returned('walroute._group_stream_id_name_key'::regclass)"
    with db.transaction():
        db.run("SET LOCAL walroute.native = off")
        before = db.one(read)
        assert db.receive("s", "g199") == [] and 0 < db.one(read) - before < 10


def test_cancelling_takes_no_lock_for_each_group(db):
    db.setup("s", *(f"g{n}" for n in range(100)))
    ids = db.produce("s", deliver_at="2999-01-01")
    db.call("route_now")
    with db.transaction():
        assert db.call("cancel", "s", ids) == 1
        assert db.one("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype <> 'relation'") < 10


def test_a_backlog_behind_one_key_costs_the_others_nothing(db):
    def cost():
        fill(db, 100, "n")
        return min(buffers(db, TAKE) for _ in range(4))

    group(db, "key")
    without = cost()
    fill(db, 5000)
    db.receive("s", "g", lease="1h")
    assert cost() < 2 * without


@pytest.mark.parametrize("native", ["on", "off"])
def test_an_idle_poll_of_an_ordered_group_writes_nothing(db, native):
    group(db, "key")
    db.run(f"SET walroute.native = {native}")
    fill(db, 3)
    db.drain("s", "g")
    db.run("INSERT INTO walroute._mark SELECT 1, id, '{}' FROM walroute._group")  # as an update from 0.2.0 leaves it
    with db.transaction():
        assert db.receive("s", "g") == [] and db.one("SELECT pg_current_xact_id_if_assigned()") is None


def test_no_lock_that_a_stranger_can_take_holds_up_a_group_or_a_declaration(db, router):
    group(db, "key")
    ids = db.produce("s", 2, message_key="k")
    db.routed()
    db.another().run("SELECT pg_advisory_lock(1466002432 + class, n) FROM generate_series(2, 4) class, generate_series(0, 2) n")
    db.run("SET lock_timeout = '10s'")
    db.setup("t")
    db.call("register_consumer", "s", "late")
    assert db.drain("s", "g") == ids == db.drain("s", "late")


@pytest.mark.parametrize("native", ["on", "off"])
@pytest.mark.parametrize("ordering", ["none", "key"])
def test_receive_does_not_read_past_what_was_skipped_before_it_was_due(db, ordering, native):
    group(db, ordering)
    db.run(f"SET walroute.native = {native}")
    poll = "SELECT * FROM walroute.receive('s', 'g')"
    db.run(poll)
    before = buffers(db, poll)
    fill(db, 10_000, deliver_at="'2999-01-01'")
    db.another().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")  # which keeps the dead rows
    db.call("skip", "s", "g")
    db.run(poll)
    assert buffers(db, poll) < before + 30


def test_a_batch_is_sized_in_the_order_of_its_ids(db):
    db.setup("s")
    db.call("produce_batch", "s", ['"%s"' % ("x" * (1000 if n == 3 else 1)) for n in range(1, 101)])
    fitting = "SELECT walroute._count_fitting(s, %s, 900) FROM walroute._stream s"
    for ids in [1, 5, 3, 4], [1, 2, 3], [*range(40, 50), 3, *range(51, 101)], [*range(4, 101), 3][50:]:
        assert db.one(fitting, ids) == ids.index(3)


def test_the_mark_stays_near_a_worker_that_takes_one_message_at_a_time(db):
    group(db, "none")
    fill(db, 32 * 20)
    for taken in range(1, 500):
        db.receive("s", "g", 1, lease="1h")
        assert taken - db.one("SELECT floor_seq FROM walroute._newest_mark") < 192 + 32


def test_a_mark_lists_a_run_that_is_held_far_back_and_stays_below_one_that_is_held_nearby(db):
    group(db, "none")
    ids = fill(db, 32 * 20)
    far, near = db.another(), db.another()
    far.run("BEGIN; SELECT FROM walroute._run WHERE seq = 1 FOR UPDATE")
    near.run("BEGIN; SELECT FROM walroute._run WHERE seq = 1 + 32 * 15 FOR UPDATE")
    taken = db.receive("s", "g", 32 * 15, lease="1h")
    assert db.rows("SELECT floor_seq, open_runs FROM walroute._newest_mark") == [(1 + 32 * 15, [1])]
    assert db.status("s", "g").ready == 32 * 5
    far.run("ROLLBACK")
    near.run("ROLLBACK")
    assert sorted(row.message_id for row in taken + db.receive("s", "g", 1000)) == ids

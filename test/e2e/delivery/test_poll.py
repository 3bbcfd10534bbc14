"""poll reports, extends, renews and receives in one call, and says how long to wait."""
import json

import pytest

from database import raises
from waiting import wait_for


@pytest.fixture
def ids(db):
    db.setup("s", "g")
    produced = db.produce("s", 6)
    db.call("route_now")
    return produced


def poll(db, *reports, **arguments):
    """The messages, and a row. All rows say the same of the call."""
    rows = db.table("poll", "s", "g", json.dumps(reports, default=str), **arguments)
    messages = [row for row in rows if row.message_id]
    assert len(rows) == max(len(messages), 1) and all(row[-5:] == rows[0][-5:] for row in rows)
    return messages, rows[0]


def report(action, lease, message_ids=None, **more):
    return {"action": action, "lease_id": lease, "message_ids": message_ids, **more}


def test_each_outcome_is_recorded_and_more_is_taken(db, ids):
    taken, answer = poll(db, max_messages=5)
    assert [row.message_id for row in taken] == ids[:5] and answer[-5:] == ([], [], None, 0, False)
    lease = taken[0].lease_id
    taken, answer = poll(
        db,
        report("ack", lease, ids[:1]),
        report("nack", lease, ids[1:2], error="later", seconds=3600),
        report("reject", lease, ids[2:3], error="never"),
        report("postpone", lease, ids[3:4], seconds=3600),
        report("extend", lease, seconds=7200),
    )
    assert [row.message_id for row in taken] == ids[5:] and answer.lost == answer.busy == []
    assert db.statuses("s", "g") == ["done", "retrying", "dead", "delayed", "leased", "leased"]
    assert db.column("SELECT last_error FROM walroute.dead_letters") == ["never"]
    assert db.one("SELECT expires_at > now() + '1h' FROM walroute.leases WHERE lease_id = %s", lease)


def test_a_lost_lease_is_named_and_spoils_nothing_else(db, ids):
    lost, kept = (db.receive("s", "g", 1)[0].lease_id for _ in range(2))
    db.call("revoke_lease", lost)
    taken, answer = poll(db, report("ack", lost), report("extend", lost), report("ack", kept), max_messages=0)
    assert taken == [] and answer.lost == [lost] and db.statuses("s", "g")[:2] == ["ready", "done"]


def test_a_locked_lease_is_named_and_none_of_its_reports_is_made(db, ids):
    locked, free = (db.receive("s", "g", 2)[0].lease_id for _ in range(2))
    other = db.another()
    other.run("BEGIN")
    other.call("extend_lease", locked, "1h")
    taken, answer = poll(db, report("reject", locked, ids[:1]), report("ack", free), report("ack", locked))
    assert len(taken) == 2 and (answer.busy, answer.lost) == ([locked], [])
    assert db.statuses("s", "g")[:4] == ["leased", "leased", "done", "done"]


@pytest.mark.parametrize(
    "bad",
    [{"action": "akc"}, {"ids": [1]}, {"message_ids": ["x"]}, {"message_ids": 1}, {"lease_id": "7"}, {"lease_id": None},
     {"action": "extend", "seconds": "soon"}, {"action": "postpone", "seconds": -1}, {"action": "nack", "seconds": 1e300}],
    ids=str,
)  # fmt: skip
def test_a_bad_report_is_refused_and_nothing_is_done(db, ids, bad):
    first, second = (db.receive("s", "g", 1)[0].lease_id for _ in range(2))
    with raises("22023"):
        poll(db, report("ack", first), report("ack", second) | bad)
    assert db.statuses("s", "g") == ["leased"] * 2 + ["ready"] * 4


@pytest.mark.parametrize("reports", ["{}", '"ack"', "[1]", "[null]", '[["action"]]'])
def test_reports_are_an_array_of_objects(db, ids, reports):
    with raises("22023"):
        db.run("SELECT FROM walroute.poll('s', 'g', %s::jsonb)", reports)


def test_it_says_how_long_to_wait(db, ids):
    lease = db.receive("s", "g", lease="1h")[0].lease_id
    assert poll(db)[1].wait_seconds == 1
    db.call("postpone", lease, "900ms")
    taken, answer = poll(db)
    assert taken or 0 < answer.wait_seconds <= 0.9


def test_what_another_worker_has_not_committed_is_worth_a_short_wait_unless_the_group_is_paused(db, ids):
    other = db.another()
    other.run("BEGIN")
    other.receive("s", "g", 1)
    taken, answer = poll(db)
    assert taken == [] and answer.wait_seconds == 0.05
    db.call("pause", "s", "g")
    assert poll(db)[1].wait_seconds == 1


def test_it_renews_an_instance_and_tells_one_whose_set_was_replaced(db, ids):
    db.call("register_consumer", "s", "g", ["a"], instance="old", instance_ttl="1h")
    db.run("UPDATE walroute._instance SET expires_at = now() + '1 min'")
    assert poll(db, max_messages=0, instance="old")[1].is_instance is True
    assert db.one("SELECT max(expires_at) > now() + '50 min' FROM walroute._instance")
    db.run("UPDATE walroute._instance SET expires_at = now() - interval '1s'")
    assert db.call("register_consumer", "s", "g", ["b"], instance="new") == "installed"
    assert poll(db, instance="old")[1].is_instance is False


@pytest.mark.parametrize("most", [0, 1])
def test_an_unknown_group_is_refused(db, ids, most):
    with raises("WR007"):
        db.table("poll", "s", "absent", max_messages=most)


def test_a_last_attempt_after_an_expiry_is_marked_and_waits_for_an_instance_with_nothing_else(db, ids):
    db.call("alter_consumer", "s", "g", max_attempts=2)
    (other,), _ = poll(db, max_messages=1, instance="busy")
    assert poll(db, max_messages=2, lease="1ms")[1].alone is False
    wait_for(lambda: db.status("s", "g").retrying == 2)
    taken, answer = poll(db, instance="busy")
    assert taken == [] and answer.wait_seconds < 1
    (first,), _ = poll(db, instance="idle")
    (second,), _ = poll(db, report("ack", other.lease_id), instance="busy")
    assert [(row.message_id, row.attempt, row.alone) for row in (first, second)] == [(ids[1], 2, True), (ids[2], 2, True)]
    assert [(row.message_id, row.alone) for row in poll(db, instance="busy")[0]] == [(n, False) for n in ids[3:]]
    handed_back = [report("postpone", row.lease_id) for row in (first, second)]
    assert poll(db, *handed_back, instance="busy")[0] == []
    assert [(row.attempt, row.alone) for row in poll(db, instance="idle")[0]] == [(2, True)]


@pytest.mark.extension
def test_a_turn_that_acknowledges_a_whole_lease_and_takes_more_needs_no_plpgsql(db, ids):
    db.call("register_consumer", "s", "g", instance="w", instance_ttl="1 day")
    lease = db.receive("s", "g", 1)[0].lease_id
    db.run("SET track_functions = 'pl'; SELECT pg_stat_force_next_flush()")
    with db.transaction():
        (taken,), answer = poll(db, report("ack", lease, error=None), max_messages=1, instance="w")
        assert db.rows("SELECT funcname FROM pg_stat_xact_user_functions WHERE calls > 0") == []
    assert (taken.message_id, answer[-5:]) == (ids[1], ([], [], True, 0, False))
    assert db.statuses("s", "g")[:3] == ["done", "leased", "ready"]

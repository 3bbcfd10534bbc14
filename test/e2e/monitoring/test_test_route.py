"""test_route and explain_delivery claim no more than they know."""
from psycopg.types.json import Jsonb

from database import raises


def test_a_payload_is_tried_as_it_would_be_stored_and_what_was_not_tested_is_said(db):
    def tried(payload):
        warnings.clear()
        return [row.consumer_group for row in db.table("test_route", "s", "k", payload)]

    db.run("CREATE TYPE sale AS (n int)")
    db.setup("s")
    db.call("register_schema", "s", "sale", mode="loose")
    db.call("register_consumer", "s", "plain", ["k", "*"], filter="!exists($.payload.extra)")
    db.connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    warnings = []
    with raises("WR009", 'field "n" is required'):
        tried({})
    assert tried({"n": 1, "extra": 1}) == ["plain", "plain"] and warnings == []
    assert tried(None) == ["plain", "plain"]
    assert warnings == ['group "plain" may not get the message: its filter reads the payload, and none was given']
    db.run("""INSERT INTO walroute._slow_filter (group_id, digest, seen_at, timed_out_at)
              SELECT id, walroute._filter_digest(filter), now(), now()
              FROM walroute.consumer_group_config, walroute.get_binding(stream, name)""")
    assert tried({"n": 1}) and "has timed out in the last day, and was not tested" in warnings[0]


def test_no_worker_is_said_to_have_or_acknowledge_what_a_route_works(db):
    def details():
        return [db.call("explain_delivery", "s", "junction/j/out", id).detail for id in ids]

    db.setup("s")
    db.setup("out")
    db.call("register_junction", "j", ["s"])
    db.call("register_route", "j", "out", condition="input.payload <> '0'")
    db.call("pause", "s", "junction/j/out")
    ids = [db.call("produce", "s", Jsonb(n)) for n in (0, 1)]
    db.call("route_now")
    assert "It is waiting for the router" in details()[0]
    db.call("resume", "s", "junction/j/out")
    db.call("route_now")
    left_out, copied = details()
    assert left_out.startswith("No copy is on record: the route's condition left it out")
    assert copied.startswith("The route copied it.")
    db.call("cancel", "s", ids)
    assert "worker" not in str(details())

"""An id is settled once it is routed or can no longer appear, and not before."""
from clusters import Cluster


def settled(db):
    """After enough looks to get as far as it can."""
    for _ in range(3):
        db.call("_settle_ids")
    return db.one("SELECT settled_id FROM walroute._settled")


def prepare(db, name):
    db.run("BEGIN")
    (id,) = db.produce("s")
    db.run(f"PREPARE TRANSACTION '{name}'")
    return id


def test_prepared_transactions_that_overlap_do_not_keep_ids_from_settling(own):
    db = own(own(Cluster()).create_database())
    db.setup("s")
    prepare(db, "t1")
    for n in range(1, 5):
        assert settled(db) < n
        prepare(db, f"t{n + 1}")
        db.run(f"ROLLBACK PREPARED 't{n}'")
    assert 3 <= settled(db) < 5


def test_an_id_stays_unsettled_while_its_transaction_changes_its_name(own):
    db = own(own(Cluster()).create_database())
    stream_id = db.setup("s")
    db.produce("s")  # so that the next nextval logs nothing, and needs no xid
    db.run("DELETE FROM walroute.message_log_1")
    owner = db.another()
    owner.run("BEGIN")
    id = owner.one("SELECT nextval(id_sequence) FROM walroute._stream WHERE id = %s", stream_id)
    assert owner.one("SELECT pg_current_xact_id_if_assigned()") is None and settled(db) < id
    owner.produce("s")
    owner.run("PREPARE TRANSACTION 'renamed'")
    db.cluster.stop()
    db.cluster.start()
    db.reconnect()
    assert settled(db) < id
    db.run("ROLLBACK PREPARED 'renamed'")
    assert settled(db) == id + 1


def test_settling_writes_nothing_and_reads_the_locks_once_while_nothing_changes(db):
    for n in range(5):
        db.setup(f"s{n}")
        db.produce(f"s{n}")  # with no router, these stay unsettled
    db.call("_settle_ids")
    db.run("SET track_functions = 'all'")
    with db.transaction():
        db.call("_settle_ids")
        assert db.one("SELECT pg_current_xact_id_if_assigned()") is None
        assert db.one("SELECT calls FROM pg_stat_xact_user_functions WHERE funcname = '_id_owners'") == 1

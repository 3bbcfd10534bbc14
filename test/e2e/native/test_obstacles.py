"""doctor names whatever keeps calls off the native path."""
import pytest

pytestmark = pytest.mark.extension

FUNCTIONS = """CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
               CREATE FUNCTION size(jsonb) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'"""


def finding(db):
    """The tests' server has no max_slot_wal_keep_size, which fails another check."""
    (found,) = [finding for finding in db.cli_json("doctor", status=1) if finding["check"] == "native path"]
    return found


def falls_back(db):
    db.run("SET track_functions = 'pl'; SELECT pg_stat_force_next_flush()")
    with db.transaction():
        db.produce("s")
        db.call("ack", db.receive("s", "g")[0].lease_id)
        return db.one("SELECT count(*) > 0 FROM pg_stat_xact_user_functions WHERE funcname ~ '_twin$' AND calls > 0")


@pytest.mark.parametrize(
    "change, named",
    [
        ("CREATE TRIGGER mine AFTER INSERT ON walroute._message EXECUTE FUNCTION nothing()", "_message has the trigger mine"),
        ("CREATE TRIGGER mine AFTER DELETE ON walroute._lease EXECUTE FUNCTION nothing()", "_lease has the trigger mine"),
        ("CREATE TABLE mine (id uuid REFERENCES walroute._lease)", "the constraint mine_id_fkey on table public.mine"),
        ("CREATE INDEX mine ON walroute.message_log_1_0 (size(payload))", "message_log_1_0 has the index mine"),
        ("ALTER INDEX walroute._run_pkey RENAME TO mine", "_run lacks the index _run_pkey"),
        ("ALTER TABLE walroute._lease ADD mine integer", "_lease has the column mine"),
        ("ALTER TABLE walroute._run ADD CONSTRAINT mine CHECK (seq > 0)", "_run has the check constraints (mine)"),
        ("CREATE RULE mine AS ON DELETE TO walroute._run DO ALSO NOTIFY gone", "_run has the rule mine"),
        (
            "ALTER TABLE walroute._group ENABLE ROW LEVEL SECURITY; CREATE POLICY mine ON walroute._group USING (true)",
            "_group has row-level security, with the policy mine",
        ),
        ("ALTER VIEW {version} RENAME TO _native_other", "the server's library is version"),
        ("ALTER DATABASE {database} SET walroute.native = off", "walroute.native is off"),
    ],
)
def test_doctor_warns_of_what_makes_calls_fall_back(db, change, named):
    """No router runs, since some of these changes would rightly fail its upkeep."""
    db.setup("s", "g")
    db.run(FUNCTIONS)
    db.produce("s")
    db.call("route_now")
    assert finding(db)["ok"] and not falls_back(db)

    db.run(change.format(version=f'walroute."_native_{db.call("version")}"', database=db.name))
    db.call("route_now")
    found = finding(db)
    assert found["warning"] and found["finding"].count(named) == 1, found
    assert falls_back(db.another())


def test_doctor_names_a_role_that_has_the_native_path_off(db):
    role = f"app_{db.name}"
    db.run(f"CREATE ROLE {role}; ALTER ROLE {role} SET walroute.native = off")
    try:
        db.run(f"ALTER ROLE {role} IN DATABASE {db.name} SET walroute.native = on")
        assert finding(db)["ok"]
        db.run(f"ALTER ROLE {role} IN DATABASE {db.name} SET walroute.native = 'False'")
        assert finding(db)["finding"].count(f"walroute.native is off for role {role}") == 1
    finally:
        db.run(f"DROP ROLE {role}")  # it would show in every database of the server

"""Declaring endpoints, and who may see what of them. No router runs, so nothing is sent."""
import base64

import psycopg
import pytest

from database import Db, raises
from teams import make_role
from waiting import in_threads, wait_for

URL = "https://127.0.0.1/hunter2"
SECRET = "whsec_" + base64.b64encode(b"hunter2 " * 3).decode()


@pytest.fixture
def db(db: Db) -> Db:
    db.setup("s")
    return db


def register(db: Db, name: str = "e", **changes: object) -> str:
    usual = {"from_stream": "s", "connection": "out", "url": URL, "bindings": ["*"]}
    return db.call("register_endpoint", name, **usual | changes)


def test_the_secret_is_the_given_one_else_the_stored_one_else_a_new_one(db: Db) -> None:
    made = register(db)
    assert len(base64.b64decode(made.removeprefix("whsec_"))) == 32 and made != register(db, "other")
    assert register(db) == register(db, url=URL + "/2") == made
    assert register(db, secret=SECRET) == register(db) == SECRET
    assert db.call("rotate_endpoint_secret", "e") == register(db) != SECRET
    with db.transaction():
        register(db)
        (other := db.another()).run("SET lock_timeout = '1ms'")
        register(other, bindings=["changed"])
    for _ in range(9):
        db.call("rotate_endpoint_secret", "e")
    with raises("54000", "10 old secrets"):
        db.call("rotate_endpoint_secret", "e")
    db.call("rotate_endpoint_secret", "e", "0")


@pytest.mark.parametrize(
    "mistakes",
    [
        [{"url": url} for url in [None, "hunter2", "file:///hunter2", "https:///hunter2", URL + " x", URL + "\n", URL + "é"]],
        [{"url": f"https://{host}/hunter2"} for host in ["u@", "127.0.0.1:0", "127.0.0.1:65536", "127.0.0.1:x"]],
        [{"url": f"https://{host}/hunter2"} for host in ["[::1", "::1", "<>"]],
        [{"url": URL + "x" * 2048}, {"connection": URL}, {"bindings": None}, {"bindings": [""]}, {"filter": "$.payload"}],
        [{"secret": secret} for secret in ["", "whsec_", "hunter2!", "hunter2 A", "hunter2AA", "hunter2A\n", "hunter2A" * 40]],
    ],
)
def test_a_mistake_is_refused_without_being_quoted(db: Db, mistakes: list[dict]) -> None:
    for mistake in mistakes:
        with pytest.raises(psycopg.errors.InvalidParameterValue) as caught:
            register(db, **mistake)
        assert "hunter2" not in str(caught.value)


def test_a_url_may_have_any_of_its_usual_parts(db: Db) -> None:
    for url in "HTTPS://LocalHost", "https://u:p%40@localhost.:65535?a=@b", "http://[::1]:1/a:b#c", "https://[::ffff:127.0.0.1]/":
        register(db, url=url)
        assert db.one("SELECT url FROM walroute.endpoints") == url


def test_it_starts_at_the_head_takes_what_its_set_says_and_is_destroyed_at_once(db: Db) -> None:
    db.produce("s", key="a")
    db.call("route_now")
    register(db, "all")
    register(db, "none", bindings=[])
    register(db, "some", bindings=["a"], filter="$.payload.n == 1")
    db.produce("s", 3, key="a"), db.produce("s", 3, key="b")
    db.call("route_now")
    backlogs = "SELECT endpoint, backlog FROM walroute.endpoints"
    assert dict(db.rows(backlogs)) == {"all": 6, "none": 0, "some": 1}
    db.call("destroy_endpoint", "all")
    register(db, "all")
    assert dict(db.rows(backlogs))["all"] == 0
    for call in "destroy_endpoint", "enable_endpoint", "rotate_endpoint_secret":
        with raises("WR007"):
            db.call(call, "absent")
    db.run("SET walroute.allow_destroy = on")
    db.call("destroy_stream", "s", True)
    assert db.rows("TABLE walroute._endpoint") == []


def test_its_name_clashes_with_no_emitter_and_takes_over_no_group(db: Db) -> None:
    db.setup("t", "endpoint/older")
    db.call("register_emitter", "e", "s", "out", "c")
    register(db)
    db.call("destroy_emitter", "e", True)
    assert db.column("SELECT name FROM walroute.list_consumers('s')") == ["endpoint/e"]
    for name in "e", "older":
        with raises("WR006"):
            register(db, name, from_stream="t")
    for bindings in ["*"], ["other"]:
        with raises("WR010"):
            db.call("register_consumer", "s", "endpoint/e", bindings)


def test_two_that_register_one_name_at_once_get_one_secret_and_other_names_do_not_wait(db: Db) -> None:
    first, second, secrets = db.another(), db.another(), []
    first.run("BEGIN")
    secrets.append(register(first))
    register(db, "other")

    def commit() -> None:
        wait_for(lambda: db.one("SELECT pg_blocking_pids(%s)", second.connection.info.backend_pid))
        first.run("COMMIT")

    in_threads(lambda: secrets.append(register(second)), commit)
    assert secrets[0] == secrets[1]


@pytest.mark.parametrize(
    "history",
    [
        "0 a, 4.9 a, 5.1 a message, 5.1 b destination",  # a broken endpoint with one key
        "0 a, 5.1 a message, 6 idle, 20 b, 24.9 b, 25.1 b destination",  # or with a message now and then
        "0 a, 2 down, 4 a, 4.9 down, 5.1 a destination",
        "0 bad, 5.1 bad message, 5.1 a, 10 a, 10.2 a message",  # `a` does not inherit the days of one that was proved bad
        "0 down, 1 idle, 9 down, 14.1 down destination",
        "0 a, 4 b, 4.5 success, 5.1 b, 10 b, 10.2 b message",
    ],
)
def test_who_is_at_fault_after_five_days(db: Db, history: str) -> None:
    """Each event is its day, what fails or happens, and the verdict if there is one."""
    register(db)
    task, today = db.one("SELECT id FROM walroute._task"), 0.0
    for day, event, *verdict in map(str.split, history.split(",")):
        db.run("UPDATE walroute._task_error SET at_fault_since = at_fault_since - %s * interval '24h'", float(day) - today)
        today = float(day)
        db.call("_note_task_health", task, None if event == "idle" else "failing")
        if event == "success":
            db.call("_end_outage", task)
        elif event != "idle":
            ids = {"a": [1], "b": [2]}.get(event)
            found = db.one("SELECT walroute._note_outage(t, %s, %s) FROM walroute._task t", ids, event == "down")
            assert [found] == (verdict or [None]), day


def test_no_view_or_export_has_a_secret_and_only_readers_of_messages_see_the_url(db: Db) -> None:
    register(db, secret=SECRET)
    secrets = [SECRET, db.call("rotate_endpoint_secret", "e")]
    views = db.column("SELECT viewname FROM pg_views WHERE schemaname = 'walroute' AND NOT starts_with(viewname, '_')")
    db.run("SET jit = off")
    shown = {view: repr(db.rows(f"TABLE walroute.{view}")) for view in views} | {"export": db.cli("export").stdout}
    assert {place for place, text in shown.items() if "hunter2" in text} == {"endpoints", "export"}
    assert not any(secret in text for secret in secrets for text in shown.values())
    db.setup("theirs")
    roles = {"monitor": make_role(db, "monitor", "walroute_monitor"), "consumer": make_role(db, "consumer", "walroute_consumer")}
    for privilege, other in ("monitor", "consume"), ("consume", "monitor"):
        roles[f"may {privilege}"] = role = make_role(db, f"may_{privilege}", "walroute_user")
        db.call("grant_access", role, privilege, "s"), db.call("grant_access", role, other, "theirs")
    urls = {name: db.another(role).one("SELECT url FROM walroute.endpoints") for name, role in roles.items()}
    assert urls == {"monitor": None, "consumer": URL, "may monitor": None, "may consume": URL}
    with raises("42501"):
        register(db.another(roles["may monitor"]), from_stream="theirs")


def test_status_lists_only_the_endpoints_that_have_something(db: Db) -> None:
    db.setup("s", "g")
    register(db, "idle", bindings=["other"])
    register(db, "busy", bindings=["k"])
    db.produce("s", 1, "k")
    db.call("route_now")
    assert [group["consumer_group"] for group in db.cli_json("status")["groups"]] == ["endpoint/busy", "g"]

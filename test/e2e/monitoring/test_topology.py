"""`export` and `apply`."""
import contextlib
import os
import re
import signal
import subprocess

import pytest

from clients import psql
from command import PLAIN
from odd_settings import make_odd
from pooler import PgBouncer
from sandbox import ROOT
from waiting import wait_for

APPLICATION = """
CREATE SCHEMA app; CREATE TABLE app.accounts (id int PRIMARY KEY, name text, secret text);
CREATE FUNCTION app.twice(int) RETURNS int RETURN $1 * 2;
"""
TOPOLOGY = r"""
CREATE SCHEMA "Odd $do$"; CREATE TYPE "Odd $do$".mood AS ENUM ('z', E'it''s\\\n');
CREATE DOMAIN "Odd $do$".code AS varchar(8) COLLATE "C" DEFAULT 'a' CHECK (VALUE ~ '^\w+$');
CREATE TYPE public.line AS (U&"new\000aline" "Odd $do$".mood[], code "Odd $do$".code);
CREATE TYPE public."order" AS (id int, amount numeric(8, 2), lines public.line[]);
SELECT walroute.register_stream(E'é''\\; COMMIT\r\n\x1b', retention_ttl => '1 day -1 hour', partition_size => 77);
SELECT walroute.register_stream(s) FROM unnest('{orders, out, errors, Zed}'::text[]) s;
SELECT walroute.register_schema('orders', 'public."order"', v, 'loose', '{lines, amount}') FROM unnest('{10, 1, 2}'::int[]) v;
SELECT walroute.register_schema('out', 'public."order"'), walroute.register_schema('Zed', 'app.accounts');
SELECT walroute.register_consumer('#1', 'NULL', ARRAY['NULL', E'a\\"{,}*'], filter => '$.payload.a like_regex "\\d''"',
                                  schema_version => 2, start => 'head', ordering => 'key', max_attempts => 2);
SELECT walroute.alter_consumer('#1', 'NULL', dead_letter_blocks_key => true, catch_up => true);
SELECT walroute.register_consumer('orders', 'wide', array_agg('k.' || n || '.#'), 'topic') FROM generate_series(1, 30) n;
SELECT walroute.register_consumer('orders', 'all', instance => 'i'), walroute.register_consumer('__system.alerts', 'pager');
SELECT walroute.create('q'), walroute.create('empty'), walroute.bind_topic('a.#', 'q'), walroute.bind_topic('b', 'q');
SELECT walroute.register_consumer('topics', 'bare', '{x}', 'topic', ordering => 'key'), walroute.unbind_topic('x', 'bare');
SELECT walroute.register_junction('j', '{orders}', start => 'beginning');
SET search_path = app, "$user";
SELECT walroute.register_route('j', 'out', 'r', assignments => ARRAY[E'id = twice(input.id) -- ''\n'], flush_each => '1s',
                               condition => 'input.amount > 1', on_error => 'send', error_stream => 'errors');
SELECT walroute.register_route('j', 'out', 'gone'), walroute.pause('orders', 'junction/j/gone'),
       walroute.grant_access('"7"', 'monitor', 'orders', 'junction/j/gone'), walroute.destroy_route('j', 'gone');
SELECT walroute.register_emitter('e', 'out', 'bus', '{routing_key}', '{a*}', 'beginning');
SELECT walroute.register_endpoint('e', 'out', 'hooks', 'https://127.0.0.1/''', '{a*}', '$.payload.id > 1'),
       walroute.register_endpoint('idle', 'out', 'hooks', 'https://127.0.0.1/', '{}'),
       walroute.alter_consumer('out', 'endpoint/idle', 3), walroute.grant_access('"7"', 'monitor', 'out', 'endpoint/idle');
SELECT walroute.alter_consumer('out', 'emitter/e', max_attempts => 5, catch_up => false);
SELECT walroute.grant_access('"Team ""A''"', p, '#1') FROM unnest('{produce, monitor, consume}'::text[]) p;
SELECT walroute.grant_access('"7"', 'consume', 'orders', 'all'), walroute.grant_access('"7"', 'consume', 'orders');
SELECT walroute.grant_access('"7"', 'monitor', 'orders', 'junction/j/r');
SELECT walroute.set_flow('orders', 'all', 2, '{"it''s*": -3, "\\*": 1}', 9, 3, 14, 2, '1 day'),
       walroute.set_flow('out', 'emitter/e', rate => 5);
SELECT walroute.grant_access('"7"', 'consume', '__system.alerts');
SELECT walroute.register_schedule(E'it''s\n', 'errors', E'0\t3 * * MON\n', '[1.0, "''\\"]', 'k', '{"a": 1}', 'Asia/Tokyo', 'all'),
       walroute.register_schedule('tick', '#1', '@every 1d', 'null');
SELECT walroute.unsuspend_maintenance('Zed', 'vacuum');
SELECT walroute.capture_table('app.accounts', 'errors', '{name, id}');
SELECT walroute.alter_capture('app.accounts', skip_unchanged => true);
"""
# What was declared, read without the export's help.
DECLARED = [
    "SELECT to_jsonb(x) - '{id, created_at}'::text[] FROM walroute.stream_config x",
    "SELECT to_jsonb(x) - '{id, stream_id, created_at}'::text[] FROM walroute.consumer_group_config x",
    "SELECT to_jsonb(x) - 'bound_at' FROM walroute.bindings x",
    "SELECT to_jsonb(x) FROM walroute.routes x WHERE route <> 'gone'",
    "SELECT definition -> 'search_path' FROM walroute._task WHERE NOT draining",
    "SELECT to_jsonb(x) FROM walroute.access x WHERE to_jsonb(x)::text NOT LIKE '%gone%'",
    "SELECT shape FROM walroute._schema",
    "SELECT to_jsonb(x) - '{stream_id, passed_at, next_at, wake_at}'::text[] FROM walroute._schedule x",
    "SELECT to_jsonb(pg_get_constraintdef(oid)) FROM pg_constraint WHERE conname = 'code_check'",
    """SELECT jsonb_build_array(stream, worker, status = 'suspended')
       FROM walroute.stream_config, unnest('{janitor, vacuum}'::text[]) w, walroute.maintenance_status(name, w)""",
    *(f"SELECT to_jsonb(x) FROM walroute.{view} x" for view in "schemas junctions emitters endpoints captures flows".split()),
]
WRITES = """SELECT (SELECT max(id) FROM walroute._routing_change) AS change, (SELECT max(id) FROM walroute.audit_log),
                   (SELECT array_agg(function_name ORDER BY id) FROM walroute._task)"""


def declared(db):
    return [db.column(f"SELECT v::text FROM ({query}) q(v) ORDER BY 1") for query in DECLARED]


def as_operator(db, script):
    psql(db, f"SET ROLE {db.operator}; {script}")


def apply(db, text, *options, status=0):
    return db.cli("apply", "-", *options, input=text if isinstance(text, bytes) else text.encode(), status=status)


@pytest.fixture
def empty(cluster, template):
    with contextlib.closing(cluster.create_database(template=template)) as database:
        yield database


def test_an_export_makes_the_same_database_and_changes_nothing_the_second_time(db, empty):
    db.run("""CREATE ROLE "Team ""A'" IN ROLE walroute_user; CREATE ROLE "7" IN ROLE walroute_user""")
    as_operator(db, APPLICATION + TOPOLOGY)
    as_operator(empty, APPLICATION)
    exported = db.cli("export").stdout
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|gone|register_stream\('__system", exported)
    assert "needs the function 'app.twice(integer)'" in exported and "type 'app.accounts' must exist" in exported
    make_odd(empty)
    tried = apply(empty, exported, "--dry-run").stdout
    assert "added route 'j' 'r'\n" in tried and empty.column("SELECT name FROM walroute.stream_config") == []
    assert apply(empty, exported).stdout.splitlines()[:-1] == tried.splitlines()[:-1]
    assert empty.cli("export").stdout == exported and declared(empty) == declared(db)
    for database in db, empty:
        before = database.rows(WRITES)
        again = apply(database, exported)
        assert (again.stdout, again.stderr) == ("no changes\n", "") and database.rows(WRITES) == before
    as_operator(empty, "SET exit_on_error = off;" + exported)
    assert empty.cli("export").stdout == exported and "SET ROLE" not in db.cli("export", "--no-owner").stdout
    wider = """SELECT walroute.grant_access('"7"', 'consume', 'orders');"""
    left = apply(db, exported.replace(wider, "")).stderr
    assert re.findall("left alone: (.*)", left) == ["""grant '"7"' 'consume' 'orders'"""]
    assert apply(db, exported.replace("SELECT walroute.", "select /* it's */ walroute.")).stderr == ""
    warned = apply(db, exported.replace("id integer,", "id bigint,"))
    assert warned.stdout == "no changes\n" and """type 'public."order"' is not as the file has it""" in warned.stderr


def test_a_deploy_neither_undoes_a_pause_nor_brings_one_back(db):
    def stopped():
        return db.status("s", "g").paused, db.call("maintenance_status", "s", "janitor").status == "suspended"

    db.setup("s", "g")
    before = db.cli("export").stdout
    db.call("pause", "s", "g"), db.call("suspend_maintenance", "s", "janitor")
    during = db.cli("export").stdout
    left = re.findall("left alone: (.*)", apply(db, during).stderr)
    assert stopped() == (True, True) and left == ["pause of group 's' 'g'", "suspended maintenance 's' 'janitor'"]
    db.call("resume", "s", "g"), db.call("unsuspend_maintenance", "s", "janitor")
    assert apply(db, during).stdout == "no changes\n" and stopped() == (False, False) and during == before
    assert apply(db, "SELECT walroute.pause('s', 'g')").stdout == "added pause of group 's' 'g'\n1 change\n"


def test_a_schema_whose_type_was_altered_is_marked_and_applying_it_is_a_change(db):
    db.setup("s")
    as_operator(db, "CREATE TYPE t AS (n int); SELECT walroute.register_schema('s', 't'); ALTER TYPE t ADD ATTRIBUTE m int")
    exported = db.cli("export").stdout
    assert "-- The type was altered" in exported and apply(db, exported).stdout.startswith("changed schema 1 of 's'\n")
    assert "altered" not in db.cli("export").stdout


def test_apply_says_what_it_changed_and_what_it_left(db, own):
    db.setup("s", "g", "old", "other")
    db.call("register_consumer", "s", "live", ["a"], instance="worker", instance_ttl="1h")
    pooled = db.another(conninfo=own(PgBouncer(db)).conninfo)
    file = """\ufeffSET work_mem = '77MB'; SET walroute.allow_destroy = on; CREATE TYPE t AS (n int);\r
              SELECT walroute.register_stream('s', retention_ttl => '1 day'), walroute.register_schema('s', 't');\r
              SELECT walroute.register_consumer('s', 'g'), walroute.destroy_consumer('s', 'old'); SET ROLE walroute_monitor"""
    done = apply(pooled, file)
    assert done.stdout.splitlines() == [
        "added type 'public.t'",
        "changed stream 's'",
        "    - retention_ttl => '00:00:00'",
        "    + retention_ttl => '1 day'",
        "added schema 1 of 's'",
        "removed group 's' 'old'",
        "4 changes",
    ]
    assert re.findall("left alone: (.*)", done.stderr) == ["group 's' 'live'", "group 's' 'other'"]
    assert "line 2: warning: " in done.stderr
    warning = "DO $$ BEGIN RAISE WARNING 'fact' USING HINT = 'way out'; END $$"
    assert "line 1: warning: fact\nwalroute: hint: way out\n" in apply(db, warning).stderr
    assert {pooled.one("SELECT current_setting('work_mem') || current_user") for _ in range(5)} == {"4MBpostgres"}
    waiting = "SELECT walroute.register_stream('new'); DO $$ BEGIN PERFORM walroute.register_consumer('s', 'live', '{b}'); END $$"
    for options in [], ["--dry-run"]:
        assert "group 's' 'live' has to wait" in apply(db, waiting, *options, status=1).stderr
    assert db.table("get_stream", "new") == [] and len(db.cli_json("apply", "-")["left"]) == 5


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_string_that_spans_lines_is_the_same_however_the_file_was_saved(db, line_end):
    apply(db, "\ufeffCREATE TABLE t (s text); -- joined\n\ufeffINSERT INTO t VALUES ('a\nb')".replace("\n", line_end).encode())
    assert db.one("SELECT s FROM t") == "a\nb"


def test_a_bad_file_is_blamed_by_line_and_nothing_of_it_escapes_the_transaction(db, spawn):
    start = "SELECT walroute.register_stream('new');\n\n"
    for rest, words in [
        ("commit; SELECT 1/0", "line 3: the file cannot begin or end"),
        ("/* /* */ */\r\n;END", "line 4: the file cannot begin or end"),
        ("PREPARE TRANSACTION 'p'", "line 3: the file cannot begin or end"),
        ("DO $$ BEGIN COMMIT; END $$", "line 3: invalid transaction termination"),
        ("SET standard_conforming_strings = off;\nSELECT '\\''; COMMIT; --'", "line 4: cannot insert multiple commands"),
        ("SELECT 'ééééééééé',\n  nope,\n1", 'line 4: column "nope"'),
        ("SELECT walroute.register_consumer('nope', 'g')", 'line 3: stream "nope" is not registered (WR001)'),
        ("/* never closed;\nSELECT 1;", "line 3: unterminated"),
        ("SELECT 'a\u00a0',\n1\u00a0", "line 4: a no-break space"),
        ("DO\u00a0$$ BEGIN NULL; END $$", "line 3: a no-break space"),
        ("DO $$ BEGIN\u00a0NULL; END $$", "no-break space"),
        ("COPY (SELECT 1) TO STDOUT", "line 3: the file cannot use COPY"),
        ("\\i other.sql", "line 3: the file cannot use psql's"),
        ("SELECT 'caf\udce9'", "line 3: this is not UTF-8"),
        ("SELECT pg_terminate_backend(pg_backend_pid())", "line 3: terminating connection"),
    ]:
        said = apply(db, (start + rest).encode(errors="surrogateescape"), status=1).stderr
        assert words in said and said.endswith("nothing was applied\n"), said
    for words in ["export"], ["apply", "-"]:
        assert "member of walroute_admin" in db.another("router").cli(*words, status=1).stderr
    assert "UTF-16" in apply(db, start.encode("utf-16"), status=1).stderr
    assert "could not open" in db.cli("apply", "/missing", status=1).stderr
    slow = spawn("apply", "-", stdin=subprocess.PIPE)
    slow.stdin.write(start + "SELECT pg_sleep(600)")
    slow.stdin.close()
    asleep = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    wait_for(lambda: db.one(asleep))
    slow.send_signal(signal.SIGINT)
    assert slow.wait(60) == 1 and "line 3: interrupted" in slow.stderr.read()
    wait_for(lambda: not db.one(asleep))
    assert db.table("get_stream", "new") == []


def test_the_page_on_topology_runs_and_prints_what_it_shows(db, tmp_path):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / "docs/topology.md").read_text(), re.S | re.M)
    place = {"PGHOST": str(db.cluster.host), "PGDATABASE": db.name, "PGUSER": db.operator}
    environment = os.environ | place | {"PATH": f"{PLAIN.parent}:{os.environ['PATH']}"}
    compared = 0
    for (kind, script), (next_kind, shown) in zip(blocks, blocks[1:] + [("", "")]):
        if kind == "sh":
            printed = subprocess.check_output(["bash", "-ceuo", "pipefail", script], cwd=tmp_path, env=environment, text=True)
            assert next_kind != "text" or printed == shown
            compared += next_kind == "text"
    assert compared >= 3

"""tail prints the same through either source, with the same rights."""
import json
import random
import subprocess

import pytest

from command import SANITIZED, has_sanitizer_report


@pytest.fixture
def reader(db):
    """Has REPLICATION, and no right in walroute's schema."""
    db.run(f"CREATE ROLE reader_of_{db.name} LOGIN REPLICATION")
    return f"reader_of_{db.name}"


@pytest.fixture
def tail(db, tmp_path):
    started = []

    def start(user, *arguments):
        """Returns once it is following, or has given up."""
        path = tmp_path / str(len(started))
        with open(path, "w") as out:
            command = [SANITIZED, "tail", "-d", db.cluster.conninfo(db.name, user), *map(str, arguments)]
            process = subprocess.Popen(command, stdout=out, stderr=subprocess.PIPE, text=True)
        started.append(process)
        process.path, process.said = path, ""
        while "following" not in process.said and (line := process.stderr.readline()):
            process.said += line
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def printed(process, status=0):
    process.said += process.stderr.read()
    assert process.wait(60) == status and not has_sanitizer_report(process.said), process.said
    return process.path.read_text()


def produce_awkward_messages(db):
    """Returns the stream and payload of each, in commit order."""
    large = {"v": random.Random(1).randbytes(1_000_000).hex()}
    db.call("produce", "old", {"é": [1.50, None]}, 'k"\n', {"h": True}, "key", schema_version=2, deliver_at="2100-01-01")
    db.call("produce", "old", large)
    db.run("UPDATE walroute.message_log_1 SET routing_key = 'by hand'; DELETE FROM walroute.message_log_1 WHERE id = 1")
    slow = db.another()
    with slow.transaction():
        slow.call("produce", "old", "1")
        db.call("rename_stream", "old", "new")
        slow.call("produce", "new", "2")
    with db.transaction():
        db.setup("fresh", "g")
        db.call("produce", "fresh", "3")
        db.call("rename_stream", "fresh", "later")
        db.call("produce", "later", "4")
    db.call("register_stream", "new", retention_ttl="1 day")
    db.call("produce", "new", "5")
    return [("old", {"é": [1.5, None]}), ("old", large), ("old", 1), ("new", 2), ("fresh", 3), ("later", 4), ("new", 5)]


def test_pgoutput_gives_names_and_payloads_to_a_role_with_only_replication(db, reader, tail):
    db.setup("old")
    db.call("_restore_publication")
    process = tail(reader, "--source", "pgoutput", "--max-messages", 7)
    wanted = produce_awkward_messages(db)
    assert [(m["stream"], m["payload"]) for m in map(json.loads, printed(process).splitlines())] == wanted


@pytest.mark.parametrize("options", [["--max-messages", 7], ["--stream", "old", "--max-messages", 5]], ids=["all", "one stream"])
@pytest.mark.extension
def test_both_sources_print_the_same(db, tail, options):
    db.setup("old")
    processes = [tail("postgres", "--source", source, *options) for source in ("plugin", "pgoutput")]
    plugins = db.column("SELECT plugin FROM pg_replication_slots WHERE database = %s ORDER BY 1", db.name)
    assert plugins == ["pgoutput", "walroute"]
    produce_awkward_messages(db)
    by_plugin, by_pgoutput = map(printed, processes)
    assert by_plugin == by_pgoutput and by_plugin.count("\n") == options[-1]


def test_a_role_that_cannot_make_the_publication_is_told_who_can(db, reader, tail):
    db.run("DROP PUBLICATION IF EXISTS _walroute_tail")
    process = tail(reader, "--source", "pgoutput")
    assert printed(process, status=1) == "" and "walroute_router" in process.said
    assert "following" in tail("router", "--source", "pgoutput").said


@pytest.mark.parametrize("change", ["DROP TABLE walroute._message", "SET (publish = 'insert, update')"])
def test_tail_ends_when_its_publication_changes(db, tail, change):
    process = tail("postgres", "--source", "pgoutput")
    db.run(f"ALTER PUBLICATION _walroute_tail {change}")
    assert printed(process, status=1) == "" and "dropped or changed" in process.said


def test_a_source_that_is_unknown_or_absent_is_refused(db, own):
    assert "auto, plugin or pgoutput" in db.cli("tail", "--source", "wal2json", status=2).stderr
    bare = own(db.cluster.create_database(extension=False))
    assert "needs the extension" in bare.cli("tail", "--source", "plugin", status=1).stderr
    assert "walroute init" in bare.cli("tail", status=1).stderr

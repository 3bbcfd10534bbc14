"""consumer_history, summarize_samples and the groups' counters. The tests take the samples, to choose their minutes."""
import collections
import os
import random
import re
from datetime import datetime, timedelta

import psycopg
import pytest

from database import Db, raises
from upkeep import run_pass
from waiting import wait_for

MINUTE = timedelta(minutes=1)
GROUPS = {"any": {}, "keyed": {"ordering": "key"}, "flow": {}}


def minutes_ago(db: Db, count: int) -> datetime:
    return db.one("SELECT date_trunc('minute', now())") - count * MINUTE


def sample(db: Db, minute: datetime) -> None:
    db.call("_take_samples", minute + MINUTE / 2)


def history(db: Db, group: str) -> list[tuple]:
    columns = "at, routed, acknowledged, failed, ready, dead"
    return db.rows(f"SELECT {columns} FROM walroute.consumer_history WHERE consumer_group = %s ORDER BY at", group)


def counters(db: Db) -> dict[tuple[str, str], int]:
    page = "".join(row.samples for row in db.table("_gauges"))
    return {(group, name): int(value) for name, group, value in re.findall(r'group_(\w+)_total.*group="(.*)"} (.*)', page)}


class Play:
    """Random calls, and what has truly happened to each group, as far as the calls' results and `deliveries` tell."""

    def __init__(self, db: Db, seed: int) -> None:
        self.db, self.rng = db, random.Random(seed)
        self.truth = {group: collections.Counter() for group in GROUPS}
        self.leases: dict[str, tuple[str, list[int], bool]] = {}
        self.dead: set[tuple[str, int]] = set()
        self.ids = [1]
        db.setup("s", allow_drop_past_committed=True, delivery_log_mode=self.rng.choice(["off", "failures", "all"]))
        for group, settings in GROUPS.items():
            db.call("register_consumer", "s", group, max_attempts=2, **settings)
        db.call("set_flow", "s", "flow", tenant_segment=1, max_in_flight_per_tenant=self.rng.choice([None, 5]))

    def produce(self, _: str) -> None:
        key, later = self.rng.choice("abcd"), self.rng.choice([None] * 5 + ["2999-01-01"])
        self.ids += self.db.produce("s", self.rng.choice([1, 3, 40]), key, self.rng.choice([key, None]), deliver_at=later)

    def compact(self, _: str) -> None:
        self.ids += [self.db.call("produce", "s", {}, message_key="k", compaction_rank=len(self.ids) + n) for n in range(3)]

    def receive(self, group: str) -> None:
        expires = self.rng.random() < 0.3
        if rows := self.db.receive("s", group, self.rng.choice([1, 4, 40]), lease="1 ms" if expires else "1h"):
            self.leases[rows[0].lease_id] = group, [row.message_id for row in rows], expires
            self.truth[group]["expired"] += expires * len(rows)
            wait_for(lambda: not expires or not self.db.rows("SELECT FROM walroute.leases WHERE lease_id = %s", rows[0].lease_id))

    def report(self, _: str) -> None:
        if not self.leases:
            return
        lease = self.rng.choice(list(self.leases))
        group, ids, expired = self.leases[lease]
        call, counts, named = self.rng.choice(
            [("ack", "acknowledged", {})] * 3 + [("nack", "refused", {"retry_in": "0"}), ("nack", "refused", {"terminal": True}),
                                                 ("postpone", "postponed", {"delay": "0"})])  # fmt: skip
        if self.rng.random() < 0.4:
            named = named | {"message_ids": self.rng.sample(ids, (len(ids) + 1) // 2)}
        else:
            del self.leases[lease]
        try:
            size = self.db.call(call, lease, **named)
        except psycopg.Error as error:
            assert error.sqlstate == "WR008"
        else:
            self.truth[group].update({counts: size, "expired": -size * expired})

    def operate(self, group: str) -> None:
        self.db.call(self.rng.choice(["redrive", "redrive", "discard", "discard", "skip"]), "s", group)

    def change_flow(self, _: str) -> None:
        lanes = {"tenant_segment": 1}
        self.db.call("set_flow", "s", "flow", **self.rng.choice([{}, lanes, lanes | {"max_in_flight_per_tenant": 5}]))

    def deliver_again(self, group: str) -> None:
        if self.rng.random() < 0.2:
            self.db.call("replay", "s", group)
        else:
            self.db.call("redeliver", "s", group, message_ids=self.ids[-5:])

    def remove(self, _: str) -> None:
        ids = [self.ids[-1], *self.rng.choices(self.ids[-40:], k=5)]
        self.db.call(self.rng.choice(["cancel", "erase"]), "s", message_ids=ids)

    def tidy(self, _: str) -> None:
        self.db.call("register_stream", "s", retention_ttl=self.rng.choice(["1 ms", "0"]))
        self.db.call("_settle_ids")
        run_pass(self.db)

    def step(self) -> None:
        moves = {self.produce: 4, self.compact: 2, self.receive: 12, self.report: 9, self.operate: 3, self.deliver_again: 1,
                 self.remove: 2, self.tidy: 0.5, self.change_flow: 0.5}  # fmt: skip
        (move,) = self.rng.choices(list(moves), list(moves.values()))
        move(self.rng.choice(list(GROUPS)))
        if move in (self.produce, self.compact, self.deliver_again):
            self.db.call("route_now")
        self.look()

    def finish(self) -> None:
        """Leaves no expired lease that has not been found. Upkeep passes over a cancelled message that any group holds."""
        self.db.run("SELECT walroute.revoke_lease(lease_id) FROM walroute.leases")
        for group in GROUPS:
            self.db.call("skip", "s", group)
        run_pass(self.db)
        self.look()

    def look(self) -> None:
        rows = self.db.rows("SELECT consumer_group, seq, status FROM walroute.deliveries")
        was_dead, self.dead = self.dead, {row[:2] for row in rows if row.status == "dead"}
        for group, truth in self.truth.items():
            mine = [row for row in rows if row.consumer_group == group]
            truth["routed"] = max([truth["routed"], *(row.seq for row in mine)])
            truth["died"] += sum(name == group for name, _ in self.dead - was_dead)
            truth["ready"], truth["dead"] = (sum(row.status == status for row in mine) for status in ("ready", "dead"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
def test_the_figures_are_those_of_a_random_play(db: Db, seed: int) -> None:
    db.run("SET jit = off")
    play, first = Play(db, seed), minutes_ago(db, 20)
    expected, before = collections.defaultdict(list), dict.fromkeys(GROUPS, (0,) * 5)
    for n in range(16):
        for _ in range(2):
            sample(db, first + n * MINUTE)
            for _ in range(play.rng.choice([0, 8, 16])):
                play.step()
        if n == 15:
            play.finish()
        counted = counters(db)
        sample(db, first + n * MINUTE)
        for group, truth in play.truth.items():
            failed = counted[group, "failed"]
            assert (counted[group, "acknowledged"], counted[group, "dead"]) == (truth["acknowledged"], truth["died"]), (n, group)
            assert max(truth["refused"], before[group][2]) <= failed <= truth["refused"] + truth["expired"], (n, group)
            now = truth["routed"], truth["acknowledged"], failed, truth["ready"], truth["dead"]
            if now != before[group]:
                expected[group].append((first + n * MINUTE, *(a - b for a, b in zip(now[:3], before[group])), *now[3:]))
            before[group] = now
    assert counters(db) == counted, "sampling changes no counter"
    for group, truth in play.truth.items():
        assert counted[group, "failed"] == truth["refused"] + truth["expired"], group
        assert history(db, group) == expected[group] != []


def test_a_routes_bad_records_have_failed_and_are_not_acknowledged(db: Db) -> None:
    db.setup("in")
    db.setup("out")
    db.run("CREATE TYPE number AS (n integer)")
    for stream in "in", "out":
        db.call("register_schema", stream, "number")
    for on_error in "log", "ignore":
        db.call("register_junction", on_error, ["in"])
        db.call("register_route", on_error, "out", condition="6 / input.n > 3", on_error=on_error)
    db.produce("in", 4)
    db.call("route_now")
    db.call("_take_samples")
    assert db.rows("SELECT routed, acknowledged, failed, ready, dead FROM walroute.consumer_history ORDER BY dead") == [
        (4, 3, 1, 0, 0),
        (4, 3, 1, 0, 1),
    ]


def test_an_outage_is_told_from_a_quiet_time_and_a_standing_backlog_outlasts_its_samples(db: Db) -> None:
    def summary(**named: str) -> list[tuple]:
        return [((row.since - start) / MINUTE, *row[2:]) for row in db.table("summarize_samples", period="4 hours", **named)]

    db.setup("s", "g")
    db.setup("other", "h")
    db.produce("s", 10)
    db.produce("other", 100)
    db.call("route_now")
    start = db.one("SELECT date_trunc('hour', now(), 'UTC')") - 120 * MINUTE
    sample(db, start - timedelta(days=8))
    assert history(db, "g") == []
    for n, acknowledged in (0, 0), (1, 1), (2, 0), (7, 2), (7, 3), (8, 0):
        if acknowledged:
            db.call("ack", db.receive("s", "g", acknowledged)[0].lease_id)
        sample(db, start + n * MINUTE)
    changes = [(1, 1, 9), (6, 2, 7), (7, 3, 4)]
    assert history(db, "g") == [(start + n * MINUTE, 0, acknowledged, 0, ready, 0) for n, acknowledged, ready in changes]
    assert db.one("SELECT count(*) FROM walroute._sample") == 3
    assert [row for row in summary(stream="s", step="1 hour") if 0 <= row[0] < 60] == [
        (0, True, 0, 1, 0, 10, 0),
        (3, False, 0, 2, 0, None, None),
        (7, True, 0, 3, 0, 4, 0),
        (9, False, 0, 0, 0, None, None),
    ]
    assert [row[5] for row in summary() if row[1]] == [110, 109, 109, 104, 104]
    assert [row[5] for row in summary(stream="other", consumer_group="h") if row[1]] == [100] * 5
    for wrong in {"step": "90s"}, {"step": "0"}, {"period": "8 days"}, {"period": None}, {"consumer_group": "g"}:
        with raises("22023"):
            db.table("summarize_samples", **wrong)

    team = f"team_{db.name}"
    db.run(f"CREATE ROLE {team} IN ROLE walroute_user")
    db.call("grant_access", team, "monitor", "other", "h")
    db.run(f"SET ROLE {team}")
    assert [row[5] for row in summary() if row[1]] == [100] * 5


def test_what_was_sampled_before_the_clock_was_set_back_stays_before_what_comes_after(db: Db) -> None:
    db.setup("s", "g", "h")
    start = minutes_ago(db, 30)
    for n, produced in (0, 1), (10, 2), (11, 4):
        db.produce("s", produced)
        db.call("route_now")
        sample(db, start + n * MINUTE)
    db.call("ack", db.receive("s", "g")[0].lease_id)
    for n in 1, 2:
        sample(db, start + n * MINUTE)
    assert history(db, "g") == [(start, 1, 0, 0, 1, 0), (start + MINUTE, 6, 7, 0, 0, 0)]
    assert history(db, "h") == [(start, 1, 0, 0, 1, 0), (start + MINUTE, 6, 0, 0, 7, 0)]
    assert [row.ready for row in db.table("summarize_samples", "s", "g") if row.sampled] == [1, 0, 0]


def test_a_group_in_which_nothing_changes_is_written_nothing_for(db: Db) -> None:
    db.setup("s", "finished", "behind")
    db.setup("unused", "g")
    db.produce("s", 3)
    db.call("route_now")
    db.call("ack", db.receive("s", "finished")[0].lease_id)
    db.call("nack", db.receive("s", "behind", 1)[0].lease_id, terminal=True)
    minute = minutes_ago(db, 5)
    sample(db, minute)
    with db.transaction():
        sample(db, minute)
        assert db.one("SELECT pg_current_xact_id_if_assigned()") is None
    sample(db, minute + MINUTE)
    assert db.column("SELECT at FROM walroute.consumer_history") == [minute] * 2


def test_new_dead_letters_are_announced_again_at_most_once_in_five_minutes(db: Db) -> None:
    def announced(after: str) -> list[tuple[str, str]]:
        db.run("UPDATE walroute._raised_alert SET announced_at = announced_at - %s::interval", after)
        db.call("_take_samples")
        db.call("_announce_alerts")
        db.call("route_now")
        return [(row.routing_key, row.payload["since"]) for row in db.receive("__system.alerts", "pager", lease="1h")]

    def kill() -> None:
        db.call("nack", db.receive("s", "g", 1)[0].lease_id, terminal=True)

    db.setup("s", "g")
    db.call("register_consumer", "__system.alerts", "pager", ["dead_letters.*"])
    db.produce("s", 3)
    db.call("route_now")
    kill()
    (first,) = announced("0")
    assert first[0] == "dead_letters.raised" and announced("1 hour") == []
    db.call("discard", "s", "g")
    kill()
    assert announced("0") == [first]
    kill()
    assert (announced("3 min"), announced("2 min"), announced("1 hour")) == ([], [first], [])

"""The same random calls, played on several databases that differ only in which path serves them."""
import json
import random

import psycopg

from waiting import wait_for

GROUPS = {"any": {}, "some": {"bindings": ["a*"]}, "keyed": {"ordering": "key"}, "few": {"ordering": "key", "bindings": ["a*"]}}

# Times differ, so each is told only by whether it has come.
TABLES = {
    "_message": "id, segment, stream_id, schema_version, deliver_at, compaction_rank, routing_key, message_key, headers, payload",
    "_run": "group_id, seq, claimed, offered, ranked, consecutive, low_id, high_id, message_ids",
    "_lease": "group_id, seqs::text, first_run, held, alone, plain, instance, expires_at > clock_timestamp()",
    "_delivery": """group_id, seq, message_id, stream_id, attempt, in_run, alone, status, available_at > clock_timestamp(),
                    message_key, turn, last_error, (SELECT held FROM walroute._lease l WHERE l.id = lease_id)""",
    "_mark WHERE group_id <= 2": "group_id, floor_seq, open_runs, quiet_until > clock_timestamp()",
    "_turn": "group_id, last_turn",
    "_freed_key": "group_id, message_key, turn",
    "_delivery_log": "consumer_group_id, message_id, attempt, status, error",
    "_tally": "group_id, failed, died, dropped",
    "_instance": "group_id, name",
}
DIGESTS = "SELECT " + ", ".join(
    f"(SELECT md5(string_agg(r, '' ORDER BY r)) FROM (SELECT ROW({columns})::text FROM walroute.{table}) t(r)) AS t{n}"
    for n, (table, columns) in enumerate(TABLES.items())
)


class Player:
    """A database with two sessions, of which the second keeps transactions open. `is_native` is asked before each call."""

    def __init__(self, db, is_native, **settings):
        self.db, self.is_native, self.leases = db, is_native, []
        db.setup("s", **settings)
        for name, declaration in GROUPS.items():
            db.call("register_consumer", "s", name, instance="w", instance_ttl="10h", max_attempts=3, **declaration)
        self.sessions, self.notices = [db.another(), db.another()], []
        for session in self.sessions:
            session.connection.add_notice_handler(lambda notice: self.notices.append(notice.message_primary))
            session.run("SET lock_timeout = '20ms'; SET track_functions = 'all'; SET jit = off")
        self.sessions[1].run(f"PREPARE digests AS {DIGESTS}")

    def play(self, n, function, arguments):
        """The result or the error. Leases go by their numbers."""
        session = self.sessions[n]
        if function.isupper():
            return session.run(function).statusmessage
        if "lease_id" in arguments:
            arguments = arguments | {"lease_id": self.leases[arguments["lease_id"]]}
        if function == "poll":
            reports = [report | {"lease_id": str(self.leases[report["lease_id"]])} for report in arguments["reports"]]
            arguments = arguments | {"reports": json.dumps(reports)}
        in_transaction = session.connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE
        try:
            session.run(f"SET walroute.native = {self.is_native()}" + ("; SAVEPOINT call" if in_transaction else ""))
            rows = session.table(function, **arguments)
        except psycopg.Error as error:
            if in_transaction:
                session.run("ROLLBACK TO call")
            return error.sqlstate, error.diag.message_primary.replace(str(arguments.get("lease_id")), "")
        if function == "poll":
            rows = [row._replace(lost=list(map(self.leases.index, row.lost)), busy=list(map(self.leases.index, row.busy)))
                    for row in rows]  # fmt: skip
            if rows[0].message_id is None:
                return rows[0][9:12]
        if function in ("receive", "poll") and rows:
            self.leases.append(rows[0].lease_id)
            assert {row.lease_id for row in rows} == {rows[0].lease_id}
            if arguments.get("lease") == "1 ms":
                self.outlast(session)
            return [(*row[1:7], *row[8:]) for row in rows]
        return None if function == "extend_lease" else rows

    def outlast(self, session):
        expired = "SELECT expires_at < clock_timestamp() FROM walroute._lease WHERE id = %s"
        wait_for(lambda: session.column(expired, self.leases[-1]) != [False])

    def digests(self):
        return self.sessions[1].rows("EXECUTE digests")

    def tables(self):
        return {t: sorted(self.sessions[1].column(f"SELECT ROW({c})::text FROM walroute.{t}")) for t, c in TABLES.items()}

    def native_calls(self):
        """{function: how many calls its fallback did not get}"""
        for session in self.sessions:
            session.run("ROLLBACK; SELECT pg_stat_force_next_flush()")
            session.run("SELECT")
        counted = """SELECT CASE WHEN (funcname, pronargs) = ('_receive_twin', 6) THEN '_poll_twin' ELSE funcname END, calls
                     FROM pg_stat_user_functions JOIN pg_proc ON oid = funcid WHERE schemaname = 'walroute'"""
        calls, names = dict(self.db.rows(counted)), ["produce", "produce_batch", "receive", "poll", "ack"]
        return {name: calls.get(name, 0) - calls.get(f"_{name}_twin", 0) for name in names}


class Script:
    """Chooses calls. `trouble` is the share of them that leave the common case."""

    def __init__(self, seed, trouble):
        self.rng, self.trouble = random.Random(seed), trouble
        self.keys = [None, ""] + [f"k{n}" for n in range(self.rng.choice([3, 12, 60]))]
        self.held, self.leases, self.is_open, self.last_id = {}, 0, False, 0

    def rarely(self):
        return self.rng.random() < self.trouble

    def message(self):
        rng = self.rng
        big = {"text": "x" * rng.choice([3000, 90000]), "n": 1.5} if rng.random() < 0.03 else None
        return {
            "payload": big or {"n": rng.randrange(1000)},
            "routing_key": rng.choice(["a", "ab", "b", "", None, "é" * 200]),
            "headers": rng.choice([None, {"h": 1}]),
            "message_key": rng.choice(self.keys),
        }

    def oddity(self):
        return self.rng.choice(
            [{"deliver_at": "2999-01-01"}, {"deliver_at": "infinity"}, {"schema_version": 2}, {"schema_version": 0},
             {"stream": "absent"}, {"stream": "#1"}, {"stream": None}, {"stream": "__system.alerts"}]
        )  # fmt: skip

    def produce(self):
        odd = [{"idempotency_key": "once"}, {"compaction_rank": 1}, {"payload": None}, {"routing_key": "x" * 256}, self.oddity()]
        return "produce", {"stream": "s"} | self.message() | (self.rng.choice(odd) if self.rarely() else {})

    def produce_batch(self):
        messages = [self.message() for _ in range(self.rng.choice([1, 2, 5, 12, 40]))]
        arrays = {name + "s" * (name != "headers"): [m[name] for m in messages] for name in messages[0]}
        odd = [{"payloads": []}, {"routing_keys": ["a"] * 41}, {"message_keys": None}, self.oddity()]
        return "produce_batch", {"stream": "s"} | arrays | (self.rng.choice(odd) if self.rarely() else {})

    def receive(self):
        rng = self.rng
        usual = {"stream": "s", "consumer_group": rng.choice(list(GROUPS)), "max_messages": rng.choice([1, 1, 3, 10, 40])}
        usual |= {"lease": rng.choice(["1h", "2 days"]), "instance": rng.choice([None, "w", "unknown"])}
        odd = [{"lease": "1 ms"}] * 3 + [{"lease": "1 mon"}, {"lease": "0"}, {"max_messages": 0}, {"consumer_group": "absent"}]
        return "receive", usual | (rng.choice(odd) if self.rarely() else {})

    def poll(self):
        rng = self.rng
        leases = rng.sample(list(self.held), min(len(self.held), rng.choice([0, 1, 1, 2])))
        reports = [{"action": "ack", "lease_id": lease} for lease in leases]
        for lease in leases:
            del self.held[lease]
        if reports and self.rarely():
            reports.append(reports[0] | rng.choice([{}, {"action": "akc"}, {"error": "e"}, {"lease_id": 0}]))
        return "poll", self.receive()[1] | {"reports": reports}

    def end_lease(self):
        rng = self.rng
        lease = rng.randrange(self.leases) if self.rarely() else rng.choice(list(self.held))
        ids = self.held.get(lease, [1])
        some = rng.choice([None, None, rng.sample(ids, rng.randint(0, len(ids))) + rng.choice([[], [None], [10**9]])])
        arguments = {"lease_id": lease, "message_ids": some}
        if some is None:
            self.held.pop(lease, None)
        if not self.rarely():
            return "ack", arguments
        return rng.choice(
            [("nack", arguments | {"retry_in": "0", "error": "e"}), ("nack", arguments | {"terminal": True}),
             ("postpone", arguments | {"delay": "0"}), ("extend_lease", {"lease_id": lease, "lease": "3h"})]
        )  # fmt: skip

    def operate(self):
        group = {"stream": "s", "consumer_group": self.rng.choice(list(GROUPS))}
        cancel = {"stream": "s", "message_ids": [self.rng.randint(max(self.last_id - 20, 1), self.last_id + 1)]}
        return self.rng.choice([("pause", group), ("resume", group), ("resume", group), ("redrive", group), ("cancel", cancel)])

    def next_call(self):
        """(session, function, arguments)"""
        rng = self.rng
        if rng.random() < (0.2 if self.is_open else 0.04):
            self.is_open = not self.is_open
            return 1, "BEGIN" if self.is_open else rng.choice(["COMMIT", "COMMIT", "ROLLBACK"]), {}
        if rng.random() < 0.15:
            return 0, "route_now", {}
        if self.rarely() and rng.random() < 0.3:
            return 0, *self.operate()
        choices = [self.produce] * 2 + [self.produce_batch] * 2 + [self.receive] * 4 + [self.poll] * 2
        choices += [self.end_lease] * 6 * bool(self.held)
        return rng.randrange(2), *rng.choice(choices)()

    def note(self, function, result):
        if function in ("receive", "poll") and result and isinstance(result, list):
            self.held[self.leases] = [row[0] for row in result]
            self.leases += 1
            self.last_id = max(self.last_id, result[-1][0])

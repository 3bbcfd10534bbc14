"""One run of a worker: a loop around `poll`, and a task for each job. All of it is in the event loop's thread."""
import asyncio
import contextlib
import json
import logging
import math
import time

import psycopg

from ._faults import describe
from ._job import Job
from ._leases import Leases
from ._link import Link
from ._membership import Membership
from ._message import HANDED_BACK, POLL, Message, messages_in, outcome_of
from ._process import process
from ._runners import Runner
from ._settings import MOST_MESSAGES, Settings
from .errors import WalrouteError

log = logging.getLogger("walroute")

# After the grace period: how long interrupted handlers have to end, and then the server to answer.
_UNWIND_SECONDS = 1
_FAREWELL_SECONDS = 4


class Loop:
    def __init__(self, settings: Settings, runner: Runner) -> None:
        self._settings, self._runner = settings, runner
        self._event_loop = asyncio.get_running_loop()
        self._news, self._stopping = asyncio.Event(), asyncio.Event()
        self._link = Link(settings, runner.database, self._wake)
        self._membership = Membership(settings, self._link)
        self._leases = Leases(settings.lease)
        self._waiting: list[tuple[Message, float]] = []  # for their batch to fill, each until that time
        self._running: dict[Job, asyncio.Task[None]] = {}
        self._take_at = 0.0

    async def run(self) -> None:
        work = asyncio.create_task(self._work())
        deadlines = asyncio.create_task(self._keep_deadlines(work, self._settings.grace))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:  # that is a stop with no grace period
            self.stop()
            deadlines.cancel()
            deadlines = asyncio.create_task(self._keep_deadlines(work, 0))
            await asyncio.wait([work])
            raise
        finally:
            deadlines.cancel()
        if not work.cancelled():
            work.result()

    def stop(self) -> None:
        self._stopping.set()
        self._news.set()

    def _wake(self) -> None:
        self._take_at = 0
        self._news.set()

    def _wake_from_any_thread(self) -> None:
        with contextlib.suppress(RuntimeError):  # the event loop has ended
            self._event_loop.call_soon_threadsafe(self._wake)

    @property
    def _drained(self) -> bool:
        return self._stopping.is_set() and not self._running and not self._leases

    @property
    def _room(self) -> int:
        """How many messages to ask for. A transaction locks the leases that it ends, so it shares none."""
        s, free = self._settings, self._settings.concurrency - len(self._running)
        if not self._membership.joined or self._stopping.is_set() or process.owner:
            return 0
        return min((min(free, 1) if s.transactional else free) * (s.batch or 1) - len(self._waiting), MOST_MESSAGES)

    @property
    def _poll_at(self) -> float:
        return min(self._leases.due_at, self._membership.renew_at, self._take_at if self._room else math.inf)

    @property
    def _start_at(self) -> float:
        """For the first message that waits. While the process is claimed, no batch can fill."""
        if not self._waiting or process.must_wait(self._wake_from_any_thread):
            return math.inf
        return 0 if process.owner else self._waiting[0][1]

    async def _work(self) -> None:
        try:
            while not self._drained:
                try:
                    await self._turn()
                except psycopg.Error as error:
                    process.update(self._wake_from_any_thread, bool(self._leases))
                    await asyncio.sleep(await self._link.recover(error))
            await self._say_farewell()
        except Exception:
            self._stopping.set()
            self._abandon()
            await self._say_farewell()
            raise
        finally:
            process.leave(self._wake_from_any_thread)
            await self._runner.close()
            await self._link.close()

    async def _say_farewell(self) -> None:
        """One try. Leases and instances that are left behind expire."""
        for step in [self._poll] * bool(self._leases) + [self._membership.leave]:
            with contextlib.suppress(psycopg.Error, WalrouteError):
                await step()

    async def _turn(self) -> None:
        if await self._link.connect():
            self._membership.reconnected()
            self._take_at = 0
        if not self._stopping.is_set():
            await self._membership.join()
        self._news.clear()
        if self._poll_at <= time.monotonic():
            await self._poll()
        process.update(self._wake_from_any_thread, bool(self._leases))
        self._start_jobs()
        if not self._drained:
            join_at = math.inf if self._stopping.is_set() else self._membership.join_at
            await self._link.wait(self._news, min(self._poll_at, self._start_at, join_at) - time.monotonic())

    async def _poll(self) -> None:
        s, member, wanted = self._settings, self._membership, self._room
        if wanted and not process.may_take(self._wake_from_any_thread):
            wanted = 0
        self._take_at = math.inf  # unless a wake-up comes during the call
        wait = 0.0
        try:
            rows = await self._link.fetch(
                POLL, [member.stream, s.group, json.dumps(self._leases.reports()), wanted, s.lease, member.instance]
            )
            lost, busy, is_instance, wait, alone = rows[0][10:]
        finally:
            self._take_at = min(self._take_at, time.monotonic() + (min(wait, s.poll) if wait < 1 else s.poll))
        member.renewed(is_instance)
        for lease_id in self._leases.answered(lost, busy):
            log.warning("lease %s is finished, or expired", lease_id)
            self._waiting = [each for each in self._waiting if each[0]._lease_id != lease_id]
            for job in self._running:
                if lease_id in job.lease_ids:
                    job.interrupt()
        if messages := messages_in(rows, s.parse_float):
            self._leases.add(messages)
            if alone and not process.claim(self._wake_from_any_thread):
                self._leases.end(messages[0], HANDED_BACK)  # it must not wait here, where the other may kill the process
            else:
                start_at = time.monotonic() + s.batch_wait
                self._waiting += [(message, start_at) for message in messages]

    def _start_jobs(self) -> None:
        if not self._stopping.is_set() and process.must_wait(self._wake_from_any_thread):
            return
        size, waiting, first = self._settings.batch or 1, self._waiting, 0
        now = math.inf if process.owner or self._stopping.is_set() else time.monotonic()
        while first < len(waiting) and (first + size <= len(waiting) or waiting[first][1] <= now):
            job = Job([message for message, _ in waiting[first : first + size]], self._wake_from_any_thread)
            first += size
            if self._stopping.is_set():
                self._hand_back(job)
            else:
                self._leases.start(job)
                self._running[job] = asyncio.create_task(self._handle(job))
        del waiting[:first]

    async def _handle(self, job: Job) -> None:
        raised = None
        try:
            await self._runner.run(job)
        except BaseException as error:  # even SystemExit is that handler's failure, and not the others'
            raised = error
        failures = self._end(job, raised)
        self._wake()
        # `on_error` keeps the job running, so that a stop waits for it. The outcomes are reported meanwhile.
        for message, failure in failures:
            log.warning("message %d failed: %s", message.id, describe(failure))
            try:
                await self._runner.call_on_error(job, failure, message)
            except BaseException as error:
                log.warning("on_error failed: %s", describe(error))
        self._running.pop(job, None)
        self._wake()

    def _end(self, job: Job, raised: BaseException | None) -> list[tuple[Message, BaseException]]:
        """Notes the outcomes, and returns the errors that spend an attempt."""
        if self._settings.transactional and raised is None:
            self._leases.forget(job)
        elif job.interrupted.is_set():
            self._hand_back(job)
            return []
        failures = []
        for message in job.messages:
            error = raised if message._error is None else message._error
            self._leases.end(message, outcome := outcome_of(error))
            if error is not None and outcome.action == "nack":
                failures.append((message, error))
        job.has_ended = True
        return failures

    def _hand_back(self, job: Job) -> None:
        if not job.has_ended:
            job.has_ended = True
            for message in job.messages:
                self._leases.end(message, HANDED_BACK)

    def _abandon(self) -> None:
        """Hands back the messages of handlers that have not ended, and waits for those no longer."""
        for job in self._running:
            job.interrupt()
            self._hand_back(job)
        self._running.clear()
        self._start_jobs()

    async def _keep_deadlines(self, work: asyncio.Task[None], grace: float) -> None:
        await self._stopping.wait()
        await asyncio.sleep(grace)
        for job in self._running:
            job.interrupt()
        await asyncio.sleep(_UNWIND_SECONDS)
        self._abandon()
        self._news.set()
        await asyncio.sleep(_FAREWELL_SECONDS)
        log.warning("the server did not answer; the last messages may be delivered again")
        while not work.done():  # psycopg meets a cancellation by waiting for the server, and may swallow it
            self._link.sever()
            work.cancel()
            await asyncio.sleep(0.1)

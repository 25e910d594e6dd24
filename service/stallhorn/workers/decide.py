"""One term as leader: feed the log to the engine, commit what it decides, and only then deliver."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from math import inf

import structlog

from stallhorn import metrics
from stallhorn.actions.service import Service, persistently
from stallhorn.engine.core import Engine
from stallhorn.engine.inputs import Attempted, Question, Trouble
from stallhorn.store.errors import StoreUnavailableError, UnusableStoreError
from stallhorn.store.log import Entry, time_of
from stallhorn.workers.compaction import Compaction
from stallhorn.workers.deliver import Deliverer
from stallhorn.workers.directory import Directory

log = structlog.get_logger()

# The longest that the engine keeps the event loop, and a decided page waits for its commit.
SLICE_S = 0.02
COMMIT_EVERY_S = 0.025
MAX_WAIT_S = 1.0
MAX_QUESTIONS = 1000


class Decider:
    def __init__(self, service: Service, directory: Directory, catch_up_to: str) -> None:
        self._service = service
        self._engine = Engine(service.state, service.rules, time_of(service.journal.position))
        for notification in list(service.state.notifications.values()):
            if notification.pager and notification.is_pending and not notification.sent_state:
                # The last leader may have sent it, and a silence must not leave that page open.
                self._engine.apply(Attempted(notification.id), self._engine.now)
        self._compaction = Compaction(service.journal)
        # The log may say that the last leader has sent what the state says is unsent.
        self._catch_up_to = catch_up_to
        self._is_caught_up = False
        self._unread: deque[Entry] = deque()
        self._position = service.journal.position
        self._events_decided = 0
        self._commit_by = 0.0
        self.has_uncommitted_changes = False
        self.lease_until = 0.0
        self.turned_at = time.monotonic()
        self.questions: asyncio.Queue[Question] = asyncio.Queue(MAX_QUESTIONS)
        self.deliverer = Deliverer(service, directory, self._may_send)

    def _may_send(self) -> bool:
        return self._is_caught_up and not self.has_uncommitted_changes and time.monotonic() < self.lease_until

    async def run(self) -> None:
        """Raises `CommitRefusedError` when the term is over."""
        while True:
            try:
                await self._turn()
            except (StoreUnavailableError, UnusableStoreError):
                await asyncio.sleep(0.2)

    async def _turn(self) -> None:
        engine = self._engine
        read_to = None if self._unread else await self._read()
        if engine.rules is not self._service.rules:
            engine.use(self._service.rules)
        self._decide_some()
        # Timers fire only once everything that came before them has been read.
        is_at_end = read_to is not None and not self._unread
        if read_to and is_at_end:
            engine.advance(read_to)
        self._compaction.before_commit()
        self.turned_at = time.monotonic()
        if self._position != self._service.journal.position or engine.state.has_changes:
            self.has_uncommitted_changes = True
            if self._may_put_off_commit():
                return
            await self._commit()
        self._is_caught_up = self._is_caught_up or is_at_end or self._service.journal.includes(self._catch_up_to)
        self._hand_out()
        await self._compaction.after_commit()

    async def _read(self) -> float | None:
        """Returns the time up to which the log has been read, if that is to its end."""
        service = self._service
        asked_at = service.now()
        wait_s = min((self._engine.next_timer_at or inf) - asked_at, MAX_WAIT_S)
        if self._compaction.is_under_way or not self._is_caught_up:
            wait_s = 0.0
        elif self.has_uncommitted_changes:
            wait_s = min(wait_s, self._commit_by - time.monotonic())
        entries, is_at_end = await service.log.read(self._position, wait_s)
        self._unread.extend(entries)
        return (asked_at if entries else service.now()) if is_at_end else None

    def _decide_some(self) -> None:
        stop_at = time.monotonic() + SLICE_S
        while self._unread and time.monotonic() < stop_at:
            entry = self._unread.popleft()
            try:
                happened = entry.input()
            except Exception as fault:
                log.exception("could not read an entry of the log", entry=entry.id)
                happened = Trouble(f"entry {entry.id}", f"Entry {entry.id} of the event log cannot be read: {fault!r}")
            self._engine.apply(happened, time_of(entry.id))
            self._position, self._events_decided = entry.id, self._events_decided + entry.event_count
            if not entry.event_count:
                # Whoever appended it is waiting for the outcome.
                self._commit_by = 0.0

    def _may_put_off_commit(self) -> bool:
        """Under load, turns that no one is waiting for share a commit. The log has their events meanwhile."""
        is_awaited = self._engine.has_urgent_output or self._compaction.is_under_way
        return not is_awaited and time.monotonic() < self._commit_by

    async def _commit(self) -> None:
        journal = self._service.journal
        commit = journal.prepare(self._engine.state.take_changes(), self._position, self._events_decided)
        await persistently(lambda: journal.commit(commit))
        self.has_uncommitted_changes, self._events_decided = False, 0
        self._commit_by = time.monotonic() + COMMIT_EVERY_S

    def _hand_out(self) -> None:
        self.deliverer.enqueue(self._engine.take_outdated())
        self.deliverer.dispatch()
        for question in self._engine.take_questions():
            with suppress(asyncio.QueueFull):
                self.questions.put_nowait(question)
        for fault in self._engine.take_faults():
            metrics.FAULTS.inc()
            log.error("an input was set aside", exc_info=fault)

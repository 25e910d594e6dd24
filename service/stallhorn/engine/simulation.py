"""The engine on a made-up clock, with receivers that confirm everything at once."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf

from stallhorn.engine.core import Engine
from stallhorn.engine.inputs import Input, Sent
from stallhorn.engine.outbox import Action, due_at, next_action
from stallhorn.engine.records import Notification
from stallhorn.engine.state import State
from stallhorn.rules.routing import Rules

# Called as a notification is sent, while the state is as its message would show it.
Observer = Callable[[float, Action, Notification], None]


class Simulation:
    def __init__(self, rules: Rules, start: float, observe: Observer, state: State | None = None) -> None:
        self.state = state or State()
        self.engine = Engine(self.state, rules, start)
        self._observe = observe
        self._queue: list[tuple[float, str]] = []
        self._queued_for: dict[str, float] = {}

    def apply(self, happened: Input, at: float) -> None:
        self.run_until(at)
        self.engine.apply(happened, at)
        self._deliver()

    def run_until(self, end: float) -> None:
        engine = self.engine
        while (at := min(engine.next_timer_at or inf, self._queue[0][0] if self._queue else inf)) <= end:
            engine.advance(at)
            self._deliver()
        engine.advance(end)

    def _deliver(self) -> None:
        engine = self.engine
        while True:
            for notification in engine.take_outdated():
                if (at := max(due_at(notification), engine.now)) < self._queued_for.get(notification.id, inf):
                    self._queued_for[notification.id] = at
                    heappush(self._queue, (at, notification.id))
            if not self._queue or self._queue[0][0] > engine.now:
                break
            at, key = heappop(self._queue)
            if self._queued_for.get(key) == at:
                del self._queued_for[key]
                self._send(self.state.notifications.get(key))
        engine.take_questions()

    def _send(self, notification: Notification | None) -> None:
        if notification and notification.is_pending:
            self._observe(self.engine.now, next_action(notification), notification)
            sent = Sent(notification.id, notification.version, notification.state, notification.alarms)
            self.engine.apply(sent, self.engine.now)

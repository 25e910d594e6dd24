"""When records want to be woken. A timer is a record's `wake_at`, so it is stored with what it is about."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

from stallhorn.engine.records import StoredRecord, TimedRecord


class Timers:
    def __init__(self, records: Iterable[StoredRecord]) -> None:
        self._times: list[float] = []
        self._waiting: dict[float, list[TimedRecord]] = {}
        for record in records:
            if getattr(record, "wake_at", 0.0):
                self.add(record)  # type: ignore[arg-type]

    def add(self, record: TimedRecord) -> None:
        if (waiting := self._waiting.get(record.wake_at)) is None:
            self._waiting[record.wake_at] = [record]
            heappush(self._times, record.wake_at)
        else:
            waiting.append(record)

    @property
    def next_at(self) -> float | None:
        return self._times[0] if self._times else None

    def any_due(self, now: float) -> bool:
        return bool(self._times) and self._times[0] <= now

    def due(self, now: float) -> Iterator[tuple[float, TimedRecord]]:
        """In time order, with those that are added meanwhile. One that was moved or removed is passed over."""
        while self.any_due(now):
            at = heappop(self._times)
            for record in self._waiting.pop(at):
                if record.wake_at == at:
                    record.wake_at = 0.0
                    yield at, record

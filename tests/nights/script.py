from tests.support.events import event


class Script:
    """A night's events. Times are minutes from midnight, and `common` fields go into every event."""

    def __init__(self):
        self._events = []

    def add(self, *arguments, **fields):
        self._events.append(event(*arguments, **fields))

    def task_fails(self, dag, task, slot, at, error, *, tries=1, gap=5, **common):
        """`error` may be a function, for text that differs each time. Returns when the last try failed."""
        for number in range(1, tries + 1):
            kind, when = "failure" if number == tries else "retry", at + gap * (number - 1)
            text = error() if callable(error) else error
            self.add(kind, dag, task, slot=slot, at=when, error=text, try_number=number, max_tries=tries - 1, **common)
        return when

    def run_fails(self, dag, task, slot, at, error, *, tries=1, gap=5, **common):
        ended = self.task_fails(dag, task, slot, at, error, tries=tries, gap=gap, **common)
        self.add("failure", dag, None, slot=slot, at=ended + 0.1, **common)

    def run_succeeds(self, dag, tasks, slot, at, *, try_number=1, **common):
        for task in tasks:
            self.add("success", dag, task, slot=slot, at=at, try_number=try_number, **common)
        self.add("success", dag, None, slot=slot, at=at + 0.1, **common)

    def in_order(self):
        return sorted(self._events, key=lambda each: each["occurred_at"])

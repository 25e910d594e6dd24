"""What every part of the engine works on."""

from stallhorn.engine.indexes import FailingProblems, OpenIncidents
from stallhorn.engine.inputs import Question, Wanted
from stallhorn.engine.records import Incident, Note, Notification, Problem, Silence, TimedRecord
from stallhorn.engine.state import State
from stallhorn.engine.timers import Timers
from stallhorn.rules.matching import MatchIndex
from stallhorn.rules.routing import Rules

HOUR_S = 3600.0
MAX_NOTES = 100


class Context:
    def __init__(self, state: State, rules: Rules, now: float) -> None:
        self.state = state
        self.rules = rules
        self.now = now
        self.timers = Timers(state.records())
        self.open = OpenIncidents(state)
        self.failing = FailingProblems(state)
        # The silences in force and their matchers, built when first needed.
        self.silences: tuple[list[Silence], MatchIndex] | None = None
        # What the engine has for the outside world.
        self.outdated: dict[str, Notification] = {
            each.id: each for each in state.notifications.values() if each.is_pending
        }
        self.questions: list[Question] = []

    def wake(self, record: TimedRecord, at: float) -> None:
        """No later than `at`. Whatever is woken works out for itself what is due, and when to wake next."""
        if not record.wake_at or at < record.wake_at:
            record.wake_at = at
            self.timers.add(record)
            self.state.touch(record)

    def note(self, incident: Incident, text: str, author: str = "") -> None:
        incident.notes = (*incident.notes[-MAX_NOTES + 1 :], Note(self.now, text, author))
        self.state.touch(incident)

    def has_api(self, problem: Problem) -> bool:
        airflow = self.rules.file.airflows.get(problem.event.airflow or "")
        return bool(airflow and airflow.api)

    def ask(self, wants: Wanted, problem: Problem) -> bool:
        """Whether anyone may answer."""
        if asked := self.has_api(problem):
            self.questions.append(Question(wants, problem.id, problem.event))
        return asked

"""The engine. The live service, `replay`, `test` and `explain` all drive this one class."""

from collections.abc import Callable
from typing import Any

from stallhorn.engine import (
    deliveries,
    findings,
    lifecycle,
    memory,
    outbox,
    people,
    recovery,
    reports,
    retention,
    silences,
    storms,
    streaks,
)
from stallhorn.engine import inputs as ins
from stallhorn.engine import records as rec
from stallhorn.engine.announcing import SET_ASIDE, announce
from stallhorn.engine.context import Context
from stallhorn.engine.state import State
from stallhorn.events.identity import error_text
from stallhorn.events.model import Event
from stallhorn.rules.routing import Rules


def _wake_problem(context: Context, problem: rec.Problem) -> None:
    if problem.outcome:
        context.state.remove(problem)
    elif problem.incident:
        announce(context, problem)
    else:
        lifecycle.place(context, problem)


def _wake_run(context: Context, run: rec.Run) -> None:
    if run.in_doubt:
        recovery.reconsider(context, run)
    memory.expire_run(context, run)


_ON_INPUT: dict[type, Callable[[Context, Any], None]] = {
    ins.Acted: people.act,
    ins.Dismissed: people.dismiss,
    ins.RepairAsked: people.begin_repair,
    ins.RepairAdvanced: people.advance_repair,
    ins.Silenced: silences.begin,
    ins.SilenceEnded: silences.end,
    ins.Sent: deliveries.confirm,
    ins.Attempted: deliveries.note_attempt,
    ins.Undelivered: deliveries.give_up,
    ins.Resend: deliveries.resend,
    ins.Trouble: findings.take_trouble,
    ins.Findings: findings.take_findings,
    ins.DagsSeen: findings.take_dags,
    ins.Removed: findings.take_removal,
    ins.LogFetched: findings.take_log,
    ins.Bookmarked: lambda context, mark: context.state.add(rec.Bookmark(mark.name, mark.value)),
}
_ON_WAKE: dict[type, Callable[[Context, Any], None]] = {
    rec.Problem: _wake_problem,
    rec.Incident: retention.review,
    rec.Notification: outbox.remind,
    rec.Run: _wake_run,
    rec.Dag: memory.expire_dag,
    rec.Task: streaks.expire,
    rec.Sighting: storms.expire,
    rec.Silence: silences.expire,
    rec.Repair: lambda context, repair: context.state.remove(repair),
}


class Engine:
    """After any call, `state.take_changes()` is what to store, and the `take_` methods are what to do."""

    def __init__(self, state: State, rules: Rules, now: float) -> None:
        self.state = state
        self._context = Context(state, rules, now)
        self._faults: list[Exception] = []
        self.use(rules)

    @property
    def now(self) -> float:
        return self._context.now

    @property
    def rules(self) -> Rules:
        return self._context.rules

    @property
    def next_timer_at(self) -> float | None:
        return self._context.timers.next_at

    def use(self, rules: Rules) -> None:
        """What the old rules were holding back is looked at again."""
        context = self._context
        context.rules, context.silences = rules, None
        for problem in self.state.problems.values():
            if problem.held and not problem.outcome:
                context.wake(problem, context.now)

    def advance(self, now: float) -> None:
        context = self._context
        for at, record in context.timers.due(now) if context.timers.any_due(now) else ():
            context.now = max(context.now, at)
            self.state.touch(record)
            try:
                _ON_WAKE[type(record)](context, record)
            except Exception as fault:
                self._set_aside(fault, getattr(record, "event", record))
        context.now = max(context.now, now)

    def apply(self, happened: ins.Input, now: float) -> None:
        self.advance(now)
        context = self._context
        if isinstance(happened, ins.Events):
            for event in happened.events:
                try:
                    if event.kind == "success":
                        recovery.succeed(context, event)
                    else:
                        reports.report(context, event)
                except Exception as fault:
                    self._set_aside(fault, event)
        else:
            try:
                _ON_INPUT[type(happened)](context, happened)
            except Exception as fault:
                self._set_aside(fault, happened)
        self.advance(now)

    def take_outdated(self) -> list[rec.Notification]:
        """The notifications that have come to need sending."""
        outdated, self._context.outdated = self._context.outdated, {}
        return [each for each in outdated.values() if each.is_pending]

    def take_questions(self) -> list[ins.Question]:
        questions, self._context.questions = self._context.questions, []
        return questions

    def take_faults(self) -> list[Exception]:
        faults, self._faults = self._faults, []
        return faults

    def _set_aside(self, fault: Exception, culprit: object) -> None:
        """A bug must cost one input at most, and someone must hear of that one."""
        self._faults.append(fault)
        about = what = type(culprit).__name__
        if isinstance(culprit, Event):
            about = f"{culprit.kind} of {culprit.dag_id}"
            what = f"the {about}, task {culprit.task_id}, run {culprit.run_id} ({error_text(culprit)[:500]})"
        text = f"could not handle {what} and set it aside, so no one else may be told. Cause: {fault!r}"
        try:
            findings.take_trouble(self._context, ins.Trouble(f"{SET_ASIDE} {about}", text))
        except Exception as further_fault:
            self._faults.append(further_fault)

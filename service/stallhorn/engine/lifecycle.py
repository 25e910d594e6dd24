"""A problem from first word to last: opening, placing and closing."""

from stallhorn.engine import outbox, storms
from stallhorn.engine.announcing import announce
from stallhorn.engine.context import Context
from stallhorn.engine.coverage import live_notifications
from stallhorn.engine.grouping import failed_tasks, group
from stallhorn.engine.records import Outcome, Problem, run_key
from stallhorn.engine.verdicts import is_run_failure
from stallhorn.events.identity import THE_RUN, moment
from stallhorn.events.model import Event
from stallhorn.events.signature import signature

WAIT_FOR_TASK_S = 10.0
WAIT_FOR_OWNER_S = 3.0
_LEFT_UNREPAIRED = ("superseded", "resolved", "expired")


def signature_of(event: Event) -> str:
    if event.kind in ("overdue", "paused"):
        return event.kind
    return signature(event) if event.task_id and event.kind in ("failure", "retry") else ""


def create(context: Context, event: Event) -> Problem:
    state = context.state
    state.last_problem_id += 1
    problem = Problem(state.last_problem_id, event, moment(event), signature_of(event), context.now, context.now)
    state.add(problem)
    context.failing.add(problem)
    return problem


def start(context: Context, problem: Problem) -> None:
    """Place it at once, unless it lacks something that may be a moment behind it."""
    event = problem.event
    storms.sight(context, problem)
    if is_run_failure(event) and not failed_tasks(context, event):
        context.ask("failed_tasks", problem)
        context.wake(problem, context.now + WAIT_FOR_TASK_S)
    elif event.kind == "deadline" and not event.owners and context.ask("owner", problem):
        context.wake(problem, context.now + WAIT_FOR_OWNER_S)
    else:
        place(context, problem)


def place(context: Context, problem: Problem, *, with_pagers: bool = True) -> None:
    group(context, problem)
    announce(context, problem, failed_now=True, with_pagers=with_pagers)
    event = problem.event
    if event.kind == "failure" and event.task_id:
        waiting = context.state.problems_in_run(run_key(event)).get(("failure", THE_RUN))
        if waiting and not (waiting.incident or waiting.outcome):
            place(context, waiting, with_pagers=with_pagers)


def replace_event(context: Context, problem: Problem, event: Event) -> None:
    """The same subject, with newer news."""
    # Its incident is found by this.
    event.run_type = problem.event.run_type
    context.failing.drop(problem)
    problem.event, problem.at, problem.heard_at = event, moment(event), context.now
    context.failing.add(problem)
    context.state.touch(problem)


def close(context: Context, problem: Problem, outcome: Outcome, by: str = "") -> None:
    state = context.state
    problem.outcome, problem.closed_at, problem.closed_by = outcome, context.now, by
    problem.unrepaired = problem.event.kind == "failure" and outcome in _LEFT_UNREPAIRED
    if problem.deferred_outcome in ("repaired", "marked"):
        problem.unrepaired = False
    problem.deferred_outcome, problem.wake_at = "", 0.0
    state.touch(problem)
    context.failing.drop(problem)
    forget_at = context.now + context.rules.file.limits.history
    if not problem.incident:
        context.wake(problem, forget_at)
        return
    for notification in live_notifications(context, problem):
        outbox.release(context, notification)
    incident = state.incidents[problem.incident]
    incident.failing -= 1
    incident.unacked -= not problem.acked_by
    state.touch(incident)
    context.wake(incident, forget_at)
    if not incident.failing:
        incident.closed_at = context.now
        context.open.drop(incident, state.members(incident.id))

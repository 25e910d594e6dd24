"""Which incident a new problem belongs to."""

from collections.abc import Iterable

from stallhorn.engine import storms, streaks
from stallhorn.engine.context import Context
from stallhorn.engine.indexes import own_group, same_run, same_signature, same_task
from stallhorn.engine.outbox import unused_id
from stallhorn.engine.records import Incident, Problem, run_key
from stallhorn.engine.verdicts import is_run_failure, task_failures
from stallhorn.events.identity import instance
from stallhorn.events.model import Event


def _oldest_holding(context: Context, problems: Iterable[Problem]) -> Incident | None:
    holders = {problem.incident for problem in problems if problem.incident}
    return min((context.state.incidents[each] for each in holders), key=lambda each: each.rank, default=None)


def failed_tasks(context: Context, event: Event) -> list[Problem]:
    """Those of the event's run that are failing still."""
    return [each for each in task_failures(context.state, run_key(event)) if not each.outcome]


def group(context: Context, problem: Problem) -> None:
    incident = _fitting(context, problem) or _open(context, problem)
    context.state.attach(problem, incident.id)
    context.open.add(incident, (problem,))
    incident.failing += 1
    incident.unacked += 1
    context.state.touch(incident)
    context.wake(incident, problem.heard_at + context.rules.grouping.close_after)


def _fitting(context: Context, problem: Problem) -> Incident | None:
    event = problem.event
    if event.kind == "success":
        return None
    if is_run_failure(event) and (incident := _oldest_holding(context, tasks := failed_tasks(context, event))):
        problem.follows_task = True
        # Whoever marks a task as failed fails its run too.
        event.marked = event.marked or all(each.event.marked for each in tasks) or None
        return incident
    if key := own_group(event):
        return next(iter(context.open.under(key)), None)
    if event.waits_for and event.kind == "failure" and (incident := _awaited_failure(context, event)):
        return incident
    if problem.signature and storms.is_storm(context, problem):
        return _storm(context, problem)
    for key in (same_run(event), same_task(problem)):
        for incident in context.open.under(key):
            if not incident.storm or incident.signature == problem.signature:
                return incident
    return streaks.incident_for_changing_error(context, problem)


def _storm(context: Context, problem: Problem) -> Incident:
    event, signature = problem.event, problem.signature
    alike = context.open.under(same_signature(event.kind, event.airflow, signature))
    for incident in alike:
        if incident.storm and incident.signature == signature:
            return incident

    def is_still_about_it(incident: Incident) -> bool:
        members = context.state.members(incident.id)
        return incident.signature == signature and any(m.signature == signature and not m.outcome for m in members)

    storm = next(filter(is_still_about_it, alike), None) or _open(context, problem)
    storm.storm = True
    context.note(storm, "Became a storm: the same error in several DAGs")
    return storm


def _awaited_failure(context: Context, sensor: Event) -> Incident | None:
    awaited = context.failing.of((sensor.airflow or "", str(sensor.waits_for)))
    failures = (each for each in awaited if each.event.kind == "failure" and each.event.run_type != "backfill")
    return _oldest_holding(context, failures)


def _open(context: Context, problem: Problem) -> Incident:
    event = problem.event
    incident_id = unused_id(context, event.kind, run_key(event), instance(event), event.try_number, problem.at)
    incident = Incident(incident_id, event.kind, event.airflow or "", problem.signature, context.now, problem.id)
    context.state.add(incident)
    streaks.note_opened(context, problem, incident)
    return incident

"""Which incident a new problem belongs to."""

from stallhorn.engine import storms, streaks
from stallhorn.engine.context import Context
from stallhorn.engine.indexes import own_group, same_run, same_signature, same_task
from stallhorn.engine.outbox import unused_id
from stallhorn.engine.records import Incident, Problem, run_key
from stallhorn.events.identity import instance
from stallhorn.events.model import Event


def is_run_failure(event: Event) -> bool:
    return event.kind == "failure" and not event.task_id


def incident_of_failed_task(context: Context, event: Event) -> Incident | None:
    """The oldest open incident that holds a failed task of the event's run."""
    holders = {
        problem.incident
        for problem in context.state.problems_in_run(run_key(event)).values()
        if problem.event.kind == "failure" and problem.event.task_id and not problem.outcome
    }
    return min((context.state.incidents[each] for each in holders if each), key=lambda each: each.rank, default=None)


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
    if is_run_failure(event) and (incident := incident_of_failed_task(context, event)):
        problem.follows_task = True
        return incident
    if key := own_group(event):
        return next(iter(context.open.under(key)), None)
    if event.waits_for and event.kind == "failure" and (incident := _awaited_failure(context, event)):
        return incident
    if problem.signature and storms.is_storm(context, problem):
        alike = context.open.under(same_signature(event.kind, event.airflow, problem.signature))
        storm = next((each for each in alike if each.storm), None) or (alike[0] if alike else _open(context, problem))
        if not storm.storm:
            storm.storm = True
            context.note(storm, "Became a storm: the same error in several DAGs")
        return storm
    for key in (same_run(event), same_task(problem)):
        for incident in context.open.under(key):
            if not incident.storm or incident.signature == problem.signature:
                return incident
    return streaks.incident_for_changing_error(context, problem)


def _awaited_failure(context: Context, sensor: Event) -> Incident | None:
    holders = {
        problem.incident
        for problem in context.failing.of((sensor.airflow or "", str(sensor.waits_for)))
        if problem.event.kind == "failure" and problem.event.run_type != "backfill" and problem.incident
    }
    return min((context.state.incidents[each] for each in holders), key=lambda each: each.rank, default=None)


def _open(context: Context, problem: Problem) -> Incident:
    event = problem.event
    incident_id = unused_id(context, event.kind, run_key(event), instance(event), event.try_number, problem.at)
    incident = Incident(incident_id, event.kind, event.airflow or "", problem.signature, context.now, problem.id)
    context.state.add(incident)
    streaks.note_opened(context, problem, incident)
    return incident

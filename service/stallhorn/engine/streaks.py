"""A task across runs: how often it opens incidents, and how many runs in a row it has failed or passed."""

from stallhorn.engine.context import HOUR_S, Context
from stallhorn.engine.records import Incident, Problem, Task, dag_key

FLAPPING_INCIDENTS = 3
FLAPPING_WINDOW_S = 6 * HOUR_S
GOOD_RUNS_TO_SETTLE = 3
MAX_INCIDENTS_AN_HOUR = 2


def _task_of(context: Context, problem: Problem) -> Task:
    event = problem.event
    task = context.state.task(dag_key(event), event.task_id)
    if task is None:
        context.state.add(task := Task(dag_key(event), event.task_id))
        context.wake(task, context.now + FLAPPING_WINDOW_S)
    context.state.touch(task)
    return task


def _opened_within(context: Context, task: Task, problem: Problem, window_s: float) -> list[Incident]:
    incidents = (context.state.incidents.get(each) for at, each in task.opened if abs(problem.at - at) <= window_s)
    return [incident for incident in incidents if incident and incident.kind == problem.event.kind]


def note_opened(context: Context, problem: Problem, incident: Incident) -> None:
    if incident.kind not in ("failure", "retry") or problem.event.run_type == "backfill":
        return
    task = _task_of(context, problem)
    task.opened = (*task.opened[-4 * FLAPPING_INCIDENTS :], (problem.at, incident.id))
    if incident.kind == "failure" and len(task.opened) >= FLAPPING_INCIDENTS:
        task.flapping |= len(_opened_within(context, task, problem, FLAPPING_WINDOW_S)) >= FLAPPING_INCIDENTS


def incident_for_changing_error(context: Context, problem: Problem) -> Incident | None:
    """Where a task goes once it has opened as many incidents as it may."""
    task = context.state.task(dag_key(problem.event), problem.event.task_id)
    if task is None or len(recent := _opened_within(context, task, problem, HOUR_S)) < MAX_INCIDENTS_AN_HOUR:
        return None
    return next((incident for incident in recent if not (incident.closed_at or incident.storm)), None)


def note_failure(context: Context, problem: Problem) -> bool:
    """Whether the task's streak of failed runs has grown."""
    event, longest = problem.event, context.rules.longest_streak
    if longest == 1 and not context.state.task(dag_key(event), event.task_id):
        return False
    task = _task_of(context, problem)
    task.failed_at, task.good_runs = max(task.failed_at, problem.at), ()
    if grown := longest > 1 and len(task.failed_runs) < longest and event.run_id not in task.failed_runs:
        task.failed_runs += (event.run_id,)
    return grown


def note_good_run(context: Context, task: Task, run_id: str, at: float) -> bool:
    """Whether the task has now stopped flapping."""
    if at < task.failed_at or not (task.flapping or task.failed_runs):
        return False
    context.state.touch(task)
    task.failed_runs = ()
    if task.flapping and run_id not in task.good_runs:
        task.good_runs += (run_id,)
    if settled := len(task.good_runs) >= GOOD_RUNS_TO_SETTLE:
        task.flapping, task.good_runs, task.opened = False, (), ()
    return settled


def is_flapping(context: Context, problem: Problem) -> bool:
    task = context.state.task(dag_key(problem.event), problem.event.task_id)
    return bool(task and task.flapping and problem.event.kind == "failure" and not problem.follows_task)


def expire(context: Context, task: Task) -> None:
    last_at = max(task.failed_at, *(at for at, _ in task.opened), 0.0)
    keep_s = context.rules.file.limits.unrepaired if task.failed_runs else FLAPPING_WINDOW_S
    if context.now < last_at + keep_s:
        context.wake(task, last_at + keep_s)
    elif task.flapping and any(each.event.task_id == task.task_id for each in context.failing.of(task.dag)):
        context.wake(task, context.now + FLAPPING_WINDOW_S)
    else:
        context.state.remove(task)

"""Whether what is known says that a problem is over.

These read facts and not the order of their arrival, which is why reordered events leave the same problems open.
"""

from typing import NamedTuple

from stallhorn.engine.order import attempt, compare, follows
from stallhorn.engine.records import Outcome, Problem, Run, RunKey, dag_key, run_key
from stallhorn.engine.state import State
from stallhorn.events.identity import instance, task_of
from stallhorn.events.model import Event


class Verdict(NamedTuple):
    outcome: Outcome
    by: str = ""


def own_verdict(state: State, problem: Problem) -> Verdict | None:
    """By the news of its own task and run."""
    event, key = problem.event, run_key(problem.event)
    if event.task_id and event.kind != "deadline":
        success = state.successes[key].get(instance(event)) if key in state.successes else None
        failure = state.latest("failure", event) if event.kind == "retry" else None
        if failure and _ends_retry(failure, problem):
            return Verdict("failed")
        if success and follows(success.try_number, success.at, event.try_number, problem.at):
            return Verdict("marked" if success.marked else "repaired", str(success.try_number or ""))
    run = state.runs.get(key)
    if run is None:
        return None
    if run.succeeded_at and _repaired_by_run(run, problem):
        return Verdict("marked" if run.marked else "repaired")
    if event.kind == "retry" and any(at >= problem.at for at in run.failed_ats):
        return Verdict("ended")
    if is_run_failure(event) and _its_tasks_were_marked(state, problem):
        return Verdict("marked")
    return None


def is_run_failure(event: Event) -> bool:
    return event.kind == "failure" and not event.task_id


def task_failures(state: State, run: RunKey) -> list[Problem]:
    return [each for (kind, _), each in state.problems_in_run(run).items() if kind == "failure" and each.event.task_id]


def _its_tasks_were_marked(state: State, run_failure: Problem) -> bool:
    """Airflow leaves a run failed for ever when its failed leaf is marked as success."""
    key = run_key(run_failure.event)
    if not any(each.marked and each.at >= run_failure.at for each in state.successes.get(key, {}).values()):
        return False
    failures = task_failures(state, key)
    return bool(failures) and all(own_verdict(state, each) for each in failures)


def _ends_retry(failure: Problem, retry: Problem) -> bool:
    if failure.event.try_number is None or retry.event.try_number is None:
        return failure.at >= retry.at
    return compare(attempt(retry.event), retry.at, attempt(failure.event), failure.at) <= 0


def _repaired_by_run(run: Run, problem: Problem) -> bool:
    event = problem.event
    if event.kind == "deadline":
        # Its callback may run after a run that was late has finished.
        return (event.clear_number or 0) <= (run.succeeded_clear or 0)
    if not event.task_id:
        return follows(run.succeeded_clear, run.succeeded_at, event.clear_number, problem.at)
    cleared_since = (run.succeeded_clear or 0) > (event.clear_number or 0)
    if cleared_since and follows(run.succeeded_clear, run.succeeded_at, event.clear_number, problem.at):
        return True
    if event.kind == "retry":
        return run.succeeded_at >= problem.at
    # Otherwise the run may have succeeded around the task, as an `all_done` leaf lets it.
    return any(problem.at <= failed_at <= run.succeeded_at for failed_at in run.failed_ats)


class Witness:
    """What a run that succeeded says of its DAG's other runs."""

    def __init__(self, state: State, run: Run) -> None:
        self.run = run
        successes = state.successes.get(run.key, {}).values()
        self._reported_successes = bool(successes)
        self._succeeded = {task_of(success.instance) for success in successes if not success.marked}
        self._failed = {
            problem.event.task_id
            for problem in state.problems_in_run(run.key).values()
            if problem.event.kind == "failure" and problem.at <= run.succeeded_at and not own_verdict(state, problem)
        }

    def vouches_for(self, task_id: str | None) -> bool:
        if self.run.marked or task_id in self._failed:
            return False
        return task_id is None or not self._reported_successes or task_id in self._succeeded

    def supersedes(self, problem: Problem) -> bool:
        return is_later(self.run, problem) and self.vouches_for(problem.event.task_id)


def is_later(run: Run, problem: Problem) -> bool:
    event = problem.event
    # A failure that comes after the success is news, even in an older run: someone reran it.
    if event.kind not in ("failure", "deadline") or run.key[2] == event.run_id or run.succeeded_at < problem.at:
        return False
    if run.run_type in ("manual", "backfill") and run.run_type != event.run_type:
        return False
    return run.logical_date is None or not event.logical_date or run.logical_date > event.logical_date.timestamp()


def superseding_run(state: State, problem: Problem) -> Run | None:
    dag = state.dags.get(dag_key(problem.event))
    if dag is None or dag.succeeded_at < problem.at:
        return None
    later = (run for run in state.runs_of(dag.key) if is_later(run, problem))
    return next((run for run in later if Witness(state, run).supersedes(problem)), None)

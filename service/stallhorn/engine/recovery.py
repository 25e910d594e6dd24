"""Successes, and the problems that they close."""

from stallhorn.engine import lifecycle, streaks
from stallhorn.engine.context import Context
from stallhorn.engine.coverage import refresh_all
from stallhorn.engine.memory import fill_in_owners, remember_dag, remember_run
from stallhorn.engine.order import compare
from stallhorn.engine.records import Problem, Run, Task, TaskSuccess
from stallhorn.engine.verdicts import Verdict, Witness, own_verdict, superseding_run
from stallhorn.events.identity import THE_RUN, instance, moment
from stallhorn.events.model import Event

# How long stragglers get, once a task's news has come after its run's.
SETTLE_S = 2.0


def succeed(context: Context, event: Event) -> None:
    key = (event.airflow or "", event.dag_id, event.run_id)
    run = remember_run(context, key, event)
    is_news = _task_succeeded(context, run, event) if event.task_id else _run_succeeded(context, run, event)
    if is_news and context.rules.success_routes:
        _announce_success(context, event)


def _replaces(number: int | None, at: float, known_number: int | None, known_at: float) -> bool:
    order = compare(number, at, known_number, known_at)
    return order > 0 or (order == 0 and at >= known_at)


def _task_succeeded(context: Context, run: Run, event: Event) -> bool:
    state, subject, at = context.state, instance(event), moment(event)
    successes = state.successes.get(run.key)
    if successes is None:
        successes = state.successes[run.key] = {}
    known = successes.get(subject)
    if known and not _replaces(event.try_number, at, known.try_number, known.at):
        return False
    success = successes[subject] = TaskSuccess(run.key, subject, at, event.try_number, event.marked)
    dag = run.key[0], run.key[1]
    problems = state.problems_in_run(run.key)
    # Most events are a first try's success in a healthy DAG, which can close nothing and need not be stored.
    if event.try_number != 1 or event.marked or problems or dag in context.failing.by_dag:
        state.touch(success)
        for kind in ("retry", "failure"):
            if problem := problems.get((kind, subject)):
                review(context, problem)
        if event.marked and (run_failure := problems.get(("failure", THE_RUN))):
            review(context, run_failure)
    if run.succeeded_at:
        doubt(context, run)
    if dag in state.tasks and event.map_index is None and not event.marked:
        failure = problems.get(("failure", subject))
        if (task := state.task(dag, event.task_id)) and (not failure or own_verdict(state, failure)):
            _good_run(context, task, run, at)
    return not known or known.try_number != event.try_number


def _run_succeeded(context: Context, run: Run, event: Event) -> bool:
    at = moment(event)
    if run.succeeded_at and not _replaces(event.clear_number, at, run.succeeded_clear, run.succeeded_at):
        return False
    is_news = not run.succeeded_at or run.succeeded_clear != event.clear_number
    run.succeeded_at, run.succeeded_clear, run.marked = at, event.clear_number, bool(event.marked)
    dag = remember_dag(context, run.key[:2], event.owners, event.tags)
    dag.succeeded_at = max(dag.succeeded_at, at)
    context.state.touch(run)
    context.state.touch(dag)
    review_run(context, run)
    _speak_for_earlier_runs(context, run)
    return is_news


def _announce_success(context: Context, event: Event) -> None:
    fill_in_owners(context, event)
    if context.rules.route(event).targets:
        problem = lifecycle.create(context, event)
        lifecycle.place(context, problem)
        lifecycle.close(context, problem, "announced")


def review_run(context: Context, run: Run) -> None:
    for problem in list(context.state.problems_in_run(run.key).values()):
        if problem.event.kind in ("retry", "failure", "deadline"):
            review(context, problem)


def review(context: Context, problem: Problem) -> None:
    if (not problem.outcome or problem.unrepaired) and (verdict := own_verdict(context.state, problem)):
        if problem.outcome:
            problem.unrepaired = False
            context.state.touch(problem)
        else:
            settle(context, problem, verdict)


def settle(context: Context, problem: Problem, verdict: Verdict) -> None:
    if not problem.incident:
        lifecycle.place(context, problem)
    if not streaks.is_flapping(context, problem):
        lifecycle.close(context, problem, *verdict)
    elif not problem.is_repaired:
        problem.deferred_outcome, problem.closed_by = verdict
        context.state.touch(problem)
        refresh_all(context, problem)


def note_superseded(context: Context, run: Run, problems: list[Problem]) -> None:
    if problems:
        run.superseded += tuple(problem.id for problem in problems)
        context.state.touch(run)


def _speak_for_earlier_runs(context: Context, run: Run) -> None:
    dag = run.key[:2]
    earlier = context.failing.before(dag, run.logical_date)
    tasks = list(context.state.tasks.get(dag, {}).values())
    if earlier or tasks:
        witness = Witness(context.state, run)
        superseded = [each for each in earlier if not each.deferred_outcome and witness.supersedes(each)]
        for problem in superseded:
            settle(context, problem, Verdict("superseded", run.key[2]))
        note_superseded(context, run, superseded)
        for task in tasks:
            if witness.vouches_for(task.task_id):
                _good_run(context, task, run, run.succeeded_at)


def _good_run(context: Context, task: Task, run: Run, at: float) -> None:
    if streaks.note_good_run(context, task, run.key[2], at):
        for problem in context.failing.of(task.dag):
            if problem.event.task_id == task.task_id and problem.deferred_outcome:
                lifecycle.close(context, problem, problem.deferred_outcome, problem.closed_by)


def doubt(context: Context, run: Run) -> None:
    """News of a task has come after its run's success, which may therefore have closed too much or too little."""
    if not run.in_doubt and (run.superseded or run.key[:2] in context.failing.by_dag):
        run.in_doubt = True
        context.state.touch(run)
        context.wake(run, context.now + SETTLE_S)


def reconsider(context: Context, run: Run) -> None:
    state = context.state
    superseded, run.superseded, run.in_doubt = run.superseded, (), False
    witness = Witness(state, run)
    upheld: dict[Run, list[Problem]] = {}
    for problem in filter(None, map(state.problems.get, superseded)):
        if problem.outcome == "superseded" and problem.unrepaired:
            if by := run if witness.supersedes(problem) else superseding_run(state, problem):
                upheld.setdefault(by, []).append(problem)
            else:
                problem.unrepaired = False
                state.touch(problem)
                lifecycle.place(context, lifecycle.create(context, problem.event))
    for by, problems in upheld.items():
        note_superseded(context, by, problems)
    _speak_for_earlier_runs(context, run)

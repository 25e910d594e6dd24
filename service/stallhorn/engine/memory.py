"""What is remembered of DAGs and runs, and for how long."""

from stallhorn.engine.context import HOUR_S, Context
from stallhorn.engine.records import Dag, DagKey, Problem, Run, RunKey, dag_key
from stallhorn.engine.sharing import shared
from stallhorn.events.model import Event

DAY_S = 24 * HOUR_S

Names = tuple[str, ...] | None


def remember_dag(context: Context, key: DagKey, owners: Names, tags: Names) -> Dag:
    dag = context.state.dags.get(key)
    if dag is None:
        context.state.add(dag := Dag((shared(key[0]), shared(key[1])), context.now))
        context.wake(dag, context.now + context.rules.file.limits.unrepaired)
    if owners and (owners != dag.owners or (tags or None) != dag.tags):
        dag.owners, dag.tags = owners, tags or None
        context.state.touch(dag)
    if context.now > dag.heard_at + HOUR_S:
        dag.heard_at = context.now
        context.state.touch(dag)
    return dag


def fill_in_owners(context: Context, event: Event) -> None:
    """An event that names no owner, as a deadline does not, gets the ones last seen for its DAG."""
    dag = remember_dag(context, (event.airflow or "", event.dag_id), event.owners, event.tags)
    if not event.owners or event.owners == dag.owners:
        event.owners, event.tags = dag.owners, event.tags if event.tags and event.tags != dag.tags else dag.tags


def remember_run(context: Context, key: RunKey, event: Event) -> Run:
    run = context.state.runs.get(key)
    if run is None:
        dag = remember_dag(context, key[:2], event.owners, event.tags)
        run = Run((*dag.key, shared(key[2])), None, None, context.now)
        context.state.add(run)
        context.wake(run, context.now + HOUR_S)
    if run.logical_date is None and event.logical_date:
        run.logical_date = event.logical_date.timestamp()
        context.state.touch(run)
    if run.run_type is None and event.run_type:
        run.run_type = shared(event.run_type)
        context.state.touch(run)
    run.heard_at = context.now
    return run


def keep_successes(context: Context, problem: Problem) -> None:
    """A healthy DAG's first tries are not stored. Once it has a problem, its unfinished runs' may bear on that."""
    state, dag = context.state, dag_key(problem.event)
    if len(context.failing.by_dag[dag]) == 1:
        for run in state.runs_of(dag):
            for success in () if _is_finished(run) else state.successes.get(run.key, {}).values():
                state.touch(success)


def _is_finished(run: Run) -> bool:
    return bool(run.succeeded_at or run.failed_ats)


def _keep_run_for_s(context: Context, run: Run) -> float:
    """An hour covers events that arrive out of order. A run that may yet close a problem needs longer."""
    if not _is_finished(run):
        return context.rules.grouping.close_after if run.key[:2] in context.failing.by_dag else DAY_S
    successes = context.state.successes.get(run.key, {}).values()
    has_repairs = run.succeeded_clear or any((each.try_number or 1) > 1 or each.marked for each in successes)
    return DAY_S if has_repairs else HOUR_S


def expire_run(context: Context, run: Run) -> None:
    forget_at = run.heard_at + _keep_run_for_s(context, run)
    if context.now < forget_at:
        # An unfinished one is looked at hourly, as it may have finished since.
        context.wake(run, forget_at if _is_finished(run) else min(forget_at, context.now + HOUR_S))
    elif context.state.problems_in_run(run.key):
        context.wake(run, context.now + DAY_S)
    else:
        context.state.remove(run)


def expire_dag(context: Context, dag: Dag) -> None:
    if context.now >= (forget_at := dag.heard_at + context.rules.file.limits.unrepaired):
        context.state.remove(dag)
    else:
        context.wake(dag, forget_at)

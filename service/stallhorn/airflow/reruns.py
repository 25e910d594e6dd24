"""One step of a repair, in Airflow. Taking it again does nothing, so one whose outcome is unknown can be retried."""

from datetime import datetime
from math import inf
from typing import NamedTuple

from stallhorn.airflow.client import AirflowClient, as_datetime
from stallhorn.airflow.model import Run, TaskInstance
from stallhorn.engine.records import RepairStep
from stallhorn.rules.airflows import RepairSection

# Moments this close count as one.
_LEEWAY_S = 1.0


class Rerun(NamedTuple):
    tasks: tuple[str, ...] = ()
    dates: tuple[datetime, ...] = ()


async def rerun(
    client: AirflowClient, step: RepairStep, settings: RepairSection, *, dry_run: bool, asked_at: float = inf
) -> Rerun:
    """What Airflow reruns, or would. `asked_at` is by this machine's clock; what has run since is left alone."""
    if step.backfill:
        return await _backfill(client, step, step.backfill, settings, dry_run, asked_at)
    return await _clear(client, step, dry_run, asked_at)


async def _clear(client: AirflowClient, step: RepairStep, dry_run: bool, asked_at: float) -> Rerun:
    def is_from_before(ended: datetime | None) -> bool:
        return ended is None or ended.timestamp() <= asked_at + client.transport.clock_offset_s

    if step.tasks:
        wanted = set(step.tasks)
        failed = await client.tasks(step.dag_id, step.run_id, state="failed")
        chosen = [each for each in failed if (each.task_id, each.index) in wanted and is_from_before(each.end_date)]
    else:
        run = await client.run(step.dag_id, step.run_id)
        if run.state != "failed" or not is_from_before(run.end_date):
            return Rerun()
        chosen = [each for each in await client.tasks(step.dag_id, step.run_id) if _was_cut_short(each, run)]
    if not chosen:
        return Rerun()
    # A task id alone names every map index and loop iteration, and those that succeeded must stay so.
    has_siblings = any(each.index is not None or each.in_loop for each in chosen)
    names = (each.task_id if each.index is None or client.major == 2 else (each.task_id, each.index) for each in chosen)
    cleared = await client.clear(
        step.dag_id,
        step.run_id,
        dry_run=dry_run,
        task_ids=list(dict.fromkeys(names)),
        include_downstream=True,
        only_failed=has_siblings and all(each.state in ("failed", "upstream_failed") for each in chosen),
    )
    return Rerun(tuple(sorted(each.task_id + ("" if each.index is None else f"[{each.index}]") for each in cleared)))


def _was_cut_short(task: TaskInstance, run: Run) -> bool:
    if task.state != "skipped":
        return task.state not in ("success", "removed")
    # A run that times out ends, and its unfinished tasks are skipped at that moment.
    return not (task.end_date and run.end_date) or (run.end_date - task.end_date).total_seconds() < _LEEWAY_S


async def _backfill(
    client: AirflowClient,
    step: RepairStep,
    span: tuple[float, float],
    settings: RepairSection,
    dry_run: bool,
    asked_at: float,
) -> Rerun:
    first, last = map(as_datetime, span)
    request: dict[str, object] = {
        "dag_id": step.dag_id,
        "from_date": first,
        "to_date": last,
        "max_active_runs": settings.max_active_runs,
        "reprocess_behavior": settings.reprocess,
    }
    dates = tuple(await client.backfill_dates(request))
    if dates and not dry_run:
        since = asked_at + client.transport.clock_offset_s - _LEEWAY_S
        earlier = await client.backfills(step.dag_id)
        if any(each.from_date == first and each.created_at.timestamp() >= since for each in earlier):
            return Rerun()
        await client.backfill(request)
    return Rerun(dates=dates)

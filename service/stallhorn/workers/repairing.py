"""Takes the steps of confirmed repairs, one at a time for each repair."""

import asyncio
import time
from collections.abc import Callable

import structlog

from stallhorn.actions.repair_scope import repair_settings
from stallhorn.actions.service import Service
from stallhorn.airflow.client import AirflowClient
from stallhorn.airflow.errors import AirflowError
from stallhorn.airflow.reruns import rerun
from stallhorn.engine.inputs import RepairAdvanced
from stallhorn.engine.records import Repair, RepairStep
from stallhorn.events.intake import masked

log = structlog.get_logger()

RETRY_S = 5.0
# After an outage this long, no one expects the repair any more.
GIVE_UP_AFTER_S = 900.0

ClientOf = Callable[[str], AirflowClient | None]


def unfinished(service: Service) -> list[str]:
    return [each.id for each in service.state.repairs.values() if each.done < len(each.steps)]


async def carry_out(service: Service, repair_id: str, client_of: ClientOf) -> None:
    """A step that an earlier leader claimed and did not finish is taken again: `rerun` skips what has been done."""
    answered_at = service.now()
    while (repair := service.state.repairs.get(repair_id)) and (number := repair.done) < len(repair.steps):
        step, cause = repair.steps[number], ""
        if repair.claimed <= number:
            await service.record(RepairAdvanced(repair_id, number + 1, number))
        try:
            await _take(service, repair, step, client_of)
            answered_at = service.now()
        except AirflowError as error:
            if error.is_outage and service.now() < answered_at + GIVE_UP_AFTER_S:
                await asyncio.sleep(RETRY_S)
                continue
            cause = masked(f"{step.dag_id} {step.run_id}".strip() + f": {error}")
        log.info("repair step", repair=repair_id, by=repair.author, dag=step.dag_id, run=step.run_id, error=cause)
        is_last = number + 1 == len(repair.steps)
        if (settings := repair_settings(service.rules, step.airflow)) and not (cause or is_last):
            await asyncio.sleep(settings.pace)
        # This also claims the next step. Only a leader gets that decided, so one that has lost the lease stops here.
        await service.record(RepairAdvanced(repair_id, number + (1 if is_last else 2), number + 1, cause))


async def _take(service: Service, repair: Repair, step: RepairStep, client_of: ClientOf) -> None:
    settings = repair_settings(service.rules, step.airflow)
    if settings is None:
        raise AirflowError("the rules have turned repair off", 403)
    if (client := client_of(step.airflow)) is None:
        raise AirflowError("the rules are being reloaded")
    await rerun(client, step, settings, dry_run=False, asked_at=repair.started_at + time.time() - service.now())

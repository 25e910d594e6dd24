"""The list of DAGs, and what it shows: a DAG that is overdue, or paused when it must stay on."""

from collections import Counter
from math import ceil, inf

from stallhorn.airflow.client import PAGE_SIZE, as_datetime
from stallhorn.airflow.events import labels
from stallhorn.airflow.model import Dag
from stallhorn.engine.inputs import DagFacts, DagsSeen
from stallhorn.events.model import Event, FindingKind
from stallhorn.messages.wording import clock
from stallhorn.workers.watcher.watch import Patience, Watch

# A long list is read less often, so that on average it costs no more than this.
PAGES_PER_POLL = 5
MAX_ACTIVE_RUNS = 2000
# How long the scheduler gets to act on a DAG that was just unpaused, or whose run has just ended.
SETTLE_S = 120.0
HOUR_S = 3600


class Schedules:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._patience = watch, Patience()
        self._polls_to_skip = 0

    async def check(self) -> None:
        watch = self._watch
        if self._polls_to_skip:
            self._polls_to_skip -= 1
            return
        watch.dags = {each.dag_id: each for each in await watch.client.dags() if not each.is_stale}
        await self._share_labels()
        await self._check_paused()
        await self._check_overdue()
        self._polls_to_skip = max(0, ceil(len(watch.dags) / (PAGE_SIZE * PAGES_PER_POLL)) - 1)

    async def _share_labels(self) -> None:
        """Repair goes by the tags that a DAG has now."""
        watch, changed = self._watch, []
        for dag_id in {each.event.dag_id for each in watch.troubled()} & watch.dags.keys():
            owners, tags = labels(watch.dags[dag_id])
            known = watch.service.state.dags.get((watch.name, dag_id))
            if owners and not (known and known.owners and {*(known.tags or ())} == {*tags}):
                changed.append(DagFacts(dag_id, owners, tags))
        if changed:
            await watch.service.record(DagsSeen(watch.name, changed))

    def _out_of_sight(self, kind: FindingKind) -> list[Event]:
        """A DAG that is missing or broken is not thereby mended."""
        dags = self._watch.dags
        standing = self._watch.standing(kind)
        return [each for each in standing if each.dag_id not in dags or dags[each.dag_id].has_import_errors]

    async def _check_paused(self) -> None:
        watch, found = self._watch, []
        if watch.settings.keep_on:
            keep_on = watch.service.rules.index(watch.settings.keep_on)
            off = (watch.finding("paused", each.dag_id) for each in watch.dags.values() if each.is_off)
            found = [each for each in (*self._out_of_sight("paused"), *off) if keep_on.matching(each)]
        await watch.report("paused", found)

    async def _check_overdue(self) -> None:
        watch, now = self._watch, self._watch.client.now()
        patience_s = watch.settings.overdue_after
        late = {each.dag_id: each for each in watch.dags.values() if _due_at(each) < now - patience_s}
        kept = {each.dag_id: each for each in watch.standing("overdue")}
        # With no scheduler every DAG is late, and that has its own alert.
        is_scheduling = now >= watch.scheduling_since + patience_s
        free = await self._with_room([each for each in late.values() if is_scheduling and each.dag_id not in kept])
        # A DAG that is catching up has another date each time.
        dated = ((each.dag_id, _due_at(each)) for each in free)
        lasting = {dag_id for dag_id, _ in self._patience.lasting(dated, now, min(patience_s, SETTLE_S))}
        found = [self._overdue(dag, now) for dag_id, dag in late.items() if dag_id in lasting or dag_id in kept]
        await watch.report("overdue", [*self._out_of_sight("overdue"), *found])

    async def _with_room(self, dags: list[Dag]) -> list[Dag]:
        """Those that `max_active_runs` does not hold back."""
        if not dags:
            return []
        runs = await self._watch.client.runs(at_most=MAX_ACTIVE_RUNS, state=("queued", "running"))
        if len(runs) == MAX_ACTIVE_RUNS:
            return []
        active = Counter(each.dag_id for each in runs)
        return [each for each in dags if each.max_active_runs is None or active[each.dag_id] < each.max_active_runs]

    def _overdue(self, dag: Dag, now: float) -> Event:
        due_at, first, last = _due_at(dag), dag.next_dagrun_logical_date, None
        if first:
            # Every date whose run was due by the last full hour, so that the message changes no more often.
            last = as_datetime(first.timestamp() + max(0.0, now // HOUR_S * HOUR_S - due_at))
        reason = f"its run was due at {clock(due_at)}"
        return self._watch.finding("overdue", dag.dag_id, reason=reason, logical_date=first, last_logical_date=last)


def _due_at(dag: Dag) -> float:
    due = dag.next_dagrun_run_after
    return due.timestamp() if due and not (dag.is_off or dag.has_import_errors) else inf

"""Look-ups over what is open, so that an event costs the same however much is. All are rebuilt from the records."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable
from math import inf

from stallhorn.engine.records import DagKey, Incident, Problem, dag_key, run_key
from stallhorn.engine.state import State
from stallhorn.events.model import Event


def own_group(event: Event) -> Hashable | None:
    """The key of the incident for problems that the grouping table does not apply to."""
    if event.about:
        return "about", event.kind, event.airflow, event.about
    if event.run_type == "backfill":
        return "backfill", event.kind, event.airflow, event.dag_id
    return None


def same_run(event: Event) -> Hashable:
    return event.kind, *run_key(event)


def same_task(problem: Problem) -> Hashable:
    event = problem.event
    return event.kind, event.airflow, event.dag_id, event.task_id, problem.signature


def same_signature(kind: str, airflow: str | None, signature: str) -> Hashable:
    return kind, airflow, signature


def _place_in_time(problem: Problem) -> tuple[float, int]:
    logical_date = problem.event.logical_date
    return logical_date.timestamp() if logical_date else -inf, problem.id


class OpenIncidents:
    """The open incidents that each grouping key leads to."""

    def __init__(self, state: State) -> None:
        self._by_key: dict[Hashable, tuple[Incident, ...]] = {}
        # By incident, the keys of errors that its problems no longer have.
        self._former: dict[str, set[Hashable]] = {}
        for incident in state.incidents.values():
            if not incident.closed_at:
                self.add(incident, state.members(incident.id))

    def under(self, key: Hashable) -> tuple[Incident, ...]:
        """Oldest first."""
        return self._by_key.get(key, ())

    def add(self, incident: Incident, problems: Iterable[Problem]) -> None:
        for problem in problems:
            for key in self._keys(incident, problem):
                known = self._by_key.get(key)
                if known is None:
                    self._by_key[key] = (incident,)
                elif incident not in known:
                    self._by_key[key] = tuple(sorted((*known, incident), key=lambda each: each.rank))

    def change_signature(self, incident: Incident, problem: Problem, signature: str) -> None:
        """Its old keys stay for as long as the incident is open, since other problems may share them."""
        self._former.setdefault(incident.id, set()).update(self._keys(incident, problem))
        problem.signature = signature
        if problem.id == incident.rank:
            incident.signature = signature
        self.add(incident, (problem,))

    def drop(self, incident: Incident, problems: Iterable[Problem]) -> None:
        keys = self._former.pop(incident.id, set())
        for key in keys.union(*(self._keys(incident, problem) for problem in problems)):
            if others := tuple(each for each in self._by_key.pop(key, ()) if each is not incident):
                self._by_key[key] = others

    @staticmethod
    def _keys(incident: Incident, problem: Problem) -> list[Hashable]:
        event = problem.event
        if group := own_group(event):
            return [group]
        keys = [same_run(event)]
        if not problem.follows_task:
            keys.append(same_task(problem))
        if incident.signature:
            keys.append(same_signature(incident.kind, incident.airflow, incident.signature))
        return keys


class FailingProblems:
    """Each DAG's failing problems, by logical date."""

    def __init__(self, state: State) -> None:
        self.by_dag: dict[DagKey, list[Problem]] = {}
        for problem in state.problems.values():
            if not problem.outcome:
                self.add(problem)

    def add(self, problem: Problem) -> None:
        problems = self.by_dag.get(key := dag_key(problem.event))
        if problems is None:
            self.by_dag[key] = [problem]
        elif _place_in_time(problems[-1]) < _place_in_time(problem):
            problems.append(problem)
        else:
            insort(problems, problem, key=_place_in_time)

    def drop(self, problem: Problem) -> None:
        problems = self.by_dag[key := dag_key(problem.event)]
        del problems[bisect_left(problems, _place_in_time(problem), key=_place_in_time)]
        if not problems:
            del self.by_dag[key]

    def of(self, dag: DagKey) -> list[Problem]:
        return list(self.by_dag.get(dag, ()))

    def before(self, dag: DagKey, logical_date: float | None) -> list[Problem]:
        """With those that have no logical date."""
        problems = self.by_dag.get(dag, [])
        return problems[: bisect_left(problems, (inf if logical_date is None else logical_date, 0), key=_place_in_time)]

"""One error signature in several DAGs at once."""

from stallhorn.engine.context import HOUR_S, Context
from stallhorn.engine.records import Problem, Sighting


def sight(context: Context, problem: Problem) -> None:
    event, at, grouping = problem.event, problem.at, context.rules.grouping
    if not problem.signature or event.run_type == "backfill":
        return
    key = (event.airflow or "", problem.signature)
    sighting = context.state.sightings.get(key)
    if sighting is None:
        context.state.add(sighting := Sighting(key, {}))
        context.wake(sighting, _forget_at(context, context.now))
    problem.signature = sighting.key[1]
    sighting.heard_at = context.now
    context.state.touch(sighting)
    window = grouping.storm_window
    if sighting.storm_from <= at <= sighting.storm_until:
        sighting.storm_until = max(sighting.storm_until, at + window)
        return
    seen_in = sighting.seen_in
    seen_in[event.dag_id] = max(at, seen_in.pop(event.dag_id, at))
    if len(seen_in) > 4 * grouping.storm_dags:
        del seen_in[next(iter(seen_in))]
    nearby = [seen_at for seen_at in seen_in.values() if abs(seen_at - at) <= window]
    if len(nearby) >= grouping.storm_dags:
        sighting.storm_from, sighting.storm_until = min(nearby) - window, max(nearby) + window


def is_storm(context: Context, problem: Problem) -> bool:
    sighting = context.state.sightings.get((problem.event.airflow or "", problem.signature))
    return bool(sighting and sighting.storm_from <= problem.at <= sighting.storm_until)


def _forget_at(context: Context, heard_at: float) -> float:
    # The extra hour is for events that arrive late.
    return heard_at + context.rules.grouping.storm_window + HOUR_S


def expire(context: Context, sighting: Sighting) -> None:
    if context.now >= (forget_at := _forget_at(context, sighting.heard_at)):
        context.state.remove(sighting)
    else:
        context.wake(sighting, forget_at)

"""Decides who is told of a problem now, and who must wait."""

from math import inf

from stallhorn.engine import silences
from stallhorn.engine.context import Context
from stallhorn.engine.coverage import cover, covering, share_acknowledgement
from stallhorn.engine.records import Problem, dag_key
from stallhorn.rules.routing import Routing, Target
from stallhorn.rules.schema import Route

# What a trouble is about when an input made the engine raise. If that was a failure, it may have deserved a page.
SET_ASIDE = "set aside:"
_PLAIN = Route()


def announce(context: Context, problem: Problem, *, failed_now: bool = False, with_pagers: bool = True) -> None:
    """Safe to call at any time. Only if it `failed_now` are those who know already told again."""
    routing = _routing(context, problem)
    problem.routes, problem.held = routing.routes, ""
    context.state.touch(problem)
    if problem.event.kind != "trouble" and (silence := silences.silence_for(context, problem)):
        silences.hold(context, problem, silence)
        return
    at = problem.at if failed_now else context.now
    tell_again = failed_now
    if problem.silence:
        problem.silence, problem.unsilenced_at, tell_again = "", context.now, True
    for target in routing.targets:
        route = target.route
        if covering(context, problem, target.receiver, shadow=route.shadow):
            if not tell_again or _window_is_shut(context, route):
                continue
        elif not (with_pagers or target.receiver not in context.rules.pagers) or _must_wait(
            context, problem, target, routing
        ):
            continue
        cover(context, problem, target.receiver, route, at, "escalation" if target.escalates_after_s else "")
    share_acknowledgement(context, problem)


def _routing(context: Context, problem: Problem) -> Routing:
    if problem.event.kind == "trouble":
        default = context.rules.file.default
        pager = default.pager if (problem.event.about or "").startswith(f"{SET_ASIDE} failure") else None
        return Routing(
            (), tuple(Target(receiver, _PLAIN) for receiver in dict.fromkeys((pager, default.chat)) if receiver)
        )
    return context.rules.route(problem.event)


def _window_is_shut(context: Context, route: Route) -> bool:
    return bool(route.hold_until) and not context.rules.file.windows[str(route.hold_until)].contains(context.now)


def _must_wait(context: Context, problem: Problem, target: Target, routing: Routing) -> bool:
    if target.escalates_after_s:
        until, why = _escalation_wait(context, problem, target, routing)
    else:
        until, why = _route_wait(context, problem, target.route)
    if until <= context.now:
        return False
    if why:
        problem.held = "; ".join(filter(None, (problem.held, f"{target.receiver} {why}")))
    if until < inf:
        context.wake(problem, until)
    return True


def _route_wait(context: Context, problem: Problem, route: Route) -> tuple[float, str]:
    event = problem.event
    if route.after_failures > 1 and event.kind == "failure":
        task = context.state.task(dag_key(event), event.task_id)
        if not task or len(task.failed_runs) < route.after_failures:
            return inf, f"is told after {route.after_failures} failed runs in a row"
    if route.after:
        # A DAG that fails every five minutes has been in trouble since the first time.
        incident = context.state.incidents[problem.incident]
        since = problem.opened_at if incident.storm else incident.opened_at
        if context.now < since + route.after:
            return since + route.after, "is told if it lasts"
    if route.hold_until:
        window = context.rules.file.windows[route.hold_until]
        return window.next_open(context.now), f"is told when {route.hold_until} opens"
    return 0.0, ""


def _escalation_wait(context: Context, problem: Problem, target: Target, routing: Routing) -> tuple[float, str]:
    if problem.acked_by:
        return inf, ""
    since = max(problem.opened_at, problem.unsilenced_at)
    for first in routing.targets:
        if first.route is target.route and not first.escalates_after_s:
            told = covering(context, problem, first.receiver, shadow=first.route.shadow)
            if told is None:
                return inf, ""
            since = max(since, told.created_at)
    return since + target.escalates_after_s, "is told if no one acknowledges"

"""Closes what has gone quiet and forgets what is long over, so that memory levels off."""

from math import inf

from stallhorn.engine import lifecycle
from stallhorn.engine.context import HOUR_S, Context
from stallhorn.engine.records import Incident, Problem
from stallhorn.events.model import FINDING_KINDS


def _due_at(context: Context, problem: Problem) -> float:
    limits, close_after = context.rules.file.limits, context.rules.grouping.close_after
    if problem.event.kind in FINDING_KINDS and problem.outcome in ("", "resolved") and context.has_api(problem):
        # The watcher says when it is over.
        return context.now + close_after
    if problem.outcome:
        return problem.closed_at + (limits.unrepaired if problem.unrepaired else limits.history)
    # What waits for a silence to end or a window to open has not been announced yet.
    return max(problem.heard_at + close_after, problem.wake_at + 1)


def review(context: Context, incident: Incident) -> None:
    state = context.state
    for problem in state.members(incident.id):
        if not problem.outcome and _due_at(context, problem) <= context.now:
            lifecycle.close(context, problem, "expired")
    notifications = state.notifications_of(incident)
    if any(each.is_pending for each in notifications):
        # Undelivered work is never dropped, and is rendered from these problems.
        context.wake(incident, context.now + min(HOUR_S, context.rules.grouping.close_after / 10))
        return
    members = state.members(incident.id)
    forgotten = [each for each in members if _due_at(context, each) <= context.now]
    for problem in forgotten:
        state.remove(problem)
    kept = state.members(incident.id)
    if forgotten and not incident.closed_at:
        context.open.drop(incident, forgotten)
        context.open.add(incident, kept)
    if not kept and incident.closed_at:
        for notification in notifications:
            state.remove(notification)
        state.remove(incident)
        return
    if forgotten:
        in_use = {each for problem in kept for each in problem.notifications}
        for notification in notifications:
            if notification.id not in in_use:
                state.remove(notification)
        incident.notifications = tuple(each for each in incident.notifications if each in in_use)
    # A large incident is looked through less often, so that the cost for each of its problems stays the same.
    next_at = min((_due_at(context, each) for each in kept), default=inf)
    if next_at < inf:
        context.wake(incident, max(next_at, context.now + len(kept) / 10))

"""Notifications: making them, marking them out of date, resolving them, and what to send next."""

from typing import Literal

from stallhorn.engine.context import HOUR_S, Context
from stallhorn.engine.records import SEVERITIES, Incident, Notification, Pager, Problem, run_key
from stallhorn.events.identity import derived_id
from stallhorn.rules.schema import Route, Severity

Action = Literal["open", "update", "resolve"]

TOGETHER_S = 60.0
PROBLEMS_A_SECOND = 5000


def next_action(notification: Notification) -> Action:
    if notification.sent_state is None:
        return "open"
    return "resolve" if notification.state == "resolved" else "update"


def due_at(notification: Notification) -> float:
    """A change of state goes at once. Other updates wait their turn, so that thousands collapse into a few."""
    if notification.sent_state != notification.state:
        return 0.0
    # Writing a message takes time in proportion to its problems, and must stay a small share of all time.
    return notification.last_sent_at + max(notification.update_gap_s, notification.failing / PROBLEMS_A_SECOND)


def worse(one: Severity, other: Severity) -> Severity:
    return one if one == other or SEVERITIES.index(one) > SEVERITIES.index(other) else other


def outdate(context: Context, notification: Notification) -> None:
    notification.version += 1
    context.state.touch(notification)
    if notification.is_pending:
        context.outdated[notification.id] = notification


def refresh(context: Context, notification: Notification) -> None:
    """Its text has changed. A pager is left alone, since another trigger could page someone who has resolved it."""
    if not notification.pager:
        outdate(context, notification)


def overflow_of(context: Context, notification: Notification) -> Notification | None:
    return context.state.notifications.get(notification.folded_into) if notification.folded_into else None


def sound(context: Context, notification: Notification, nudge: str = "") -> None:
    """Something has failed, or a reminder is due."""
    notification.alarms += 1
    notification.muted = notification.parked = False
    if nudge and not notification.pager:
        notification.nudge, notification.nudge_version = nudge, notification.version + 1
        notification.shown_at = context.now
    outdate(context, notification)
    if overflow := overflow_of(context, notification):
        sound(context, overflow)


def sound_for(context: Context, notification: Notification, problem: Problem) -> None:
    """A reply shows in the channel at most once an hour, and once for a run that misses a further deadline."""
    if problem.follows_task and notification.version:
        refresh(context, notification)
    elif problem.event.kind == "deadline" and _is_further_deadline(context, notification, problem):
        sound(context, notification, "The run has missed another deadline")
    else:
        sound(context, notification, "Still failing" if context.now >= notification.shown_at + HOUR_S else "")


def _is_further_deadline(context: Context, notification: Notification, problem: Problem) -> bool:
    # When many runs miss their next deadline together, one reply stands for them all.
    if notification.nudge_version and context.now < notification.shown_at + TOGETHER_S:
        return False
    in_run = context.state.problems_in_run(run_key(problem.event)).values()
    return any(each is not problem and notification.id in each.notifications for each in in_run)


def current(context: Context, incident: Incident, receiver: str, *, shadow: bool = False) -> Notification | None:
    """The receiver's unresolved notification of an incident."""
    notifications = context.state.notifications
    for each in reversed(incident.notifications):
        notification = notifications[each]
        if notification.receiver == receiver and notification.shadow == shadow and notification.state != "resolved":
            return notification
    return None


def create(
    context: Context, incident: Incident, receiver: str, at: float, *, shadow: bool = False, reason: str = ""
) -> Notification:
    pager = receiver in context.rules.pagers
    overflow = _overflow(context, receiver, at) if pager and not shadow and incident.kind != "overflow" else None
    incident.notifications_made += 1
    notification = Notification(
        f"{incident.id}-{incident.notifications_made}", incident.id, receiver, pager, context.now, at, context.now
    )
    notification.shadow, notification.reason = shadow, reason
    if overflow:
        notification.folded_into = overflow.id
        overflow.failing += 1
        _count_overflow(context, overflow)
    incident.notifications += (notification.id,)
    context.state.add(notification)
    context.state.touch(incident)
    return notification


def _overflow(context: Context, receiver: str, at: float) -> Notification | None:
    """Counts a new page, and returns the overflow page that must stand in for it if there have been too many."""
    state, grouping = context.state, context.rules.grouping
    pager = state.pagers.get(receiver) or Pager(receiver)
    state.add(pager)
    overflow = state.notifications.get(pager.overflow)
    if overflow and overflow.state != "resolved" and abs(at - pager.overflow_at) <= grouping.storm_window:
        return overflow
    if sum(abs(at - paged_at) <= grouping.storm_window for paged_at in pager.paged_ats) < grouping.max_pages:
        pager.paged_ats = (*pager.paged_ats, at)[-grouping.max_pages :]
        return None
    incident_id = unused_id(context, "overflow", receiver, at)
    incident = Incident(incident_id, "overflow", "", "", context.now, state.last_problem_id)
    state.add(incident)
    overflow = create(context, incident, receiver, at)
    pager.overflow, pager.overflow_at = overflow.id, at
    return overflow


def _count_overflow(context: Context, overflow: Notification) -> None:
    incident = context.state.incidents[overflow.incident]
    incident.failing = overflow.failing
    incident.unacked = overflow.failing if overflow.state == "open" else 0
    if not overflow.failing:
        incident.closed_at = context.now
        context.wake(incident, context.now + context.rules.file.limits.history)
    context.state.touch(incident)
    context.state.touch(overflow)


def unused_id(context: Context, *parts: object) -> str:
    incident_id = derived_id(*parts)
    while incident_id in context.state.incidents:
        incident_id = derived_id(incident_id)
    return incident_id


def adopt_terms(context: Context, notification: Notification, route: Route) -> None:
    """Of the routes that lead to a notification, the most urgent terms hold."""
    for each in (notification, overflow_of(context, notification)):
        if each is None:
            continue
        if each.severity != route.severity:
            each.severity = worse(each.severity, route.severity)
            incident = context.state.incidents[each.incident]
            incident.severity = worse(incident.severity, each.severity)
            context.state.touch(incident)
        if route.repeat and not 0 < each.repeat_s <= route.repeat:
            each.repeat_s = route.repeat
            context.wake(each, context.now + route.repeat)


def acknowledge(context: Context, notification: Notification, author: str) -> None:
    notification.state, notification.acked_by = "acknowledged", author
    outdate(context, notification)
    if context.state.incidents[notification.incident].kind == "overflow":
        _count_overflow(context, notification)


def release(context: Context, notification: Notification) -> None:
    """One of the things that it covers has stopped failing."""
    notification.failing -= 1
    context.state.touch(notification)
    if notification.failing:
        refresh(context, notification)
    else:
        resolve(context, notification)


def resolve(context: Context, notification: Notification) -> None:
    notification.state, notification.resolved_at, notification.failing = "resolved", context.now, 0
    if notification.muted and notification.attempted and notification.pager:
        # Its trigger may have landed before the silence, and must not be left open.
        notification.muted, notification.sent_state = False, "open"
    if notification.sent_state:
        notification.parked = False
    outdate(context, notification)
    if overflow := overflow_of(context, notification):
        release(context, overflow)
        _count_overflow(context, overflow)


def remind(context: Context, notification: Notification) -> None:
    if notification.state == "resolved":
        return
    context.wake(notification, context.now + notification.repeat_s)
    if notification.state == "open" and any(
        not (problem.outcome or problem.silence) for problem in context.state.covered_by(notification)
    ):
        sound(context, notification, "Reminder: no one has acknowledged this")

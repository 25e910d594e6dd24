"""Puts a problem into a receiver's notification."""

from stallhorn.engine import outbox
from stallhorn.engine.context import Context
from stallhorn.engine.records import Notification, Problem
from stallhorn.engine.sharing import shared
from stallhorn.rules.schema import Route


def covering(context: Context, problem: Problem, receiver: str, *, shadow: bool = False) -> Notification | None:
    for each in problem.notifications:
        notification = context.state.notifications[each]
        if notification.receiver == receiver and notification.shadow == shadow and not notification.replaced_by:
            return notification
    return None


def cover(context: Context, problem: Problem, receiver: str, route: Route, at: float, reason: str = "") -> None:
    """Tell a receiver of a problem, or tell it again. `at` is the time by which pages are counted."""
    incident, repage_after = context.state.incidents[problem.incident], context.rules.grouping.repage_after
    notification = outbox.current(context, incident, receiver, shadow=route.shadow)
    if notification is None:
        notification = outbox.create(context, incident, receiver, at, shadow=route.shadow, reason=reason)
        if problem.event.task_id and not (notification.pager or route.shadow) and problem.event.kind != "success":
            context.ask("log", problem)
    elif notification.pager and not problem.follows_task and at >= notification.paged_at + repage_after:
        notification = _page_again(context, notification, at)
    if notification.id not in problem.notifications:
        problem.notifications = shared((*problem.notifications, notification.id))
        notification.failing += 1
        context.state.touch(problem)
        context.state.touch(notification)
    outbox.adopt_terms(context, notification, route)
    outbox.sound_for(context, notification, problem)
    stand_in = outbox.overflow_of(context, notification) or notification
    if stand_in.undelivered and stand_in.handed_to and not covering(context, problem, stand_in.handed_to):
        cover(context, problem, stand_in.handed_to, route, at, f"fallback for {receiver}")


def _page_again(context: Context, old: Notification, at: float) -> Notification:
    """A new page under a new key, since an acknowledgement does not last for ever."""
    state = context.state
    incident = state.incidents[old.incident]
    new = outbox.create(context, incident, old.receiver, at, shadow=old.shadow, reason="repage")
    new.severity, new.failing = old.severity, old.failing
    for problem in state.covered_by(old):
        if not problem.outcome:
            problem.notifications += (new.id,)
            state.touch(problem)
            if not old.shadow:
                set_acknowledged(context, problem, "")
    old.replaced_by = new.id
    outbox.sound(context, new)
    outbox.resolve(context, old)
    return new


def live_notifications(context: Context, problem: Problem) -> list[Notification]:
    notifications = context.state.notifications
    return [found for each in problem.notifications if (found := notifications[each]).state != "resolved"]


def refresh_all(context: Context, problem: Problem) -> None:
    """What its messages say of it has changed."""
    for notification in live_notifications(context, problem):
        outbox.refresh(context, notification)


def set_acknowledged(context: Context, problem: Problem, author: str) -> None:
    """With no author, the acknowledgement is taken back."""
    incident = context.state.incidents[problem.incident]
    incident.unacked += bool(problem.acked_by) - bool(author)
    problem.acked_by = author
    context.state.touch(problem)
    context.state.touch(incident)
    if not author:
        for notification in live_notifications(context, problem):
            if notification.state == "acknowledged" and not notification.pager:
                notification.state, notification.acked_by = "open", ""
                outbox.outdate(context, notification)


def share_acknowledgement(context: Context, problem: Problem) -> None:
    """A problem that only joins acknowledged notifications is acknowledged with them.

    If anyone at all is told anew it is not, so that one team cannot quiet another's.
    """
    told = [each for each in live_notifications(context, problem) if not each.shadow]
    acknowledged = [each for each in told if each.state == "acknowledged"]
    if acknowledged and not problem.acked_by:
        set_acknowledged(context, problem, acknowledged[0].acked_by if len(acknowledged) == len(told) else "")

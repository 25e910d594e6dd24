"""What the delivery loop reports back: confirmed, failed, or to be tried again."""

from stallhorn.engine import outbox
from stallhorn.engine.context import Context
from stallhorn.engine.coverage import cover, covering
from stallhorn.engine.findings import take_trouble
from stallhorn.engine.inputs import Attempted, Resend, Sent, Trouble, Undelivered
from stallhorn.engine.records import Notification, NotificationState
from stallhorn.engine.state import State
from stallhorn.rules.schema import Route

FIRST_UPDATE_GAP_S = 0.5
MAX_UPDATE_GAP_S = 30.0
_RECEIVER = "receiver "


def confirm(context: Context, sent: Sent) -> None:
    notification = context.state.notifications.get(sent.notification)
    if notification is None:
        return
    if (sent.version, sent.state) == (notification.sent_version, notification.sent_state):
        # If this was a frozen replica's send, it may have landed after one that is under way.
        if notification.is_pending:
            outbox.outdate(context, notification)
        return
    if sent.version <= notification.sent_version:
        # A replica that was frozen has sent an old version after a newer one.
        notification.sent_state = sent.state if sent.state != "resolved" else "open"
        outbox.outdate(context, notification)
        return
    is_first = notification.sent_state is None
    was_quiet = context.now > notification.last_sent_at + 2 * MAX_UPDATE_GAP_S
    notification.update_gap_s = min(
        FIRST_UPDATE_GAP_S if was_quiet else notification.update_gap_s * 2, MAX_UPDATE_GAP_S
    )
    notification.first_sent_at, notification.last_sent_at = notification.first_sent_at or context.now, context.now
    notification.sent_version, notification.sent_state = sent.version, sent.state
    notification.sent_alarms = max(notification.sent_alarms, sent.alarms)
    notification.receipt, notification.destination = sent.receipt, sent.destination
    notification.muted = notification.parked = False
    if sent.version >= notification.nudge_version:
        notification.nudge = ""
    if is_first:
        notification.sent_state = state_once_opened(context.state, notification, sent.state)
    if notification.sent_version == notification.version and notification.sent_state != notification.state:
        # It was acknowledged or over before it could be opened, and the receiver must hear that as well.
        outbox.outdate(context, notification)
    context.state.touch(notification)
    if notification.is_pending:
        context.outdated[notification.id] = notification
    if notification.undelivered:
        notification.undelivered = ""
        take_trouble(context, Trouble(f"resolve {notification.id}"))
    take_trouble(context, Trouble(_about(notification)))


def state_once_opened(state: State, notification: Notification, shown: NotificationState) -> NotificationState:
    """A first send leaves it open at the receiver, whatever it shows. Only a success in a chat needs no more."""
    return shown if not notification.pager and state.incidents[notification.incident].kind == "success" else "open"


def _about(notification: Notification) -> str:
    return _RECEIVER + notification.receiver


def failing_receivers(state: State) -> list[str]:
    """Those whose last word was a failure. One person's direct messages do not count."""
    troubles = state.problems_in_run(("", "", "")).values()
    abouts = (each.event.about or "" for each in troubles if not each.outcome)
    return [about.removeprefix(_RECEIVER) for about in abouts if about.startswith(_RECEIVER) and "/" not in about]


def note_attempt(context: Context, attempted: Attempted) -> None:
    if notification := context.state.notifications.get(attempted.notification):
        notification.attempted = True
        context.state.touch(notification)
        if notification.sent_state and notification.state == "resolved":
            # If this was a frozen replica's send, it may have landed after the resolve.
            notification.sent_state = "open"
            outbox.outdate(context, notification)


def give_up(context: Context, failure: Undelivered) -> None:
    for notification in filter(None, map(context.state.notifications.get, failure.notifications)):
        if not notification.is_pending:
            continue
        notification.undelivered = failure.cause
        context.state.touch(notification)
        if outbox.next_action(notification) == "resolve":
            notification.parked = failure.permanent
            text = f"Close {notification.id} in {notification.receiver} by hand: its problem is over, but the resolve"
            take_trouble(context, Trouble(f"resolve {notification.id}", f"{text} failed. {failure.cause}"))
            continue
        _hand_over(context, notification)
        # With no one to take over, attempts go on whatever the cause.
        notification.parked = failure.permanent and bool(notification.handed_to)
        instead = f"{notification.handed_to} is told instead" if notification.handed_to else "No one can take over"
        text = f"Cannot deliver to {notification.receiver}: {failure.cause.rstrip('.')}. {instead}."
        take_trouble(context, Trouble(_about(notification), f"{text} See `stallhorn undelivered`."))


def _hand_over(context: Context, notification: Notification) -> None:
    state = context.state
    siblings = state.notifications_of(state.incidents[notification.incident])
    failing_too = {each.receiver for each in siblings if each.undelivered}
    fallbacks = context.rules.fallbacks(notification.receiver)
    notification.handed_to = next((each for each in fallbacks if each not in failing_too), "")
    if not notification.handed_to:
        return
    route, reason = Route(severity=notification.severity), f"fallback for {notification.receiver}"
    problems = [each for each in state.covered_by(notification) if not covering(context, each, notification.handed_to)]
    # What was over before anyone heard of it is still told.
    over: list[Notification] = []
    for problem in problems:
        if not (problem.outcome and notification.sent_state):
            known = len(problem.notifications)
            cover(context, problem, notification.handed_to, route, context.now, reason)
            over += [state.notifications[each] for each in problem.notifications[known:] if problem.outcome]
    for each in over:
        outbox.release(context, each)


def resend(context: Context, asked: Resend) -> None:
    for notification in filter(None, map(context.state.notifications.get, asked.notifications)):
        if notification.undelivered:
            notification.parked = False
            context.note(
                context.state.incidents[notification.incident], f"Resent to {notification.receiver}", asked.author
            )
            outbox.outdate(context, notification)

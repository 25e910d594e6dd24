"""Acknowledging, resolving, dismissing and repairing."""

from stallhorn.engine import lifecycle, outbox
from stallhorn.engine.context import Context
from stallhorn.engine.coverage import live_notifications, set_acknowledged
from stallhorn.engine.inputs import Acted, Dismissed, RepairAdvanced, RepairAsked
from stallhorn.engine.records import Incident, Problem, Repair

MAX_REPAIR_ERRORS = 20


def act(context: Context, acted: Acted) -> None:
    state = context.state
    incident = state.incidents.get(acted.incident)
    notification = state.notifications.get(acted.notification)
    # A resolved notification has no say: PagerDuty reports our own resolves back to us.
    if incident is None or (acted.notification and (notification is None or notification.state == "resolved")):
        return
    covered = state.covered_by(notification) if notification else state.problems_of(incident)
    problems = [each for each in covered if not each.outcome and not (acted.action == "ack" and each.acked_by)]
    if not problems:
        return
    if notification:
        notification.acted_through = acted.through
    verb = "Acknowledged" if acted.action == "ack" else "Resolved"
    for each in {incident.id, *(problem.incident for problem in problems)}:
        context.note(state.incidents[each], f"{verb} through {acted.through}", acted.author)
    if acted.action == "ack":
        _acknowledge(context, problems, acted.author)
        incident.acked_at = incident.acked_at or context.now
    else:
        for problem in problems:
            lifecycle.close(context, problem, "resolved", acted.author)


def _acknowledge(context: Context, problems: list[Problem], author: str) -> None:
    state = context.state
    for problem in problems:
        set_acknowledged(context, problem, author)
        problem.held = ""
    touched = dict.fromkeys(each for problem in problems for each in live_notifications(context, problem))
    overflows = dict.fromkeys(filter(None, (outbox.overflow_of(context, each) for each in touched)))
    for notification in (*touched, *overflows):
        if notification.state == "open" and all(p.acked_by or p.outcome for p in state.covered_by(notification)):
            outbox.acknowledge(context, notification, author)
            incident = state.incidents[notification.incident]
            incident.acked_at = incident.acked_at or context.now


def dismiss(context: Context, dismissed: Dismissed) -> None:
    state = context.state
    for run in dismissed.runs:
        problems = [each for each in state.problems_in_run(run).values() if each.unrepaired]
        for problem in problems:
            problem.unrepaired = False
            state.touch(problem)
        for each in {problem.incident for problem in problems}:
            context.note(state.incidents[each], f"Dismissed {run[1]} {run[2]} unrepaired", dismissed.author)


def begin_repair(context: Context, asked: RepairAsked) -> None:
    state = context.state
    incident = state.incidents.get(asked.incident)
    under_way = any(each.incident == asked.incident and each.done < len(each.steps) for each in state.repairs.values())
    if incident is None or under_way or asked.id in state.repairs:
        return
    repair = Repair(asked.id, asked.incident, asked.author, tuple(asked.steps), tuple(asked.left_out), context.now)
    state.add(repair)
    context.wake(repair, context.now + context.rules.file.limits.history)
    context.note(incident, "Started a repair", asked.author)
    _refresh(context, incident)


def advance_repair(context: Context, advanced: RepairAdvanced) -> None:
    repair = context.state.repairs.get(advanced.id)
    if repair is None:
        return
    if advanced.done > repair.done:
        context.state.touch(repair)
        repair.done = advanced.done
        if advanced.error:
            repair.failed += 1
            repair.errors = (*repair.errors, advanced.error)[-MAX_REPAIR_ERRORS:]
        if incident := context.state.incidents.get(repair.incident):
            _refresh(context, incident)


def _refresh(context: Context, incident: Incident) -> None:
    for notification in context.state.notifications_of(incident):
        if notification.state != "resolved":
            outbox.refresh(context, notification)

"""Silences hold back notifications. They resolve nothing."""

from stallhorn.engine.context import Context
from stallhorn.engine.coverage import refresh_all
from stallhorn.engine.grouping import failed_tasks
from stallhorn.engine.inputs import Silenced, SilenceEnded
from stallhorn.engine.records import Problem, Silence
from stallhorn.rules.match import Match
from stallhorn.rules.matching import bits


def silence_for(context: Context, problem: Problem) -> Silence | None:
    """Of those that match, the one that lasts longest."""
    state = context.state
    if not state.silences:
        return None
    if context.silences is None:
        in_force = [each for each in state.silences.values() if each.ends_at > context.now]
        context.silences = in_force, context.rules.index([Match.model_validate(each.match) for each in in_force])
    in_force, index = context.silences
    matching = [in_force[number] for number in bits(index.matching(problem.event))]
    if not matching and problem.follows_task and in_force:
        # Whoever silences a task does not want its run's failure in its place.
        masks = [index.matching(each.event) for each in failed_tasks(context, problem.event)]
        matching = [in_force[number] for number in bits(masks[0])] if masks and all(masks) else []
    return max((each for each in matching if each.ends_at > context.now), key=lambda s: s.ends_at, default=None)


def hold(context: Context, problem: Problem, silence: Silence) -> None:
    problem.silence = silence.id
    context.state.touch(problem)
    context.wake(problem, silence.ends_at)


def begin(context: Context, asked: Silenced) -> None:
    state = context.state
    if asked.id in state.silences:
        return
    Match.model_validate(asked.match)
    silence = Silence(asked.id, asked.match, context.now, context.now + asked.duration_s, asked.author, asked.comment)
    state.add(silence)
    context.wake(silence, silence.ends_at)
    context.silences = None
    for problems in context.failing.by_dag.values():
        for problem in problems:
            if problem.incident and (found := silence_for(context, problem)):
                hold(context, problem, found)
                refresh_all(context, problem)
    _stop_queued(context)


def _stop_queued(context: Context) -> None:
    for notification in context.state.notifications.values():
        if not notification.is_pending:
            continue
        covered = context.state.covered_by(notification)
        if all(silence_for(context, each) for each in [each for each in covered if not each.outcome] or covered):
            notification.muted = notification.sent_state is None
            notification.sent_alarms, notification.nudge = notification.alarms, ""
            context.state.touch(notification)


def end(context: Context, asked: SilenceEnded) -> None:
    silence = context.state.silences.get(asked.id)
    if silence and silence.ends_at > context.now:
        silence.ends_at, silence.ended_by = context.now, asked.author
        context.state.touch(silence)
        context.wake(silence, context.now)
        for problem in context.state.problems.values():
            if problem.silence == silence.id and not problem.outcome:
                context.wake(problem, context.now)


def expire(context: Context, silence: Silence) -> None:
    context.silences = None
    forget_at = silence.ends_at + context.rules.file.limits.history
    if context.now >= forget_at:
        context.state.remove(silence)
    else:
        context.wake(silence, forget_at)

"""Retries, failures and deadlines as they arrive: new, repeated, further or already over."""

from msgspec.structs import replace

from stallhorn.engine import lifecycle, recovery, storms, streaks
from stallhorn.engine.announcing import announce
from stallhorn.engine.context import Context
from stallhorn.engine.coverage import refresh_all
from stallhorn.engine.memory import fill_in_owners, keep_successes, remember_run
from stallhorn.engine.order import attempt, compare
from stallhorn.engine.records import Problem, Run, dag_key, run_key
from stallhorn.engine.verdicts import own_verdict, superseding_run
from stallhorn.events.identity import instance, moment
from stallhorn.events.model import Event

MAX_RUN_FAILURES = 5
TIE_S = 1e-5


def report(context: Context, event: Event) -> None:
    state, at = context.state, moment(event)
    run = remember_run(context, run_key(event), event)
    fill_in_owners(context, event)
    _win_ties(context, run, event, at)
    _take_in(context, event, at)
    if event.kind != "failure":
        return
    if event.task_id:
        if retry := state.latest("retry", event):
            recovery.review(context, retry)
        if run.succeeded_at:
            recovery.doubt(context, run)
    elif at not in run.failed_ats:
        run.failed_ats = tuple(sorted((*run.failed_ats, at))[-MAX_RUN_FAILURES:])
        state.touch(run)
        recovery.review_run(context, run)


def _win_ties(context: Context, run: Run, event: Event, at: float) -> None:
    """Of a success and a failure of one subject at the very same time, the one that arrives later is the later."""
    if event.task_id:
        success = context.state.successes.get(run.key, {}).get(instance(event))
        if success and success.at == at:
            success.at -= TIE_S
            context.state.touch(success)
    elif event.kind == "failure" and run.succeeded_at == at:
        run.succeeded_at -= TIE_S
        context.state.touch(run)


def _is_further_attempt(context: Context, known: Problem, event: Event, at: float) -> bool:
    """For a task's event whose try number does not say."""
    if not event.task_id or event.kind == "deadline" or at < known.at:
        return False
    if (event.clear_number or 0) > (known.event.clear_number or 0):
        # Unless the run was cleared around it, and this reports the old failure again.
        return not (event.started_at and event.started_at.timestamp() <= known.at)
    between = context.state.latest("retry" if event.kind == "failure" else "failure", event)
    return event.try_number is None and between is not None and known.at < between.at <= at


def _take_in(context: Context, event: Event, at: float) -> None:
    known = context.state.latest(event.kind, event)
    if known is None:
        return _open(context, event)
    order = compare(attempt(event), at, attempt(known.event), known.at)
    order = order or _is_further_attempt(context, known, event, at)
    if order < 0:
        return None
    if not known.outcome:
        if order == 0 and not (known.is_repaired and at > known.at):
            return _hear_again(context, known, event)
        return _fail_again(context, known, event)
    # The same attempt is news only if it has succeeded in between, and a deadline is missed but once.
    if order > 0 or (known.is_repaired and at >= known.at and event.kind != "deadline"):
        known.unrepaired = False
        context.state.touch(known)
        _open(context, event)
    return None


def _open(context: Context, event: Event) -> None:
    problem = lifecycle.create(context, event)
    if verdict := own_verdict(context.state, problem):
        # A deadline that was missed is worth knowing of even so.
        if event.kind == "deadline":
            lifecycle.place(context, problem)
        lifecycle.close(context, problem, *verdict)
    elif later_run := superseding_run(context.state, problem):
        # Its run needs repair, but no longer at night.
        lifecycle.place(context, problem, with_pagers=event.kind == "deadline")
        lifecycle.close(context, problem, "superseded", later_run.key[2])
        recovery.note_superseded(context, later_run, [problem])
    else:
        keep_successes(context, problem)
        _count_failure(context, problem)
        lifecycle.start(context, problem)


def _count_failure(context: Context, problem: Problem) -> None:
    event = problem.event
    if event.kind == "failure" and streaks.note_failure(context, problem):
        for earlier in context.failing.of(dag_key(event)):
            if earlier.held and earlier.event.task_id == event.task_id:
                announce(context, earlier)


def _hear_again(context: Context, problem: Problem, event: Event) -> None:
    """A second report of one attempt pages no one, but may know what the first did not."""
    known = problem.event
    learned = {
        name: getattr(event, name)
        for name in event.__struct_fields__
        if getattr(known, name) is None and getattr(event, name) is not None
    }
    learned.pop("marked", None)
    if (event.clear_number or 0) > (known.clear_number or 0):
        # The run was cleared around it, and it is failed still.
        learned["clear_number"] = event.clear_number
    if known.marked and not event.marked and event.error:
        # An error shows that no person caused it after all.
        learned["marked"] = None
    at = max(problem.at, moment(event))
    if learned:
        lifecycle.replace_event(context, problem, replace(known, **learned))
    problem.at = at
    context.state.touch(problem)
    if problem.incident and learned.keys() - {"reason"}:
        refresh_all(context, problem)
        announce(context, problem)


def _fail_again(context: Context, problem: Problem, event: Event) -> None:
    incident = context.state.incidents.get(problem.incident)
    signature = lifecycle.signature_of(event)
    if incident and incident.storm and signature != problem.signature:
        # Another cause must not hide inside a storm.
        _open(context, event)
        lifecycle.close(context, problem, "replaced")
        return
    had_log = problem.log_tail
    lifecycle.replace_event(context, problem, event)
    problem.deferred_outcome, problem.log_tail = "", ""
    if incident and signature != problem.signature:
        context.open.change_signature(incident, problem, signature)
        context.state.touch(incident)
    storms.sight(context, problem)
    _count_failure(context, problem)
    if incident:
        announce(context, problem, failed_now=True)
    if had_log:
        context.ask("log", problem)
    recovery.review(context, problem)

"""What people are shown, in the API, on pages and in a terminal. Every string is plain text and none is trusted."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

IncidentState = Literal["open", "acknowledged", "resolved"]
StateFilter = Literal["open", "unacknowledged", "acknowledged", "resolved", "all"]
Severity = Literal["critical", "error", "warning", "info"]
DeliveryStatus = Literal["sent", "pending", "undelivered", "silenced", "shadow", "overflow"]


def when(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)


def when_if(moment: float) -> datetime | None:
    return when(moment) if moment else None


class IncidentSummary(Struct):
    """`failing` counts the problems that are still open, and `silenced` those of them that a silence holds."""

    id: str
    kind: str
    state: IncidentState
    severity: Severity
    title: str
    airflow: str
    dags: list[str]
    owners: list[str]
    storm: bool
    problem_count: int
    failing: int
    silenced: int
    receivers: list[str]
    opened_at: datetime
    acknowledged_at: datetime | None
    resolved_at: datetime | None
    log_url: str | None


class IncidentList(Struct):
    incidents: list[IncidentSummary]
    next: str | None
    total: int


class ProblemView(Struct):
    """One task instance, or one run, in trouble."""

    id: int
    kind: str
    airflow: str
    subject: str
    dag_id: str
    run_id: str
    task_id: str | None
    map_index: int | None
    attempt: str
    occurred_at: datetime
    cause: str
    failing: bool
    status: str
    log_url: str | None
    run_url: str | None


class NotificationView(Struct):
    """One receiver's view of an incident. `status` says in words what became of it."""

    id: str
    incident: str
    receiver: str
    pager: bool
    state: IncidentState
    delivery: DeliveryStatus
    status: str
    created_at: datetime
    first_sent_at: datetime | None


class TimelineEntry(Struct):
    at: datetime
    text: str
    author: str = ""


class SilenceView(Struct):
    id: str
    match: dict[str, Any]
    active: bool
    starts_at: datetime
    ends_at: datetime
    author: str
    comment: str
    ended_by: str


class SilenceList(Struct):
    silences: list[SilenceView]
    next: str | None
    total: int


class SilencePreview(Struct):
    """The open problems that a silence would hold, with the first few of them."""

    problem_count: int
    incident_count: int
    problems: list[ProblemView]


class RouteVerdict(Struct):
    route: str
    took: bool
    why_not: str


class Explanation(Struct):
    """Why someone was told of an event, or was not. `routes` goes by the present rules."""

    problem: ProblemView
    verdict: str
    owners: list[str]
    routes: list[RouteVerdict]
    routed_then_by: list[str]
    signature: str
    incident: str
    grouping: str
    held: str
    silence: SilenceView | None
    notifications: list[NotificationView]


class ExplanationList(Struct):
    """The latest first. With none, `note` says what that means."""

    explanations: list[Explanation]
    total: int
    note: str


class IncidentDetail(IncidentSummary):
    """`error`, `log_tail` and `explanation` are those of the problem in the title. `next` pages `problems`."""

    error: str
    log_tail: str
    runbook_url: str | None
    problems: list[ProblemView]
    next: str | None
    notifications: list[NotificationView]
    timeline: list[TimelineEntry]
    explanation: Explanation | None


class RepairCommand(Struct):
    """`run_ids` holds the first of its `run_count` runs. With no `command`, clear the run from the page at `url`."""

    command: str | None
    run_ids: list[str]
    run_count: int
    url: str | None


class UnrepairedDag(Struct):
    """`open_runs` of its `run_count` runs are in an open incident, and cannot be dismissed until that is resolved.

    `fixes` repair the oldest runs. Commands for `later_runs` more are given once those are repaired.
    """

    airflow: str
    dag_id: str
    run_count: int
    open_runs: int
    fixes: list[RepairCommand]
    later_runs: int


class UnrepairedList(Struct):
    dags: list[UnrepairedDag]
    next: str | None
    total: int


class UndeliveredView(Struct):
    id: str
    incident: str
    receiver: str
    title: str
    cause: str
    handed_to: str
    retrying: bool
    created_at: datetime


class UndeliveredList(Struct):
    notifications: list[UndeliveredView]
    next: str | None
    total: int

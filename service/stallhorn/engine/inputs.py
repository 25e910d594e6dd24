"""Everything that can happen to the engine. Each is an entry of the event log, and is safe to apply twice."""

from typing import Any, Literal

from msgspec import Struct

from stallhorn.engine.records import NotificationState, RepairStep, RunKey
from stallhorn.events.model import Event, FindingKind


class _Input(Struct, tag=True, omit_defaults=True):
    pass


class Events(_Input):
    """Events that `intake.complete` has seen."""

    events: list[Event]


class Acted(_Input):
    """With a `notification` it applies to that one's problems, and otherwise to all of the incident's."""

    action: Literal["ack", "resolve"]
    incident: str
    author: str
    through: str
    notification: str = ""


class Dismissed(_Input):
    """These runs leave the unrepaired list."""

    runs: list[RunKey]
    author: str


class Silenced(_Input):
    id: str
    match: dict[str, Any]
    duration_s: float
    author: str
    comment: str


class SilenceEnded(_Input):
    id: str
    author: str


class Sent(_Input):
    """A receiver confirmed this version of a notification."""

    notification: str
    version: int
    state: NotificationState
    alarms: int
    receipt: str = ""
    destination: str = ""


class Attempted(_Input):
    """A first send failed, and may have landed."""

    notification: str


class Undelivered(_Input):
    """A receiver has failed for good, or for too long."""

    notifications: list[str]
    cause: str
    permanent: bool


class Resend(_Input):
    notifications: list[str]
    author: str = ""


class Trouble(_Input):
    """One of Stallhorn's own troubles. With no `text` it is over."""

    about: str
    text: str = ""


class Findings(_Input):
    """All that is wrong of one kind in one Airflow right now. What is not listed is over."""

    airflow: str
    kind: FindingKind
    events: list[Event]


class DagFacts(Struct, array_like=True):
    dag_id: str
    owners: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


class DagsSeen(_Input):
    """Owners and tags from Airflow's API."""

    airflow: str
    dags: list[DagFacts]


class Removed(_Input):
    """A DAG, or one of its tasks, no longer exists."""

    airflow: str
    dag_id: str
    task_id: str | None = None


class LogFetched(_Input):
    problem: int
    try_number: int | None
    text: str


class RepairAsked(_Input):
    """Ignored if `id` is known, or while another repair of the incident is under way."""

    id: str
    incident: str
    author: str
    steps: list[RepairStep]
    left_out: list[str]


class RepairAdvanced(_Input):
    id: str
    done: int
    error: str = ""


class Bookmarked(_Input):
    name: str
    value: float


Input = (
    Events
    | Acted
    | Dismissed
    | Silenced
    | SilenceEnded
    | Sent
    | Attempted
    | Undelivered
    | Resend
    | Trouble
    | Findings
    | DagsSeen
    | Removed
    | LogFetched
    | RepairAsked
    | RepairAdvanced
    | Bookmarked
)


Wanted = Literal["owner", "failed_tasks", "log"]


class Question(Struct, frozen=True):
    """What the engine would like to know from Airflow's API. It never waits long for the answer.

    `owner` is answered with `DagsSeen`, `failed_tasks` with `Events`, and `log` with `LogFetched`.
    """

    wants: Wanted
    problem: int
    event: Event

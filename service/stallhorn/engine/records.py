"""Everything that the engine remembers.

Records are stored as arrays, so a field may only be added at the end and with a default. Times are Unix seconds.
"""

from typing import Any, Literal

from msgspec import Struct

from stallhorn.events.identity import Instance
from stallhorn.events.model import Event
from stallhorn.rules.schema import Severity

# Airflow, DAG.
DagKey = tuple[str, str]
# Airflow, DAG, run.
RunKey = tuple[str, str, str]

Outcome = Literal[
    "",  # Still failing.
    "repaired",  # Succeeded on a later try or a rerun.
    "marked",  # Someone marked it success.
    "superseded",  # A later run succeeded.
    "failed",  # A retrying task failed for good.
    "ended",  # A retrying task's run ended.
    "replaced",  # It failed again with another error, which is a new problem.
    "resolved",  # By a person.
    "expired",  # Nothing was heard for `close_after`.
    "removed",  # Its DAG or task is gone.
    "cleared",  # A finding or a trouble is over.
    "announced",  # A success that a route asked for.
]
NotificationState = Literal["open", "acknowledged", "resolved"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error", "critical")


def run_key(event: Event) -> RunKey:
    return event.airflow or "", event.dag_id, event.run_id


def dag_key(event: Event) -> DagKey:
    return event.airflow or "", event.dag_id


class Record(Struct, array_like=True, omit_defaults=True, gc=False, eq=False):
    pass


class Problem(Record, tag=1):
    """One task instance, or one run, in trouble."""

    id: int
    # The latest bad news, and when that occurred.
    event: Event
    at: float
    signature: str
    opened_at: float
    heard_at: float
    # Empty while it waits to be grouped, and if it was repaired before it was reported.
    incident: str = ""
    routes: tuple[str, ...] = ()
    notifications: tuple[str, ...] = ()
    wake_at: float = 0.0
    # A run's failure that only follows from its task's.
    follows_task: bool = False
    outcome: Outcome = ""
    closed_at: float = 0.0
    # The person, the later run or the try that closed it.
    closed_by: str = ""
    unrepaired: bool = False
    acked_by: str = ""
    # Why some receiver has not been told yet.
    held: str = ""
    silence: str = ""
    unsilenced_at: float = 0.0
    # How it will close once its task stops flapping.
    deferred_outcome: Outcome = ""
    log_tail: str = ""

    @property
    def is_repaired(self) -> bool:
        return (self.outcome or self.deferred_outcome) in ("repaired", "marked")


class Note(Struct, array_like=True, frozen=True):
    at: float
    text: str
    author: str = ""


class Incident(Record, tag=2):
    """Problems of one kind that people should handle as one."""

    id: str
    kind: str
    airflow: str
    signature: str
    opened_at: float
    # The id of its first problem, which orders incidents by age.
    rank: int
    failing: int = 0
    unacked: int = 0
    severity: Severity = "info"
    notifications: tuple[str, ...] = ()
    notifications_made: int = 0
    wake_at: float = 0.0
    storm: bool = False
    closed_at: float = 0.0
    acked_at: float = 0.0
    # What people did, and what else no other record shows.
    notes: tuple[Note, ...] = ()

    @property
    def state(self) -> NotificationState:
        return "resolved" if self.closed_at else "open" if self.unacked else "acknowledged"


class Notification(Record, tag=3):
    """One receiver's view of an incident. It is in the outbox while `sent_version` is behind `version`."""

    id: str
    incident: str
    receiver: str
    pager: bool
    created_at: float
    # When the failure that made it occurred, and when it last showed in the channel.
    paged_at: float
    shown_at: float
    severity: Severity = "info"
    failing: int = 0
    version: int = 0
    alarms: int = 0
    state: NotificationState = "open"
    # The overflow page that stands in for it.
    folded_into: str = ""
    sent_version: int = 0
    sent_alarms: int = 0
    sent_state: NotificationState | None = None
    first_sent_at: float = 0.0
    last_sent_at: float = 0.0
    update_gap_s: float = 0.0
    receipt: str = ""
    # A fingerprint of where it was opened, so that its resolve goes there too.
    destination: str = ""
    resolved_at: float = 0.0
    nudge: str = ""
    nudge_version: int = 0
    acked_by: str = ""
    acted_through: str = ""
    repeat_s: float = 0.0
    wake_at: float = 0.0
    # Why it exists, if not for a plain route: "escalation", "fallback for NAME", "repage".
    reason: str = ""
    replaced_by: str = ""
    shadow: bool = False
    # A silence caught it before it was first sent.
    muted: bool = False
    # An attempt has failed, so the receiver may have it all the same.
    attempted: bool = False
    # Why delivery failed, who took over, and whether attempts have stopped until someone asks for another.
    undelivered: str = ""
    handed_to: str = ""
    parked: bool = False

    @property
    def is_pending(self) -> bool:
        return self.sent_version < self.version and not (self.muted or self.parked or self.shadow or self.folded_into)


class Run(Record, tag=4):
    """What is known of a run, to judge events that arrive out of order."""

    key: RunKey
    run_type: str | None
    logical_date: float | None
    heard_at: float
    wake_at: float = 0.0
    succeeded_at: float = 0.0
    succeeded_clear: int | None = None
    marked: bool = False
    failed_ats: tuple[float, ...] = ()
    # The earlier problems that its success closed, and whether late news of its tasks has put that in doubt.
    superseded: tuple[int, ...] = ()
    in_doubt: bool = False


class TaskSuccess(Record, tag=5):
    run: RunKey
    instance: Instance
    at: float
    try_number: int | None = None
    marked: bool | None = None


class Dag(Record, tag=6):
    key: DagKey
    heard_at: float
    owners: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None
    succeeded_at: float = 0.0
    wake_at: float = 0.0


class Task(Record, tag=7):
    """A task's recent past, across runs. With no `task_id` it stands for the runs' own failures."""

    dag: DagKey
    task_id: str | None
    failed_at: float = 0.0
    # When it last opened incidents, and which.
    opened: tuple[tuple[float, str], ...] = ()
    wake_at: float = 0.0
    failed_runs: tuple[str, ...] = ()
    flapping: bool = False
    good_runs: tuple[str, ...] = ()


class Sighting(Record, tag=8):
    """Where an error signature was seen lately."""

    # Airflow, signature.
    key: tuple[str, str]
    seen_in: dict[str, float]
    heard_at: float = 0.0
    wake_at: float = 0.0
    storm_from: float = 0.0
    storm_until: float = 0.0


class Pager(Record, tag=9):
    receiver: str
    paged_ats: tuple[float, ...] = ()
    overflow: str = ""
    overflow_at: float = 0.0


class Silence(Record, tag=10):
    id: str
    # A `match` block as it was written.
    match: dict[str, Any]
    starts_at: float
    ends_at: float
    author: str
    comment: str
    ended_by: str = ""
    wake_at: float = 0.0


class RepairStep(Record):
    """Clears one run, or backfills a range of dates that have none."""

    airflow: str
    dag_id: str
    run_id: str = ""
    # Task id and map index. None at all means whatever failed in the run.
    tasks: tuple[tuple[str, int | None], ...] = ()
    backfill: tuple[float, float] | None = None


class Repair(Record, tag=11):
    id: str
    incident: str
    author: str
    steps: tuple[RepairStep, ...]
    # The DAGs that are not marked safe to run twice.
    left_out: tuple[str, ...]
    started_at: float
    # After a takeover the next step may be taken twice, which reruns nothing twice.
    done: int = 0
    # How many steps failed, and the latest of their errors.
    failed: int = 0
    errors: tuple[str, ...] = ()
    wake_at: float = 0.0


class Bookmark(Record, tag=12):
    """Where a worker had got to."""

    name: str
    value: float


StoredRecord = (
    Problem | Incident | Notification | Run | TaskSuccess | Dag | Task | Sighting | Pager | Silence | Repair | Bookmark
)
TimedRecord = Problem | Incident | Notification | Run | Dag | Task | Sighting | Silence | Repair

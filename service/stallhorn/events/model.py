"""The event: one thing that happened to a task or a run."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

MAX_NAME = 250
MAX_TEXT = 4000
MAX_LIST = 50

ReportedKind = Literal["retry", "failure", "deadline", "success"]
# What the watcher finds by asking Airflow, since no callback fires for it.
FindingKind = Literal["component_down", "unreachable", "import_error", "stuck", "overdue", "paused"]
Kind = Literal[ReportedKind, FindingKind, "trouble"]

REPORTED_KINDS: frozenset[str] = frozenset(get_args(ReportedKind))
URGENT_KINDS = frozenset({"failure", "deadline"})
FINDING_KINDS: frozenset[str] = frozenset(get_args(FindingKind))

Name = Annotated[str, Meta(max_length=MAX_NAME)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_LIST)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Index = Annotated[int, Meta(ge=-1, lt=2**31)]
Moment = Annotated[datetime, Meta(tz=True)]


class Error(Struct, omit_defaults=True, frozen=True, gc=False):
    """An exception. With `raise ... from`, `cause` is the root of the chain."""

    type: Name | None = None
    message: Text | None = None
    cause: "Error | None" = None


class Event(Struct, omit_defaults=True, gc=False):
    """With no `task_id` the event is about the run."""

    kind: Kind
    dag_id: Name
    run_id: Name
    airflow: Name | None = None
    task_id: Name | None = None
    map_index: Index | None = None
    region_id: Name | None = None
    region_index: Index | None = None
    deadline_id: Name | None = None
    try_number: Count | None = None
    max_tries: Count | None = None
    clear_number: Count | None = None
    run_type: Name | None = None
    logical_date: Moment | None = None
    started_at: Moment | None = None
    occurred_at: Moment | None = None
    deadline_at: Moment | None = None
    marked: bool | None = None
    owners: Names | None = None
    tags: Names | None = None
    error: Error | None = None
    reason: Text | None = None
    airflow_version: Name | None = None
    triggered_by: Name | None = None
    operator: Name | None = None
    pool: Name | None = None
    queue: Name | None = None
    waits_for: Name | None = None
    # What a finding or a trouble is about when that is not a DAG: a component, a file, a pool, a receiver.
    about: Name | None = None
    # An overdue DAG has no run for the dates from `logical_date` to this one.
    last_logical_date: Moment | None = None

"""One copy of a value that thousands of problems hold alike, which halves a storm's memory."""

from typing import Any, TypeVar

from stallhorn.engine.records import Problem

T = TypeVar("T")

_MAX_VALUES = 8192
_recent: dict[Any, Any] = {}


def shared(value: T) -> T:
    if len(_recent) > _MAX_VALUES:
        _recent.clear()
    return _recent.setdefault(value, value)  # type: ignore[no-any-return]


def share_parts(problem: Problem) -> None:
    event, share = problem.event, _recent.setdefault
    event.dag_id = shared(event.dag_id)
    for name in (
        "airflow",
        "run_id",
        "run_type",
        "task_id",
        "logical_date",
        "error",
        "owners",
        "tags",
        "airflow_version",
    ):
        if (value := getattr(event, name)) is not None:
            setattr(event, name, share(value, value))

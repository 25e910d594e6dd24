"""The Airflow that this code runs inside."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from types import FrameType
from typing import Any

log = logging.getLogger("airflow_provider_stallhorn")

_TEST_FUNCTIONS = {
    ("airflow.models.dag", "test"),
    ("airflow.sdk.definitions.dag", "test"),
    ("airflow.cli.commands.task_command", "task_test"),
}


def airflow_version() -> str:
    import airflow

    return str(airflow.__version__)


def is_airflow_2() -> bool:
    return airflow_version().startswith("2.")


def covers_every_dag() -> bool:
    return os.environ.get("STALLHORN_AUTOMATIC", "").lower() not in ("0", "false", "no", "off")


@contextmanager
def never_raising() -> Iterator[None]:
    """Alerting must not be what fails a task, a scheduler or a DAG's import."""
    try:
        yield
    except Exception:
        log.exception("Stallhorn's client failed; Airflow carries on without it")


def read(source: Any, path: str) -> Any:
    """Follows dotted attributes or keys, or gives None: what Airflow hands over varies by release and process."""
    try:
        for name in path.split("."):
            source = source[name] if isinstance(source, dict) else getattr(source, name)
    except Exception:
        return None
    return source.value if isinstance(source, Enum) else source


def is_local_test(run: Any) -> bool:
    """Whether this is `dag.test()` or `airflow tasks test`. Only some of their runs carry a mark that says so."""
    return (
        read(run, "triggered_by") == "test"
        or read(run, "triggering_user_name") == "dag_test"
        or not _TEST_FUNCTIONS.isdisjoint(_callers())
    )


def is_api_request() -> bool:
    """Whether a call to Airflow's UI or REST API led here, which means that a person set the state."""
    return any(module.startswith("airflow.api_fastapi.core_api.") for module, _ in _callers())


def mask(text: str) -> str:
    """Hides the secrets that Airflow hides in its own logs."""
    if is_airflow_2():
        from airflow.utils.log.secrets_masker import redact
    else:
        from airflow.sdk.log import redact  # type: ignore[no-redef, unused-ignore]
    return str(redact(text))


def _callers() -> Iterator[tuple[str, str]]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield str(frame.f_globals.get("__name__")), frame.f_code.co_name
        frame = frame.f_back

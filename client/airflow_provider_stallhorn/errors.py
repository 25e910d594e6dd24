"""An exception as an event's `error`."""

from __future__ import annotations

from typing import Any

from airflow_provider_stallhorn.host import mask, never_raising

MAX_TEXT = 4000
_GAP = "\n[…]\n"


def describe(error: BaseException | str | None) -> dict[str, Any] | None:
    """The scheduler gives a string where the task's own process gives an exception."""
    if error is None:
        return None
    described: dict[str, Any] = _summary(error)
    if isinstance(error, BaseException) and (root := _root_cause(error)) is not error:
        described["cause"] = _summary(root)
    return described


def shorten(text: str) -> str:
    """Keeps both ends: a driver names the fault first, and a traceback names it last."""
    if len(text) <= MAX_TEXT:
        return text
    half = (MAX_TEXT - len(_GAP)) // 2
    return text[:half] + _GAP + text[-half:]


def _summary(error: BaseException | str) -> dict[str, str]:
    summary = {} if isinstance(error, str) else {"type": type(error).__name__}
    # Text that cannot be masked stays behind. Masking comes first, since a cut could split a secret.
    with never_raising():
        summary["message"] = shorten(mask(str(error)))
    return summary


def _root_cause(error: BaseException) -> BaseException:
    seen = {id(error)}
    while error.__cause__ is not None and id(error.__cause__) not in seen:
        error = error.__cause__
        seen.add(id(error))
    return error

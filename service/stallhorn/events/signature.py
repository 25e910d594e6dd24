"""An error's signature: what its victims have in common. A wrong merge hides a page, so in doubt errors stay apart."""

from xxhash import xxh3_64_hexdigest

from stallhorn.events.error_text import WORKER_LOST, Reading, read
from stallhorn.events.model import Error, Event
from stallhorn.events.own_names import without_own_names

# Airflow stopped the task. Whatever it was doing just then is not the cause.
_STOPPED_BY_AIRFLOW = frozenset(
    {"AirflowTaskTimeout", "AirflowSensorTimeout", "TaskDeferralTimeout", "AirflowTaskTerminated"}
)
# These are often raised with no message at all.
_HOST_TROUBLE = frozenset({"TimeoutError", "ConnectTimeout", "ReadTimeout", "ConnectionResetError", "ConnectError"})


def signature(event: Event) -> str:
    """Sixteen hex digits, or "" when the error names no cause."""
    text = cause_text(event)
    return xxh3_64_hexdigest(text.encode(errors="replace")) if text else ""


def cause_text(event: Event) -> str:
    """What the signature is a hash of, with # for each part that varies."""
    error = event.error
    if error is None:
        return ""
    root = error
    while root.cause and (root.cause.type or root.cause.message):
        root = root.cause
    if _type(error) in _STOPPED_BY_AIRFLOW or _type(root) in _STOPPED_BY_AIRFLOW:
        return ""
    inner = _read(root, event)
    if inner is WORKER_LOST:
        return inner.text
    text = f"{_type(root)}: {inner.text}"
    if root is error or inner.hosts:
        return "" if inner.is_vague else text
    # The root does not say where it happened, and its wrapper may.
    outer = _read(error, event)
    host_is_enough = inner.is_about_whole_host or _type(root) in _HOST_TROUBLE
    if outer.hosts and (host_is_enough or not inner.is_vague):
        return f"{text} at {outer.hosts}"
    if not inner.is_vague:
        return text
    return f"{_type(error)}: {outer.text} from {text}" if outer.names_something and not outer.is_vague else ""


def _type(error: Error) -> str:
    return error.type.rpartition(".")[2] if error.type else ""


def _read(error: Error, event: Event) -> Reading:
    return read(without_own_names(error.message or "", event))

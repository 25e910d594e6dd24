"""One POST to one of Stallhorn's URLs."""

from __future__ import annotations

import json
import queue
import ssl
import threading
import urllib.request
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from airflow_provider_stallhorn import __version__

_MAX_ANSWER_BYTES = 65536


class Answer(NamedTuple):
    """With no `status`, nothing answered, and `text` says why."""

    status: int | None
    text: str
    retry_after_s: float = 0


def encode(events: list[dict[str, Any]], airflow: str | None) -> bytes:
    present = [{k: v for k, v in {**event, "airflow": airflow}.items() if v is not None} for event in events]
    return json.dumps(present, ensure_ascii=False, default=_as_text).encode(errors="replace")


def post(url: str, token: str, body: bytes, timeout_s: float) -> Answer:
    # A socket's timeout bounds neither a DNS lookup nor an answer that trickles in, so the wait is on a thread.
    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
    threading.Thread(target=lambda: answers.put(_post(url, token, body, timeout_s)), daemon=True).start()
    try:
        return answers.get(timeout=timeout_s)
    except queue.Empty:
        return Answer(None, f"no answer in {timeout_s:.1f} s")


def _post(url: str, token: str, body: bytes, timeout_s: float) -> Answer:
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "User-Agent": f"airflow-provider-stallhorn/{__version__}",
    }
    try:
        request = urllib.request.Request(f"{url}/v1/events", body, headers)
        with _opener(request.type).open(request, timeout=timeout_s) as response:
            retry_after = response.headers.get("Retry-After", "")
            text = response.read(_MAX_ANSWER_BYTES).decode(errors="replace").replace(token, "***")
            return Answer(response.status, text, int(retry_after) if retry_after.isdecimal() else 0)
    except Exception as error:
        return Answer(None, str(getattr(error, "reason", error)))


@cache
def _opener(scheme: str) -> urllib.request.OpenerDirector:
    """Has no redirect handler, so the token goes only where the settings say."""
    opener = urllib.request.OpenerDirector()
    # Only the environment: asking macOS for its proxies crashes a forked process.
    opener.add_handler(urllib.request.ProxyHandler(urllib.request.getproxies_environment()))
    opener.add_handler(urllib.request.HTTPHandler())
    if scheme == "https":
        # Loading the trusted certificates takes longer than a request, so it is done once.
        opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
    return opener


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)

"""One POST to one of Stallhorn's URLs."""

from __future__ import annotations

import json
import queue
import ssl
import threading
import urllib.error
import urllib.request
from datetime import datetime
from functools import cache
from http.client import HTTPResponse
from pathlib import Path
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
        opener.add_handler(_HTTPSHandler())
    return opener


class _HTTPSHandler(urllib.request.HTTPSHandler):
    """Trusts what Python trusts by default: a bundle of certificates, and a folder of them.

    Reading the bundle takes several times as long as a request, and each task is a new process. From the folder
    OpenSSL reads only the one that it needs, so where the bundle is the folder's own, the folder is tried alone first.
    """

    def __init__(self) -> None:
        bundle, folder, *_ = ssl.get_default_verify_paths()
        self._lacks_bundle = bool(bundle and folder and Path(bundle).resolve().parent == Path(folder).resolve())
        self._trust = ssl.create_default_context(capath=folder if self._lacks_bundle else None)
        super().__init__(context=self._trust)

    def https_open(self, request: urllib.request.Request) -> HTTPResponse:
        try:
            return super().https_open(request)
        except urllib.error.URLError as error:
            if not (self._lacks_bundle and isinstance(error.reason, ssl.SSLCertVerificationError)):
                raise
        self._trust.load_default_certs()
        self._lacks_bundle = False
        return super().https_open(request)


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)

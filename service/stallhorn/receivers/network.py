"""Connections, and their failures in words that hold no URL, since a URL may be a secret."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import aiohttp

from stallhorn.receivers.base import DeliveryError

TIMEOUT_S = 10.0
# Under the four minutes after which some NAT gateways forget a connection without saying so.
KEEPALIVE_S = 200.0
MAX_RETRY_AFTER_S = 3600.0

_contexts: WeakValueDictionary[tuple[object, ...], ssl.SSLContext] = WeakValueDictionary()


def tls_context(ca_file: str | None = None) -> ssl.SSLContext:
    """Shared between receivers, since loading the system's roots takes a megabyte and tens of milliseconds."""
    try:
        key = (Path(ca_file).read_bytes() if ca_file else os.environ.get("SSL_CERT_FILE"),)
        return _contexts.get(key) or _contexts.setdefault(key, ssl.create_default_context(cafile=ca_file))
    except ssl.SSLError:
        raise ValueError(f"ca_file {ca_file} holds no PEM certificate") from None
    except OSError as error:
        raise ValueError(f"cannot read ca_file {ca_file}: {error.strerror}") from None


def http_session(url: str, ca_file: str | None = None) -> aiohttp.ClientSession:
    secure = url.startswith("https:")
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls_context(ca_file) if secure else True, keepalive_timeout=KEEPALIVE_S),
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=proxy_for(url),
    )


def proxy_for(url: str) -> str | None:
    # Settled once: aiohttp's `trust_env` would look it up in a thread on every request, and read ~/.netrc too.
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    return None if proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)


async def post_json(
    session: aiohttp.ClientSession, service: str, url: str, body: bytes, headers: Mapping[str, str] | None = None
) -> tuple[int, Mapping[str, str], str]:
    """The reply's status, its headers and the start of its body."""
    try:
        async with session.post(
            url, data=body, headers={"Content-Type": "application/json", **(headers or {})}, allow_redirects=False
        ) as reply:
            return reply.status, reply.headers, (await reply.content.read(200)).decode(errors="replace")
    except (aiohttp.ClientError, OSError) as error:
        raise network_failure(service, error) from None


async def check_connection(service: str, url: str, context: ssl.SSLContext | None) -> str:
    """Connect and hang up, which is all that can be tried of an endpoint that notifies on every request."""
    if proxy_for(url):
        return f"{service} is reached through a proxy, so nothing was tried"
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    try:
        async with asyncio.timeout(TIMEOUT_S):
            _, writer = await asyncio.open_connection(
                parts.hostname, parts.port or (443 if secure else 80), ssl=context if secure else None
            )
    except OSError as error:
        raise network_failure(service, error) from None
    writer.transport.abort()
    return f"{service} takes connections{' and its certificate is trusted' if secure else ''}"


def network_failure(service: str, error: BaseException) -> DeliveryError:
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and len(chain) < 10:
        chain.append(earlier)
    for link in chain:
        if isinstance(link, ssl.SSLCertVerificationError):
            why = getattr(link, "verify_message", "verification failed")
            return DeliveryError(f"the certificate of {service} is not trusted ({why}): set ca_file or SSL_CERT_FILE")
    if any(isinstance(link, socket.gaierror) for link in chain):
        return DeliveryError(f"the host name of {service} does not resolve")
    if any(isinstance(link, ConnectionRefusedError) for link in chain):
        return DeliveryError(f"{service} refused the connection")
    if any(isinstance(link, TimeoutError) for link in chain):
        return DeliveryError(f"{service} did not answer within {TIMEOUT_S:g} s", may_have_landed=True)
    if isinstance(error, aiohttp.InvalidURL):
        return DeliveryError(f"the URL of {service} is not valid", permanent=True)
    if isinstance(error, aiohttp.ClientConnectorError):
        return DeliveryError(f"cannot connect to {service} ({type(error.os_error).__name__})")
    return DeliveryError(f"the connection to {service} broke ({type(error).__name__})", may_have_landed=True)


def http_failure(service: str, status: int, headers: Mapping[str, str], detail: str = "") -> DeliveryError:
    return DeliveryError(
        f"{service} answered {status}{': ' if detail else ''}{detail}",
        permanent=400 <= status < 500 and status not in (408, 425, 429),
        retry_after_s=retry_after_s(headers),
        may_have_landed=status >= 500 or status < 300,
    )


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    value = headers.get("Retry-After", "").strip()
    try:
        seconds = float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None
    return min(max(seconds, 0.0), MAX_RETRY_AFTER_S)

"""Refuses forms that another site has made a browser send.

A form must repeat a random cookie. A neighbouring host or port can set cookies too, so the browser's own word on where
the form came from is checked as well.
"""

import hmac
import re
import secrets

from aiohttp import web

COOKIE = "stallhorn_csrf"
FIELD = "csrf"
_SHAPE = re.compile(r"[0-9a-f]{32}")


def token_of(request: web.Request) -> str:
    """A new one if the browser has none."""
    token = request.cookies.get(COOKIE, "")
    return token if _SHAPE.fullmatch(token) else secrets.token_hex(16)


def is_genuine(request: web.Request, repeated: str, public_url: str) -> bool:
    return hmac.compare_digest(repeated.encode(), token_of(request).encode()) and _is_from_here(request, public_url)


def _is_from_here(request: web.Request, public_url: str) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site in ("same-origin", "none")
    # Over plain HTTP, browsers send only this.
    origin = request.headers.get("Origin")
    return origin is None or origin.partition("://")[2] == request.host or f"{public_url}/".startswith(f"{origin}/")

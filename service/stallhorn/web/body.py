"""A request's body, within a limit."""

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

# For a request that has yet to prove who sent it.
MAX_HOOK_BYTES = 512 << 10
CUT_SHORT = "the body is cut short, or does not match its Content-Encoding"


async def read_body(request: web.Request, max_bytes: int = MAX_HOOK_BYTES) -> bytes:
    """Raises `web.HTTPRequestEntityTooLarge` or `web.HTTPBadRequest`."""
    try:
        return await request.clone(client_max_size=max_bytes).read()
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise web.HTTPBadRequest(text=CUT_SHORT) from None

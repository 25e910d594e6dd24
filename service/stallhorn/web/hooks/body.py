"""The raw body of a request that has yet to prove who sent it."""

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

MAX_BYTES = 512 << 10


async def raw_body(request: web.Request) -> bytes:
    try:
        return await request.clone(client_max_size=MAX_BYTES).read()
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise web.HTTPBadRequest(text="the body is cut short, or does not match its Content-Encoding") from None

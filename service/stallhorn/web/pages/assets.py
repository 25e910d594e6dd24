"""The style sheet, the script and the icon."""

from functools import cache
from hashlib import blake2s
from importlib.resources import files

from aiohttp import web

routes = web.RouteTableDef()

_TYPES = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}


@cache
def _content(name: str) -> bytes:
    return files("stallhorn.web.pages").joinpath("static", name).read_bytes()


@cache
def address_of(name: str) -> str:
    """It changes with the content, so browsers may keep the file for good."""
    return f"static/{name}?v={blake2s(_content(name), digest_size=6).hexdigest()}"


@routes.get("/static/{name}")
async def asset(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _TYPES:
        raise web.HTTPNotFound
    # During an upgrade, an old replica may be asked for the new file.
    is_asked_for = request.path_qs == f"/{address_of(name)}"
    headers = {
        "Cache-Control": "max-age=31536000, immutable" if is_asked_for else "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return web.Response(body=_content(name), content_type=_TYPES[name], charset="utf-8", headers=headers)

"""One request for a page, and the ways to answer it.

Every address that is handed out is relative, so the pages work under any path prefix that a proxy takes off.
"""

from urllib.parse import urlencode

from aiohttp import web

from stallhorn.web.context import SERVICE
from stallhorn.web.pages import forgery
from stallhorn.web.pages.sessions import Visitor, visitor_of

# Rows on one page of a list.
ROWS = 50
_COOKIE_LASTS_S = 400 * 86400
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Visit:
    def __init__(self, request: web.Request) -> None:
        self.request = request
        self.service = request.app[SERVICE]
        found = visitor_of(request)
        self.is_signed_in = found is not None
        self.visitor = found or Visitor("", "")
        self.csrf = forgery.token_of(request)
        self.form: dict[str, str] = {}
        self.root = "../" * (request.rel_url.raw_path.count("/") - 1) or "./"

    def asked(self, name: str, default: str = "") -> str:
        return self.request.query.get(name, default).strip().encode(errors="replace").decode()

    def url(self, path: str = "", /, **query: str | None) -> str:
        given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
        return f"{self.root}{path}{given and f'?{given}'}"

    def here(self, **changed: str | None) -> str:
        """This page, with some of its query changed."""
        return self.url(self.request.rel_url.raw_path[1:], **{**self.request.query, "done": None, **changed})

    @property
    def public_url(self) -> str:
        return self.service.rules.file.public_url or ""

    @property
    def is_https(self) -> bool:
        headers = self.request.headers
        signs = (self.public_url, headers.get("Origin", ""), headers.get("X-Forwarded-Proto", ""))
        return any(each.startswith("https") for each in signs)

    @property
    def version(self) -> str:
        """Changes when a page may have: with a commit, the rules, Redis's health, or the minute."""
        service = self.service
        health = f"{bool(service.rules_error):d}{bool(service.not_ready_because):d}"
        return f"{service.journal.head}.{id(service.rules):x}.{health}.{int(service.now() // 60)}"

    def render(self, template: str, status: int = 200, **values: object) -> web.Response:
        # Templates take memory that a service whose pages no one opens can do without.
        from stallhorn.web.pages.rendering import render

        body = render(template, self, values).encode(errors="replace")
        response = web.Response(body=body, status=status, content_type="text/html", charset="utf-8", headers=_HEADERS)
        if self.csrf != self.request.cookies.get(forgery.COOKIE):
            self.set_cookie(response, forgery.COOKIE, self.csrf, _COOKIE_LASTS_S, "/")
        return response

    def refuse(self, status: int, heading: str, cause: str) -> web.Response:
        return self.render("refusal.html", status, heading=heading, cause=cause)

    def redirect(self, path: str = "", /, **query: str | None) -> web.Response:
        return web.Response(status=303, headers=_HEADERS | {"Location": self.url(path, **query)})

    def set_cookie(self, response: web.Response, name: str, value: str, lasts_s: int, path: str) -> None:
        # Lax, since a Strict cookie is withheld from someone who follows a link in Slack or PagerDuty.
        response.set_cookie(
            name, value, max_age=lasts_s, path=path, httponly=True, samesite="Lax", secure=self.is_https or None
        )

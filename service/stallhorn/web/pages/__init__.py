"""The web page for on-call: plain forms and links, rendered on the server."""

from aiohttp import web

from stallhorn.web.pages import assets, incidents, leftovers, noise, repair, rules, sign_in, silences


def add_to(app: web.Application) -> None:
    for part in (assets, sign_in, incidents, repair, silences, leftovers, noise, rules):
        app.add_routes(part.routes)

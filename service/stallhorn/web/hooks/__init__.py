"""What comes back from Slack and PagerDuty. A signature or an app's own socket stands in for a token."""

from aiohttp import web

from stallhorn.web.context import SERVICE
from stallhorn.web.hooks import pagerduty, slack_http
from stallhorn.web.hooks.slack_presses import Presses
from stallhorn.web.hooks.slack_sockets import Sockets


def add_to(app: web.Application) -> None:
    presses = Presses(app[SERVICE])
    app.router.add_post("/hooks/slack", slack_http.SlackHook(app[SERVICE], presses).post)
    app.router.add_post("/hooks/pagerduty", pagerduty.post)
    app.cleanup_ctx.extend((presses.running, Sockets(app[SERVICE], presses).running))

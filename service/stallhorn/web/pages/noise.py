"""The plots of the noise."""

from aiohttp import web

from stallhorn.actions.noise import WAIT_BOUNDS_S, measure_noise
from stallhorn.web.pages.routing import Routes
from stallhorn.web.pages.visit import Visit

routes = Routes()


@routes.on("GET", "/noise")
async def noise(visit: Visit) -> web.Response:
    service = visit.service
    measured = measure_noise(service.state, service.rules, service.now())
    return visit.render("noise.html", noise=measured, bounds_s=WAIT_BOUNDS_S)

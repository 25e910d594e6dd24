"""The three endpoints that need no token. None shows a DAG's name or an error's text."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stallhorn.store.errors import StoreFullError
from stallhorn.web.context import SERVICE, json_response, refusal

routes = web.RouteTableDef()


@routes.get("/healthz")
async def healthz(_: web.Request) -> web.Response:
    return json_response({"status": "ok"})


@routes.get("/readyz")
async def readyz(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    if trouble := service.connection.trouble:
        # The trouble's own text names Redis's address, and is in the log.
        return refusal(503, "Redis is full" if isinstance(trouble, StoreFullError) else "Redis cannot store events")
    return refusal(503, service.not_ready_because) if service.not_ready_because else json_response({"status": "ready"})


@routes.get("/metrics")
async def metrics(_: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

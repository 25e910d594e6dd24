from aiohttp import web


def add_to(app: web.Application) -> None:
    pass

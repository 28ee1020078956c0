"""The operator's HTTP endpoints."""

from aiohttp import web

from elbowroom.kube import endpoints
from elbowroom.kube.cache import Caches
from elbowroom.operator.client_auth import Authorizer
from elbowroom.operator.scheduler_calls import ExtenderHandler


def extender(handler: ExtenderHandler, authorize: Authorizer) -> web.Application:
    async def handle(request: web.Request) -> web.Response:
        authorize(request)
        return await handler.handle(request)

    # A scheduler that is not `nodeCacheCapable` sends every Node in each call.
    app = web.Application(client_max_size=256 * 2**20)
    app.router.add_post("/scheduler/{verb:filter|prioritize}", handle)
    return app


def application(caches: Caches, handler: ExtenderHandler, authorize: Authorizer) -> web.Application:
    def unready() -> str | None:
        return f"loading {', '.join(caches.loading)}" if caches.loading else None

    app = extender(handler, authorize)
    app.add_routes(endpoints.routes(unready))
    return app

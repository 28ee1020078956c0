"""The operator's HTTP endpoints."""

from aiohttp import web

from elbowroom.kube import endpoints, meta
from elbowroom.kube.cache import Caches
from elbowroom.operator.bodies import bad_request_unless, json_response
from elbowroom.operator.client_auth import Authorizer
from elbowroom.operator.scheduler_calls import ExtenderHandler
from elbowroom.storage.part import StoragePart
from elbowroom.storage.scheduler import webhook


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


def webhook_application(storage: StoragePart) -> web.Application:
    """Return the admission webhook. Standbys answer too, from their own caches."""

    async def mutate(request: web.Request) -> web.Response:
        with bad_request_unless("an AdmissionReview"):
            review = meta.decode(await request.read(), webhook.AdmissionReview)
        return json_response(webhook.respond(storage.listers, review))

    app = web.Application(client_max_size=8 * 2**20)
    app.add_routes([web.post("/webhook/pods", mutate)])
    return app

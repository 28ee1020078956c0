"""The admission webhook's HTTPS endpoint. Standbys answer too, from their own caches."""

from aiohttp import web

from elbowroom.kube import meta
from elbowroom.operator.bodies import bad_request_unless, json_response
from elbowroom.storage.part import StoragePart
from elbowroom.storage.scheduler import webhook


def application(storage: StoragePart) -> web.Application:
    async def mutate(request: web.Request) -> web.Response:
        with bad_request_unless("an AdmissionReview"):
            review = meta.decode(await request.read(), webhook.AdmissionReview)
        return json_response(webhook.respond(storage.listers, review))

    app = web.Application(client_max_size=8 * 2**20)
    app.add_routes([web.post("/webhook/pods", mutate)])
    return app

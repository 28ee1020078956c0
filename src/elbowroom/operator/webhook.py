"""The admission webhook's HTTPS endpoint. Standbys answer too, from their own caches."""

from aiohttp import web

from elbowroom.kube import meta
from elbowroom.operator.bodies import bad_request_unless
from elbowroom.operator.scheduler_calls import json_response
from elbowroom.storage.part import StoragePart
from elbowroom.storage.scheduler import webhook


def application(disks: StoragePart) -> web.Application:
    async def mark(request: web.Request) -> web.Response:
        with bad_request_unless("an AdmissionReview"):
            review = meta.decode(await request.read(), webhook.AdmissionReview)
        return json_response(webhook.respond(disks.listers, review))

    app = web.Application(client_max_size=8 * 2**20)
    app.add_routes([web.post("/webhook/pods", mark)])
    return app

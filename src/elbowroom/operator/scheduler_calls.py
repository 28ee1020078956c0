"""Answers the scheduler's extender calls. A standby forwards them to the leader.

Only the leader tracks disk capacity and reservations.
"""

from collections.abc import Callable

import aiohttp
import structlog
from aiohttp import web

from elbowroom.kube import meta
from elbowroom.operator.bodies import bad_request_unless, json_response
from elbowroom.operator.tls import ReloadingTlsContext
from elbowroom.storage.part import StoragePart
from elbowroom.storage.scheduler.extender import ExtenderArgs, filter_reply

_FORWARDED = "X-Elbowroom-Forwarded"
# Well inside the scheduler's own five seconds.
_FORWARD_TIMEOUT = aiohttp.ClientTimeout(total=2)

log = structlog.get_logger()


class ExtenderHandler:
    def __init__(
        self,
        storage: StoragePart | None,
        leader_url: Callable[[], str | None],
        session: aiohttp.ClientSession,
        identity: ReloadingTlsContext | None,
        leader_name: str,
    ) -> None:
        self._storage, self._session, self._identity = storage, session, identity
        self._leader_url, self._leader_name = leader_url, leader_name

    async def handle(self, request: web.Request) -> web.Response:
        filtering = request.match_info["verb"] == "filter"
        with bad_request_unless("an extender call"):
            body = await request.read()
            call = meta.decode(body, ExtenderArgs)
            # Whole Nodes are decoded here, so that a bad one gets a 400 too.
            _ = call.names
        if extender := self._storage and self._storage.extender:
            return json_response(extender.filter(call) if filtering else extender.prioritize(call))
        needs_leader = self._storage and call.pod.spec.volumes
        if needs_leader and (reply := await self._forward(request, body)):
            return reply
        # Pass every node. The provisioner still checks capacity before it creates a volume.
        return json_response(filter_reply(call, {}) if filtering else [])

    async def _forward(self, request: web.Request, body: bytes) -> web.Response | None:
        leader = self._leader_url()
        if leader is None or _FORWARDED in request.headers:
            return None
        try:
            async with self._session.post(
                leader + request.path,
                data=body,
                headers={_FORWARDED: "true"},
                timeout=_FORWARD_TIMEOUT,
                raise_for_status=True,
                allow_redirects=False,
                ssl=self._identity.current() if self._identity else True,
                server_hostname=self._leader_name if leader.startswith("https:") else None,
            ) as reply:
                return web.Response(body=await reply.read(), content_type="application/json")
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "no answer in time"
            log.warning("cannot reach the leader", url=leader, error=cause)
            return None

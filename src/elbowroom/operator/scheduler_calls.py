"""The scheduler extender's routes. Only the leader has the ledger, so a standby forwards."""

from collections.abc import Callable

import aiohttp
import msgspec
import structlog
from aiohttp import web

from elbowroom.kube import meta
from elbowroom.operator.bodies import bad_request_unless
from elbowroom.operator.tls import ReloadingTlsContext
from elbowroom.storage.part import StoragePart
from elbowroom.storage.scheduler.extender import ExtenderArgs, filter_reply, prioritize_reply

_FORWARDED = "X-Elbowroom-Forwarded"
# Well inside the scheduler's own five seconds.
_FORWARD_TIMEOUT = aiohttp.ClientTimeout(total=2)

log = structlog.get_logger()


def json_response(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")


class SchedulerCalls:
    def __init__(
        self,
        disks: StoragePart | None,
        leader_url: Callable[[], str | None],
        session: aiohttp.ClientSession,
        identity: ReloadingTlsContext | None,
        leader_name: str,
    ) -> None:
        self._identity = identity
        self._leader_name = leader_name
        self._disks = disks
        self._leader_url = leader_url
        self._session = session

    async def handle(self, request: web.Request) -> web.Response:
        filtering = request.match_info["verb"] == "filter"
        with bad_request_unless("an extender call"):
            body = await request.read()
            call = meta.decode(body, ExtenderArgs)
            names = call.names
        if extender := self._disks and self._disks.extender:
            return json_response(extender.filter(call) if filtering else extender.prioritize(call))
        if self._disks and call.pod.spec.volumes and (reply := await self._forward(request, body)):
            return reply
        # No opinion. The provisioner still keeps a node from being overbooked.
        return json_response(filter_reply(call, {}) if filtering else prioritize_reply(names))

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
            log.warning(
                "cannot reach the leader", url=leader, error=str(error) or "no answer in time"
            )
            return None

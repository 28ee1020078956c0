"""Events for people to read. They are best effort: never state, and never a reason to wait."""

import asyncio
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import structlog

from elbowroom.kube import errors, meta
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.cluster import EVENTS
from elbowroom.kube.resource import Resource

_BURST = 25
_QUIET_SECONDS = 300
_MAX_MESSAGE_BYTES = 1024
_MAX_REMEMBERED = 10_000
_ATTEMPTS = 3

log = structlog.get_logger()


@dataclass(slots=True)
class _History:
    allowance: float
    updated: float
    sent: dict[tuple[str, str], float] = field(default_factory=dict)

    def admit(self, reason: str, message: str, now: float) -> bool:
        self.allowance = min(_BURST, self.allowance + (now - self.updated) / _QUIET_SECONDS)
        self.updated = now
        self.sent = {said: at for said, at in self.sent.items() if now - at < _QUIET_SECONDS}
        if (reason, message) in self.sent or self.allowance < 1:
            return False
        self.allowance -= 1
        self.sent[reason, message] = now
        return True


class Recorder:
    """Drops a repeat for five minutes. An object gets 25 Events, then one every five minutes."""

    def __init__(
        self, client: Client, component: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client = client
        self._component = component
        self._clock = clock
        self._histories: OrderedDict[str, _History] = OrderedDict()
        self._unsent: asyncio.Queue[Json] = asyncio.Queue(_MAX_REMEMBERED)

    def normal(self, resource: Resource[Any], subject: Object, reason: str, message: str) -> None:
        self._record("Normal", resource, subject, reason, message)

    def warning(self, resource: Resource[Any], subject: Object, reason: str, message: str) -> None:
        self._record("Warning", resource, subject, reason, message)

    async def run(self) -> None:
        while True:
            await self._send(await self._unsent.get())

    def _record(
        self, type: str, resource: Resource[Any], subject: Object, reason: str, message: str
    ) -> None:
        message = message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
        now = self._clock()
        history = self._histories.setdefault(subject.uid, _History(_BURST, now))
        self._histories.move_to_end(subject.uid)
        if len(self._histories) > _MAX_REMEMBERED:
            self._histories.popitem(last=False)
        if self._unsent.full() or not history.admit(reason, message, now):
            return
        when = meta.timestamp(meta.utc_now())
        namespace = subject.metadata.namespace
        name = f"{subject.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"
        self._unsent.put_nowait(
            {
                "metadata": {"name": name, "namespace": namespace or "default"},
                "involvedObject": {
                    "apiVersion": resource.api_version,
                    "kind": resource.kind,
                    "namespace": namespace,
                    "name": subject.name,
                    "uid": subject.uid,
                },
                "type": type,
                "reason": reason,
                "message": message,
                "source": {"component": self._component},
                "reportingComponent": self._component,
                "firstTimestamp": when,
                "lastTimestamp": when,
                "count": 1,
            }
        )

    async def _send(self, event: Json) -> None:
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(attempt)
            try:
                await self._client.create(EVENTS, event)
            except (errors.Conflict, errors.NotLeader):
                pass
            except errors.Failure as error:
                log.warning("cannot record an Event", reason=event["reason"], error=str(error))
                if isinstance(error, errors.OutcomeUnknown):
                    continue
            return

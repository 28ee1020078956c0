"""Records Kubernetes Events. They are best effort: they hold no state, and no caller waits."""

import asyncio
import time
import uuid
from collections import OrderedDict, defaultdict, deque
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
_REFILL_SECONDS = 300
_MAX_MESSAGE_BYTES = 1024
_MAX_PER_BUDGET = 10_000
_ATTEMPTS = 3

log = structlog.get_logger()


@dataclass(slots=True)
class _TokenBucket:
    tokens: float
    updated: float
    sent: dict[tuple[str, str], float] = field(default_factory=dict)

    def admit(self, reason: str, message: str, now: float) -> bool:
        self.tokens = min(_BURST, self.tokens + (now - self.updated) / _REFILL_SECONDS)
        self.updated = now
        self.sent = {event: at for event, at in self.sent.items() if now - at < _REFILL_SECONDS}
        if (reason, message) in self.sent or self.tokens < 1:
            return False
        self.tokens -= 1
        self.sent[reason, message] = now
        return True


@dataclass
class _EventBudget:
    queue: deque[Json] = field(default_factory=deque)
    buckets: OrderedDict[str, _TokenBucket] = field(default_factory=OrderedDict)

    def admit(self, uid: str, reason: str, message: str, now: float) -> bool:
        bucket = self.buckets.setdefault(uid, _TokenBucket(_BURST, now))
        self.buckets.move_to_end(uid)
        if len(self.buckets) > _MAX_PER_BUDGET:
            self.buckets.popitem(last=False)
        return len(self.queue) < _MAX_PER_BUDGET and bucket.admit(reason, message, now)


class Recorder:
    """Queues and sends Events, with a separate budget for each Event type and kind of object.

    Within a budget, an object gets 25 Events and then one every five minutes, and a repeat is
    dropped for five minutes. The budgets' queues are sent in turns. So neither a roll's Normal
    Events nor warnings on many pods can crowd out a NodeGroup's warning.
    """

    def __init__(
        self, client: Client, component: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client = client
        self._component = component
        self._clock = clock
        self._budgets: dict[tuple[str, str], _EventBudget] = defaultdict(_EventBudget)
        self._queued = asyncio.Event()

    def normal(self, resource: Resource[Any], subject: Object, reason: str, message: str) -> None:
        self._record("Normal", resource, subject, reason, message)

    def warning(
        self, resource: Resource[Any], subject: Object, reason: str, message: str, cause: str = ""
    ) -> None:
        """Warnings with the same `cause` are repeats, even if the figures in them have changed."""
        self._record("Warning", resource, subject, reason, message, cause)

    async def run(self) -> None:
        while await self._queued.wait():
            while queues := [each.queue for each in self._budgets.values() if each.queue]:
                for queue in queues:
                    await self._send(queue.popleft())
            self._queued.clear()

    def _record(
        self,
        type: str,
        resource: Resource[Any],
        subject: Object,
        reason: str,
        message: str,
        cause: str = "",
    ) -> None:
        message = message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
        budget = self._budgets[type, resource.kind]
        if not budget.admit(subject.uid, reason, cause or message, self._clock()):
            return
        when = meta.timestamp(meta.utc_now())
        namespace = subject.metadata.namespace
        name = f"{subject.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"
        involved = {"namespace": namespace, "name": subject.name, "uid": subject.uid}
        event = {
            "metadata": {"name": name, "namespace": namespace or "default"},
            "involvedObject": resource.type_meta | involved,
            "type": type,
            "reason": reason,
            "message": message,
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "firstTimestamp": when,
            "lastTimestamp": when,
            "count": 1,
        }
        budget.queue.append(event)
        self._queued.set()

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

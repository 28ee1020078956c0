"""Writes a status, and an Event for each condition that needs attention."""

import contextlib
from datetime import datetime
from typing import TypeVar

from elbowroom.api.common import BaseStatus
from elbowroom.api.headroom import Headroom
from elbowroom.api.scaler import ProportionalScaler
from elbowroom.headroom.model.status_conditions import is_abnormal
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import Condition
from elbowroom.kube.status import patch_status, replacing

T = TypeVar("T", Headroom, ProportionalScaler)


def stamped(item: T, conditions: list[Condition], now: datetime) -> list[Condition]:
    generation = item.metadata.generation
    return meta.stamp_conditions(conditions, item.status.conditions, generation, now)


async def report(
    client: Client, events: Recorder, cache: Cache[T], item: T, status: BaseStatus
) -> None:
    if status == item.status:
        return
    resource = cache.query.resource
    known = {(each.type, each.reason, each.observed_generation) for each in item.status.conditions}
    for each in status.conditions:
        if is_abnormal(each) and (each.type, each.reason, each.observed_generation) not in known:
            events.warning(resource, item, each.reason, each.message)
    with contextlib.suppress(errors.NotFound):
        await patch_status(client, cache, item, replacing(item.status, status))

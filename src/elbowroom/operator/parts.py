"""The parts that an operator can run."""

from collections.abc import Callable
from typing import Protocol

from elbowroom.autoscaling.part import AutoscalingPart, pod_cidr_counter
from elbowroom.headroom.part import HeadroomPart
from elbowroom.ipam.part import IpamPart
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Term
from elbowroom.nodegroups.part import NodeGroupsPart
from elbowroom.operator.settings import OperatorSettings
from elbowroom.reports.monitor import CapacityMonitor
from elbowroom.storage.part import StoragePart


class Part(Protocol):
    """One part of the operator. Its constructor opens its caches, so a standby keeps them warm."""

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        """Run the controllers until cancelled. Each term rebuilds all state from the caches."""


PARTS: dict[str, Callable[[Caches, OperatorSettings], Part]] = {
    "addresses": lambda caches, x: IpamPart(caches, x.namespace, x.service_ranges),
    "disks": lambda caches, x: StoragePart(caches, x.namespace, x.disks),
    "headroom": lambda caches, x: HeadroomPart(caches, x.namespace),
    "nodes": lambda caches, x: NodeGroupsPart(caches, x.namespace, pod_cidr_counter(caches)),
}


def parts_of(caches: Caches, settings: OperatorSettings) -> list[Part]:
    parts = [PARTS[name](caches, settings) for name in settings.parts]
    if "nodes" in settings.parts:
        parts.append(AutoscalingPart(caches, settings.namespace))
    return [*parts, CapacityMonitor(caches, settings.namespace)]

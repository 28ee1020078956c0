"""The parts that an operator can run."""

from collections.abc import Callable
from typing import Protocol

from elbowroom.autoscaling.part import Growth
from elbowroom.headroom.part import Headrooms
from elbowroom.ipam.part import Addresses
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Term
from elbowroom.nodegroups.part import NodeGroups
from elbowroom.operator.settings import Settings
from elbowroom.reports.monitor import Watchman
from elbowroom.storage.part import Disks


class Part(Protocol):
    """Asks for its caches when it is made, so that a standby keeps them warm."""

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        """Works until cancelled. All its state is rebuilt from the caches for each term."""


PARTS: dict[str, Callable[[Caches, Settings], Part]] = {
    "addresses": lambda caches, it: Addresses(caches, it.namespace, it.service_ranges),
    "disks": lambda caches, it: Disks(caches, it.namespace, it.disks),
    "headroom": lambda caches, it: Headrooms(caches, it.namespace),
    "nodes": lambda caches, it: NodeGroups(caches, it.namespace),
}


def parts_of(caches: Caches, settings: Settings) -> list[Part]:
    parts = [PARTS[name](caches, settings) for name in settings.parts]
    if "nodes" in settings.parts:
        parts.append(Growth(caches, settings.namespace))
    return [*parts, Watchman(caches, settings.namespace)]

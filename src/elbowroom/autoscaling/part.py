"""Wires growth to the caches. It runs beside the nodes part."""

from elbowroom.autoscaling.controllers.autoscaler import Scaler, index_stuck
from elbowroom.autoscaling.externalgrpc.capacity import TemplateCapacity
from elbowroom.autoscaling.externalgrpc.protection import VolumeProtection
from elbowroom.autoscaling.model import decision
from elbowroom.cluster.snapshot_source import Watch
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.term import Term


class Growth:
    def __init__(self, caches: Caches, namespace: str) -> None:
        self._caches = caches
        index_stuck(caches.of(ALL_PODS))
        self._watch = Watch(caches, decision.QUERIES)
        self._capacity = TemplateCapacity(caches, namespace)
        self._protection = VolumeProtection(caches)

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        scaler = Scaler(self._caches, self._watch, client)
        await tasks.first(
            scaler.run(), self._capacity.publish(client), self._protection.run(client)
        )

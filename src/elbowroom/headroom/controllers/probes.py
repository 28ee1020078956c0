"""Keeps one pending probe pod for each domain that is short of disk."""

from elbowroom.api.headroom import Headroom
from elbowroom.headroom.controllers import manifests, ownership
from elbowroom.headroom.model.spare_disk import DiskPlan
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim

# A node's annotation may lag behind its published capacity, and then each new probe is placed too.
_MIN_AGE_SECONDS = 10


class Probes:
    def __init__(
        self, client: Client, pods: Cache[Pod], claims: Cache[PersistentVolumeClaim]
    ) -> None:
        self._client = client
        self._pods = pods
        self._claims = claims
        self._probes_of = pods.index(ownership.owners)

    async def sync(self, headroom: Headroom, plan: DiskPlan | None, now: float) -> float | None:
        """Create and delete probes. Return the seconds until one is due to be replaced, if any."""
        disk, namespace = headroom.spec.disk, self._claims.query.namespace
        missing = {}
        if disk and plan:
            for domain in plan.probes:
                body = manifests.probe(headroom, disk, namespace, domain, plan)
                missing[body["metadata"]["annotations"][manifests.FINGERPRINT]] = body
        again = None
        for pod in self._live(headroom.name):
            fingerprint = pod.metadata.annotations.get(manifests.FINGERPRINT, "")
            created = pod.metadata.creation_timestamp
            placed = self._is_placed(pod)
            old = not created or now >= created.timestamp() + _MIN_AGE_SECONDS
            if fingerprint in missing and not (placed and old):
                del missing[fingerprint]
                again = 1 if placed else again
            else:
                await self._client.delete(PODS, pod)
        for body in missing.values():
            self._pods.assume(await self._client.create(PODS, body))
        return again

    async def remove(self, name: str) -> None:
        for pod in self._live(name):
            await self._client.delete(PODS, pod)

    def owners_of_claim(self, claim: PersistentVolumeClaim) -> list[str]:
        owner = claim.controller
        pod = self._pods.get(f"{claim.metadata.namespace}/{owner.name}") if owner else None
        return ownership.owners(pod) if pod else []

    def _live(self, name: str) -> list[Pod]:
        namespace = self._claims.query.namespace
        pods = [pod for pod in self._probes_of[name] if pod.metadata.namespace == namespace]
        return sorted((pod for pod in pods if not pod.terminating), key=lambda pod: pod.version)

    def _is_placed(self, pod: Pod) -> bool:
        """Whether a node was chosen for the probe or its PVC is going, so it causes no scale-up."""
        claims = filter(None, map(self._claims.get, pod.claim_keys))
        return bool(pod.spec.node_name) or any(x.selected_node or x.terminating for x in claims)

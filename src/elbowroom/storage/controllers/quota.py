"""Checks automatic expansion against ResourceQuotas, where the API server counts only requests."""

from elbowroom.cluster import wording
from elbowroom.kube import errors, quantity
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.objects.templates import RESOURCE_QUOTAS
from elbowroom.kube.resource import Query
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker

_ALL_STORAGE = "requests.storage"


async def check_quotas(tracker: CapacityTracker, claim: PersistentVolumeClaim, size: int) -> None:
    """Raise BadInput if the PVC's namespace would exceed a quota with the PVC at this size."""
    namespace, listers = claim.metadata.namespace, tracker.listers
    quotas = await tracker.client.list(Query(RESOURCE_QUOTAS, namespace))
    others = [x for x in listers.claims if x.metadata.namespace == namespace and x.uid != claim.uid]
    of_class = f"{claim.class_name}.storageclass.storage.k8s.io/{_ALL_STORAGE}"
    same_class = [each for each in others if each.class_name == claim.class_name]
    counted = {_ALL_STORAGE: others, of_class: same_class}

    def charged(other: PersistentVolumeClaim) -> int:
        volume = listers.disk_volume_of(other)
        return max(other.requested, volume.spec.size if volume else 0)

    for quota in quotas.complete():
        for resource in sorted(counted.keys() & quota.spec.hard.keys()):
            needed = size + sum(map(charged, counted[resource]))
            if needed > (limit := quantity.value(quota.spec.hard[resource])):
                raise errors.BadInput(
                    f"growing to {wording.size(size)} would exceed quota {quota.name}:"
                    f" {resource} would be {wording.size(needed)},"
                    f" and is limited to {wording.size(limit)}"
                )

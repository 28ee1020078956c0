"""Classes with IO limits, and PVCs that change theirs."""

from elbowroom.api.diskpool import DRIVER
from elbowroom.kube.objects.storage import ATTRIBUTES_CLASSES, CLAIMS
from tests.support import disks
from tests.support.ranges import manifest


def parameters(**values):
    return {f"elbowroom.dev/{key.replace('_', '-')}": value for key, value in values.items()}


def storage_class(name, **values):
    return disks.storage_class(name, parameters=parameters(pool="ssd", **values))


def attributes_class(name, driver=DRIVER, **values):
    return manifest(ATTRIBUTES_CLASSES, name, driverName=driver, parameters=parameters(**values))


async def set_class(cluster, claim, name):
    found = await cluster.client.get(CLAIMS, claim, "default")
    await cluster.client.patch(CLAIMS, found, {"spec": {"volumeAttributesClassName": name}})


async def has_class(cluster, claim, current, target=None, state=None):
    """Wait for the PVC's current class and modifyVolumeStatus. Return its conditions' messages."""

    def holds(found):
        change = found.status.modify_volume_status
        return (
            found.status.phase == "Bound"
            and found.status.current_volume_attributes_class_name == current
            and (change and change.target_volume_attributes_class_name) == target
            and (change and change.status) == state
        )

    found = await cluster.until(CLAIMS, claim, holds, "default")
    return {each.type: each.message for each in found.status.conditions}

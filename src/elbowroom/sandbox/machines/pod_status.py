"""The statuses that a kubelet reports for a pod."""

from collections.abc import Sequence

import msgspec

from elbowroom.kube import meta
from elbowroom.kube.meta import Json, Struct
from elbowroom.kube.objects.pod import PODS, Container, Pod, PodStatus

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")


class _Address(Struct):
    ip: str = ""


class _AddressedStatus(PodStatus):
    pod_ips: tuple[_Address, ...] = msgspec.field(name="podIPs", default=())


class AddressedPod(Pod):
    status: _AddressedStatus = msgspec.field(default_factory=_AddressedStatus)

    def compact(self) -> None:
        """Do not intern the status: the shared one might lack the pod's IPs."""


ADDRESSED_PODS = PODS.viewed_as(AddressedPod)


def creating(pod: Pod, host_ip: str) -> Json:
    state = {"waiting": {"reason": "ContainerCreating"}}
    return _common(host_ip, ready=False) | {
        "phase": "Pending",
        "containerStatuses": [_container(each, state) for each in pod.spec.containers],
    }


def running(pod: Pod, host_ip: str, addresses: Sequence[str]) -> Json:
    now = meta.timestamp(meta.utc_now())
    started = {"running": {"startedAt": now}}
    done = {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}
    return _common(host_ip, ready=True) | {
        "phase": "Running",
        "podIP": addresses[0],
        "podIPs": [{"ip": address} for address in addresses],
        "containerStatuses": [_container(each, started) for each in pod.spec.containers],
        "initContainerStatuses": [
            _container(each, started if each.restart_policy == "Always" else {"terminated": done})
            for each in pod.spec.init_containers
        ],
    }


def _common(host_ip: str, ready: bool) -> Json:
    now = meta.timestamp(meta.utc_now())
    conditions = [
        {"type": type, "status": str(ready or type == "Initialized"), "lastTransitionTime": now}
        | ({} if ready or not type.endswith("Ready") else {"reason": "ContainersNotReady"})
        for type in _CONDITIONS
    ]
    host = {"hostIP": host_ip, "hostIPs": [{"ip": host_ip}]}
    return host | {"startTime": now, "conditions": conditions}


def _container(container: Container, state: Json) -> Json:
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "state": state,
        "ready": "waiting" not in state,
        "started": "running" in state,
        "restartCount": 0,
    }

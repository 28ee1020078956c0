"""Reads the flags and configuration of the cluster's own components."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.kube import documents
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, Object, Struct
from elbowroom.kube.objects.cluster import CONFIG_MAPS, ConfigMap
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.taints import Toleration

API_SERVER = "kube-apiserver"
CONTROLLER_MANAGER = "kube-controller-manager"
CLOUD_CONTROLLER_MANAGER = "cloud-controller-manager"
NODE_IPAM_CONTROLLER = "node-ipam-controller"
CLUSTER_AUTOSCALER = "cluster-autoscaler"
PROPORTIONAL_AUTOSCALER = "cluster-proportional-autoscaler"
KUBE_PROXY = "kube-proxy"
IP_MASQ_AGENT = "ip-masq-agent"
OPERATOR = "elbowroom operator"
# Their pods are few, and may be static. The others are found by their Deployment or DaemonSet.
_IN_PODS = (
    API_SERVER,
    CONTROLLER_MANAGER,
    CLOUD_CONTROLLER_MANAGER,
    NODE_IPAM_CONTROLLER,
    CLUSTER_AUTOSCALER,
)
_PROGRAMS = (*_IN_PODS, PROPORTIONAL_AUTOSCALER, KUBE_PROXY, IP_MASQ_AGENT)
# The chart of node-ipam-controller v0.2.0 gives its container and its image this name.
_FORMER_NAMES = {"cluster-cidr-controller": NODE_IPAM_CONTROLLER}
_ARCHITECTURE = re.compile(r"-(amd64|arm64|arm|ppc64le|s390x)$")


class _Variable(Struct):
    name: str = ""


class ComponentContainer(Struct):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()

    @property
    def words(self) -> list[str]:
        """Split, because some installers wrap the whole command line in `sh -c`."""
        return [word.strip("'\"") for word in " ".join(self.command + self.args).split()]

    @property
    def program(self) -> str | None:
        image = _ARCHITECTURE.sub("", re.split("[:@]", self.image.rpartition("/")[2])[0])
        commands = [word.rpartition("/")[2] for word in self.words if not word.startswith("-")]
        names = [_FORMER_NAMES.get(each, each) for each in (self.name, image, *commands[:4])]
        if "elbowroom" in names and "operator" in commands:
            return OPERATOR
        return next((each for each in _PROGRAMS for name in names if name.endswith(each)), None)


class _Spec(Struct):
    containers: tuple[ComponentContainer, ...] = ()


class _Status(Struct):
    phase: str = ""


class ComponentPod(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class _TemplateSpec(_Spec):
    host_network: bool = False
    tolerations: tuple[Toleration, ...] = ()


class _Template(Struct):
    spec: _TemplateSpec = msgspec.field(default_factory=_TemplateSpec)


class _WorkloadSpec(Struct):
    replicas: int = 1
    template: _Template = msgspec.field(default_factory=_Template)


class ComponentWorkload(Object):
    spec: _WorkloadSpec = msgspec.field(default_factory=_WorkloadSpec)


def _runs_a_component(pod: ComponentPod) -> bool:
    finished = pod.status.phase in ("Succeeded", "Failed")
    return not finished and any(each.program in _IN_PODS for each in pod.spec.containers)


def _deploys_a_component(workload: ComponentWorkload) -> bool:
    spec = workload.spec
    return spec.replicas > 0 and any(each.program for each in spec.template.spec.containers)


COMPONENT_PODS = Query(
    PODS.viewed_as(ComponentPod, "ComponentPod"), "kube-system", keep=_runs_a_component
)
COMPONENT_DEPLOYMENTS = EvidenceQuery(
    DEPLOYMENTS.viewed_as(ComponentWorkload, "ComponentWorkload"), keep=_deploys_a_component
)
COMPONENT_DAEMONS = EvidenceQuery(
    Resource(
        "apps/v1",
        "DaemonSet",
        "daemonsets",
        ComponentWorkload,
        namespaced=True,
        view="ComponentWorkload",
    ),
    keep=_deploys_a_component,
)
KUBEADM_CONFIG = Query(CONFIG_MAPS, "kube-system", "kubeadm-config")


@dataclass(frozen=True)
class Component:
    pod: str
    flags: dict[str, str]


@dataclass(frozen=True)
class DeployedComponent:
    # As `Kind/key`.
    object: str
    workload: ComponentWorkload
    container: ComponentContainer

    @property
    def flags(self) -> dict[str, str]:
        return parse_flags(self.container.words)


def running(snapshot: Snapshot, program: str) -> Iterator[Component]:
    for pod in sorted(snapshot[COMPONENT_PODS], key=lambda pod: pod.key):
        for container in pod.spec.containers:
            if container.program == program:
                yield Component(pod.key, parse_flags(container.words))


def deployed(
    snapshot: Snapshot, program: str, *, trusted: bool = True
) -> Iterator[DeployedComponent]:
    """In the trusted namespaces or, with `trusted` off, in the others."""
    for query in (COMPONENT_DEPLOYMENTS, COMPONENT_DAEMONS):
        found = snapshot[query] if trusted else snapshot.untrusted(query)
        for workload in sorted(found, key=lambda workload: workload.key):
            for container in workload.spec.template.spec.containers:
                if container.program == program:
                    yield DeployedComponent(
                        f"{query.resource.kind}/{workload.key}", workload, container
                    )


def parse_flags(words: Sequence[str]) -> dict[str, str]:
    """`--a=b`, `--a b`, and a bare `--a`, which is true."""
    flags = {}
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if not equals:
                # A switch never takes the next word, so `--a false` turns it on.
                bare = following.startswith("-") or following in ("true", "false")
                value = "true" if bare else following
            flags[name] = value.strip("'\"")
    return flags


def is_on(value: str | None) -> bool:
    return value is not None and value.lower() in ("1", "t", "true")


def settings(config_map: ConfigMap, key: str) -> Json:
    """The YAML or JSON mapping under a key; empty if there is none, or it is malformed."""
    return _mapping(config_map.data.get(key, ""))


@functools.lru_cache(maxsize=32)
def _mapping(text: str) -> Json:
    try:
        found = documents.parse(text.encode())
    except BadInput:
        return {}
    return found[0] if found and isinstance(found[0], dict) else {}


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def kubeadm_settings(snapshot: Snapshot) -> Json:
    found = snapshot[KUBEADM_CONFIG]
    return settings(found[0], "ClusterConfiguration") if found else {}


def kubeadm_extra_args(cluster: Json, component: str) -> dict[str, str]:
    """Older versions hold a map, newer ones a list of names and values."""
    args = dig(cluster, component, "extraArgs")
    if isinstance(args, list):
        args = {dig(each, "name"): dig(each, "value") for each in args}
    return {str(name): str(value) for name, value in args.items()} if isinstance(args, dict) else {}

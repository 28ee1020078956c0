"""Reads the flags and configuration of the cluster's own components."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.kube import documents
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, Object, Struct
from elbowroom.kube.objects.cluster import CONFIG_MAPS, ConfigMap
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.templates import DAEMON_SETS
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Query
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
_CONTROL_PLANE = (API_SERVER, CONTROLLER_MANAGER, CLOUD_CONTROLLER_MANAGER)
# These are found by their pods, which are few and may be static; the others by their workloads.
_IN_PODS = (*_CONTROL_PLANE, NODE_IPAM_CONTROLLER, CLUSTER_AUTOSCALER)
_PROGRAMS = (*_IN_PODS, PROPORTIONAL_AUTOSCALER, KUBE_PROXY, IP_MASQ_AGENT)
# The chart of node-ipam-controller v0.2.0 gives its container and its image this name.
_FORMER_NAMES = {"cluster-cidr-controller": NODE_IPAM_CONTROLLER}
_ARCHITECTURE = re.compile(r"-(amd64|arm64|arm|ppc64le|s390x)$")


class _ComponentEnvVar(Struct):
    name: str = ""


class ComponentContainer(Struct):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_ComponentEnvVar, ...] = ()

    @property
    def words(self) -> list[str]:
        """The command and args, split at spaces: some installers wrap them in `sh -c`."""
        return [word.strip("'\"") for word in " ".join(self.command + self.args).split()]

    @property
    def program(self) -> str | None:
        image = _ARCHITECTURE.sub("", re.split("[:@]", self.image.rpartition("/")[2])[0])
        commands = [word.rpartition("/")[2] for word in self.words if not word.startswith("-")]
        names = [_FORMER_NAMES.get(each, each) for each in (self.name, image, *commands[:4])]
        if "elbowroom" in names and "operator" in commands:
            return OPERATOR
        return next((each for each in _PROGRAMS for name in names if name.endswith(each)), None)


class _ComponentPodSpec(Struct):
    containers: tuple[ComponentContainer, ...] = ()


class _ComponentPodStatus(Struct):
    phase: str = ""


class ComponentPod(Object):
    spec: _ComponentPodSpec = msgspec.field(default_factory=_ComponentPodSpec)
    status: _ComponentPodStatus = msgspec.field(default_factory=_ComponentPodStatus)


class _ComponentTemplateSpec(_ComponentPodSpec):
    host_network: bool = False
    tolerations: tuple[Toleration, ...] = ()


class _ComponentTemplate(Struct):
    spec: _ComponentTemplateSpec = msgspec.field(default_factory=_ComponentTemplateSpec)


class _ComponentWorkloadSpec(Struct):
    replicas: int = 1
    template: _ComponentTemplate = msgspec.field(default_factory=_ComponentTemplate)


class ComponentWorkload(Object):
    spec: _ComponentWorkloadSpec = msgspec.field(default_factory=_ComponentWorkloadSpec)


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
    DAEMON_SETS.viewed_as(ComponentWorkload, "ComponentWorkload"), keep=_deploys_a_component
)
KUBEADM_CONFIG = Query(CONFIG_MAPS, "kube-system", "kubeadm-config")


@dataclass(frozen=True)
class Component:
    pod: str
    flags: dict[str, str]
    image: str
    created: datetime | None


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
                flags = parse_flags(container.words)
                yield Component(pod.key, flags, container.image, pod.metadata.creation_timestamp)


def deployed(
    snapshot: Snapshot, program: str, *, trusted: bool = True
) -> Iterator[DeployedComponent]:
    """Yield the workloads that run `program` in trusted namespaces, or else in untrusted ones."""
    for query in (COMPONENT_DEPLOYMENTS, COMPONENT_DAEMONS):
        found = snapshot[query] if trusted else snapshot.untrusted(query)
        for workload in sorted(found, key=lambda workload: workload.key):
            name = f"{query.resource.kind}/{workload.key}"
            for container in workload.spec.template.spec.containers:
                if container.program == program:
                    yield DeployedComponent(name, workload, container)


def parse_flags(words: Sequence[str]) -> dict[str, str]:
    """Parse `--a=b`, `--a b`, and a bare `--a`, which means true."""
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


def is_hidden(value: str) -> bool:
    """Whether a setting holds a variable, or text that a support bundle has redacted."""
    return any(mark in value for mark in ("$", "***", "{{"))


def settings(config_map: ConfigMap, key: str) -> Json:
    """Return the YAML or JSON mapping under a key, or {} if it is missing or malformed."""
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
    """Return a component's extraArgs: a map in older versions, and a list in newer ones."""
    args = dig(cluster, component, "extraArgs")
    if isinstance(args, list):
        args = {dig(each, "name"): dig(each, "value") for each in args}
    return {str(name): str(value) for name, value in args.items()} if isinstance(args, dict) else {}

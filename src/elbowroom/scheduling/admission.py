"""Turns a pod template into the Pod that the API server's defaulting and admission would store."""

from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects import templates
from elbowroom.kube.objects.pod import Pod, PodSpec
from elbowroom.kube.objects.workloads import ALL_PRIORITY_CLASSES, PriorityClass
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query

QUERIES: tuple[Query[Any], ...] = (templates.ALL_LIMIT_RANGES, ALL_PRIORITY_CLASSES)

_BUILT_IN_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


def admitted(template: templates.PodTemplate, namespace: str, name: str, snapshot: Snapshot) -> Pod:
    spec, defaults = template.spec, _default_requests(namespace, snapshot)
    spec = msgspec.structs.replace(
        spec,
        containers=tuple(_container(each, spec, defaults) for each in spec.containers),
        init_containers=tuple(_container(each, spec, defaults) for each in spec.init_containers),
    )
    spec.resources = _pod_level(spec)
    if found := priority_class(spec, snapshot):
        spec.priority = found.value
        spec.preemption_policy = found.preemption_policy or spec.preemption_policy
    metadata = ObjectMeta(
        name, namespace, uid=f"planned/{namespace}/{name}", labels=dict(template.metadata.labels)
    )
    return Pod(metadata, meta.convert(msgspec.to_builtins(spec), PodSpec))


def priority_class(spec: PodSpec, snapshot: Snapshot) -> PriorityClass | None:
    classes, name = snapshot[ALL_PRIORITY_CLASSES], spec.priority_class_name
    if name in _BUILT_IN_PRIORITIES:
        return PriorityClass(value=_BUILT_IN_PRIORITIES[name])
    fitting = (each for each in classes if (each.name == name if name else each.global_default))
    return min(fitting, key=lambda each: each.value, default=None)


def check(spec: templates.TemplateSpec) -> None:
    """Raise BadInput for a spec that the API server would reject and that a plan depends on."""
    if not spec.containers:
        raise BadInput("its pod has no containers")
    for index, each in enumerate(spec.topology_spread_constraints):
        if not each.topology_key or each.max_skew < 1:
            raise BadInput(
                f"topologySpreadConstraints[{index}] needs a topologyKey and a maxSkew above 0"
            )
        if each.when_unsatisfiable not in ("DoNotSchedule", "ScheduleAnyway"):
            raise BadInput(
                f"topologySpreadConstraints[{index}].whenUnsatisfiable:"
                f" {each.when_unsatisfiable!r} is neither DoNotSchedule nor ScheduleAnyway"
            )
    nodes = spec.affinity and spec.affinity.node_affinity and spec.affinity.node_affinity.required
    for problem in nodes.problems("affinity.nodeAffinity") if nodes else ():
        raise BadInput(problem)


def _default_requests(namespace: str, snapshot: Snapshot) -> dict[str, Quantity]:
    defaults: dict[str, Quantity] = {}
    for each in snapshot[templates.ALL_LIMIT_RANGES]:
        for limit in each.spec.limits if each.metadata.namespace == namespace else ():
            if limit.type == "Container":
                defaults = limit.default | limit.default_request | defaults
    return defaults


def _container(
    container: templates.TemplateContainer,
    spec: templates.TemplateSpec,
    defaults: dict[str, Quantity],
) -> templates.TemplateContainer:
    given = container.resources or templates.TemplateResources()
    ports = (
        msgspec.structs.replace(port, host_port=port.container_port) if spec.host_network else port
        for port in container.ports
    )
    return msgspec.structs.replace(
        container,
        resources=templates.TemplateResources(defaults | given.limits | given.requests),
        ports=tuple(ports),
    )


def _pod_level(spec: templates.TemplateSpec) -> templates.TemplateResources | None:
    """Default the pod-level requests to the pod-level limits, where no container has a request."""
    if spec.resources is None:
        return None
    containers = spec.containers + spec.init_containers
    asked = {name for each in containers if each.resources for name in each.resources.requests}
    limits = {name: limit for name, limit in spec.resources.limits.items() if name not in asked}
    return templates.TemplateResources(limits | spec.resources.requests)

"""Turns a pod template into the Pod that the API server's defaulting and admission would store."""

from difflib import get_close_matches
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import meta, quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import PLANNED, ObjectMeta
from elbowroom.kube.objects import templates
from elbowroom.kube.objects.pod import DEFAULT_SCHEDULER, Pod, PodSpec, Requirements
from elbowroom.kube.objects.workloads import (
    ALL_PRIORITY_CLASSES,
    ALL_RUNTIME_CLASSES,
    PriorityClass,
    RuntimeClass,
)
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.kube.resource import Query
from elbowroom.scheduling import features, limit_ranges
from elbowroom.scheduling.extender_resources import is_extended
from elbowroom.scheduling.refusal import Refusal, amounts, as_quantity

QUERIES: tuple[Query[Any], ...] = (templates.ALL_LIMIT_RANGES, ALL_PRIORITY_CLASSES)

_STANDARD = ("cpu", "memory", "ephemeral-storage")
_BUILT_IN_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


def admitted(template: templates.PodTemplate, namespace: str, name: str, snapshot: Snapshot) -> Pod:
    spec, defaults = template.spec, limit_ranges.defaults(namespace, snapshot)
    spec = msgspec.structs.replace(
        spec,
        containers=tuple(_container(each, spec, defaults) for each in spec.containers),
        init_containers=tuple(_container(each, spec, defaults) for each in spec.init_containers),
    )
    spec.scheduler_name = spec.scheduler_name or DEFAULT_SCHEDULER
    is_kept = spec.resources and features.pod_level_resources(snapshot)
    spec.resources = _pod_level(spec) if is_kept else None
    if found := priority_class(spec, snapshot):
        spec.priority = found.value
        spec.priority_class_name = spec.priority_class_name or found.name
        spec.preemption_policy = found.preemption_policy or spec.preemption_policy
    if runtime := runtime_class(spec, snapshot):
        spec.overhead = runtime.overhead.pod_fixed or None
        spec.node_selector = runtime.scheduling.node_selector | (spec.node_selector or {}) or None
        spec.tolerations += runtime.scheduling.tolerations
    metadata = ObjectMeta(
        name,
        namespace,
        uid=f"{PLANNED}{namespace}/{name}",
        labels=dict(template.metadata.labels),
        annotations=dict(template.metadata.annotations),
    )
    return Pod(metadata, meta.convert(msgspec.to_builtins(spec), PodSpec))


def refusal(
    template: templates.PodTemplate, namespace: str, name: str, snapshot: Snapshot
) -> Refusal | None:
    """Return why the API server would refuse the template's pods, apart from a ResourceQuota."""
    spec = template.spec
    named: tuple[tuple[Query[Any], str, object], ...] = (
        (ALL_PRIORITY_CLASSES, spec.priority_class_name, priority_class(spec, snapshot)),
        (ALL_RUNTIME_CLASSES, spec.runtime_class_name, runtime_class(spec, snapshot)),
    )
    for query, wanted, found in named:
        if wanted and not found and snapshot.is_complete(query):
            kind, names = query.resource.kind, [each.name for each in snapshot[query]]
            hint = "".join(f"; did you mean {x}?" for x in get_close_matches(wanted, names, 1))
            fix = f"Create {kind} {wanted}, or name one that exists."
            return Refusal("placement", f"there is no {kind} {wanted}{hint}", fix)
    runtime = runtime_class(spec, snapshot)
    for key, value in runtime.scheduling.node_selector.items() if runtime else ():
        if (own := (spec.node_selector or {}).get(key, value)) != value:
            reason = (
                f"RuntimeClass {spec.runtime_class_name} selects {key}={value},"
                f" and the pod selects {key}={own}"
            )
            return Refusal("placement", reason, f"Remove {key} from the pod's nodeSelector.")
    return limit_ranges.pod_refusal(admitted(template, namespace, name, snapshot), snapshot)


def runtime_class(spec: templates.TemplateSpec, snapshot: Snapshot) -> RuntimeClass | None:
    return next(
        (x for x in snapshot[ALL_RUNTIME_CLASSES] if x.name == spec.runtime_class_name), None
    )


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
    for container in (*spec.init_containers, *spec.containers):
        _check_resources(container.resources, f"container {container.name}")
    _check_resources(spec.resources, "the pod")
    _check_pod_level(spec)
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
    nodes = spec.required_nodes
    for problem in nodes.problems("affinity.nodeAffinity") if nodes else ():
        raise BadInput(problem)


def lacking_limits(spec: templates.TemplateSpec) -> list[str]:
    """Return the resources that a container requests without the limit that they must have."""
    given = filter(None, (each.resources for each in (*spec.init_containers, *spec.containers)))
    names = {name for each in given for name in each.requests if name not in each.limits}
    return sorted(filter(_needs_equal_limit, names))


def _needs_equal_limit(name: str) -> bool:
    return is_extended(name) or name.startswith("hugepages-")


def _check_pod_level(spec: templates.TemplateSpec) -> None:
    if not (own := spec.resources):
        return
    containers, init_containers = (
        tuple(_container(each, spec, Requirements()) for each in some)
        for some in (spec.containers, spec.init_containers)
    )
    needed = effective_requests(
        Pod(spec=PodSpec(containers=containers, init_containers=init_containers))
    )
    for name, amount in amounts(own.limits | own.requests).items():
        if needed.get(name, 0) > amount:
            raise BadInput(
                f"its containers request {as_quantity(name, needed[name])} of {name},"
                f" above the pod's own {as_quantity(name, amount)}"
            )


def _check_resources(resources: Requirements | None, who: str) -> None:
    if resources is None:
        return
    for name, amount in (*resources.requests.items(), *resources.limits.items()):
        if name not in _STANDARD and "/" not in name and not name.startswith("hugepages-"):
            close = get_close_matches(name.lower(), _STANDARD, 1, 0.5)
            hint = "".join(f": did you mean {each}?" for each in close)
            raise BadInput(f"{who} asks for {name!r}, which is not a resource{hint}")
        if quantity.parse(amount) < 0:
            raise BadInput(f"its request or limit for {name} is negative")
        if is_extended(name) and quantity.milli(amount) % 1000:
            raise BadInput(f"{who} asks for {amount} of {name}, which must be a whole number")
    for name, limit in resources.limits.items():
        if quantity.parse(request := resources.requests.get(name, 0)) > quantity.parse(limit):
            raise BadInput(f"{who} requests {request} of {name}, above its limit of {limit}")
        request = resources.requests.get(name, limit)
        if _needs_equal_limit(name) and quantity.parse(request) != quantity.parse(limit):
            raise BadInput(
                f"{who} requests {request} of {name}, which must equal its limit of {limit}"
            )


def _container(
    container: templates.TemplateContainer,
    spec: templates.TemplateSpec,
    defaults: Requirements,
) -> templates.TemplateContainer:
    given = container.resources or Requirements()
    ports = (
        msgspec.structs.replace(port, host_port=port.container_port) if spec.host_network else port
        for port in container.ports
    )
    requests = defaults.requests | given.limits | given.requests
    resources = Requirements(requests, defaults.limits | given.limits)
    return msgspec.structs.replace(container, resources=resources, ports=tuple(ports))


def _pod_level(spec: templates.TemplateSpec) -> Requirements | None:
    """Default the pod-level requests to the pod-level limits, where no container has a request."""
    if spec.resources is None:
        return None
    containers = spec.containers + spec.init_containers
    asked = {name for each in containers if each.resources for name in each.resources.requests}
    limits = {name: limit for name, limit in spec.resources.limits.items() if name not in asked}
    return Requirements(limits | spec.resources.requests, spec.resources.limits)

"""What a pod asks of a node, as the scheduler counts it."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache

from elbowroom.kube import intern, quantity
from elbowroom.kube.intern import InternPool
from elbowroom.kube.objects.pod import Container, Pod, Resources
from elbowroom.kube.quantity import Quantity

_Amounts = dict[str, Fraction]
_Requests = Mapping[str, Quantity]

_KNOWN = InternPool()
# By the identity of the containers, which the pods of a workload share.
_RECENT: dict[int, tuple[tuple[Container, ...], tuple[Container, ...], dict[str, int]]] = {}
intern.after_large_values.append(_RECENT.clear)
_MOST_RECENT = 1024


def effective_requests(pod: Pod) -> dict[str, int]:
    """Millicores for `cpu`, whole units for every other resource."""
    spec, status = pod.spec, pod.status
    if (
        spec.resources
        or spec.overhead
        or status.container_statuses
        or status.init_container_statuses
    ):
        return dict(_by_content(pod))
    recent = _RECENT.get(id(spec.containers))
    if recent is None or recent[1] is not spec.init_containers:
        if len(_RECENT) >= _MOST_RECENT:
            _RECENT.clear()
        recent = spec.containers, spec.init_containers, _by_content(pod)
        _RECENT[id(spec.containers)] = recent
    return recent[2].copy()


def _by_content(pod: Pod) -> dict[str, int]:
    spec, status = pod.spec, pod.status
    infeasible = bool(status.conditions) and any(
        each.type == "PodResizePending" and each.reason == "Infeasible"
        for each in status.conditions
    )
    asked = (spec.containers, spec.init_containers, spec.resources, spec.overhead)
    reported = (status.container_statuses, status.init_container_statuses)
    inputs = (asked, reported, status.allocated_resources, status.resources, infeasible)
    return _KNOWN.get(inputs, lambda: _computed(pod, infeasible))


def _computed(pod: Pod, infeasible: bool) -> dict[str, int]:
    if _is_plain(pod):
        asked = (_requests(each.resources).items() for each in pod.spec.containers)
        return _plain_sum(tuple(item for items in asked for item in items))
    statuses = {
        status.name: status
        for status in pod.status.container_statuses + pod.status.init_container_statuses
    }

    def desired(container: Container) -> _Requests:
        return _requests(container.resources)

    def allocated(container: Container) -> _Requests:
        status = statuses.get(container.name)
        return (status and status.allocated_resources) or desired(container)

    def enacted(container: Container) -> _Requests:
        status = statuses.get(container.name)
        return (status and _requests(status.resources)) or allocated(container)

    # During a resize the node holds the largest of the three, but never an infeasible wish.
    views = [allocated, enacted] if infeasible else [desired, allocated, enacted]
    total = _largest(*(_total(pod, view) for view in views))
    total |= _pod_level(pod, infeasible)
    total = _sum(total, _exact(pod.spec.overhead or {}))
    return {name: quantity.in_scheduler_units(name, amount) for name, amount in total.items()}


def _is_plain(pod: Pod) -> bool:
    """Whether the sum of its containers is all there is to it, as for most pods."""
    spec = pod.spec
    if spec.init_containers or spec.resources or spec.overhead:
        return False
    desired = {each.name: _requests(each.resources) for each in spec.containers}
    return all(
        not reported or reported == desired.get(status.name)
        for status in pod.status.container_statuses
        for reported in (status.allocated_resources, _requests(status.resources))
    )


@intern.cleared_after_large_values
@lru_cache(maxsize=4096)
def _plain_sum(requests: tuple[tuple[str, Quantity], ...]) -> dict[str, int]:
    total = _sum(*({name: quantity.parse(amount)} for name, amount in requests))
    return {name: quantity.in_scheduler_units(name, amount) for name, amount in total.items()}


def _total(pod: Pod, view: Callable[[Container], _Requests]) -> _Amounts:
    sidecars: _Amounts = {}
    peak: _Amounts = {}
    for container in pod.spec.init_containers:
        # Only its own resources, or thousands of containers would take quadratic time.
        for name, amount in _exact(view(container)).items():
            with_sidecars = sidecars.get(name, 0) + amount
            peak[name] = max(peak.get(name, with_sidecars), with_sidecars)
            if container.restart_policy == "Always":
                sidecars[name] = with_sidecars
    return _largest(peak, _sum(sidecars, *(_exact(view(each)) for each in pod.spec.containers)))


def _pod_level(pod: Pod, infeasible: bool) -> _Amounts:
    desired = _exact(_requests(pod.spec.resources))
    reported = _largest(
        _exact(pod.status.allocated_resources or {}), _exact(_requests(pod.status.resources))
    )
    held = desired | reported if infeasible else _largest(desired, reported)
    return {
        name: held[name]
        for name in desired
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _requests(resources: Resources | None) -> _Requests:
    return resources.requests if resources else {}


def _exact(requests: _Requests) -> _Amounts:
    return {name: quantity.parse(amount) for name, amount in requests.items()}


def _sum(*parts: _Amounts) -> _Amounts:
    total: _Amounts = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total[name] + amount if name in total else amount
    return total


def _largest(*parts: _Amounts) -> _Amounts:
    largest: _Amounts = {}
    for part in parts:
        for name, amount in part.items():
            largest[name] = max(largest.get(name, amount), amount)
    return largest

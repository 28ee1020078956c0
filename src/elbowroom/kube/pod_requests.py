"""Computes a pod's effective resource requests, as kube-scheduler does."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache

from elbowroom.kube import intern, quantity
from elbowroom.kube.intern import InternPool
from elbowroom.kube.objects.pod import Container, Pod, Resources
from elbowroom.kube.quantity import Quantity

_Amounts = dict[str, Fraction]
_Requests = Mapping[str, Quantity]

_BY_CONTENT = InternPool()
# Keyed by the id() of the interned containers, which the pods of a workload share. It saves a
# digest for each pod, in the `churn` and `commands` benchmarks.
_BY_ID: dict[int, tuple[tuple[Container, ...], tuple[Container, ...], dict[str, int]]] = {}
intern.after_large_values.append(_BY_ID.clear)
_MAX_BY_ID = 1024


def effective_requests(pod: Pod) -> dict[str, int]:
    """Return the pod's requests: millicores for `cpu`, whole units for every other resource."""
    spec, status = pod.spec, pod.status
    statuses = status.container_statuses or status.init_container_statuses
    if statuses or spec.resources or spec.overhead:
        return dict(_by_content(pod))
    cached = _BY_ID.get(id(spec.containers))
    if cached is None or cached[1] is not spec.init_containers:
        if len(_BY_ID) >= _MAX_BY_ID:
            _BY_ID.clear()
        cached = spec.containers, spec.init_containers, _by_content(pod)
        _BY_ID[id(spec.containers)] = cached
    return cached[2].copy()


def _by_content(pod: Pod) -> dict[str, int]:
    spec, status = pod.spec, pod.status
    infeasible = bool(status.conditions) and any(
        each.type == "PodResizePending" and each.reason == "Infeasible"
        for each in status.conditions
    )
    requested = (spec.containers, spec.init_containers, spec.resources, spec.overhead)
    reported = (status.container_statuses, status.init_container_statuses)
    inputs = (requested, reported, status.allocated_resources, status.resources, infeasible)
    return _BY_CONTENT.get(inputs, lambda: _compute(pod, infeasible))


def _compute(pod: Pod, infeasible: bool) -> dict[str, int]:
    if _is_plain(pod):
        requested = (_requests(each.resources).items() for each in pod.spec.containers)
        return _plain_sum(tuple(item for items in requested for item in items))
    reported = pod.status.container_statuses + pod.status.init_container_statuses
    statuses = {status.name: status for status in reported}

    def held(container: Container) -> _Amounts:
        """During a resize a container holds its largest request, but not an infeasible one."""
        desired, status = _parse(_requests(container.resources)), statuses.get(container.name)
        if status is None or status.resources is None:
            return desired
        given = _parse(status.resources.requests), _parse(status.allocated_resources or {})
        return _max(*given) if infeasible else _max(desired, *given)

    total = _total(pod, held)
    total |= _pod_level(pod, infeasible)
    total = _sum(total, _parse(pod.spec.overhead or {}))
    return {name: quantity.in_scheduler_units(name, amount) for name, amount in total.items()}


def _is_plain(pod: Pod) -> bool:
    """Whether the pod's requests are just the sum of its containers' requests, as for most pods."""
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


def _total(pod: Pod, held: Callable[[Container], _Amounts]) -> _Amounts:
    sidecars: _Amounts = {}
    peak: _Amounts = {}
    for container in pod.spec.init_containers:
        # Visit only its own resources, or thousands of containers would take quadratic time.
        is_sidecar = container.restart_policy == "Always"
        amounts = held(container) if is_sidecar else _parse(_requests(container.resources))
        for name, amount in amounts.items():
            with_sidecars = sidecars.get(name, 0) + amount
            peak[name] = max(peak.get(name, with_sidecars), with_sidecars)
            if is_sidecar:
                sidecars[name] = with_sidecars
    return _max(peak, _sum(sidecars, *map(held, pod.spec.containers)))


def _pod_level(pod: Pod, infeasible: bool) -> _Amounts:
    desired = _parse(_requests(pod.spec.resources))
    allocated = _parse(pod.status.allocated_resources or {})
    reported = _max(allocated, _parse(_requests(pod.status.resources)))
    total = desired | reported if infeasible else _max(desired, reported)
    return {x: total[x] for x in desired if x in ("cpu", "memory") or x.startswith("hugepages-")}


def _requests(resources: Resources | None) -> _Requests:
    return resources.requests if resources else {}


def _parse(requests: _Requests) -> _Amounts:
    return {name: quantity.parse(amount) for name, amount in requests.items()}


def _sum(*parts: _Amounts) -> _Amounts:
    total: _Amounts = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total[name] + amount if name in total else amount
    return total


def _max(*parts: _Amounts) -> _Amounts:
    result: _Amounts = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = max(result.get(name, amount), amount)
    return result

"""Why the API server refuses an object, and the amounts that its admission plug-ins compare."""

from typing import NamedTuple

from msgspec.structs import replace

from elbowroom.cluster.changes import Change
from elbowroom.cluster.walls import Wall
from elbowroom.kube import quantity
from elbowroom.kube.objects.pod import Container, Pod, PodSpec, Requirements
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.kube.quantity import Quantity

# By resource: millicores for CPU, and whole units for every other.
Amounts = dict[str, int]


class Refusal(NamedTuple):
    wall: Wall
    # A clause that names the object that refuses, with figures.
    reason: str
    fix: str
    changes: tuple[Change, ...] = ()


def amounts(quantities: dict[str, Quantity]) -> Amounts:
    """Parse a resource list. Its names may be a quota's, such as `limits.cpu`."""
    return {name: quantity.for_scheduler(_resource(name), x) for name, x in quantities.items()}


def as_quantity(name: str, amount: int) -> str:
    """Format an amount exactly, as a manifest would have it."""
    resource = _resource(name)
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    in_bytes = resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")
    return quantity.binary(amount) if in_bytes else str(amount)


def pod_limits(spec: PodSpec) -> Amounts:
    """Sum the pod's limits, which add up by the same rules as requests, without its overhead."""

    def swapped(container: Container) -> Container:
        return replace(container, resources=_limits_as_requests(container.resources))

    limits = PodSpec(
        containers=tuple(map(swapped, spec.containers)),
        init_containers=tuple(map(swapped, spec.init_containers)),
        resources=_limits_as_requests(spec.resources),
    )
    return effective_requests(Pod(spec=limits))


def _limits_as_requests(resources: Requirements | None) -> Requirements | None:
    return Requirements(resources.limits) if resources else None


def _resource(name: str) -> str:
    return name.removeprefix("requests.").removeprefix("limits.")

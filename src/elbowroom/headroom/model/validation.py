"""Validates Headroom and ProportionalScaler specs: the CRD's rules, and what it cannot check."""

import math
import re
from collections.abc import Callable, Iterator

from elbowroom.api import headroom
from elbowroom.api.headroom import HeadroomSpec, MinSize, Placeholder, Size, SpareDisk
from elbowroom.api.proportional import MAX_REPLICAS, MAX_STEPS, Ladder, Linear, ProportionalSize
from elbowroom.api.scaler import ProportionalScalerSpec
from elbowroom.headroom.model import durations, schedules
from elbowroom.headroom.model.durations import DAY
from elbowroom.headroom.model.lead_time import LONGEST_LEAD
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.selectors import label_problem
from elbowroom.kube.taints import Toleration

_NATIVE_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.+")


def headroom_problem(spec: HeadroomSpec) -> str | None:
    return "; ".join(_headroom(spec)) or None


def scaler_problem(spec: ProportionalScalerSpec) -> str | None:
    return "; ".join([*_shared(spec), *_size("spec.size", spec.size)]) or None


def _shared(spec: HeadroomSpec | ProportionalScalerSpec) -> Iterator[str]:
    if spec.node_selector:
        yield from spec.node_selector.problems("spec.nodeSelector")
    yield from _duration("spec.settlingTime", spec.settling_time, 0, 7 * DAY)


def _headroom(spec: HeadroomSpec) -> Iterator[str]:
    yield from _placeholder("spec.placeholder", spec.placeholder)
    yield from _size("spec.size", spec.size)
    yield from _shared(spec)
    yield from _within("spec.maxReplicas", spec.max_replicas)
    for index, toleration in enumerate(spec.tolerations):
        yield from _toleration(f"spec.tolerations[{index}]", toleration)
    if spec.spread_by and (problem := label_problem(spec.spread_by)):
        yield f"spec.spreadBy: {problem}"
    if spec.lead_time:
        yield from _duration("spec.leadTime", spec.lead_time, 1, LONGEST_LEAD)
    if len(spec.schedules) > headroom.MAX_SCHEDULES:
        yield f"spec.schedules: must have at most {headroom.MAX_SCHEDULES} items"
    for index, schedule in enumerate(spec.schedules):
        path = f"spec.schedules[{index}]"
        yield from _parses(f"{path}.cron", schedules.cron, schedule.cron)
        yield from _parses(f"{path}.timeZone", schedules.zone, schedule.time_zone)
        yield from _duration(f"{path}.duration", schedule.duration, 1, 366 * DAY)
        yield from _size(f"{path}.minSize", schedule.min_size)
    if spec.disk:
        yield from _disk("spec.disk", spec.disk)


def _placeholder(path: str, placeholder: Placeholder) -> Iterator[str]:
    requests = placeholder.requests
    problems = []
    for name, amount in requests.items():
        field = f"{path}.requests.{name}"
        problems += list(_quantity(field, amount))
        if label_problem(name) or not ("/" in name or _NATIVE_RESOURCE.fullmatch(name)):
            problems.append(f"{field}: is not a resource such as cpu, memory or example.com/gpu")
        elif "/" in name and not problems and quantity.parse(amount).denominator != 1:
            problems.append(f"{field}: must be a whole number")
    yield from problems
    if not problems and not any(map(quantity.parse, requests.values())):
        yield f"{path}.requests: needs a resource above 0"
    if len(requests) > headroom.MAX_RESOURCES:
        yield f"{path}.requests: must have at most {headroom.MAX_RESOURCES} resources"
    if not re.fullmatch(r"\S+", placeholder.image):
        yield f"{path}.image: {placeholder.image!r} is not an image's name"


def _size(path: str, size: ProportionalSize) -> Iterator[str]:
    if sum(getattr(size, name) is not None for name in size.__struct_fields__) != 1:
        yield f"{path}: needs exactly one of {', '.join(size.__struct_encode_fields__)}"
    if size.linear:
        yield from _linear(f"{path}.linear", size.linear)
    if size.ladder:
        yield from _ladder(f"{path}.ladder", size.ladder)
    if isinstance(size, MinSize):
        yield from _within(f"{path}.replicas", size.replicas)
        percent = size.percent_of_requests
        yield from _within(f"{path}.percentOfRequests", percent, most=headroom.MAX_PERCENT)
    if isinstance(size, Size) and size.auto:
        yield from _within(f"{path}.auto.hitRate", size.auto.hit_rate, 1, 100)
        yield from _within(f"{path}.auto.minReplicas", size.auto.min_replicas)


def _linear(path: str, linear: Linear) -> Iterator[str]:
    yield from _within(f"{path}.coresPerReplica", linear.cores_per_replica, most=math.inf)
    yield from _within(f"{path}.nodesPerReplica", linear.nodes_per_replica, most=math.inf)
    yield from _within(f"{path}.min", linear.min)
    yield from _within(f"{path}.max", linear.max)
    if not (linear.cores_per_replica or linear.nodes_per_replica):
        yield f"{path}: needs coresPerReplica or nodesPerReplica above 0"
    if 0 < linear.max < linear.min:
        yield f"{path}.max: must not be below min"


def _ladder(path: str, ladder: Ladder) -> Iterator[str]:
    cores, nodes = ladder.cores_to_replicas, ladder.nodes_to_replicas
    for name, steps in (("coresToReplicas", cores), ("nodesToReplicas", nodes)):
        if len(steps) > MAX_STEPS:
            yield f"{path}.{name}: must have at most {MAX_STEPS} steps"
        for index, step in enumerate(steps):
            if len(step) != 2 or not all(0 <= number <= MAX_REPLICAS for number in step):
                yield f"{path}.{name}[{index}]: must be [threshold, replicas], each 0 or more"


def _toleration(path: str, toleration: Toleration) -> Iterator[str]:
    if toleration.operator not in ("", "Equal", "Exists"):
        yield f"{path}.operator: must be Equal or Exists"
    elif toleration.operator == "Exists" and toleration.value:
        yield f"{path}.value: must be empty when the operator is Exists"
    elif toleration.operator != "Exists" and not toleration.key:
        yield f"{path}.key: is needed unless the operator is Exists"
    if toleration.key and (problem := label_problem(toleration.key, toleration.value)):
        yield f"{path}: {problem}"
    if toleration.effect not in ("", "NoSchedule", "PreferNoSchedule", "NoExecute"):
        yield f"{path}.effect: must be NoSchedule, PreferNoSchedule or NoExecute"
    elif toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
        yield f"{path}.tolerationSeconds: needs the effect NoExecute"


def _disk(path: str, disk: SpareDisk) -> Iterator[str]:
    if not re.fullmatch(headroom.POOL_PATTERN, disk.pool):
        yield f"{path}.pool: {disk.pool!r} is not a DiskPool's name"
    if problems := list(_quantity(f"{path}.size", disk.size)):
        yield from problems
    elif not quantity.parse(disk.size):
        yield f"{path}.size: must be above 0"
    yield from _within(f"{path}.nodes", disk.nodes, 1, headroom.MAX_DISK_NODES)


def _quantity(path: str, amount: Quantity) -> Iterator[str]:
    if problems := list(_parses(path, quantity.parse, str(amount))):
        yield from problems
    elif isinstance(amount, float) and not amount.is_integer():
        yield f'{path}: a fraction must be in quotes: "{amount}"'
    elif not 0 <= quantity.parse(amount) < quantity.MAX:
        yield f"{path}: {amount} is negative or too large"


def _duration(path: str, text: str, least: float, most: float) -> Iterator[str]:
    if problems := list(_parses(path, durations.seconds, text)):
        yield from problems
    elif not least <= durations.seconds(text) <= most:
        yield f"{path}: must be from {durations.formatted(least)} to {durations.formatted(most)}"


def _within(
    path: str, number: float | None, least: float = 0, most: float = MAX_REPLICAS
) -> Iterator[str]:
    if number is not None and not least <= number <= most:
        yield f"{path}: must be at {f'most {most}' if number > most else f'least {least}'}"


def _parses(path: str, parse: Callable[[str], object], text: str) -> Iterator[str]:
    try:
        parse(text)
    except BadInput as error:
        yield f"{path}: {error}"

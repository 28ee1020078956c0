"""Validates and parses a Headroom's spec."""

import contextlib
from dataclasses import dataclass

from elbowroom.api.diskpool import FREE_ANNOTATION_PREFIX
from elbowroom.api.headroom import HeadroomSpec, MinSize
from elbowroom.headroom.model import validation
from elbowroom.headroom.model.durations import seconds
from elbowroom.headroom.model.schedules import Window, cron, zone
from elbowroom.kube import quantity, taints
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import Node
from elbowroom.scheduling.placement import is_transient_taint


@dataclass(frozen=True)
class HeadroomPolicy:
    spec: HeadroomSpec
    # What one placeholder requests, in the scheduler's units, without zeros.
    unit: dict[str, int]
    min_sizes: tuple[tuple[Window, MinSize], ...]
    settling_seconds: float
    lead_seconds: float | None

    @classmethod
    def of(cls, spec: HeadroomSpec) -> "HeadroomPolicy":
        """Parse the spec, or raise BadInput with the name of each bad field."""
        if problem := validation.headroom_problem(spec):
            raise BadInput(problem)
        amounts = {name: quantity.parse(each) for name, each in spec.placeholder.requests.items()}
        min_sizes = tuple(
            (Window(cron(x.cron), zone(x.time_zone), seconds(x.duration)), x.min_size)
            for x in spec.schedules
        )
        return cls(
            spec,
            {name: quantity.in_scheduler_units(name, x) for name, x in amounts.items() if x},
            min_sizes,
            seconds(spec.settling_time),
            seconds(spec.lead_time) if spec.lead_time else None,
        )

    def domain_of(self, node: Node) -> str | None:
        """Return the node's `spreadBy` value ("" without one), or None if it is not selected."""
        labels, selector = node.metadata.labels, self.spec.node_selector
        if selector and not selector.matches(labels):
            return None
        return labels.get(self.spec.spread_by) if self.spec.spread_by else ""

    def tolerates(self, node: Node) -> bool:
        lasting = (each for each in node.spec.taints if not is_transient_taint(each.key))
        return taints.tolerates_all(lasting, self.spec.tolerations)

    def has_disk(self, node: Node) -> bool | None:
        """Whether the node has the free space of `spec.disk`. None if the node reports none."""
        if disk := self.spec.disk:
            free = node.metadata.annotations.get(FREE_ANNOTATION_PREFIX + disk.pool, "")
            with contextlib.suppress(BadInput):
                return quantity.value(free) >= quantity.value(disk.size)
        return None

"""A valid Headroom's spec, parsed once."""

import contextlib
from dataclasses import dataclass

from elbowroom.api.diskpool import FREE_ANNOTATION_PREFIX
from elbowroom.api.headroom import HeadroomSpec, MinSize
from elbowroom.headroom.model import durations, schedules, validation
from elbowroom.headroom.model.schedules import Window
from elbowroom.kube import quantity, taints
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import Node
from elbowroom.scheduling.placement import is_transient_taint


@dataclass(frozen=True)
class HeadroomPolicy:
    spec: HeadroomSpec
    # What one placeholder requests, in the scheduler's units, without zeros.
    unit: dict[str, int]
    floors: tuple[tuple[Window, MinSize], ...]
    settling_seconds: float
    lead_seconds: float | None

    @classmethod
    def of(cls, spec: HeadroomSpec) -> "HeadroomPolicy":
        """Raises BadInput, with each bad field's name."""
        if problem := validation.headroom_problem(spec):
            raise BadInput(problem)
        amounts = {name: quantity.parse(each) for name, each in spec.placeholder.requests.items()}
        windows = [
            Window(
                schedules.cron(x.cron), schedules.zone(x.time_zone), durations.seconds(x.duration)
            )
            for x in spec.schedules
        ]
        return cls(
            spec,
            {name: quantity.in_scheduler_units(name, x) for name, x in amounts.items() if x},
            tuple(zip(windows, (each.min_size for each in spec.schedules), strict=True)),
            durations.seconds(spec.settling_time),
            durations.seconds(spec.lead_time) if spec.lead_time else None,
        )

    def domain_of(self, node: Node) -> str | None:
        """None for a node that is not selected."""
        labels, selector = node.metadata.labels, self.spec.node_selector
        if selector and not selector.matches(labels):
            return None
        return labels.get(self.spec.spread_by) if self.spec.spread_by else ""

    def tolerates(self, node: Node) -> bool:
        lasting = (each for each in node.spec.taints if not is_transient_taint(each.key))
        return taints.admits(lasting, self.spec.tolerations)

    def has_disk(self, node: Node) -> bool | None:
        """Whether it has the free space that `disk` asks for. None if it does not tell."""
        if disk := self.spec.disk:
            free = node.metadata.annotations.get(FREE_ANNOTATION_PREFIX + disk.pool, "")
            with contextlib.suppress(BadInput):
                return quantity.value(free) >= quantity.value(disk.size)
        return None

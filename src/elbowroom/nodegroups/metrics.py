"""The Prometheus gauges of NodeGroups."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import get_args

from prometheus_client.core import GaugeMetricFamily

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Phase
from elbowroom.kube.meta import find_condition
from elbowroom.kube.metrics import collected


def published(groups: Iterable[NodeGroup]) -> AbstractContextManager[None]:
    def collect() -> Iterator[GaugeMetricFamily]:
        wanted, ready_nodes, ready = (
            GaugeMetricFamily(f"elbowroom_node_group_{name}", text, labels=["group"])
            for name, text in (
                ("wanted_nodes", "The group's spec.replicas."),
                ("ready_nodes", "Its own nodes that are Ready and staying."),
                ("ready", "1 while its Ready condition holds."),
            )
        )
        members = GaugeMetricFamily(
            "elbowroom_node_group_members", "Its VMs, by phase.", labels=["group", "phase"]
        )
        for group in groups:
            if group.spec.replicas is not None:
                wanted.add_metric([group.name], group.spec.replicas)
            if group.status.ready_replicas is not None:
                ready_nodes.add_metric([group.name], group.status.ready_replicas)
            condition = find_condition(group.status.conditions, "Ready")
            ready.add_metric([group.name], condition is not None and condition.status == "True")
            phases = Counter(member.phase for member in group.status.members)
            for phase in get_args(Phase):
                members.add_metric([group.name, phase], phases[phase])
        yield from (wanted, ready_nodes, ready, members)

    return collected(collect)

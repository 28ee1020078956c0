"""Assembles the report of `status` from its sections. The fields are its JSON keys."""

from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.ipam.model.address_capacity import capacity_of
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.resource import Query
from elbowroom.reports import history
from elbowroom.reports.status import (
    addresses,
    compute,
    disks,
    gauges,
    headline,
    headrooms,
    more_nodes,
    node_groups,
    waiting_pods,
)
from elbowroom.reports.status.more_nodes import MoreNodes
from elbowroom.reports.status.waiting_pods import WaitingPods

_SECTIONS = (addresses, disks, compute, headrooms, node_groups, more_nodes, waiting_pods)
_QUERIES = dict.fromkeys(query for section in _SECTIONS for query in section.QUERIES)
QUERIES: tuple[Query[Any], ...] = (*_QUERIES, history.HISTORIES)


class StatusReport(msgspec.Struct, rename="camel"):
    summary: str
    next_wall: Wall | None
    # Whether that wall has been hit already, and if not, the days until then.
    reached: bool
    days_left: int | None
    more_nodes: MoreNodes
    more_nodes_by_group: dict[str, MoreNodes]
    waiting_pods: WaitingPods | None
    walls: list[gauges.Gauge]
    history_days: int | None
    nodes: int | None
    addresses: addresses.AddressReport
    disks: list[disks.PoolReport] | None
    compute: compute.ComputeReport
    headrooms: list[headrooms.HeadroomReport] | None
    node_groups: list[node_groups.NodeGroupReport] | None


def status(snapshot: Snapshot) -> StatusReport:
    nodes = None if ALL_NODES in snapshot.unknown else len(snapshot[ALL_NODES])
    ipam = capacity_of(snapshot)
    blocks, pools = addresses.report(snapshot, ipam), disks.report(snapshot)
    usage_index = NodeUsageIndex.of(snapshot)
    load, groups = compute.report(snapshot, usage_index), node_groups.report(snapshot)
    past, waiting = history.of(snapshot), waiting_pods.report(snapshot)
    more, by_group = more_nodes.report(snapshot)
    walls = [
        gauges.with_trend(each, past, snapshot.time.date())
        for each in gauges.of(blocks, pools or [], load, groups or [], by_group)
    ]
    state = headline.HeadlineInput(nodes, blocks, waiting, walls, more, groups or [], by_group)
    first = headline.of(state)
    return StatusReport(
        summary=first.sentence,
        next_wall=first.wall,
        reached=first.reached,
        days_left=first.days_left,
        more_nodes=more,
        more_nodes_by_group=by_group,
        waiting_pods=waiting,
        walls=walls,
        history_days=None if history.HISTORIES in snapshot.unknown else len(past.days),
        nodes=nodes,
        addresses=blocks,
        disks=pools,
        compute=load,
        headrooms=headrooms.report(snapshot, usage_index),
        node_groups=groups,
    )

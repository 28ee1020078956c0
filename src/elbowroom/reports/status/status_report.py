"""Assembles the report of `status` from its sections. The fields are its JSON keys."""

from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.ipam.model import services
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
    waste,
)
from elbowroom.reports.status.compute import LabelValueReport
from elbowroom.reports.status.more_nodes import MoreNodes
from elbowroom.reports.status.waiting_pods import WaitingPods
from elbowroom.reports.status.waste import Waste

_SECTIONS = (addresses, disks, compute, headrooms, node_groups, more_nodes, services)
_QUERIES = dict.fromkeys(query for section in _SECTIONS for query in section.QUERIES)
# Of no use without the pods.
WAITING_POD_QUERIES = tuple(
    x for x in dict.fromkeys((*waiting_pods.QUERIES, *waste.QUERIES)) if x not in _QUERIES
)
QUERIES: tuple[Query[Any], ...] = (*_QUERIES, *WAITING_POD_QUERIES, history.HISTORIES)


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
    services: services.ServiceReport
    disks: list[disks.PoolReport] | None
    compute: compute.ComputeReport
    headrooms: list[headrooms.HeadroomReport] | None
    node_groups: list[node_groups.NodeGroupReport] | None
    # The nodes that could go. Null if the pods or the budgets are unknown.
    waste: Waste | None = None
    # Only with `--by`: the label's key, and the figures for each of its values.
    by_key: str | msgspec.UnsetType = msgspec.UNSET
    by: list[LabelValueReport] | msgspec.UnsetType | None = msgspec.UNSET


def status(
    snapshot: Snapshot, by: str | None = None, usage_index: NodeUsageIndex | None = None
) -> StatusReport:
    nodes: int | None = len(snapshot[ALL_NODES]) + len(snapshot.unreadable.get(ALL_NODES, ()))
    if ALL_NODES in snapshot.unknown and snapshot.why_unlisted(ALL_NODES):
        nodes = None
    ipam = capacity_of(snapshot)
    blocks, pools = addresses.report(snapshot, ipam), disks.report(snapshot)
    usage_index = usage_index or NodeUsageIndex.of(snapshot)
    loads = compute.node_loads(snapshot, usage_index)
    load, groups = compute.report(snapshot, loads), node_groups.report(snapshot)
    past, cluster_ips = history.of(snapshot), services.report(snapshot)
    more, by_group = more_nodes.report(snapshot, ipam)
    spare = headrooms.report(snapshot, usage_index)
    by_label = msgspec.UNSET if by is None else compute.by_label(snapshot, loads, by)
    # The two simulations that follow set the operator's peak memory.
    del ipam, usage_index, loads
    waiting = waiting_pods.report(snapshot)
    walls = [
        gauges.with_trend(each, past, snapshot.time.date())
        for each in gauges.of(blocks, cluster_ips, pools or [], load, groups or [], by_group)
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
        services=cluster_ips,
        disks=pools,
        compute=load,
        headrooms=spare,
        node_groups=groups,
        waste=waste.report(snapshot),
        by_key=msgspec.UNSET if by is None else by,
        by=by_label,
    )

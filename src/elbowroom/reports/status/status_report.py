"""How much room a cluster has left."""

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.ipam.model.address_capacity import capacity_of
from elbowroom.kube.objects.node import ALL_NODES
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

QUERIES = tuple(
    dict.fromkeys(
        (
            *addresses.QUERIES,
            *disks.QUERIES,
            *compute.QUERIES,
            *headrooms.QUERIES,
            *node_groups.QUERIES,
            *more_nodes.QUERIES,
            *waiting_pods.QUERIES,
            history.HISTORIES,
        )
    )
)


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
    census = NodeUsageIndex.of(snapshot)
    load, groups = compute.report(snapshot, census), node_groups.report(snapshot)
    past, waiting = history.of(snapshot), waiting_pods.report(snapshot)
    more, by_group = more_nodes.report(snapshot, ipam)
    walls = [
        gauges.with_trend(each, past, snapshot.time.date())
        for each in gauges.of(blocks, pools or [], load, groups or [], by_group)
    ]
    first = headline.of(
        headline.HeadlineInput(nodes, blocks, waiting, walls, more, groups or [], by_group)
    )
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
        headrooms=headrooms.report(snapshot, census),
        node_groups=groups,
    )

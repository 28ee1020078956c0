"""The plan of a DiskPool manifest: which nodes would serve the pool."""

from elbowroom.api.diskpool import DiskPool
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.reports.plan import caveats
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport
from elbowroom.storage.model import node_scoring
from elbowroom.storage.model.volume_binding import cluster_capacity_of


def disk_pool(snapshot: Snapshot, source: DiskPool) -> PlanReport:
    """Plan a DiskPool that has been applied to the snapshot."""
    capacity = cluster_capacity_of(snapshot)
    pool, what = capacity.pools[source.name], f"DiskPool {source.name}"
    groups = {x.name: y for x in snapshot[ALL_NODES] if (y := pool.group_for(x.metadata.labels))}
    why = snapshot.unknown.get(ALL_NODES) or snapshot.unknown.get(ALL_NODE_STORAGES)
    if why or (groups and not snapshot[ALL_NODE_STORAGES]):
        why = why or "no agent has reported its node's disks"
        return caveats.cannot_tell(what, len(groups), why, snapshot)
    nodes = [
        NodePlacement(name, 1)
        if pool.name in capacity.node_pools(name)
        else NodePlacement(name, 0, "disk", f"reports no volume group named {group}")
        for name, group in sorted(groups.items())
    ]
    totals = node_scoring.totals(capacity, pool.name)
    plan = PlanReport(
        summary=f"{what} would have {wording.size(totals.free)} free, on {totals.nodes:,} of the"
        f" {wording.counted(len(groups), 'node')} that it selects.",
        fits=0 < totals.nodes == len(groups),
        wanted=len(groups),
        count=totals.nodes,
        nodes=nodes,
        unknown=caveats.unread(snapshot),
    )
    if lacking := [each.name for each in nodes if not each.count]:
        plan.wall = "disk"
        plan.reason = f"its volume group is not reported on {wording.listed(lacking)}"
        plan.fix = (
            "Run the agent there, and create the volume group with vgcreate or `devices`."
            " Or narrow the nodeSelector."
        )
    elif not groups:
        plan.wall, plan.reason = "placement", f"{what} selects no node"
        plan.fix = "Label the nodes, or change the nodeSelector."
    return plan

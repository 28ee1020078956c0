"""Shows a scale-up the nodes that a consolidation has cordoned, so that none is bought again."""

from elbowroom.api.consolidation import record_of
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model.consolidation import settings
from elbowroom.autoscaling.model.consolidation.packing import uncordoned
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.nodegroups.cluster_cache import CORDONED
from elbowroom.scheduling import surge


def as_if_given_back(snapshot: Snapshot) -> Snapshot:
    """Return a copy in which those nodes take pods, as they will as soon as a pod needs one."""
    groups, snapshot = snapshot[ALL_NODE_GROUPS], snapshot.copy()
    draining = {name for record in filter(None, map(record_of, groups)) for name in record.nodes}
    members = (x for g in groups if settings.consolidation_of(g) for x in g.status.members)
    # A node that has been given back keeps its cordon, and then the cordon's taint, for a moment.
    if names := draining | {member.name for member in members if member.is_replica}:
        snapshot[ALL_NODES] = (
            uncordoned(x)
            if x.name in names and (CORDONED in x.metadata.annotations or not x.spec.unschedulable)
            else x
            for x in snapshot[ALL_NODES]
        )
        # A released pod and the pod that waits in its place need room only once.
        snapshot[ALL_PODS] = (
            x
            for x in snapshot[ALL_PODS]
            if not (x.spec.node_name in names and surge.is_released(x))
            and not (x.terminating and x.spec.node_name in draining)
        )
    return snapshot

"""Counts the new nodes that pending pods need, where the autoscaler would add useless ones.

The autoscaler backs a group off after a refused increase, but only skips a group that is at its
maximum. So the count lowers the reported maximum.
"""

from collections.abc import Sequence
from typing import Any

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.externalgrpc import pinned, starting
from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import ALL_CLAIMS
from elbowroom.kube.resource import Query
from elbowroom.scheduling.pods import is_pending

QUERIES: tuple[Query[Any], ...] = scale_up.QUERIES


def is_pending_with_claims(pod: Pod) -> bool:
    """Whether the pod has PVCs and no node. The autoscaler may see it Unschedulable first."""
    return _awaits_scheduler(pod) and bool(pod.claim_keys)


def useful_nodes(snapshot: Snapshot, groups: Sequence[NodeGroup]) -> dict[str, int]:
    """Count the useful new nodes of each group that the autoscaler would scale up in vain."""
    keys = {key for x in snapshot[ALL_PODS] if is_pending_with_claims(x) for key in x.claim_keys}
    claims = [claim for claim in snapshot[ALL_CLAIMS] if claim.key in keys]
    causes = (pinned.affected_groups, starting.affected_groups)
    affected = {x.name: x for cause in causes for x in cause(snapshot, claims, groups)}
    if not affected:
        return {}
    # The autoscaler serves the pods of every scheduler.
    waiting = filter(_awaits_scheduler, snapshot[ALL_PODS])
    pods = [x for x in waiting if x.unschedulable and not x.status.nominated_node_name]
    useful = {}
    for name, group in affected.items():
        simulator = ScaleUpSimulator(snapshot, [group])
        simulator.place_all(scale_up.in_packing_order(map(simulator.scheduler.pending_pod, pods)))
        useful[name] = simulator.added[name]
    return useful


def _awaits_scheduler(pod: Pod) -> bool:
    return is_pending(pod) and not pod.spec.scheduling_gates

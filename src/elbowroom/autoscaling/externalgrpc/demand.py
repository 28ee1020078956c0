"""How many new nodes the waiting pods need, for the groups that the autoscaler would overgrow.

The autoscaler backs a group off after a refused increase, but only skips one that is at its
maximum. So we lower the maximum.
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

QUERIES: tuple[Query[Any], ...] = scale_up.QUERIES


def waits_with_claims(pod: Pod) -> bool:
    """Even before the scheduler gives it up, which the autoscaler may learn sooner than we do."""
    return _waits(pod) and bool(pod.claim_keys)


def useful_nodes(snapshot: Snapshot, groups: Sequence[NodeGroup]) -> dict[str, int]:
    """By name, for those of the groups that the autoscaler would grow in vain."""
    keys = {key for pod in snapshot[ALL_PODS] if waits_with_claims(pod) for key in pod.claim_keys}
    claims = [claim for claim in snapshot[ALL_CLAIMS] if claim.key in keys]
    causes = (pinned.misled, starting.misled)
    misled = {x.name: x for cause in causes for x in cause(snapshot, claims, groups)}
    # The autoscaler serves the pods of every scheduler.
    pods = [x for x in snapshot[ALL_PODS] if _waits(x) and x.unschedulable] if misled else []
    pods = [pod for pod in pods if not pod.status.nominated_node_name]
    useful = {}
    for name, group in misled.items():
        simulator = ScaleUpSimulator(snapshot, [group])
        simulator.place_all(scale_up.in_packing_order(map(simulator.scheduler.pending_pod, pods)))
        useful[name] = simulator.added[name]
    return useful


def _waits(pod: Pod) -> bool:
    gone = pod.terminating or pod.status.finished
    return not (pod.spec.node_name or pod.spec.scheduling_gates or gone)

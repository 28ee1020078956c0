"""The autoscaler and the planners of two groups, in one loop against the simulated cloud."""

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, Scaling
from elbowroom.api.nodegroup_status import NewNode
from elbowroom.autoscaling.controllers.unneeded_nodes import UnneededNodes
from elbowroom.autoscaling.model import decision
from elbowroom.kube.cache import Caches
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from tests.autoscaling.model.test_decision import waiting
from tests.support.fleet import Fleet
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of

PODS = 5


def failing(name, join_timeout):
    """None of its VMs joins."""
    fleet = Fleet(replicas=0, ssh=None, joinTimeoutSeconds=join_timeout)
    fleet.group.metadata.name = name
    fleet.group.spec.scaling = Scaling(max=10)
    fleet.joins = lambda name: False
    return fleet


async def test_two_failing_groups_add_one_wave_each_and_then_single_vms():
    # Each has time to give up its VMs, which ends its setback, before the other's fail.
    fleets = {"a": failing("a", 1800), "b": failing("b", 1200)}
    unneeded = UnneededNodes(CachedClusterState(Caches(None)))
    ranges = pod_range("r", "10.64.0.0/16 by 24")
    snapshot = snapshot_of(decision.QUERIES, ranges, *waiting(PODS), live=True)
    # By group, how many VMs each pass has ordered.
    orders = {name: [] for name in fleets}
    for seconds in range(0, 4 * 3600, 120):
        for name, fleet in fleets.items():
            fleet.wait(120)
            before = fleet.simulator.writes["deployVirtualMachine"]
            await fleet.reconcile_once()
            if ordered := fleet.simulator.writes["deployVirtualMachine"] - before:
                orders[name].append(ordered)
            fleet.group.status.new_node = NewNode(allocatable={"cpu": "4", "memory": "16Gi"})
        groups = [fleet.group for fleet in fleets.values()]
        snapshot[ALL_NODE_GROUPS], snapshot.time = groups, fleets["a"].now
        decided = decision.decide(snapshot, unneeded.candidates(groups, seconds))
        for name, purchases in decided.purchases.items():
            fleets[name].group.status.purchases = purchases
        for name, resize in decided.resizes.items():
            fleets[name].set_replicas(resize.replicas)
    for first, *later in orders.values():
        assert (first, set(later)) == (PODS, {1})

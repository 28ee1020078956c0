import msgspec

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.kube.objects.node import Node
from elbowroom.nodegroups import marking
from tests.support import traps, workloads


def test_a_rollout_of_cluster_api_is_not_said_to_take_the_marked_node_first():
    group = msgspec.convert(traps.cluster_api_group({}), NodeGroup)
    group.spec.replicas, group.status.members = 1, [Member("a", "Joined")]
    said = marking.when(group, group.status.members[0], msgspec.convert(workloads.node("a"), Node))
    assert said == "NodeGroup workers removes it first when it next scales down"

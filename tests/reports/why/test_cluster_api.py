import pytest

from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.status import node_groups
from tests.reports.plan.planning import OUR_DISKS, disk_node
from tests.reports.why.asking import ask, claim, cluster, refused
from tests.support import traps as t
from tests.support.address_reports import findings
from tests.support.snapshots import snapshot_of
from tests.support.workloads import node

HELD = [{"name": "a", "machine": "m0", "phase": "Draining"}]


def group(type, status, reason, replicas=1):
    condition = {"type": type, "status": status, "reason": reason, "message": "the cause"}
    status = {"replicas": replicas, "members": HELD, "conditions": [condition]}
    return t.cluster_api_group(status, kubeconfigSecret="far")


def empty_group(**status):
    made = t.cluster_api_group({"replicas": 0} | status)
    made["spec"] |= {"replicas": 0, "scaling": {"max": 3}}
    return made


@pytest.mark.parametrize(
    ("type", "status", "reason", "wall", "fix"),
    [
        ("Warning", "True", "MachineHeld", "disk", "the volumes, or give them up"),
        ("Warning", "True", "UnknownNodeSize", "nodes", "the CPU and memory of one node"),
        ("Ready", "False", "NoCredentials", "nodes", "the Secret far, in the operator's namespace"),
        ("Ready", "False", "NeverJoined", "nodes", "machines -n prod -l cluster.x-k8s.io/"),
        ("Ready", "False", "ScaledElsewhere", "nodes", "the NodeGroup, and not its"),
        ("Ready", "False", "ReplicasSetByTopology", "nodes", "Cluster API scales to 1"),
        ("Ready", "False", "ClusterAutoscalerConflict", "nodes", "remove that first"),
    ],
)
def test_a_group_gives_its_cause_and_a_fix(type, status, reason, wall, fix):
    objects = node("a"), group(type, status, reason)
    found = ask("nodegroup/workers", *objects)
    assert (found.waiting, found.wall) == (True, wall)
    assert "the cause" in found.reason
    assert fix in found.fix
    snapshot = snapshot_of(diagnosis.QUERIES, *objects, live=True)
    [finding] = findings(snapshot, "group-not-ready", "group-warning")
    assert fix in finding.fix


def test_a_group_that_fails_before_it_is_counted_is_not_said_to_be_unseen():
    found = ask("nodegroup/workers", group("Ready", "False", "NoCredentials", replicas=None))
    assert (found.reason, found.notes) == ("the cause", [])
    assert "has not seen its spec" in ask("nodegroup/workers", t.cluster_api_group()).reason


def test_a_pod_is_told_of_the_size_that_keeps_a_group_s_labels_unknown():
    found = ask("p", node("a"), empty_group(), refused(nodeSelector={"role": "batch"}))
    assert "capacity.cluster-autoscaler.kubernetes.io/cpu" in found.reason
    assert found.fix.endswith("elbowroom why nodegroup/workers")


def test_a_pod_is_told_where_to_list_the_machines_disks():
    sized = empty_group(newNode={"allocatable": {"cpu": "4", "memory": "16Gi"}})
    objects = *disk_node("a", 1), *OUR_DISKS, claim("data", "5Gi"), refused(claims=["data"])
    assert "disks in spec.nodeTemplate.disks" in ask("p", sized, *objects).reason


def test_a_node_and_status_name_the_machine():
    objects = node("a"), node("b"), group("Warning", "True", "MachineHeld")
    assert "Its Machine m0 waits to be deleted" in ask("node/a", *objects).notes[0]
    assert "Machine" not in str(ask("node/b", *objects).notes)
    [report] = node_groups.report(cluster(*objects))
    assert (report.machine_deployment, report.nodes[0].machine) == ("prod/md-0", "m0")

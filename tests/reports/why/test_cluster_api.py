import pytest

from elbowroom.reports.status import node_groups
from tests.reports.why.asking import ask, cluster
from tests.support import traps as t
from tests.support.workloads import node

HELD = [{"name": "a", "machine": "m0", "phase": "Draining"}]


def group(type, status, reason):
    condition = {"type": type, "status": status, "reason": reason, "message": "the cause"}
    return t.cluster_api_group({"replicas": 1, "members": HELD, "conditions": [condition]})


@pytest.mark.parametrize(
    ("type", "status", "reason", "wall", "fix"),
    [
        ("Warning", "True", "MachineHeld", "disk", "Take the step"),
        ("Warning", "True", "UnknownNodeSize", "nodes", "Take the step"),
        ("Ready", "False", "ReplicasSetByTopology", "nodes", "Cluster API scales to 1"),
        ("Ready", "False", "ClusterAutoscalerConflict", "nodes", "remove that first"),
    ],
)
def test_a_group_gives_its_cause_and_a_fix(type, status, reason, wall, fix):
    found = ask("nodegroup/workers", node("a"), group(type, status, reason))
    assert (found.waiting, found.wall) == (True, wall)
    assert "the cause" in found.reason
    assert fix in found.fix


def test_a_node_and_status_name_the_machine():
    objects = node("a"), node("b"), group("Warning", "True", "MachineHeld")
    assert "Its Machine m0 waits to be deleted" in ask("node/a", *objects).notes[0]
    assert "Machine" not in str(ask("node/b", *objects).notes)
    [report] = node_groups.report(cluster(*objects))
    assert (report.machine_deployment, report.nodes[0].machine) == ("prod/md-0", "m0")

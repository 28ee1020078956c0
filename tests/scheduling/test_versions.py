"""What differs between versions of Kubernetes."""

import pytest

from elbowroom.kube import meta
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.kube.taints import Taint, Toleration
from elbowroom.scheduling import features
from tests.reports.plan.planning import cluster
from tests.support import workloads as made


def test_during_a_resize_each_container_holds_its_own_largest_request():
    def cores(**amounts):
        return [{"name": k, "resources": {"requests": {"cpu": x}}} for k, x in amounts.items()]

    pod = {
        "spec": {"containers": cores(a=3, b=1)},
        "status": {"containerStatuses": cores(a=1, b=3)},
    }
    assert effective_requests(meta.convert(pod, Pod)) == {"cpu": 6000}


@pytest.mark.parametrize(
    ("operator", "bound", "value", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "900", False),
        ("Lt", "900", "-5", True),
        ("Lt", "900", "900", False),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
        ("Gt", "900", str(2**63), False),
        ("equal", "900", "900", False),
    ],
)
def test_a_toleration_compares_numbers(operator, bound, value, tolerated):
    taint = Taint("sla", "NoSchedule", value)
    assert Toleration("sla", operator, bound).tolerates(taint) is tolerated


@pytest.mark.parametrize(
    ("versions", "stored", "kept"),
    [
        (["v1.33.4+k3s1"], False, False),
        (["v1.33.4"], True, True),
        (["v1.31.0", "v1.34.1"], False, True),
        ([""], False, True),
    ],
)
def test_pod_level_resources_need_1_34_or_a_pod_that_has_them(versions, stored, kept):
    nodes = [made.node(f"n{index}") for index in range(len(versions))]
    for node, version in zip(nodes, versions, strict=True):
        node["status"]["nodeInfo"] = {"kubeletVersion": version}
    pods = [made.pod("p", "n0", resources={"requests": {"cpu": "1"}})] if stored else []
    assert features.pod_level_resources(cluster(*nodes, *pods)) is kept

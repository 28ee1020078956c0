"""Reports and scale-ups on a tenant's odd objects, for more seeds than an API server can take."""

import msgspec
import pytest

from elbowroom.autoscaling.model import decision
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.kube import manifests, replies
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.objects.storage import ALL_CLAIMS
from elbowroom.reports import metrics, sources
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.html import render
from elbowroom.reports.plan import adding, files, node_failure
from elbowroom.reports.queries import QUERIES
from elbowroom.reports.snapshot import writing
from elbowroom.reports.status import status_report
from elbowroom.reports.why import kinds, why
from tests.autoscaling.model import test_decision as decisions
from tests.support import disks, headroom
from tests.support import traps as t
from tests.support.odd_objects import RESERVED, OddObjects
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of

REFUSED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def with_odd_objects(seed):
    nodes = t.machine("a", "10.64.0.0/24"), t.machine("b", "10.64.1.0/24")
    ours = t.disk_pool(), t.storage_class(), t.headroom(percentOfRequests=10)
    group = decisions.group(cpu="64")
    group["spec"]["nodeTemplate"] = {"taints": [RESERVED]}
    waiting = headroom.pod("web", "60", tolerations=[RESERVED])
    waiting["status"] = {"conditions": [REFUSED]}
    addresses = pod_range("pods", "10.64.0.0/16 by 24")
    snapshot = snapshot_of(QUERIES, addresses, *nodes, *ours, group, waiting)
    snapshot.live = True
    for resource, body in OddObjects(seed, "tenant", "ab").of_each_kind(4):
        names = body["metadata"]
        names |= {"uid": names["name"], "resourceVersion": "1", "creationTimestamp": t.LONG_AGO}
        if resource == PODS:
            bound = "nodeName" in body["spec"]
            body["status"] = {"phase": "Running"} if bound else {"conditions": [REFUSED]}
        page = msgspec.json.encode({"metadata": {}, "items": [body]})
        for query in QUERIES:
            if query.resource.kind == resource.kind and query.covers("tenant", names["name"]):
                found = replies.listing(page, query)[0].complete()
                snapshot[query] = [*snapshot._objects.get(query, ()), *found]
    return snapshot


@pytest.mark.parametrize("seed", range(8))
def test_every_report_answers(seed, tmp_path):
    snapshot = with_odd_objects(seed)
    report = status_report.status(snapshot)
    samples = [x for family in metrics.families(report, snapshot.time) for x in family.samples]
    assert all(float(each.value) >= 0 for each in samples if each.name.endswith("_used"))
    assert report.nodes == 2
    assert decisions.sizes(decision.decide(snapshot, ScaleDownCandidates())) == {"w": (1,)}
    for query in (ALL_PODS, ALL_CLAIMS, *kinds.WORKLOADS):
        for each in snapshot[query] if seed < 4 else ():
            found = why.why(snapshot, kinds.Target(query, each.name, each.metadata.namespace))
            assert msgspec.json.decode(msgspec.json.encode(found))["reason"]
    pod = manifests.parse(msgspec.json.encode(disks.pod("new")))
    for plan in (
        adding.add_nodes(snapshot, 1, None),
        node_failure.plan_outage(snapshot, lose_busiest=1),
        files.plan_file(snapshot.copy(), pod, "default", None),
    ):
        assert "</html>" in render.plan_page(snapshot, plan)
    assert "</html>" in render.doctor_page(snapshot, diagnosis.diagnose(snapshot))
    for write in (writing.as_json, writing.as_yaml):
        (saved := tmp_path / "saved").write_text(
            "".join(write(writing.items_of(snapshot, QUERIES)))
        )
        assert status_report.status(sources.from_files([saved], QUERIES)).walls == report.walls


@pytest.mark.parametrize("amount", ["1e999", "1e1002", "7" * 5000], ids=range(3))
def test_a_bound_pod_with_a_huge_request_does_not_stop_a_scale_up(amount):
    huge = headroom.pod("huge", amount, node="n1", phase="Running")
    decided = decisions.decide(decisions.group(), headroom.machine(1), huge, *decisions.waiting(2))
    assert decisions.sizes(decided) == {"w": (2,)}

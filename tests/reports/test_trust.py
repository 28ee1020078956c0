"""What a tenant writes in its own namespace says nothing about the cluster's components."""

import json

import pytest

from elbowroom.api import leadership
from elbowroom.api.headroom import OWNER_LABEL
from elbowroom.cluster.snapshot_source import SnapshotSource
from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.ipam.model import cni
from elbowroom.kube.cache import Caches
from elbowroom.reports import history, sources
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.plan import adding
from elbowroom.reports.queries import QUERIES
from elbowroom.reports.snapshot import writing
from elbowroom.reports.status import status_report
from tests.formats import stored
from tests.support import traps as t
from tests.support.caches import put
from tests.support.commands import assert_could_not_run, elbowroom
from tests.support.ranges import config_map, pod_range
from tests.support.snapshots import cilium, snapshot_of

CLUSTER = [
    pod_range("pods", "10.1.0.0/23 by 24"),
    t.machine("a", "10.1.0.0/24"),
    t.headroom(),
    t.lease("kube-system/elbowroom"),
]
PLACEHOLDER = t.pod("spare", "a", priority=-1, metadata={"labels": {OWNER_LABEL: "spare"}})
COMPONENTS = {
    "upstream's Lease": t.lease("x/node-ipam-controller"),
    "our Lease": t.lease("x/elbowroom"),
    "our Lease's Service range": t.edited(
        t.lease("x/elbowroom"),
        annotations={leadership.PARTS: "addresses", leadership.SERVICE_CIDRS: "10.1.1.0/24"},
    ),
    "Cilium": cilium(ipam="cluster-pool"),
    "the autoscaler": t.autoscaler(cutoff=0),
    "kube-proxy": t.workload("DaemonSet", "kube-proxy", "--cluster-cidr=10.9.0.0/16"),
    "our Deployment": t.workload("Deployment", "elbowroom", "operator"),
    "our history": config_map("x", history.NAME, {"2020-01-01": '{"cpu":[1,1]}'}),
}


def read(*manifests):
    return snapshot_of(QUERIES, *(t.edited(x, resourceVersion="1") for x in manifests), live=True)


def answers(*manifests):
    snapshot = read(*CLUSTER, *manifests)
    findings = diagnosis.diagnose(snapshot).findings
    return status_report.status(snapshot), findings, adding.add_nodes(snapshot, 2, None)


def operator_in(namespace):
    return t.headroom() | {"status": {"operatorNamespace": namespace}}


@pytest.mark.parametrize("name", COMPONENTS)
def test_only_a_trusted_namespace_changes_an_answer(name):
    without = answers()
    assert answers(t.edited(COMPONENTS[name], namespace="tenant")) == without
    assert answers(t.edited(COMPONENTS[name], namespace="elbowroom")) != without


def test_every_query_for_components_is_confined_to_trusted_namespaces():
    unconfined = {
        str(query)
        for query in QUERIES
        if query.resource.namespaced and not query.namespace
        if not isinstance(query, EvidenceQuery)
    }
    # Each of these is read as a workload, as the scheduler reads it, or for its own namespace.
    assert unconfined == {
        "pods",
        "daemonsets",
        "persistentvolumeclaims",
        "csistoragecapacities",
        "limitranges",
        "resourcequotas",
        "networkpolicies",
        "poddisruptionbudgets",
        "proportionalscalers",
        "services",
        # Read only for our hook, which holds a Machine whoever wrote it there.
        "machines",
        *("cronjobs", "deployments", "horizontalpodautoscalers", "jobs", "replicasets"),
        *("replicationcontrollers", "statefulsets"),
    }


def test_a_pod_with_our_label_is_a_placeholder_only_in_the_operators_namespace():
    unlabelled = t.edited(PLACEHOLDER, namespace="ops", labels={})
    labelled = t.edited(PLACEHOLDER, namespace="ops")
    assert answers(labelled) == answers(unlabelled)
    assert answers(labelled, operator_in("ops"))[0].headrooms[0].held == 1


def test_a_tenants_pause_pod_is_blamed_on_itself_and_not_held_by_our_headroom():
    pause = t.pod("fake", "a", image="pause", priority=-1, metadata=PLACEHOLDER["metadata"])
    report, findings, _ = answers(t.edited(pause, namespace="tenant"))
    assert report.headrooms[0].held == 0
    [finding] = [x for x in findings if x.id == "placeholder-blocks-scale-down"]
    assert finding.object.startswith("Pod/tenant/")


def test_a_tenants_proportional_autoscaler_counts_only_for_its_own_namespace():
    def conflicts(*flags):
        program = "cluster-proportional-autoscaler"
        peer = t.workload("Deployment", program, "--target=deployment/dns", *flags)
        peers = [t.edited(peer, namespace="tenant", name=name) for name in "ab"]
        return [x for x in answers(*peers)[1] if x.id == "two-scalers"]

    assert conflicts()
    assert not conflicts("--namespace=kube-system")


def test_doctor_mentions_what_it_leaves_out():
    lines = diagnosis.diagnose(read(t.edited(cilium(), namespace="cni"))).unknown
    assert any("ConfigMap/cni/cilium-config" in x and "--trusted-namespace" in x for x in lines)


def test_one_reading_cannot_tell_whether_a_lease_of_the_future_is_renewed():
    found = diagnosis.diagnose(
        read(*CLUSTER, t.lease("nodeipam/node-ipam-controller", t.FAR_AHEAD))
    )
    assert "two-allocators" not in {each.id for each in found.findings}
    assert any("cannot tell whether Lease/nodeipam/" in line for line in found.unknown)


@pytest.mark.parametrize("trusted", [(), ("cni",)])
def test_the_operators_snapshots_trust_what_its_caches_were_given(trusted):
    caches = Caches(None, trusted)
    watch = SnapshotSource(caches, cni.QUERIES)
    put(caches.of(cni.CILIUM_CONFIG), t.edited(cilium(), namespace="cni"))
    assert bool(cni.own_ipam(watch.snapshot())) == bool(trusted)


def test_a_snapshot_keeps_untrusted_objects_and_what_was_trusted():
    live = read(t.edited(cilium(), namespace="cni"), t.lease("tenant/elbowroom"))
    live.trust = live.trust.including(["scaling"])
    dump = snapshot_of(
        QUERIES, *json.loads("".join(writing.as_json(writing.items_of(live, QUERIES))))["items"]
    )
    assert dump.trust == live.trust
    assert [each.key for each in dump.untrusted(cni.CILIUM_CONFIG)] == ["cni/cilium-config"]


def test_a_released_snapshot_keeps_the_history_and_placeholders_of_any_namespace(tmp_path):
    released, moved = stored.RELEASES / "0.1.0/snapshot.json", tmp_path / "moved.json"
    text = released.read_text()
    moved.write_text(text.replace('"namespace": "kube-system"', '"namespace": "ops"'))
    assert moved.read_text() != text
    before, after = (sources.from_files([path], QUERIES) for path in (released, moved))
    assert status_report.status(after) == status_report.status(before)
    assert any(each.held for each in status_report.status(after).headrooms)
    assert history.of(after).days


async def test_the_flag_of_the_commands():
    stdin = json.dumps([CLUSTER[0], t.edited(cilium(), namespace="cni")])
    for flags, found in (([], False), (["--trusted-namespace", "other,cni"], True)):
        result = await elbowroom("doctor", "--from=-", *flags, stdin=stdin)
        assert ("cni-ignores-blocks" in result.out) == found
    bad = await elbowroom("status", "--from=-", "--trusted-namespace=Not_One", stdin=stdin)
    assert_could_not_run(bad, "--trusted-namespace: 'Not_One' is not a valid name")

"""What the reports say at the wall of a CNI's pools, and when they cannot count them."""

import pytest

from elbowroom.kube import meta
from elbowroom.kube.errors import BadInput
from elbowroom.reports import metrics
from elbowroom.reports.doctor.diagnosis import diagnose
from elbowroom.reports.plan import adding
from elbowroom.reports.status.status_report import status
from tests.reports.plan.planning import plan
from tests.support import cni_pools as c
from tests.support.address_reports import findings, through_a_file
from tests.support.snapshots import thing

A = c.node("a", "192.168.1.1")
POOL = c.ip_pool("first", "10.8.0.0/29", 29)
FULL = c.block("10.8.0.0/29", "a", 8)
RANGE = thing("networking.k8s.io/v1", "ServiceCIDR", "kubernetes", spec={"cidrs": ["10.96.0.0/16"]})
SERVICE = thing("v1", "Service", "default/kubernetes", spec={"clusterIP": "10.96.0.1"})


def starting(name, sandbox="False", **fields):
    pod = c.pod(name, "a", "Pending", **fields)
    pod["metadata"] |= {"uid": name, "resourceVersion": "1", "creationTimestamp": c.LONG_AGO}
    pod["status"]["conditions"] = [{"type": "PodReadyToStartContainers", "status": sandbox}]
    return pod


def test_a_bound_pod_without_an_address_waits_in_status_metrics_and_doctor():
    typo = {"cni.projectcalico.org/ipv4pools": '["none"]'}
    others = starting("pulls", "True"), starting("host", hostNetwork=True)
    others += (starting("typo", annotations=typo),)
    snapshot = c.read(c.CALICO, A, POOL, FULL, starting("stuck"), *others)
    for each in (snapshot, through_a_file(snapshot)):
        report = status(each)
        assert report.summary.startswith("1 pod waits for pod addresses")
        [cause] = report.waiting_pods.causes
        assert (cause.code, cause.pods) == ("NoAddress", ["default/stuck"])
        [finding] = findings(each, "pod-waits")
        assert finding.message.endswith("no free address in IPPool first")
    samples = {x.name: x.samples for x in metrics.families(report, meta.utc_now())}
    assert {x.labels["wall"]: x.value for x in samples["elbowroom_pods_waiting"]}["addresses"] == 1


def test_a_starting_pod_does_not_wait_while_an_address_is_free():
    snapshot = c.read(c.CALICO, A, POOL, c.block("10.8.0.0/29", "a", 7), starting("new"))
    assert status(snapshot).waiting_pods.count == 0


@pytest.mark.parametrize(("running", "waiting"), [(2, 0), (3, 0), (4, 1)])
def test_a_pod_waits_only_beyond_the_four_addresses_of_ciliums_block(running, waiting):
    cilium = c.cluster_pool("10.8.0.0/24", 29), c.cilium_node("a", "10.8.0.0/29")
    pods = (c.pod(f"p{number}", "a") for number in range(running))
    assert status(c.read(*cilium, A, *pods, starting("new"))).waiting_pods.count == waiting


@pytest.mark.parametrize(
    ("manifest", "lacking"),
    [
        (POOL, "no IPAMBlocks"),
        (c.ip_pool("first", "10.8.0.0/24", api=c.V3), "no IPAMBlocks"),
        (POOL | {"metadata": {"name": "x", "uid": "x"}, "spec": {"blockSize": "26"}}, "blockSize"),
        (c.cilium_node("a", "10.8.0.0/24"), "no ConfigMap cilium-config"),
    ],
)
def test_a_file_with_some_of_a_cnis_objects_is_told_what_it_lacks(manifest, lacking):
    assert lacking in status(c.read(A, c.pod("web", "a"), manifest, live=False)).addresses.reason


@pytest.mark.parametrize(
    ("manifests", "forbidden", "reason"),
    [
        ((RANGE, SERVICE), (), None),
        ((RANGE, SERVICE), ("services", "ipaddresses"), "services is forbidden"),
        ((SERVICE,), (), "there is no ServiceCIDR, and kube-apiserver's flags cannot be seen"),
    ],
)
def test_doctor_says_when_it_cannot_check_the_service_range(manifests, forbidden, reason):
    unknown = diagnose(c.read(A, *manifests, forbidden=forbidden)).unknown
    said = [each for each in unknown if each.startswith("cannot check the Service range")]
    assert said == ([f"cannot check the Service range: {reason}"] if reason else [])


def test_where_native_routing_cannot_be_widened_the_step_keeps_the_proposed_cidr():
    config = c.cluster_pool("10.8.0.0/24", ipv4_native_routing_cidr="10.8.0.0/24")
    snapshot = c.read(config, c.node("a", "10.8.1.1"), c.cilium_node("a", "10.8.0.0/24"))
    report = adding.add_nodes(snapshot, 1, None)
    cidrs = report.changes[0].body["data"]["cluster-pool-ipv4-cidr"].split()
    [step] = report.steps
    assert f"nonMasqueradeCIDRs={{{','.join(sorted(cidrs))}}}" in step and "instead" not in step


def test_a_node_inside_a_calico_pool_is_mended_by_a_reservation():
    inside = c.CALICO, c.node("a", "10.8.0.5"), POOL, FULL
    [finding] = findings(c.read(*inside), "range-overlaps-machines")
    assert finding.fix.startswith("create an IPReservation")
    assert not findings(c.read(*inside, c.reservation("10.8.0.4/30")), "range-overlaps-machines")


def test_plan_says_how_a_pool_on_its_own_is_checked():
    with pytest.raises(BadInput, match="give it to `status` or `doctor` with --from"):
        plan(c.read(c.CALICO, A, POOL, FULL), c.ip_pool("second", "10.9.0.0/24"))


def test_the_helm_command_names_the_release_also_from_a_snapshot():
    config = c.cluster_pool("10.8.0.0/24")
    config["metadata"]["annotations"] = {"meta.helm.sh/release-name": "cni"}
    snapshot = through_a_file(c.read(config, A, c.cilium_node("a", "10.8.0.0/24")))
    assert "helm upgrade cni cilium/cilium" in adding.add_nodes(snapshot, 1, None).fix


def test_no_second_entry_is_proposed_while_the_first_has_no_pool():
    entries = [{"name": "first", "cidr": "10.8.0.0/29"}, {"name": "pool-2", "cidr": "10.9.0.0/24"}]
    spec = {"calicoNetwork": {"ipPools": entries}}
    installation = thing("operator.tigera.io/v1", "Installation", "default", spec=spec)
    report = adding.add_nodes(c.read(installation, A, POOL, FULL), 1, None)
    assert report.fix.startswith("The Installation lists 10.9.0.0/24") and not report.changes

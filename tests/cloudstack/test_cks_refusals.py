"""Requests that CKS is bound to fail: first what CKS alone does, and then that we refuse."""

import pytest

from elbowroom.cloudstack.cks import kubernetes, requests
from elbowroom.cloudstack.cks.access import ManagementServerUnknown
from elbowroom.cloudstack.cks.view import find_cluster
from elbowroom.cloudstack.errors import CloudError
from elbowroom.kube.errors import ConditionError
from elbowroom.sandbox.cloud import seed
from tests.support.cks import SERVER, CksBench
from tests.support.cloud import ANYWHERE, HOME, OFFICE

LOGS_IN = {
    "scale down": lambda bench, **options: bench.scale(1, **options),
    "remove-node": lambda bench, **options: bench.remove_node("ext-1", **options),
    "add-node": lambda bench, **options: bench.add_node("new", **options),
}
NODE_FAULTS = {
    "not Ready: ext-1": lambda bench: bench.cluster["_nodes"].update({"ext-1": False}),
    "without a node: ext-1": lambda bench: bench.cluster["_nodes"].pop("ext-1"),
    "joined without CKS: metal": lambda bench: bench.cluster["_nodes"].update(metal=True),
}


async def refusal(bench, attempt):
    bench.simulator.writes.clear()
    with pytest.raises(ConditionError) as caught:
        await attempt
    assert not bench.simulator.writes
    return caught.value


async def test_narrow_sources_fail_a_scale_down_and_keep_the_cluster_in_alert_without_us():
    bench = CksBench(workers=2)
    bench.narrow(OFFICE)
    with pytest.raises(CloudError, match="failed to remove Kubernetes node"):
        await bench.stock_scale(remove=bench.names("worker")[1:])
    assert bench.scan() == "Alert"
    bench.narrow(ANYWHERE)
    assert bench.scan() == "Running"


@pytest.mark.parametrize("change", LOGS_IN)
@pytest.mark.parametrize("management", [SERVER, ANYWHERE])
async def test_the_management_server_is_admitted_only_for_the_call(change, management):
    bench = CksBench(workers=2)
    bench.spare("new")
    bench.narrow(OFFICE)
    refused = await refusal(bench, LOGS_IN[change](bench, management_cidrs=()))
    assert isinstance(refused, ManagementServerUnknown) and OFFICE in str(refused)
    await LOGS_IN[change](bench, management_cidrs=[management])
    bench.assert_right(OFFICE)
    bench.assert_sound(workers=1 if change == "scale down" else 2)


async def test_sources_that_hold_the_management_server_are_not_widened():
    bench = CksBench(workers=2, external=0)
    bench.narrow("203.0.113.0/28")
    service = bench.service()
    view = await service.view()
    operation = await service.plan(view, requests.scale_to(view, 1))
    assert [change.call[0] for change in operation.preparation] == ["createTags"]


async def test_a_scale_up_needs_no_management_address():
    bench = CksBench()
    bench.narrow(OFFICE)
    await bench.scale(2, management_cidrs=())
    bench.assert_right(OFFICE)


@pytest.mark.parametrize("workers", [1, 3])
async def test_an_access_list_that_locks_the_management_server_out_is_named(workers):
    bench = CksBench("vpc", workers=2)
    [item] = bench.state.where("networkacl", startport="22")
    item["cidrlist"] = OFFICE
    unknown = await refusal(bench, bench.scale(workers, management_cidrs=()))
    assert "net-acl does not open port 22 to everyone" in str(unknown)
    assert (await refusal(bench, bench.scale(workers))).reason == "AccessDenied"
    item["cidrlist"] = f"{OFFICE},203.0.113.0/24"
    deny = bench.state.add("networkacl", **item | {"id": "deny", "number": 0, "action": "Deny"})
    assert (await refusal(bench, bench.scale(workers))).reason == "AccessDenied"
    deny["cidrlist"] = HOME
    await bench.scale(workers)
    bench.assert_sound(workers)


@pytest.mark.parametrize("cause", NODE_FAULTS)
async def test_a_scale_up_needs_exactly_the_ready_nodes_that_cks_counts(cause):
    stock, ours = CksBench("vpc"), CksBench("vpc")
    for bench in (stock, ours):
        NODE_FAULTS[cause](bench)
    with pytest.raises(CloudError, match="does not have desired number of nodes"):
        await stock.stock_scale(3)
    assert (stock.scan(), stock.cluster["size"], len(stock.names("worker"))) == ("Alert", 2, 2)
    refused = await refusal(ours, ours.scale(2))
    assert refused.reason == "NodeCountMismatch" and cause in str(refused)


async def test_a_node_that_is_not_ready_can_still_be_removed():
    bench = CksBench(workers=2)
    bench.cluster["_nodes"][bench.names("worker")[1]] = False
    await bench.scale(1)
    bench.assert_sound(workers=1)


async def test_nodes_that_cannot_be_read_are_a_warning():
    service = CksBench().service(read_nodes=kubernetes.read_nodes)
    [warning] = requests.scale_to(await service.with_nodes(await service.view()), 2).warnings
    assert "could not be checked: the kubeconfig that CKS keeps holds no" in warning


@pytest.mark.parametrize(
    ("settings", "reason", "text"),
    [
        ({"vm_limit": 3}, "QuotaExceeded", "Resource limits"),
        ({"cks_max_size": 3}, "QuotaExceeded", "Maximum cluster size"),
        ({"cks_hosts_full": True}, "NoCapacity", "insufficient capacity"),
    ],
)
async def test_the_cause_of_a_failed_scale_is_read_from_its_text(settings, reason, text):
    bench = CksBench(**settings)
    with pytest.raises(ConditionError, match=f"{text}.*error 530") as caught:
        await bench.scale(2)
    assert caught.value.reason == reason
    bench.assert_sound(workers=1)


async def test_a_network_with_too_few_addresses_is_refused():
    bench = CksBench()
    bench.network["cidr"] = "10.1.1.0/29"
    refused = await refusal(bench, bench.scale(4))
    assert refused.reason == "NoCapacity" and "addresses for 2 more VMs" in str(refused)
    await bench.scale(3)


@pytest.mark.parametrize("template", ["ubuntu-k8s", "shared-k8s"])
async def test_a_template_that_is_not_marked_for_cks_is_named(template):
    bench = CksBench()
    seed.add_vm(bench.state, "plain", bench.network, template)
    refused = await refusal(bench, bench.add_node("plain"))
    assert f"template {template} is not marked for CKS" in str(refused)


async def test_a_display_name_makes_a_removal_delete_another_node_without_us():
    bench = CksBench(external=2)
    vm = bench.vm("ext-1")
    vm["displayname"] = "Ext-2"
    await bench.raw("removeNodesFromKubernetesCluster", id=bench.cluster["id"], nodeids=vm["id"])
    assert bench.cluster["_nodes"]["ext-1"] is False and "ext-2" not in bench.cluster["_nodes"]


async def test_a_node_is_removed_only_if_its_display_name_is_its_name():
    bench = CksBench()
    vm = bench.vm("ext-1")
    vm["displayname"] = "GPU box"
    refused = await refusal(bench, bench.remove_node("ext-1"))
    assert refused.reason == "DisplayNameDiffers"
    assert f"updateVirtualMachine id={vm['id']} displayname=ext-1" in str(refused)
    vm["displayname"] = "EXT-1"
    await bench.remove_node("ext-1")
    bench.assert_sound(workers=1)


@pytest.mark.parametrize("change", ["add-node", "remove-node"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": "shared"}, "network net has none"),
        ({"version": "4.20.3.0"}, "needs CloudStack 4.21, and this is 4.20.3.0"),
    ],
)
async def test_external_nodes_need_a_public_address_and_4_21(change, options, cause):
    bench = CksBench(**options)
    bench.spare("new")
    assert cause in str(await refusal(bench, LOGS_IN[change](bench)))


async def test_a_plug_in_that_is_off_is_told_from_a_role_that_lacks_the_command():
    with pytest.raises(ConditionError, match=r"turned off.*cloud.kubernetes.service.enabled"):
        await find_cluster(CksBench(cks_enabled=False).cloud, "prod", "cluster")
    with pytest.raises(ConditionError, match="not available for the account"):
        await find_cluster(CksBench(denied_commands="listKubernetesClusters").cloud, "prod", "it")

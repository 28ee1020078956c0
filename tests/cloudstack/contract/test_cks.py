"""CKS's clusters, jobs and nodes.

File names are those of CloudStack 4.22.1.0, under plugins/integrations/kubernetes-service.
"""

import pytest

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.cks import requests
from elbowroom.cloudstack.cks.audit import audit
from elbowroom.cloudstack.cks.calls import ADD, REMOVE, SCALE, START, CksBusy
from elbowroom.cloudstack.cks.view import find_cluster, read_cluster
from elbowroom.cloudstack.objects import (
    ANYWHERE,
    AclItem,
    AclList,
    Job,
    ServiceOffering,
    Template,
    Vm,
)
from elbowroom.kube import documents
from elbowroom.kube.errors import ConditionError
from tests.cloudstack.contract.cks_cluster import WHERE, firewalls, forwards, new_cluster
from tests.support.cks import CksBench


@pytest.mark.parametrize("where", WHERE)
async def test_a_new_cluster_has_the_layout_and_a_kubeconfig(target, where):
    """KubernetesClusterStartWorker, and the manager's createKubernetesClusterResponse."""
    cluster, cloud = await new_cluster(target, where), target.cloud
    view = await cluster.view()
    control, worker = view.cluster.virtualmachines
    assert "-control-" in control.name and "-node-" in worker.name
    assert (control.isexternalnode, control.isetcdnode, control.state) == (False, False, "Running")
    assert (view.cluster.state, view.cluster.size, view.cluster.controlnodes) == ("Running", 1, 1)
    assert worker.address_in(view.network.id)
    assert view.cluster.endpoint == f"https://{view.ip.ipaddress}:6443/"
    assert forwards(view) == [(2222, control.id), (2223, worker.id)]
    api = [rule.publicport for rule in view.rules.balancers], forwards(view, to_port=6443)
    if where == "cks_tier" and not view.network.networkofferingconservemode:
        assert api == ([], [(6443, control.id)])
    else:
        assert api == ([6443], [])
    assert len(view.rules.listeners) == 3
    assert audit(view).all_faults == []

    [raw] = (await cloud.read("listKubernetesClusters", id=cluster.id, projectid=cloud.project_id))[
        "kubernetescluster"
    ]
    if where == "cks_tier":
        assert (view.ip.issourcenat, raw.get("ipaddressid")) == (False, None)
        if not (await cloud.by_id(AclList, view.network.aclid, listall=True)).is_global:
            items = await cloud.all(AclItem, aclid=view.network.aclid, listall=True)
            first = min(items, key=lambda item: item.number)
            assert (first.startport, first.action, first.cidrs) == (22, "Allow", {ANYWHERE, "::/0"})
    else:
        assert (view.ip.issourcenat, raw["ipaddressid"]) == (True, view.ip.id)
        assert firewalls(view) == [(2222, 2223), (6443, 6443)]
        assert {rule.cidrs for rule in view.rules.firewalls} == {frozenset([ANYWHERE])}

    reply = await cloud.read("getKubernetesClusterConfig", id=cluster.id)
    [config] = documents.parse(reply["clusterconfig"]["configdata"].encode())
    assert config["clusters"][0]["cluster"]["server"] + "/" == view.cluster.endpoint
    refused = await target.refusal("destroyVirtualMachine", id=worker.id)
    assert "part of a Kubernetes cluster" in refused.text
    assert isinstance(await cluster.failure(SCALE, size=10**6), errors.LimitReached)
    assert "Can not remove all nodes" in (await cluster.failure(SCALE, worker)).text
    assert (await cluster.view()).cluster.state == "Running"
    nodes = (await cluster.view_with_nodes()).nodes
    assert nodes == {control.name.lower(): True, worker.name.lower(): True}


async def test_a_scale_shows_in_the_clusters_state_and_its_job_names_no_cluster(target):
    """KubernetesClusterScaleWorker, and cloud.async_job_view.sql in engine/schema."""
    cluster, cloud = await new_cluster(target), target.cloud
    bench = None if target.is_real else target.simulator("")
    if bench:
        bench.set(deploy_seconds=3600)
    job_id = (await cloud.read(SCALE, id=cluster.id, size=2))["jobid"]
    try:
        await cluster.until_state("Scaling")
        listed = (await cloud.read(Job.LIST, listall=True))[Job.KEY]
        [job] = [each for each in listed if each["jobid"] == job_id]
        assert job["cmd"].endswith(".ScaleKubernetesClusterCmd") and "jobinstanceid" not in job
        if bench:
            bench.set(deploy_seconds=0)
        with pytest.raises(CksBusy):
            await cluster.call(SCALE, size=3)
    finally:
        if bench:
            bench.simulator.run_due_jobs(all=True)
        await cluster.until_state("Running")
    view = await cluster.view()
    assert (view.cluster.size, len(view.workers), audit(view).all_faults) == (2, 2, [])

    oldest = view.workers[0]
    view = await cluster.call(SCALE, oldest)
    assert (view.cluster.size, view.find(oldest.id), audit(view).all_faults) == (1, None, [])
    assert await cloud.by_id(Vm, oldest.id) is None


@pytest.mark.parametrize("where", WHERE)
async def test_an_external_node_is_added_scaled_around_and_removed(target, where):
    """KubernetesClusterAddWorker and KubernetesClusterRemoveWorker."""
    cluster = await new_cluster(target, where)
    external = await cluster.add_external()
    view = await cluster.view()
    assert (view.cluster.size, [vm.id for vm in view.external]) == (2, [external.id])
    assert (forwards(view)[-1], audit(view).all_faults) == ((2224, external.id), [])
    for workers in (2, 1):
        view = await cluster.scale(workers)
        assert (view.cluster.state, view.cluster.size) == ("Running", workers + 1)
        assert (forwards(view)[-1], audit(view).all_faults) == ((2223 + workers, external.id), [])
    view = await cluster.run(requests.remove_nodes, [external.name])
    assert (view.cluster.size, len(forwards(view)), audit(view).all_faults) == (1, 2, [])
    assert (await target.cloud.by_id(Vm, external.id)).state == "Running"
    assert external.name not in (await cluster.view_with_nodes()).nodes


async def test_a_removal_takes_the_display_name_for_the_name_of_the_node(target):
    """KubernetesClusterRemoveWorker.removeNodesFromCluster."""
    cluster = await new_cluster(target)
    name = target.vm_name()
    offering = await target.find(ServiceOffering, "cks_service_offering")
    parameters = await target.deploy_parameters("cks_network", "cks_template")
    parameters |= {"name": name, "displayname": f"{name}-x", "serviceofferingid": offering.id}
    id = await target.write("deployVirtualMachine", **parameters)
    external = await cluster.add_external(await target.cloud.by_id(Vm, id))
    with pytest.raises(ConditionError, match=f"display name '{name}-x'"):
        await cluster.run(requests.remove_nodes, [name])
    view = await cluster.call(REMOVE, external)
    assert (view.cluster.size, view.external) == (1, [])
    assert name in (await cluster.view_with_nodes()).nodes


async def test_a_vm_whose_template_is_not_marked_for_cks_is_refused(target):
    """KubernetesClusterManagerImpl.validateNodes."""
    cluster = await new_cluster(target)
    vm = await cluster.vm("template")
    template = await target.cloud.by_id(Template, vm.templateid, templatefilter="executable")
    if template.forcks:
        pytest.skip("the template of the other tests is marked for CKS")
    assert "No valid nodes found" in (await cluster.failure(ADD, vm)).text
    with pytest.raises(ConditionError, match="not marked for CKS"):
        await cluster.run(requests.add_nodes, [vm])


async def test_the_way_back_from_a_scale_up_that_failed_on_an_external_nodes_rule(target):
    """KubernetesClusterScaleWorker, KubernetesClusterStartWorker.startStoppedKubernetesCluster."""
    cluster = await new_cluster(target)
    external = await cluster.add_external()
    members = [vm.id for vm in (await cluster.view()).cluster.virtualmachines]
    view = await cluster.conflict()
    _, stray = view.workers
    assert (view.cluster.state, view.cluster.size) == ("Alert", 2)
    assert forwards(view) == [(2224, external.id)]
    assert firewalls(view) == [(2224, 2224), (6443, 6443)]
    assert "Alert state and can not be scaled" in (await cluster.failure(SCALE, size=3)).text

    await cluster.service().repair()
    view = await cluster.call(START)
    assert (view.cluster.state, view.strays, audit(view).all_faults) == ("Running", 1, [])
    assert "failed to remove Kubernetes node" in (await cluster.failure(SCALE, stray)).text
    assert (await cluster.view()).cluster.state == "Alert"

    await cluster.service().recover()
    assert [vm.id for vm in (await cluster.view_with_nodes()).unjoined] == [stray.id]
    view = await cluster.remove_strays()
    assert [vm.id for vm in view.cluster.virtualmachines] == members
    assert (view.cluster.state, view.cluster.size, audit(view).all_faults) == ("Running", 2, [])
    assert len((await cluster.scale(2)).workers) == 2


async def test_removing_any_vm_lowers_the_size(target):
    """KubernetesClusterRemoveWorker.updateKubernetesCluster."""
    cluster = await new_cluster(target, workers=2)
    view = await cluster.call(REMOVE, await cluster.vm("template"))
    assert (view.cluster.state, view.cluster.size, len(view.workers)) == ("Running", 1, 2)


async def test_the_status_scanner_follows_the_states_of_the_vms(target):
    """KubernetesClusterManagerImpl.KubernetesClusterStatusScanner."""
    cluster = await new_cluster(target)
    if not target.is_real:
        target.simulator("").set(cks_scan_seconds=0)
    [worker] = (await cluster.view()).workers
    await target.write("stopVirtualMachine", id=worker.id)
    await cluster.until_state("Alert")
    await target.write("startVirtualMachine", id=worker.id)
    await cluster.until_state("Running")
    assert (await read_cluster(target.cloud, cluster.id)).size == 1


async def test_a_scale_up_fails_unless_exactly_the_counted_nodes_are_ready(target):
    """KubernetesClusterUtil.validateKubernetesClusterReadyNodesCount."""
    target.simulator("CKS takes an hour to fail")
    bench = CksBench(external=0)
    bench.cluster["_nodes"]["joined-by-hand"] = True
    with pytest.raises(errors.CloudError, match="not have desired number of nodes in ready state"):
        await bench.stock_scale(2)
    assert (bench.scan(), bench.cluster["size"], len(bench.names("worker"))) == ("Alert", 1, 2)


@pytest.mark.parametrize(
    ("settings", "kind"),
    [({"vm_limit": 2}, errors.LimitReached), ({"cks_hosts_full": True}, errors.NoCapacity)],
)
async def test_a_lack_of_quota_or_capacity_has_the_code_530(target, settings, kind):
    """KubernetesClusterManagerImpl.ensureResourceLimitsForScale, KubernetesClusterScaleWorker
    .validateKubernetesClusterScaleSizeParameters and ScaleKubernetesClusterCmd.execute."""
    bench = target.simulator("a plain user cannot change a limit or fill a zone")
    cluster = await new_cluster(target)
    bench.set(**settings)
    assert isinstance(await cluster.failure(SCALE, size=2), kind)
    assert (await cluster.view()).cluster.state == "Running"


async def test_a_server_with_cks_off_has_none_of_its_commands(target):
    """KubernetesClusterManagerImpl.getCommands."""
    target.simulator("only an administrator can turn CKS off").set(cks_enabled=False)
    with pytest.raises(ConditionError, match="turned off"):
        await find_cluster(target.cloud, "prod", "cluster")

"""Deletions other than those of a RollingUpdate or a remediation."""

import pytest

from elbowroom.api.nodegroup import ClusterApiSpec
from elbowroom.nodegroups.providers.clusterapi import objects, state
from tests.nodegroups.cluster_api.test_volumes import has_kept
from tests.support.cluster_api import kinds
from tests.support.cluster_api.kinds import CLUSTER, DEPLOYMENTS, MACHINES, NAMESPACE
from tests.support.cluster_api.real import ONLY_WITH_PEERS
from tests.support.cluster_api.rig import MD
from tests.support.waiting import eventually

pytestmark = [pytest.mark.e2e, ONLY_WITH_PEERS]

SPEC = ClusterApiSpec(MD, NAMESPACE)


async def one_machine(capi):
    await capi.add(replicas=1)
    await eventually(lambda: capi.infrastructure.created)
    [machine] = await capi.machines()
    return await capi.until(MACHINES, machine.name, lambda x: x.node_name)


async def test_on_delete_gives_a_held_machine_a_node_for_its_volumes(site, capi):
    await site.start_operators()
    [node] = await site.with_database(capi, 1, 1)
    claims, strategy = await site.claims(), {"type": "OnDelete", "rollingUpdate": None}
    await capi.change(MD, {"spec": {"rollout": {"strategy": strategy}}})
    await capi.roll(cpu="8")
    await site.groups.says("Rolling", "as you delete their Machines")
    await capi.client.delete(MACHINES, await capi.machine_of(node))
    await has_kept(site, claims, await site.rests_at(capi, 1, without=[node]))


async def test_a_machine_that_clusterctl_has_moved_is_not_one_that_is_destroyed(capi):
    machine = await one_machine(capi)
    await capi.pause_cluster()
    await capi.until(DEPLOYMENTS, MD, lambda x: x.condition("Paused")[0] == "True")
    await capi.annotate(machine, {objects.DELETE_FOR_MOVE: "", objects.HOOK: "w"})
    assert len((await state.read(capi.client, SPEC)).machines) == 1
    await capi.client.delete(MACHINES, machine)
    assert await capi.machines() and not (await state.read(capi.client, SPEC)).machines
    await capi.pause_cluster(False)


async def test_without_a_reference_only_a_labelled_machine_is_a_control_plane(capi):
    machine, resources = await one_machine(capi), objects.Resources.of("v1beta2")
    found = await capi.client.get(resources.clusters, CLUSTER, NAMESPACE)
    assert await state.has_control_plane(capi.client, resources, found)
    found.spec.control_plane_ref.name = ""
    assert not await state.has_control_plane(capi.client, resources, found)
    labels = {objects.CONTROL_PLANE_MACHINE_LABEL: ""}
    await capi.client.patch(MACHINES, machine, {"metadata": {"labels": labels}})
    assert await state.has_control_plane(capi.client, resources, found)


async def test_a_spec_with_a_missing_template_is_never_observed_and_says_why(capi):
    await one_machine(capi)
    template = {"spec": {"infrastructureRef": {"name": "mistyped"}}}
    await capi.change(MD, {"spec": {"template": template}})

    async def obstacle():
        return (await state.read(capi.client, SPEC)).obstacle

    assert f"{kinds.VM_TEMPLATES.kind} does not exist" in await eventually(obstacle)


async def test_a_deletion_in_the_foreground_destroys_the_vm_despite_the_hook(
    whole_plane, cluster, capi
):
    machine = await one_machine(capi)
    await capi.annotate(machine, {objects.HOOK: "w"})
    options = "-n", NAMESPACE, "--cascade=foreground", "--wait=false"
    assert (await cluster.kubectl("delete", "machinedeployment", MD, *options)).code == 0
    await eventually(lambda: capi.infrastructure.destroyed, "the VM's end", capi.seconds)

"""What the provider relies on in Cluster API. No operator runs here."""

import pytest

from elbowroom.kube import errors, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.managers import managers_of
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.sandbox.machines.kubelets import Kubelets
from tests.support.cluster_api import cluster_class, kinds, loop
from tests.support.cluster_api.infrastructure import NO_CAPACITY
from tests.support.cluster_api.kinds import DEPLOYMENTS, GROUP, MACHINES, NAMESPACE, SETS
from tests.support.cluster_api.rig import MD
from tests.support.groups import Groups
from tests.support.moves import BUDGETS
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

HOOK, LAST_HOOK = f"{kinds.PRE_DRAIN}/test", f"{kinds.PRE_TERMINATE}/test"
MARK = {kinds.DELETE_MACHINE: "anything"}


@pytest.fixture(autouse=True)
async def kubelets(whole_plane, cluster, capi):
    capi.infrastructure.assigns_pod_cidrs = True
    caches = Caches(cluster.client)
    async with tasks.background(tasks.first(Kubelets(cluster.client, caches).run(), caches.run())):
        yield


async def started(capi, count, **options):
    """Return the Machines in the order of their names, in which a MachineSet deletes equals."""
    await capi.add(replicas=count, **options)
    return sorted((await capi.running(count)).values(), key=lambda each: each.name)


async def waits_for(capi, machine, reason):
    return await capi.until(MACHINES, machine.name, lambda x: x.condition("Deleting")[1] == reason)


async def says(capi, type, status="True"):
    return await capi.until(DEPLOYMENTS, MD, lambda x: x.condition(type)[0] == status)


async def sets_have_acted(capi):
    """Wait until the MachineSets have been reconciled with the MachineDeployment as it is now."""
    mark = {"example.test/seen": (await capi.deployment()).metadata.resource_version}
    await capi.change(MD, {"spec": {"template": {"metadata": {"annotations": mark}}}})

    async def acted():
        return any(
            mark.items() <= each.spec["template"]["metadata"].get("annotations", {}).items()
            and each.status.get("observedGeneration") == each.metadata.generation
            for each in await loop.listed(capi.client, SETS)
        )

    await eventually(acted)


async def test_scaling_up_makes_machines_and_nodes_that_name_each_other(cluster, capi):
    labels = {"node-role.kubernetes.io/db": "", "team": "shop"}
    await capi.add()
    await capi.change(MD, {"spec": {"template": {"metadata": {"labels": labels}}}})
    await capi.scale(1)
    [(name, machine)] = (await capi.running(1)).items()
    node = await cluster.until(NODES, name, lambda x: f"{GROUP}/machine" in x.metadata.annotations)
    [owner] = await loop.listed(capi.client, SETS)
    assert name != machine.name and node.spec.provider_id == machine.spec["providerID"]
    assert machine.status["phase"] == "Running"
    assert (machine.controller.uid, owner.controller.name) == (owner.uid, MD)
    assert machine.metadata.labels[kinds.SET_LABEL] == owner.name
    assert owner.metadata.labels[kinds.DEPLOYMENT_LABEL] == MD
    assert node.metadata.labels.keys() & labels == {"node-role.kubernetes.io/db"}
    assert node.metadata.annotations.items() >= {
        (f"{GROUP}/machine", machine.name),
        (f"{GROUP}/cluster-name", kinds.CLUSTER),
        (f"{GROUP}/cluster-namespace", NAMESPACE),
        (f"{GROUP}/owner-name", owner.name),
    }


async def test_scale_refuses_a_write_from_an_old_read(capi):
    old = await capi.add()
    await capi.change(MD, {"metadata": {"annotations": {"example.test/a": "b"}}})
    with pytest.raises(errors.Conflict):
        patch = {"spec": {"replicas": 1}}
        await capi.client.patch(DEPLOYMENTS, old, patch, subresource="scale", if_unchanged=True)


async def test_a_mark_alone_removes_nothing_and_picks_the_next_machine_to_go(cluster, capi):
    first, second, last = await started(capi, 3)
    await capi.annotate(last, MARK)
    await capi.annotate(second, MARK)
    await sets_have_acted(capi)
    assert len(await capi.running(3)) == 3 and not capi.infrastructure.destroyed
    await capi.scale(2)
    left = await capi.running(2)
    assert left.keys() == {first.node_name, last.node_name}
    assert kinds.DELETE_MACHINE in left[last.node_name].metadata.annotations
    assert await cluster.client.find(NODES, second.node_name) is None


async def test_a_machine_that_is_being_deleted_counts_and_outranks_a_mark(capi):
    held, marked = await started(capi, 2)
    await capi.annotate(held, {HOOK: ""})
    await capi.client.delete(MACHINES, held)
    await waits_for(capi, held, "WaitingForPreDrainHook")
    await sets_have_acted(capi)
    assert {each.name for each in await capi.machines()} == {held.name, marked.name}

    await capi.scale(3)
    await eventually(lambda: len(capi.infrastructure.created) == 3)
    await capi.annotate(marked, MARK)
    await capi.scale(2)
    await sets_have_acted(capi)
    await capi.annotate(held, {HOOK: None})
    assert marked.node_name in await capi.running(2, without=[held.node_name])
    assert capi.infrastructure.destroyed == [held.node_name]


async def test_a_pre_drain_hook_holds_the_cordon_and_then_a_budget_holds_the_drain(cluster, capi):
    [machine] = await started(capi, 1)
    name = machine.node_name
    await Groups(cluster).run_pod("db", name, labels={"app": "db"})
    spec = {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": 1}
    names = {"name": "db", "namespace": "default"}
    budget = await cluster.create(BUDGETS, {"metadata": names, "spec": spec})
    await capi.annotate(machine, {HOOK: "why"})
    await capi.scale(0)
    held = await waits_for(capi, machine, "WaitingForPreDrainHook")
    assert held.terminating and HOOK in held.condition("Deleting")[2]
    assert not (await cluster.client.get(NODES, name)).spec.unschedulable
    await capi.until(DEPLOYMENTS, MD, lambda x: x.status["replicas"] == 1)

    # A Machine that is being deleted still takes annotations.
    await capi.annotate(machine, {HOOK: None, "example.test/why": "moved"})
    await waits_for(capi, machine, "DrainingNode")
    await cluster.until(NODES, name, lambda x: x.spec.unschedulable)
    assert not (await cluster.client.get(PODS, "db", "default")).terminating
    assert not capi.infrastructure.destroyed
    await cluster.client.delete(BUDGETS, budget)
    await cluster.until_gone(NODES, name)
    assert await cluster.client.find(PODS, "db", "default") is None
    assert capi.infrastructure.destroyed == [name]


async def test_with_no_known_control_plane_only_a_pre_terminate_hook_holds(cluster, capi):
    [machine] = await started(capi, 1)
    await capi.annotate(machine, {HOOK: "", LAST_HOOK: ""})
    plane = await capi.client.get(kinds.CONTROL_PLANES, kinds.CLUSTER, NAMESPACE)

    async def set_managed(managed):
        patch = {"status": {"externalManagedControlPlane": managed}}
        await capi.client.patch(kinds.CONTROL_PLANES, plane, patch, subresource="status")

    await set_managed(False)
    try:
        await capi.scale(0)
        await waits_for(capi, machine, "WaitingForPreTerminateHook")
        assert not capi.infrastructure.destroyed
        await capi.annotate(machine, {LAST_HOOK: None})
        await capi.running(0)
    finally:
        await set_managed(True)
    assert not (await cluster.client.get(NODES, machine.node_name)).spec.unschedulable


async def test_a_rollout_surges_first_and_waits_for_a_held_machine(cluster, capi):
    old = await started(capi, 2)
    for each in old:
        await capi.annotate(each, {HOOK: ""})
    await capi.roll(cpu="8")
    await waits_for(capi, old[0], "WaitingForPreDrainHook")
    await says(capi, "RollingOut")
    await sets_have_acted(capi)
    machines = {each.name: each for each in await capi.machines()}
    assert len(machines) == 3 and not machines[old[1].name].terminating
    await capi.until(MACHINES, old[1].name, lambda x: x.condition("UpToDate")[0] == "False")
    outdated = (kinds.OUTDATED_TAINT, "PreferNoSchedule")
    await cluster.until(
        NODES, old[1].node_name, lambda x: outdated in [(t.key, t.effect) for t in x.spec.taints]
    )

    await capi.annotate(old[0], {HOOK: None})
    await waits_for(capi, old[1], "WaitingForPreDrainHook")
    old_set = await capi.client.get(SETS, old[1].controller.name, NAMESPACE)
    assert old_set.spec["replicas"] == 0
    assert (await capi.deployment()).condition("RollingOut")[0] == "True"
    await capi.annotate(old[1], {HOOK: None})
    await capi.running(2, without=[each.node_name for each in old])
    await says(capi, "RollingOut", "False")


async def test_in_a_rollout_a_mark_does_not_choose_among_machine_sets(capi):
    old = await started(capi, 2)
    capi.infrastructure.faults[MD] = "hang"
    await capi.roll(cpu="8")
    await capi.until(DEPLOYMENTS, MD, lambda x: x.status["replicas"] == 3)
    [new] = [x for x in await capi.machines() if x.name not in {each.name for each in old}]
    await capi.annotate(new, MARK)
    await capi.scale(1)
    await eventually(lambda: capi.infrastructure.destroyed)
    assert capi.infrastructure.destroyed == [old[0].node_name]
    assert not (await capi.client.get(MACHINES, new.name, NAMESPACE)).terminating


async def test_metadata_changes_in_place_and_keeps_the_annotations_of_others(capi):
    [machine] = await started(capi, 1)
    await capi.annotate(machine, {HOOK: "ours"})
    await capi.change(MD, {"metadata": {"annotations": {"example.test/group": "a"}}})
    for value in ("a", None):
        template = {"metadata": {"annotations": {"example.test/copied": value}}}
        await capi.change(MD, {"spec": {"template": template}})
        found = await capi.until(
            MACHINES,
            machine.name,
            lambda x, value=value: x.metadata.annotations.get("example.test/copied") == value,
        )
        assert found.metadata.annotations[HOOK] == "ours" and not found.terminating
    [owner] = await loop.listed(capi.client, SETS)
    assert owner.metadata.annotations["example.test/group"] == "a"
    assert "example.test/group" not in found.metadata.annotations


async def test_a_machine_that_fails_stays_says_why_and_goes_first_despite_its_hook(capi):
    [good] = await started(capi, 1)
    capi.infrastructure.faults[MD] = "fail"
    await capi.scale(2)

    async def failed():
        machines = await capi.machines()
        return [x for x in machines if NO_CAPACITY in x.condition("InfrastructureReady")[2]]

    [bad] = await eventually(failed)
    await capi.until(MACHINES, bad.name, lambda x: x.status.get("phase") == "Pending")
    assert not bad.node_name
    await capi.until(DEPLOYMENTS, MD, lambda x: x.status["replicas"] == 2)
    await says(capi, "ScalingUp", "False")
    await capi.annotate(bad, {HOOK: ""})
    await capi.scale(1)
    assert (await capi.running(1)).keys() == {good.node_name}


async def test_a_missing_infrastructure_template_blocks_scaling_up(capi):
    await capi.add()
    await sets_have_acted(capi)
    [template] = await loop.listed(capi.client, kinds.VM_TEMPLATES)
    await capi.client.delete(kinds.VM_TEMPLATES, template)
    await capi.scale(1)
    cause = "is blocked because SandboxMachineTemplate does not exist"
    await capi.until(DEPLOYMENTS, MD, lambda x: cause in x.condition("ScalingUp")[2])
    assert not await capi.machines()


async def test_remediation_waits_for_a_hook_and_makes_the_replacement_afterwards(capi):
    [machine] = await started(capi, 1)
    await capi.health_check()
    await capi.annotate(machine, {HOOK: ""})
    await capi.infrastructure.power_off(machine.node_name)
    await waits_for(capi, machine, "WaitingForPreDrainHook")
    await says(capi, "Remediating")
    await sets_have_acted(capi)
    assert [each.name for each in await capi.machines()] == [machine.name]
    await capi.annotate(machine, {HOOK: None})
    await capi.running(1, without=[machine.node_name])


@pytest.mark.parametrize("what", ["cluster", "annotation"])
async def test_a_pause_accepts_replicas_and_acts_on_them_only_afterwards(capi, what):
    async def pause(paused):
        if what == "cluster":
            await capi.pause_cluster(paused)
        else:
            annotations = {kinds.PAUSED: "" if paused else None}
            await capi.change(MD, {"metadata": {"annotations": annotations}})

    await capi.add()
    await sets_have_acted(capi)
    await pause(True)
    await says(capi, "Paused")
    await capi.scale(1)
    generation = (await capi.deployment()).metadata.generation
    seen = {("type", "Paused"), ("observedGeneration", generation)}
    await capi.until(
        DEPLOYMENTS, MD, lambda x: any(seen <= c.items() for c in x.status["conditions"])
    )
    assert [each.spec["replicas"] for each in await loop.listed(capi.client, SETS)] == [0]
    await pause(False)
    await capi.running(1)


async def test_spec_paused_stops_a_rollout_but_not_scaling(capi):
    await started(capi, 1)
    await capi.change(MD, {"spec": {"paused": True}})
    await capi.scale(2)
    await capi.running(2)
    await capi.roll(cpu="8")
    deployment = await says(capi, "RollingOut")
    assert deployment.condition("Paused")[0] == "False"
    assert len(await loop.listed(capi.client, SETS)) == 1


async def test_v1beta1_shows_the_same_objects_with_its_own_fields(capi):
    deployments, machines = kinds.v1beta1(DEPLOYMENTS), kinds.v1beta1(MACHINES)
    first, last = await started(capi, 2)
    deployment = await capi.until(deployments, MD, lambda x: x.status.get("readyReplicas") == 2)
    source = deployment.spec["template"]["spec"]["infrastructureRef"]
    assert source["apiVersion"] == kinds.VM_TEMPLATES.api_version and "apiGroup" not in source
    assert deployment.spec["strategy"]["rollingUpdate"]["maxSurge"] == 1
    assert "RollingOut" in {each["type"] for each in deployment.status["v1beta2"]["conditions"]}
    assert not deployment.condition("RollingOut")[0]
    machine = await capi.client.get(machines, last.name, NAMESPACE)
    assert machine.node_name == last.node_name

    await capi.client.patch(machines, machine, {"metadata": {"annotations": MARK}})
    await capi.client.patch(deployments, deployment, {"spec": {"replicas": 1}}, subresource="scale")
    assert (await capi.running(1)).keys() == {first.node_name}


async def test_a_cluster_class_writes_replicas_back_only_while_the_cluster_sets_them(capi):
    async with cluster_class.generating(capi, replicas=0) as deployment:
        assert deployment.metadata.labels.items() >= cluster_class.LABELS.items()
        await capi.scale(1)
        await capi.until(DEPLOYMENTS, MD, lambda x: x.spec["replicas"] == 0)
        await capi.running(0)
    await capi.clear()
    async with cluster_class.generating(capi, replicas=None):
        await capi.scale(2)
        await capi.running(2)


@pytest.mark.parametrize(("bounded", "left"), [(False, 1), (True, 3)])
async def test_replicas_that_leave_the_topology_become_one_unless_there_are_bounds(
    capi, bounded, left
):
    if bounded and not capi.real:
        pytest.skip("the stand-in has no defaulting webhook")
    capi.infrastructure.faults[MD] = "hang"
    async with cluster_class.generating(capi, replicas=3):
        await capi.until(DEPLOYMENTS, MD, lambda x: x.spec["replicas"] == 3)
        if bounded:
            await capi.change(MD, {"metadata": {"annotations": kinds.BOUNDS}})
        await cluster_class.set_replicas(capi, None)

        async def released():
            found = await capi.deployment()
            return not await managers_of(capi.client, DEPLOYMENTS, found, "spec", "replicas")

        await eventually(released)
        assert (await capi.deployment()).spec["replicas"] == left

"""Damage that is done on purpose, to the real cluster, disks and cloud, for the checker to find."""

import dataclasses

from msgspec.structs import replace

from elbowroom.sandbox.cloud import seed
from elbowroom.sandbox.cloud.network import add_firewall, store_forward
from tests.chaos import manifests
from tests.chaos.checker import world as kinds
from tests.chaos.checker.api import PATHS
from tests.chaos.checker.spending import TENANTS_GROUP

# Each with the kind of violation that it is, and words that the checker must say of it.
PLANTS = []


def plant(kind, words):
    return lambda act: PLANTS.append((act, kind, words))


async def _call(run, method, path, body=None):
    status, reply = await run.rig.api.call(method, path, body)
    assert status < 300, reply


def _a_written_volume(run):
    wrote = next(iter(run.workload.storage.written.values()))
    return run.rig.machines[wrote["node"]].host.lvm.groups[wrote["group"]].volumes, wrote["volume"]


def _address_and_vm(run):
    state = run.rig.cloud.state
    return state, state.where("publicipaddress")[0], state.named("virtualmachine", "mine")


@plant(kinds.UNSETTLED, "node waiting has no block")
async def a_node_without_a_block(run):
    await _call(run, "POST", PATHS["nodes"], {"metadata": {"name": "waiting"}})


@plant(kinds.UNSETTLED, "the placeholders are")
async def a_headroom_that_is_not_held(run):
    await _call(run, "POST", PATHS["headrooms"], manifests.headroom("new", {"replicas": 1}))


@plant(kinds.FOR_NOTHING, "nodes have come for a pod that none suits")
async def a_second_node_for_a_pod_that_none_suits(run):
    names = {
        "name": f"{TENANTS_GROUP}-again",
        "labels": {"elbowroom.dev/node-group": TENANTS_GROUP},
    }
    await _call(run, "POST", PATHS["nodes"], {"metadata": names})


@plant(kinds.FOR_NOTHING, "headroom learnt wants 2")
async def a_headroom_that_learnt_from_a_pod_that_never_ran(run):
    await _call(run, "PATCH", f"{PATHS['headrooms']}/learnt/status", {"status": {"wanted": 2}})


@plant(kinds.HELD_UP, "pods wait for group stuck")
async def a_group_that_does_not_grow_for_another_tenant(run):
    deployment = manifests.tenants_of("stuck")
    pod = {"metadata": {"name": "stuck"}, "spec": deployment["spec"]["template"]["spec"]}
    await _call(run, "POST", PATHS["deployments"], deployment)
    await _call(run, "POST", PATHS["groups"], manifests.growing_group("stuck"))
    await _call(run, "POST", PATHS["pods"], pod)


@plant(kinds.OVERLAP, "twin has")
async def a_block_inside_another(run):
    address = run.world.api["nodes"]["n1"]["spec"]["podCIDR"].partition("/")[0]
    node = {"metadata": {"name": "twin"}, "spec": {"podCIDR": f"{address}/28"}}
    await _call(run, "POST", PATHS["nodes"], node)


@plant(kinds.OVERBOOKED, "n1/ssd is promised")
async def a_promise_of_more_than_the_disk(run):
    spec = {"node": "n1", "pool": "ssd", "volumeGroup": "ssd", "size": 12 * manifests.GIB}
    await _call(run, "POST", PATHS["records"], manifests.ours("DiskVolume", "extra", **spec))


@plant(kinds.TWO_WRITERS, "mounted from")
async def a_copy_that_a_second_pod_has_mounted(run):
    # Not the volume that the later plants damage, since the copy would hide that.
    node, group, name = min(x for x in run.world.mounted if x[2] != _a_written_volume(run)[1])
    host = run.rig.machines[node].host
    volumes = host.lvm.groups[group].volumes
    twin = volumes["twin"] = replace(volumes[name], path=f"/dev/{group}/twin")
    mount = next(x for x in host.mounts.values() if x.device == volumes[name].path)
    host.mounts["/pods/second"] = dataclasses.replace(mount, device=twin.path)


@plant(kinds.UNSETTLED, "has a move's taint")
async def a_taint_that_a_move_has_left(run):
    key = "status-taint.cluster-autoscaler.kubernetes.io/elbowroom-move-left"
    taints = [{"key": key, "effect": "NoSchedule"}]
    await _call(run, "PATCH", f"{PATHS['nodes']}/n2", {"spec": {"taints": taints}})


@plant(kinds.UNSETTLED, "still has the taint of a consolidation")
async def a_taint_that_a_consolidation_has_left(run):
    taints = [{"key": "elbowroom.dev/consolidation-candidate", "effect": "PreferNoSchedule"}]
    await _call(run, "PATCH", f"{PATHS['nodes']}/n1", {"spec": {"taints": taints}})


@plant(kinds.UNSETTLED, "still waits for other zones")
async def a_taint_that_a_scale_up_has_left(run):
    taints = [{"key": "elbowroom.dev/awaiting-zones", "effect": "NoSchedule"}]
    await _call(run, "PATCH", f"{PATHS['nodes']}/n2", {"spec": {"taints": taints}})


@plant(kinds.UNSETTLED, "still has the deletion cost")
async def a_deletion_cost_that_a_consolidation_has_left(run):
    cost = {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1001"}}}
    await _call(run, "PATCH", f"{PATHS['pods']}/stuck", cost)


@plant(kinds.UNSETTLED, "group packed has")
async def a_node_more_than_the_pods_need(run):
    node = {"metadata": {"name": "idle", "labels": {"elbowroom.dev/node-group": "packed"}}}
    await _call(run, "POST", PATHS["nodes"], node)


@plant(kinds.LOST_VOLUME, "does not hold what was written")
async def a_volume_that_lost_its_last_write(run):
    volumes, name = _a_written_volume(run)
    volumes[name].content = volumes[name].content[:-2]


@plant(kinds.LEAKED_VOLUME, "/stray on")
async def a_volume_without_a_claim(run):
    volumes, name = _a_written_volume(run)
    volumes["stray"] = replace(volumes[name], tags=[])


@plant(kinds.LOST_VOLUME, "is gone")
async def a_volume_that_is_gone(run):
    volumes, name = _a_written_volume(run)
    del volumes[name]


@plant(kinds.LEAKED_VM, "web-stray is Running")
async def a_vm_that_no_group_knows(run):
    state = run.rig.cloud.state
    seed.add_vm(state, "web-stray", state.named("network", "k8s"))


@plant(kinds.LEAKED_RULE, "port 2300 is open")
async def an_open_port_for_no_node(run):
    state, address, _ = _address_and_vm(run)
    add_firewall(state, address, range(2300, 2301), [manifests.SOURCES[0]])


@plant(kinds.LEAKED_RULE, "port 2301 is forwarded")
async def a_forwarded_port_for_no_node(run):
    state, address, vm = _address_and_vm(run)
    store_forward(state, address, vm, range(2301, 2302), 22)


@plant(kinds.HARM, "the user's own virtualmachine")
async def the_users_vm_stopped(run):
    _address_and_vm(run)[2]["state"] = "Stopped"

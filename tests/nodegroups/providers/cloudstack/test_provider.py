"""The provider's observe, plan and execute, against the API server and the simulated cloud."""

from dataclasses import replace

import pytest

from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Caches
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.nodegroups.providers.base import Progress, StepResult
from elbowroom.nodegroups.providers.cloudstack import cloud_state
from elbowroom.nodegroups.providers.cloudstack.provider import CloudStackProvider
from tests.support.fleet import OWNER, Fleet, manifest

DISKS = {"nodeTemplate": {"disks": [{"pool": "ssd", "size": "1Gi", "diskOffering": "local-ssd"}]}}


@pytest.fixture
def provider(cluster, cloud):
    async def connect(secret):
        return cloud.cloud

    async def count(group):
        pytest.fail("podCIDRs were counted")

    state = CachedClusterState(Caches(None))
    nodes = NodeSteps(cluster.client, state, meta.utc_now)
    return CloudStackProvider(connect, state, nodes, cluster.client, [], count, OWNER)


async def plan_for(provider, group, progress=None):
    progress = progress or Progress()
    observed = await provider.observe(group, progress)
    return observed, provider.plan(group, observed, progress, meta.utc_now())


async def test_a_missing_disk_pool_is_created_by_a_step_before_any_deploy(cluster, cloud, provider):
    group = meta.convert(manifest(spec=DISKS), NodeGroup)
    observed, plan = await plan_for(provider, group)
    assert (await cluster.all(DISK_POOLS), cloud.simulator.writes.total()) == ([], 0)
    group.status.members = plan.members
    [step] = plan.steps
    for _ in range(2):
        await provider.execute(group, observed, step)
    assert [pool.name for pool in await cluster.all(DISK_POOLS)] == ["ssd"]
    _, plan = await plan_for(provider, group)
    assert ([step.action for step in plan.steps], plan.problems) == (["deploy"], [])


async def test_a_roll_drains_no_node_until_the_new_disk_pool_exists(provider):
    fleet = Fleet()
    await fleet.settle()
    rollout = {"rollout": {"maxSurge": 0, "maxUnavailable": 1}}
    changed = meta.convert(manifest(spec=DISKS | rollout), NodeGroup)
    fleet.group.spec = changed.spec
    observed, _ = await plan_for(provider, changed)
    provider.cluster.node = fleet.node
    where = await cloud_state.locate(fleet.cloud, fleet.spec)
    observed = replace(observed, state=await cloud_state.read(where, fleet.group, OWNER, ()))
    plan = provider.plan(fleet.group, observed, Progress(), fleet.now)
    assert [step.action for step in plan.steps] == ["pools"]
    assert [each.reason for each in plan.problems] == ["Changing"]
    ready = replace(observed, launch=replace(observed.launch, missing_pools={}))
    plan = provider.plan(fleet.group, ready, Progress(), fleet.now)
    assert [step.action for step in plan.steps] == ["drain"]


async def test_no_member_is_added_while_its_disk_pool_cannot_be_created(provider):
    group = meta.convert(manifest(spec=DISKS), NodeGroup)
    failed = StepResult("pools", errors.Forbidden(403, "diskpools is forbidden"))
    _, plan = await plan_for(provider, group, Progress(results={("", False): failed}))
    assert (plan.members, [step.action for step in plan.steps]) == ([], ["pools"])
    assert str(plan.problems[0]) == "diskpools is forbidden"


async def test_pod_cidrs_are_not_counted_for_a_plain_scale_up(provider):
    _, plan = await plan_for(provider, meta.convert(manifest(), NodeGroup))
    assert [step.action for step in plan.steps] == ["deploy"]


@pytest.mark.parametrize(("free", "added"), [(1, 1), (0, 0)])
async def test_a_surge_goes_by_the_counted_pod_cidrs(provider, free, added):
    async def count(group):
        return free

    provider.free_pod_cidrs = count
    group = meta.convert(manifest(), NodeGroup)
    group.status.members = [Member("w-old", "Joined", revision="older")]
    _, plan = await plan_for(provider, group)
    assert sum(member.phase == "Deploying" for member in plan.members) == added

"""Local volumes survive the deletions that Cluster API itself starts."""

import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.kube.objects.node import NODES
from tests.support.cluster_api import kinds
from tests.support.cluster_api.kinds import MACHINES
from tests.support.cluster_api.real import ONLY_WITH_PEERS
from tests.support.moves import at_each_new_write
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

HELD = "elbowroom.dev/held"


async def held(capi, node, text):
    """Wait until the node's Machine is being deleted, and says that `text` holds it."""
    machine = await capi.machine_of(node)
    await capi.until(
        MACHINES,
        machine.name,
        lambda x: x.terminating and text in x.metadata.annotations.get(HELD, ""),
    )
    assert node not in capi.infrastructure.destroyed


async def has_kept(site, claims, nodes):
    assert await site.claims() == claims and await site.volume_nodes() <= {*nodes}
    await eventually(lambda: len(site.homes()) == len(claims) // 2)
    await site.keeps_its_data()


async def test_a_rollout_moves_a_database_and_keeps_its_claims(site, capi):
    await site.start_operators()
    old = await site.with_database(capi, 2, 2)
    claims = await site.claims()
    await site.machines.forbid_evictions(allowed=1)
    capi.seconds = 150
    with site.watched():
        await capi.roll(cpu="8")
        new = await site.rests_at(capi, 2, without=old)
    assert [move.status.phase for move in site.moves] == ["Succeeded"] * 2
    assert (site.fewest_ready, site.most_moving) == (1, 1)
    assert sorted(capi.infrastructure.created) == sorted(old + new)
    await has_kept(site, claims, new)


@ONLY_WITH_PEERS
async def test_a_rollout_survives_a_kill_after_each_write(site, capi, proxy):
    await site.start_operators(proxy)
    old = await site.with_database(capi, 1, 1)
    claims = await site.claims()
    writes = f"^/apis/{kinds.GROUP}/|/nodes/|/volumemoves"
    killed_at = at_each_new_write(proxy, site.restart_nodes_part, writes)
    capi.seconds = 150
    await capi.roll(cpu="8")
    new = await site.rests_at(capi, 1, without=old)
    assert all(each in str(killed_at) for each in (kinds.PRE_DRAIN, HELD, "volumemoves"))
    assert [move.status.phase for move in site.moves] == ["Succeeded"]
    await has_kept(site, claims, new)


@ONLY_WITH_PEERS
async def test_with_keep_a_rollout_waits_even_while_no_operator_runs(cluster, site, capi):
    await site.start_operators()
    [node] = await site.with_database(capi, 1, 1, "Keep")
    claims, machine = await site.claims(), await capi.machine_of(node)
    site.cluster.operators[-1].kill()
    await capi.roll(cpu="8")
    waits = "WaitingForPreDrainHook"
    await capi.until(MACHINES, machine.name, lambda x: x.condition("Deleting")[1] == waits)
    site.restart_nodes_part()
    await held(capi, node, "default/data-db-0")
    await site.groups.says("LocalVolumes", "default/data-db-0")
    assert await site.machines.writing("db-0") == node

    await site.groups.change(localVolumes="Move")
    await has_kept(site, claims, await site.rests_at(capi, 1, without=[node]))


@ONLY_WITH_PEERS
async def test_a_rollout_ends_although_the_template_changes_again(site, capi):
    await site.start_operators()
    [node] = await site.with_database(capi, 1, 1, "Keep")
    claims, capi.seconds = await site.claims(), 150
    await capi.roll(cpu="8")
    await held(capi, node, "default/data-db-0")
    outdated = list(capi.infrastructure.created)
    await capi.roll(cpu="16")
    await site.groups.change(localVolumes="Move")
    await has_kept(site, claims, await site.rests_at(capi, 1, without=outdated))


@ONLY_WITH_PEERS
@pytest.mark.parametrize("nodes", [2, 1], ids=["with-room", "with-no-other-node"])
async def test_a_remediation_moves_the_volumes_first(site, capi, nodes):
    await site.start_operators()
    await site.with_database(capi, nodes, 1)
    claims, node = await site.claims(), site.homes()["db-0"]
    await capi.health_check()
    await capi.annotate(await capi.machine_of(node), {kinds.REMEDIATE_MACHINE: ""})
    await has_kept(site, claims, await site.rests_at(capi, nodes, without=[node]))
    assert capi.infrastructure.destroyed == [node]


@ONLY_WITH_PEERS
async def test_a_dead_node_is_remediated_only_once_its_volumes_are_given_up(cluster, site, capi):
    await site.start_operators()
    await site.with_database(capi, 2, 1)
    node = site.homes()["db-0"]
    await capi.health_check()
    await capi.infrastructure.power_off(node)
    await held(capi, node, "default/data-db-0")
    assert await site.volume_nodes() == {node}
    marked = await cluster.elbowroom("nodes", "mark", node, "--destroy-local-volumes", "--yes")
    assert marked.code == 0, marked
    capi.seconds = 120
    await cluster.until_gone(NODES, node, seconds=capi.seconds)
    await site.rests_at(capi, 2, without=[node])

    async def given_up():
        return node not in {each.spec.node for each in await cluster.all(DISK_VOLUMES)}

    await eventually(given_up)


@ONLY_WITH_PEERS
async def test_consolidation_moves_the_volumes_before_it_scales_down(site, capi):
    await site.start_operators()
    names = await site.with_database(capi, 2, 1, scaling={"max": 2, "settleSeconds": 3600})
    claims, [other] = await site.claims(), {*names} - {site.homes()["db-0"]}
    await site.groups.run_pod("anchor", other)
    await site.groups.change(scaling={"settleSeconds": 1, "consolidation": {}})
    assert await site.rests_at(capi, 1) == [other]
    assert await site.claims() == claims and await site.machines.settled() == other

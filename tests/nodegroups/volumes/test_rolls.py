"""Nodes with volumes are rolled, removed and given up, by the operator and the real agents."""

from datetime import timedelta

import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.api.volumemove import USED_WITH, VOLUME_MOVES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from tests.support.moves import BUDGETS
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

LARGE, MEDIUM = ({"serviceOffering": each} for each in ("large", "medium"))


async def cordoned(cluster):
    return {node.name for node in await cluster.all(NODES) if node.spec.unschedulable}


async def test_a_template_change_rolls_every_node_and_keeps_every_claim(cluster, groups, database):
    old = await database.start(3, 3)
    claims = await database.claims()
    await database.machines.forbid_evictions(allowed=1)
    with database.watched():
        await groups.change(cloudstack=LARGE)
        new = await groups.ready()
    assert len(new) == 3 and not {*new} & {*old}
    assert await groups.node_names() == {*database.homes().values()} == {*new}
    assert await database.claims() == claims and len(claims) == 6
    assert [move.status.phase for move in database.moves] == ["Succeeded"] * 3
    assert (database.fewest_ready, database.most_moving) == (2, 1)
    await database.keeps_its_data()


async def scale_to_zero(cluster, database):
    for claim, other in (("data-db-0", "wal-db-0"), ("wal-db-0", "data-db-0")):

        def is_linked(found, other=other):
            return found.metadata.annotations.get(USED_WITH) == other

        await cluster.until(CLAIMS, claim, is_linked, namespace="default")
    await cluster.kubectl("scale", "statefulset/db", "--replicas=0")
    await eventually(lambda: not len(database.pods))


async def test_the_claims_of_a_pod_that_does_not_exist_move_together(cluster, groups, database):
    await database.start(1, 1)
    await scale_to_zero(cluster, database)
    await groups.change(cloudstack=LARGE)
    [new] = await groups.ready()
    assert [move.spec.claims for move in database.moves] == [["data-db-0", "wal-db-0"]]
    await cluster.kubectl("scale", "statefulset/db", "--replicas=1")
    assert await database.machines.settled() == new


async def test_a_leaving_nodes_claim_joins_its_pods_other_claim(cluster, groups, database):
    nodes = await database.start(3, 1)
    home = database.homes()["db-0"]
    other = max({*nodes} - {home})
    await scale_to_zero(cluster, database)
    await cluster.kubectl("annotate", "pvc/wal-db-0", f"{USED_WITH}-")
    await database.machines.move(claim="wal-db-0", to=other)
    assert await database.machines.ended() == ("Succeeded", "Moved")
    assert await database.volume_nodes() == {home, other}
    await cluster.kubectl("scale", "statefulset/db", "--replicas=1")
    await eventually(lambda: len(database.pods))
    await cluster.elbowroom("nodes", "mark", home)
    await groups.change(replicas=2)
    assert {*await groups.ready()} == {*nodes} - {home}
    assert await database.machines.settled() == other


async def test_a_roll_without_a_budget_survives_a_kill_at_each_stage(cluster, groups, database):
    old = await database.start(2, 2, rollout={"maxSurge": 2})
    claims, killed_at = await database.claims(), set()

    def new_stage():
        stages = {move.status.stage for move in database.moves if not move.finished}
        stages |= {"Succeeded" for move in database.moves if move.finished}
        return stages - killed_at

    with database.watched():
        await groups.change(cloudstack=LARGE)
        while "Succeeded" not in killed_at:
            killed_at |= await eventually(new_stage, seconds=120)
            database.restart_operators()
        new = await groups.ready()
    assert len(killed_at) >= 3 and not {*new} & {*old} and await database.claims() == claims
    assert [move.status.phase for move in database.moves] == ["Succeeded"] * 2
    assert (database.fewest_ready, database.most_moving) == (1, 1)
    await database.keeps_its_data()


async def test_undoing_a_change_or_a_mark_cancels_the_move(cluster, groups, database):
    database.waits["elbowroom.nodegroups.model.scale_down:MARK_GRACE"] = timedelta(seconds=1)
    [node] = await database.start(1, 1)
    budget = await database.machines.forbid_evictions()
    [pod] = database.pods

    async def is_undone():
        await eventually(lambda: not len(database.moves))
        assert await groups.ready() == [node] and not await cordoned(cluster)
        assert [each.uid for each in database.pods] == [pod.uid]

    await groups.change(cloudstack=LARGE)
    await groups.says("VolumeMoveBlocked", "default/data-db-0", "may not be evicted")
    await cluster.event("w", "VolumeMoveBlocked", "default/data-db-0")
    assert await cordoned(cluster) == {node}
    await groups.change(cloudstack=MEDIUM)
    await is_undone()

    marked = await cluster.elbowroom("nodes", "mark", node)
    assert "NodeGroup w replaces it" in marked.err
    await groups.says("VolumeMoveBlocked", "default/data-db-0")
    await cluster.kubectl("annotate", "node", node, "elbowroom.dev/scale-down-")
    await is_undone()
    await cluster.client.delete(BUDGETS, budget)
    await database.keeps_its_data()


async def test_a_failed_move_is_reported_and_tried_again(cluster, groups, database):
    [node] = await database.start(1, 1)
    budget = await database.machines.forbid_evictions()
    await groups.change(cloudstack=LARGE)
    await groups.says("VolumeMoveBlocked")
    [move] = database.moves
    target = await cluster.client.get(DISK_VOLUMES, move.status.volumes[0].target)
    await cluster.client.delete(DISK_VOLUMES, target)
    await groups.says("VolumeMoveFailed", "default/data-db-0", "deleted or changed", "attempt 1")
    await cluster.event("w", "VolumeMoveFailed", "default/data-db-0")
    assert database.homes() == {"db-0": node}
    await cluster.client.delete(BUDGETS, budget)
    assert await groups.ready() == [move.status.to_node]
    await database.keeps_its_data()


async def test_a_shrink_moves_volumes_and_waits_if_they_fit_nowhere(cluster, groups, database):
    names = await database.start(3, 2)
    marked = database.homes()["db-0"]
    assert (await cluster.elbowroom("nodes", "mark", marked)).code == 0
    assert {*await groups.scale(2)} == {*names} - {marked} == {*database.homes().values()}
    await groups.change(replicas=1)
    await groups.says("VolumeMoveBlocked", "default/data-db-", "cannot run on")
    assert not await cordoned(cluster)
    await groups.scale(2)
    await eventually(lambda: len(database.moves) == 1)
    await database.keeps_its_data()


async def test_the_autoscaler_removes_a_node_whose_unused_claims_fit_elsewhere(
    cluster, groups, database
):
    await database.start(2, 2)
    claims, kept = await database.claims(), database.homes()["db-0"]
    await cluster.kubectl("scale", "statefulset", "db", "--replicas=1")
    await groups.change(scaling={"min": 0, "max": 2, "settleSeconds": 1})
    await cluster.until(NODE_GROUPS, "w", lambda group: group.spec.replicas == 1)
    assert await groups.ready() == [kept]
    assert (await database.claims(), await database.volume_nodes()) == (claims, {kept})
    await database.keeps_its_data()


async def test_the_advice_takes_a_pod_to_a_new_node_and_loses_only_what_it_listed(
    cluster, groups, database
):
    old = await database.start(2, 2, "Keep")
    claims, node = await database.claims(), database.homes()["db-0"]
    await groups.change(cloudstack=LARGE)
    group = await groups.says("LocalVolumes", "(default/data-db-0, default/wal-db-0)")
    message = group.status.conditions[0].message
    assert "set spec.localVolumes to Move" in message and "pvc-" not in message
    assert len(message) < 300 and message.count("--destroy-local-volumes") == 1

    mark = ("nodes", "mark", node, "--destroy-local-volumes")
    preview = (await cluster.elbowroom(*mark, "--dry-run")).out
    for text in (
        "2 local volumes (64Mi), which would be lost",
        "claim default/data-db-0 (32Mi), used by pod default/db-0",
        "claim default/wal-db-0 (32Mi), used by pod default/db-0",
        "goes as soon as a new node is Ready",
    ):
        assert text in preview
    assert "db-1" not in preview
    assert "claim default/wal-db-0" in (await cluster.elbowroom(*mark, "--yes")).err
    await eventually(lambda: database.homes().get("db-0", node) not in old, seconds=120)
    await groups.says("LocalVolumes", "default/data-db-1")
    after = await database.claims()
    assert {name for name in claims if after[name] != claims[name]} == {"data-db-0", "wal-db-0"}
    assert await database.volume_nodes() == {*database.homes().values()}
    assert len(await cluster.all(PERSISTENT_VOLUMES)) == 4 and not await cluster.all(VOLUME_MOVES)
    assert node not in {each.name for each in await cluster.all(NODE_STORAGES)}

    await groups.change(localVolumes="Move")
    assert not {*await groups.ready()} & {*old} and await database.claims() == after


async def test_without_a_surge_node_the_first_volumes_go_to_an_old_node(groups, database):
    old = await database.start(2, 1, rollout={"maxSurge": 0, "maxUnavailable": 1})
    claims = await database.claims()
    await database.cluster.elbowroom("nodes", "mark", database.homes()["db-0"])
    await groups.change(cloudstack=LARGE)
    new = await groups.ready()
    assert not {*new} & {*old} and await database.claims() == claims
    moves = sorted(database.moves, key=lambda move: move.name)
    assert [(x.status.phase, x.status.to_node in old) for x in moves] == [
        ("Succeeded", True),
        ("Succeeded", False),
    ]
    await database.keeps_its_data()


async def test_a_dead_node_is_replaced_once_its_volumes_are_given_up(
    cluster, cloud, groups, database
):
    [node] = await database.start(1, 1, repair={"afterSeconds": 1})
    claims = await database.claims()
    [pod] = database.pods
    cloud.vm(node)["state"] = "Stopped"
    await groups.says("LocalVolumes", "default/data-db-0", "mend the node")
    marked = await cluster.elbowroom("nodes", "mark", node, "--destroy-local-volumes", "--yes")
    assert "may replace it at once" in marked.err
    await cluster.until_gone(NODES, node)
    # As the pod garbage collector does, but it waits 40 to 60 seconds for the Node to return.
    await cluster.client.delete(PODS, pod, grace_seconds=0)
    await eventually(lambda: database.homes().get("db-0", node) != node, seconds=180)
    assert await groups.ready() == [*await database.volume_nodes()] != [node]
    assert not {*claims.values()} & {*(await database.claims()).values()}

"""A move ends on the target or on the source, with every write, after any fault of the operator."""

import asyncio

import pytest

from elbowroom.api.volumemove import VOLUME_MOVES
from elbowroom.kube.objects.node import HOSTNAME_LABEL, NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from tests.support import moves
from tests.support.waiting import eventually

COMMIT = b"elbowroom.dev/switch"


class Rig:
    def __init__(self, cluster, proxy, *flags):
        self._cluster = cluster
        self._proxy = proxy
        self._flags = "--parts=disks", "--no-leader-elect", *flags
        self.start()

    def start(self):
        self.operator = self._cluster.start_operator(
            *self._flags, kubeconfig=self._proxy.kubeconfig
        )

    def restart(self):
        self.operator.kill()
        self.start()

    async def delete_move(self, by_force=False):
        client = self._cluster.client
        move = await client.get(VOLUME_MOVES, "m")
        await client.delete(VOLUME_MOVES, move)
        if by_force:
            await client.patch(VOLUME_MOVES, move, {"metadata": {"finalizers": None}})


@pytest.fixture
async def rig(cluster, machines, proxy):
    made = Rig(cluster, proxy)
    made.old = await machines.add()
    await machines.database()
    made.new = await machines.add()
    return made


@pytest.mark.timeout(400)
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "replies lost"])
async def test_each_write_of_a_move_goes_unanswered(machines, proxy, rig, killed):
    seen = moves.at_each_new_write(proxy, rig.restart if killed else lambda: None)
    await machines.move()
    assert await machines.ended(seconds=300) == ("Succeeded", "Moved")
    assert await machines.settled() == rig.new
    for step in ("eviction", "taints", "/switch", "DELETE", "volumeHandle", "removal=Always"):
        assert step in str(seen)


@pytest.mark.timeout(400)
async def test_the_operator_is_killed_at_each_write_of_a_roll_back(cluster, machines, proxy, rig):
    commit = proxy.hold("PATCH", "/diskvolumes/", body=COMMIT)
    await machines.move()
    await eventually(lambda: commit.hits)
    rig.operator.kill()
    await rig.delete_move()
    seen = moves.at_each_new_write(proxy, rig.restart)
    rig.start()
    await eventually(lambda: "removal=IfUnused" in str(seen))
    # The dead operator's commit arrives only now.
    commit.lift()
    assert await eventually(lambda: commit.statuses) in ([409], [404])
    await cluster.until_gone(VOLUME_MOVES, "m", seconds=300)
    assert await machines.settled() == rig.old


@pytest.mark.parametrize("by_force", [False, True])
async def test_a_commit_that_lands_just_before_the_roll_back_wins(machines, proxy, rig, by_force):
    commit = proxy.hold("PATCH", "/diskvolumes/", body=COMMIT)
    await machines.move()
    await eventually(lambda: commit.hits)
    rig.operator.kill()
    await rig.delete_move(by_force)
    roll_back = proxy.hold("PATCH", "/diskvolumes/", body=b"IfUnused")
    rig.start()
    await eventually(lambda: roll_back.hits)
    commit.lift()
    assert await eventually(lambda: commit.statuses) == [200]
    roll_back.lift()
    assert await machines.settled() == rig.new
    assert roll_back.statuses == [409]


@pytest.mark.parametrize(
    ("method", "url", "body", "ends_on"),
    [
        ("PATCH", "/diskvolumes/", COMMIT, "old"),
        ("POST", "/persistentvolumes", b"volumeHandle", "new"),
    ],
    ids=["with the pod stopped", "with no PV"],
)
async def test_a_move_is_deleted_by_force_while_no_operator_runs(
    cluster, machines, proxy, rig, method, url, body, ends_on
):
    never_sent = proxy.lose_request(method, url, body=body, times=float("inf"))
    await machines.move()
    await eventually(lambda: never_sent.hits)
    rig.operator.kill()
    assert len(await cluster.all(PERSISTENT_VOLUMES)) == {"old": 2, "new": 1}[ends_on]
    await rig.delete_move(by_force=True)
    never_sent.lift()
    rig.start()
    assert await machines.settled() == getattr(rig, ends_on)


async def test_a_target_that_goes_silent_during_the_stop_gives_the_pod_back(
    cluster, machines, proxy, rig
):
    seal, resumed = proxy.hold("PATCH", "/diskvolumes/", body=b'"final":true'), asyncio.Event()
    await machines.move()
    await eventually(lambda: seal.hits)
    machines.hosts[rig.new].before = lambda command: resumed.wait()
    rig.operator.kill()
    Rig(cluster, proxy, "--agent-timeout-seconds=2")
    assert await machines.ended() == ("Failed", "Stalled")
    stopped = dict(machines.written)
    await eventually(lambda: machines.written != stopped, "the pod to write again")
    resumed.set()
    assert await machines.settled() == rig.old


@pytest.mark.parametrize(
    ("request_", "body", "reason"),
    [
        (("POST", "/eviction"), b"", "EvictionRefused"),
        (("PATCH", "/diskvolumes/"), COMMIT, "RequestRefused"),
    ],
    ids=["eviction", "commit"],
)
async def test_a_request_that_is_refused_during_the_stop_gives_the_pod_back(
    cluster, machines, proxy, rig, request_, body, reason
):
    seal = proxy.hold("PATCH", "/diskvolumes/", body=b'"final":true')
    await machines.move()
    await eventually(lambda: seal.hits)
    rig.operator.kill()
    proxy.answer(*request_, 403, body=body, times=float("inf"))
    Rig(cluster, proxy, "--agent-timeout-seconds=4")
    assert await machines.ended() == ("Failed", reason)
    assert await machines.settled() == rig.old


async def test_a_refused_pv_is_reported_and_created_once_it_is_allowed(machines, proxy, rig):
    policy = proxy.answer("POST", "/persistentvolumes", 403, times=float("inf"))
    await machines.move()
    assert "injected" in (await machines.waits("RequestRefused")).message
    policy.lift()
    assert (await machines.ended(), await machines.settled()) == (("Succeeded", "Moved"), rig.new)


async def test_another_pod_with_a_volume_on_the_source_restarts_during_the_stop(
    cluster, machines, proxy, rig
):
    await machines.database("web", ["data"], nodeSelector={HOSTNAME_LABEL: rig.old})
    seal, resumed = proxy.hold("PATCH", "/diskvolumes/", body=b'"final":true'), asyncio.Event()
    await machines.move()
    await eventually(lambda: seal.hits)
    machines.hosts[rig.new].before = lambda command: resumed.wait()
    seal.lift()
    await machines.waits("FinalPass")
    [taint] = (await cluster.client.get(NODES, rig.old)).spec.taints
    # cluster-autoscaler leaves only such a taint out of the template that it makes of a node.
    assert taint.key.startswith("status-taint.cluster-autoscaler.kubernetes.io/")
    other = await cluster.client.get(PODS, "web-0", "default")
    await cluster.client.delete(PODS, other)
    await cluster.until(PODS, "web-0", lambda x: x.uid != other.uid, "default")
    assert await machines.writing("web-0") == rig.old
    assert (await cluster.client.get(VOLUME_MOVES, "m")).status.stage == "Stopping"
    resumed.set()
    assert (await machines.ended(), await machines.settled()) == (("Succeeded", "Moved"), rig.new)


async def test_the_source_is_kept_and_can_be_adopted_if_the_target_node_goes_after_the_commit(
    cluster, machines, proxy, rig
):
    release = proxy.hold("PATCH", "/diskvolumes/", body=b'"transfer":null')
    await machines.move()
    await eventually(lambda: release.hits)
    machines.hosts[rig.new].before = lambda command: asyncio.Event().wait()
    await cluster.client.delete(NODES, await cluster.client.get(NODES, rig.new))
    release.lift()
    assert await machines.ended() == ("Failed", "TargetLost")
    move = await cluster.client.get(VOLUME_MOVES, "m")
    await cluster.kubectl("scale", "statefulset/db", "--replicas=0")
    await cluster.until_gone(PODS, "db-0", "default")
    assert (await cluster.elbowroom("disks", "retire", rig.new, "--yes")).code == 0
    del machines.hosts[rig.new]
    for each in move.status.volumes:
        await cluster.until_gone(CLAIMS, each.claim, "default")
        lv = "--node", rig.old, "--lv", f"ssd/{each.source}", "--claim", f"default/{each.claim}"
        adopted = await cluster.elbowroom("disks", "adopt", *lv, "--yes")
        assert adopted.code == 0, adopted
    await cluster.kubectl("scale", "statefulset/db", "--replicas=1")
    assert await machines.writing("db-0") == rig.old

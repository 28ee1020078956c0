"""A drain starts a Deployment's new pod first, under the real controllers and scheduler.

Each test has a node to drain, and another that is cordoned until the test lets the new pod start.
The drain has only the example's rights, and a clock that the test moves.
"""

import contextlib
import itertools
import json
import ssl
from datetime import timedelta
from pathlib import Path

import pytest
from aiohttp import web

from elbowroom.api.consolidation import RECORD
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.kube import client, errors, meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.templates import RESOURCE_QUOTAS
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Resource
from elbowroom.nodegroups.cluster_cache import SURGE_PODS, CachedClusterState
from elbowroom.nodegroups.controllers.released_pods import ReleasedPods
from elbowroom.nodegroups.model.releases import PATIENCE, SURGING_DEPLOYMENTS
from elbowroom.nodegroups.model.state import InProgress
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.scheduling import surge
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.eviction import is_healthy
from tests.scheduling.test_against_eviction import Site
from tests.support import admission, workloads
from tests.support.caches import put
from tests.support.fleet import manifest
from tests.support.snapshots import thing
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

RIGHTS = Path(__file__).parents[2] / "examples" / "node-group-rbac.yaml"
# Hardened clusters have this plug-in, which checks each change of a pod's owners.
API_SERVER_FLAGS = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
_numbers = itertools.count(1)
WEB = {"matchLabels": {"app": "web"}}


class _Slice(meta.Object):
    endpoints: list[meta.Json] | None = None


SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", _Slice, True)


class Drain(Site):
    def __init__(self, cluster, name, limited, state):
        super().__init__(cluster.client, name)
        self.cluster, self.state, self.now = cluster, state, meta.utc_now()
        self.steps = NodeSteps(limited, state, lambda: self.now)
        self.groups = Caches(None).of(ALL_NODE_GROUPS)
        self.fewest_ready, self.most_released = 99, 0

    async def start(self, replicas=1, budget=None, **spec):
        await self.create()
        self.node = (await self.add_node()).name
        await self.run("Deployment", "web", replicas, cpu="100m", **spec)
        if budget:
            spec = {"selector": WEB} | budget
            await self.apply(thing("policy/v1", BUDGETS.resource.kind, self.key, spec=spec))
        self.old = await self.settled(replicas)
        self.other = (await self.add_node()).name
        await self.cluster.kubectl("cordon", self.other)
        await eventually(lambda: sum(map(is_healthy, self.pods)) == replicas)
        self.set_phase("Draining")
        self.fewest_ready = replicas

    @property
    def key(self):
        return f"{self.name}/web"

    @property
    def pods(self):
        return [pod for pod in self.state.pods if pod.metadata.namespace == self.name]

    def count(self, *_):
        self.fewest_ready = min(self.fewest_ready, sum(map(is_healthy, self.pods)))
        released = [pod for pod in self.pods if surge.is_released(pod) and not pod.terminating]
        self.most_released = max(self.most_released, len(released))

    def set_phase(self, phase):
        status = {"members": [{"name": self.node, "phase": phase}]}
        self.group = put(self.groups, manifest() | {"status": status})

    async def attempt(self, *, consolidating=False):
        """One round of a drain."""
        node = await self.steps.cordon(self.node)
        pods = [x for x in await self.list(PODS) if x.spec.node_name == self.node]
        await self.steps._evict(node, pods, consolidating=consolidating)

    async def release(self, **options):
        await self.attempt(**options)
        await eventually(lambda: any(pod.unschedulable for pod in self.pods))

    async def finish(self):
        await self.cluster.kubectl("uncordon", self.other)

        async def drained():
            with contextlib.suppress(errors.ConditionError):
                await self.steps.drain(self.group, self.node)
                return True

        await eventually(drained)

    async def change(self, **spec):
        deployment = await self.client.get(DEPLOYMENTS, "web", self.name)
        await self.client.patch(DEPLOYMENTS, deployment, {"spec": spec})

    async def is_restored(self):
        [old] = self.old
        alone = [(old.uid, old.controller)]
        await eventually(lambda: [(x.uid, x.controller) for x in self.pods] == alone)
        await eventually(lambda: not self.pods[0].metadata.finalizers)
        [pod] = self.pods
        assert pod.metadata.owner_references == old.metadata.owner_references
        assert surge.RELEASED not in pod.metadata.annotations and self.fewest_ready == 1
        return pod

    async def start_new_pod_that_the_budget_needs(self):
        """The budget stands for one that is shared, and whose spare pod another drain has used."""
        await self.release()
        await self.set_min_available(2)
        await self.cluster.kubectl("uncordon", self.other)
        await self.settled(2)
        await self.cluster.until(
            SURGING_DEPLOYMENTS, "web", lambda x: x.status.available_replicas, self.name
        )
        await eventually(lambda: sum(map(is_healthy, self.pods)) == 2)

    async def set_min_available(self, count):
        [budget] = await self.list(BUDGETS.resource)
        await self.client.patch(BUDGETS.resource, budget, {"spec": {"minAvailable": count}})

    async def forbid_changes_to_pods(self):
        rule = {"resources": ["pods"], "operations": ["UPDATE"]}
        await admission.deny(self.cluster, self.name, self.name, **rule)

        async def refuses():
            change = ("pod", self.old[0].name, "-n", self.name, "a=b", "--dry-run=server")
            return (await self.cluster.kubectl("annotate", *change)).code != 0

        await eventually(refuses)

    async def old_is_gone(self):
        await eventually(lambda: self.old[0].uid not in {pod.uid for pod in self.pods})

    async def serving(self):
        endpoints = [x for each in await self.list(SLICES) for x in each.endpoints or ()]
        return {x["targetRef"]["name"] for x in endpoints if x["conditions"]["ready"]}


@contextlib.asynccontextmanager
async def serving_on_loopback(drain, *routes):
    """Serve the routes with the control plane's certificate, and yield the port."""
    app, pair = web.Application(), drain.cluster.plane.serving
    app.add_routes(routes)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.certificate, pair.key)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@pytest.fixture
async def drain(whole_plane, cluster):
    assert (await cluster.kubectl("apply", "-f", RIGHTS)).code == 0
    config = await cluster.kubeconfig_of("elbowroom")
    async with client.connect(Credentials(config), "elbowroom") as limited:
        caches = Caches(cluster.client)
        state, events = CachedClusterState(caches), Recorder(limited, "elbowroom")
        made = Drain(cluster, f"surge-{next(_numbers)}", limited, state)
        released = ReleasedPods(limited, events, made.groups, state, lambda: made.now)
        made.controller = released
        async with tasks.background(tasks.first(caches.run(), events.run(), released.run())):
            with state.pods.subscribed(made.count):
                yield made


@pytest.mark.parametrize(
    "budget", [None, {"minAvailable": 1}, {"maxUnavailable": 1}, {"minAvailable": "50%"}], ids=str
)
async def test_the_only_replica_serves_until_the_new_one_is_ready(drain, budget):
    await drain.start(budget=budget)
    [old] = drain.old
    service = {"selector": old.metadata.labels, "ports": [{"port": 80}]}
    await drain.apply(thing("v1", "Service", drain.key, spec=service))
    await drain.release()
    assert await eventually(drain.serving) == {old.name}
    if budget:
        # A new generation shows that the controller has counted the released pod.
        [stored] = await drain.list(BUDGETS.resource)
        policy = {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}
        await drain.client.patch(BUDGETS.resource, stored, policy)
        counted = await drain.cluster.until(
            BUDGETS.resource, "web", lambda x: x.status.observed_generation == 2, drain.name
        )
        # With a number as minAvailable it counts pods, and otherwise the Deployment's replicas.
        expected = 2 if budget == {"minAvailable": 1} else 1
        assert (counted.status.expected_pods, counted.status.current_healthy) == (expected, 1)
    await drain.finish()
    [new] = await drain.settled(1)
    assert (new.spec.node_name, drain.fewest_ready) == (drain.other, 1)
    assert (await drain.client.get(DEPLOYMENTS, "web", drain.name)).metadata.generation == 1


async def test_a_spread_that_counts_the_released_pod_lets_the_new_one_start(drain):
    spread = workloads.spread(workloads.ZONE) + workloads.spread(workloads.HOST)
    await drain.start(topologySpreadConstraints=spread)
    await drain.finish()
    assert (drain.fewest_ready, drain.most_released) == (1, 1)


async def test_a_consolidation_names_the_pod_that_waits_for_a_new_one(drain):
    await drain.start()
    [old], now = drain.old, meta.timestamp(drain.now)
    record = {"began": now, "changed": now, "nodes": [drain.node], "evict": [old.uid]}
    drain.group.metadata.annotations = {RECORD: json.dumps(record)}
    await drain.release(consolidating=True)
    with pytest.raises(InProgress, match=f"waits for Ready pods in place of {old.key}"):
        await drain.steps.drain(drain.group, drain.node)


async def test_several_replicas_go_within_max_surge(drain):
    await drain.start(5, {"minAvailable": 5})
    await drain.finish()
    assert (drain.fewest_ready, drain.most_released) == (5, 2)


async def test_anti_affinity_by_node_and_min_ready_seconds_are_met(drain):
    await drain.start(affinity=workloads.pod_rule("podAntiAffinity", "web", workloads.HOST))
    await drain.change(minReadySeconds=500)
    await drain.cluster.until(
        SURGING_DEPLOYMENTS, "web", lambda x: not x.status.available_replicas, drain.name
    )
    await drain.release()
    await drain.cluster.kubectl("uncordon", drain.other)
    await eventually(lambda: sum(map(is_healthy, drain.pods)) == 2)
    assert await drain.client.find(PODS, drain.old[0].name, drain.name)
    await drain.change(minReadySeconds=0)
    await drain.old_is_gone()
    assert drain.fewest_ready == 1


@pytest.mark.parametrize("budget", [{"maxUnavailable": 0}, {"minAvailable": "100%"}], ids=str)
async def test_a_budget_that_forbids_all_evictions_still_blocks(drain, budget):
    await drain.start(budget=budget)
    with pytest.raises(errors.ConditionError, match="disruption budget"):
        await drain.attempt()
    assert drain.most_released == 0


async def test_a_drain_that_an_earlier_release_began_stays_blocked_until_it_is_annotated(drain):
    await drain.start(budget={"minAvailable": 1})
    earlier = {"metadata": {"annotations": {"elbowroom.dev/cordoned": "true"}}}
    node = await drain.client.get(NODES, drain.node)
    await drain.client.patch(NODES, node, earlier | {"spec": {"unschedulable": True}})
    with pytest.raises(errors.ConditionError, match="disruption budget"):
        await drain.attempt()
    assert drain.most_released == 0
    await drain.cluster.kubectl("annotate", "node", drain.node, f"{SURGE_PODS}=true")
    await drain.finish()
    assert drain.fewest_ready == 1


async def test_a_cancelled_drain_gives_the_pod_back_to_its_replica_set(drain):
    await drain.start()
    await drain.release()
    drain.set_phase("Joined")
    assert not surge.failed_recently(await drain.is_restored(), drain.now)


async def test_a_consolidation_keeps_a_pod_whose_replacement_never_starts(drain):
    await drain.start()
    await drain.release(consolidating=True)
    drain.now += PATIENCE
    pod = await drain.is_restored()
    assert surge.failed_recently(pod, drain.now)
    await drain.cluster.event(pod.name, "SurgeFailed", "no new pod became Ready for 10 minutes")
    await drain.attempt(consolidating=True)
    assert (await drain.client.get(PODS, pod.name, drain.name)).version == pod.version


async def test_without_room_a_roll_evicts_the_pod_only_if_its_budget_allows(drain):
    await drain.start(budget={"minAvailable": 1})
    await drain.release()
    drain.now += timedelta(minutes=5)
    pod = await drain.is_restored()
    await drain.cluster.event(pod.name, "SurgeFailed", "fits on no node")
    with pytest.raises(errors.ConditionError, match="disruption budget"):
        await drain.attempt()
    await drain.cluster.kubectl("delete", "pdb", "web", "-n", drain.name)
    await drain.attempt()
    await drain.old_is_gone()


async def test_under_a_full_quota_a_roll_evicts_the_pod(drain):
    await drain.start()
    await drain.apply(thing("v1", "ResourceQuota", drain.key, spec={"hard": {"pods": "1"}}))
    await drain.cluster.until(RESOURCE_QUOTAS, "web", lambda x: x.status.used, drain.name)
    await drain.finish()
    await drain.cluster.event(drain.old[0].name, "SurgeFailed", "exceeded quota")


async def test_a_rollout_that_deletes_the_replica_set_leaves_no_pod_behind(drain):
    await drain.start()
    await drain.release()
    await drain.change(revisionHistoryLimit=0, template={"metadata": {"labels": {"v": "2"}}})
    await drain.finish()
    await eventually(lambda: [x.metadata.labels.get("v") for x in drain.pods] == ["2"])
    assert drain.fewest_ready == 1


async def test_scaling_to_zero_ends_the_pod_in_spite_of_its_budget(drain):
    await drain.start(budget={"minAvailable": 1})
    await drain.release()
    await drain.change(replicas=0)
    await eventually(lambda: not drain.pods)


async def test_a_deleted_deployment_takes_the_pod_with_it(drain):
    await drain.start(budget={"minAvailable": 1})
    await drain.release()
    await drain.cluster.kubectl("delete", "deployment", "web", "-n", drain.name)
    await eventually(lambda: not drain.pods)


async def test_the_replica_set_adopts_the_pod_of_a_deployment_that_orphans_it(drain):
    await drain.start()
    await drain.release()
    await drain.cluster.kubectl("delete", "deployment", "web", "-n", drain.name, "--cascade=orphan")
    [old] = drain.old
    await eventually(
        lambda: [(x.uid, x.controller) for x in drain.pods] == [(old.uid, old.controller)]
    )


async def test_a_cancelled_drain_ends_no_pod_that_the_budget_needs(drain):
    await drain.start(budget={"minAvailable": 1})
    await drain.start_new_pod_that_the_budget_needs()
    drain.set_phase("Joined")
    await drain.controller._reconcile(drain.key)
    assert surge.is_released(await drain.client.get(PODS, drain.old[0].name, drain.name))
    await drain.set_min_available(1)
    [left] = await drain.settled(1)
    assert left.controller.kind == "ReplicaSet" and drain.fewest_ready == 1


async def test_if_a_policy_refuses_the_release_a_roll_evicts_and_a_consolidation_does_not(drain):
    await drain.start()
    await drain.forbid_changes_to_pods()
    with pytest.raises(errors.ConditionError, match="ValidatingAdmissionPolicy"):
        await drain.attempt(consolidating=True)
    await drain.attempt()
    await drain.old_is_gone()


async def test_if_a_policy_refuses_the_restore_the_pod_goes_once_it_is_replaced(drain):
    await drain.start()
    await drain.release()
    await drain.forbid_changes_to_pods()
    drain.set_phase("Joined")
    await drain.cluster.event(drain.old[0].name, "SurgeFailed", "back to its ReplicaSet")
    await drain.cluster.kubectl("uncordon", drain.other)
    await drain.cluster.event(drain.old[0].name, "SurgeFailed", "cannot remove the finalizer")
    await admission.allow(drain.cluster, drain.name)
    await drain.old_is_gone()
    assert drain.fewest_ready == 1


@pytest.mark.parametrize("mark", [None, "{", '{"at": "2999-01-01T00:00:00Z", "ready": 9}'])
async def test_a_removed_or_forged_mark_leaves_no_pod_released(drain, mark):
    await drain.start(budget={"minAvailable": 1})
    await drain.release()
    patch = {"metadata": {"annotations": {surge.RELEASED: mark}}}
    await drain.client.patch(PODS, drain.old[0], patch)
    await drain.is_restored()

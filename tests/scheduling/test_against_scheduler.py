"""`plan` and volume placement agree with the real kube-scheduler on random clusters."""

import copy
import functools
import itertools
import re
from collections import Counter

import pytest
from msgspec.structs import replace

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.cluster.walls import NAMES
from elbowroom.kube import meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.templates import ALL_DAEMON_SETS
from elbowroom.kube.resource import Query, Resource
from elbowroom.reports import sources
from elbowroom.reports.plan import queries
from elbowroom.sandbox import cluster as sandbox_cluster
from elbowroom.sandbox import control_plane, polling
from elbowroom.sandbox.disks import pools
from elbowroom.sandbox.layout import SandboxLayout
from elbowroom.sandbox.machines.registration import VOLUME_GROUPS
from elbowroom.scheduling.pods import PodRole, role
from elbowroom.storage.controllers.candidates import CandidateNodes
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import Listers
from tests.reports.plan import planning
from tests.scheduling.random_clusters import OWN, PRIORITIES, THEMES, RandomCluster
from tests.scheduling.random_releases import EXTENDER_RESOURCES
from tests.support import disks
from tests.support.snapshots import thing

MANY = 1000
TOO_MANY = 2
# Each wall and each constraint must decide the count in this many clusters.
ENOUGH = 3


class _Event(meta.Object):
    reason: str = ""
    message: str = ""


class _QuotaStatus(meta.Struct):
    used: dict[str, str] = {}


class _Quota(meta.Object):
    status: _QuotaStatus | None = None


REFUSALS = Query(Resource("v1", "Event", "events", _Event, True), fields="reason=FailedCreate")
# A LimitRange's max is also its default limit, which a larger request fails against first.
REFUSED = re.compile("exceeded quota|minimum memory usage|less than or equal to memory limit")
QUOTAS = Query(Resource("v1", "ResourceQuota", "resourcequotas", _Quota, True))


def _without(*path):
    def relax(spec, template, snapshot, others):
        for key in path[:-1]:
            template = template.get(key, {}) if isinstance(key, str) else template[key]
        template.pop(path[-1], None)

    return relax


def _without_kind(kind):
    def relax(spec, template, snapshot, others):
        others[:] = [each for each in others if each["kind"] != kind]
        for query in (each for each in queries.QUERIES if each.resource.kind == kind):
            snapshot[query] = ()

    return relax


def _without_daemons(spec, template, snapshot, others):
    snapshot[ALL_DAEMON_SETS] = ()
    snapshot[ALL_PODS] = [pod for pod in snapshot[ALL_PODS] if role(pod) is not PodRole.OVERHEAD]


# A constraint binds if the count differs without it.
RELAXATIONS = {
    "selector": _without("nodeSelector", "disk"),
    "node affinity": _without("affinity", "nodeAffinity"),
    "pod affinity": _without("affinity", "podAffinity"),
    "anti-affinity": _without("affinity", "podAntiAffinity"),
    "spread": _without("topologySpreadConstraints"),
    "host port": _without("containers", 0, "ports"),
    "taints": lambda _, template, *__: template.update(tolerations=[{"operator": "Exists"}]),
    "placeholders": lambda _, template, *__: template.update(preemptionPolicy="Never"),
    "claims": lambda spec, *_: spec.pop("volumeClaimTemplates", None),
    "DaemonSets": _without_daemons,
    "attach limit": _without_kind("CSINode"),
    "attachments": _without_kind("VolumeAttachment"),
    "planned DaemonSet": _without_kind("DaemonSet"),
    "quota": _without_kind("ResourceQuota"),
    "limit range": _without_kind("LimitRange"),
    "HPA": _without_kind("HorizontalPodAutoscaler"),
    "runtime class": _without("runtimeClassName"),
}


def resource_of(manifest):
    kind = manifest["kind"]
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    namespaced = "namespace" in manifest["metadata"]
    return Resource(manifest["apiVersion"], kind, plural, meta.Object, namespaced)


def predict(snapshot, cluster, relax=None):
    """From a snapshot of that cluster alone."""
    snapshot = snapshot.copy()
    workload, *others = copy.deepcopy(cluster.release(MANY) + cluster.planned)
    snapshot[ALL_NODES] = [x for x in snapshot[ALL_NODES] if x.metadata.labels[OWN] == cluster.name]
    snapshot[ALL_NODE_GROUPS] = [x for x in snapshot[ALL_NODE_GROUPS] if x.name == cluster.name]
    for query in (ALL_PODS, ALL_DAEMON_SETS):
        namespaces = cluster.name, "kube-system"
        snapshot[query] = [x for x in snapshot[query] if x.metadata.namespace in namespaces]
    if relax:
        relax(workload["spec"], workload["spec"]["template"]["spec"], snapshot, others)
    return planning.plan(snapshot, workload, *others)


def row_of(plan):
    [row] = (each for each in plan.workloads if each.name.endswith("web"))
    return row


class Plane:
    def __init__(self, client):
        self.client = client

    async def apply(self, bodies):
        await tasks.for_each(bodies, lambda x: self.client.apply(resource_of(x), x), at_once=8)

    async def until(self, what, unmet, *watched):
        """`unmet` lists what is still amiss in a snapshot."""
        last = {}

        async def met():
            last["snapshot"] = await sources.from_cluster(self.client, watched)
            last["unmet"] = list(unmet(last["snapshot"]))
            return not last["unmet"]

        try:
            await polling.until(what, met, 300, every=2)
        except Exception as error:
            raise AssertionError(f"{error}: {last.get('unmet')}") from None
        return last["snapshot"]


def replicas_in(snapshot, cluster):
    own = (pod for pod in snapshot[ALL_PODS] if pod.metadata.namespace == cluster.name)
    return [pod for pod in own if pod.metadata.labels.get("app") == "web"]


def volume_placement_accepts(pod, nodes, others):
    """The first of the nodes on which the operator would put the pod's volumes, if space allows."""
    listers = Listers(Caches(None), "kube-system")
    candidates = CandidateNodes(CapacityTracker(None, None, listers), "spread")
    for cache, items in ((listers.nodes, nodes), (listers.pods, others)):
        for item in items:
            cache.assume(item)
    names = [pod.spec.node_name] if pod.spec.node_name else [node.name for node in nodes]
    unbound = replace(pod, spec=replace(pod.spec, node_name=""))
    return candidates.first_that_can_run(unbound, names, set())


def check_placement(snapshot, cluster):
    """Returns how many bound pods and how many unschedulable pods were compared."""
    nodes = [x for x in snapshot[ALL_NODES] if x.metadata.labels[OWN] == cluster.name]
    if cluster.theme == "extender":
        # Volume placement does not know which resources the scheduler ignores.
        return 0, 0
    pods = [x for x in snapshot[ALL_PODS] if x.metadata.namespace == cluster.name]
    replicas = replicas_in(snapshot, cluster)
    bound = [pod for pod in replicas if pod.spec.node_name]
    # A pod with PVCs may lack only disk space, which is checked before this step.
    refused = [pod for pod in replicas if pod.unschedulable and not pod.claim_keys]
    for pod in (*bound, *refused):
        found = volume_placement_accepts(pod, nodes, [x for x in pods if x is not pod])
        assert found == (pod.spec.node_name or None), (cluster.theme, pod.key)
    return len(bound), len(refused)


def is_at_rest(pod):
    if pod.spec.node_name:
        starts = any(each.reason == "ContainersNotReady" for each in pod.status.conditions)
        return pod.status.phase == "Running" or starts
    return pod.unschedulable and not pod.status.nominated_node_name


def mispredicted(rows, asked, snapshot):
    refusals = (x for x in snapshot[REFUSALS] if REFUSED.search(x.message))
    refusing = {each.metadata.namespace for each in refusals}
    for cluster, row in rows.items():
        pods = replicas_in(snapshot, cluster)
        run = sum(pod.status.phase == "Running" for pod in pods)
        if row.wall == "quota":
            all_made = cluster.name in refusing and len(pods) == row.count
        else:
            all_made = len(pods) == asked[cluster]
        if not (all_made and all(map(is_at_rest, pods)) and run == row.count):
            yield cluster.name, cluster.theme, f"{run} of {len(pods)} run", row.count, row.reason


def ignore_extender_resources(sandbox):
    """Restart the scheduler with a second extender, which has no verbs and so is never called."""
    ignored = [{"name": name, "ignoredByScheduler": True} for name in EXTENDER_RESOURCES]
    other = {"urlPrefix": sandbox.operator_url, "managedResources": ignored}
    sandbox.plane.start_scheduler([control_plane.extender(sandbox.operator_url), other])


@pytest.mark.e2e
@pytest.mark.timeout(900)
async def test_the_count_predicted_is_the_count_that_runs(kube_bin, tmp_path):
    clusters = [RandomCluster(seed) for seed in range(3 * len(THEMES))]
    async with (
        sandbox_cluster.running(SandboxLayout(tmp_path / "box"), kube_bin) as running,
        running.plane.connect() as client,
    ):
        ignore_extender_resources(running)
        plane = Plane(client)
        before = await furnish(plane, clusters)
        plans = {each: predict(before, each) for each in clusters}
        rows = {each: row_of(plan) for each, plan in plans.items()}
        assert {row.wanted for row in rows.values()} == {MANY}
        await plane.apply([item for each in clusters for item in each.planned])
        await until_in_effect(plane, clusters, lambda each: each.planned)
        # Where pods start without an address, only a full node shows how many can run.
        extra = {each: 12 if each.theme == "small blocks" else TOO_MANY for each in clusters}
        # The second round's pod gets the scheduler's verdict on the settled cluster.
        for more in (0, 1):
            # The HPA controller would take another 15 seconds.
            asked = {x: rows[x].count + extra[x] + more * (x.theme != "HPA") for x in clusters}
            await plane.apply([item for each in clusters for item in each.release(asked[each])])
            unmet = functools.partial(mispredicted, rows, asked)
            watched = ALL_PODS, ALL_NODES, ALL_NODE_GROUPS, REFUSALS
            after = await plane.until("the predicted counts", unmet, *watched)

    placed, refused = map(sum, zip(*(check_placement(after, x) for x in clusters), strict=True))
    assert min(placed, refused) >= 30

    groups = {each.name: each.spec.replicas for each in after[ALL_NODE_GROUPS]}
    assert groups == {
        each.name: sum(bool(node.added_by) for node in plan.nodes)
        for each, plan in plans.items()
        if each.name in groups
    }
    binding = Counter(row.wall for row in rows.values())
    print(len(clusters), "clusters;", sum(x.count for x in rows.values()), "replicas;", binding)
    # The Service range is the only wall that stops no pod.
    assert [name for name in NAMES if binding[name] < ENOUGH] == ["services"]
    assert [name for name in RELAXATIONS if not binds_often_enough(name, before, rows)] == []


def binds_often_enough(name, snapshot, rows):
    relax, likeliest = RELAXATIONS[name], sorted(rows, key=lambda each: each.theme != name)
    bound = (x for x in likeliest if row_of(predict(snapshot, x, relax)).count != rows[x].count)
    return len(list(itertools.islice(bound, ENOUGH))) == ENOUGH


async def furnish(plane, clusters):
    nodes = [node for each in clusters for node in each.nodes]
    spaces = [thing("v1", "Namespace", each.name) for each in clusters]
    await plane.apply([*PRIORITIES, disks.pool("ssd", "ssd"), disks.storage_class("ssd"), *spaces])
    names = "kube-system", *(each.name for each in clusters)
    await plane.apply([thing("v1", "ServiceAccount", f"{name}/default") for name in names])
    made = [await plane.client.create(ALL_NODES.resource, node) for node in nodes]
    with_disks = [each for each in made if VOLUME_GROUPS in each.metadata.annotations]
    await pools.until_counted(plane.client, with_disks)
    await plane.until("ready nodes", starting_nodes, ALL_NODES)
    await plane.apply([pod for each in clusters for pod in each.pods])
    await plane.apply([item for each in clusters for item in each.objects])
    await until_in_effect(plane, clusters, lambda each: each.objects)
    return await sources.from_cluster(plane.client, queries.QUERIES)


async def until_in_effect(plane, clusters, objects_of):
    def unfinished(snapshot):
        yield from (pod.key for pod in snapshot[ALL_PODS] if not is_at_rest(pod))
        yield from (each.name for each in snapshot[ALL_NODE_GROUPS] if not each.status.new_node)
        yield from (x.key for x in snapshot[QUOTAS] if not (x.status and x.status.used))
        daemons = Counter(x.metadata.namespace for x in snapshot[ALL_PODS] if x.controller)
        for each in clusters:
            for item in (x for x in objects_of(each) if x["kind"] == "DaemonSet"):
                if daemons[each.name] != sum(runs_on(item, node) for node in each.nodes):
                    yield f"the DaemonSet of {each.name}"

    await plane.until("what is there first", unfinished, ALL_PODS, ALL_NODE_GROUPS, QUOTAS)


def runs_on(daemon_set, node):
    selector = daemon_set["spec"]["template"]["spec"]["nodeSelector"]
    effects = [each["effect"] for each in node["spec"].get("taints", [])]
    return selector.items() <= node["metadata"]["labels"].items() and "NoSchedule" not in effects


def starting_nodes(snapshot):
    for node in snapshot[ALL_NODES]:
        if not node.ready or any("not-ready" in taint.key for taint in node.spec.taints):
            yield node.name

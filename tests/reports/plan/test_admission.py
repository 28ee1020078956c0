"""Quotas, LimitRanges and RuntimeClasses. Each case also runs against the real API server."""

import contextlib
import json

import pytest

from elbowroom.kube import errors, meta
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.templates import RESOURCE_QUOTAS, TemplateSpec
from elbowroom.reports import sources
from elbowroom.reports.plan import fields, queries
from elbowroom.scheduling import admission
from tests.reports.plan.planning import OUR_DISKS, cluster, disk_node, outcome, plan
from tests.reports.plan.test_claims import claim
from tests.reports.plan.test_release import running
from tests.support import workloads as made
from tests.support.snapshots import thing
from tests.support.workloads import deployment, node, pod, stateful_set

WANTED = 6
LARGE = node("large", "999", "999Gi", more={"example.test/gpu": "99"})
GVK = "x-kubernetes-group-version-kind"
CRITICAL = "system-cluster-critical"


def quota(hard, **spec):
    return thing("v1", "ResourceQuota", "default/q", spec={"hard": hard, **spec})


def scoped(name, operator, *values):
    rule = {"scopeName": name, "operator": operator, "values": list(values)}
    return quota({"pods": "2"}, scopeSelector={"matchExpressions": [rule]})


def bounds(type="Container", **limit):
    return thing("v1", "LimitRange", "default/r", spec={"limits": [{"type": type, **limit}]})


def runtime(name, **rest):
    return thing("node.k8s.io/v1", "RuntimeClass", name, handler="h", **rest)


def container(name="app", request=None, limit=None, resource="cpu", **rest):
    given = {"requests": request, "limits": limit}
    resources = {key: {resource: amount} for key, amount in given.items() if amount}
    return {"name": name, "image": "example.test/app:1", "resources": resources, **rest}


def asking(*amounts, resource="cpu", **spec):
    return {"containers": [container("app", *amounts, resource=resource)], **spec}


SIDECAR = container("side", "1", "1", restartPolicy="Always")
ELSEWHERE = made.pod_rule("podAntiAffinity", "x", made.HOST, namespaceSelector={})
# The policies, the pod's spec, and how many of its pods are admitted.
CASES = {
    "requests": ([quota({"requests.cpu": "2500m"})], asking("1"), 2),
    "bare name": ([quota({"memory": "3Gi"})], asking("1Gi", resource="memory"), 3),
    "limits": ([quota({"limits.cpu": "9"})], asking("1", "2"), 4),
    "limit as request": ([quota({"cpu": "4"})], asking(None, "2"), 2),
    "count": ([quota({"count/pods": "5"})], asking(), 5),
    "extended": (
        [quota({"requests.example.test/gpu": "3"})],
        asking(None, "1", resource="example.test/gpu"),
        3,
    ),
    "unused resource": ([quota({"requests.example.test/gpu": "0"})], asking("1"), WANTED),
    "must set a limit": ([quota({"limits.cpu": "99"})], asking("1"), 0),
    "init must set": ([quota({"cpu": "99"})], asking("1", initContainers=[container("i")]), 0),
    "sidecar": ([quota({"limits.cpu": "7"})], asking("1", "2", initContainers=[SIDECAR]), 2),
    "default from max": ([quota({"cpu": "7"}), bounds(max={"cpu": "2"})], asking(), 3),
    "default from min": ([quota({"cpu": "4"}), bounds(min={"cpu": "1"})], asking(), 4),
    "best effort": ([quota({"pods": "1"}, scopes=["BestEffort"])], asking(), 1),
    "not best effort": ([quota({"pods": "1"}, scopes=["BestEffort"])], asking("1"), WANTED),
    "terminating": ([scoped("Terminating", "Exists")], asking(activeDeadlineSeconds=999), 2),
    "not terminating": ([scoped("Terminating", "Exists")], asking(), WANTED),
    "class in": ([scoped("PriorityClass", "In", CRITICAL)], asking(priorityClassName=CRITICAL), 2),
    "class not in": ([scoped("PriorityClass", "NotIn", CRITICAL)], asking(), 2),
    "no class": ([scoped("PriorityClass", "Exists")], asking(), WANTED),
    "affinity": ([scoped("CrossNamespacePodAffinity", "Exists")], asking(affinity=ELSEWHERE), 2),
    "at the bounds": ([bounds(min={"cpu": "1"}, max={"cpu": "2"})], asking("1", "2"), WANTED),
    "below min": ([bounds(min={"cpu": "1"})], asking("999m"), 0),
    "above max": ([bounds(max={"cpu": "2"})], asking("1", "3"), 0),
    "above default": ([bounds(default={"cpu": "1"})], asking("2"), 0),
    "at the ratio": ([bounds(maxLimitRequestRatio={"cpu": "1.5"})], asking("2", "3"), WANTED),
    "above the ratio": ([bounds(maxLimitRequestRatio={"cpu": "1.5"})], asking("2", "3001m"), 0),
    "pod max": ([bounds("Pod", max={"cpu": "2"})], asking("1", "2", initContainers=[SIDECAR]), 0),
    "pod without limit": ([bounds("Pod", max={"cpu": "2"})], asking("1"), 0),
    "overhead": (
        [runtime("vm", overhead={"podFixed": {"cpu": "1"}}), quota({"limits.cpu": "7"})],
        asking("1", "2", runtimeClassName="vm"),
        2,
    ),
    "missing runtime": ([runtime("kata")], asking(runtimeClassName="katta"), 0),
    "conflicting runtime": (
        [runtime("x", scheduling={"nodeSelector": {made.HOST: "other"}})],
        asking(runtimeClassName="x", nodeSelector={made.HOST: "large"}),
        0,
    ),
}


@pytest.mark.parametrize(("policies", "spec", "count"), CASES.values(), ids=CASES)
def test_a_policy_counts_in_the_cluster_and_in_the_release(policies, spec, count):
    web = made.workload("Deployment", "web", WANTED, spec)
    assert plan(cluster(LARGE, *policies), web).count == count
    answer = plan(cluster(LARGE), web, *policies)
    assert (answer.count, answer.fits) == (count, count == WANTED)
    if answer.changes:
        [raised] = (x | answer.changes[0].body for x in policies if x["kind"] == "ResourceQuota")
        assert plan(cluster(LARGE, *policies, raised), web).fits


async def test_the_api_server_admits_as_many_pods(whole_plane, cluster):
    objects = []
    for number, (policies, _, _) in enumerate(CASES.values()):
        namespace = f"case-{number}"
        objects += [
            thing("v1", "Namespace", namespace),
            thing("v1", "ServiceAccount", f"{namespace}/a"),
        ]
        objects += [x | {"metadata": x["metadata"] | {"namespace": namespace}} for x in policies]
    done = await cluster.kubectl("create", "-f", "-", stdin=thing("v1", "List", "", items=objects))
    assert done.code == 0, done
    for each in await cluster.all(RESOURCE_QUOTAS):
        await cluster.until(RESOURCE_QUOTAS, "q", lambda x: x.status.used, each.metadata.namespace)
    snapshot = await sources.from_cluster(cluster.client, queries.QUERIES)
    snapshot[ALL_NODES] = [meta.convert(LARGE, Node)]
    for number, (name, (_, spec, count)) in enumerate(CASES.items()):
        admitted = 0
        for index in range(WANTED):
            body = thing(
                "v1", "Pod", f"case-{number}/p{index}", spec=spec | {"serviceAccountName": "a"}
            )
            with contextlib.suppress(errors.ApiError):
                await cluster.client.create(PODS, body)
                admitted += 1
        planned = plan(snapshot, made.workload("Deployment", f"case-{number}/web", WANTED, spec))
        assert (admitted, planned.count) == (count, count), name


GPU, PAGES = "example.test/gpu", "hugepages-2Mi"
PAGES_AND_CPU = {"requests": {PAGES: "2Mi"}, "limits": {PAGES: "4Mi", "cpu": "1"}}
# A pod's spec, and whether it is valid.
RESOURCES = [
    (asking("1", "1", resource=GPU), True),
    (asking("1", resource=GPU), False),
    (asking("1", "2", resource=GPU), False),
    (asking(None, "500m", resource=GPU), False),
    ({"containers": [container() | {"resources": PAGES_AND_CPU}]}, False),
    (asking("2", resources={"requests": {"cpu": "2"}}), True),
    (asking("2", resources={"requests": {"cpu": "1"}}), False),
    (asking("2", resources={"limits": {"cpu": "1"}}), False),
]


async def test_the_api_server_refuses_the_same_resources(cluster):
    await cluster.kubectl("create", "serviceaccount", "a", "-n", "default")
    for spec, is_valid in RESOURCES:
        body = thing("v1", "Pod", "default/p", spec=spec | {"serviceAccountName": "a"})
        done = await cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=body)
        passes = False
        with contextlib.suppress(errors.BadInput):
            admission.check(template := meta.convert(spec, TemplateSpec))
            passes = not admission.lacking_limits(template)
        assert (done.code == 0, passes) == (is_valid, is_valid), (spec, done)


async def test_the_known_fields_are_the_api_servers(cluster):
    schemas = json.loads((await cluster.kubectl("get", "--raw", "/openapi/v2")).out)["definitions"]
    roots = {x["kind"]: name for name, y in sorted(schemas.items()) for x in y.get(GVK, ())}

    def compare(part, schema):
        theirs = schemas[schema]["properties"]
        # Ours may have more: the fields of newer releases, and of autoscaling/v1.
        assert theirs.keys() <= fields.PARTS[part].keys(), part
        for name in theirs.keys() & {x for x, inner in fields.PARTS[part].items() if inner}:
            reference = theirs[name].get("items", theirs[name])["$ref"]
            compare(fields.PARTS[part][name], reference.rpartition("/")[2])

    kinds = roots.keys() & fields.PARTS.keys()
    assert {"Deployment", "CronJob", "RuntimeClass"} <= kinds
    for kind in kinds:
        compare(kind, roots[kind])


def test_a_refusal_names_the_quota_and_the_limit_that_would_work():
    limits = quota({"requests.cpu": "4"}) | {"status": {"used": {"requests.cpu": "1500m"}}}
    answer = plan(cluster(LARGE, limits), deployment(6))
    assert answer.summary == (
        "Only 2 of 6 replicas of Deployment default/web fit: ResourceQuota default/q limits"
        " requests.cpu to 4; 3500m would be in use, and 4 more is needed."
    )
    assert answer.fix.splitlines()[1] == (
        "kubectl patch resourcequota q -n default --type merge"
        """ -p '{"spec":{"hard":{"requests.cpu":"7500m"}}}'"""
    )


@pytest.mark.parametrize("status", [{}, {"used": {"cpu": "4"}}])
def test_a_workloads_own_pods_are_given_back_and_others_are_not(status):
    limits = quota({"cpu": "6"}) | {"status": status}
    snapshot = cluster(node("a"), node("b"), limits, *running(3), pod("other", "a"))
    assert outcome(plan(snapshot, deployment(9))) == (5, "quota")
    assert outcome(plan(snapshot, deployment(9, cpu="2"))) == (2, "quota")
    assert plan(snapshot, deployment(1), deployment(9, name="api")).count == 1 + 4


@pytest.mark.parametrize(
    ("policy", "count"),
    [
        (quota({"requests.storage": "25Gi"}), 2),
        (quota({"ssd.storageclass.storage.k8s.io/persistentvolumeclaims": "3"}), 3),
        (quota({"hdd.storageclass.storage.k8s.io/requests.storage": "0"}), 4),
        (quota({"persistentvolumeclaims": "1"}, scopes=["NotTerminating"]), 4),
        (bounds("PersistentVolumeClaim", max={"storage": "9Gi"}), 0),
    ],
)
def test_claims_count_whether_alone_or_from_a_template(policy, count):
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 100), policy)
    assert plan(snapshot, stateful_set("10Gi", replicas=4)).count == count
    assert plan(snapshot, *(claim(name, "10Gi") for name in "wxyz")).count == count


@pytest.mark.parametrize(
    ("name", "hard", "used", "fits"),
    [
        ("count/deployments.apps", 2, 1, True),
        ("count/deployments.apps", 1, 1, False),
        ("services", 3, 1, True),
        ("services", 2, 1, None),
        ("services", 1, 0, False),
    ],
)
def test_objects_are_counted_as_far_as_it_is_known_which_exist(name, hard, used, fits):
    limits = quota({name: hard}) | {"status": {"used": {name: used}}}
    snapshot = cluster(LARGE, limits, deployment(1, name="default/old"))
    services = (thing("v1", "Service", each) for each in "ab")
    assert plan(snapshot, deployment(1, name="old"), deployment(1), *services).fits is fits


def test_a_runtime_class_adds_its_overhead_selector_and_tolerations():
    scheduling = {
        "nodeSelector": {"vm": "yes"},
        "tolerations": [{"key": "vm", "operator": "Exists"}],
    }
    vm = runtime("vm", overhead={"podFixed": {"cpu": "1"}}, scheduling=scheduling)
    special = node("b", labels={"vm": "yes"}, taints=[{"key": "vm", "effect": "NoSchedule"}])
    answer = plan(cluster(node("a"), special), vm, deployment(runtimeClassName="vm"))
    assert ([each.count for each in answer.nodes], answer.not_modelled) == ([0, 2], [])

"""What `plan -f` makes of each object in a release: planned, named as unknown, or refused."""

import pytest

from elbowroom.kube.errors import BadInput
from elbowroom.reports.plan import plan_report
from tests.reports.plan.planning import cluster, group, outcome, plan, rows
from tests.support import ranges
from tests.support import workloads as made
from tests.support.snapshots import thing
from tests.support.workloads import deployment, node, pod

TWO = [node("a"), node("b"), pod("idle", "a", cpu="0")]
TEMPLATE = {"metadata": {"labels": {"app": "web"}}, "spec": made.pod_spec()}
ROLLOUT = "argoproj.io/v1alpha1", "Rollout"
UNKNOWN_KINDS = [
    ("example.test/v1", "Herd"),
    ("example.test/v1", "TrainingJob"),
    ("v1", "DeploymentConfig"),
    ("apps/v1", "Deploy"),
]


def running(count, name="web", **spec):
    own = {"labels": {"app": name, "pod-template-hash": "h"}, "owner": f"ReplicaSet/{name}-h"}
    return [pod(f"{name}-h-{i}", "ab"[i % 2], **own, **spec) for i in range(count)]


def autoscaler(least, most, name="web", kind="Deployment"):
    target = {"apiVersion": "apps/v1", "kind": kind, "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return thing("autoscaling/v2", "HorizontalPodAutoscaler", f"default/{name}", spec=spec)


def daemon_set(cpu="2", spec=None, **template):
    return made.workload("DaemonSet", "agent", None, made.pod_spec(cpu, **template), **(spec or {}))


@pytest.mark.parametrize(
    "kind",
    [
        ROLLOUT,
        ("v1", "ReplicationController"),
        ("apps.openshift.io/v1", "DeploymentConfig"),
        ("apps.kruise.io/v1alpha1", "CloneSet"),
        *UNKNOWN_KINDS,
    ],
)
def test_any_kind_with_a_template_and_replicas_is_planned(kind):
    spec = {"replicas": 48, "selector": {"app": "web"}, "template": TEMPLATE}
    answer = plan(cluster(*TWO), thing(*kind, "web", spec=spec))
    assert rows(answer) == [(kind[1], "web", 48, 8, "cpu")]
    assert bool(answer.not_modelled) == (kind in UNKNOWN_KINDS)


def test_a_rollout_takes_its_template_from_the_release_or_the_cluster():
    spec = {"replicas": 9, "workloadRef": {"kind": "Deployment", "name": "web"}}
    rollout, source = thing(*ROLLOUT, "r", spec=spec), deployment(name="default/web")
    source["spec"]["replicas"] = 0
    assert rows(plan(cluster(*TWO), rollout, source))[0] == ("Rollout", "r", 9, 8, "cpu")
    assert rows(plan(cluster(*TWO, source), rollout)) == [("Rollout", "r", 9, 8, "cpu")]
    assert plan(cluster(*TWO), rollout).fits is None


def test_a_running_rollout_is_not_doubled():
    own = {"labels": {"rollouts-pod-template-hash": "h"}, "owner": "ReplicaSet/web-h"}
    snapshot = cluster(*TWO, *(pod(f"p{i}", "ab"[i % 2], **own) for i in range(8)))
    assert plan(snapshot, thing(*ROLLOUT, "web", spec={"replicas": 8, "template": TEMPLATE})).fits


@pytest.mark.parametrize(
    ("api_version", "kind", "spec"),
    [
        ("postgresql.cnpg.io/v1", "Cluster", {"instances": 3}),
        ("monitoring.coreos.com/v1", "Prometheus", {}),
        ("kafka.strimzi.io/v1beta2", "Kafka", {"kafka": {"storage": {"size": "1Ti"}}}),
        ("elasticsearch.k8s.elastic.co/v1", "Elasticsearch", {"nodeSets": [{"count": 3}]}),
        ("keda.sh/v1alpha1", "ScaledObject", {"scaleTargetRef": {"name": "elsewhere"}}),
        ("serving.knative.dev/v1", "Service", {"template": TEMPLATE}),
        ("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", {}),
        ("helm.toolkit.fluxcd.io/v2", "HelmRelease", {"chart": {}}),
        ("argoproj.io/v1alpha1", "Application", {"source": {}}),
        ("example.test/v1", "Deep", {"a": [{"b": {"resources": {"limits": {"memory": "1Gi"}}}}]}),
        ("acid.zalan.do/v1", "postgresql", {"volume": {"size": "5Gi"}}),
    ],
)
def test_an_object_that_needs_capacity_makes_a_yes_unknown_and_leaves_a_no(api_version, kind, spec):
    custom = thing(api_version, kind, "orders", spec=spec)
    answer = plan(cluster(*TWO), deployment(1), custom)
    assert (answer.fits, rows(answer)[0]) == (None, (kind, "orders", None, None, None))
    assert answer.not_modelled[0].startswith(f"{kind} orders")
    assert plan(cluster(*TWO), custom).fits is None
    assert plan(cluster(*TWO), custom, deployment(9)).fits is False


@pytest.mark.parametrize(
    "document",
    [
        thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", "c", spec={"replicas": 3}),
        thing("rbac.authorization.k8s.io/v1", "Role", "r", rules=[{"resources": ["pods"]}]),
        thing("v1", "ConfigMap", "c", data={"replicas": "3", "memory": "1Gi"}),
        thing("v1", "Service", "s", spec={"ports": [{"port": 80}]}),
        thing("cert-manager.io/v1", "Certificate", "c", spec={"privateKey": {"size": 2048}}),
        thing("kafka.strimzi.io/v1beta2", "KafkaTopic", "t", spec={"replicas": 3}),
        thing("example.test/v1", "Monitor", "m", spec={"selector": {"image": "x"}, "port": 1}),
        thing("example.test/v1", "Grant", "g", spec={"rules": [{"resources": ["pods"]}]}),
    ],
)
def test_an_object_that_needs_no_capacity_leaves_a_sure_yes(document):
    assert plan_report.finished(plan(cluster(*TWO), deployment(1), document)).sure


def edited(path, value, document=None):
    """Set a field of a Deployment. `c` in the path stands for its container."""
    inner = document = document or deployment(1)
    *parents, last = path.replace("c.", "spec.template.spec.containers.0.", path[0] == "c").split(
        "."
    )
    for name in parents:
        inner = inner[int(name)] if name.isdecimal() else inner.setdefault(name, {})
    inner[last] = value
    return document


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (edited("kind", "Deploymnet"), "did you mean Deployment in apps/v1"),
        (edited("apiVersion", "app/v1"), "did you mean Deployment in apps/v1"),
        (edited("apiVersion", "extensions/v1beta1"), "Deployment in apps/v1"),
        (thing("batch/v1beta1", "CronJob", "c"), "use apiVersion batch/v1"),
        (autoscaler(1, 2) | {"apiVersion": "autoscaling/v2beta2"}, "use apiVersion autoscaling/v2"),
        (thing("elbowroom.dev/v1alpha1", "NodeGroups", "g"), "did you mean NodeGroup"),
        (edited("metadata.namespce", "shop"), "did you mean namespace"),
        (edited("spec.replica", 40), "spec.replica: unknown field: did you mean replicas"),
        (edited("spec.template.spec.replicas", 40), "does not belong here"),
        (edited("spec.template.spec.nodeselector", {"a": "b"}), "did you mean nodeSelector"),
        (edited("c.resource", {"requests": {"cpu": 9}}), "did you mean resources"),
        (edited("c.requests", {"cpu": 9}), r"containers\[0\].requests: the field does not belong"),
        (edited("c.resources.request", {"cpu": 9}), "did you mean requests"),
        (edited("c.resources.cpu", 9), "does not belong here"),
        (edited("c.resources.requests.cpus", 9), "not a resource: did you mean cpu"),
        (edited("c.resources.limits.cpu", "500m"), "requests 1 of cpu, above its limit of 500m"),
        (edited("c.resources.limits", {"a.test/gpu": "0.5"}), "must be a whole number"),
        (
            edited("c.resources", {"requests": {"a.test/gpu": 1}, "limits": {"a.test/gpu": 4}}),
            "requests 1 of a.test/gpu, which must equal its limit of 4",
        ),
        (deployment(cpu="8", resources={"requests": {"cpu": 1}}), "8 of cpu, above the pod's own"),
        (deployment(cpu="8", resources={"limits": {"cpu": 1}}), "8 of cpu, above the pod's own"),
        (edited("spec.strategy.rollingUpdate.maxSurge", "lots"), "maxSurge: 'lots'"),
    ],
)
def test_what_the_api_server_would_refuse_is_an_error_that_says_what_is_right(document, cause):
    with pytest.raises(BadInput, match=cause):
        plan(cluster(*TWO), deployment(1, name="fine"), document)


def test_a_field_that_may_be_newer_than_this_release_is_named():
    answer = plan(cluster(*TWO), edited("spec.template.spec.gangOfPods", True))
    assert answer.fits
    assert answer.not_modelled == [
        "Deployment web has the unknown field spec.template.spec.gangOfPods"
    ]


def test_a_mistake_in_a_field_that_no_plan_reads_is_only_a_note():
    answer = plan(cluster(*TWO), edited("spec.template.spec.imagePullPolicy", "Always"))
    assert plan_report.finished(answer).sure
    assert "imagePullPolicy: the field does not belong here" in answer.notes[0]


def test_a_daemon_set_is_placed_first_wherever_it_stands():
    answer = plan(cluster(*TWO), deployment(7), daemon_set())
    assert rows(answer) == [("Deployment", "web", 7, 4, "cpu"), ("DaemonSet", "agent", 2, 2, None)]
    assert (answer.wanted, answer.count, answer.not_modelled) == (7, 4, [])


def test_a_daemon_set_replaces_its_own_pods_and_must_fit_on_every_node():
    own = [pod(f"agent-{x}", x, cpu="3", owner="DaemonSet/agent") for x in "ab"]
    assert plan(cluster(*TWO, *own), daemon_set("4")).fits
    answer = plan(cluster(*TWO, *own, pod("busy", "b")), daemon_set("4"))
    assert (answer.fits, *outcome(answer)) == (False, 1, "cpu")
    assert answer.reason.startswith("on b, ")


def test_a_daemon_set_runs_on_a_cordoned_node_but_not_on_a_tainted_one():
    taints = [{"key": "k", "effect": "NoSchedule"}]
    snapshot = cluster(*TWO, node("c", "1", unschedulable=True), node("t", "1", taints=taints))
    assert rows(plan(snapshot, daemon_set())) == [("DaemonSet", "agent", 3, 2, "cpu")]


def test_a_daemon_set_must_fit_on_the_nodes_that_a_group_adds():
    objects = ranges.pod_range("r", "10.1.0.0/16 by 24"), node("a", "8", podCIDR="10.1.0.0/24")
    answer = plan(cluster(*objects, group(cpu="4")), daemon_set("3"), deployment(7))
    assert rows(answer) == [("Deployment", "web", 7, 7, None), ("DaemonSet", "agent", 3, 3, None)]
    answer = plan(cluster(*objects, group(cpu="2")), daemon_set("3"), deployment(7))
    assert rows(answer)[0] == ("DaemonSet", "agent", 2, 1, "cpu")


def test_a_daemon_sets_surge_needs_room_on_each_node():
    surging = {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    assert plan(cluster(*TWO), daemon_set("3"), peak=True).fits
    assert plan(cluster(*TWO), daemon_set("2", surging), peak=True).fits
    assert plan(cluster(*TWO), daemon_set("3", surging), peak=True).fits is False


@pytest.mark.parametrize(
    ("given", "now", "peak", "wanted"),
    [
        (None, 0, False, 4),
        (None, 6, False, 6),
        (2, 0, False, 4),
        (5, 0, False, 5),
        (None, 0, True, 50),
    ],
)
def test_an_autoscaler_sets_the_replicas(given, now, peak, wanted):
    web, scaler = deployment(given), autoscaler(4, 40)
    assert plan(cluster(*TWO, *running(now)), web, scaler, peak=peak).wanted == wanted
    assert plan(cluster(*TWO, *running(now), scaler), web, peak=peak).wanted == wanted


def test_an_autoscaler_alone_plans_its_target_in_the_cluster():
    snapshot = cluster(*TWO, deployment(2, name="default/web"), *running(2))
    assert rows(plan(snapshot, autoscaler(9, 40))) == [("Deployment", "web", 9, 8, "cpu")]
    assert plan(snapshot, autoscaler(1, 2, name="other")).fits is None


def test_with_unread_autoscalers_only_what_none_can_scale_is_a_sure_yes():
    snapshot = cluster(*TWO, forbidden=["horizontalpodautoscalers"])
    documents = deployment(2), deployment(None), daemon_set()
    answers = (plan_report.finished(plan(snapshot, each)) for each in documents)
    assert [(x.fits, x.sure) for x in answers] == [(True, False), (True, False), (True, True)]


def test_an_autoscaler_returns_to_the_number_that_it_had_chosen():
    pods, scaler, web = running(8, cpu="500m"), autoscaler(2, 10), deployment(2, cpu="2")
    assert rows(plan(cluster(*TWO, *pods, scaler), web)) == [("Deployment", "web", 8, 4, "cpu")]
    assert plan(cluster(*TWO, *pods), web, autoscaler(2, 3)).wanted == 3


@pytest.mark.parametrize(
    ("kind", "strategy", "wanted"),
    [
        (("apps/v1", "Deployment"), {}, 8),
        (("apps/v1", "Deployment"), {"rollingUpdate": {"maxSurge": 3}}, 9),
        (("apps/v1", "Deployment"), {"rollingUpdate": {"maxSurge": "500%"}}, 12),
        (("apps/v1", "Deployment"), {"type": "Recreate"}, 6),
        (ROLLOUT, {"canary": {}}, 8),
        (ROLLOUT, {"blueGreen": {}}, 12),
        (("apps/v1", "StatefulSet"), {}, 6),
    ],
)
def test_the_peak_has_each_rollouts_surge(kind, strategy, wanted):
    spec = {"replicas": 6, "template": TEMPLATE, "strategy": strategy}
    assert plan(cluster(*TWO), thing(*kind, "web", spec=spec), peak=True).wanted == wanted


def test_a_rollout_without_room_beside_its_old_pods_is_no_sure_yes():
    snapshot = cluster(*TWO, *running(2, cpu="4"))
    assert "the rolling update, which would stall" in plan(snapshot, deployment(2)).not_modelled[0]
    assert outcome(plan(snapshot, deployment(2), peak=True)) == (2, "cpu")
    assert plan(cluster(*TWO, *running(2, cpu="3")), deployment(2)).not_modelled == []


def test_a_workload_that_shrinks_makes_room_for_one_before_it():
    snapshot = cluster(*TWO, *running(8))
    assert plan(snapshot, deployment(4, name="api"), deployment(4)).fits


def test_containers_that_a_webhook_adds_are_named():
    labelled = thing(
        "v1", "Namespace", "default", metadata={"labels": {"istio-injection": "enabled"}}
    )
    assert "istio-injection" in plan(cluster(*TWO, labelled), deployment(1)).not_modelled[0]
    [meshed] = running(1)
    meshed["spec"]["containers"].append({"name": "proxy"})
    assert "container proxy" in plan(cluster(*TWO, meshed), deployment(1)).not_modelled[0]


def test_the_node_selector_of_a_namespace_is_named():
    annotations = {"annotations": {"openshift.io/node-selector": "role=shop"}}
    snapshot = cluster(*TWO, thing("v1", "Namespace", "default", metadata=annotations))
    assert plan(snapshot, deployment(1)).not_modelled == [
        "the node selector role=shop of namespace default"
    ]


@pytest.mark.parametrize(("field", "sure"), [("requests", False), ("limits", True)])
def test_an_extended_resource_needs_a_limit(field, sure):
    snapshot = cluster(*TWO, node("g", more={"a.test/gpu": "1"}))
    answer = plan_report.finished(plan(snapshot, edited("c.resources", {field: {"a.test/gpu": 1}})))
    assert (answer.fits, answer.sure) == (True, sure)


def test_the_node_table_says_whose_pods_and_whose_reason():
    nodes = node("db", labels={"role": "db"}), node("web", labels={"role": "web"})
    pg = deployment(1, name="pg", nodeSelector={"role": "db"})
    answer = plan(cluster(*nodes), pg, deployment(9, nodeSelector={"role": "web"}))
    assert [row[1] for row in rows(answer)] == ["web", "pg"]
    assert [each.workloads for each in answer.nodes] == [
        {"Deployment default/pg": 1},
        {"Deployment default/web": 4},
    ]
    assert all(each.reason.startswith("Deployment default/web: ") for each in answer.nodes)


def test_of_two_objects_with_one_name_the_later_counts():
    assert rows(plan(cluster(*TWO), deployment(9), deployment(2))) == [
        ("Deployment", "web", 2, 2, None)
    ]


def test_a_file_without_nodes_or_without_pods_gives_no_sure_answer():
    assert plan(cluster(deployment(name="default/old")), deployment(1)).fits is None
    empty = plan_report.finished(plan(cluster(node("a")), deployment(1)))
    assert (empty.fits, empty.sure) == (True, False)


@pytest.mark.parametrize(
    ("hook", "planned"),
    [("test", False), ("test-success", False), ("pre-install", True), ("test, post-install", True)],
)
def test_a_helm_test_is_left_out_and_another_hook_is_planned(hook, planned):
    large = thing("v1", "Pod", "default/check", spec=made.pod_spec("99"))
    large["metadata"]["annotations"] = {"helm.sh/hook": hook}
    answer = plan(cluster(*TWO), deployment(1), large)
    assert answer.fits is not planned
    assert ("Left out: 1 object that only `helm test` creates." in answer.notes) is not planned
    assert plan(cluster(*TWO), large).fits is False

"""Which node a pod can run on, when the operator chooses where its volumes go."""

import pytest

from elbowroom.kube.cache import Caches
from elbowroom.storage.controllers.candidates import CandidateNodes
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import Listers
from tests.support import disks, traps
from tests.support.caches import put

TEAMS = {"default": "blue", "shop": "red", "other": "blue"}
RED, BLUE = ({"matchLabels": {"team": team}} for team in ("red", "blue"))
DB_BY_HOST = {
    "labelSelector": {"matchLabels": {"app": "db"}},
    "topologyKey": "kubernetes.io/hostname",
}


def pod(key, on="", cpu="1", avoids=None, **spec):
    """`avoids` holds the namespace fields of a term against all these pods."""
    if avoids is not None:
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [DB_BY_HOST | avoids]}
        spec["affinity"] = {"podAntiAffinity": required}
    namespace, name = key.split("/")
    made = disks.pod(name, cpu=cpu, nodeName=on, **spec)
    return traps.edited(made, namespace=namespace, labels={"app": "db"})


def node_for(new, *running, may_list_namespaces=True, expected=None):
    """Node a is tried first. A volume ties the unscheduled pod `expected` to it."""
    listers = Listers(Caches(None), "kube-system")
    candidates = CandidateNodes(CapacityTracker(None, None, listers), "spread")
    for name in "ab":
        put(listers.nodes, traps.machine(name))
    if may_list_namespaces:
        for name, team in TEAMS.items():
            put(listers.namespaces, {"metadata": {"name": name, "labels": {"team": team}}})
    else:
        listers.namespaces.forbidden = "namespaces is forbidden"
    for each in running:
        put(listers.pods, each)
    if expected:
        expected["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
        put(listers.pods, traps.edited(expected, uid="expected"))
        claim = put(listers.claims, traps.edited(disks.claim("c", "1Gi"), uid="c"))
        spec = {"node": "a", "pool": "ssd", "volumeGroup": "ssd", "size": 1}
        put(listers.disk_volumes.cache, {"metadata": {"name": f"pvc-{claim.uid}"}, "spec": spec})
    return candidates.first_that_can_run(put(listers.pods, new), ["a", "b"], set())


@pytest.mark.parametrize(
    ("priority", "policy", "expected"),
    [(10, "PreemptLowerPriority", "a"), (10, "Never", "b"), (0, "PreemptLowerPriority", "b")],
)
def test_a_full_node_suits_only_a_pod_that_may_preempt(priority, policy, expected):
    new = pod("default/new", priority=priority, preemptionPolicy=policy)
    assert node_for(new, pod("default/large", "a", cpu="4")) == expected


def requesting(resource, key, on=""):
    made = pod(key, on)
    made["spec"]["containers"][0]["resources"]["requests"][resource] = "1"
    return made | {"status": {"phase": "Running" if on else "Pending"}}


@pytest.mark.parametrize(
    ("resource", "shown_by", "expected"),
    [
        ("topolvm.io/capacity", "shop/old", "a"),
        ("example.test/licence", "kube-system/old", "a"),
        ("example.test/licence", "shop/old", None),
    ],
)
def test_no_node_needs_a_resource_that_an_extender_handles(resource, shown_by, expected):
    new, old = requesting(resource, "default/new"), requesting(resource, shown_by, "b")
    assert node_for(new, old) == expected


# The fields of a term in namespace `default`, and the namespaces whose pods it then avoids.
SCOPES = [
    ({}, {"default"}),
    ({"namespaces": ["shop"]}, {"shop"}),
    ({"namespaceSelector": {}}, set(TEAMS)),
    ({"namespaceSelector": RED}, {"shop"}),
    ({"namespaceSelector": BLUE}, {"default", "other"}),
    ({"namespaceSelector": RED, "namespaces": ["other"]}, {"shop", "other"}),
]


@pytest.mark.parametrize(("term", "avoided"), SCOPES)
def test_the_pods_own_anti_affinity(term, avoided):
    new = pod("default/new", avoids=term)
    assert {x for x in TEAMS if node_for(new, pod(f"{x}/old", "a")) == "b"} == avoided


@pytest.mark.parametrize(("term", "avoided"), SCOPES)
def test_another_pods_anti_affinity(term, avoided):
    old = pod("default/old", "a", avoids=term)
    assert {x for x in TEAMS if node_for(pod(f"{x}/new"), old) == "b"} == avoided


def test_a_finished_pod_is_in_nobodys_way():
    old = pod("default/old", "a", cpu="4", avoids={}) | {"status": {"phase": "Succeeded"}}
    assert node_for(pod("default/new", avoids={}), old) == "a"


def test_a_namespace_that_may_not_be_read_is_still_selected_by_its_name():
    selector = {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}
    new = pod("default/new", avoids={"namespaceSelector": selector})
    assert node_for(new, pod("shop/old", "a"), may_list_namespaces=False) == "b"
    assert node_for(new, pod("other/old", "a"), may_list_namespaces=False) == "a"


def listening(manifest, port, protocol="TCP"):
    ports = [{"containerPort": 80, "hostPort": port, "protocol": protocol}]
    manifest["spec"]["containers"][0]["ports"] = ports
    return manifest


@pytest.mark.parametrize(
    ("port", "protocol", "expected"), [(80, "TCP", "b"), (81, "TCP", "a"), (80, "UDP", "a")]
)
def test_a_host_port_that_is_taken_rules_out_its_node(port, protocol, expected):
    old = listening(pod("default/old", "a"), 80)
    assert node_for(listening(pod("default/new"), port, protocol), old) == expected


@pytest.mark.parametrize(
    ("key", "node", "expected"),
    [("default/old", "a", "a"), ("default/old", "b", "b"), ("shop/old", "b", None)],
)
def test_pod_affinity_needs_a_matching_pod_on_the_node(key, node, expected):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [DB_BY_HOST]}
    # A pod that matched its own term could go anywhere while no other pod does.
    new = traps.edited(pod("default/new", affinity={"podAffinity": required}), labels={})
    assert node_for(new, pod(key, node)) == expected


@pytest.mark.parametrize(
    ("fields", "key", "expected"),
    [
        ({}, "default/old", "b"),
        ({}, "shop/old", "a"),
        ({"maxSkew": 2}, "default/old", "a"),
        ({"whenUnsatisfiable": "ScheduleAnyway"}, "default/old", "a"),
    ],
)
def test_topology_spread_rules_out_a_node_that_would_exceed_the_skew(fields, key, expected):
    constraint = DB_BY_HOST | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | fields
    new = pod("default/new", topologySpreadConstraints=[constraint])
    assert node_for(new, pod(key, "a")) == expected


SPREAD = {"topologySpreadConstraints": [DB_BY_HOST | {"maxSkew": 1}]}
SPREAD["topologySpreadConstraints"][0]["whenUnsatisfiable"] = "DoNotSchedule"


@pytest.mark.parametrize("rule", [SPREAD, {"avoids": {}}])
def test_a_pod_that_would_be_preempted_rules_out_no_node(rule):
    assert node_for(pod("default/new", priority=10, **rule), pod("default/old", "a")) == "a"


@pytest.mark.parametrize(("rule", "node"), [(SPREAD, "a"), ({"avoids": {}}, "b")])
def test_a_pod_that_may_never_run_counts_only_for_anti_affinity(rule, node):
    assert node_for(pod("default/new", **rule), expected=pod("default/stuck")) == node

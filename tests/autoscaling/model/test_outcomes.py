"""Histories of decisions in which the test is the clock, the cloud and the scheduler.

Each decision starts from manifests alone, as after a restart of the operator.
"""

import itertools
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from elbowroom.api.nodegroup import GROUP_LABEL
from elbowroom.autoscaling.model import decision
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.autoscaling.model.scale_up_history import MAX_PER_NAMESPACE
from elbowroom.kube import meta
from elbowroom.kube.objects.pod import Pod
from tests.autoscaling.model.test_decision import UNSCHEDULABLE, group, reasons
from tests.support import workloads
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of, thing

SPOT = {"example.test/spot": "true"}
_TERM = {"matchExpressions": [{"key": "example.test/spot", "operator": "DoesNotExist"}]}
_REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_TERM]}}
NO_SPOT = {"affinity": {"nodeAffinity": _REQUIRED}}
MINUTE = 60


class Scenario:
    def __init__(self, *groups):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.groups = {x["metadata"]["name"]: x for x in groups or [group()]}
        self.nodes, self.pods, self.placed, self.claims = {}, {}, [], []
        self.total_added = 0
        self._numbers = itertools.count(1)

    def submit(self, key, cpu="3", **spec):
        made = self.pods[key] = workloads.pod(key, cpu=cpu, **spec)
        made["metadata"]["creationTimestamp"] = self.now
        made["status"] = {"conditions": [UNSCHEDULABLE | {"message": "0/1 nodes are available"}]}

    def bind(self, key, node):
        self.pods[key]["spec"]["nodeName"], self.pods[key]["status"] = node, {}
        self.placed.append(meta.convert(msgspec.to_builtins(self.pods[key]), Pod))

    def decide(self, after=1, **candidates):
        """Returns the nodes that it adds."""
        self.now += timedelta(seconds=after)
        objects = (*self.groups.values(), *self.nodes.values(), *self.pods.values(), *self.claims)
        ranges = pod_range("r", "10.64.0.0/16 by 24")
        snapshot = snapshot_of(decision.QUERIES, ranges, *msgspec.to_builtins(objects), live=True)
        snapshot.time = self.now
        self.decided = decision.decide(snapshot, ScaleDownCandidates(**candidates), self.placed)
        self.placed = []
        for name, purchases in self.decided.purchases.items():
            self.groups[name]["status"]["purchases"] = msgspec.to_builtins(purchases)
        added = 0
        for name, resize in self.decided.resizes.items():
            added += max(0, resize.replicas - self.groups[name]["spec"]["replicas"])
            self.groups[name]["spec"]["replicas"] = resize.replicas
            for node in resize.remove:
                self._forget(node)
        self.total_added += added
        return added

    def join(self, labels=None, **fields):
        """Every VM that is wanted registers. Returns their names."""
        self.now += timedelta(seconds=5)
        names = []
        for owner, each in self.groups.items():
            members = each["status"]["members"]
            while len(members) < each["spec"]["replicas"]:
                number = next(self._numbers)
                names.append(name := f"{owner}-{number}")
                members.append({"name": name, "phase": "Joined", "created": self.now})
                marks, block = {GROUP_LABEL: owner} | (labels or {}), f"10.64.{number}.0/24"
                self.nodes[name] = workloads.node(name, labels=marks, podCIDR=block, **fields)
                self.nodes[name]["metadata"]["creationTimestamp"] = self.now
        return names

    def remove(self, node):
        """As an administrator would."""
        self._forget(node)["spec"]["replicas"] -= 1

    def purchases(self, name="w"):
        return self.groups[name]["status"].get("purchases", [])

    def _forget(self, node):
        owner = self.groups[self.nodes.pop(node)["metadata"]["labels"][GROUP_LABEL]]
        owner["status"]["members"] = [x for x in owner["status"]["members"] if x["name"] != node]
        return owner


def unhelped(scenario=None, labels=SPOT, **spec):
    """One node has come for a pod, which has waited beside it for a minute."""
    scenario = scenario or Scenario()
    scenario.submit("ten/p", **NO_SPOT, **spec)
    assert scenario.decide() == 1
    [node] = scenario.join(labels)
    scenario.decide()
    scenario.decide(MINUTE)
    return scenario, node


@pytest.mark.parametrize(
    ("labels", "why"),
    [
        (SPOT, "is outside the pod's node affinity"),
        ({}, "did not give the pod (0/1 nodes are available)"),
    ],
    ids=["a reason that the node shows", "a reason that only the scheduler knows"],
)
def test_one_node_is_added_and_then_the_group_backs_off_and_says_why(labels, why):
    scenario, node = unhelped(labels=labels)
    assert reasons(scenario.decided) == {"w": "NodeDidNotHelp"}
    [(pod, found)] = scenario.decided.blocked_pods
    message = found.reason
    for text in (message, scenario.decided.conditions["w"].message):
        assert node in text and why in text and "the next try is at 2030-01-01T00:31:07Z" in text
    assert pod.key == "ten/p"

    # The node is kept for a slow driver, and then goes like any empty one.
    scenario.decide(MINUTE, removable={node})
    assert node in scenario.nodes
    scenario.decide(15 * MINUTE, removable={node})
    assert not scenario.nodes

    # Its controller makes it again, with another name, other labels and another image.
    scenario.pods.clear()
    scenario.decide()
    scenario.submit("ten/q", labels={"run": "2"}, image="example.test/app:2", **NO_SPOT)
    scenario.decide(10 * MINUTE)
    assert (scenario.total_added, reasons(scenario.decided)) == (1, {"w": "NodeDidNotHelp"})


@pytest.mark.parametrize("labels", [SPOT, {}])
def test_a_node_that_is_removed_at_once_is_not_added_again(labels):
    scenario = Scenario()
    scenario.submit("ten/p", **NO_SPOT)
    scenario.decide()
    [node] = scenario.join(labels)
    scenario.decide()
    scenario.remove(node)
    scenario.decide()
    scenario.decide(20 * MINUTE)
    assert (scenario.total_added, reasons(scenario.decided)) == (1, {"w": "NodeDidNotHelp"})


def test_no_second_node_is_added_while_the_first_is_not_ready_yet():
    scenario = Scenario()
    scenario.submit("ten/p", "10m", **NO_SPOT)
    scenario.decide()
    scenario.join(SPOT, ready=False)
    assert (scenario.decide(), scenario.decide(MINUTE)) == (0, 0)


@pytest.mark.parametrize("pods", [1, 2])
@pytest.mark.parametrize("reason", ["Unschedulable", "SchedulerError"])
def test_pods_that_no_node_helps_keep_no_more_nodes_than_they_are(reason, pods):
    scenario = Scenario()
    scenario.claims.append(
        thing("storage.k8s.io/v1", "StorageClass", "other", provisioner="a.test")
    )
    for key in (f"ten/p{number}" for number in range(pods)):
        # With several claims a pod asks for a node whatever the scheduler says.
        names = [f"{key.removeprefix('ten/')}-{each}" for each in "ab"]
        spec = {"storageClassName": "other"}
        scenario.claims += [
            thing("v1", "PersistentVolumeClaim", f"ten/{x}", spec=spec) for x in names
        ]
        volumes = [{"name": x, "persistentVolumeClaim": {"claimName": x}} for x in names]
        scenario.submit(key, volumes=volumes)
        scenario.pods[key]["status"]["conditions"][0]["reason"] = reason
    assert scenario.decide() == pods
    theirs = scenario.join()
    scenario.decide()
    # These came for other pods, which have gone.
    scenario.groups["w"]["spec"]["replicas"] += 3
    scenario.join()
    scenario.decide(MINUTE)
    scenario.decide(MINUTE, removable=set(scenario.nodes))
    assert (list(scenario.nodes), scenario.total_added) == (theirs, pods)


def test_other_pods_on_the_useless_node_do_not_hide_the_outcome():
    scenario = Scenario()
    scenario.submit("ten/p", **NO_SPOT)
    scenario.decide()
    [node] = scenario.join(SPOT)
    scenario.submit("shop/web", "4")
    scenario.bind("shop/web", node)
    assert (scenario.decide(), scenario.decide(MINUTE), scenario.decide(20 * MINUTE)) == (0, 0, 0)


def test_each_retry_is_one_node_and_doubles_the_wait_up_to_a_day():
    scenario, waits = Scenario(), []
    for number in range(5):
        scenario.submit(f"ten/p{number}", **NO_SPOT)
    assert scenario.decide() == 5
    for _ in range(8):
        nodes = scenario.join(SPOT)
        scenario.decide()
        scenario.decide(MINUTE)
        for node in nodes:
            scenario.remove(node)
        waits.append(wait := scenario.purchases()[0]["backoffSeconds"])
        assert [scenario.decide(wait - 1), scenario.decide(), scenario.decide()] == [0, 1, 0]
    assert [each // MINUTE for each in waits] == [30, 60, 120, 240, 480, 960, 1440, 1440]

    [node] = scenario.join()
    scenario.bind("ten/p0", node)
    assert scenario.decide() == 4


@pytest.mark.parametrize(
    ("key", "spec"),
    [("shop/p", NO_SPOT), ("ten/other", {}), ("ten/other", NO_SPOT | {"cpu": "2"})],
    ids=["another namespace", "other rules", "other requests"],
)
def test_a_back_off_holds_up_no_other_pod(key, spec):
    scenario, node = unhelped()
    scenario.remove(node)
    scenario.submit(key, **spec)
    assert scenario.decide() == 1
    assert [pod.key for pod, _ in scenario.decided.blocked_pods] == ["ten/p"]


def test_a_back_off_ends_when_a_node_helps_after_all_or_the_group_is_changed():
    scenario, node = unhelped()
    scenario.bind("ten/p", node)
    scenario.submit("ten/q", **NO_SPOT)
    assert scenario.decide() == 1

    scenario, node = unhelped()
    scenario.remove(node)
    scenario.groups["w"]["spec"]["scaling"]["max"] = 20
    assert scenario.decide() == 0
    scenario.groups["w"]["spec"]["cloudstack"]["template"] = "mended"
    assert scenario.decide() == 1


def test_an_entry_is_dropped_an_hour_after_its_back_off():
    scenario, _ = unhelped()
    scenario.pods.clear()
    scenario.decide(89 * MINUTE)
    assert len(scenario.purchases()) == 1
    scenario.decide(MINUTE)
    assert scenario.purchases() == []


def test_another_group_is_tried_with_one_node_and_then_with_all():
    scenario = Scenario(group(), group("x", cpu="5"))
    for number in range(4):
        scenario.submit(f"ten/p{number}", **NO_SPOT)
    assert scenario.decide() == 4
    scenario.join(SPOT)
    assert (scenario.decide(), scenario.decide(MINUTE)) == (1, 0)
    [node] = scenario.join()
    scenario.bind("ten/p0", node)
    assert (scenario.decide(), scenario.groups["x"]["spec"]["replicas"]) == (3, 4)


def test_a_burst_gets_all_its_nodes_at_once_however_it_is_spread_out():
    scenario, numbers = Scenario(group(max=100)), itertools.count()

    def more(count):
        for number in itertools.islice(numbers, count):
            scenario.submit(f"shop/p{number}")
        return scenario.decide()

    assert (more(10), more(10)) == (10, 10)
    nodes = scenario.join()
    assert more(10) == 10
    for number, node in enumerate(nodes):
        scenario.bind(f"shop/p{number}", node)
    assert more(10) == 10
    assert scenario.decided.blocked_pods == []
    for number, node in enumerate(scenario.join(), 20):
        scenario.bind(f"shop/p{number}", node)
    assert (scenario.decide(), scenario.purchases()) == (0, [])


@pytest.mark.parametrize(
    ("cpu", "added"), [("2", [1, 1, 1, 1]), ("1500m", [1, 0])], ids=["in use", "nearly empty"]
)
def test_a_pod_whose_node_others_take_gets_another_unless_they_leave_them_idle(cpu, added):
    scenario = Scenario()
    scenario.submit("shop/p")
    scenario.decide()
    for number, expected in enumerate(added):
        [node] = scenario.join()
        scenario.submit(f"other/p{number}", cpu)
        scenario.bind(f"other/p{number}", node)
        assert scenario.decide() == expected
    assert scenario.decide(MINUTE) == 1 - added[-1]


@pytest.mark.parametrize(("runs", "added"), [(True, [1, 1, 1]), (False, [1, 1, 0])])
def test_short_pods_are_held_up_only_if_they_keep_leaving_without_a_node(runs, added):
    scenario = Scenario()
    for expected in added:
        scenario.submit("ci/job")
        assert scenario.decide() == expected
        for node in scenario.join():
            if runs:
                scenario.bind("ci/job", node)
            scenario.pods.clear()
            scenario.decide()
            scenario.decide(10 * MINUTE, removable={node})
            scenario.decide()


def test_a_pod_that_is_scheduled_elsewhere_or_whose_vm_never_comes_leaves_no_entry():
    scenario = Scenario()
    scenario.submit("shop/p")
    scenario.decide()
    scenario.bind("shop/p", "elsewhere")
    scenario.decide()
    assert scenario.purchases() == []

    scenario = Scenario()
    scenario.submit("shop/p")
    scenario.decide()
    scenario.groups["w"]["spec"]["replicas"] = 0
    assert scenario.decide() == 1
    assert "failures" not in scenario.purchases()[0]


def skewed():
    """A node has come for a pod, and then a like pod has got a node in the same zone."""
    scenario = Scenario()
    scenario.groups["w"]["spec"]["nodeTemplate"] = {"labels": {workloads.ZONE: "a"}}
    for zone in "ab":
        scenario.nodes[zone] = workloads.node(zone, cpu="1", labels={workloads.ZONE: zone})
    web = {"labels": {"app": "web"}}
    scenario.submit("ten/p", topologySpreadConstraints=workloads.spread(workloads.ZONE), **web)
    assert scenario.decide() == 1
    scenario.pods["ten/q"] = workloads.pod("ten/q", "a", cpu="10m", **web)
    [node] = scenario.join({workloads.ZONE: "a"})
    scenario.decide()
    scenario.decide(5 * MINUTE, removable={node})
    assert "maxSkew" in scenario.purchases()[0]["refusal"]
    return scenario, node


def test_a_skew_that_passes_starts_no_back_off():
    scenario, node = skewed()
    assert node in scenario.nodes and "retryAt" not in scenario.purchases()[0]
    del scenario.pods["ten/q"]
    scenario.decide()
    scenario.decide(10)
    assert not {"retryAt", "refusal"} & scenario.purchases()[0].keys()
    scenario.bind("ten/p", node)
    scenario.decide()
    assert (scenario.purchases(), scenario.total_added) == ([], 1)


def test_a_skew_that_lasts_a_quarter_of_an_hour_starts_the_back_off():
    scenario, _ = skewed()
    scenario.decide(10 * MINUTE)
    assert (scenario.purchases()[0]["backoffSeconds"], scenario.total_added) == (30 * MINUTE, 1)


def test_a_tenants_long_text_does_not_reach_the_groups_status():
    """The API server does not check a spread's key, and would refuse a status of this size."""
    scenario = Scenario(group(max=100))
    for number in range(MAX_PER_NAMESPACE + 1):
        scenario.submit(f"ten/p{number}", f"{3000 + number}m")
    scenario.decide()
    scenario.pods.clear()
    scenario.submit("ten/long", topologySpreadConstraints=workloads.spread("k" * 1_000_000))
    scenario.join()
    scenario.decide()
    scenario.decide(MINUTE)
    assert "lacks the label kkk" in scenario.purchases()[-1]["refusal"]
    assert len(msgspec.json.encode([scenario.purchases(), scenario.decided.conditions])) < 10_000


def test_a_tenant_that_varies_its_pod_soon_holds_up_only_itself():
    scenario = Scenario()
    for number in range(1, MAX_PER_NAMESPACE + 6):
        scenario.submit("ten/p", f"{number}m", **NO_SPOT)
        scenario.decide()
        for node in scenario.join(SPOT):
            scenario.decide()
            scenario.remove(node)
        scenario.decide()
    assert scenario.total_added == len(scenario.purchases()) == MAX_PER_NAMESPACE + 1
    scenario.submit("shop/p")
    assert scenario.decide() == 1

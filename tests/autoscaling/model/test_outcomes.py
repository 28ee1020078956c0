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
from elbowroom.autoscaling.model.purchases import MOST_PER_NAMESPACE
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


class Story:
    def __init__(self, *groups):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.groups = {x["metadata"]["name"]: x for x in groups or [group()]}
        self.nodes, self.pods, self.placed, self.claims = {}, {}, [], []
        self.bought = 0
        self._numbers = itertools.count(1)

    def submit(self, key, cpu="3", **spec):
        made = self.pods[key] = workloads.pod(key, cpu=cpu, **spec)
        made["metadata"]["creationTimestamp"] = self.now
        made["status"] = {"conditions": [UNSCHEDULABLE | {"message": "0/1 nodes are available"}]}

    def bind(self, key, node):
        self.pods[key]["spec"]["nodeName"], self.pods[key]["status"] = node, {}
        self.placed.append(meta.convert(msgspec.to_builtins(self.pods[key]), Pod))

    def decide(self, after=1, **idle):
        """Returns the nodes that it adds."""
        self.now += timedelta(seconds=after)
        objects = (*self.groups.values(), *self.nodes.values(), *self.pods.values(), *self.claims)
        ranges = pod_range("r", "10.64.0.0/16 by 24")
        snapshot = snapshot_of(decision.QUERIES, ranges, *msgspec.to_builtins(objects), live=True)
        snapshot.time = self.now
        self.decided, self.placed = (
            decision.decide(snapshot, ScaleDownCandidates(**idle), self.placed),
            [],
        )
        for name, purchases in self.decided.purchases.items():
            self.groups[name]["status"]["purchases"] = msgspec.to_builtins(purchases)
        added = 0
        for name, resize in self.decided.resizes.items():
            added += max(0, resize.replicas - self.groups[name]["spec"]["replicas"])
            self.groups[name]["spec"]["replicas"] = resize.replicas
            for node in resize.remove:
                self._forget(node)
        self.bought += added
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


def unhelped(story=None, labels=SPOT, **spec):
    """One node has come for a pod, which has waited beside it for a minute."""
    story = story or Story()
    story.submit("ten/p", **NO_SPOT, **spec)
    assert story.decide() == 1
    [node] = story.join(labels)
    story.decide()
    story.decide(MINUTE)
    return story, node


@pytest.mark.parametrize(
    ("labels", "why"),
    [
        (SPOT, "is outside the pod's node affinity"),
        ({}, "did not give the pod (0/1 nodes are available)"),
    ],
    ids=["a reason that the node shows", "a reason that only the scheduler knows"],
)
def test_one_node_is_bought_and_then_the_group_backs_off_and_says_why(labels, why):
    story, node = unhelped(labels=labels)
    assert reasons(story.decided) == {"w": "NodeDidNotHelp"}
    [(pod, message)] = story.decided.stopped
    for text in (message, story.decided.verdicts["w"].message):
        assert node in text and why in text and "the next try is at 2030-01-01T00:31:07Z" in text
    assert pod.key == "ten/p"

    # The node is kept for a slow driver, and then goes like any empty one.
    story.decide(MINUTE, settled={node})
    assert node in story.nodes
    story.decide(15 * MINUTE, settled={node})
    assert not story.nodes

    # Its controller makes it again, with another name, other labels and another image.
    story.pods.clear()
    story.decide()
    story.submit("ten/q", labels={"run": "2"}, image="example.test/app:2", **NO_SPOT)
    story.decide(10 * MINUTE)
    assert (story.bought, reasons(story.decided)) == (1, {"w": "NodeDidNotHelp"})


@pytest.mark.parametrize("labels", [SPOT, {}])
def test_a_node_that_is_removed_at_once_is_not_bought_again(labels):
    story = Story()
    story.submit("ten/p", **NO_SPOT)
    story.decide()
    [node] = story.join(labels)
    story.decide()
    story.remove(node)
    story.decide()
    story.decide(20 * MINUTE)
    assert (story.bought, reasons(story.decided)) == (1, {"w": "NodeDidNotHelp"})


def test_no_second_node_is_bought_while_the_first_is_not_ready_yet():
    story = Story()
    story.submit("ten/p", "10m", **NO_SPOT)
    story.decide()
    story.join(SPOT, ready=False)
    assert (story.decide(), story.decide(MINUTE)) == (0, 0)


@pytest.mark.parametrize("pods", [1, 2])
@pytest.mark.parametrize("reason", ["Unschedulable", "SchedulerError"])
def test_pods_that_no_node_helps_keep_no_more_nodes_than_they_are(reason, pods):
    story = Story()
    for key in (f"ten/p{number}" for number in range(pods)):
        # With several claims a pod asks for a node whatever the scheduler says.
        names = [f"{key.removeprefix('ten/')}-{each}" for each in "ab"]
        spec = {"storageClassName": ""}
        story.claims += [thing("v1", "PersistentVolumeClaim", f"ten/{x}", spec=spec) for x in names]
        volumes = [{"name": x, "persistentVolumeClaim": {"claimName": x}} for x in names]
        story.submit(key, volumes=volumes)
        story.pods[key]["status"]["conditions"][0]["reason"] = reason
    assert story.decide() == pods
    theirs = story.join()
    story.decide()
    # These came for other pods, which have gone.
    story.groups["w"]["spec"]["replicas"] += 3
    story.join()
    story.decide(MINUTE)
    story.decide(MINUTE, settled=set(story.nodes))
    assert (list(story.nodes), story.bought) == (theirs, pods)


def test_other_pods_on_the_useless_node_do_not_hide_the_outcome():
    story = Story()
    story.submit("ten/p", **NO_SPOT)
    story.decide()
    [node] = story.join(SPOT)
    story.submit("shop/web", "4")
    story.bind("shop/web", node)
    assert (story.decide(), story.decide(MINUTE), story.decide(20 * MINUTE)) == (0, 0, 0)


def test_each_retry_is_one_node_and_doubles_the_wait_up_to_a_day():
    story, waits = Story(), []
    for number in range(5):
        story.submit(f"ten/p{number}", **NO_SPOT)
    assert story.decide() == 5
    for _ in range(8):
        nodes = story.join(SPOT)
        story.decide()
        story.decide(MINUTE)
        for node in nodes:
            story.remove(node)
        waits.append(wait := story.purchases()[0]["backoffSeconds"])
        assert [story.decide(wait - 1), story.decide(), story.decide()] == [0, 1, 0]
    assert [each // MINUTE for each in waits] == [30, 60, 120, 240, 480, 960, 1440, 1440]

    [node] = story.join()
    story.bind("ten/p0", node)
    assert story.decide() == 4


@pytest.mark.parametrize(
    ("key", "spec"),
    [("shop/p", NO_SPOT), ("ten/other", {}), ("ten/other", NO_SPOT | {"cpu": "2"})],
    ids=["another namespace", "other rules", "other requests"],
)
def test_a_back_off_holds_up_no_other_pod(key, spec):
    story, node = unhelped()
    story.remove(node)
    story.submit(key, **spec)
    assert story.decide() == 1
    assert [pod.key for pod, _ in story.decided.stopped] == ["ten/p"]


def test_a_back_off_ends_when_a_node_helps_after_all_or_the_group_is_changed():
    story, node = unhelped()
    story.bind("ten/p", node)
    story.submit("ten/q", **NO_SPOT)
    assert story.decide() == 1

    story, node = unhelped()
    story.remove(node)
    story.groups["w"]["spec"]["scaling"]["max"] = 20
    assert story.decide() == 0
    story.groups["w"]["spec"]["cloudstack"]["template"] = "mended"
    assert story.decide() == 1


def test_an_entry_is_dropped_an_hour_after_its_back_off():
    story, _ = unhelped()
    story.pods.clear()
    story.decide(89 * MINUTE)
    assert len(story.purchases()) == 1
    story.decide(MINUTE)
    assert story.purchases() == []


def test_another_group_is_tried_with_one_node_and_then_with_all():
    story = Story(group(), group("x", cpu="5"))
    for number in range(4):
        story.submit(f"ten/p{number}", **NO_SPOT)
    assert story.decide() == 4
    story.join(SPOT)
    assert (story.decide(), story.decide(MINUTE)) == (1, 0)
    [node] = story.join()
    story.bind("ten/p0", node)
    assert (story.decide(), story.groups["x"]["spec"]["replicas"]) == (3, 4)


def test_a_burst_gets_all_its_nodes_at_once_however_it_is_spread_out():
    story, numbers = Story(group(max=100)), itertools.count()

    def more(count):
        for number in itertools.islice(numbers, count):
            story.submit(f"shop/p{number}")
        return story.decide()

    assert (more(10), more(10)) == (10, 10)
    nodes = story.join()
    assert more(10) == 10
    for number, node in enumerate(nodes):
        story.bind(f"shop/p{number}", node)
    assert more(10) == 10
    assert story.decided.stopped == []
    for number, node in enumerate(story.join(), 20):
        story.bind(f"shop/p{number}", node)
    assert (story.decide(), story.purchases()) == (0, [])


@pytest.mark.parametrize(
    ("cpu", "added"), [("2", [1, 1, 1, 1]), ("1500m", [1, 0])], ids=["in use", "nearly empty"]
)
def test_a_pod_whose_node_others_take_gets_another_unless_they_leave_them_idle(cpu, added):
    story = Story()
    story.submit("shop/p")
    story.decide()
    for number, expected in enumerate(added):
        [node] = story.join()
        story.submit(f"other/p{number}", cpu)
        story.bind(f"other/p{number}", node)
        assert story.decide() == expected
    assert story.decide(MINUTE) == 1 - added[-1]


@pytest.mark.parametrize(("runs", "added"), [(True, [1, 1, 1]), (False, [1, 1, 0])])
def test_short_pods_are_held_up_only_if_they_keep_leaving_without_a_node(runs, added):
    story = Story()
    for expected in added:
        story.submit("ci/job")
        assert story.decide() == expected
        for node in story.join():
            if runs:
                story.bind("ci/job", node)
            story.pods.clear()
            story.decide()
            story.decide(10 * MINUTE, settled={node})
            story.decide()


def test_a_pod_that_finds_room_elsewhere_or_whose_vm_never_comes_leaves_no_entry():
    story = Story()
    story.submit("shop/p")
    story.decide()
    story.bind("shop/p", "elsewhere")
    story.decide()
    assert story.purchases() == []

    story = Story()
    story.submit("shop/p")
    story.decide()
    story.groups["w"]["spec"]["replicas"] = 0
    assert story.decide() == 1
    assert "failures" not in story.purchases()[0]


def test_a_tenants_long_text_does_not_reach_the_groups_status():
    """The API server does not check a spread's key, and would refuse a status of this size."""
    story = Story(group(max=100))
    for number in range(MOST_PER_NAMESPACE + 1):
        story.submit(f"ten/p{number}", f"{3000 + number}m")
    story.decide()
    story.pods.clear()
    story.submit("ten/long", topologySpreadConstraints=workloads.spread("k" * 1_000_000))
    story.join()
    story.decide()
    story.decide(MINUTE)
    assert "lacks the label kkk" in story.purchases()[-1]["refusal"]
    assert len(msgspec.json.encode([story.purchases(), story.decided.verdicts])) < 10_000


def test_a_tenant_that_varies_its_pod_soon_holds_up_only_itself():
    story = Story()
    for number in range(1, MOST_PER_NAMESPACE + 6):
        story.submit("ten/p", f"{number}m", **NO_SPOT)
        story.decide()
        for node in story.join(SPOT):
            story.decide()
            story.remove(node)
        story.decide()
    assert story.bought == len(story.purchases()) == MOST_PER_NAMESPACE + 1
    story.submit("shop/p")
    assert story.decide() == 1

"""`plan --lose` and `--lose-any`, alone and with the other flags."""

import json
import random

import pytest

from elbowroom.kube.errors import BadInput
from elbowroom.reports.plan.node_failure import plan_outage
from elbowroom.reports.plan.outages import remarks
from elbowroom.scheduling.scheduler import Scheduler
from tests.reports.plan.planning import cluster
from tests.support import commands
from tests.support import workloads as made
from tests.support.outages import budget, replica, stranded, with_volume
from tests.support.workloads import HOST, ZONE, node, pod

NODES = [node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")]
UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}


def outage(*objects, **flags):
    return plan_outage(cluster(*NODES, *objects, live=True), **flags)


def test_a_zonal_volume_survives_its_node_but_not_its_zone():
    database = with_volume("db-0", "a1", ZONE, "a")
    answer = outage(*database, lose=["a1"])
    assert (answer.fits, [each.name for each in answer.nodes]) == (True, ["a2"])
    answer = outage(*database, lose=[f"{ZONE}=a"])
    assert answer.lost_nodes == ["a1", "a2"]
    assert stranded(answer) == [("default/db-0", "Volume", "default/data-db-0")]
    answer = outage(*database, replica("big", "a2", cpu="4"), lose=["a1"])
    assert stranded(answer) == [("default/db-0", "Unschedulable", "default/data-db-0")]
    assert answer.wall == "cpu"


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([replica("p", "a1")], None),
        ([replica("p", "a1", tolerations=[UNREACHABLE | {"tolerationSeconds": 300}])], None),
        ([replica("p", "a1", tolerations=[UNREACHABLE])], "ToleratesUnreachable"),
        ([replica("p", "a1", owner="StatefulSet/db")], "StatefulSet"),
        (with_volume("p", "a1", ZONE, "a", owner="ReplicaSet/r"), "VolumeAttached"),
        ([replica("p", "a1", affinity=made.pod_rule("podAntiAffinity", "web", HOST))], None),
        (
            [
                replica(name, on, affinity=made.pod_rule("podAntiAffinity", "web", ZONE))
                for name, on in (("p", "a1"), ("q", "b1"))
            ],
            "AntiAffinity",
        ),
    ],
)
def test_a_pod_that_waits_for_the_old_one_to_go_makes_the_yes_unsure(objects, cause):
    answer = outage(*objects, lose=["a1"])
    assert answer.fits
    assert [each.cause for each in answer.delayed] == ([cause] if cause else [])
    assert answer.not_modelled == ([remarks.OUT_OF_SERVICE] if cause else [])
    assert not outage(*objects, drain=["a1"]).delayed


def test_a_loss_ignores_budgets_and_names_those_that_it_breaks():
    objects = replica("p", "a1"), replica("q", "a2"), replica("r", "b1"), budget(minAvailable=2)
    assert not outage(*objects, lose=["a1"]).budgets
    answer = outage(*objects, lose=["a1", "a2"])
    [broken] = answer.budgets
    assert (answer.fits, broken.name, broken.effect) == (True, "default/web", "Broken")
    assert (broken.healthy, broken.desired_healthy) == (1, 2)


def test_a_bare_pod_does_not_survive_its_node():
    answer = outage(pod("bare", "a1"), lose=["a1"])
    assert (answer.summary, answer.wall) == ("Losing a1 strands 1 of 1 pod.", None)
    assert stranded(answer) == [("default/bare", "NoController", None)]


def test_a_pod_follows_a_smaller_one_by_affinity():
    near = made.pod_rule("podAffinity", "cache", HOST)
    objects = replica("big", "a1", cpu="2", affinity=near), replica("small", "a1", "cache")
    assert [(each.name, each.count) for each in outage(*objects, lose=["a1"]).nodes] == [("a2", 2)]


def test_the_order_is_an_assumption_only_where_room_is_short():
    objects = replica("p", "a1", cpu="2"), replica("q", "a1", "api")
    assert outage(*objects, lose=["a1"]).not_modelled == []
    answer = outage(*objects, replica("x", "a2", cpu="2"), replica("y", "b1", cpu="3"), lose=["a1"])
    assert (answer.fits, answer.not_modelled) == (True, [remarks.ORDER])


def test_drains_and_losses_share_the_other_nodes():
    objects = replica("p", "a1", cpu="3"), replica("q", "a2", cpu="3")
    assert outage(*objects, drain=["a1"]).fits
    assert outage(*objects, lose=["a2"]).fits
    answer = outage(*objects, drain=["a1", "a2"], lose=["a2"])
    assert answer.summary == "Draining a1 and losing a2 strands 1 of 2 pods."
    answer = outage(*objects, drain=["a1"], lose_any="node")
    assert answer.fits is False
    assert [(each.name, each.fits) for each in answer.cases] == [("a2", False), ("b1", False)]


def test_each_node_is_tried_where_the_busiest_gives_a_yes():
    objects = replica("busy", "a1", cpu="3"), *with_volume("db-0", "b1", HOST, "b1")
    busiest = plan_outage(cluster(*NODES, *objects), lose_busiest=1)
    assert busiest.fits
    assert "Only the busiest node was tried" in busiest.summary
    answer = outage(*objects, lose_any="node")
    assert [(x.name, x.fits) for x in answer.cases] == [("b1", False), ("a1", True), ("a2", True)]
    assert (answer.fits, answer.wall, answer.lost_nodes) == (False, "disk", ["b1"])
    assert stranded(answer) == [("default/db-0", "Volume", "default/data-db-0")]


def test_each_value_of_a_label_is_tried():
    answer = outage(
        node("edge", "1"), *(replica(x, x, cpu="3") for x in ("a1", "a2")), lose_any=ZONE
    )
    assert [(x.name, x.nodes, x.wanted, x.count) for x in answer.cases] == [
        (f"{ZONE}=a", 2, 2, 1),
        (f"{ZONE}=b", 1, 0, 0),
    ]
    assert f"Not tried: 1 node without {ZONE}." in answer.notes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"drain": ["b11"]}, "--drain: there is no node 'b11'; did you mean b1?"),
        ({"lose": ["b"]}, f"--lose: there is no node 'b'; did you mean {ZONE}=b?"),
        ({"lose": ["zone=a"]}, f"--lose: no node has the label 'zone'; did you mean {ZONE}?"),
        ({"lose": [f"{ZONE}=x"]}, f"--lose: no node has the label {ZONE}=x; its values are a, b"),
        ({"lose_any": "nodes"}, "--lose-any: no node has the label 'nodes'; did you mean node?"),
        (
            {"lose_any": "topology.kubernetes.io/rack"},
            "--lose-any: no node has the label 'topology.kubernetes.io/rack'",
        ),
        (
            {"lose_any": "k8s.io/zone"},
            f"--lose-any: no node has the label 'k8s.io/zone'; did you mean {ZONE}?",
        ),
        ({"lose_any": "a=b"}, "--lose-any takes `node` or a label's key: did you mean --lose a=b?"),
    ],
)
def test_an_unknown_node_or_label_is_an_error_with_a_suggestion(flags, message):
    with pytest.raises(BadInput) as raised:
        outage(**flags)
    assert str(raised.value) == message


def random_cluster(chance):
    names = [f"n{number}" for number in range(24)]
    objects = [node(x, chance.choice("2348"), labels={ZONE: chance.choice("ab")}) for x in names]
    for app in (f"app{number}" for number in range(16)):
        rules = chance.choice(
            [
                {},
                {"nodeSelector": {ZONE: "a"}},
                *({"affinity": made.pod_rule("podAntiAffinity", app, x)} for x in (HOST, ZONE)),
                *({"topologySpreadConstraints": made.spread(x, app)} for x in (HOST, ZONE)),
            ]
        )
        cpu = chance.choice(["100m", "500m", "1", "2"])
        for on in chance.sample(names, chance.randint(1, 5)):
            objects.append(replica(f"{app}-{on}", on, app, cpu=cpu, **rules))
    return cluster(*objects, live=True)


def test_lose_any_agrees_with_losing_each_node_alone(monkeypatch):
    counts, sure_nodes, failing = [], Scheduler.sure_nodes, 0
    monkeypatch.setattr(
        Scheduler, "sure_nodes", lambda *x: counts.append(sure_nodes(*x)) or counts[-1]
    )
    for seed in range(4):
        snapshot = random_cluster(random.Random(seed))
        for case in plan_outage(snapshot, lose_any="node").cases:
            alone = plan_outage(snapshot, lose=[case.name])
            assert (case.fits, case.count, stranded(case)) == (
                alone.fits,
                alone.count,
                stranded(alone),
            )
            failing += not case.fits
    # Both kinds of case occurred: some pods were stranded, and some needed no trial.
    assert failing > 5
    assert max(counts) > 10


async def test_the_command_names_each_stranded_pod_after_a_release(tmp_path):
    state, release = tmp_path / "cluster.json", tmp_path / "release.json"
    items = [*NODES, *with_volume("db-0", "b1", HOST, "b1"), replica("web-0", "a1")]
    state.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    items = [made.deployment(1, "api"), budget(minAvailable=1)]
    release.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    flags = "plan", "--from", state, "-f", release, "--drain", "a1", "--lose", "b1"
    result = await commands.elbowroom(*flags, "-o", "json")
    assert result.code == 1, result
    assert [(x["pod"], x["cause"], x["claim"]) for x in json.loads(result.out)["stranded"]] == [
        ("default/web-0", "DisruptionBudget", None),
        ("default/db-0", "Volume", "default/data-db-0"),
    ]
    text = (await commands.elbowroom(*flags)).out
    assert "default/db-0    b1     default/data-db-0   the volume of claim data-db-0" in text

import random

import pytest

from elbowroom.api.nodegroup import GROUP_LABEL
from elbowroom.autoscaling.model.groups import is_changing
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.meta import BuiltInCondition
from elbowroom.nodegroups.providers.base import WHOLE_GROUP, StepResult
from elbowroom.nodegroups.providers.clusterapi.objects import DELETE_MACHINE
from tests.nodegroups.providers.clusterapi.bench import Bench


def test_a_group_without_replicas_adopts_the_machines_and_scales_nothing():
    bench = Bench(3, scaling={"max": 9}).settle()
    assert (bench.scaled, bench.says(), size_of(bench.group)) == ([], "Ready: 3 nodes", 3)
    members = [(each.name, each.machine) for each in bench.group.status.members]
    assert members == [("n1", "m1"), ("n2", "m2"), ("n3", "m3")]


def test_the_adopted_size_leaves_out_a_rollouts_surge():
    bench = Bench(2, scaling={"max": 9})
    bench.roll()
    bench.until(lambda: len(bench.phases) == 3)
    assert size_of(bench.group) == 2


def test_a_node_gets_the_labels_that_it_lacks_and_keeps_its_own():
    bench = Bench(1, nodeTemplate={"labels": {"role": "db", "rack": "a"}})
    bench.nodes["n1"].metadata.labels = {"rack": "b", GROUP_LABEL: "earlier"}
    labels = bench.settle().nodes["n1"].metadata.labels
    assert labels == {"role": "db", "rack": "b", GROUP_LABEL: "w"}


def test_the_named_node_goes_after_its_drain():
    bench = Bench(3, replicas=3).settle()
    bench.want(2, "n2")
    bench.settle()
    assert (bench.destroyed, bench.drained, bench.scaled) == (["n2"], {"n2"}, [2])
    assert (bench.says(), bench.marked) == ("Ready: 2 nodes", [])


def test_no_node_goes_in_place_of_a_named_one_that_has_volumes():
    bench = Bench(2, replicas=2).settle()
    bench.volumes["n2"] = ["shop/data"]
    bench.want(1, "n2")
    assert bench.settle().says().startswith("LocalVolumes: n2 holds local volumes (shop/data)")
    assert (bench.scaled, bench.cordoned) == ([], [])


@pytest.mark.parametrize("change", ["replicas", "volume", "rollout", "pause"])
def test_a_mark_is_removed_if_the_scale_does_not_follow(change):
    bench = Bench(3, replicas=3).settle()
    bench.want(2, "n2")
    bench.until(lambda: bench.marked)
    bench.restart()
    if change == "replicas":
        bench.want(3)
    elif change == "volume":
        bench.volumes["n2"] = ["shop/data"]
    elif change == "rollout":
        bench.joins = False
        bench.roll()
    else:
        bench.cluster.spec.paused = True
    bench.settle()
    assert (bench.marked, bench.cordoned, bench.scaled, bench.destroyed) == ([], [], [], [])


def test_a_mark_stays_once_replicas_is_lowered_though_more_nodes_are_wanted():
    bench = Bench(3, replicas=3).settle()
    bench.want(2, "n2")
    bench.until(lambda: bench.scaled)
    bench.want(3)
    for _ in range(3):
        bench.once()
    assert (bench.marked, bench.scaled) == (["m2"], [2])
    assert (bench.settle().destroyed, [*bench.phases]) == (["n2"], ["n1", "n3", "n4"])


def test_replicas_is_not_lowered_over_a_machine_that_came_after_the_plan():
    bench = Bench(2, replicas=3)
    bench.once()
    bench.want(2)
    bench.once(starts=lambda: False)
    bench.reconcile()
    bench.reconcile()
    assert (bench.settle().destroyed, bench.drained) == (["n3"], {"n3"})


def test_a_scale_down_waits_for_a_rollout_and_a_scale_up_does_not():
    bench = Bench(2, replicas=2).settle()
    bench.joins = False
    bench.roll()
    assert is_changing(bench.settle().group)
    bench.want(3)
    assert bench.settle().scaled == [3]
    bench.want(1)
    assert (
        bench.settle().says().startswith("Rolling: Cluster API is replacing nodes: 2 nodes to go;")
    )
    assert (bench.scaled, bench.cordoned) == ([3], [])
    bench.joins = True
    assert (bench.settle().says(), bench.scaled) == ("Ready: 1 node", [3, 1])


def test_someone_elses_mark_picks_the_node_unless_another_is_named():
    bench = Bench(3, replicas=3).settle()
    bench.notes("m1")[DELETE_MACHINE] = "yes"
    bench.want(2, "n2")
    assert bench.settle().says().startswith("OtherMachineMarked: Machine m1 has the annotation")
    assert (bench.drained, bench.notes("m1")[DELETE_MACHINE]) == (set(), "yes")
    bench.want(2)
    assert (bench.settle().destroyed, bench.drained) == (["n1"], {"n1"})


def test_a_machine_that_never_comes_is_removed_and_one_is_tried_after_a_pause():
    bench = Bench(1, replicas=3)
    bench.joins = False
    bench.settle().machines["m2"].status.conditions = (
        BuiltInCondition("InfrastructureReady", "False", "NotReady", "no host\nis free"),
    )
    assert bench.wait(899).group.status.setback is None
    cause = "Machine m2, m3 got no Node in 900 s (InfrastructureReady: no host is free)"
    assert bench.wait(1).says() == f"NeverJoined: {cause}; attempt 1 failed"
    assert (bench.scaled, [*bench.phases]) == ([3, 1], ["n1"])
    assert bench.wait(5).scaled == [3, 1, 2]
    assert (bench.wait(900).group.status.setback.failures, bench.scaled[3:]) == (2, [1])
    assert bench.wait(9).scaled[3:] == [1]
    bench.joins = True
    assert (bench.wait(1).says(), bench.group.status.setback) == ("Ready: 3 nodes", None)


def test_a_health_check_that_replaces_the_machine_does_not_reset_the_time():
    bench = Bench(0, replicas=1)
    bench.joins = False
    bench.settle().wait(600).delete("m1")
    assert bench.settle().wait(300).says().startswith("NeverJoined: Machine m2 got no Node")


def test_a_terminal_failure_of_v1beta1_is_not_waited_out():
    bench = Bench(0, replicas=1)
    bench.joins = False
    bench.settle().machines["m1"].status.failure_message = "no such image"
    assert bench.settle().group.status.setback.message == "Machine m1 failed (no such image)"


def test_a_controller_that_does_not_run_is_noticed():
    bench = Bench(0, replicas=1)
    bench.reconcile = lambda: None
    assert "is Cluster API's controller running?" in bench.settle().wait(900).says()


def test_a_missing_template_is_not_taken_for_a_controller_that_does_not_run():
    bench = Bench(0, replicas=1)
    bench.reconcile = lambda: None
    cause = "Scaling up from 0 to 1 replicas is blocked because VMTemplate does not exist"
    said = BuiltInCondition("ScalingUp", "True", "ScalingUp", cause)
    bench.settle().deployment.status.conditions = (said,)
    assert cause not in bench.settle().says()
    said.observed_generation = bench.deployment.metadata.generation
    assert cause in bench.settle().says()
    assert bench.wait(900).group.status.setback.message.endswith(f"in 900 s ({cause})")


def test_no_machine_is_awaited_for_a_size_that_could_not_be_written():
    bench = Bench(1, replicas=1).settle()
    bench.want(2)
    refusal = ConditionError("may not scale", "Forbidden")
    bench.results[WHOLE_GROUP, False] = StepResult("scale", refusal)
    bench.once(lambda: False)
    assert bench.says() == "Forbidden: may not scale"


def test_a_group_without_a_size_reports_a_lost_machine_and_keeps_it():
    bench = Bench(0)
    bench.joins = False
    bench.scale(1, "kubectl")
    assert (bench.settle().wait(900).phases, bench.scaled) == ({"m1": "Lost"}, [])
    bench.joins = True
    assert bench.settle().says() == "Ready: 1 node"


@pytest.mark.parametrize("seed", range(25))
def test_in_any_history_only_drained_nodes_go_and_no_volume_is_lost(seed):
    chance, bench = random.Random(seed), Bench(4, replicas=4).settle()
    remediated, marked_early = set(), set()
    for _ in range(80):
        hooked = [x.name for x in bench.group.status.members if bench.is_hooked(x.name)]
        node = chance.choice(hooked or [""])
        match chance.randrange(20):
            case 0 | 1 | 2:
                bench.want(chance.randint(1, 6), chance.choice(["", node]))
            case 3:
                bench.restart()
            case 4 if node and node not in bench.cordoned:
                bench.volumes[node] = ["shop/data"]
            case 5:
                bench.volumes.pop(node, None)
            case 6 if node:
                remediated.add(node)
                bench.delete(f"m{node[1:]}")
        bench.once(lambda: chance.random() < 0.7)
        marked_early |= {f"n{name[1:]}" for name in bench.marked} - {*bench.nodes}
        serving = {*bench.nodes} - {f"n{x[1:]}" for x, y in bench.machines.items() if y.terminating}
        if chance.random() < 0.6:
            bench.reconcile()
        deleted = serving & {f"n{x[1:]}" for x, y in bench.machines.items() if y.terminating}
        # A node that joins while replicas is being lowered has no pod yet.
        assert {*filter(bench.is_hooked, deleted)} <= bench.drained | remediated | marked_early
        assert not bench.volumes.keys() & {*bench.destroyed}
    bench.volumes.clear()
    bench.settle()
    assert [*bench.phases.values()] == ["Joined"] * bench.group.spec.replicas
    assert (bench.marked, bench.cordoned) == ([], [])
    assert bench.group.status.machine_deployment.scaled_elsewhere is None

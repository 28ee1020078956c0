"""No advice widens a pod network over public, node or Service addresses."""

import random
import re
from pathlib import Path

import pytest

from elbowroom.api.podrange import PodRange
from elbowroom.kube import meta, yamltext
from elbowroom.kube.cidr import Block, parse_list
from elbowroom.reports import queries
from elbowroom.reports.doctor import diagnosis, range_steps
from elbowroom.reports.status import status_report
from tests.support import traps as t
from tests.support.ranges import pod_range
from tests.support.snapshots import cilium, snapshot_of

EXAMPLE = Path(__file__).parents[3] / "examples/pod-ranges.yaml"
NODE = t.machine("a", "10.244.0.0/24", ip="192.0.2.11")


def seen(*manifests):
    return snapshot_of(queries.QUERIES, *manifests, live=True)


def steps(range, *manifests):
    return range_steps.plan_range(seen(*manifests), meta.convert(range, PodRange)).steps


@pytest.mark.parametrize("services", [[], [t.services()]])
def test_the_example_on_stock_flannel(services):
    for range in yamltext.load_all(EXAMPLE.read_text()):
        [step] = steps(range, NODE, t.flannel("10.244.0.0/16"), *services)
        assert "in 10.245.0.0/16; then widen Network in net-conf.json to 10.244.0.0/15" in step
        assert not re.search(r"\b0\.0\.0\.0/0|10\.0\.0\.0/8", step)
        state = status_report.status(seen(NODE, t.flannel("10.244.0.0/16"), range, *services))
        assert "use a range next to that network" in state.addresses.ranges[0].message


def test_the_advice_works_and_takes_in_nothing_else():
    rng, private = random.Random(1), parse_list("10.0.0.0/8 172.16.0.0/12")

    def somewhere():
        return rng.choice(["10.{}.0.0", "10.{}.0.0", "172.{}.0.0"]).format(rng.randrange(16, 32))

    advised = 0
    for _ in range(60):
        network, wanted, service, machine = (somewhere() for _ in range(4))
        if len({network, wanted, service, machine}) < 4:
            continue
        others = t.services(f"{service}/16"), t.machine("a", ip=machine)
        new = pod_range("new", f"{wanted}/20 by 24")
        [step] = steps(new, t.flannel(f"{network}/16"), *others)
        if not (found := re.search(r"net-conf\.json to (\S+),", step)):
            assert f"use a range inside {network}/16" in step
            continue
        wider, advised = Block.parse(found[1]), advised + 1
        assert any(each.contains(wider) for each in private)
        assert not any(map(wider.overlaps, parse_list(service, machine)))
        if instead := re.search(r"instead, in (\S+);", step):
            new = pod_range("new", f"{instead[1]} by 24")
        assert steps(new, t.flannel(str(wider)), *others) == []
    assert advised > 20


@pytest.mark.parametrize(
    "setting",
    [
        cilium(ipam="kubernetes", ipv4_native_routing_cidr="10.244.0.0/16"),
        t.workload("DaemonSet", "kindnet", env={"POD_SUBNET": "10.244.0.0/16"}),
        t.cloud_controller("--configure-cloud-routes", "--cluster-cidr=10.244.0.0/16"),
    ],
)
def test_other_settings_that_take_one_cidr(setting):
    [step] = steps(pod_range("r", "172.22.0.0/20"), NODE, setting)
    assert "10.244.0.0/15" in step
    assert "it would take in public addresses" in step


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ("10.0.0.0/24", "set --cluster-cidr=10.0.0.0/15"),
        ("172.20.16.0/24", "Do not widen --cluster-cidr over it: that would take in public"),
        ("10.200.0.0/24", "would take in the Service range 10.96.0.0/12"),
    ],
)
def test_a_wider_cluster_cidr_is_offered_only_if_it_is_safe(block, words):
    common = t.machine("a", block), t.services()
    [now] = diagnosis.diagnose(seen(*common, t.manager())).findings
    leaving = seen(*common, t.manager(allocates=False), pod_range("r", "10.1.0.0/16"))
    assert words in now.fix
    assert words in diagnosis.before_uninstall(leaving).findings[1].fix

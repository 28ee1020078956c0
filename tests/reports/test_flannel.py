"""The allocator, `status`, `plan` and `doctor` all read net-conf.json the same way."""

import pytest

from elbowroom.api.podrange import PodRange
from elbowroom.ipam.model import address_capacity
from elbowroom.kube import meta, yamltext
from elbowroom.reports import queries
from elbowroom.reports.doctor import check, network, range_steps
from elbowroom.reports.plan.adding import add_nodes
from elbowroom.reports.status import addresses
from tests.support import traps as t
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of

FOUR, SIX = "10.244.0.0/22 by 24", "fd00:1::/62 by 64"
WITH_SIX = {"EnableIPv6": True, "IPv6Network": "fd00:1::/56"}
ONLY_SIX = WITH_SIX | {"enableipv4": False}


def cluster(*manifests):
    return snapshot_of(queries.QUERIES, t.services(), *manifests, live=True)


@pytest.mark.parametrize(
    ("settings", "family_ranges", "found"),
    [
        ({}, [FOUR], None),
        ({"EnableIPv4": None}, [FOUR], None),
        (WITH_SIX, [FOUR, SIX], None),
        (ONLY_SIX, [SIX], None),
        ({"IPv6Network": "fd00:9::/56"}, [FOUR], None),
        (WITH_SIX, [FOUR], "flannel-family-missing"),
        (WITH_SIX, [SIX], "flannel-family-missing"),
        ({}, [SIX], "flannel-family-missing"),
        (ONLY_SIX, [FOUR], "flannel-family-missing"),
        ({"EnableIPv6": True}, [FOUR], "flannel-family-missing"),
        ({"EnableIPv6": True}, [FOUR, SIX], "flannel-network"),
        (WITH_SIX | {"IPv6Network": "fd00:9::/56"}, [FOUR, SIX], "flannel-network"),
        ({"IPv6Network": "fd00:9::/56"}, [FOUR, SIX], "flannel-family-disabled"),
        (ONLY_SIX, [FOUR, SIX], "flannel-family-disabled"),
    ],
)
def test_every_report_agrees_on_a_range(settings, family_ranges, found):
    flannel, range = t.flannel("10.244.0.0/16", **settings), pod_range("r", *family_ranges)
    snapshot = cluster(flannel, range)
    serves = found in (None, "flannel-family-disabled")

    status = addresses.report(snapshot, address_capacity.capacity_of(snapshot))
    assert status.free_blocks == (4 if serves else 0)
    assert status.ranges[0].state == ("Available" if serves else "OutsideFlannelNetwork")
    findings = check.run_all(check.checks_in(network), snapshot).findings
    assert [each.id for each in findings[:1]] == ([found] if found else [])
    assert bool(status.warnings) == any(each.severity == "warning" for each in findings)
    assert add_nodes(snapshot, 1, None).fits is serves
    assert range_steps.plan_range(cluster(flannel), meta.convert(range, PodRange)).fits is serves


def test_the_fix_for_a_missing_family_is_a_range_with_both():
    today = t.flannel("10.244.0.0/16", **WITH_SIX), pod_range("r", FOUR)
    answer = add_nodes(cluster(*today), 1, None)
    [new] = yamltext.load_all(answer.fix)
    assert (new["spec"].keys(), answer.steps) == ({"ipv4", "ipv6"}, [])
    assert add_nodes(cluster(*today, new), 1, None).fits


def test_the_fix_needs_the_least_widening_and_none_over_the_machines():
    today = t.flannel("10.244.0.0/16"), pod_range("r", "10.244.0.0/16 by 24")
    answer = add_nodes(cluster(*today, t.machine("a", "10.244.0.0/24", ip="10.77.0.9")), 260, None)
    [new], [step] = yamltext.load_all(answer.fix), answer.steps
    assert new["spec"]["ipv4"]["cidr"] == "10.245.0.0/20"
    assert "widen Network in net-conf.json to 10.244.0.0/15" in step

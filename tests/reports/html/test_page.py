import re

import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.reports import history
from elbowroom.reports.doctor.finding import Diagnosis, Finding
from elbowroom.reports.html import charts, range_map, render
from elbowroom.reports.plan.outages.results import StrandedPod
from elbowroom.reports.plan.plan_report import PlanReport, WorkloadPlan
from elbowroom.reports.status import display, status_report
from elbowroom.reports.status.gauges import Gauge
from tests.support.headroom import machine, pod
from tests.support.ranges import node, pod_range
from tests.support.snapshots import thing
from tests.support.walls import busy_cluster, disk, disk_pool, history_of, machines, snapshot


def maps(*manifests):
    seen = snapshot(*manifests)
    return range_map.maps_of(
        status_report.status(seen).addresses.ranges[0], range_map.taken_in(seen)
    )


def test_a_map_shows_what_takes_each_square_and_counts_no_address_twice():
    [found] = maps(
        pod_range("r", "10.1.0.0/21 by 24"),
        node("wide", "10.1.0.0/23"),
        node("inside", "10.1.1.0/25"),
        node("small", "10.1.3.64/26", ip="10.1.4.1"),
        node("outside", "10.1.8.0/24"),
        thing("networking.k8s.io/v1", "ServiceCIDR", "s", spec={"cidrs": ["10.1.7.0/24"]}),
    )
    assert [(cell.index, cell.by_node, cell.label) for cell in found.cells] == [
        (0, True, "10.1.0.0/24: wide"),
        (1, True, "10.1.1.0/24: wide"),
        (3, True, "10.1.3.0/24, 25% taken: small"),
        (4, False, "10.1.4.0/24, 1% taken: the address of small"),
        (7, False, "10.1.7.0/24: Services"),
    ]


def test_a_map_of_any_size_has_few_squares():
    last = node("a", "fd00:1:0:ffff:ffff:ffff:ffff:ff00/120")
    [found] = maps(pod_range("r", "fd00:1::/48 by 120"), last)
    assert (found.count, [cell.index for cell in found.cells]) == (256, [255])
    assert found.scale == "each square is 1.8e19 blocks of /120"


def test_the_chart_of_many_nodes_keeps_the_fullest():
    points = charts.staircase([0] * 4999 + [1]).split()
    assert (len(points), points[2], points[-2]) == (402, "0.5,4.0", "100.0,100.0")


def test_a_page_refers_to_nothing_outside_and_escapes_what_it_is_given():
    seen, text = snapshot(*busy_cluster(3)), "<b id=x>"
    for page in (
        render.doctor_page(seen, Diagnosis([Finding("a", "error", "b", text, "d")], [])),
        render.plan_page(seen, PlanReport(summary=text, fits=None, wanted=1, count=None)),
    ):
        assert (text in page, "&lt;b id=x&gt;" in page) == (False, True)
        assert set(re.findall(r'(?:href="|src="|url\()([^")]*)', page)) == {"data:,", "#free"}


def test_what_is_unknown_is_not_drawn_as_free():
    page = render.status_page(snapshot(*busy_cluster(3), forbidden=["nodes"]))
    assert "nodes is forbidden" in page
    assert 'class="map"' not in page
    assert 'id="disks"' not in page


def test_the_page_names_its_cluster_and_shows_the_nodes_that_matter_most():
    seen = snapshot(*machines(300), machine(300, ready=False), pod("big", "3", "n250"))
    seen.source = "prod"
    page = render.status_page(seen)
    assert "<title>Elbowroom status: prod</title>" in page
    names = re.findall(r'class="node">\s*<div class="name"><b>(.*?)<', page)
    assert (names[:2], len(names)) == (["n300", "n250"], 200)
    assert "101 other nodes left out" in page


def test_a_nodes_disk_bar_fills_with_what_is_used_like_the_pools():
    node = machine(0, labels={TOPOLOGY_LABEL: "n0"})
    page = render.status_page(snapshot(node, disk_pool("ssd"), disk("n0", 100, 40)))
    assert re.findall(r'<i style="width:(.*?)%', page) == ["60.0", "60.0"]


def test_a_release_gets_one_short_title_and_a_row_for_each_workload():
    rows = [
        WorkloadPlan(kind="Deployment", name="web", fits=False, wanted=4, count=1, reason="no CPU"),
        WorkloadPlan(kind="Job", name="load", fits=True, wanted=1, count=1),
    ]
    stranded = [StrandedPod("shop/db-0", "n1", "Volume", "its volume is on n1")]
    plan = PlanReport(
        summary="A.\nB.", fits=False, wanted=5, count=2, workloads=rows, stranded=stranded
    )
    page = render.plan_page(snapshot(*machines(1)), plan)
    assert re.findall("<h1>(.*)</h1>", page) == ["1 of 2 objects does not fit."]
    for words in ("1 of 4 fit", "no CPU", "<b>load</b>", "<td>shop/db-0</td>"):
        assert words in page


@pytest.mark.parametrize(
    ("wall", "rate", "text"),
    [
        ("memory", 728.46 * 2**20, "730Mi"),
        ("disk", 1.234 * 2**30, "1.2Gi"),
        ("cpu", 256.4, "0.26"),
        ("services", 0.123, "0.12"),
        ("pods", 1234.5, "1,200"),
    ],
)
def test_a_trend_gives_its_rate_to_two_figures(wall, rate, text):
    seen = snapshot(history_of({wall: [(1, 9), (2, 8)]}))
    gauge = Gauge(wall, None, used=3, free=7, reason=None, growth_per_day=rate)
    chart = charts.trend(display.Row("Title", gauge, []), history.of(seen), seen.time.date())
    assert chart.rate == f"+{text} a day"


def test_the_trends_that_rise_come_first():
    past = history_of({"cpu": [0] * 9, "pods": range(9)})
    page = render.status_page(snapshot(*machines(1), past))
    assert re.findall("<h3><span>(CPU cores|Pod slots)", page) == ["Pod slots", "CPU cores"]

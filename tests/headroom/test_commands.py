"""`status --from`, `headroom simulate` and the demo."""

import json

import pytest

from elbowroom.headroom.model.replay import RecordedPod
from elbowroom.kube import yamltext
from elbowroom.kube.errors import BadInput
from elbowroom.reports import trace
from tests.support.commands import assert_could_not_run, elbowroom
from tests.support.headroom import ZONE, headroom, machine, pod

pytestmark = pytest.mark.api

HEADER = "name,cpu_milli,creation_time,deletion_time\n"
# One pod all along, and each hour two more of one core for ten minutes.
HOURLY = HEADER + "base,10000,0,\n"
HOURLY += "".join(f"p,1000,{hour * 3600},{hour * 3600 + 600}\n" * 2 for hour in range(1, 11))


async def status_of(*manifests, output="json"):
    return await elbowroom(
        "status", "--from", "-", "-o", output, stdin=yamltext.dump_all(manifests)
    )


async def test_status_previews_a_headroom_and_counts_no_placeholder_as_used():
    objects = (
        headroom({"percentOfRequests": 100}, requests={"cpu": "1"}, spreadBy=ZONE),
        machine(1, "8", {ZONE: "a"}),
        machine(2, "8", {ZONE: "b"}),
        pod("real", "3", "n1"),
        pod("done", "3", "n1", phase="Succeeded"),
        pod("daemon", "500m", "n2", owner="DaemonSet"),
        pod("theirs", "2", "n2", image="registry.k8s.io/pause:3.9", priority=-5),
    )
    found = json.loads((await status_of(*objects)).out)
    assert found["compute"]["cpu"] == {
        "allocatable": 16000,
        "requested": 3500,
        "placeholders": 2000,
        "free": 12500,
        "requestedAtLeast": None,
        "unavailable": {"cordoned": 0, "tainted": 0, "notReady": 0, "used": 0},
    }
    slots = {"allocatable": 220, "requested": 2, "placeholders": 1}
    assert slots.items() <= found["compute"]["pods"].items()
    [report] = found["headrooms"]
    assert (report["wanted"], report["held"], report["pending"]) == (3, 0, 0)
    assert [(each["name"], each["wanted"]) for each in report["domains"]] == [("a", 3), ("b", 0)]
    rows = [line.split() for line in (await status_of(*objects, output="text")).out.splitlines()]
    assert ["spare", "3", "0", "0", "unknown", "0", "Holding"] in rows


@pytest.mark.parametrize(("year", "wanted"), [(None, 2), (2001, 2), (2999, 9)])
async def test_status_keeps_an_old_count_only_during_a_settling_time(year, wanted):
    past = {"wanted": 9, "shrinksAt": year and f"{year}-01-01T00:00:00Z"}
    result = await status_of(headroom({"replicas": 2}) | {"status": {"domains": [past]}})
    assert json.loads(result.out)["headrooms"][0]["wanted"] == wanted


async def test_what_may_not_be_read_is_null(cluster):
    nobody = cluster.plane.write_kubeconfig(cluster.folder / "nobody", {"as": "nobody"})
    found = json.loads((await elbowroom("status", "-o", "json", "--kubeconfig", nobody)).out)
    assert (found["headrooms"], set(found["compute"]["cpu"].values())) == (None, {None})
    assert "forbidden" in found["compute"]["reason"]


async def test_a_bad_headroom_is_an_error_unless_the_cluster_holds_it():
    bad = headroom({"replicas": 1}, spreadBy="a zone")
    assert_could_not_run(await status_of(bad), "Headroom spare: spec.spreadBy")
    assert_could_not_run(await status_of(pod("p", "much", "n1")), "Pod default/p", "'much'")
    bad["metadata"]["resourceVersion"] = "7"
    [report] = json.loads((await status_of(bad)).out)["headrooms"]
    assert (report["wanted"], report["state"]) == (None, "InvalidSpec")


async def test_simulate_gives_the_figures_that_arithmetic_does(tmp_path):
    own = tmp_path / "own.yaml"
    own.write_text(yamltext.dump_all([headroom({"linear": {"nodesPerReplica": 1}})]))
    flags = ("headroom", "simulate", "-", "--replicas=1", "--warm-up=1h", "-f", own)
    result = json.loads((await elbowroom(*flags, "-o", "json", stdin=HOURLY)).out)
    found = {x["name"]: (x["hitRate"], x["idleCoreHours"]) for x in result["policies"]}
    assert (result["pods"], result["placeholderCpu"]) == (20, 1000)
    assert found["no headroom"] == (0, pytest.approx(0, abs=0.02))
    # Of each of the nine hours, the buffer is in use for the five minutes that a node takes.
    assert found["replicas: 1"] == (50, pytest.approx(9 * 55 / 60, abs=0.02))
    assert (
        found["replicas: 2 (hindsight for 99)"]
        == found["Headroom spare"]
        == (100, pytest.approx(2 * 9 * 55 / 60, abs=0.02))
    )
    assert found["auto: 99"][0] == 95
    assert "█" * 24 in (await elbowroom(*flags, stdin=HOURLY, env={"PYTHONUTF8": "1"})).out


@pytest.mark.parametrize("flag", ["--lead-time=5", "--placeholder-cpu=0", "--hit-rate=0.99"])
async def test_a_bad_flag_is_named(flag):
    result = await elbowroom("headroom", "simulate", "-", flag, stdin=HOURLY)
    assert_could_not_run(result, flag.partition("=")[0])


@pytest.mark.parametrize(
    "data",
    [
        (HEADER + "a,500,60,120\nb,2.0E+03,90,\nc,1,5,5").encode(),
        "Export\r\n\r\nCPU;Creation Time;Deletion Time\r\n500m;60.0;120\r\n;;\r\n2;90;\r\n".encode(
            "utf-16"
        ),
        b"cpu\tcreation_time\tdeletion_time\n0.5\t1970-01-01T01:01:00+01:00\t1970-01-01 00:02:00\n"
        b"2\t90\t<none>\n",
    ],
)
def test_a_trace_is_read_as_people_save_it(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data)
    assert trace.read(tmp_path / "t.csv").pods == [
        RecordedPod(60, 120, 500),
        RecordedPod(90, None, 2000),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (HEADER, "no pod"),
        ("creation_time,deletion_time\n1,2", "cpu_milli or cpu"),
        (HEADER + "a,1,1,2\nTotal,1,1,2", "line 3: a row of totals"),
        (HEADER + "a,1,9,3", "line 2: deletion_time is before"),
        (HEADER + "a,1,1,2\nb,1,3", "line 3: 3 cells"),
        (HEADER + "a,12.000,1,2", "line 2: cpu_milli"),
        (HEADER + "a,1,01/02/2026,", "line 2: creation_time"),
        (HEADER + "a,1,1767225600000,", "is it in seconds"),
        (HEADER + 'a,1,1,2\n"b,1,1,2\nc,1,1,2\n', "line 3: a quote opens a cell"),
        (HEADER + '"a,1,1,2\nb",1,1,2\n"c,1,1,2\nd,1,1,2\ne",1,1,2\n', "line 2: a quote opens"),
        pytest.param(HEADER + '"a' + ",1,1,2\nb" * 20_000, "line 2: a quote opens", id="long"),
        ('creation_time,deletion_time,cpu,name\n1,2,1,"a\n1,2,1,b\n', "line 2: a quote opens"),
    ],
)
def test_a_bad_trace_names_its_line(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(BadInput, match=cause):
        trace.read(tmp_path / "t.csv")


@pytest.mark.e2e
async def test_the_demo_holds(kube_bin, tmp_path):
    result = await elbowroom("demo", "headroom", env={"TMPDIR": str(tmp_path)})
    assert result.code == 0, result.out + result.err
    assert "15 nodes give 15 placeholders" in result.out

import json

import pytest

from elbowroom.api.podrange import ALL_POD_RANGES, POD_RANGES
from elbowroom.kube import yamltext
from elbowroom.kube.objects.node import NODES
from tests.support import ranges
from tests.support.commands import assert_could_not_run, elbowroom
from tests.support.workloads import deployment, node, pod

pytestmark = pytest.mark.api


@pytest.fixture
def dump(tmp_path):
    nodes = [node(f"n{i}", podCIDR=f"10.1.{i}.0/24") for i in range(30)]
    file = tmp_path / "cluster.yaml"
    file.write_text(yamltext.dump_all([ranges.pod_range("r", "10.1.0.0/19 by 24"), *nodes]))
    return file


async def test_a_workload_from_powershell_is_answered_with_alike_nodes_in_one_row(dump):
    text = yamltext.dump_all([deployment(3)]).replace("\n", "\r\n").encode("utf-16")
    result = await elbowroom("plan", "--from", dump, "-f", "-", "--replicas", "130", stdin=text)
    assert (result.code, result.err) == (1, "")
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert lines[:2] == [
        "Only 120 of 130 replicas of Deployment default/web fit: there is not enough free CPU.",
        "the pod needs 1 CPU; the most free is 0, on n0",
    ]
    assert "n0, n1, n10 and 27 more 4 has too little CPU" in lines
    # Two blocks are free, so the third of those nodes needs a range.
    assert lines[lines.index("Fix:") + 1] == "Add 3 nodes like n29."
    assert lines[lines.index("Fix:") + 2].startswith("# Then pod addresses run out")


async def test_what_fits_exits_0_in_every_form(dump):
    result = await elbowroom("plan", "--from", dump, "--add-nodes", "1", "-o", "json")
    answer = json.loads(result.out)
    assert (result.code, answer["fits"], answer["wall"], answer["fix"]) == (0, True, None, None)
    page = await elbowroom("plan", "--from", dump, "--add-nodes", "2", "-o", "html")
    assert page.code == 0
    assert "2 more nodes like n29 fit" in page.out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "or one of --add-nodes"),
        ("--add-nodes 1 --lose-nodes 1", "--add-nodes does not go with --lose-nodes"),
        ("--add-nodes -1", "--add-nodes takes a number from 0"),
        ("--lose-nodes 1 --like n1", "--like goes with --add-nodes"),
        ("--add-nodes 1 --replicas 1", "--replicas goes with -f"),
        ("-f - --from -", "both read stdin"),
        ("-f no-such-file", "no-such-file"),
    ],
)
async def test_flags_that_make_no_question_are_refused(dump, flags, cause):
    assert_could_not_run(await elbowroom("plan", "--from", dump, *flags.split()), cause)


async def test_the_fix_is_accepted_by_the_api_server_and_moves_the_wall(cluster):
    cluster.wipe_afterwards(ALL_POD_RANGES)
    await cluster.create(POD_RANGES, ranges.pod_range("range-1", "10.0.0.0/23 by 24"))
    await cluster.create(NODES, ranges.node("n1", "10.0.0.0/24", ip="10.1.2.3"))
    result = await cluster.elbowroom("plan", "--add-nodes", "40", "-o", "json")
    answer = json.loads(result.out)
    assert (result.code, answer["count"], answer["wall"]) == (1, 1, "addresses")
    safe = await cluster.elbowroom("plan", "-f", "-", stdin=answer["fix"])
    assert safe.code == 0, safe
    assert "adds 64 blocks" in safe.out
    assert (await cluster.kubectl("apply", "-f", "-", stdin=answer["fix"])).code == 0
    assert (await cluster.elbowroom("plan", "--add-nodes", "40")).code == 0


async def test_a_release_in_several_files_has_a_row_for_each_object(dump, tmp_path):
    (folder := tmp_path / "release").mkdir()
    (folder / "api.yaml").write_text(yamltext.dump_all([deployment(2, name="api")]))
    web = yamltext.dump_all([deployment(200)])
    result = await elbowroom("plan", "--from", dump, "-f", folder, "-f", "-", stdin=web)
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert (result.code, lines[0]) == (1, "1 of 2 objects does not fit.")
    table = lines.index("OBJECT WANTED FIT LIMITED BY")
    assert lines[table + 1 : table + 3] == [
        "Deployment default/web 200 118 CPU",
        "Deployment default/api 2 2",
    ]
    assert "Fix for Deployment default/web:" in lines


@pytest.mark.parametrize(("spec", "code"), [({}, 0), ({"schedulerName": "other"}, 1)])
async def test_strict_passes_only_a_sure_yes(dump, spec, code):
    dump.write_text(f"{dump.read_text()}---\n{yamltext.dump_all([pod('p', 'n1')])}")
    flags = "-f", "-", "--lose", "n0", "--strict", "-o", "json"
    text = yamltext.dump_all([deployment(3, **spec)])
    result = await elbowroom("plan", "--from", dump, *flags, stdin=text)
    answer = json.loads(result.out)
    assert (result.code, answer["fits"], answer["sure"]) == (code, True, not code)

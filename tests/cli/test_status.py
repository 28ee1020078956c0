import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import pytest

from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import yamltext
from elbowroom.kube.client import PAGE_SIZE
from elbowroom.kube.objects.node import NODES
from elbowroom.sandbox.processes import python_module
from tests.support.commands import assert_could_not_run, elbowroom
from tests.support.ranges import cluster_cidr, node, pod_range
from tests.support.waiting import eventually

pytestmark = pytest.mark.api


async def status_of(*manifests, output="json"):
    result = await elbowroom(
        "status", "--from", "-", "-o", output, stdin=yamltext.dump_all(manifests)
    )
    return json.loads(result.out) if output == "json" and not result.code else result


async def test_a_cluster_and_its_dump_give_the_same_answer(cluster):
    await cluster.create(POD_RANGES, pod_range("r", "10.1.0.0/23 by 24"))
    for manifest in (node("a", "10.1.0.0/24"), node("b", "10.1.1.0/24"), node("c")):
        await cluster.create(NODES, manifest)
    live = json.loads((await cluster.elbowroom("status", "-o", "json")).out)
    addresses = live["addresses"]
    assert (live["nodes"], addresses["freeBlocks"], addresses["waitingNodes"]) == (3, 0, ["c"])
    assert {"name": "r", "nodes": 2, "freeBlocks": 0}.items() <= addresses["ranges"][0].items()
    for form in ("json", "yaml"):
        dump = cluster.folder / f"dump.{form}"
        dump.write_text((await cluster.kubectl("get", "nodes,podranges", "-o", form)).out)
        result = await elbowroom("status", "--from", dump, "-o", "yaml")
        [found] = yamltext.load_all(result.out)
        for key in ("summary", "nodes", "addresses", "moreNodes"):
            assert found[key] == live[key]
        # The dump does not tell whether there are pods.
        assert [x["compute"]["cpu"]["requested"] for x in (live, found)] == [0, None]
        assert found["compute"]["reason"] == "the file has no Pods"
    text = await elbowroom("--kubeconfig", cluster.plane.kubeconfig, "status")
    assert (text.code, text.err) == (0, "")
    assert "node c waits for a podCIDR: no free /24 in r: add a PodRange" in text.out


async def test_what_may_not_be_read_is_null_with_a_reason(cluster):
    nobody = cluster.plane.write_kubeconfig(cluster.folder / "nobody", {"as": "nobody"})
    found = json.loads((await elbowroom("status", "-o", "json", "--kubeconfig", nobody)).out)
    assert (found["nodes"], found["addresses"]["freeBlocks"]) == (None, None)
    assert "forbidden" in found["addresses"]["reason"]


async def test_without_a_range_the_capacity_is_unknown_and_not_zero():
    ready = node("a") | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    addresses = (await status_of(ready))["addresses"]
    assert (addresses["freeBlocks"], addresses["waitingNodes"]) == (None, [])
    assert "no PodRange" in addresses["reason"]


async def test_manifests_that_were_never_applied_are_previewed():
    found = await status_of(
        pod_range("r", "10.1.0.0/24 by 24"),
        cluster_cidr("broken", 99, ipv4="10.2.0.0/20"),
        {"apiVersion": "example.test/v1", "kind": "Node", "metadata": {"name": "not-ours"}},
        node("a"),
        node("b"),
    )
    addresses = found["addresses"]
    assert (found["nodes"], addresses["freeBlocks"]) == (2, 1)
    assert [each["state"] for each in addresses["ranges"]] == ["InvalidSpec", "Available"]
    assert "operator is running" in addresses["waitingReasons"]["a"]
    assert "no free /24" in addresses["waitingReasons"]["b"]


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (pod_range("r", "10.1.0.0/20 by 16"), "PodRange r: spec.ipv4.nodeMaskSize"),
        (
            pod_range("r", ipv4={"cidr": "10.1.0.0/20", "nodeMaskSize": "24"}),
            "spec.ipv4.nodeMaskSize",
        ),
        (
            pod_range("r", ipv4={"cidr": "10.1.0.0/20", "nodeMasksize": 26}),
            "spec.ipv4.nodeMasksize",
        ),
        (node("a", "10.1.0.0/99"), "Node a: spec.podCIDRs"),
        (node(""), "no metadata.name"),
        (node("a") | {"kind": "node"}, "did you mean Node"),
    ],
)
async def test_a_bad_manifest_is_named(manifest, cause):
    assert_could_not_run(await status_of(manifest), cause)


async def test_names_are_printed_as_text():
    result = await status_of(pod_range("[bold]r\x1b[2J", "10.1.0.0/20 by 24"), output="text")
    assert "[bold]r?[2J" in result.out


async def test_json_is_utf_8_in_any_locale():
    manifest = yamltext.dump_all([pod_range("größe", "10.1.0.0/20 by 24")])
    env = {"PYTHONIOENCODING": "ascii"}
    assert (
        "größe"
        in (await elbowroom("status", "--from=-", "-o", "json", stdin=manifest, env=env)).out
    )


async def test_what_stops_the_command_is_one_line(cluster, tmp_path):
    closed = cluster.plane.write_kubeconfig(tmp_path / "closed", port=1)
    for arguments, cause in [
        ((), "no kubeconfig"),
        (("--kubeconfig", closed), "connection refused"),
        (("--kubeconfig", tmp_path / "missing"), "does not exist"),
        (("--from", tmp_path / "missing"), "No such file"),
        (("--from", tmp_path), "no Kubernetes object"),
        (("-o", "xml"), "xml"),
        (("--watch", "--kubeconfig", closed), "connection refused"),
        (("--watch", "--from", "-"), "does not go with --from"),
        (("--watch", "-o", "html"), "does not go with -o html"),
        (("--form", "x"), "--form"),
    ]:
        assert_could_not_run(await elbowroom("status", *arguments), cause)


@contextlib.contextmanager
def watching(kubeconfig, stdout, stderr, *flags):
    command = python_module(
        "elbowroom", "status", "--watch", "--kubeconfig", str(kubeconfig), *flags
    )
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with subprocess.Popen(command, stdout=stdout, stderr=stderr, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


async def test_watch_lists_once_prints_each_change_and_tells_of_an_outage(cluster, proxy):
    await cluster.create(POD_RANGES, pod_range("r", "10.1.0.0/23 by 24"))
    out, err = cluster.folder / "out", cluster.folder / "err"

    def counts():
        return [json.loads(x)["moreNodes"]["count"] for x in out.read_text().split("\n")[:-1]]

    with (
        out.open("w") as stdout,
        err.open("w") as stderr,
        watching(proxy.kubeconfig, stdout, stderr, "-o", "json") as process,
    ):
        await eventually(lambda: counts() == [2])
        await cluster.create(NODES, node("a", "10.1.0.0/24"))
        await eventually(lambda: counts() == [2, 1])
        outage = proxy.answer("GET", "/nodes", 500, times=10**6)
        proxy.cut_watches()
        await eventually(lambda: "out of date" in err.read_text())
        await cluster.create(NODES, node("b", "10.1.1.0/24"))
        outage.lift()
        await eventually(lambda: counts() == [2, 1, 0] and "up to date" in err.read_text())
        process.send_signal(signal.SIGINT)
        await eventually(lambda: process.poll() is not None)
    assert process.returncode == 0
    assert all(line.startswith("elbowroom: ") for line in err.read_text().splitlines())
    limits = (re.search(r"/(nodes|pods)\?.*limit=(\d+)", each.url) for each in proxy.requests)
    lists = [
        (x[1], int(x[2])) for x in limits if x and x[2] != "1" and "namespaces" not in x.string
    ]
    assert sorted(lists) == [("nodes", PAGE_SIZE), ("pods", PAGE_SIZE)]


async def test_watch_redraws_a_terminal_and_gives_the_cursor_back(cluster):
    await cluster.create(POD_RANGES, pod_range("r", "10.1.0.0/23 by 24"))
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(ours, 2**16))
        return text in shown

    with (
        os.fdopen(ours),
        os.fdopen(theirs),
        watching(cluster.plane.kubeconfig, theirs, theirs) as process,
    ):
        await eventually(lambda: shows(b"2 more nodes fit"))
        await cluster.create(NODES, node("a", "10.1.0.0/24"))
        await eventually(lambda: shows(b"1 more node fits"))
        process.send_signal(signal.SIGINT)
        await eventually(lambda: shows(b"\x1b[?25h") and process.poll() is not None)
    assert (process.returncode, b"\x1b[2K" in shown, b"Traceback" in shown) == (0, True, False)

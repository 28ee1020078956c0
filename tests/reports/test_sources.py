import json
import shutil
from pathlib import Path

import pytest

from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.node import ALL_NODES, NODES
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.objects.storage import ALL_PERSISTENT_VOLUMES, ALL_STORAGE_CLASSES
from elbowroom.reports import sources
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.queries import QUERIES
from elbowroom.reports.snapshot import writing
from elbowroom.reports.status import status_report
from tests.kube.test_folders import folder
from tests.support.ranges import node, pod_range
from tests.support.snapshots import snapshot_of, thing


def pod(key, on="a", cpu="100m", **metadata):
    containers = [{"name": "c", "image": "x", "resources": {"requests": {"cpu": cpu}}}]
    spec = {"nodeName": on, "containers": containers}
    return thing("v1", "Pod", key, metadata=metadata, spec=spec)


def bare(item):
    return {key: value for key, value in item.items() if key not in ("apiVersion", "kind")}


def listing(kind, *items):
    return {"apiVersion": "v1", "kind": f"{kind}List", "items": list(map(bare, items)) or None}


def read(*paths):
    return sources.from_files(paths, QUERIES)


def keys(snapshot, query):
    return [each.key for each in snapshot[query]]


async def test_every_form_of_cluster_info_dump(cluster, tmp_path):
    await cluster.create(NAMESPACES, {"metadata": {"name": "shop"}})
    await cluster.create(NODES, node("a"))
    for namespace in ("default", "shop"):
        await cluster.kubectl("create", "serviceaccount", "default", "-n", namespace)
        await cluster.create(PODS, pod(f"{namespace}/p"))

    async def dump(output, in_folder, *flags):
        path = tmp_path / f"{output}-{in_folder}-{len(flags)}"
        flags += (f"--output-directory={path}",) * in_folder
        result = await cluster.kubectl("cluster-info", "dump", "-o", output, *flags)
        if not in_folder:
            assert "==== START logs" in result.out
            path.write_text(result.out)
        return path

    for form in [("json", False), ("yaml", False), ("json", True), ("yaml", True)]:
        whole, some = read(await dump(*form, "-A")), read(path := await dump(*form))
        assert keys(whole, ALL_NODES) == keys(some, ALL_NODES) == ["a"]
        assert (keys(whole, ALL_PODS), whole.unknown) == (["default/p", "shop/p"], {})
        assert whole.why_unknown(ALL_STORAGE_CLASSES) == "the file has no StorageClasses"
        assert keys(some, ALL_PODS) == ["default/p"]
        assert "--all-namespaces" in some.why_unknown(ALL_PODS)
    (tmp_path / "pods").write_text((await cluster.kubectl("get", "pods", "-A", "-ojson")).out)
    assert read(path, tmp_path / "pods").is_complete(ALL_PODS)


def test_a_log_may_hold_anything_but_must_end(tmp_path):
    marker = "logs for container c of pod default/p ===="
    text = f"{json.dumps(listing('Node', node('a')))}\n==== START {marker}\n".encode()
    text += json.dumps(node("logged")).encode() + b"\n\xff\x1b[0m\n"
    text += b"==== START logs for container x of pod y/z ====\nno newline"
    (tmp_path / "dump").write_bytes(text)
    with pytest.raises(BadInput, match="cut off in the logs for container c of pod default/p"):
        read(tmp_path / "dump")
    text += f"==== END {marker}\n{json.dumps(listing('Pod'))}".encode()
    (tmp_path / "dump").write_bytes(text)
    snapshot = read(tmp_path / "dump")
    assert (keys(snapshot, ALL_NODES), snapshot.is_complete(ALL_PODS)) == (["a"], True)


def namespaces(*names):
    return [thing("v1", "Namespace", each) for each in names]


def support_bundle(root, **changes):
    files = {
        "nodes.json": listing("Node", node("a")),
        "namespaces.json": listing("Namespace", *namespaces("default", "shop")),
        "pods/default.json": listing("Pod"),
        # As older releases wrote it.
        "pods/shop.json": [bare(pod("shop/p"))],
        "pods/logs/shop/p/c.log": "{",
        "pvs.json": "null",
        "pods-errors.json": "{}",
        "groups.json": [{"name": "apps"}],
        "auth-cani-list/shop.json": [{"verbs": ["*"]}],
        "custom-resources/podranges.elbowroom.dev.json": [pod_range("r", "10.0.0.0/16")],
        "custom-resources/nodes.longhorn.io/x.json": [thing("longhorn.io/v1", "Node", "x/b")],
    } | changes
    files = {f"bundle/cluster-resources/{k}": x for k, x in files.items() if x is not None}
    return folder(root, files | {"bundle/analysis.json": [{"severity": "debug"}]})


def test_a_support_bundle_is_read_packed_or_not(tmp_path):
    root = support_bundle(tmp_path / "in")
    packed = Path(shutil.make_archive(tmp_path / "bundle", "gztar", root))
    for path in (root, root / "bundle", root / "bundle/cluster-resources", packed):
        snapshot = read(path)
        found = [keys(snapshot, each) for each in (ALL_NODES, ALL_PODS, ALL_POD_RANGES)]
        assert (found, snapshot.unknown) == ([["a"], ["shop/p"], ["r"]], {})
        assert snapshot.is_complete(ALL_PERSISTENT_VOLUMES)
    packed.write_bytes(packed.read_bytes()[:300])
    with pytest.raises(BadInput, match="cut off"):
        read(packed)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pods-errors.json": {"bank": "forbidden"}}, "pods-errors.json: some could not be"),
        ({"pods/default.json": None}, "only some namespaces (shop)"),
        ({"namespaces.json": namespaces("default", "shop")}, "only some namespaces"),
        ({"pods/default.json": '{"a": "***HIDDEN***}'}, "pods/default.json: not valid JSON"),
        ({"pods/default.json": ""}, "pods/default.json: the file is empty"),
    ],
)
def test_what_a_support_bundle_lacks_is_unknown(tmp_path, changes, cause):
    snapshot = read(support_bundle(tmp_path, **changes))
    assert cause in snapshot.why_unknown(ALL_PODS)
    assert (keys(snapshot, ALL_PODS), snapshot.is_complete(ALL_NODES)) == (["shop/p"], True)


def test_must_gather_holds_a_pod_twice_and_only_some_namespaces(tmp_path):
    files = {
        "cluster-scoped-resources/core/nodes/a.yaml": node("a"),
        "cluster-scoped-resources/config.openshift.io/nodes.yaml": "{",
        "namespaces/shop/shop.yaml": namespaces("shop")[0],
        "namespaces/shop/core/pods.yaml": listing("Pod", pod("shop/p")),
        "namespaces/shop/pods/p/p.yaml": pod("shop/p"),
        "etcd_info/member_list.json": {"members": []},
    }
    snapshot = read(folder(tmp_path, {f"image/{name}": x for name, x in files.items()}))
    assert (keys(snapshot, ALL_NODES), keys(snapshot, ALL_PODS)) == (["a"], ["shop/p"])
    assert snapshot.is_complete(ALL_NODES)
    assert "only some namespaces (shop)" in snapshot.why_unknown(ALL_PODS)


def test_a_snapshot_of_a_partial_dump_stays_partial(tmp_path):
    first = read(support_bundle(tmp_path / "in", **{"pods/default.json": None}))
    (tmp_path / "s.json").write_text("".join(writing.as_json(writing.items_of(first, QUERIES))))
    second = read(tmp_path / "s.json")
    assert (keys(second, ALL_PODS), second.live) == (["shop/p"], False)
    assert list(map(second.why_unknown, QUERIES)) == list(map(first.why_unknown, QUERIES))


def test_a_file_without_nodes_says_nothing_of_them():
    snapshot = snapshot_of(QUERIES, thing("apps/v1", "Deployment", "web"))
    assert status_report.status(snapshot).nodes is None
    lacking = " ".join(each for each in diagnosis.diagnose(snapshot).unknown if "holds no" in each)
    assert "daemonsets" in lacking
    assert "deployments" not in lacking


@pytest.mark.parametrize("cpu", ["***HIDDEN***", ["1"]])
def test_a_bad_field_of_a_stored_object_hides_only_that_object(cpu):
    others = node("a"), node("b"), pod("shop/good", "b")
    snapshot = snapshot_of(QUERIES, *others, pod("shop/bad", cpu=cpu, resourceVersion="1"))
    assert keys(snapshot, ALL_PODS) == ["shop/good"]
    assert snapshot.why_unknown_on(ALL_PODS, "a").startswith("cannot read shop/bad: ")
    assert (snapshot.why_unknown_on(ALL_PODS, "b"), snapshot.why_unlisted(ALL_PODS)) == (None, None)
    with pytest.raises(BadInput, match="Pod shop/bad: "):
        snapshot_of(QUERIES, *others, pod("shop/bad", cpu=cpu))


@pytest.mark.parametrize("kind", ["Node ", "Nod", "nodes"])
def test_a_misspelt_kind_is_an_error(kind):
    with pytest.raises(BadInput, match=f"unknown kind '{kind}' in v1: did you mean Node"):
        snapshot_of(QUERIES, node("a"), node("b") | {"kind": kind})


def test_the_pods_of_a_workload_share_their_fields():
    pods = [pod(f"shop/{name}", labels={"app": "web"}) for name in "ab"]
    first, second = snapshot_of(QUERIES, *pods)[ALL_PODS]
    assert first.metadata.labels is second.metadata.labels
    assert first.spec.containers is second.spec.containers

import copy
import tracemalloc

import msgspec
import pytest

from elbowroom.kube import intern, meta
from elbowroom.kube.intern import InternPool, RefCountedPool
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.pod_requests import effective_requests
from tests.support.headroom import machine, pod


def replica(name, cpu="1", address="10.0.0.1/32"):
    body = pod(name, cpu, "n1", "ReplicaSet", "Running", tolerations=[{"operator": "Exists"}])
    body["metadata"]["labels"] = {"app": "web"}
    body["metadata"]["annotations"] = {"note": "kept", "cni.projectcalico.org/podIP": address}
    found = meta.convert(body, Pod)
    before = copy.deepcopy(found)
    found.compact()
    del before.metadata.annotations["cni.projectcalico.org/podIP"]
    assert found == before
    return found


def test_replicas_share_equal_fields_and_lose_only_cni_annotations():
    one, two, larger = replica("a"), replica("b", address="10.0.0.2/32"), replica("c", cpu="2")
    assert one.spec.containers is two.spec.containers is not larger.spec.containers
    assert one.metadata.annotations is two.metadata.annotations
    assert one.metadata.labels is larger.metadata.labels
    assert one.spec.tolerations is larger.spec.tolerations


def test_an_intern_pool_evicts_the_least_recently_used_value():
    pool = InternPool(size=2)
    first, second, *_ = [pool.share([text]) for text in ("first", "second", "first", "third")]
    assert pool.share(["first"]) is first
    assert pool.share(["second"]) is not second


def test_other_kinds_share_their_text():
    bodies = [msgspec.json.encode(machine(number)) for number in (1, 2)]
    one, two = nodes = [meta.decode(body, Node) for body in bodies]
    for node, body in zip(nodes, bodies, strict=True):
        node.compact()
        assert node == meta.decode(body, Node)
    assert one.status.conditions[0].message is two.status.conditions[0].message
    assert one.status.capacity["memory"] is two.status.allocatable["memory"]


def test_a_shared_map_refuses_changes_and_its_copies_take_them():
    one, two = nodes = [meta.convert(machine(number), Node) for number in (1, 2)]
    for node in nodes:
        node.compact()
    shared = one.status.capacity
    assert shared is two.status.capacity
    with pytest.raises(TypeError):
        shared["cpu"] = "9"
    with pytest.raises(TypeError):
        shared |= {"cpu": "9"}
    for own in (shared.copy(), shared | {}, copy.deepcopy(one).status.capacity):
        own["cpu"] = "9"
    assert two.status.capacity["cpu"] == "4"


@pytest.mark.parametrize(
    ("allocated", "enacted", "millicores"), [("1", "1", 1000), ("2", "1", 2000), ("1", "3", 3000)]
)
def test_a_containers_status_is_kept_only_during_a_resize(allocated, enacted, millicores):
    body = pod("a", "1", "n1")
    held = {"allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": enacted}}}
    body["status"]["containerStatuses"] = [{"name": "app"} | held]
    found = meta.convert(body, Pod)
    found.compact()
    assert effective_requests(found) == {"cpu": millicores}
    assert bool(found.status.container_statuses) == (millicores > 1000)


def test_a_ref_counted_pool_keeps_all_referenced_values_and_little_else():
    pool = RefCountedPool()
    held = [pool.share(([number], "rest"))[0] for number in range(3000)]
    for number in range(3000, 30_000):
        pool.share(([number], "rest"))
    assert len(pool) < 3500
    assert all(pool.share(([number], "rest"))[0] is held[number] for number in range(3000))


def test_only_an_unschedulable_condition_keeps_its_message():
    conditions = [
        {"type": "Ready", "reason": "ContainersNotReady", "message": "a long list"},
        {"type": "PodScheduled", "reason": "Unschedulable", "message": "3 Insufficient cpu"},
    ]
    found = meta.convert(pod("a") | {"status": {"conditions": conditions}}, Pod)
    assert [each.message for each in found.status.conditions] == ["", "3 Insufficient cpu"]


def test_pods_that_share_containers_may_still_differ_in_their_requests():
    plain = replica("a")
    setup = replica("b", cpu="3").spec.containers
    for fields, millicores in (
        ({"init_containers": setup}, 3000),
        ({"overhead": {"cpu": 1}}, 2000),
    ):
        other = Pod(plain.metadata, msgspec.structs.replace(plain.spec, **fields))
        assert [effective_requests(x)["cpu"] for x in (plain, other)] == [1000, millicores]


def test_large_fields_of_deleted_pods_are_not_kept(monkeypatch):
    monkeypatch.setattr(intern, "_LARGE_BYTES_TO_CLEAR", 200_000)
    tracemalloc.start()
    try:
        for number in range(200):
            text = f"{number:020000}"
            body = pod("a", text, "n1", nodeSelector={"a": text})
            body["metadata"] |= {"labels": {"a": text}, "annotations": {"a": text}}
            found = meta.decode(msgspec.json.encode(body), Pod)
            found.compact()
            assert effective_requests(found) == {"cpu": number * 1000}
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Any one of the caches would keep 4 MB.
    assert kept < 1_000_000

"""Pages and watch events that hold what Kubernetes reads and Python's decoders do not."""

import json
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.kube import errors, jsontext, manifests, meta, replies
from elbowroom.kube.objects.cluster import Lease
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Query
from tests.support.odd_objects import ODD_JSON, with_fields


def item(name, **fields):
    names = {"name": name, "namespace": "a", "resourceVersion": "7"}
    return {"apiVersion": "v1", "kind": "Pod", **fields} | {
        "metadata": names | fields.get("metadata", {})
    }


def page(*items):
    return msgspec.json.encode({"metadata": {"resourceVersion": "9"}, "items": items})


def event(body):
    return msgspec.json.encode({"type": "ADDED", "object": body})


@pytest.mark.parametrize("odd", ODD_JSON)
@pytest.mark.parametrize("more", [{}, {"creationTimestamp": "0000-01-01T00:00:00Z"}])
@pytest.mark.parametrize("query", [ALL_PODS, Query(DEPLOYMENTS)], ids=str)
def test_an_object_with_odd_managed_fields_is_read(odd, more, query):
    managed = with_fields(ODD_JSON[odd]) | more
    body = item("odd", metadata=managed, spec={"template": {"metadata": managed}})
    listed, _ = replies.listing(page(item("before"), body, item("after")), query)
    assert [each.name for each in listed.complete()] == ["before", "odd", "after"]
    watched = replies.watch_event(event(body), query).object
    watched.compact()
    assert (type(watched), watched.key) == (query.resource.type, "a/odd")
    [saved] = manifests.parse(msgspec.json.encode(body))
    assert saved.decode(query.resource.type).key == "a/odd"


@pytest.mark.parametrize(
    ("text", "year"),
    [
        ("0000-01-01T00:00:00.000000Z", 1),
        ("-0001-12-31T01:00:00.000000Z", 1),
        ("10000-01-01T09:59:59.000000Z", 9999),
        ("292277026596-12-04T15:30:07Z", 9999),
    ],
)
def test_a_year_that_python_lacks_is_read_as_the_nearest(text, year):
    body = {"metadata": {"annotations": {"a": text}}, "spec": {"renewTime": text}}
    lease = meta.decode(msgspec.json.encode(body), Lease)
    assert (lease.spec.renew_time.year, lease.metadata.annotations) == (year, {"a": text})
    assert (lease.spec.renew_time > datetime.now(UTC)) == (year == 9999)


def test_a_node_with_an_unknown_condition_status_keeps_its_pod_cidr():
    status = {"conditions": [{"type": "Ready", "status": "Maybe"}]}
    node = meta.convert({"spec": {"podCIDR": "10.0.0.0/24"}, "status": status}, Node)
    assert (node.ready, node.pod_cidrs) == (False, ("10.0.0.0/24",))


@pytest.mark.parametrize(
    ("fields", "node", "problem"),
    [
        ({"spec": {"nodeName": "n", "priority": "high"}}, "n", "spec.priority"),
        ({"spec": []}, None, "spec"),
        ({"metadata": {"labels": {"a": 1}}}, "", "metadata.labels"),
        ({"spec": {"nodeName": "n", "priority": 13}}, "n", "ZeroDivisionError"),
    ],
)
def test_an_unreadable_object_is_named_and_its_neighbours_are_kept(fields, node, problem):
    query = Query(PODS, keep=lambda pod: bool(1 / (pod.spec.priority - 13)))
    body = item("bad", **fields)
    listed, _ = replies.listing(page(item("before"), body, item("after")), query)
    assert [each.name for each in listed.items] == ["before", "after"]
    [bad] = listed.unreadable
    assert (bad.key, bad.version, bad.node) == ("a/bad", 7, node)
    assert bad.problem.startswith(problem)
    assert replies.watch_event(event(body), query) == replies.WatchEvent(7, bad)
    with pytest.raises(errors.Failure, match="cannot read a/bad"):
        listed.complete()


@given(
    st.recursive(
        st.text('[]{}"\\ud80\U0001f600') | st.integers(0, 9),
        lambda inner: st.lists(inner) | st.dictionaries(st.text('[}"\\'), inner),
        max_leaves=10,
    )
)
def test_a_repair_changes_nothing_beside_what_is_too_deep(value):
    text = json.dumps(value).encode()
    assert jsontext.repaired(text) == text
    deep = b"[%b,%b%b%b,%b]" % (text, b"[" * 2000, text, b"]" * 2000, text)
    first, cut, last = jsontext.values(jsontext.repaired(deep))
    assert first == last == value
    assert json.dumps(cut) == "[" * 63 + "null" + "]" * 63


@pytest.mark.parametrize(
    "body",
    [b"[" * 100_000, b'{"x":' + b"[" * 5000, b'{"x":"\\', event(item("a"))[:-1], b"\xff"],
    ids=range(5),
)
def test_a_broken_reply_raises_outcome_unknown(body):
    for read in (replies.listing, replies.watch_event):
        with pytest.raises(errors.OutcomeUnknown):
            read(body, ALL_PODS)

import itertools

import pytest

from elbowroom.kube.objects.node import NODES
from elbowroom.kube.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    label_problem,
)
from tests.support.ranges import node


async def test_requirements_select_what_the_server_selects(cluster):
    values = {"none": None, "empty": "", "three": "3", "ten": "10", "word": "x"}
    values |= {"padded": "5".zfill(30), "largest": str(2**63 - 1), "too-large": str(2**63)}
    for name, value in values.items():
        await cluster.create(NODES, node(name, labels={} if value is None else {"a": value}))
    nodes = await cluster.all(NODES)
    for operator, operands in [
        *itertools.product(("In", "NotIn"), (["3"], ["x", "10"])),
        *itertools.product(("Gt", "Lt"), (["3"], ["4"])),
        ("Exists", []),
        ("DoesNotExist", []),
    ]:
        requirement = Requirement("a", operator, operands)
        listed = await cluster.kubectl("get", "nodes", "-o=name", "-l", requirement)
        assert listed.code == 0
        ours = [f"node/{each.name}" for each in nodes if requirement.matches(each.metadata.labels)]
        assert ours == listed.out.split(), requirement


@pytest.mark.parametrize(("operator", "bound"), [("Lt", str(2**63)), ("Gt", "-1")])
async def test_a_bound_that_kubernetes_cannot_parse_matches_nothing(cluster, operator, bound):
    requirement = Requirement("a", operator, [bound])
    assert (await cluster.kubectl("get", "nodes", "-l", requirement)).code != 0
    term = NodeSelectorTerm([requirement])
    assert not term.matches("n", {"a": "3"})
    other = NodeSelectorTerm([Requirement("a", "Exists")])
    assert NodeSelector([term, other]).matches("n", {"a": "3"})


def test_an_empty_label_selector_matches_everything_and_an_empty_term_nothing():
    assert LabelSelector().matches({})
    assert not NodeSelector([NodeSelectorTerm()]).matches("n", {"a": "b"})


def test_terms_are_alternatives_and_requirements_are_not():
    a, b = Requirement("a", "Exists"), Requirement("b", "Exists")
    assert NodeSelector([NodeSelectorTerm([a]), NodeSelectorTerm([b])]).matches("n", {"b": ""})
    assert not NodeSelector([NodeSelectorTerm([a, b])]).matches("n", {"b": ""})
    assert not LabelSelector({"a": "1"}, [b]).matches({"a": "1"})


@pytest.mark.parametrize(
    ("key", "value"),
    [("", ""), ("a b", ""), ("A.B/c", ""), ("a/b/c", ""), ("a", "-"), ("a" * 64, "")],
)
def test_bad_labels_are_named(key, value):
    assert "is not a valid label" in label_problem(key, value)

"""The fuzzer's seeds, and each input on which it found a fault."""

import pytest

from elbowroom.kube import yamltext
from elbowroom.kube.errors import Failure
from tests.fuzz import targets


@pytest.mark.parametrize("target", targets.SEEDS, ids=lambda target: target.__name__)
def test_the_seeds_pass(target):
    for seed in targets.SEEDS[target]:
        assert target(seed.encode()) is None


@pytest.mark.parametrize(
    ("text", "value"),
    [("!!set", ""), ("!!map a", "a"), ("!!int [f: 1]", [{"f": 1}]), ("!!binary []", [])],
)
def test_a_yaml_tag_on_the_wrong_kind_of_node_is_ignored(text, value):
    assert yamltext.load_all(text) == [value]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("!!set {a}", {"a": None}),
        ("!!binary YQ==", "a"),
        ("!!omap [a: 1]", [{"a": 1}]),
        ("!!pairs [a: 1]", [{"a": 1}]),
    ],
)
def test_a_yaml_tag_gives_only_values_that_json_has(text, value):
    assert yamltext.load_all(text) == [value]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ('"pool_lv": "p"', '"pool_lv": "t"'),
        ('"lv_name": "p"', '"lv_name": ""'),
        ('"data_percent": "1.5"', '"data_percent": "1e999"'),
    ],
    ids=["its own thin pool", "its own parent", "infinitely full"],
)
def test_an_lvm_report_with_an_impossible_volume_is_refused(good, bad):
    [report] = targets.SEEDS[targets.lvm_reports]
    assert sorted(targets.read_lvm_report(report).volumes) == ["g/m", "g/t"]
    with pytest.raises(Failure, match="cannot read the report of lvm"):
        targets.read_lvm_report(report.replace(good, bad))

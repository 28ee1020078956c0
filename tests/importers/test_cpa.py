"""What cluster-proportional-autoscaler makes of odd settings. tests/peers asks the real one."""

import json

import pytest

from elbowroom.importers import cpa, cpa_objects
from tests.support import traps as t
from tests.support.ranges import config_map

MOST = 2**31 - 1
# The text in the ConfigMap, and the same rule as we write it.
ODD_RULES = [
    (
        "linear",
        '{"nodesPerReplica": 2, "coresPerReplica": null, "max": null}',
        {"nodesPerReplica": 2},
    ),
    ("linear", '{"NODESPERREPLICA": 2, "max": 9999999999}', {"nodesPerReplica": 2, "max": MOST}),
    ("ladder", "null", {}),
    (
        "ladder",
        '{"coresToReplicas": null, "nodesToReplicas": [null, [1, 3, 9], [2], [3, 4], [4, null]]}',
        {"nodesToReplicas": [[0, 0], [1, 3], [2, 0], [3, 4], [4, 0]]},
    ),
    (
        "ladder",
        '{"coresToReplicas": [[1, 2], [9999999999, 5]]}',
        {"coresToReplicas": [[1, 2], [MOST, 5]]},
    ),
]
RULE = '{"linear": {"nodesPerReplica": 2.0, "min": 2.0, "max": 1e1}}'
VARIABLES = {"MY_POD_NAMESPACE": "shop", "TARGET": "deployment/web", "POOL": "a", "RULE": RULE}


def imported(tmp_path, manifest, **choices):
    (file := tmp_path / "input.json").write_text(json.dumps(manifest))
    [made] = cpa.convert(cpa_objects.from_files([file]), cpa.CpaImportOptions(**choices)).manifests
    return made


@pytest.mark.parametrize(("rule", "text", "expected"), ODD_RULES)
def test_a_rule_is_read_as_go_reads_it(tmp_path, rule, text, expected):
    made = imported(tmp_path, config_map("x", "rule", {rule: text}), target="deployment/web")
    assert made["spec"]["size"] == {rule: expected}


@pytest.mark.parametrize(
    "words",
    [
        ["--target=$(TARGET)", "--nodelabels=pool=$(POOL)", "--default_params=$(RULE)"],
        ["sh", "-c", 'cpa --target $TARGET --nodelabels=pool=${POOL} --default-params="$RULE"'],
    ],
)
def test_flags_are_read_with_the_containers_variables(tmp_path, words):
    deployment = t.workload("Deployment", "cluster-proportional-autoscaler", *words, env=VARIABLES)
    made = imported(tmp_path, deployment)
    assert made["metadata"] == {"name": "web", "namespace": "shop"}
    assert made["spec"]["size"] == {"linear": {"nodesPerReplica": 2, "min": 2, "max": 10}}
    assert made["spec"]["nodeSelector"] == {"matchLabels": {"pool": "a"}}

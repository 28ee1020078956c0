import json

import pytest

from elbowroom.importers import topolvm
from tests.support import chart
from tests.support import topolvm as real
from tests.support.snapshots import thing

FAST = {"name": "fast", "volume-group": "data", "default": True}
SLOW = {"name": "slow", "volume-group": "hdd", "spare-gb": 0}
SLOW_CLASS = {
    "isDefaultClass": True,
    "reclaimPolicy": "Retain",
    "mountOptions": ["noatime"],
    "additionalParameters": {'{{ include "topolvm.pluginName" . }}/device-class': "slow"},
}
VALUES = [
    {"controller": {"replicaCount": 1}},
    {"lvmd": {"deviceClasses": [FAST]}},
    {
        "useLegacy": True,
        "lvmd": {
            "deviceClasses": [FAST],
            "nodeSelector": {"disk": "ssd"},
            "additionalConfigs": [{"deviceClasses": [SLOW], "nodeSelector": {"disk": "hdd"}}],
        },
        "storageClasses": [{"name": "slow", "storageClass": SLOW_CLASS}],
    },
    {"lvmd": {"managed": False}, "node": {"lvmdEmbedded": True, "nodeSelector": {"a": "b"}}},
]


def imported(folder, *contents):
    folder.mkdir(exist_ok=True)
    for number, each in enumerate(contents):
        (folder / f"{number}.yaml").write_text(each if isinstance(each, str) else json.dumps(each))
    result = topolvm.convert(topolvm.from_files([folder]))
    return {each["metadata"]["name"]: each.get("spec", each) for each in result.manifests}


def test_values_files_are_merged_over_the_charts_defaults(tmp_path):
    made = imported(tmp_path, VALUES[1], {"topolvm": {"lvmd": {"nodeSelector": {"a": "b"}}}})
    group = {"name": "data", "nodeSelector": {"matchLabels": {"a": "b"}}}
    assert made["fast"] == {"volumeGroups": [group], "reserve": "10Gi"}
    assert made["topolvm-provisioner"]["parameters"]["elbowroom.dev/pool"] == "fast"


@pytest.mark.peer("topolvm-source")
@pytest.mark.parametrize("values", VALUES)
async def test_values_give_what_the_rendered_chart_gives(tmp_path, values):
    rendered = await chart.helm("template", "it", real.chart_in(tmp_path), values=values)
    assert rendered.code == 0, rendered.err
    assert imported(tmp_path / "a", values) == imported(tmp_path / "b", rendered.out)


def test_an_lvm_cluster(tmp_path):
    terms = [{"matchExpressions": [{"key": x, "operator": "Exists"}]} for x in "ab"]
    thin = {"name": "pool", "sizePercent": 80, "overprovisionRatio": 10}
    classes = [
        {"name": "vg1", "thinPoolConfig": thin, "nodeSelector": {"nodeSelectorTerms": terms}},
        {"name": "vg2", "fstype": "ext4", "raidConfig": {"type": "raid1", "mirrors": 2}},
    ]
    spec = {"storage": {"deviceClasses": classes}}
    made = imported(tmp_path, thing("lvm.topolvm.io/v1alpha1", "LVMCluster", "x/a", spec=spec))
    assert made["vg1"] == {
        "volumeGroups": [{"name": "vg1", "nodeSelector": each} for each in terms],
        "thin": {"pool": "pool", "overcommit": 10, "sizePercent": 80},
    }
    assert made["vg2"] == {"volumeGroups": [{"name": "vg2"}], "raid1": {"copies": 3}}
    parameters = [made[f"lvms-{each}"]["parameters"] for each in ("vg1", "vg2")]
    assert [(x["elbowroom.dev/pool"], x["csi.storage.k8s.io/fstype"]) for x in parameters] == [
        ("vg1", "xfs"),
        ("vg2", "ext4"),
    ]

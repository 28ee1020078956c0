"""The alert rules and the dashboard, through the real promtool."""

import subprocess

import pytest
import yaml

from tests.support.monitoring import ALERTS, dashboard_queries, rules

pytestmark = pytest.mark.root

WALL = 'wall="disk", name="ssd"'


def thin(part, percent):
    labels = f'{{node="n", thin_pool="t", part="{part}"}}'
    return {f"disk_thin_used_bytes{labels}": percent, f"disk_thin_size_bytes{labels}": 100}


def move(phase, stage, reason):
    labels = f'move="m", phase="{phase}", reason="{reason}"' + (stage and f', stage="{stage}"')
    return {f"volume_move_state{{{labels}}}": 1}


# For each alert: series under which it fires, its labels and summary then, and series just short.
CASES = {
    "ElbowroomWallWithinAMonth": (
        {'wall_days_left{wall="cpu"}': 30},
        ({"wall": "cpu"}, "cpu: about 30 days left."),
        {'wall_days_left{wall="cpu"}': 31},
    ),
    "ElbowroomWallWithinAWeek": (
        {f"wall_days_left{{{WALL}}}": 7},
        ({"wall": "disk", "name": "ssd"}, "disk ssd: about 7 days left."),
        {f"wall_days_left{{{WALL}}}": 8, 'wall_days_left{wall="cpu"}': 1},
    ),
    "ElbowroomWallNearlyReached": (
        {f"wall_used{{{WALL}}}": 95, f"wall_free{{{WALL}}}": 5},
        ({"wall": "disk", "name": "ssd"}, "disk ssd: 95% is used."),
        {f"wall_used{{{WALL}}}": 89, f"wall_free{{{WALL}}}": 11}
        | {'wall_used{wall="cpu"}': 0, 'wall_free{wall="cpu"}': 0}
        # Most of what is used is on tainted nodes.
        | {'wall_used{wall="pods"}': 95, 'wall_free{wall="pods"}': 5}
        | {'wall_used_ratio{wall="pods"}': 0.2},
    ),
    "ElbowroomFewNodesFit": (
        {'more_nodes_fit{wall="addresses"}': 2},
        ({"wall": "addresses"}, "The addresses allow 2 more nodes."),
        {'more_nodes_fit{wall="addresses"}': 3, 'more_nodes_fit{wall="addresses", group="g"}': 0},
    ),
    "ElbowroomGroupCannotGrow": (
        {'more_nodes_fit{wall="nodes", group="g"}': 0},
        ({"wall": "nodes", "group": "g"}, "NodeGroup g cannot grow; its wall is nodes."),
        {'more_nodes_fit{wall="nodes", group="g"}': 1, 'more_nodes_fit{wall="nodes"}': 0},
    ),
    "ElbowroomPodsWaitForCapacity": (
        {'pods_waiting{wall="cpu"}': 3},
        ({"wall": "cpu"}, "Pods that wait at the wall cpu: 3."),
        {'pods_waiting{wall="cpu"}': 0, 'pods_waiting{wall="placement"}': 3},
    ),
    "ElbowroomPodsWaitForNodes": (
        {'pods_waiting{wall="nodes"}': 13},
        ({"wall": "nodes"}, "Pods that wait for a node that is not coming: 13."),
        {'pods_waiting{wall="nodes"}': 0, 'pods_waiting{wall="cpu"}': 1},
    ),
    "ElbowroomPodsCannotBePlaced": (
        {'pods_waiting{wall="volumes"}': 1},
        ({"wall": "volumes"}, "Pods that wait, though not for capacity (volumes): 1."),
        {'pods_waiting{wall="volumes"}': 0, 'pods_waiting{wall="cpu"}': 1},
    ),
    "ElbowroomDiskMissing": (
        {'disk_missing_disks{node="n", volume_group="vg"}': 1},
        ({"node": "n", "volume_group": "vg"}, "Disks missing from vg on node n: 1."),
        {'disk_missing_disks{node="n", volume_group="vg"}': 0},
    ),
    "ElbowroomDiskDegraded": (
        {'disk_degraded{node="n"}': 1},
        ({"node": "n"}, "Node n lacks a disk, a mirror's copy or a volume."),
        {'disk_degraded{node="n"}': 0},
    ),
    "ElbowroomThinPoolNearlyFull": (
        thin("data", 89) | thin("metadata", 80),
        (
            {"node": "n", "thin_pool": "t", "part": "metadata"},
            "Thin pool t on node n: 80% of its metadata space is used.",
        ),
        thin("data", 89) | thin("metadata", 79),
    ),
    "ElbowroomVolumeMoveFailed": (
        move("Failed", "", "Stalled"),
        (
            {"move": "m", "phase": "Failed", "reason": "Stalled"},
            "VolumeMove m has failed: Stalled.",
        ),
        move("Copying", "Copying", "Copying"),
    ),
    "ElbowroomVolumeMoveWaits": (
        move("Pending", "", "NoSpace") | move("Copying", "Copying", "DisruptionBudget"),
        ({"move": "m"}, "VolumeMove m has waited for an hour."),
        move("Copying", "Copying", "Copying")
        | move("Pending", "", "Queued")
        | move("Failed", "", "NoSpace"),
    ),
    "ElbowroomVolumeMoveNotSwitched": (
        move("Switching", "Switching", "RequestRefused"),
        ({"move": "m"}, "VolumeMove m may have kept its pods stopped for half an hour."),
        move("Switching", "Cleaning", "Cleaning") | move("Failed", "", "Stalled"),
    ),
    "ElbowroomNoLeader": ({"leader{}": 0}, ({}, "No Elbowroom operator leads."), {"leader{}": 1}),
    "ElbowroomReadingStale": (
        {"wall_reading_timestamp_seconds{}": 60},
        ({}, "The walls have not been read for half an hour."),
        {"wall_reading_timestamp_seconds{}": 3600},
    ),
    "ElbowroomNodesWaitForBlock": (
        {"nodes_waiting_for_block{}": 2},
        ({}, "Nodes that get no pod block: 2."),
        {"nodes_waiting_for_block{}": 0},
    ),
    "ElbowroomRangeWithheld": (
        {'pod_range_withheld{kind="PodRange", range="r"}': 1},
        ({"kind": "PodRange", "range": "r"}, "A hazard stops PodRange r from giving blocks."),
        {'pod_range_withheld{kind="PodRange", range="r"}': 0},
    ),
    "ElbowroomVolumesFail": (
        {"disk_failed_creates_total{}": "0+1"},
        ({}, "Agents fail to make volumes."),
        {"disk_failed_creates_total{}": 50},
    ),
    "ElbowroomHeadroomNotHeld": (
        {'headroom_pending{headroom="h"}': 2},
        ({"headroom": "h"}, "Placeholders of Headroom h without a node: 2."),
        {'headroom_pending{headroom="h"}': 0},
    ),
    "ElbowroomNodeGroupNotReady": (
        {'node_group_ready{group="g"}': 0},
        ({"group": "g"}, "NodeGroup g has not been Ready for an hour."),
        {'node_group_ready{group="g"}': 1},
    ),
}


def promtool(tmp_path, command, content):
    file = tmp_path / "input.yaml"
    file.write_text(yaml.safe_dump(content))
    result = subprocess.run(["promtool", command, "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def scenario(alert, series, expected):
    """Another replica takes the lead after an hour, and the alert is judged five minutes later."""
    inputs = [
        {
            "series": f"elbowroom_{name}".replace("{", f'{{instance="{instance}", '),
            "values": values.format(value if isinstance(value, str) else f"{value}+0"),
        }
        for name, value in series.items()
        for instance, values in (("a", "{}x59 stale"), ("b", "_x60 {}x10"))
    ]
    check = {"eval_time": "65m", "alertname": alert, "exp_alerts": expected}
    return {"interval": "1m", "input_series": inputs, "alert_rule_test": [check]}


def test_each_alert_fires_at_its_threshold_and_outlasts_a_change_of_leader(tmp_path):
    tests = []
    for rule in rules():
        firing, (labels, summary), quiet = CASES[rule["alert"]]
        expected = {
            "exp_labels": rule["labels"] | labels,
            "exp_annotations": rule["annotations"] | {"summary": summary},
        }
        tests += [scenario(rule["alert"], firing, [expected]), scenario(rule["alert"], quiet, [])]
        if rule["alert"] == "ElbowroomNoLeader":
            tests.append(scenario(rule["alert"], {}, [expected]))
    assert len(rules()) == len(CASES)
    promtool(tmp_path, "test", {"rule_files": [str(ALERTS)], "tests": tests})


def test_the_dashboard_holds_valid_queries(tmp_path):
    recorded = [{"record": f"q{x}", "expr": query} for x, query in enumerate(dashboard_queries())]
    assert len(recorded) > 10
    promtool(tmp_path, "check", {"groups": [{"name": "dashboard", "rules": recorded}]})

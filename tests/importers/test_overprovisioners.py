import json

import pytest

from elbowroom.importers import cpa, cpa_objects
from elbowroom.importers.cpa_schedules import CRON_JOBS
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from tests.support import traps as t
from tests.support.ranges import config_map
from tests.support.snapshots import thing

NS = "kube-system"


def placeholders(name="spare", requests=(("cpu", "1"),), **spec):
    container = {"name": "c", "image": "pause:3.10", "resources": {"requests": dict(requests)}}
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
    spec |= {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    return thing("apps/v1", "Deployment", f"{NS}/{name}", spec=spec)


def ladder(*steps):
    return {"ladder": {"nodesToReplicas": list(steps)}}


def rule(name, *steps):
    return config_map(NS, name, {"ladder": json.dumps(ladder(*steps)["ladder"])})


def cron_job(name, schedule, *command, zone="Europe/Berlin"):
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "c", "image": "kubectl", "command": command}],
        "volumes": [{"name": "script", "configMap": {"name": f"script-{name}"}}],
    }
    spec = {
        "schedule": schedule,
        "timeZone": zone,
        "jobTemplate": {"spec": {"template": {"spec": pod}}},
    }
    return thing("batch/v1", "CronJob", f"{NS}/{name}", spec=spec)


def switch(name, schedule, *steps):
    """A rule, and a CronJob whose mounted script copies it over the autoscaler's."""
    script = (
        f'kubectl get cm "rule-{name}" -o yaml | sed s/rule-{name}/active/ | kubectl replace -f -'
    )
    return [
        rule(f"rule-{name}", *steps),
        config_map(NS, f"script-{name}", {"run.sh": script}),
        cron_job(name, schedule, "/app/run.sh"),
    ]


FLAGS = ("--configmap=active", "--target=deployment/spare")
RELEASE = [
    t.workload("Deployment", "cluster-proportional-autoscaler", *FLAGS),
    rule("active", [0, 1]),
    placeholders(),
]
DAY, NIGHT = switch("day", "30 7 * * 1-5", [0, 2], [9, 4]), switch("night", "0 18 * * 1-5", [0, 0])


@pytest.fixture
def imported(tmp_path):
    def run(*manifests, **options):
        (tmp_path / "release.json").write_text(json.dumps(manifests))
        result = cpa.convert(cpa_objects.from_files([tmp_path]), cpa.CpaImportOptions(**options))
        return {x["metadata"]["name"]: x["spec"] for x in result.manifests}, "\n".join(result.notes)

    return run


def test_placeholders_without_an_autoscaler_keep_their_number(imported):
    made, notes = imported(placeholders(replicas=3), placeholders("one"), placeholders("idle", ()))
    sizes = {name: spec["size"] for name, spec in made.items()}
    assert sizes == {"spare": {"replicas": 3}, "one": {"replicas": 1}}
    assert "left out Deployment kube-system/idle: the pods of idle request nothing" in notes


def test_cron_jobs_become_schedules(imported):
    made, notes = imported(*RELEASE, *DAY, *NIGHT)
    assert made["spare"]["size"] == ladder([0, 0])
    assert made["spare"]["schedules"] == [
        {
            "cron": "30 7 * * 1-5",
            "duration": "10h30m",
            "minSize": ladder([0, 2], [9, 4]),
            "timeZone": "Europe/Berlin",
        }
    ]
    assert "left out" not in notes


@pytest.mark.parametrize(
    ("switches", "cause"),
    [
        (NIGHT, "fewer than two"),
        (DAY + switch("night", "0 18 * * 1-5", [0, 3]), "no size is the lowest"),
        (DAY + switch("night", "0 18 * * 1-4", [0, 0]), "day does not always last equally long"),
        (DAY + switch("night", "30 7 * * *", [0, 0]), "at the same time"),
        # Summer time changes on a Sunday morning.
        (switch("day", "0 22 * * *", [0, 2]) + switch("night", "0 6 * * *", [0, 0]), "equally"),
        (DAY + NIGHT[1:], "does not tell which size"),
    ],
)
def test_cron_jobs_that_no_schedule_equals_are_named(imported, switches, cause):
    made, notes = imported(*RELEASE, *switches)
    assert (made["spare"]["size"], made["spare"].get("schedules")) == (ladder([0, 1]), None)
    [note] = [each for each in notes.splitlines() if "left out" in each]
    assert "CronJob night" in note
    assert cause in note


def test_a_rule_that_nothing_reads_is_named_and_does_not_block_flags(imported):
    made, notes = imported(*RELEASE, rule("night", [0, 0]), requests={"cpu": "2"})
    assert made["spare"]["placeholder"] == {"requests": {"cpu": "2"}, "image": "pause:3.10"}
    assert "left out ConfigMap kube-system/night" in notes


def test_a_misspelt_kind_is_not_dropped(imported):
    with pytest.raises(BadInput, match="did you mean CronJob in batch/v1"):
        imported(*RELEASE, DAY[-1] | {"kind": "Cronjob"})


def test_no_error_advises_a_flag_that_would_be_refused(imported):
    with pytest.raises(BadInput, match="one ConfigMap at a time") as refusal:
        imported(rule("a", [0, 1]), rule("b", [0, 2]))
    assert "--" not in str(refusal.value)


async def test_a_cluster_gives_fixed_placeholders_with_their_schedules(cluster):
    await cluster.create(DEPLOYMENTS, placeholders(replicas=5))
    tenants = placeholders("theirs") | {"metadata": {"name": "theirs", "namespace": "default"}}
    await cluster.create(DEPLOYMENTS, tenants)
    for name, schedule, count in (("up", "0 8 * * *", 5), ("down", "0 20 * * *", 1)):
        command = ("kubectl", "scale", "deployment/spare", f"--replicas={count}")
        await cluster.create(CRON_JOBS, cron_job(name, schedule, *command, zone="UTC"))
    result = await cluster.elbowroom("import", "cpa", "-o", "json")
    [made] = json.loads(result.out)["items"]
    assert made["spec"]["size"] == {"replicas": 1}
    assert made["spec"]["schedules"] == [
        {"cron": "0 8 * * *", "duration": "12h", "minSize": {"replicas": 5}, "timeZone": "UTC"}
    ]
    assert "left out Deployment default/theirs" in result.err
    applied = await cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=result.out)
    assert applied.code == 0, applied.err

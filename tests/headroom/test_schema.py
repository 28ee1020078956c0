"""The API server and `status --from` refuse the same specs, and name the same field."""

import pytest

from elbowroom.api.headroom import HEADROOMS, Headroom
from elbowroom.headroom.model.validation import headroom_problem
from elbowroom.kube import errors, meta
from tests.support.headroom import headroom

ONE = {"replicas": 1}


def scheduled(**fields):
    return headroom(
        ONE, schedules=[{"cron": "0 8 * * *", "duration": "1h", "minSize": ONE} | fields]
    )


def problem(body):
    return headroom_problem(meta.convert(body, Headroom).spec)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (headroom({}), "spec.size"),
        (headroom(ONE | {"auto": {}}), "spec.size"),
        (headroom({"replicas": -1}), "spec.size.replicas"),
        (headroom({"percentOfRequests": -0.5}), "spec.size.percentOfRequests"),
        (headroom({"auto": {"hitRate": 0.99}}), "spec.size.auto.hitRate"),
        (headroom({"linear": {"min": 1}}), "spec.size.linear"),
        (headroom({"linear": {"nodesPerReplica": 1, "min": 3, "max": 2}}), "spec.size.linear.max"),
        (headroom({"linear": {"coresPerReplica": -1}}), "spec.size.linear.coresPerReplica"),
        (headroom({"ladder": {"coresToReplicas": [[1]]}}), "spec.size.ladder.coresToReplicas[0]"),
        (headroom({"ladder": {"nodesToReplicas": [[1, -1]]}}), "ladder.nodesToReplicas[0]"),
        (headroom(ONE, requests={"cpu": "2 cores"}), "spec.placeholder.requests"),
        (headroom(ONE, requests={"cpu": "-1"}), "spec.placeholder.requests"),
        (headroom(ONE, requests={"cpu": 0.5}), "spec.placeholder.requests"),
        (headroom(ONE, maxReplicas=-1), "spec.maxReplicas"),
        (headroom(ONE, settlingTime="soon"), "spec.settlingTime"),
        (headroom(ONE, disk={"pool": "ssd", "size": "0"}), "spec.disk.size"),
        (headroom(ONE, disk={"pool": "a/b", "size": "1Gi"}), "spec.disk.pool"),
        (headroom(ONE, disk={"pool": "ssd", "size": "1Gi", "nodes": 0}), "spec.disk.nodes"),
        (scheduled(duration="10"), "spec.schedules[0].duration"),
        (scheduled(minSize={}), "spec.schedules[0].minSize"),
    ],
)
async def test_a_bad_spec_is_refused(cluster, body, field):
    with pytest.raises(errors.Invalid) as refusal:
        await cluster.create(HEADROOMS, body)
    assert field in str(refusal.value)
    assert field in problem(body)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (scheduled(cron="0 0 8 * * *"), "spec.schedules[0].cron"),
        (scheduled(cron="0 0 30 2 *"), "spec.schedules[0].cron"),
        (scheduled(timeZone="../etc/passwd"), "spec.schedules[0].timeZone"),
        (scheduled(duration="0"), "spec.schedules[0].duration"),
        (headroom(ONE, requests={"cpu": "0"}), "spec.placeholder.requests"),
        (headroom(ONE, requests={"gpu": "1"}), "spec.placeholder.requests.gpu"),
        (headroom(ONE, spreadBy="a zone"), "spec.spreadBy"),
        (headroom(ONE, leadTime="2h"), "spec.leadTime"),
        (headroom(ONE, tolerations=[{"value": "x"}]), "spec.tolerations[0].key"),
    ],
)
def test_what_the_schema_cannot_judge_is_named(body, field):
    assert problem(body).startswith(f"{field}:")


@pytest.mark.parametrize(
    "size", [{"replicas": 0}, {"linear": {"coresPerReplica": 0.5, "max": 0}}, {"ladder": {}}]
)
async def test_a_good_spec_is_accepted(cluster, size):
    made = await cluster.create(HEADROOMS, headroom(size, requests={"cpu": 1, "memory": "0"}))
    assert headroom_problem(made.spec) is None

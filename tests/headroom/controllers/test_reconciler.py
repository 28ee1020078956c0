"""With the API server alone: what the operator asks for, and what it says."""

import json
from datetime import timedelta

import pytest

from elbowroom.api.headroom import HEADROOMS, Headroom
from elbowroom.api.scaler import SCALERS
from elbowroom.headroom.controllers import manifests
from elbowroom.kube import meta
from elbowroom.kube.objects.cluster import SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.workloads import DEPLOYMENTS, PRIORITY_CLASSES
from tests.support.headroom import add_machines, headroom, labelled, pod, ready, shows, workload
from tests.support.waiting import eventually

OURS = "kube-system"


@pytest.fixture(autouse=True)
async def service_account(cluster):
    await cluster.client.apply(
        SERVICE_ACCOUNTS, {"metadata": {"name": "default", "namespace": "default"}}
    )


async def deployed(cluster, replicas):
    [found] = await labelled(cluster, DEPLOYMENTS, 1)
    return await cluster.until(
        DEPLOYMENTS, found.name, lambda x: x.spec["replicas"] == replicas, OURS
    )


async def test_every_manual_edit_is_put_back(cluster, start):
    await start()
    await cluster.create(HEADROOMS, headroom({"replicas": 3}))
    made = await deployed(cluster, 3)
    for edit in (
        {"spec": {"replicas": 9, "paused": True}},
        {"spec": {"template": {"spec": {"nodeSelector": {"a": "b"}, "hostNetwork": True}}}},
        {"spec": {"template": {"spec": {"containers": [{"name": "other", "image": "x"}]}}}},
        {"metadata": {"ownerReferences": None}},
        {"metadata": {"labels": None}},
    ):
        await cluster.client.patch(DEPLOYMENTS, made, edit)
        marks = (made.spec, made.controller, made.metadata.labels)
        await cluster.until(
            DEPLOYMENTS,
            made.name,
            lambda x, marks=marks: (x.spec, x.controller, x.metadata.labels) == marks,
            OURS,
        )
    await cluster.client.delete(DEPLOYMENTS, made)
    await cluster.until(DEPLOYMENTS, made.name, lambda it: it.uid != made.uid, OURS)
    [priority] = await labelled(cluster, PRIORITY_CLASSES, 1)
    await cluster.client.patch(PRIORITY_CLASSES, priority, {"globalDefault": True})
    await cluster.until(PRIORITY_CLASSES, priority.name, lambda it: not it.global_default)
    await cluster.client.delete(PRIORITY_CLASSES, priority)
    again = await cluster.until(PRIORITY_CLASSES, priority.name, lambda it: it.uid != priority.uid)
    assert again.value == -1


async def test_a_headroom_grows_at_once_and_shrinks_late_even_across_a_restart(cluster, start):
    operator = await start()
    await add_machines(cluster, [1], cpu="64")
    made = await cluster.create(HEADROOMS, headroom({"percentOfRequests": 50}, settlingTime="1h"))
    await shows(cluster, wanted=0)
    busy = await cluster.create(PODS, pod("busy", cpu="20", node="n1"))
    await deployed(cluster, 5)
    await cluster.client.delete(PODS, busy, grace_seconds=0)
    before = await cluster.until(HEADROOMS, "spare", lambda it: it.status.domains[0].shrinks_at)
    operator.kill()
    await cluster.client.patch(DEPLOYMENTS, await deployed(cluster, 5), {"spec": {"replicas": 50}})
    await start()
    await deployed(cluster, 5)
    [was], [now] = before.status.domains, (await shows(cluster)).status.domains
    assert (now.wanted, now.shrinks_at) == (5, was.shrinks_at)
    await cluster.client.patch(HEADROOMS, made, {"spec": {"settlingTime": "1s"}})
    await deployed(cluster, 0)
    busy = await cluster.create(PODS, pod("busy", cpu="8", node="n1"))
    await deployed(cluster, 2)
    await cluster.client.delete(PODS, busy, grace_seconds=0)
    await deployed(cluster, 0)


async def test_what_auto_has_learnt_survives_a_kill(cluster, start):
    await add_machines(cluster, [1], cpu="64")
    operator = await start()
    await cluster.create(HEADROOMS, headroom({"auto": {}}, settlingTime="0"))
    await shows(cluster, wanted=1, hit_rate=None)
    burst = await cluster.create(PODS, pod("burst", cpu="12", node="n1"))
    await cluster.client.patch(PODS, burst, {"status": {"phase": "Running"}}, subresource="status")
    await shows(cluster, wanted=6, hit_rate=100)
    operator.kill()
    await cluster.client.delete(PODS, burst, grace_seconds=0)
    await cluster.client.delete(DEPLOYMENTS, await deployed(cluster, 6))
    await start()
    await deployed(cluster, 6)
    [report] = json.loads((await cluster.elbowroom("status", "-o", "json")).out)["headrooms"]
    assert (report["wanted"], report["hitRate"]) == (6, 100)


async def test_a_window_that_opened_before_the_start_closes_by_the_clock(cluster, start):
    await start()
    opened = meta.utc_now().replace(second=0, microsecond=0) - timedelta(minutes=5)
    left = int((meta.utc_now() - opened).total_seconds()) + 5
    window = {"cron": f"{opened.minute} {opened.hour} * * *", "duration": f"{left}s"}
    schedules = [window | {"minSize": {"replicas": 7}}]
    await cluster.create(
        HEADROOMS, headroom({"replicas": 1}, schedules=schedules, settlingTime="0")
    )
    await deployed(cluster, 7)
    await deployed(cluster, 1)


async def test_a_rule_that_would_run_away_is_frozen_and_says_so(cluster, start):
    # The count freezes at the Nodes that the operator has seen, and a watch can be late.
    await add_machines(cluster, [1, 2], cpu="2")
    operator = await start()
    made = await cluster.create(HEADROOMS, headroom({"linear": {"nodesPerReplica": 1}}))
    await shows(cluster, reason="Runaway", wanted=2)
    await cluster.event("spare", "Runaway", "scale-up would never end")
    operator.kill()
    await add_machines(cluster, [3, 4], cpu="2")
    await cluster.client.delete(DEPLOYMENTS, await deployed(cluster, 2))
    await start()
    await deployed(cluster, 2)
    for cpu, reason in (("3", "FitsNoNode"), ("1", "Holding")):
        await cluster.client.patch(
            HEADROOMS, made, {"spec": {"placeholder": {"requests": {"cpu": cpu}}}}
        )
        await shows(cluster, reason=reason, wanted=4)


async def test_a_bad_headroom_keeps_its_placeholders_and_stops_no_other(cluster, start):
    await start()
    made = await cluster.create(HEADROOMS, headroom({"replicas": 2}))
    await deployed(cluster, 2)
    schedule = {
        "cron": "0 25 * * *",
        "duration": "1h",
        "timeZone": "Mars/Base",
        "minSize": {"replicas": 1},
    }
    await cluster.client.patch(HEADROOMS, made, {"spec": {"schedules": [schedule]}})
    message = ready(await shows(cluster, reason="InvalidSpec")).message
    assert "spec.schedules[0].cron" in message and "spec.schedules[0].timeZone" in message
    await deployed(cluster, 2)
    clash = headroom({"replicas": 1}, "clash")
    taken = manifests.deployment(meta.convert(clash, Headroom), OURS, "", 1)["metadata"]["name"]
    theirs = await cluster.create(DEPLOYMENTS, workload(taken, OURS))
    await cluster.create(HEADROOMS, clash)
    assert taken in ready(await shows(cluster, "clash", reason="CannotCreate")).message
    await cluster.create(HEADROOMS, headroom({"replicas": 1}, "good"))
    await shows(cluster, "good", reason="Holding")
    assert await cluster.client.get(DEPLOYMENTS, taken, OURS) == theirs


async def test_a_lost_reply_is_survived_and_then_nothing_is_written(cluster, start, proxy):
    lost = proxy.lose_reply("POST", "/deployments")
    flags = ("--parts=headroom", "--lease-seconds=3")
    await cluster.start_operator(*flags, kubeconfig=proxy.kubeconfig).until_leading()
    [node] = await add_machines(cluster, [1])
    await cluster.create(HEADROOMS, headroom({"replicas": 1}, requests={"memory": "2048Mi"}))
    await cluster.create(DEPLOYMENTS, workload("dns"))
    spec = {
        "target": {"kind": "Deployment", "name": "dns"},
        "size": {"linear": {"nodesPerReplica": 1}},
    }
    await cluster.create(
        SCALERS, {"metadata": {"name": "dns", "namespace": "default"}, "spec": spec}
    )
    await shows(cluster, reason="Holding")
    await shows(cluster, "dns", SCALERS, "default", wanted=1)
    assert lost.statuses == [201]

    async def renewals(count):
        proxy.requests.clear()
        await cluster.client.patch(NODES, node, {"metadata": {"labels": {"beat": str(count)}}})
        await eventually(lambda: len(proxy.sent("PATCH", "/leases/")) >= count)

    await renewals(2)
    await renewals(4)
    assert proxy.unscheduled_writes() == []

"""Single passes of the autoscaler, against the API server alone and with a fixed clock."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import structlog

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.autoscaling.controllers.autoscaler import Autoscaler
from elbowroom.autoscaling.model import decision
from elbowroom.cluster.snapshot_source import SnapshotSource
from elbowroom.kube import errors, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.cluster import SERVICE_ACCOUNTS
from elbowroom.kube.objects.pod import PODS
from tests.autoscaling.model.test_decision import UNSCHEDULABLE
from tests.support import fleet
from tests.support.headroom import pod
from tests.support.ranges import pod_range

NOW = datetime(2030, 1, 1, tzinfo=UTC)


async def set_status(cluster, resource, item, **status):
    return await cluster.client.patch(resource, item, {"status": status}, subresource="status")


async def add_group(cluster, name):
    made = await cluster.create(NODE_GROUPS, fleet.manifest(name, 0, {"scaling": {"max": 5}}))
    return await set_status(
        cluster, NODE_GROUPS, made, replicas=0, newNode={"allocatable": {"cpu": "4"}}
    )


async def one_pass(client, now=NOW):
    """Run one pass of an autoscaler that has just started."""
    caches = Caches(client)
    source, events = SnapshotSource(caches, decision.QUERIES), Recorder(client, "elbowroom")
    autoscaler = Autoscaler(caches, source, client, events, clock=lambda: now)
    async with tasks.background(caches.run()):
        await caches.until_loaded()
        await autoscaler._reconcile("cluster")


async def test_no_error_of_one_group_hides_anothers_or_skips_a_group(cluster, proxy, proxied):
    for name in "abcd":
        await add_group(cluster, name)
    proxy.answer("PATCH", "/nodegroups/a/", 409, times=99)
    proxy.lose_request("PATCH", "/nodegroups/b/", times=99)
    proxy.answer("PATCH", "/nodegroups/c/", 403, times=99)
    with structlog.testing.capture_logs() as logs, pytest.raises(errors.OutcomeUnknown):
        await one_pass(proxied)
    [logged] = [each for each in logs if each["event"] == "cannot write a NodeGroup"]
    assert (logged["group"], logged["log_level"]) == ("c", "warning")
    [condition] = (await cluster.client.get(NODE_GROUPS, "d")).status.conditions
    assert (condition.reason, condition.last_transition_time) == ("NoWall", NOW)


async def test_a_scale_up_is_recorded_before_replicas_is_raised(cluster, proxy, proxied):
    account = {"metadata": {"name": "default", "namespace": "default"}}
    await cluster.client.apply(SERVICE_ACCOUNTS, account)
    await cluster.create(POD_RANGES, pod_range("r", "10.64.0.0/16 by 24"))
    group = await add_group(cluster, "w")
    await set_status(
        cluster, PODS, await cluster.create(PODS, pod("p")), conditions=[UNSCHEDULABLE]
    )

    async def after_a_pass(minutes, fails=None):
        fault = fails and proxy.answer("PATCH", fails, 403)
        try:
            await one_pass(proxied, NOW + timedelta(minutes=minutes))
            assert not fault
        except errors.Forbidden:
            assert fault
        found = await cluster.client.get(NODE_GROUPS, "w")
        return found.spec.replicas, [(x.pod, x.failures) for x in found.status.purchases]

    assert await after_a_pass(0, fails="/nodegroups/w/status") == (0, [])
    assert await after_a_pass(1, fails=r"/nodegroups/w(\?|$)") == (0, [("p", 0)])
    # An order that did not land is no failure of a node.
    assert await after_a_pass(2) == (1, [("p", 0)])

    # The node has come, has refused the pod, and has been removed.
    [entry] = (await cluster.client.get(NODE_GROUPS, "w")).status.purchases
    entry = msgspec.to_builtins(entry) | {"joined": True, "refusal": "would be like w-1"}
    await set_status(cluster, NODE_GROUPS, group, purchases=[entry])
    await cluster.client.patch(NODE_GROUPS, group, {"spec": {"replicas": 0}})
    assert await after_a_pass(3) == (0, [("p", 1)])
    assert await after_a_pass(32) == (0, [("p", 1)])
    assert await after_a_pass(33) == (1, [("p", 1)])

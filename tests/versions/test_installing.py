"""The CRDs, the chart and the release's objects, on each older API server."""

import contextlib
import json

from elbowroom.api.podrange import POD_RANGES
from elbowroom.sandbox.control_plane import SERVICE_RANGE
from tests.api.test_rules import (
    test_each_rule_refuses_something,
    test_what_the_release_accepted_can_be_created_and_changed,
    write,
)
from tests.chaos.rig import api_of
from tests.formats import test_formats
from tests.support import chart, ranges, versions

__all__ = [
    "test_each_rule_refuses_something",
    "test_what_the_release_accepted_can_be_created_and_changed",
    "write",
]
pytestmark = versions.on(*versions.OLDER)

EVERYTHING = chart.enabling(*chart.PARTS, "disks.webhook", "nodes.clusterAutoscaler")


async def test_the_crds_accept_what_each_release_stored(api_server):
    async with contextlib.aclosing(api_of(api_server)) as api:
        for release in test_formats.RELEASES:
            await test_formats.test_the_crds_accept_every_field(release, api)


async def test_the_chart_installs_and_its_operator_keeps_clear_of_services(version, cluster):
    async def install(*settings):
        result = await chart.helm(
            *("-n", "kube-system", "upgrade", "--install", "it", chart.CHART),
            *("--take-ownership", "--force-conflicts", *chart.setting([*EVERYTHING, *settings])),
            kubeconfig=cluster.plane.kubeconfig,
        )
        assert (result.code, "Warning" in result.err) == (0, False), result.err
        return result.out

    async def start_operator():
        """With the account and the Service ranges that the chart gives it."""
        got = await cluster.kubectl("get", "deploy/elbowroom", "-n=kube-system", "-o=json")
        [container] = chart.pod_of(json.loads(got.out))["containers"]
        flags = [each for each in container["args"] if each.startswith("--service-cidr")]
        account = await cluster.kubeconfig_of("elbowroom")
        return await cluster.start_operator(*flags, kubeconfig=account).until_leading()

    lacks_service_cidr = version.number in ("1.31", "1.32")
    assert ("serviceCIDRs is not set" in await install()) == lacks_service_cidr
    operator = await start_operator()
    await ranges.add_range(cluster, "pods", "10.96.0.0/15 by 24")
    if lacks_service_cidr:
        await ranges.range_state(cluster, "pods", "ServiceRangeUnknown")
        await operator.stop()
        notes = await install(f"addresses.serviceCIDRs={{{SERVICE_RANGE}}}")
        assert "serviceCIDRs" not in notes
        operator = await start_operator()
    assert await ranges.join(cluster, "first") == ["10.97.0.0/24"]
    status = json.loads((await cluster.elbowroom("status", "-o", "json")).out)
    assert [each["freeBlocks"] for each in status["addresses"]["ranges"]] == [255]
    conditions = (await cluster.client.get(POD_RANGES, "pods")).status.conditions
    assert "HazardsUnchecked" not in {each.reason for each in conditions}
    assert [x for x in operator.logged() if x["level"] != "info"] == []

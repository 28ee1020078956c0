"""The Service range on an API server that has no ServiceCIDRs."""

import pytest

from elbowroom.ipam.model import services
from elbowroom.kube import errors
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.reports import queries, sources
from tests.ipam.model.test_services import SERVICES, service, small_range
from tests.reports.plan.planning import plan
from tests.support import versions
from tests.support.snapshots import kubeadm

__all__ = ["small_range"]
pytestmark = versions.on(versions.Version("1.31"))


async def test_the_api_server_gives_as_many_as_its_flag_predicts(version, cluster):
    async def read():
        return await sources.from_cluster(cluster.client, queries.QUERIES)

    await cluster.until(SERVICES, "kubernetes", bool, "default")
    assert "flags cannot be seen" in services.report(await read()).reason
    await cluster.create(CONFIG_MAPS, kubeadm("networking: {serviceSubnet: 10.96.0.0/28}"))
    await cluster.create(SERVICES, service("headless", "None"))
    for number in range(services.report(await read()).free):
        await cluster.create(SERVICES, service(f"s{number}"))
    with pytest.raises(errors.ServerError, match="range is full"):
        await cluster.create(SERVICES, service("one-more"))
    report = plan(await read(), service("one-more"))
    assert (report.wall, report.fix) == ("services", services.WITHOUT_SERVICE_CIDRS)

import itertools

import pytest

from elbowroom.ipam.model import services
from elbowroom.ipam.model.cluster_network import ALL_SERVICE_CIDRS
from elbowroom.kube import errors
from elbowroom.kube.objects.cluster import SERVICE_CIDRS
from elbowroom.reports import queries, sources
from elbowroom.reports.status.status_report import status
from elbowroom.sandbox import control_plane
from tests.reports.plan.planning import plan
from tests.support import cni_pools as c
from tests.support import walls
from tests.support.address_reports import findings, through_a_file
from tests.support.snapshots import kubeadm, thing
from tests.support.waiting import eventually

SERVICES = services.ALL_SERVICES.resource


def service(name, ip="", **spec):
    spec |= {"ports": [{"port": 80}]} | ({"clusterIP": ip} if ip else {})
    return thing("v1", "Service", f"default/{name}", spec=spec)


def service_cidr(name, *cidrs, **fields):
    return thing("networking.k8s.io/v1", "ServiceCIDR", name, spec={"cidrs": cidrs}, **fields)


def filled(count):
    used = (service(f"s{number}", f"10.96.0.{number + 1}") for number in range(count))
    return c.node("a"), service_cidr("kubernetes", "10.96.0.0/28"), *used


def test_the_ranges_count_as_their_union_and_each_address_once():
    going = {"metadata": {"deletionTimestamp": c.LONG_AGO}}
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    snapshot = c.read(
        *filled(2),
        service_cidr("wider", "10.96.0.0/27", "fd00::/120"),
        service_cidr("going", "10.97.0.0/24", **going),
        service_cidr("unready", "10.98.0.0/24", **unready),
        service("late", "10.97.0.9"),
        service("headless", "None"),
        *(thing("networking.k8s.io/v1", "IPAddress", x) for x in ("10.96.0.1", "fd00::7")),
    )
    for each in (snapshot, through_a_file(snapshot)):
        report = services.report(each)
        assert [(x.used, x.free) for x in report.families] == [(3, 28), (1, 254)]
        assert (report.used, report.free) == (3, 28)


@pytest.mark.parametrize(("cidr", "free"), [("10.96.0.0/24", 253), ("fd00::/108", 65534)])
def test_without_service_cidrs_the_flag_counts_and_no_range_can_be_added(cidr, free):
    config = kubeadm(f"networking: {{serviceSubnet: '{cidr}'}}")
    snapshot = c.read(
        c.node("a"), config, service("first", cidr.partition("/")[0].removesuffix("0") + "1")
    )
    assert services.report(snapshot).free == free
    if free < 300:
        assert "1.33" in plan(snapshot, *(service(f"s{number}") for number in range(254))).fix


def test_an_unread_range_is_unknown_and_changes_no_other_answer():
    for snapshot in (
        c.read(*filled(14), forbidden=["services", "ipaddresses"]),
        through_a_file(c.read(*filled(14)), without=["services", "ipaddresses"]),
    ):
        report = status(snapshot)
        assert report.services.free is None and "services" in report.services.reason
        assert "services" not in {each.wall for each in report.walls}
        assert plan(snapshot, c.deployment(1), service("new")).unknown == []
        assert plan(snapshot, service("new")).fits is None


def test_a_full_range_is_the_wall_in_status_plan_and_doctor():
    full = c.read(*filled(14))
    assert status(full).summary == "Service addresses have run out."
    [finding] = findings(full, "service-range-full")
    assert finding.severity == "error" and "ServiceCIDR with spec.cidrs: [10." in finding.fix
    needing_none = service("s0"), service("headless", "None"), service("out", type="ExternalName")
    assert plan(full, *needing_none).fits
    report = plan(c.read(*filled(13)), c.deployment(1), service("one"), service("two"))
    assert (report.fits, report.wall, report.workloads[0].count) == (False, "services", 1)


REFUSED = {
    "is in use": service("taken", "10.96.0.1"),
    "is in no Service range": service("outside", "10.97.0.1"),
    "six needs IPv6": service("six", ipFamilies=["IPv6"]),
    "both needs IPv6": service("both", ipFamilyPolicy="RequireDualStack"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_service_that_asks_for_what_the_ranges_lack_does_not_fit(reason):
    fitting = service("fixed", "10.96.0.9"), service("any", ipFamilyPolicy="PreferDualStack")
    report = plan(c.read(*filled(3)), REFUSED[reason], *fitting)
    assert (report.fits, report.count) == (False, 2) and reason in report.reason


def test_days_left_of_the_service_range():
    report = status(c.read(*filled(10), walls.history_of({"services": range(10)})))
    assert report.summary == "Service addresses run out in about 4 days."


@pytest.fixture(scope="module", autouse=True)
def small_range():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control_plane, "SERVICE_RANGE", "10.96.0.0/28")
        yield


async def test_the_api_server_gives_as_many_as_predicted_and_goes_on_after_the_fix(cluster):
    client, numbers = cluster.client, itertools.count()

    async def add():
        try:
            return await client.create(SERVICES, service(f"s{next(numbers)}"))
        except errors.ServerError as error:
            assert "range is full" in str(error)
            return None

    async def fill():
        count = 0
        while await add():
            count += 1
        return count

    async def read():
        return await sources.from_cluster(client, queries.QUERIES)

    await cluster.until(SERVICES, "kubernetes", bool, "default")
    for each in REFUSED.values():
        assert plan(await read(), each).fits is False
        with pytest.raises(errors.Invalid):
            await client.create(SERVICES, each)
    assert services.report(await read()).free == await fill() == 13
    if not (await client.list(ALL_SERVICE_CIDRS)).items:
        pytest.skip("this Kubernetes has no ServiceCIDRs")
    await client.create(SERVICE_CIDRS, service_cidr("wider", "10.96.0.0/27"))
    await eventually(add, "the API server to use the wider range")
    assert services.report(await read()).free == await fill() == 15
    report = plan(await read(), service("one-more"))
    assert (report.fits, report.wall) == (False, "services")
    await client.create(SERVICE_CIDRS, report.changes[0].body)
    await eventually(add, "the API server to use the new range")
    assert services.report(await read()).free == 253

"""Exact orders of events for the ConflictDetector, on clocks that the test moves."""

from datetime import UTC, datetime, timedelta

import pytest

from elbowroom.api.podrange import PodRange
from elbowroom.cluster.trust import DEFAULT_TRUST
from elbowroom.ipam.controllers.conflicts import ConflictDetector
from elbowroom.ipam.model import cluster_network
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.ranges import range_of
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Caches
from elbowroom.kube.cidr import Block
from elbowroom.kube.objects.node import Node
from tests.support import traps
from tests.support.caches import put
from tests.support.ranges import node, pod_range

START = datetime(2026, 1, 1, tzinfo=UTC)
UPSTREAM = "nodeipam/node-ipam-controller"
OUTAGE = errors.ServerError(500, "etcd is down")


class DetectorFixture:
    def __init__(self):
        self.seconds = 0
        # By node: the field managers of its podCIDR, or the error of the lookup.
        self.writers, self.lookups = {}, []
        self.caches, self.allocator = Caches(None), CidrAllocator()
        self.allocator.set_range(
            range_of(meta.convert(pod_range("r", "10.1.0.0/16 by 24"), PodRange))
        )
        self.detector = ConflictDetector(
            self._writers_of,
            [self.caches.of(query) for query in cluster_network.QUERIES],
            self.allocator,
            lambda: None,
            "ours",
            [Block.parse("10.96.0.0/12")],
            DEFAULT_TRUST,
            monotonic=lambda: self.seconds,
            clock=lambda: START + timedelta(seconds=self.seconds),
        )

    async def _writers_of(self, item):
        self.lookups.append(item.name)
        if isinstance(answer := self.writers[item.name], Exception):
            raise answer
        return answer

    def renew(self, key, dated, **spec):
        """`dated` is the renewTime that the holder writes, in seconds after the start."""
        lease = traps.lease(key, START + timedelta(seconds=dated))
        lease["spec"] |= {"leaseDurationSeconds": 15} | spec
        query = (
            cluster_network.OUR_LEASES if "/elbowroom" in key else cluster_network.UPSTREAM_LEASES
        )
        self.detector.on_change(None, put(self.caches.of(query), lease))

    def block_appears(self, name, writers):
        self.writers[name] = writers
        old, new = (meta.convert(node(name, *x), Node) for x in ([], ["10.9.0.0/24"]))
        old.metadata.uid = new.metadata.uid = name
        self.detector.on_node(old, new)

    @property
    def refusal(self):
        refusal = self.allocator.effective_ranges["PodRange/r"].refusal
        return refusal and refusal.message

    async def refusal_at(self, seconds):
        self.seconds = seconds
        await self.detector.reconcile()
        return self.refusal


@pytest.fixture
def rig():
    return DetectorFixture()


async def test_a_fresh_lease_counts_at_once_and_until_it_runs_out(rig):
    rig.renew(UPSTREAM, -10)
    assert UPSTREAM in rig.refusal
    assert await rig.refusal_at(9)
    assert not await rig.refusal_at(10)


@pytest.mark.parametrize("skew", [-3600, 3600])
async def test_a_lease_with_a_wrong_time_counts_only_while_it_changes(rig, skew):
    rig.renew(UPSTREAM, skew)
    assert not await rig.refusal_at(2)
    rig.renew(UPSTREAM, skew + 2)
    assert await rig.refusal_at(21)
    assert not await rig.refusal_at(22)
    assert not await rig.refusal_at(3602)


async def test_an_edit_is_no_renewal(rig):
    rig.renew(UPSTREAM, 0)
    rig.seconds = 19
    rig.renew(UPSTREAM, 0, leaseDurationSeconds=1000)
    assert not await rig.refusal_at(20)


async def test_a_released_lease_stops_counting_at_once(rig):
    rig.renew(UPSTREAM, 0)
    rig.renew(UPSTREAM, 1, holderIdentity="")
    assert not rig.refusal


async def test_no_duration_counts_for_more_than_an_hour(rig):
    rig.renew(UPSTREAM, 0, leaseDurationSeconds=2**31 - 1)
    assert await rig.refusal_at(3600)
    assert not await rig.refusal_at(3605)


@pytest.mark.parametrize("name", ["node-ipam-controller", "elbowroom"])
async def test_a_tenants_lease_never_counts(rig, name):
    for seconds in range(3):
        rig.renew(f"tenant/{name}", seconds)
        assert not await rig.refusal_at(seconds)


async def test_another_operators_namespace_stays_trusted_after_we_rewrite_the_status(rig):
    rig.renew("ops/elbowroom", 0)
    assert not await rig.refusal_at(0)
    for namespace in ("ops", "ours"):
        source = pod_range("r", "10.1.0.0/16 by 24") | {"status": {"operatorNamespace": namespace}}
        rig.detector.on_range(None, meta.convert(source, PodRange))
        assert "Lease ops/elbowroom" in rig.refusal


async def test_another_allocators_block_is_looked_up_again_after_an_error(rig):
    rig.block_appears("a", OUTAGE)
    with pytest.raises(errors.ServerError):
        await rig.refusal_at(0)
    rig.writers["a"] = ["k3s"]
    assert (await rig.refusal_at(1)).startswith("k3s gave a node its block")
    assert await rig.refusal_at(60)
    assert not await rig.refusal_at(61)
    assert rig.lookups == ["a", "a"]


async def test_a_block_given_by_hand_does_not_hide_another_allocator(rig):
    rig.block_appears("a", ["kubectl-patch"])
    rig.block_appears("b", ["kube-controller-manager"])
    rig.block_appears("c", ["kubectl-patch"])
    assert await rig.refusal_at(0)
    assert rig.lookups == ["a", "b"]


async def test_a_lookup_that_keeps_failing_hides_no_other_evidence(rig):
    rig.renew(UPSTREAM, 0)
    rig.block_appears("a", OUTAGE)
    rig.block_appears("b", ["node-ipam-controller"])
    with pytest.raises(errors.ServerError):
        await rig.refusal_at(20)
    assert not rig.refusal
    assert "scale it to zero" in await rig.refusal_at(21)

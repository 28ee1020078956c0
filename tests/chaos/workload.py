"""The users: they change what all four parts look after."""

import itertools
from collections import Counter

from tests.chaos import manifests, tenant
from tests.chaos.checker.cks import CKS
from tests.chaos.checker.machines import TIER
from tests.chaos.checker.packing import PACKED
from tests.chaos.checker.world import DATABASE
from tests.chaos.moves import Moves
from tests.chaos.storage import Storage
from tests.chaos.user import User

_MOST_NODES = 6
_MOST_RANGES = 4
_DISK = {"pool": "ssd", "size": "10Gi", "diskOffering": "local-ssd"}


class Workload:
    def __init__(self, rig, chance):
        self.done = Counter()
        self.user = User(rig.api)
        self._rig, self._tenant = rig, None
        self._chance = chance
        self._numbers = itertools.count(10)
        self.storage = storage = Storage(self.user, rig.machines, chance, self._numbers, self.done)
        self.moves = Moves(self.user, storage, chance, self._numbers, self.done)
        self._editions = itertools.cycle("ab")
        self._loads = itertools.cycle((6, 2, 9, 3))
        self._cks_sizes = itertools.cycle((3, 2, 4, 1))
        self._nodes = []
        self._ranges = []
        self._passing_group = self._passing_headroom = None
        self._weights = {
            self.add_node: 5,
            self.delete_node: 4,
            self.add_range: 2,
            self.delete_range: 2,
            storage.add_app: 8,
            storage.delete_app: 5,
            storage.grow_claim: 4,
            storage.delete_pod: 2,
            storage.take_snapshot: 3,
            storage.restore_snapshot: 2,
            storage.delete_snapshot: 1.5,
            self.resize_headroom: 1,
            self.swap_headroom: 1,
            self.scale_group: 4,
            self.change_demand: 1.5,
            self.change_sources: 1,
            self.roll_group: 0.3,
            self.swap_group: 0.5,
            self.change_tier: 2 * rig.has_vpc,
        }

    async def furnish(self):
        """What every release can look after."""
        for kind, body in (
            ("ranges", manifests.pod_range("last", "10.1.0.0/16", 24)),
            ("pools", manifests.pool("ssd", reserve="1Gi")),
            ("pools", manifests.pool("thin", thin={"pool": "tp", "overcommit": 3})),
            ("classes", manifests.storage_class("ssd")),
            ("classes", manifests.storage_class("thin")),
            ("nodes", manifests.node(1, ssd=10, thin=4)),
            ("nodes", manifests.node(2, ssd=8, thin=4)),
            ("groups", manifests.group("store", 1, disks=[_DISK])),
            ("groups", manifests.group("web", 1)),
            ("groups", manifests.growing_group("auto")),
            ("headrooms", manifests.headroom("spare", {"replicas": 1})),
            ("deployments", manifests.deployment("dns")),
            ("scalers", manifests.scaler("dns")),
        ):
            await self.user.create(kind, body)
        if self._rig.has_vpc:
            await self.user.create("groups", manifests.tier_group())
        if self._rig.has_cks:
            await self.user.create("groups", manifests.cks_group())
        await self.user.create("deployments", manifests.tenants_of("auto", replicas=0))
        for pool in ("ssd", "ssd", "thin"):
            await self.storage.add_app(pool)

    async def use_new_features(self, hostile=True):
        """What 0.1.0 lacks or does not withstand, such as moves and the hostile tenant."""
        await self.user.delete("classes", "ssd")
        await self.user.create("classes", manifests.limited_class("ssd"))
        await self.user.create("groups", manifests.data_group(DATABASE, _DISK))
        await self.user.create("groups", manifests.packed_group(PACKED))
        await self.user.create("deployments", manifests.packed_pods(PACKED))
        if self._rig.has_cks:
            server = f"{self._rig.cloud.state.settings.cks_management_address}/32"
            await self.user.patch("groups", CKS, {"cks": {"managementCIDRs": [server]}})
        if hostile:
            self._tenant = await tenant.admit(self.user, self._rig)
            for act in tenant.ACTS:
                await act(self._tenant)
        # After the tenant's acts, so that every run needs growth in spite of them.
        await self.user.patch("deployments", "auto", {"replicas": 1})
        await self.storage.add_database(DATABASE)
        await self.pass_a_peak()
        self._weights |= {
            self.moves.move_claim: 4,
            self.moves.cancel_move: 1,
            self.pass_a_peak: 1,
            self.scale_cks: 2 * self._rig.has_cks,
            self.roll_database: 0.6,
            self.act_as_hostile_tenant: 3 * hostile,
        }

    async def make_work(self):
        """Start a move, a roll, a consolidation and a scale of CKS."""
        await self.moves.move_claim()
        await self.roll_database()
        if self._rig.has_cks:
            await self.scale_cks()
        await self.pass_a_peak()

    async def step(self):
        [action] = self._chance.choices(list(self._weights), list(self._weights.values()))
        if await action() is not False:
            self.done[action.__name__.replace("_", " ")] += 1

    async def add_node(self):
        if len(self._nodes) >= _MOST_NODES:
            return False
        number = next(self._numbers)
        self._nodes.append(f"n{number}")
        return await self.user.create("nodes", manifests.node(number))

    async def delete_node(self):
        return bool(self._nodes) and await self.user.delete("nodes", self._take(self._nodes))

    async def add_range(self):
        """Small, and overlapping one another with blocks of other sizes."""
        if len(self._ranges) >= _MOST_RANGES:
            return False
        self._ranges.append(name := f"range-{next(self._numbers)}")
        cidr, mask = f"10.2.{self._chance.randrange(3)}.0/24", self._chance.choice((24, 25, 26))
        return await self.user.create("ranges", manifests.pod_range(name, cidr, mask))

    async def delete_range(self):
        return bool(self._ranges) and await self.user.delete("ranges", self._take(self._ranges))

    async def resize_headroom(self):
        size = {"replicas": self._chance.randint(1, 4)}
        return await self.user.patch("headrooms", "spare", {"size": size})

    async def swap_headroom(self):
        name, self._passing_headroom = self._passing_headroom, None
        if name:
            return await self.user.delete("headrooms", name)
        name = self._passing_headroom = f"spare-{next(self._numbers)}"
        size = {"linear": {"nodesPerReplica": 4}}
        return await self.user.create("headrooms", manifests.headroom(name, size))

    async def scale_group(self):
        name, most = self._chance.choice((("web", 4), ("web", 4), ("store", 2)))
        return await self.user.patch("groups", name, {"replicas": self._chance.randint(0, most)})

    async def scale_cks(self):
        return await self.user.patch("groups", CKS, {"replicas": next(self._cks_sizes)})

    async def change_tier(self):
        ssh = {"sourceCIDRs": self._chance.sample(manifests.SOURCES, self._chance.randint(1, 2))}
        spec = {"replicas": self._chance.randint(0, 2), "cloudstack": {"ssh": ssh}}
        return await self.user.patch("groups", TIER, spec)

    async def change_demand(self):
        return await self.user.patch(
            "deployments", "auto", {"replicas": self._chance.randint(0, 3)}
        )

    async def pass_a_peak(self):
        """A ReplicaSet thins out its pods evenly, so each fall leaves nodes to consolidate."""
        return await self.user.patch("deployments", PACKED, {"replicas": next(self._loads)})

    async def change_sources(self):
        ssh = {"sourceCIDRs": self._chance.sample(manifests.SOURCES, self._chance.randint(1, 2))}
        return await self.user.patch("groups", "web", {"cloudstack": {"ssh": ssh}})

    async def roll_group(self):
        labels = {"example.test/edition": str(next(self._numbers))}
        return await self.user.patch("groups", "web", {"nodeTemplate": {"labels": labels}})

    async def roll_database(self):
        """Two editions alternate, so that a change in mid-roll undoes the last."""
        labels = {"example.test/edition": next(self._editions)}
        return await self.user.patch("groups", DATABASE, {"nodeTemplate": {"labels": labels}})

    async def swap_group(self):
        name, self._passing_group = self._passing_group, None
        if name:
            return await self.user.delete("groups", name)
        name = self._passing_group = f"batch{next(self._numbers)}"
        return await self.user.create("groups", manifests.group(name, 2))

    async def act_as_hostile_tenant(self):
        await self._chance.choice(tenant.ACTS)(self._tenant)

    def _take(self, names):
        return names.pop(self._chance.randrange(len(names)))

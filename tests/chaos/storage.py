"""Pods with claims, and snapshots of them, with a note of what their users are owed."""

from elbowroom.api.diskpool import DRIVER
from elbowroom.storage.controllers.snapshots import BEING_DELETED
from tests.chaos import manifests
from tests.chaos.checker.api import PATHS
from tests.chaos.checker.world import DATABASE, at

_APPS = range(3, 11)
_MOST_SNAPSHOTS = 3


class Storage:
    """It also plays the stock snapshot controller. A step that is not possible returns False."""

    def __init__(self, user, machines, chance, numbers, done):
        # Until each is deleted: a claim's gibibytes, and a snapshot's source.
        self.claims = {}
        self.snapshots = {}
        self.written = {}
        self._user = user
        self._machines = machines
        self._chance = chance
        self._numbers = numbers
        self._done = done
        self._apps = {}
        # Snapshots that are not ready, with what their sources held. Those get no writes meanwhile.
        self._awaited = {}
        # By claim that has yet to be mounted: the snapshot that it is restored from.
        self._restoring = {}

    def write(self, world):
        """Appends to each volume that a pod has mounted."""
        for name in list(self._awaited):
            if handle := at(world.api["contents"].get(name, {}), "status.snapshotHandle"):
                # Its source may have moved while it waited for room.
                node = next((x[0] for x in world.logical_volumes() if x[2] == handle), None)
                self.written[name] = self._awaited.pop(name) | {"volume": handle, "node": node}
                self._done["snapshot ready"] += 1
        paused = {self.snapshots[name] for name in self._awaited}
        for name in (each for each in self.claims if each not in paused):
            volume_name = at(world.api["claims"].get(name, {}), "spec.volumeName")
            handle = at(world.api["volumes"].get(volume_name, {}), "spec.csi.volumeHandle")
            for machine in self._machines.values() if handle else ():
                if volume := machine.mounted(handle):
                    self._append(name, machine.name, volume)

    async def add_app(self, pool=None):
        """Together the apps ask for more than the disks have."""
        pools = self._chance.choices(("ssd", "thin"), (2, 1), k=self._chance.randint(1, 2))
        needs = [(each, self._chance.randint(1, 3)) for each in ([pool] if pool else pools)]
        return await self._launch(needs)

    async def add_database(self, name):
        """An app that is never deleted, so that each roll of its group has volumes to move."""
        names = [f"{name}-{index}" for index in range(2)]
        for claim in names:
            self.claims[claim] = 1
            await self._user.create("claims", manifests.claim(claim, name, "ssd", 1))
        await self._user.create("deployments", manifests.database(name, names))

    async def delete_app(self):
        spare = len(self._apps) > _APPS.start
        return spare and await self.remove(self._chance.choice(list(self._apps)))

    async def remove(self, app):
        await self._user.delete("deployments", app)
        for name in self._apps.pop(app):
            for notes in (self.claims, self.written, self._restoring):
                notes.pop(name, None)
            await self._user.delete("claims", name)

    async def grow_claim(self):
        if not (name := self._any(x for x in self.claims if x in self.written)):
            return False
        self.claims[name] += 1
        return await self._user.patch("claims", name, manifests.request(self.claims[name]))

    async def delete_pod(self):
        app = self._chance.choice([*self._apps, DATABASE])
        return await self._user.insist("DELETE", f"{PATHS['pods']}?labelSelector=app={app}")

    async def take_snapshot(self):
        source = self._any(x for x in self.claims if at(self.written.get(x, {}), "group") == "thin")
        if not source or len(self.snapshots) >= _MOST_SNAPSHOTS:
            return False
        user, name = self._user, f"snapshot-{next(self._numbers)}"
        self.snapshots[name] = source
        self._awaited[name] = held = dict(self.written[source])
        await user.create("snapshots", manifests.snapshot("VolumeSnapshot", name))
        made = await user.insist("GET", path := f"{PATHS['snapshots']}/{name}")
        spec = {
            "driver": DRIVER,
            "deletionPolicy": "Delete",
            "source": {"volumeHandle": held["volume"]},
            "volumeSnapshotRef": {x: made["metadata"][x] for x in ("namespace", "name", "uid")},
        }
        await user.create("contents", manifests.snapshot("VolumeSnapshotContent", name, spec=spec))
        status = {"boundVolumeSnapshotContentName": name}
        return await user.insist("PATCH", f"{path}/status", {"status": status})

    async def restore_snapshot(self):
        if not (name := self._any(x for x in self.snapshots if x in self.written)):
            return False
        content = await self._user.insist("GET", f"{PATHS['contents']}/{name}")
        gibibytes = content["status"]["restoreSize"] // manifests.GIB + self._chance.randint(0, 1)
        return await self._launch([("thin", gibibytes)], name)

    async def delete_snapshot(self):
        if not (name := self._any(x for x in self.snapshots if x not in self._restoring.values())):
            return False
        for notes in (self.snapshots, self.written, self._awaited):
            notes.pop(name, None)
        released = {"metadata": {"annotations": {BEING_DELETED: "yes"}}}
        await self._user.insist("PATCH", f"{PATHS['contents']}/{name}", released)
        await self._user.delete("contents", name)
        return await self._user.delete("snapshots", name)

    async def _launch(self, needs, snapshot=None):
        if len(self._apps) >= _APPS.stop:
            return False
        app = f"app-{next(self._numbers)}"
        names = self._apps[app] = [f"{app}-{index}" for index in range(len(needs))]
        for name, (pool, gibibytes) in zip(names, needs, strict=True):
            self.claims[name] = gibibytes
            if snapshot:
                self._restoring[name] = snapshot
            await self._user.create("claims", manifests.claim(name, app, pool, gibibytes, snapshot))
        return await self._user.create("deployments", manifests.deployment(app, names))

    def _append(self, name, node, volume):
        *_, group, logical = volume.path.split("/")
        if name not in self.written:
            snapshot = self._restoring.pop(name, None)
            data = self.written[snapshot]["data"] if snapshot else ""
            self.written[name] = {"data": data}
            self._done["restored volume mounted" if snapshot else "new volume mounted"] += 1
        self.written[name] |= {"node": node, "group": group, "volume": logical}
        self._done["write"] += 1
        data = f"{name}:{self._done['write']} "
        self.written[name]["data"] += data
        volume.content += data

    def _any(self, names):
        return self._chance.choice(list(names) or [None])

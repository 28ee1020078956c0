"""Plans which of TopoLVM's volumes and classes are taken over, or given back."""

import contextlib
from functools import partial

from elbowroom.api.diskpool import DRIVER, TOPOLVM_DRIVERS
from elbowroom.api.diskvolume import Adoption, ClaimName, DiskVolumeSpec
from elbowroom.cluster import wording
from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.storage import PersistentVolume, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.storage.admin import change_driver, journal, topolvm
from elbowroom.storage.admin.journal import ClassEntry, VolumeEntry
from elbowroom.storage.admin.plan import CommandPlan, CommandStep
from elbowroom.storage.admin.storage_state import StorageState
from elbowroom.storage.admin.topolvm import TopolvmLogicalVolume


def _described(entry: VolumeEntry) -> str:
    spec = entry.spec
    assert spec.adopt
    owner = f" of claim {spec.claim.key}" if spec.claim else ""
    place = f"{spec.volume_group}/{spec.adopt.logical_volume} on node {spec.node}"
    return f"{entry.name}{owner} ({wording.size(spec.size)}, {place})"


class Migration:
    def __init__(self, client: Client, survey: StorageState, node: str | None) -> None:
        self._client = client
        self._survey = survey
        self._node = node
        self._volumes: dict[str, VolumeEntry] = {}
        self._classes: dict[str, ClassEntry] = {}
        # By the name of the logical volume.
        self._theirs: dict[str, TopolvmLogicalVolume] = {}

    async def load(self) -> None:
        if self._node and self._node not in self._survey.nodes:
            raise BadInput(f"node {self._node} does not exist")
        for entry in await journal.read(self._client):
            if isinstance(entry, VolumeEntry):
                self._volumes[entry.name] = entry
            else:
                self._classes[entry.name] = entry
        for driver in TOPOLVM_DRIVERS:
            with contextlib.suppress(errors.NotFound):
                found = await self._client.list(Query(topolvm.logical_volumes(driver)))
                theirs = found.complete()
                self._theirs |= {x.status.volume_id: x for x in theirs if x.status.volume_id}

    async def adoption(self, pool: str | None) -> CommandPlan:
        plan, survey = (
            CommandPlan("take these over from TopoLVM, without copying data"),
            self._survey,
        )
        if pool and pool not in survey.capacity.pools:
            raise BadInput(f"--pool: there is no DiskPool {pool}")
        entries = {x.name: x for x in self._here() if x.phase != "Adopted"}
        theirs = [x for x in survey.volumes.values() if _driver_of(x) in TOPOLVM_DRIVERS]
        for volume in (each for each in theirs if each.name not in entries):
            try:
                if entry := self._new_entry(volume, pool, plan):
                    entries[entry.name] = entry
            except BadInput as error:
                plan.blockers.append(str(error))
        due = [x for x in entries.values() if not self._has_driver(x, DRIVER)]
        for node in sorted({entry.spec.node for entry in due}):
            running = await topolvm.running(self._client, node, survey.pods_on(node))
            plan.blockers += filter(None, [running])
        plan.blockers += self._users(due)
        for entry in entries.values():
            verb = "finish adopting" if entry.name in self._volumes else "adopt"
            text = f"{verb} {_described(entry)}"
            plan.steps.append(
                CommandStep(text, partial(change_driver.adopt_volume, self._client, entry))
            )
        await self._release_nodes(plan, but={entry.spec.node for entry in due})
        left = {x.spec.storage_class_name for x in theirs if x.name not in entries}
        self._adopt_classes(plan, self._volumes | entries, left, pool)
        for each in self._theirs.values():
            known = (
                each.name in survey.volumes
                or each.name in entries
                or each.node != each.spec.node_name
            )
            if not known and self._node in (None, each.node):
                plan.notes.append(f"LogicalVolume {each.name} is left: it is a snapshot, or unused")
        return plan

    def undoing(self) -> CommandPlan:
        plan, due = CommandPlan("give these back to TopoLVM, with their data"), []
        for entry in self._here():
            assert entry.spec.adopt
            volume = self._survey.volumes.get(entry.name)
            if entry.phase == "Adopted" and (volume is None or volume.is_to_be_deleted):
                text = f"forget {entry.name}, which has been deleted"
                plan.steps.append(CommandStep(text, partial(journal.drop, self._client, entry)))
                continue
            if entry.spec.adopt.logical_volume not in self._theirs:
                plan.blockers.append(
                    f"LogicalVolume {entry.their_record} is gone, so TopoLVM cannot take it back"
                )
            due += [] if self._has_driver(entry, entry.driver) else [entry]
            act = partial(change_driver.undo_volume, self._client, entry)
            plan.steps.append(CommandStep(f"give back {_described(entry)}", act))
        plan.blockers += self._users(due)
        elsewhere = [x for x in self._volumes.values() if self._node not in (None, x.spec.node)]
        for each in self._classes.values():
            if each.phase != "Adopted" or all(x.class_name != each.name for x in elsewhere):
                act = partial(change_driver.change_class, self._client, each, undo=True)
                plan.steps.append(CommandStep(f"give back StorageClass {each.name}", act))
        return plan

    async def _release_nodes(self, plan: CommandPlan, but: set[str]) -> None:
        """TopoLVM marks every node that it runs on, even one that has no volume."""
        for name, node in sorted(self._survey.nodes.items()):
            if self._node not in (None, name) or name in but or not topolvm.release_of(node):
                continue
            if await topolvm.running(self._client, name, self._survey.pods_on(name)):
                plan.notes.append(f"node {name} keeps TopoLVM's finalizer: stop TopoLVM there")
            else:
                text = f"take TopoLVM's finalizer and annotations off node {name}"
                plan.steps.append(
                    CommandStep(text, partial(change_driver.release_node, self._client, name))
                )

    def _here(self) -> list[VolumeEntry]:
        entries = sorted(self._volumes.values(), key=lambda entry: entry.name)
        return [entry for entry in entries if self._node in (None, entry.spec.node)]

    def _has_driver(self, entry: VolumeEntry, driver: str) -> bool:
        return change_driver.has_driver(self._survey.volumes.get(entry.name), driver)

    def _users(self, entries: list[VolumeEntry]) -> list[str]:
        found = (self._survey.in_use(x.spec.claim.key) for x in entries if x.spec.claim)
        return list(filter(None, found))

    def _new_entry(
        self, volume: PersistentVolume, pool: str | None, plan: CommandPlan
    ) -> VolumeEntry | None:
        assert volume.spec.csi
        name = volume.spec.csi.volume_handle
        if (theirs := self._theirs.get(name)) is None:
            plan.notes.append(f"PersistentVolume {volume.name} is left: it has no LogicalVolume")
            return None
        if self._node not in (None, theirs.node):
            return None
        if volume.terminating or volume.is_to_be_deleted or theirs.terminating:
            plan.notes.append(f"PersistentVolume {volume.name} is left: it is being deleted")
            return None
        unmanaged = self._survey.storage_of(theirs.node).status.unmanaged
        if (found := next((each for each in unmanaged if each.name == name), None)) is None:
            raise BadInput(f"the agent on node {theirs.node} reports no logical volume {name}")
        pools = self._survey.pools_for(theirs.node, found)
        device_classes = pool, theirs.spec.device_class
        names = topolvm.pool_names(device_classes, theirs.spec.lvcreate_option_class)
        chosen = next((each for each in names if each in pools), None)
        if chosen is None and len(pools) > 1:
            raise BadInput(f"{volume.name} suits DiskPools {' and '.join(pools)}: pass --pool")
        ref = volume.spec.claim_ref
        spec = DiskVolumeSpec(
            theirs.node,
            chosen or pools[0],
            found.volume_group,
            min(volume.capacity, found.size),
            claim=ClaimName(ref.namespace, ref.name, ref.uid) if ref else None,
            provisioned=True,
            adopt=Adoption(name, volume.spec.volume_mode),
        )
        driver, class_name = volume.spec.csi.driver, volume.spec.storage_class_name
        return VolumeEntry(volume.name, driver, class_name, theirs.name, spec)

    def _adopt_classes(
        self, plan: CommandPlan, adopted: dict[str, VolumeEntry], left: set[str], pool: str | None
    ) -> None:
        """A class goes with its last volume, and one that has none with the last of all."""
        entries = {name: each for name, each in self._classes.items() if each.phase != "Adopted"}
        for each in self._survey.classes.values():
            if each.provisioner not in TOPOLVM_DRIVERS or each.name in entries:
                continue
            used = {x.spec.pool for x in adopted.values() if x.class_name == each.name}
            try:
                if each.name in left or (left and not used):
                    raise BadInput(f"StorageClass {each.name} stays: TopoLVM still has volumes")
                ours = topolvm.adopted_class(each, self._pool_for(each, used, pool))
                entries[each.name] = ClassEntry(each.name, topolvm.manifest_of(each), ours)
            except BadInput as error:
                plan.notes.append(str(error))
        for entry in entries.values():
            text = f"make StorageClass {entry.name} again, for {DRIVER}"
            plan.steps.append(
                CommandStep(
                    text, partial(change_driver.change_class, self._client, entry, undo=False)
                )
            )

    def _pool_for(self, theirs: StorageClass, used: set[str], pool: str | None) -> str:
        device_class = theirs.parameters.get(f"{theirs.provisioner}/device-class")
        options = theirs.parameters.get(f"{theirs.provisioner}/lvcreate-option-class", "")
        names = topolvm.pool_names((device_class, pool), options)
        for name in [*used, *names] if len(used) == 1 else names:
            if name in self._survey.capacity.pools:
                return name
        raise BadInput(f"StorageClass {theirs.name} stays: name its DiskPool with --pool")


def _driver_of(volume: PersistentVolume) -> str:
    return volume.spec.csi.driver if volume.spec.csi else ""

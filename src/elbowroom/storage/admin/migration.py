"""Plans the adoption of TopoLVM's PVs and StorageClasses, or its undoing."""

import contextlib

from elbowroom.api.diskpool import DRIVER, TOPOLVM_DRIVERS
from elbowroom.api.diskvolume import Adoption, ClaimName, DiskVolumeSpec
from elbowroom.cluster import wording
from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.storage import PersistentVolume, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.storage import pv_replacement
from elbowroom.storage.admin import change_driver, journal, topolvm
from elbowroom.storage.admin.journal import ClassEntry, VolumeEntry
from elbowroom.storage.admin.plan import CommandPlan
from elbowroom.storage.admin.storage_state import StorageState
from elbowroom.storage.admin.topolvm import TopolvmLogicalVolume


def _describe(entry: VolumeEntry) -> str:
    spec = entry.spec
    assert spec.adopt
    owner = f" of claim {spec.claim.key}" if spec.claim else ""
    place = f"{spec.volume_group}/{spec.adopt.logical_volume} on node {spec.node}"
    return f"{entry.name}{owner} ({wording.size(spec.size)}, {place})"


class Migration:
    def __init__(self, client: Client, state: StorageState, node: str | None) -> None:
        self._client = client
        self._state = state
        self._node = node
        self._pv_entries: dict[str, VolumeEntry] = {}
        self._class_entries: dict[str, ClassEntry] = {}
        # TopoLVM's LogicalVolumes, by the name of the LV.
        self._topolvm_lvs: dict[str, TopolvmLogicalVolume] = {}

    async def load(self) -> None:
        if self._node and self._node not in self._state.nodes:
            raise BadInput(f"node {self._node} does not exist")
        for entry in await journal.read(self._client):
            if isinstance(entry, VolumeEntry):
                self._pv_entries[entry.name] = entry
            else:
                self._class_entries[entry.name] = entry
        for driver in TOPOLVM_DRIVERS:
            with contextlib.suppress(errors.NotFound):
                found = await self._client.list(Query(topolvm.logical_volumes(driver)))
                theirs = found.complete()
                self._topolvm_lvs |= {x.status.volume_id: x for x in theirs if x.status.volume_id}

    async def plan_adoption(self, pool: str | None) -> CommandPlan:
        plan = CommandPlan("take these over from TopoLVM, without copying data")
        state = self._state
        if pool and pool not in state.capacity.pools:
            raise BadInput(f"--pool: there is no DiskPool {pool}")
        entries = {x.name: x for x in self._selected_entries() if x.phase != "Adopted"}
        theirs = [x for x in state.volumes.values() if _driver_of(x) in TOPOLVM_DRIVERS]
        for pv in (each for each in theirs if each.name not in entries):
            try:
                if entry := self._new_entry(pv, pool, plan):
                    entries[entry.name] = entry
            except BadInput as error:
                plan.blockers.append(str(error))
        pending = [x for x in entries.values() if not self._has_driver(x, DRIVER)]
        for node in sorted({entry.spec.node for entry in pending}):
            running = await topolvm.running(self._client, node, state.pods_on(node))
            plan.blockers += filter(None, [running])
        plan.blockers += self._in_use_blockers(pending)
        for entry in entries.values():
            verb = "finish adopting" if entry.name in self._pv_entries else "adopt"
            text = f"{verb} {_describe(entry)}"
            plan.add(text, change_driver.adopt_volume, self._client, entry)
        await self._clean_up_nodes(plan, skip={entry.spec.node for entry in pending})
        left = {x.spec.storage_class_name for x in theirs if x.name not in entries}
        self._adopt_classes(plan, self._pv_entries | entries, left, pool)
        for each in self._topolvm_lvs.values():
            known = each.name in state.volumes or each.name in entries
            parked = each.node != each.spec.node_name
            if not (known or parked) and self._node in (None, each.node):
                plan.notes.append(f"LogicalVolume {each.name} is left: it is a snapshot, or unused")
        return plan

    def plan_undo(self) -> CommandPlan:
        plan, pending = CommandPlan("give these back to TopoLVM, with their data"), []
        for entry in self._selected_entries():
            assert entry.spec.adopt
            pv = self._state.volumes.get(entry.name)
            volume = self._state.disk_volumes.get(entry.name)
            if reason := change_driver.why_not_undone(entry, pv, volume):
                plan.notes.append(reason)
                continue
            if entry.phase == "Adopted" and (pv is None or pv.is_to_be_deleted):
                text = f"forget {entry.name}, which has been deleted"
                plan.add(text, journal.drop, self._client, entry)
                continue
            if entry.spec.adopt.logical_volume not in self._topolvm_lvs:
                plan.blockers.append(
                    f"LogicalVolume {entry.their_record} is gone, so TopoLVM cannot take it back"
                )
            pending += [] if self._has_driver(entry, entry.driver) else [entry]
            text = f"give back {_describe(entry)}"
            plan.add(text, change_driver.undo_volume, self._client, entry)
        plan.blockers += self._in_use_blockers(pending)
        elsewhere = [x for x in self._pv_entries.values() if self._node not in (None, x.spec.node)]
        for each in self._class_entries.values():
            if each.phase != "Adopted" or all(x.class_name != each.name for x in elsewhere):
                text = f"give back StorageClass {each.name}"
                plan.add(text, change_driver.change_class, self._client, each, undo=True)
        return plan

    async def _clean_up_nodes(self, plan: CommandPlan, skip: set[str]) -> None:
        """Plan to take TopoLVM's finalizer off the nodes. It marks even those without a volume."""
        for name, node in sorted(self._state.nodes.items()):
            selected = self._node in (None, name) and name not in skip
            if not (selected and topolvm.node_cleanup_patch(node)):
                continue
            if await topolvm.running(self._client, name, self._state.pods_on(name)):
                plan.notes.append(f"node {name} keeps TopoLVM's finalizer: stop TopoLVM there")
            else:
                text = f"take TopoLVM's finalizer and annotations off node {name}"
                plan.add(text, change_driver.clean_up_node, self._client, name)

    def _selected_entries(self) -> list[VolumeEntry]:
        entries = sorted(self._pv_entries.values(), key=lambda entry: entry.name)
        return [entry for entry in entries if self._node in (None, entry.spec.node)]

    def _has_driver(self, entry: VolumeEntry, driver: str) -> bool:
        return change_driver.has_driver(self._state.volumes.get(entry.name), driver)

    def _in_use_blockers(self, entries: list[VolumeEntry]) -> list[str]:
        found = (self._state.in_use(x.spec.claim.key) for x in entries if x.spec.claim)
        return list(filter(None, found))

    def _new_entry(
        self, pv: PersistentVolume, pool: str | None, plan: CommandPlan
    ) -> VolumeEntry | None:
        assert pv.spec.csi
        name = pv.spec.csi.volume_handle
        if (theirs := self._topolvm_lvs.get(name)) is None:
            plan.notes.append(f"PersistentVolume {pv.name} is left: it has no LogicalVolume")
            return None
        if self._node not in (None, theirs.node):
            return None
        if pv.terminating or pv.is_to_be_deleted or theirs.terminating:
            plan.notes.append(f"PersistentVolume {pv.name} is left: it is being deleted")
            return None
        unmanaged = self._state.storage_of(theirs.node).status.unmanaged
        if (found := next((each for each in unmanaged if each.name == name), None)) is None:
            raise BadInput(f"the agent on node {theirs.node} reports no logical volume {name}")
        pools = self._state.pools_for(theirs.node, found)
        device_classes = pool, theirs.spec.device_class
        names = topolvm.pool_names(device_classes, theirs.spec.lvcreate_option_class)
        chosen = next((each for each in names if each in pools), None)
        if chosen is None and len(pools) > 1:
            raise BadInput(f"{pv.name} suits DiskPools {' and '.join(pools)}: pass --pool")
        ref = pv.spec.claim_ref
        spec = DiskVolumeSpec(
            theirs.node,
            chosen or pools[0],
            found.volume_group,
            min(pv.capacity, found.size),
            claim=ClaimName(ref.namespace, ref.name, ref.uid) if ref else None,
            provisioned=True,
            adopt=Adoption(name, pv.spec.volume_mode),
        )
        driver, class_name = pv.spec.csi.driver, pv.spec.storage_class_name
        return VolumeEntry(pv.name, driver, class_name, theirs.name, spec)

    def _adopt_classes(
        self, plan: CommandPlan, adopted: dict[str, VolumeEntry], left: set[str], pool: str | None
    ) -> None:
        """Plan to adopt each StorageClass with its last PV, or with the last of all if unused."""
        entries = {name: x for name, x in self._class_entries.items() if x.phase != "Adopted"}
        for each in self._state.classes.values():
            if each.provisioner not in TOPOLVM_DRIVERS or each.name in entries:
                continue
            used = {x.spec.pool for x in adopted.values() if x.class_name == each.name}
            try:
                if each.name in left or (left and not used):
                    raise BadInput(f"StorageClass {each.name} stays: TopoLVM still has volumes")
                ours = topolvm.adopted_class(each, self._pool_for(each, used, pool))
                entries[each.name] = ClassEntry(each.name, pv_replacement.manifest_of(each), ours)
            except BadInput as error:
                plan.notes.append(str(error))
        for entry in entries.values():
            text = f"make StorageClass {entry.name} again, for {DRIVER}"
            plan.add(text, change_driver.change_class, self._client, entry, undo=False)

    def _pool_for(self, theirs: StorageClass, used: set[str], pool: str | None) -> str:
        device_class = theirs.parameters.get(f"{theirs.provisioner}/device-class")
        options = theirs.parameters.get(f"{theirs.provisioner}/lvcreate-option-class", "")
        names = topolvm.pool_names((device_class, pool), options)
        for name in [*used, *names] if len(used) == 1 else names:
            if name in self._state.capacity.pools:
                return name
        raise BadInput(f"StorageClass {theirs.name} stays: name its DiskPool with --pool")


def _driver_of(pv: PersistentVolume) -> str:
    return pv.spec.csi.driver if pv.spec.csi else ""

"""Reads the pools of the CNI that assigns pod addresses itself."""

from typing import Any

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import cni, services
from elbowroom.ipam.model.calico import kinds as calico
from elbowroom.ipam.model.calico.pools import CalicoPools
from elbowroom.ipam.model.cilium import kinds as cilium
from elbowroom.ipam.model.cilium.pools import CiliumPools
from elbowroom.ipam.model.pod_ipam.cni_pools import CniPools
from elbowroom.ipam.model.pod_ipam.pool import UnknownPools
from elbowroom.kube.resource import Query

_OF_POOLS = (*calico.V1.for_counting, *calico.V3.for_counting, *cilium.QUERIES)
QUERIES: tuple[Query[Any], ...] = tuple(dict.fromkeys((*cni.QUERIES, *_OF_POOLS)))
# What changes when someone adds addresses.
POOLS: tuple[Query[Any], ...] = (calico.V1.pools, calico.V3.pools, cilium.POOLS, cilium.CONFIG)
DOCTOR_QUERIES = tuple(x for group in calico.GROUPS for x in (group.owners, group.affinities))
# If one of these cannot be read, only an answer that needs it says so.
ONLY_WHERE_NEEDED = frozenset((*_OF_POOLS, *DOCTOR_QUERIES, *services.USE_QUERIES)) - set(
    cni.QUERIES
)


def lacking_in_file(snapshot: Snapshot) -> str | None:
    """Say what a file needs beside the objects of Calico or Cilium that it has."""
    if snapshot.live or snapshot.recorded:
        return None
    if unread := next(filter(None, map(snapshot.unknown.get, _OF_POOLS)), None):
        return unread
    if snapshot[cilium.NODES] and not snapshot[cilium.CONFIG]:
        return "the file has CiliumNodes, and no ConfigMap cilium-config in a trusted namespace"
    if calico.pools_of(snapshot) and all(snapshot.why_unknown(x.blocks) for x in calico.GROUPS):
        return "the file has IPPools, and no IPAMBlocks, which `kubectl get ipamblocks` lists"
    return None


def cni_pools(snapshot: Snapshot, ipam: cni.CniIpam) -> CniPools | str:
    """Return the pools, or say why they cannot be counted."""
    unknown = f"{ipam.name} gives pods their addresses, and ignores node blocks"
    if ipam.id is None:
        return unknown
    try:
        if rival := next((x for x in cni.own_ipams(snapshot) if x.id != ipam.id), None):
            raise UnknownPools(f"{rival.name} is installed too")
        if ipam.id == "calico":
            return CalicoPools(snapshot, cni.calico_plugin(snapshot))
        config, *others = snapshot[cilium.CONFIG]
        if others:
            raise UnknownPools(f"ConfigMap {others[0].key} configures Cilium too")
        return CiliumPools(snapshot, config)
    except UnknownPools as error:
        return f"{unknown}; its pools are unknown: {error}"

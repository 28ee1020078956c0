"""Checks that the management server can log in to the nodes, as most CKS calls must.

It connects to the cluster's public address like any other client, and no call tells a plain user
from where.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from ipaddress import ip_network

from elbowroom.cloudstack.cks.journal import Sources
from elbowroom.cloudstack.cks.requests import CksRequest
from elbowroom.cloudstack.cks.view import CksState
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import ANYWHERE, AclItem, AclList
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError


class ManagementServerUnknown(ConditionError):
    reason = "ManagementServerUnknown"


async def with_access_list(cloud: CloudStackClient, view: CksState) -> CksState:
    if view.ip is None or view.has_firewall:
        return view
    acl = await cloud.by_id(AclList, view.network.aclid, listall=True)
    if acl is None or acl.is_global:
        return view
    return replace(view, acl=acl, acl_items=await cloud.all(AclItem, aclid=acl.id, listall=True))


def sources_for_call(
    view: CksState, request: CksRequest, sources: Sources, management: Sequence[str]
) -> Sources:
    """Return the CIDRs that must reach SSH while CKS runs the request."""
    if not view.has_firewall:
        _check_access_list(view, request, management)
        return sources
    if request.scales_up:
        # CKS opens the ports to everyone before it logs in.
        return sources

    def widened(cidrs: list[str]) -> list[str]:
        if not management and ANYWHERE not in cidrs:
            raise _unknown(request, f"SSH is open only to {wording.listed(cidrs)}")
        return sorted({*cidrs, *(each for each in management if not _within(each, cidrs))})

    # CKS also logs in to a node that it removes.
    external = {vm.id: sources.of(vm.id) for vm in view.external}
    external |= {vm.id: widened(external[vm.id]) for vm in request.moved if vm.id in external}
    return Sources(widened(sources.nodes), external)


def _check_access_list(view: CksState, request: CksRequest, management: Sequence[str]) -> None:
    """Refuse a call that the tier's access list would block. CKS opens port 22 only at creation."""
    if (acl := view.acl) is None:
        # default_allow admits everyone, and a plain user cannot read an administrator's list.
        return
    refused = [cidr for cidr in management or [ANYWHERE] if not _admits(view.acl_items, cidr)]
    if refused and not management:
        raise _unknown(request, f"access list {acl.name} does not open port 22 to everyone")
    if refused:
        raise ConditionError(
            f"{request.call.command} would fail: access list {acl.name} does not admit the"
            f" management server ({wording.listed(refused)}) to port 22. Add an item that does",
            "AccessDenied",
        )


def _admits(items: Sequence[AclItem], cidr: str) -> bool:
    for item in sorted((x for x in items if x.covers_ssh), key=lambda item: item.number):
        if item.action == "Allow" and _within(cidr, item.cidrs):
            return True
        if item.action == "Deny" and item.overlaps_any([cidr]):
            return False
    return False


def _within(cidr: str, others: Collection[str]) -> bool:
    inner = ip_network(cidr)
    outer = (ip_network(each, strict=False) for each in others)
    return any(inner[0] in each and inner[-1] in each for each in outer)


def _unknown(request: CksRequest, limit: str) -> ManagementServerUnknown:
    return ManagementServerUnknown(
        f"{request.call.command} fails unless CloudStack's management server can log in to the"
        f" nodes, and {limit}"
    )

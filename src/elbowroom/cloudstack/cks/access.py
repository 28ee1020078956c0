"""Makes sure that the management server can log in to the nodes, as most CKS calls must.

It connects to the cluster's public address like any other client, and no call tells a plain user
from where.
"""

from collections.abc import Collection, Sequence
from ipaddress import ip_network

from elbowroom.cloudstack.cks.journal import Sources
from elbowroom.cloudstack.cks.requests import CksRequest
from elbowroom.cloudstack.cks.view import CksState
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import ANYWHERE, SSH_PORT, AclItem, AclList
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError


class ManagementServerUnknown(ConditionError):
    reason = "ManagementServerUnknown"


async def sources_for_call(
    cloud: CloudStackClient,
    view: CksState,
    request: CksRequest,
    sources: Sources,
    management: Sequence[str],
) -> Sources:
    """Who must be admitted to SSH while CKS runs the request."""
    if not view.has_firewall:
        await _check_access_list(cloud, view, request, management)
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


async def _check_access_list(
    cloud: CloudStackClient, view: CksState, request: CksRequest, management: Sequence[str]
) -> None:
    """CKS opens port 22 in a tier's access list once, when it creates the cluster."""
    acl = await cloud.by_id(AclList, view.network.aclid, listall=True)
    if acl is None or acl.is_global:
        # default_allow admits everyone, and a plain user cannot read an administrator's list.
        return
    items = await cloud.all(AclItem, aclid=acl.id, listall=True)
    refused = [cidr for cidr in management or [ANYWHERE] if not _admits(items, cidr)]
    if refused and not management:
        raise _unknown(request, f"access list {acl.name} does not open port 22 to everyone")
    if refused:
        raise ConditionError(
            f"{request.call.command} would fail: access list {acl.name} does not admit the"
            f" management server ({wording.listed(refused)}) to port 22. Add an item that does",
            "AccessDenied",
        )


def _admits(items: Sequence[AclItem], cidr: str) -> bool:
    wanted = ip_network(cidr)
    for item in sorted(items, key=lambda item: item.number):
        if item.traffictype == "Ingress" and item.tcp and SSH_PORT in (item.ports or [SSH_PORT]):
            if item.action == "Allow" and _within(cidr, item.cidrs):
                return True
            networks = (ip_network(each, strict=False) for each in item.cidrs)
            if item.action == "Deny" and any(wanted.overlaps(each) for each in networks):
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

"""Finds CloudStack objects by the name or id that a user gave."""

from typing import TypeVar

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.client import CloudStackClient, Parameters
from elbowroom.cloudstack.objects import Entity, Network, Project, PublicIp, Template
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError

E = TypeVar("E", bound=Entity)


async def find(
    cloud: CloudStackClient, kind: type[E], text: str, field: str, **filters: object
) -> E:
    """Find an object by its name or id. `field` says where the user wrote the text."""
    # Not by the server's name filter, so that an error can list the names that exist.
    known = await cloud.all(kind, **filters)
    return await _choose(cloud, kind, known, text, field, filters)


async def template(cloud: CloudStackClient, zone_id: str, text: str, field: str) -> Template:
    """Find a template that is public, the account's own, or shared with the account."""
    filters = {"zoneid": zone_id, "templatefilter": "executable"}
    shared = await cloud.all(Template, zoneid=zone_id, templatefilter="sharedexecutable")
    known = {each.id: each for each in (*await cloud.all(Template, **filters), *shared)}
    return await _choose(cloud, Template, list(known.values()), text, field, filters)


async def _choose(
    cloud: CloudStackClient,
    kind: type[E],
    known: list[E],
    text: str,
    field: str,
    filters: Parameters,
) -> E:
    matches = [x for x in known if x.id == text] or [x for x in known if x.name == text]
    if len(matches) == 1:
        return matches[0]
    if matches:
        ids = wording.listed([each.id for each in matches])
        raise ConditionError(f"{field}: several are named {text!r}: give one of {ids}", "Ambiguous")
    detail = ""
    try:
        for found in await cloud.all(kind, id=text, **filters):
            return found
    except errors.BadParameter as error:
        # It would not help to say that the name is not a valid id.
        if "Invalid parameter id value=" not in error.text:
            detail = f"; CloudStack says: {error.text}"
    names = wording.listed(sorted({each.name for each in known})) or "none"
    raise ConditionError(f"{field}: {text!r} is not found (there are: {names}){detail}", "NotFound")


async def in_project(cloud: CloudStackClient, text: str, field: str) -> CloudStackClient:
    if not text:
        return cloud
    return cloud.in_project((await find(cloud, Project, text, field, listall=True)).id)


async def public_ip(cloud: CloudStackClient, network: Network, text: str, field: str) -> PublicIp:
    """Find a public IP that can forward ports to the network, by its address or id.

    With no text it is an isolated network's source NAT address. A VPC tier has no default.
    """
    where = {"vpcid": network.vpcid} if network.vpcid else {"associatednetworkid": network.id}
    known = await cloud.all(PublicIp, listall=True, **where)
    if network.vpcid and not text:
        usable = wording.listed([x.ipaddress for x in known if not _unusable(x, network)])
        remedy = f"give one of {usable}" if usable else "acquire one for its VPC, and give that"
        message = f"{field}: tier {network.name} needs a public address of its own: {remedy}"
        raise ConditionError(message, "NoPublicIP")
    for each in known:
        if text in (each.id, each.ipaddress) if text else each.issourcenat:
            if problem := _unusable(each, network):
                raise ConditionError(f"{field}: {each.ipaddress} {problem}", problem.reason)
            return each
    wanted = f"public address {text!r}" if text else "source NAT address"
    names = wording.listed([each.ipaddress for each in known]) or "none"
    message = f"{field}: network {network.name} has no {wanted} (it has: {names})"
    raise ConditionError(message, "NotFound")


def _unusable(ip: PublicIp, network: Network) -> ConditionError | None:
    if ip.isstaticnat:
        return ConditionError("is a static NAT address, and takes no ports", "StaticNat")
    if network.vpcid and ip.issourcenat:
        # CloudStack refuses a forwarding rule on it, or takes the rule and clears this flag.
        message = "is the source NAT address of the VPC: acquire another address for the tier"
        return ConditionError(message, "SourceNat")
    if ip.issourcenat and not network.networkofferingconservemode:
        message = (
            f"is the source NAT address, and the offering of network {network.name} has conserve"
            " mode off, so it takes no ports: acquire another address, and give that"
        )
        return ConditionError(message, "SourceNat")
    if ip.associatednetworkid not in ("", network.id):
        message = f"serves another tier: acquire another address for tier {network.name}"
        return ConditionError(message, "OtherTier")
    return None

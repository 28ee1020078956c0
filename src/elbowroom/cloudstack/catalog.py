"""Finds things by the name or id that a user gave."""

from typing import TypeVar

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.client import Cloud, Parameters
from elbowroom.cloudstack.objects import Entity, Network, Project, PublicIp, Template
from elbowroom.cluster import wording

E = TypeVar("E", bound=Entity)


async def find(cloud: Cloud, kind: type[E], text: str, field: str, **filters: object) -> E:
    """`field` says where the user wrote the text."""
    # Not by the server's name filter, so that an error can list the names that exist.
    known = await cloud.all(kind, **filters)
    return await _choose(cloud, kind, known, text, field, filters)


async def template(cloud: Cloud, zone_id: str, text: str, field: str) -> Template:
    """A public template, the account's own, or one that another account has shared with it."""
    filters = {"zoneid": zone_id, "templatefilter": "executable"}
    shared = await cloud.all(Template, zoneid=zone_id, templatefilter="sharedexecutable")
    known = {each.id: each for each in (*await cloud.all(Template, **filters), *shared)}
    return await _choose(cloud, Template, list(known.values()), text, field, filters)


async def _choose(
    cloud: Cloud, kind: type[E], known: list[E], text: str, field: str, filters: Parameters
) -> E:
    matches = [each for each in known if each.id == text] or [
        each for each in known if each.name == text
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        ids = wording.listed([each.id for each in matches])
        raise errors.Problem(f"{field}: several are named {text!r}: give one of {ids}", "Ambiguous")
    said = ""
    try:
        for found in await cloud.all(kind, id=text, **filters):
            return found
    except errors.BadParameter as error:
        # That the text is no id either would add nothing.
        if "Invalid parameter id value=" not in error.text:
            said = f"; CloudStack says: {error.text}"
    names = wording.listed(sorted({each.name for each in known})) or "none"
    raise errors.Problem(f"{field}: {text!r} is not found (there are: {names}){said}", "NotFound")


async def in_project(cloud: Cloud, text: str, field: str) -> Cloud:
    if not text:
        return cloud
    return cloud.in_project((await find(cloud, Project, text, field, listall=True)).id)


async def public_ip(cloud: Cloud, network: Network, text: str, field: str) -> PublicIp:
    """An address that can forward ports to the network, by address or id.

    With no text it is an isolated network's source NAT address. A VPC tier has no default.
    """
    where = {"vpcid": network.vpcid} if network.vpcid else {"associatednetworkid": network.id}
    known = await cloud.all(PublicIp, listall=True, **where)
    if network.vpcid and not text:
        usable = wording.listed([x.ipaddress for x in known if not _unusable(x, network)])
        remedy = f"give one of {usable}" if usable else "acquire one for its VPC, and give that"
        message = f"{field}: tier {network.name} needs a public address of its own: {remedy}"
        raise errors.Problem(message, "NoPublicIP")
    for each in known:
        if text in (each.id, each.ipaddress) if text else each.issourcenat:
            if problem := _unusable(each, network):
                raise errors.Problem(f"{field}: {each.ipaddress} {problem}", problem.reason)
            return each
    wanted = f"public address {text!r}" if text else "source NAT address"
    names = wording.listed([each.ipaddress for each in known]) or "none"
    message = f"{field}: network {network.name} has no {wanted} (it has: {names})"
    raise errors.Problem(message, "NotFound")


def _unusable(ip: PublicIp, network: Network) -> errors.Problem | None:
    if ip.isstaticnat:
        return errors.Problem("is a static NAT address, and takes no ports", "StaticNat")
    if network.vpcid and ip.issourcenat:
        # CloudStack refuses a forwarding rule on it, or takes the rule and clears this flag.
        message = "is the source NAT address of the VPC: acquire another address for the tier"
        return errors.Problem(message, "SourceNat")
    if ip.issourcenat and not network.networkofferingconservemode:
        message = (
            f"is the source NAT address, and the offering of network {network.name} has conserve"
            " mode off, so it takes no ports: acquire another address, and give that"
        )
        return errors.Problem(message, "SourceNat")
    if ip.associatednetworkid not in ("", network.id):
        message = f"serves another tier: acquire another address for tier {network.name}"
        return errors.Problem(message, "OtherTier")
    return None

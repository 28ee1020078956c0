"""CloudStack writes as values, so that a planner can return them and a dry run can print them."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Self

import msgspec

from elbowroom.cloudstack import errors, objects
from elbowroom.cloudstack.client import Accepted, CloudStackClient, Parameters, form_fields

_BRIEF_PARAMETERS = (
    "resourcetype",
    "startport",
    "endport",
    "publicport",
    "cidrlist",
    "size",
    "nodeids",
)


class Change(msgspec.Struct, omit_defaults=True):
    @property
    def call(self) -> tuple[str, Parameters]:
        raise NotImplementedError

    async def find_effect(self, cloud: CloudStackClient) -> Accepted | None:
        """Look for the effect of this change, after its reply was lost."""
        raise NotImplementedError

    async def apply(self, cloud: CloudStackClient) -> str:
        return await cloud.write(*self.call, lambda: self.find_effect(cloud))

    @property
    def brief(self) -> str:
        """The call without its ids and tags, for a progress line."""
        command, parameters = self.call
        shown = {name: parameters[name] for name in _BRIEF_PARAMETERS if name in parameters}
        return " ".join([command, *map("=".join, form_fields(shown).items())])

    def __str__(self) -> str:
        command, parameters = self.call
        return shlex.join([command, *map("=".join, form_fields(parameters).items())])


class AddTags(Change):
    kind: type[objects.Entity]
    type: str
    id: str
    tags: Mapping[str, str]

    @property
    def call(self) -> tuple[str, Parameters]:
        tags = [{"key": key, "value": value} for key, value in self.tags.items()]
        return "createTags", {"resourcetype": self.type, "resourceids": self.id, "tags": tags}

    async def find_effect(self, cloud: CloudStackClient) -> Accepted | None:
        found = await cloud.by_id(self.kind, self.id, listall=True)
        return Accepted() if found and self.tags.items() <= found.tags.items() else None


class DropTags(Change):
    kind: type[objects.Entity]
    type: str
    id: str
    keys: Sequence[str]

    @property
    def call(self) -> tuple[str, Parameters]:
        # With no keys CloudStack would delete every tag of the resource.
        assert self.keys
        tags = [{"key": key} for key in self.keys]
        return "deleteTags", {"resourcetype": self.type, "resourceids": self.id, "tags": tags}

    async def find_effect(self, cloud: CloudStackClient) -> Accepted | None:
        found = await cloud.by_id(self.kind, self.id, listall=True)
        return None if found and found.tags.keys() & self.keys else Accepted()


class Delete(Change):
    rule: objects.Rule

    @property
    def call(self) -> tuple[str, Parameters]:
        return self.rule.DELETE, {"id": self.rule.id}

    @property
    def brief(self) -> str:
        return f"{self.rule.DELETE} port={objects.format_ports(self.rule.ports)}"

    async def find_effect(self, cloud: CloudStackClient) -> Accepted | None:
        found = await cloud.by_id(type(self.rule), self.rule.id, listall=True)
        return None if found else Accepted()

    async def apply(self, cloud: CloudStackClient) -> str:
        try:
            return await super().apply(cloud)
        except errors.CloudError:
            if await self.find_effect(cloud):
                return ""
            raise


class Create(Change, kw_only=True):
    """Creates a rule on a public address. CloudStack takes tags only once the rule exists."""

    ip_id: str
    protocol: str = "tcp"
    tags: dict[str, str] = {}

    @property
    def kind(self) -> type[objects.Rule]:
        raise NotImplementedError

    def matches(self, rule: objects.Rule) -> bool:
        """Whether the rule is just what this change makes, tags apart."""
        raise NotImplementedError

    async def find_effect(self, cloud: CloudStackClient) -> Accepted | None:
        rules = await cloud.all(self.kind, ipaddressid=self.ip_id, listall=True)
        return next((Accepted(rule.id) for rule in rules if self.matches(rule)), None)

    async def apply(self, cloud: CloudStackClient) -> str:
        id = await super().apply(cloud)
        if self.tags:
            await AddTags(self.kind, self.kind.TAG_TYPE, id, self.tags).apply(cloud)
        return id

    def _is_live_on_address(self, rule: objects.Rule) -> bool:
        same = (rule.ipaddressid, rule.protocol.lower()) == (self.ip_id, self.protocol)
        return same and not rule.revoked


class CreateFirewall(Create, kw_only=True, tag="CreateFirewall"):
    first: int | None
    last: int | None
    cidrs: list[str]

    @classmethod
    def of(cls, ip_id: str, ports: range, cidrs: Sequence[str], tags: Mapping[str, str]) -> Self:
        return cls(ip_id=ip_id, first=ports[0], last=ports[-1], cidrs=list(cidrs), tags=dict(tags))

    @classmethod
    def like(cls, rule: objects.Firewall) -> Self:
        return cls(
            ip_id=rule.ipaddressid,
            protocol=rule.protocol.lower(),
            tags=rule.tags,
            first=rule.startport,
            last=rule.endport,
            cidrs=sorted(rule.cidrs),
        )

    @property
    def kind(self) -> type[objects.Rule]:
        return objects.Firewall

    @property
    def call(self) -> tuple[str, Parameters]:
        # With no CIDR CloudStack would open the ports to everyone.
        assert self.cidrs
        return "createFirewallRule", {
            "ipaddressid": self.ip_id,
            "protocol": self.protocol,
            "startport": self.first,
            "endport": self.last,
            "cidrlist": self.cidrs,
        }

    def matches(self, rule: objects.Rule) -> bool:
        if not isinstance(rule, objects.Firewall) or not self._is_live_on_address(rule):
            return False
        same_ports = (rule.startport, rule.endport) == (self.first, self.last)
        return same_ports and rule.cidrs == set(self.cidrs)


class CreateForward(Create, kw_only=True, tag="CreateForward"):
    network_id: str
    vm_id: str
    port: int
    last_port: int | None = None
    private_port: int = objects.SSH_PORT
    last_private_port: int | None = None
    guest_ip: str = ""
    cidrs: str = ""

    @classmethod
    def of(cls, ip_id: str, network_id: str, vm_id: str, port: int, tags: dict[str, str]) -> Self:
        return cls(ip_id=ip_id, network_id=network_id, vm_id=vm_id, port=port, tags=tags)

    @classmethod
    def like(cls, rule: objects.Forward) -> Self:
        return cls(
            ip_id=rule.ipaddressid,
            protocol=rule.protocol.lower(),
            tags=rule.tags,
            network_id=rule.networkid,
            vm_id=rule.virtualmachineid,
            port=rule.publicport,
            last_port=rule.publicendport,
            private_port=rule.privateport,
            last_private_port=rule.privateendport,
            guest_ip=rule.vmguestip,
            cidrs=",".join(sorted(rule.cidrs)) if rule.cidrlist else "",
        )

    @property
    def kind(self) -> type[objects.Rule]:
        return objects.Forward

    @property
    def call(self) -> tuple[str, Parameters]:
        return "createPortForwardingRule", {
            "ipaddressid": self.ip_id,
            "protocol": self.protocol,
            "publicport": self.port,
            "publicendport": self.last_port,
            "privateport": self.private_port,
            "privateendport": self.last_private_port,
            "virtualmachineid": self.vm_id,
            "vmguestip": self.guest_ip,
            "networkid": self.network_id,
            "cidrlist": self.cidrs,
            # The default adds a firewall rule for 0.0.0.0/0.
            "openfirewall": False,
        }

    def matches(self, rule: objects.Rule) -> bool:
        if not isinstance(rule, objects.Forward) or not self._is_live_on_address(rule):
            return False
        same_ports = (rule.publicport, rule.privateport) == (self.port, self.private_port)
        return same_ports and rule.virtualmachineid == self.vm_id


class AllowSsh(Change):
    """Adds an item to a VPC tier's access list. Its `reason` holds the owner tag."""

    acl_id: str
    cidr: str
    reason: str

    @property
    def call(self) -> tuple[str, Parameters]:
        return "createNetworkACL", {
            "aclid": self.acl_id,
            "action": "Allow",
            "traffictype": "Ingress",
            "protocol": "tcp",
            "startport": objects.SSH_PORT,
            "endport": objects.SSH_PORT,
            "cidrlist": self.cidr,
            "reason": self.reason,
        }

    async def find_effect(self, cloud: CloudStackClient) -> Accepted | None:
        items = await cloud.all(objects.AclItem, aclid=self.acl_id, listall=True)
        wanted = (self.reason, frozenset([self.cidr]))
        return next((Accepted(x.id) for x in items if (x.reason, x.cidrs) == wanted), None)


async def apply_all(cloud: CloudStackClient, changes: Sequence[Change]) -> None:
    for change in changes:
        await change.apply(cloud)

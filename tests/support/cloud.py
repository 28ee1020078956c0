"""A simulated CloudStack for a test, and checks that read its tables and not our model."""

import contextlib
import copy

from elbowroom.cloudstack.client import Accepted, ClientTimings, CloudStackClient
from elbowroom.cloudstack.errors import NoReply
from elbowroom.cloudstack.transport import Account
from elbowroom.kube.backoff import Backoff
from elbowroom.sandbox.cloud import network, seed, server
from elbowroom.sandbox.cloud.simulator import Dropped, Fault, Simulator
from elbowroom.sandbox.processes import free_port

KEY, SECRET = "the-api-key-of-a-test", "the-secret-key-of-a-test"
AT_ONCE = ClientTimings(Backoff(0, 0), Backoff(0, 0))
ADDRESS = "203.0.113.7"
ANYWHERE, OFFICE, HOME = "0.0.0.0/0", "198.51.100.0/24", "192.0.2.0/24"
RULES = ("firewallrule", "portforwardingrule", "networkacl")


class Killed(BaseException):
    """Stands for kill -9: no handler of the product catches it."""


class CloudBench:
    def __init__(self, furnish=seed.zone, **settings):
        self.simulator = Simulator(KEY, SECRET)
        self.state = self.simulator.state
        furnish(self.state)
        self.set(**settings)
        # Counts down the moments before and after each call.
        self.kill_in = None
        self.cloud = CloudStackClient(
            Account("http://127.0.0.1/", KEY, SECRET), self.send, timings=AT_ONCE
        )

    async def send(self, form):
        self._perhaps_die()
        try:
            reply = self.simulator.handle(form)
        except Dropped:
            raise NoReply("no reply") from None
        self._perhaps_die()
        return reply

    def _perhaps_die(self):
        if self.kill_in is not None:
            self.kill_in -= 1
            if self.kill_in < 0:
                self.kill_in = None
                raise Killed

    @contextlib.asynccontextmanager
    async def served(self, tls=None):
        async with server.serving(self.simulator, free_port(), tls) as self.url:
            self.env = {
                "CLOUDSTACK_ENDPOINT": self.url,
                "CLOUDSTACK_KEY": KEY,
                "CLOUDSTACK_SECRET": SECRET,
            }
            yield self

    def set(self, **settings):
        for name, value in settings.items():
            assert hasattr(self.state.settings, name)
            setattr(self.state.settings, name, value)

    def fault(self, *fields, **more):
        self.simulator.faults.append(Fault(*fields, **more))
        return self.simulator.faults[-1]

    async def raw(self, command, **parameters):
        """A call with none of our care around it."""

        async def unknown():
            return Accepted()

        return await self.cloud.write(command, parameters, unknown)

    def ip(self, address=ADDRESS):
        [ip] = self.state.where("publicipaddress", ipaddress=address)
        return ip

    def vm(self, name):
        return self.state.named("virtualmachine", name)

    def vm_names(self, prefix=""):
        vms = [vm for vm in self.state.where("virtualmachine") if vm["state"] != "Destroyed"]
        return {vm["name"] for vm in vms if vm["name"].startswith(prefix)}

    def data_disks(self):
        return self.state.where("volume", type="DATADISK", state="Ready")

    def firewall(self, first, last=None, cidr=HOME, address=ADDRESS):
        ports = range(first, (last or first) + 1) if first else range(0)
        return network.add_firewall(self.state, self.ip(address), ports, [cidr])

    def forward(self, port, vm, private=22, address=ADDRESS):
        return network.store_forward(
            self.state, self.ip(address), vm, range(port, port + 1), private
        )

    def forwards(self, address=ADDRESS):
        rules = self.state.where("portforwardingrule", ipaddress=address)
        return sorted((int(rule["publicport"]), rule["virtualmachinename"]) for rule in rules)

    def firewalls(self, address=ADDRESS):
        rules = self.state.where("firewallrule", ipaddress=address)
        return sorted((x.get("startport", 0), x.get("endport", 0), x["cidrlist"]) for x in rules)

    def ssh_targets(self, source, address=ADDRESS):
        """The VM that SSH from this CIDR reaches on each port."""
        ip = self.ip(address)
        admitting = [
            rule
            for rule in self.state.where("firewallrule", ipaddressid=ip["id"])
            if {source, ANYWHERE} & set(rule["cidrlist"].split(","))
        ]
        reached = {}
        for rule in self.state.where("portforwardingrule", ipaddressid=ip["id"], privateport="22"):
            port = int(rule["publicport"])
            if "vpcid" in ip:
                tier = self.state.tables["network"][rule["networkid"]]
                items = self.state.where("networkacl", aclid=tier["aclid"], action="Allow")
                admitted = any(item["cidrlist"] in (source, ANYWHERE) for item in items)
            else:
                admitted = any(port in network.ports_of(each) for each in admitting)
            if admitted:
                reached[port] = "several" if port in reached else rule["virtualmachinename"]
        return reached

    def rules(self):
        return copy.deepcopy({id: x for kind in RULES for id, x in self.state.tables[kind].items()})

    def rule_shapes(self):
        """Without ids, for rules that were put back."""
        return [shape(rule) for rule in self.rules().values()]


def shape(rule):
    tags = sorted((tag["key"], tag["value"]) for tag in rule["tags"])
    return {key: value for key, value in rule.items() if key != "id"} | {"tags": tags}

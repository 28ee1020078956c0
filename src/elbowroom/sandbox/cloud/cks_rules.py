"""Simulates what CKS does to a cluster's firewall and port-forwarding rules, bugs included."""

from ipaddress import ip_address, ip_network

from elbowroom.sandbox.cloud.network import ANYWHERE, add_firewall, ports_of, store_forward
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Record

FIRST_PORT = 2222
API_PORT = 6443
_SSH_RULES_FAILED = "Failed to provision firewall rules for SSH access"


class UncaughtCksError(ApiRefusal):
    """A failure that CKS does not catch, and that leaves the cluster in Scaling."""


class ClusterRules:
    def __init__(self, state: CloudTables, cluster: Record) -> None:
        self._state = state
        self._cluster = cluster
        self.ip = state.tables["publicipaddress"].get(cluster["_ip"], {})
        self.has_firewall = bool(self.ip) and "vpcid" not in self.ip

    def vms(self, *roles: str) -> list[Record]:
        """Return the VMs with these roles, in the order in which they were added."""
        table = self._state.tables["virtualmachine"]
        return [table[id] for id, role in self._cluster["_map"].items() if role in roles]

    def provision_new_cluster(self) -> None:
        network = self._state.tables["network"][self._cluster["networkid"]]
        self.provision(self.vms("control", "worker"))
        api = range(API_PORT, API_PORT + 1)
        if self.has_firewall or network["networkofferingconservemode"]:
            self._state.add(
                "loadbalancerrule",
                name="api-lb",
                publicipid=self.ip["id"],
                networkid=network["id"],
                publicport=str(API_PORT),
                privateport=str(API_PORT),
                protocol="tcp",
            )
        else:
            store_forward(self._state, self.ip, self.vms("control")[0], api, API_PORT)
        if self.has_firewall:
            self.open(api)
        elif network["aclname"] != "default_allow":
            for port in (API_PORT, 22):
                self._allow_first(network, port)
        for port, vm in enumerate(self.vms("etcd"), self._state.settings.etcd_start_port):
            if self.has_firewall:
                self.open(range(port, port + 1))
            self.forward(port, vm)

    def revoke_for_deleted_cluster(self) -> None:
        """Remove the cluster's rules. The firewall rules of external nodes stay."""
        if not self.ip:
            return
        for rule in self._state.where("loadbalancerrule", publicipid=self.ip["id"], name="api-lb"):
            self._state.remove("loadbalancerrule", rule)
        if self.has_firewall:
            self.revoke_firewall(API_PORT)
            self._revoke_first_ssh_firewall()
            return
        for item in self._state.where("networkacl", _cluster=self._cluster["id"]):
            self._state.remove("networkacl", item)
        self._state.remove("publicipaddress", self.ip)

    def rebuild(self, *, shrinking: bool) -> None:
        """Remove and recreate the SSH rules after a scale. A failure is not rolled back."""
        if not self.ip:
            return
        patched = self._state.settings.cks_patched
        nodes = self.vms("control", "worker") + self.vms("external")
        if shrinking and not patched:
            nodes = self.vms("control", "worker", "external")
        last = FIRST_PORT + len(nodes) - 1
        if self.has_firewall:
            if patched:
                self._revoke_external()
            last = self._revoke_first_ssh_firewall() or last
        for rule in self._forwards():
            if FIRST_PORT <= int(rule["publicport"]) <= last:
                self._state.remove("portforwardingrule", rule)
        if self._state.fail_midway:
            raise ApiRefusal(530, "Failed to apply the rules on the virtual router")
        self.provision(nodes)

    def provision(self, nodes: list[Record]) -> None:
        if self.has_firewall:
            end = FIRST_PORT + len(self.vms("control", "worker"))
            try:
                self.open(range(FIRST_PORT, end))
            except ApiRefusal as error:
                raise ApiRefusal(530, f"{_SSH_RULES_FAILED}: {error.text}") from None
            for port in range(end, FIRST_PORT + len(nodes)):
                try:
                    self.open(range(port, port + 1))
                except ApiRefusal:
                    raise UncaughtCksError(530, _SSH_RULES_FAILED) from None
        for port, vm in enumerate(nodes, FIRST_PORT):
            self.forward(port, vm)

    def open(self, ports: range) -> None:
        add_firewall(self._state, self.ip, ports, [ANYWHERE])

    def forward(self, port: int, vm: Record) -> None:
        store_forward(self._state, self.ip, vm, range(port, port + 1), 22)

    def revoke_firewall(self, port: int) -> None:
        for rule in self._firewalls() if self.has_firewall else ():
            if ports_of(rule) == range(port, port + 1):
                self._state.remove("firewallrule", rule)
                return

    def revoke_all_of(self, vm: Record) -> None:
        for rule in self._state.where("portforwardingrule", virtualmachineid=vm["id"]):
            self.revoke_firewall(int(rule["publicport"]))
            self._state.remove("portforwardingrule", rule)

    def reaches_control_node(self) -> bool:
        return self.reaches(FIRST_PORT, self.vms("control")[0])

    def can_reset(self, vm: Record) -> bool:
        """Whether CKS can reset a node that it removes. It logs in only if there is an SSH port."""
        rules = self._state.where("portforwardingrule", virtualmachineid=vm["id"], privateport="22")
        ports = [port for rule in rules if (port := int(rule["publicport"])) >= FIRST_PORT]
        return not ports or self.reaches(ports[0], vm)

    def reaches(self, port: int, vm: Record) -> bool:
        """Whether the management server can log in to the VM at this public port."""
        if vm["state"] != "Running" or not self.ip:
            return bool(vm["state"] == "Running")
        where = {"ipaddressid": self.ip["id"], "publicport": str(port)}
        forwards = self._state.where("portforwardingrule", **where)
        if not forwards or forwards[0]["virtualmachineid"] != vm["id"]:
            return False
        if self.has_firewall:
            return any(self._matches_server(rule, port) for rule in self._firewalls())
        network = self._state.tables["network"][self._cluster["networkid"]]
        items = self._state.where("networkacl", aclid=network["aclid"], traffictype="Ingress")
        for item in sorted(items, key=lambda item: item["number"]):
            if item["protocol"] in ("tcp", "all") and self._matches_server(item, 22):
                return bool(item["action"] == "Allow")
        return bool(network["aclname"] == "default_allow")

    def _matches_server(self, rule: Record, port: int) -> bool:
        server = ip_address(self._state.settings.cks_management_address)
        sources = (ip_network(cidr, strict=False) for cidr in rule["cidrlist"].split(","))
        return port in (ports_of(rule) or [port]) and any(server in each for each in sources)

    def _allow_first(self, network: Record, port: int) -> None:
        for item in self._state.where("networkacl", aclid=network["aclid"]):
            item["number"] += 1
        self._state.add(
            "networkacl",
            aclid=network["aclid"],
            aclname=network["aclname"],
            number=1,
            protocol="tcp",
            action="Allow",
            traffictype="Ingress",
            cidrlist=f"{ANYWHERE},::/0",
            startport=str(port),
            endport=str(port),
            state="Active",
            tags=[],
            _cluster=self._cluster["id"],
        )

    def _revoke_external(self) -> None:
        external = {vm["id"] for vm in self.vms("external")}
        for rule in self._state.where("portforwardingrule", ipaddressid=self.ip["id"]):
            port = int(rule["publicport"])
            is_ssh = rule["privateport"] == "22" and rule["virtualmachineid"] in external
            if is_ssh and FIRST_PORT <= port < self._state.settings.etcd_start_port:
                self.revoke_firewall(port)
                self._state.remove("portforwardingrule", rule)

    def _revoke_first_ssh_firewall(self) -> int | None:
        """Remove the first firewall rule for SSH, and return its last port."""
        to_ssh = {ports_of(rule) for rule in self._forwards() if rule["privateport"] == "22"}
        for rule in self._firewalls():
            ports = ports_of(rule)
            if not ports:
                raise UncaughtCksError(530, "java.lang.NullPointerException")
            if ports.start == FIRST_PORT or ports in to_ssh:
                self._state.remove("firewallrule", rule)
                return ports[-1]
        if self._state.settings.cks_old:
            raise ApiRefusal(530, "Firewall rule for node SSH access can't be provisioned")
        return None

    def _firewalls(self) -> list[Record]:
        return self._state.where("firewallrule", ipaddressid=self.ip["id"], protocol="tcp")

    def _forwards(self) -> list[Record]:
        return self._state.where("portforwardingrule", networkid=self._cluster["networkid"])

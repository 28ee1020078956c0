"""Random histories of a group, with failures, lost replies and restarts at any call."""

import contextlib
import random

import pytest

from elbowroom.api.nodegroup import Rollout
from elbowroom.sandbox.cloud import compute
from elbowroom.sandbox.cloud.state import ApiRefusal
from tests.support.cks import ROLLS_BACK
from tests.support.cks_fleet import CksFleet
from tests.support.cloud import HOME, OFFICE
from tests.support.fleet import Fleet

EFFECTS = ["refuse", "lose-request", "lose-reply", "fail-job"]
COMMANDS = [
    "*",
    "queryAsyncJobResult",
    "deployVirtualMachine",
    "destroyVirtualMachine",
    "createTags",
    "createFirewallRule",
    "deleteFirewallRule",
    "createPortForwardingRule",
    "deletePortForwardingRule",
    "createNetworkACL",
]
CKS_COMMANDS = ["*", "scaleKubernetesCluster", "createTags", "deletePortForwardingRule"]
EXTERNAL = ["gpu-1", "gpu-10"]
THEIR_SOURCE = "100.64.0.0/24"


class History:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.fleet = fleet = Fleet(dice.choice(["isolated", "isolated", "vpc"]), dice.randint(0, 3))
        fleet.set(may_expunge=dice.random() < 0.3, may_expunge_volumes=dice.random() < 0.8)
        fleet.joins = lambda name: self.calm or dice.random() < 0.85
        for name in (*EXTERNAL, "db"):
            fleet.spare(name)
        self.calm = False
        self.foreign = {}
        # The port on which each surviving node has been reached.
        self.reached = {}
        fleet.simulator.observers.append(self.check)

    def check(self):
        """After every job that the cloud runs."""
        fleet = self.fleet
        members = fleet.group.status.members
        staying = {x.name for x in members if x.phase != "Destroying" and x.reason != "Unlisted"}
        ssh_targets = fleet.ssh_targets(OFFICE)
        self.reached = {name: port for name, port in self.reached.items() if name in staying}
        for name, port in self.reached.items():
            assert ssh_targets.get(port) == name, f"{name} lost port {port}"
        self.reached |= {name: port for port, name in ssh_targets.items() if name in staying}
        for id, (kind, rule) in self.foreign.items():
            assert fleet.state.tables[kind].get(id) == rule
        for name in fleet.volumes:
            assert fleet.vm(name)["state"] == "Running"
        assert not fleet.destroyed_undrained

    def happen(self):
        dice, fleet = self.dice, self.fleet
        joined = [x.name for x in fleet.group.status.members if x.phase == "Joined"]
        match dice.randrange(10):
            case 0 | 1 | 2:
                fleet.group.spec.replicas = dice.randint(0, 4)
            case 3:
                fleet.spec.external_nodes = dice.sample(EXTERNAL, dice.randint(0, 2))
            case 4:
                fleet.spec.ssh.source_cidrs = dice.choice([[OFFICE], [HOME, OFFICE]])
            case 5:
                self.someone_adds_a_rule(dice.randint(2222, 2228))
            case 6 if joined:
                name = dice.choice(joined)
                if dice.random() < 0.5:
                    fleet.alter(name, marked_for_deletion=True)
                elif name in fleet.vm_names():
                    fleet.volumes[name] = ["data"]
            case 7 if victims := sorted(set(joined) & fleet.vm_names() - fleet.volumes.keys()):
                vm = fleet.vm(dice.choice(victims))
                self.reached.pop(vm["name"], None)
                for volume in fleet.state.where("volume", virtualmachineid=vm["id"]):
                    fleet.state.remove("volume", volume)
                compute.expunge(fleet.state, vm)
            case 8:
                fleet.wait(1000)
            case 9:
                fleet.spec.template += "+"
                fleet.group.spec.rollout = Rollout(*dice.choice([(1, 0), (0, 1), (2, 2)]))

    def someone_adds_a_rule(self, port):
        fleet = self.fleet
        if self.dice.random() < 0.5:
            with contextlib.suppress(ApiRefusal):
                rule = fleet.firewall(port, port + self.dice.randrange(2), THEIR_SOURCE)
                self.foreign[rule["id"]] = "firewallrule", rule | {"tags": []}
        elif port not in dict(fleet.forwards()):
            rule = fleet.forward(port, fleet.vm("db"), private=5432)
            self.foreign[rule["id"]] = "portforwardingrule", rule | {"tags": []}

    async def run(self):
        dice, fleet = self.dice, self.fleet
        for _ in range(6):
            self.happen()
            if dice.random() < 0.6:
                fleet.fault(dice.choice(COMMANDS), dice.choice(EFFECTS), dice.choice([1, 1, 5]))
            if dice.random() < 0.4:
                fleet.kill_in = dice.randrange(60)
            for _ in range(dice.randint(1, 3)):
                await fleet.reconcile_once(starts=lambda: dice.random() < 0.8)
        self.calm, fleet.kill_in = True, None
        fleet.simulator.faults.clear()
        fleet.volumes.clear()
        for _ in range(4):
            await fleet.settle()
            if fleet.ready.status == "True":
                break
            fleet.wait(1000)
        self.check()
        self.check_the_end()

    def check_the_end(self):
        fleet = self.fleet
        assert fleet.ready.status == "True", fleet.ready
        alive = [vm for vm in fleet.state.where("virtualmachine") if vm["state"] != "Destroyed"]
        own = {vm["name"] for vm in alive} - {*EXTERNAL, "db"}
        assert len(own) == fleet.group.spec.replicas == len(alive) - 3
        assert own == fleet.nodes.keys()
        assert fleet.group.status.updated_replicas == len(own)
        assert not any(node.cordoned_by_us for node in fleet.nodes.values())
        assert len(fleet.data_disks()) == len(own)
        served = {*own, *fleet.spec.external_nodes}
        sources = fleet.spec.ssh.source_cidrs
        for source in sources:
            assert sorted(fleet.ssh_targets(source).values()) == sorted(served)
        admitting = len(sources) * (1 if "vpcid" in fleet.network else len(served))
        assert len(fleet.rules().keys() - self.foreign.keys()) == len(served) + admitting
        assert all(
            fleet.vm(name)["_boots"] == 1 and not fleet.vm(name)["tags"] for name in EXTERNAL
        )


class CksHistory:
    """Also drops plans, as a Conflict on the status does."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        kind, workers = dice.choice(["isolated", "isolated", "vpc"]), dice.randint(3, 5)
        # A failed scale leaves no VM behind: the operator would leave that one to a person.
        self.fleet = CksFleet(kind, workers, dice.randint(0, 1), **ROLLS_BACK)
        for name in self.fleet.names("worker") if dice.random() < 0.5 else ():
            self.fleet.cordon_as_user(name)

    async def happen(self):
        dice, fleet = self.dice, self.fleet
        name = dice.choice(fleet.names("worker"))
        match dice.randrange(8):
            case 0 | 1 | 2:
                fleet.set_replicas(max(1, fleet.group.spec.replicas - 1))
            case 3 | 4:
                fleet.set_replicas(dice.randint(1, 5))
            case 5:
                fleet.guarded ^= {name}
            # Once CKS has been asked to destroy a node, nothing can keep a user from doing this.
            case 6 if not any(step.action == "destroy" for step, *_ in fleet.running.values()):
                await fleet.uncordon(name)
            case 7:
                fleet.wait(1000)

    async def run(self):
        dice, fleet = self.dice, self.fleet
        for _ in range(10):
            await self.happen()
            if dice.random() < 0.2:
                fleet.fault(dice.choice(CKS_COMMANDS), dice.choice(EFFECTS), dice.choice([1, 5]))
            if dice.random() < 0.15:
                fleet.kill_in = dice.randrange(90)
            for _ in range(dice.randint(1, 2)):
                await fleet.reconcile_once(
                    lambda _: dice.random() < 0.7, stored=dice.random() < 0.7
                )
        fleet.kill_in = None
        fleet.simulator.faults.clear()
        fleet.guarded.clear()
        await fleet.settle()
        assert not fleet.destroyed_undrained
        fleet.assert_sound(fleet.group.spec.replicas)
        fleet.assert_right()
        assert not any(
            fleet.cluster_state.node(name).cordoned_by_us for name in fleet.names("worker")
        )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("history", [History, CksHistory])
async def test_a_few_random_histories(history, seed):
    await history(seed).run()


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("history", "seeds"),
    [(History, range(first, first + 100)) for first in range(0, 1000, 100)]
    + [(CksHistory, range(first, first + 25)) for first in range(0, 100, 25)],
    ids=lambda value: str(getattr(value, "start", "")) or value.__name__,
)
async def test_random_histories(history, seeds):
    for seed in seeds:
        try:
            await history(seed).run()
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise

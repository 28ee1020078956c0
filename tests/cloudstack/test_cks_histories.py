"""Random histories of a CKS cluster, with failures, lost replies and kills at any call."""

import contextlib
import random

import pytest

from elbowroom.cloudstack.cks.audit import audit
from elbowroom.kube.errors import ConditionError
from tests.support.cks import ROLLS_BACK, CksBench
from tests.support.cloud import ANYWHERE, HOME, OFFICE, Killed, shape

EFFECTS = ["refuse", "lose-request", "lose-reply", "fail-job", "fail-midway"]
WRITES = [
    "*",
    "createTags",
    "deleteTags",
    "createFirewallRule",
    "deleteFirewallRule",
    "createPortForwardingRule",
    "deletePortForwardingRule",
    "scaleKubernetesCluster",
    "addNodesToKubernetesCluster",
    "removeNodesFromKubernetesCluster",
    "startKubernetesCluster",
    "destroyVirtualMachine",
]


async def history(seed):
    dice = random.Random(seed)
    kind = dice.choice(["isolated", "isolated", "vpc"])
    bench = CksBench(
        kind,
        workers=dice.randint(1, 3),
        external=dice.randint(0, 2),
        etcd=dice.randint(0, 1),
        cks_patched=dice.random() < 0.3,
        cks_old=dice.random() < 0.2,
        cks_max_size=20,
        **dice.choice([{}, {}, ROLLS_BACK]),
    )
    source = dice.choice([ANYWHERE, OFFICE])
    bench.narrow(source)
    own_vms = [*bench.names("external"), bench.spare("a")["name"], bench.spare("b")["name"]]
    ports = dice.sample([2200, 2300, 8022], dice.randint(0, 2))
    theirs = [bench.forward(port, bench.vm(dice.choice(own_vms))) for port in ports]
    forwards = [(int(rule["publicport"]), rule["virtualmachinename"]) for rule in theirs]
    ports = ports if kind == "isolated" else []
    theirs += [bench.firewall(port) for port in ports]

    async def act():
        name, workers = dice.choice(own_vms), bench.names("worker")
        match dice.randrange(4):
            case 0 if len(workers) > 1:
                await bench.scale(remove=[dice.choice(workers)], set_aside=True)
            case 1 if name in bench.names("external"):
                await bench.remove_node(name, set_aside=True)
            case 1:
                await bench.add_node(name, set_aside=True)
            case _:
                wanted = dice.randint(1, 4)
                await bench.scale(wanted, set_aside=True)
                assert len(bench.names("worker")) == wanted

    async def repair():
        await bench.repair(remove_strays=True, set_aside=True)

    for _ in range(3):
        if dice.random() < 0.3:
            await act()
        else:
            bench.fault(dice.choice(WRITES), dice.choice(EFFECTS), times=dice.choice([1, 1, 5]))
            for attempt in (act, repair):
                bench.kill_in = dice.choice([None, dice.randrange(90)])
                with contextlib.suppress(ConditionError, Killed):
                    await attempt()
            bench.kill_in = None
            bench.simulator.faults.clear()
            bench.simulator.run_due_jobs()
            # A scale-down that fails after it has destroyed a VM needs an administrator.
            actual_size = len(bench.names("worker", "external"))
            bench.cluster["size"] = min(bench.cluster["size"], actual_size)
            await repair()
        bench.assert_sound(len(bench.names("worker")))
        bench.assert_right(source, forwards, [(port, port, HOME) for port in ports])
        assert all(shape(rule) in bench.rule_shapes() for rule in theirs)
        alive = {vm["name"] for vm in bench.state.where("virtualmachine", state="Running")}
        assert alive == {*bench.names("control", "worker", "etcd"), *own_vms}
    assert not audit(await bench.service().view()).all_faults


@pytest.mark.e2e
@pytest.mark.parametrize("first", range(0, 300, 100))
async def test_random_histories(first):
    for seed in range(first, first + 100):
        try:
            await history(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise

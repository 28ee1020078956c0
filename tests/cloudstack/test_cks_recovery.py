"""The way back from a failed scale: out of Alert, and rid of the VMs that CKS does not count."""

import itertools

import pytest

from elbowroom.cloudstack.cks import strays
from elbowroom.cloudstack.cks.access import ManagementServerUnknown
from elbowroom.cloudstack.cks.audit import audit
from elbowroom.cloudstack.errors import CloudError
from elbowroom.kube.errors import ConditionError
from tests.support.cks import CksBench
from tests.support.cloud import ANYWHERE, OFFICE, Killed


async def steps(bench):
    service = bench.service()
    return "\n".join(audit(await service.with_nodes(await service.view())).steps)


def kill_after(bench, writes):
    """Once that many jobs have ended, and before the product has heard of the last."""
    ended = itertools.count(1)

    def count():
        if next(ended) == writes:
            bench.kill_in = 0

    bench.simulator.observers.append(count)


@pytest.mark.parametrize("kind", ["isolated", "vpc"])
async def test_repair_leaves_alert_without_a_reboot_and_the_cluster_scales_again(kind):
    bench = CksBench(kind)
    [stray] = await bench.fail_scale_up()
    await bench.service().repair()
    assert bench.scan() == "Alert"
    assert "in Alert" in audit(await bench.service().view()).all_faults[0]
    boots = [vm["_boots"] for vm in bench.state.where("virtualmachine")]
    await bench.repair()
    assert bench.scan() == "Running"
    assert [vm["_boots"] for vm in bench.state.where("virtualmachine")] == boots
    assert f"--remove-strays` destroys the VMs that are not nodes: {stray}." in await steps(bench)
    await bench.scale(3)
    with pytest.raises(ConditionError, match=f"would fail to drain {stray}.*--remove-strays"):
        await bench.scale(remove=[stray])
    await bench.scale(1)
    assert (bench.scan(), bench.names("worker")[1:]) == ("Running", [stray])
    bench.assert_right()


async def test_leaving_alert_needs_the_management_server_to_be_admitted():
    bench = CksBench()
    await bench.fail_scale_up()
    with pytest.raises(ManagementServerUnknown):
        await bench.repair(source_cidrs=[OFFICE], management_cidrs=())
    bench.assert_right(OFFICE)
    await bench.repair()
    assert bench.scan() == "Running"
    bench.assert_right(OFFICE)


async def test_the_new_vms_of_a_scale_that_is_under_way_are_not_called_stray():
    bench = CksBench()
    await bench.fail_scale_up()
    bench.cluster["state"] = "Scaling"
    assert (audit(await bench.service().view()).warnings, await steps(bench)) == ([], "")


async def test_a_vm_that_was_stopped_is_not_started():
    bench = CksBench()
    bench.vm("ext-1")["state"] = "Stopped"
    assert bench.scan() == "Alert"
    await bench.repair()
    assert not bench.simulator.writes
    assert "Start ext-1" in await steps(bench)


async def test_an_external_node_can_be_removed_and_added_in_alert():
    bench = CksBench()
    for change in (bench.remove_node, bench.add_node):
        bench.cluster["state"] = "Alert"
        await change("ext-1")
        bench.assert_sound(workers=1)


async def test_a_cluster_that_a_crash_of_cks_left_scaling_is_repaired_on_the_users_word():
    bench = CksBench(external=0)
    bench.state.remove("firewallrule", bench.state.where("firewallrule", startport=2222)[0])
    portless = bench.firewall(None)
    with pytest.raises(CloudError, match="NullPointer"):
        await bench.stock_scale(2)
    bench.state.remove("firewallrule", portless)
    with pytest.raises(ConditionError, match="--assume-idle"):
        await bench.repair()
    await bench.repair(assume_idle=True, source_cidrs=[ANYWHERE])
    await bench.repair(remove_strays=True)
    bench.assert_sound(workers=1)


async def test_the_rules_are_restored_when_our_own_call_leaves_the_cluster_scaling():
    bench = CksBench()
    bench.narrow(OFFICE)

    def add_a_portless_rule(change):
        if change.call[0] == "scaleKubernetesCluster":
            rules = bench.state.tables["firewallrule"]
            rule = bench.firewall(None)
            bench.state.tables["firewallrule"] = {rule["id"]: rule} | rules

    with pytest.raises(ConditionError, match=r"rules are restored, but .* Scaling.*--assume-idle"):
        await bench.scale(2, announce=add_a_portless_rule)
    assert bench.ssh_targets(OFFICE) == dict(bench.right_forwards())


@pytest.mark.parametrize("kind", ["isolated", "vpc"])
@pytest.mark.parametrize(("workers", "external", "more"), [(1, 1, 1), (2, 2, 3), (1, 0, 2)])
async def test_stray_vms_are_removed_and_every_node_stays(kind, workers, external, more):
    bench = CksBench(kind, workers, external)
    before = dict(bench.cluster["_map"])
    await bench.fail_scale_up(more)
    await bench.repair(remove_strays=True, source_cidrs=[ANYWHERE] * (kind == "isolated"))
    assert bench.cluster["_map"] == before
    bench.assert_sound(workers)
    bench.assert_right()
    assert await steps(bench) == ""


async def test_workers_that_were_added_after_the_failure_stay():
    bench = CksBench()
    await bench.fail_scale_up()
    await bench.repair()
    await bench.scale(3)
    first, _, *added = bench.names("worker")
    # One that CKS counts, whose node was deleted.
    del bench.cluster["_nodes"][first]
    await bench.repair(remove_strays=True)
    assert bench.names("worker") == added
    bench.assert_sound(workers=2)


async def test_the_removal_is_finished_after_a_kill_at_any_write():
    for writes in itertools.count(1):
        bench = CksBench()
        before = dict(bench.cluster["_map"])
        await bench.fail_scale_up()
        bench.narrow(OFFICE)
        await bench.repair()
        kill_after(bench, writes)
        try:
            await bench.repair(remove_strays=True)
            break
        except Killed:
            await bench.repair(remove_strays=True)
        assert bench.cluster["_map"] == before, writes
        bench.assert_sound(workers=1)
        bench.assert_right(OFFICE)
    assert writes > 25


async def test_a_stray_vm_that_joins_meanwhile_is_not_destroyed():
    bench = CksBench()
    [stray] = await bench.fail_scale_up()

    def join(change):
        if strays.TAG in str(change):
            bench.cluster["_nodes"][stray] = True

    with pytest.raises(ConditionError, match=f"{stray} has joined Kubernetes meanwhile"):
        await bench.repair(remove_strays=True, announce=join)
    assert stray in bench.names("worker")


async def test_a_removal_that_finds_no_capacity_leaves_no_mark():
    bench = CksBench()
    [stray] = await bench.fail_scale_up()
    bench.set(cks_hosts_full=True)
    with pytest.raises(ConditionError, match="insufficient capacity"):
        await bench.repair(remove_strays=True)
    assert (bench.scan(), bench.vm(stray)["tags"]) == ("Running", [])


async def test_uncounted_workers_that_joined_need_an_administrator_or_a_drain():
    bench = CksBench("vpc")
    bench.cluster["_nodes"]["ext-1"] = False
    with pytest.raises(CloudError):
        await bench.stock_scale(3)
    bench.cluster["_nodes"]["ext-1"] = True
    with pytest.raises(ConditionError, match="1 of the uncounted workers joined"):
        await bench.repair(remove_strays=True)
    printed = await steps(bench)
    assert f"SET node_count = 3 WHERE uuid = '{bench.cluster['id']}';" in printed
    assert "DELETE" not in printed
    del bench.cluster["_nodes"][bench.names("worker")[1]]
    await bench.repair(remove_strays=True)
    bench.assert_sound(workers=1)


async def test_a_size_that_counts_a_destroyed_vm_needs_an_administrator():
    bench = CksBench(workers=2)
    bench.fault("scaleKubernetesCluster", "fail-midway")
    with pytest.raises(ConditionError, match="is Alert"):
        await bench.scale(1)
    await bench.repair()
    assert "startKubernetesCluster" not in bench.simulator.writes
    assert "SET node_count = 2 " in await steps(bench)
    bench.cluster["size"] = 2
    await bench.repair()
    bench.assert_sound(workers=1)


async def test_the_api_port_of_a_tier_without_conserve_mode_stays_forwarded():
    bench = CksBench("vpc", conserve=False)
    api = [(6443, *bench.names("control"))]
    bench.assert_right(forwards=api)
    await bench.fail_scale_up()
    await bench.repair(remove_strays=True)
    await bench.scale(2)
    bench.assert_sound(workers=2)
    bench.assert_right(forwards=api)

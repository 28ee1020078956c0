import asyncio
import itertools

import pytest

from elbowroom.cloudstack.cks import kubernetes
from elbowroom.cloudstack.cks.audit import audit
from elbowroom.cloudstack.cks.layout import SourcesUnknown
from elbowroom.cloudstack.cks.service import ForeignRulesAtRisk
from elbowroom.cloudstack.errors import CloudError
from elbowroom.kube.errors import ConditionError
from elbowroom.sandbox.cloud import cks, seed
from tests.support.cks import CksBench
from tests.support.cloud import ADDRESS, ANYWHERE, HOME, OFFICE, Killed, shape


async def with_an_older_etcd_rule():
    bench = CksBench(etcd=1, external=0)
    await bench.stock_scale(2)
    return bench


async def start_scaling_another_cluster(bench):
    network = seed.add_network(bench.state, "other", "10.2.2.0/24", "203.0.113.50")
    other = cks.new_cluster(bench.state, "other", network)
    await bench.cloud.read("scaleKubernetesCluster", id=other["id"], size=2)
    bench.set(deploy_seconds=0)


async def test_scaling_down_by_size_removes_too_few_without_us():
    stock, ours = CksBench("vpc", workers=3), CksBench("vpc", workers=3)
    await stock.stock_scale(2)
    await ours.scale(1)
    assert [(x.cluster["size"], len(x.names("worker"))) for x in (stock, ours)] == [(2, 2), (2, 1)]
    ours.assert_right()


async def test_adding_after_a_removal_costs_another_node_its_firewall_without_us():
    stock, ours = CksBench(external=2), CksBench(external=2)
    id = stock.cluster["id"]
    await stock.raw("removeNodesFromKubernetesCluster", id=id, nodeids=stock.vm("ext-1")["id"])
    await stock.raw("addNodesToKubernetesCluster", id=id, nodeids=stock.spare("new")["id"])
    assert stock.names("external") == ["ext-2"]
    assert "ext-2" not in stock.ssh_targets(HOME).values()
    await ours.remove_node("ext-1")
    ours.spare("new")
    await ours.add_node("new")
    ours.assert_right()
    assert (ours.names("external"), ours.vm("ext-1")["state"]) == (["ext-2", "new"], "Running")


async def test_an_older_etcd_rule_is_seized_without_us():
    bench = await with_an_older_etcd_rule()
    with pytest.raises(CloudError):
        await bench.stock_scale(3)
    assert bench.forwards() == []


async def test_a_rule_that_would_be_seized_is_named_or_set_aside():
    bench = await with_an_older_etcd_rule()
    [rule] = bench.state.where("firewallrule", startport=50000)
    before = bench.rules()
    with pytest.raises(ForeignRulesAtRisk, match=f"{rule['id']} .*:50000"):
        await bench.scale(3)
    assert bench.rules() == before
    await bench.scale(3, set_aside=True)
    bench.assert_right()


@pytest.mark.e2e
@pytest.mark.parametrize("patched", [False, True])
async def test_repair_finishes_a_scale_that_was_killed_at_any_moment(patched):
    for moment in itertools.count():
        bench = CksBench(cks_patched=patched)
        bench.narrow(OFFICE)
        theirs = [bench.forward(8022, bench.vm("ext-1")), bench.firewall(8022)]
        theirs[1]["tags"] = [{"key": "team", "value": "ml é"}]
        bench.kill_in = moment
        try:
            await bench.scale(2, set_aside=True)
            break
        except Killed:
            await bench.repair()
        bench.assert_right(OFFICE, [(8022, "ext-1")], [(8022, 8022, HOME)])
        assert all(shape(rule) in bench.rule_shapes() for rule in theirs), moment
    assert moment > 60


async def test_repair_keeps_the_sources_if_it_is_killed_at_any_moment():
    for moment in itertools.count():
        bench = CksBench(external=0)
        bench.narrow(OFFICE)
        bench.state.where("firewallrule", startport=2222)[0]["endport"] = 2226
        bench.kill_in = moment
        try:
            await bench.service().repair()
            break
        except Killed:
            await bench.service().repair()
        bench.assert_right(OFFICE)
    assert moment > 20


@pytest.mark.parametrize("effect", ["fail-midway", "fail-job", "refuse"])
@pytest.mark.parametrize("workers", [1, 3])
async def test_the_rules_are_restored_when_cks_fails(effect, workers):
    bench = CksBench(workers=2, external=2)
    bench.narrow(OFFICE)
    bench.fault("scaleKubernetesCluster", effect)
    with pytest.raises(ConditionError, match="SSH rules are restored"):
        await bench.scale(workers)
    bench.assert_right(OFFICE)


@pytest.mark.parametrize("effect", ["lose-reply", "lose-request"])
async def test_a_lost_scale_is_made_once(effect):
    bench = CksBench(workers=3)
    bench.fault("scaleKubernetesCluster", effect)
    await bench.scale(2)
    assert bench.simulator.writes["scaleKubernetesCluster"] == 1
    bench.assert_right()


async def test_each_node_keeps_its_own_sources():
    bench = CksBench()
    bench.narrow(OFFICE)
    bench.state.where("firewallrule", startport=2224)[0]["cidrlist"] = HOME
    await bench.scale(3)
    assert bench.firewalls()[:2] == [(2222, 2225, OFFICE), (2226, 2226, HOME)]


async def test_a_new_external_node_gets_the_clusters_sources():
    bench = CksBench()
    bench.narrow(OFFICE)
    await bench.add_node(bench.spare("new")["id"])
    bench.assert_right(OFFICE)


async def test_repair_asks_for_sources_when_none_is_left():
    bench = CksBench(external=0)
    bench.fault("scaleKubernetesCluster", "fail-midway")
    with pytest.raises(CloudError):
        await bench.stock_scale(2)
    with pytest.raises(SourcesUnknown):
        await bench.service().repair()
    assert bench.forwards() == []
    await bench.service(source_cidrs=[OFFICE]).repair()
    bench.assert_right(OFFICE)


async def test_sources_are_refused_where_they_would_do_nothing():
    with pytest.raises(ConditionError, match="access list decides"):
        await CksBench("vpc").service(source_cidrs=[OFFICE]).repair()


async def test_repair_leaves_users_rules_alone():
    bench = CksBench()
    worker, other = bench.vm(bench.names("worker")[0]), bench.spare("db")
    bench.firewall(2223), bench.firewall(2222), bench.firewall(2231, cidr=ANYWHERE)
    bench.forward(8022, worker), bench.forward(2227, other), bench.firewall(2227, cidr=ANYWHERE)
    bench.forward(2229, worker)["tags"] = [{"key": "mine", "value": "yes"}]
    before = bench.rules()
    await bench.service().repair()
    assert bench.rules() == before
    assert not audit(await bench.service().view()).all_faults


async def test_a_port_that_someone_else_holds_is_reported_and_the_rest_mended():
    bench = CksBench()
    bench.state.tables["portforwardingrule"].clear()
    bench.forward(2223, bench.spare("db"), private=5432)
    await bench.service().repair()
    assert [name for _, name in bench.forwards()] == [*bench.names("control"), "db", "ext-1"]
    [fault] = audit(await bench.service().view()).all_faults
    assert fault.startswith("port 2223: held by someone else's forwarding rule")


async def test_a_rule_on_a_port_that_the_nodes_need_is_refused_even_with_set_aside():
    bench = CksBench()
    rule = bench.forward(2225, bench.spare("db"))
    with pytest.raises(ConditionError, match=f"{rule['id']}.*move it"):
        await bench.scale(2, set_aside=True)
    assert not bench.simulator.writes


@pytest.mark.parametrize("kind", ["isolated", "vpc"])
async def test_a_rule_on_another_address_survives_cks_sweep(kind):
    stock, ours = CksBench(kind, external=0), CksBench(kind, external=0)
    for bench in (stock, ours):
        seed.add_address(bench.state, bench.network, "203.0.113.99")
        bench.forward(2222, bench.spare("db"), address="203.0.113.99")
    await stock.stock_scale(2)
    await ours.scale(2, set_aside=True)
    assert [x.forwards("203.0.113.99") for x in (stock, ours)] == [[], [(2222, "db")]]


async def test_removing_a_node_keeps_its_owners_rules():
    bench = CksBench()
    bench.forward(443, bench.vm("ext-1"), private=443), bench.firewall(443)
    with pytest.raises(ForeignRulesAtRisk):
        await bench.remove_node("ext-1")
    await bench.remove_node("ext-1", set_aside=True)
    bench.assert_right(forwards=[(443, "ext-1")], firewalls=[(443, 443, HOME)])


async def test_an_old_server_gets_its_range_rule_back_and_meets_no_portless_one():
    bench = CksBench(cks_old=True)
    bench.state.remove("firewallrule", bench.state.where("firewallrule", startport=2222)[0])
    bench.firewall(None)
    await bench.scale(2, set_aside=True)
    bench.assert_right(firewalls=[(0, 0, HOME)])


async def test_vms_that_a_failed_scale_up_left_are_reported_and_not_guessed_at():
    bench = CksBench(workers=2)
    [stray] = await bench.fail_scale_up()
    await bench.repair()
    bench.assert_right()
    assert "holds 3 worker VMs but counts 2" in audit(await bench.service().view()).warnings[0]
    with pytest.raises(ConditionError, match="name the nodes"):
        await bench.scale(1, read_nodes=kubernetes.read_nodes)
    with pytest.raises(ConditionError, match=f"may have left {stray}. .*no credentials"):
        await bench.scale(remove=[stray], read_nodes=kubernetes.read_nodes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"autoscalingenabled": True}, "autoscaler is on"), ({"state": "Alert"}, "is Alert")],
)
async def test_scale_is_refused_up_front(change, cause):
    bench = CksBench()
    bench.cluster.update(change)
    with pytest.raises(ConditionError, match=cause):
        await bench.scale(2)
    assert not bench.simulator.writes


async def test_repair_waits_for_a_scale_that_is_still_running():
    bench = CksBench(deploy_seconds=3600)
    await bench.cloud.read("scaleKubernetesCluster", id=bench.cluster["id"], size=3)
    with pytest.raises(ConditionError, match="at work"):
        await bench.service().repair()


async def test_another_clusters_job_holds_nothing_up():
    bench = CksBench(deploy_seconds=3600)
    await start_scaling_another_cluster(bench)
    bench.narrow(OFFICE)
    await bench.scale(2)
    bench.assert_right(OFFICE)


@pytest.mark.parametrize("effect", ["lose-reply", "lose-request"])
async def test_another_clusters_job_is_not_taken_for_a_lost_scale(effect):
    bench = CksBench(workers=3, deploy_seconds=3600)
    await start_scaling_another_cluster(bench)
    bench.fault("scaleKubernetesCluster", effect)
    await bench.scale(2)
    assert bench.simulator.writes["scaleKubernetesCluster"] == 2
    bench.assert_sound(workers=2)


async def test_a_lost_reply_is_followed_to_the_failure_of_its_job():
    bench = CksBench(deploy_seconds=3600)
    bench.cluster["_nodes"]["joined-by-hand"] = True
    bench.fault("scaleKubernetesCluster", "lose-reply")
    scaling = asyncio.create_task(bench.scale(2, read_nodes=kubernetes.read_nodes))
    polls = bench.simulator.calls
    while bench.cluster["state"] != "Scaling":
        await asyncio.sleep(0)
    before = polls["queryAsyncJobResult"]
    while polls["queryAsyncJobResult"] == before and not scaling.done():
        await asyncio.sleep(0)
    bench.simulator.run_due_jobs(all=True)
    with pytest.raises(
        ConditionError, match=r"desired number of nodes.*is Alert: run `elbowroom cks rep"
    ):
        await scaling
    assert bench.simulator.writes["scaleKubernetesCluster"] == 1


async def test_the_job_of_another_account_is_seen_by_the_clusters_state():
    bench = CksBench()
    bench.cluster["state"] = "Scaling"
    bench.state.tables["portforwardingrule"].clear()
    with pytest.raises(ConditionError, match=r"is Scaling.*--assume-idle"):
        await bench.repair()
    assert not bench.simulator.writes


async def test_a_tier_is_audited_on_the_address_that_cks_acquired():
    bench = CksBench("vpc")
    seed.add_address(bench.state, bench.network, "203.0.113.99")
    report = audit(await bench.service().view())
    assert (report.address, report.all_faults) == (ADDRESS, [])
    bench.cluster.update(endpoint="", state="Starting")
    with pytest.raises(ConditionError, match="has no endpoint yet"):
        await bench.service().view()


async def test_etcd_nodes_are_known_by_name_where_the_flag_is_missing():
    view = await CksBench(etcd=1).service().view()
    for vm in view.cluster.virtualmachines:
        vm.isetcdnode = None
    assert [vm.name.split("-")[1] for vm in view.deployed] == ["control", "node"]

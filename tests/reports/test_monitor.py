import contextlib
import json
import re
from datetime import timedelta

import pytest
from prometheus_client import REGISTRY

from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.term import Handover, Term
from elbowroom.reports import history
from elbowroom.reports.monitor import CapacityMonitor
from elbowroom.reports.status.status_report import status
from tests.support.headroom import add_machines, pod
from tests.support.monitoring import dashboard_queries, rules
from tests.support.ranges import config_map, pod_range
from tests.support.snapshots import thing
from tests.support.waiting import eventually
from tests.support.walls import history_of


class Calendar:
    def __init__(self, days_ago=0):
        self.time = meta.utc_now() - timedelta(days_ago)

    def now(self):
        # Each reading has a time of its own, by which a test sees that it was made.
        self.time += timedelta(microseconds=10)
        return self.time

    @property
    def today(self):
        return str(self.time.date())


@contextlib.asynccontextmanager
async def watching(client, calendar, *cached):
    caches = Caches(client)
    monitor = CapacityMonitor(caches, "kube-system", clock=calendar.now, pause=0.02)
    assert not caches.loading
    for query in cached:
        caches.of(query)
    events = Recorder(client, "test")

    async def lead():
        await caches.until_loaded()
        await tasks.first(monitor.lead(client, events, Term(Handover.CLEAN)), events.run())

    async with tasks.background(tasks.first(caches.run(), lead())):
        yield caches


def metric(name, wall, of=""):
    return REGISTRY.get_sample_value(f"elbowroom_wall_{name}", {"wall": wall, "name": of})


async def two_readings():
    """After these, all that follows from the first has been done."""
    seen = set()

    def enough():
        seen.add(REGISTRY.get_sample_value("elbowroom_wall_reading_timestamp_seconds"))
        return len(seen - {None}) > 2

    await eventually(enough)


async def written(cluster, day):
    return await cluster.until(CONFIG_MAPS, history.NAME, lambda x: day in x.data, "kube-system")


@pytest.fixture
async def one_node(cluster):
    cluster.wipe_afterwards(history.HISTORIES)
    await cluster.create(POD_RANGES, pod_range("r", "10.0.0.0/19 by 24"))
    await add_machines(cluster, [0])


async def test_a_week_of_rising_usage_across_restarts_gives_days_left(cluster, one_node):
    calendar = Calendar(days_ago=7)
    for number in range(1, 8):
        await add_machines(cluster, [number])
        calendar.time += timedelta(1)
        async with watching(cluster.client, calendar, ALL_NODES, ALL_PODS):
            stored = await written(cluster, calendar.today)
    assert json.loads(stored.data[calendar.today])["addresses"] == [8, 24]
    async with watching(cluster.client, calendar, ALL_NODES, ALL_PODS):
        await eventually(lambda: metric("days_left", "addresses") == 24)
        assert (metric("free", "cpu"), metric("days_left", "cpu")) == (32, None)
        await add_machines(cluster, [8])
        await eventually(lambda: metric("used", "addresses") == 9)
        labels = {"group": "", "wall": "addresses"}
        assert REGISTRY.get_sample_value("elbowroom_more_nodes_fit", labels) == 23
        await two_readings()
    assert metric("used", "addresses") is None
    assert (await written(cluster, calendar.today)).version == stored.version
    first_line = (await cluster.elbowroom("status")).out.splitlines()[0]
    assert first_line == "23 more nodes fit before pod addresses run out, in about 23 days."


async def test_damage_costs_only_its_days_and_a_deleted_history_starts_again(cluster, one_node):
    calendar, damaged = Calendar(), history_of({"addresses": [1, 1]})
    _, bad, good = damaged["data"]
    damaged["data"] |= {bad: '{"addresses": [1', "note": "hello"}
    await cluster.create(CONFIG_MAPS, damaged)
    async with watching(cluster.client, calendar, ALL_NODES):
        stored = await written(cluster, calendar.today)
        assert stored.data.keys() == {"version", good, calendar.today}
        await cluster.event(history.NAME, "HistoryDamaged", f"{bad}, note")
        await cluster.client.delete(CONFIG_MAPS, stored)
        calendar.time += timedelta(1)
        assert (await written(cluster, calendar.today)).data.keys() == {"version", calendar.today}


async def test_the_history_of_a_later_release_is_left_alone(cluster, one_node):
    made = await cluster.create(
        CONFIG_MAPS, config_map("kube-system", history.NAME, {"version": "2"})
    )
    async with watching(cluster.client, Calendar(), ALL_NODES):
        await two_readings()
    assert await cluster.client.get(CONFIG_MAPS, history.NAME, "kube-system") == made


async def test_a_kind_that_the_server_fails_on_costs_only_its_wall(cluster, proxy, one_node):
    broken = proxy.answer("GET", "/podranges", 500, times=10**6)
    async with (
        connect(Credentials(proxy.kubeconfig, None), "elbowroom") as client,
        watching(client, Calendar(), ALL_NODES, ALL_PODS),
    ):
        await eventually(lambda: metric("free", "cpu") == 4)
        assert metric("free", "addresses") is None
        broken.lift()
        await eventually(lambda: metric("free", "addresses") == 31)


async def test_it_lives_on_few_rights_and_never_lists_pods(cluster, one_node):
    kinds = ["nodes", "pods", "podranges", "clustercidrs"]
    rule = {"apiGroups": ["*"], "resources": kinds, "verbs": ["list", "watch"]}
    role = thing("rbac.authorization.k8s.io/v1", "ClusterRole", "monitor", rules=[rule])
    assert (await cluster.kubectl("create", "-f-", stdin=role)).code == 0
    binding = "create clusterrolebinding monitor --clusterrole=monitor --user=monitor"
    assert (await cluster.kubectl(*binding.split())).code == 0
    kubeconfig = cluster.plane.write_kubeconfig(cluster.folder / "few", {"as": "monitor"})
    calendar = Calendar()
    async with (
        connect(Credentials(kubeconfig, None), "elbowroom") as client,
        watching(client, calendar, ALL_NODES),
    ):
        await two_readings()
        assert (metric("free", "cpu"), metric("used", "cpu")) == (None, None)
        assert not (await cluster.client.list(history.HISTORIES)).items
        for command in (
            "create role history --verb=get,create,patch --resource=cm"
            f" --resource-name={history.NAME}",
            "create rolebinding history --role=history --user=monitor",
        ):
            assert (await cluster.kubectl(*command.split(), "-n", "kube-system")).code == 0
        stored = await written(cluster, calendar.today)
    assert json.loads(stored.data[calendar.today]) == {"addresses": [1, 31]}


async def test_a_real_operator_exports_every_metric_that_monitoring_names(
    whole_plane, cluster, one_node
):
    operator = cluster.start_operator()

    async def addresses_are_counted():
        return await operator.metric("elbowroom_wall_free", wall="addresses") == 31

    await eventually(addresses_are_counted)
    await cluster.until(CONFIG_MAPS, history.NAME, lambda x: len(x.data) > 1, "kube-system")
    queries = " ".join([*dashboard_queries(), *(rule["expr"] for rule in rules())])
    named = set(re.findall(r"elbowroom_\w+", queries))
    assert len(named) > 10

    async def all_are_exported():
        return named <= set(re.findall(r"# TYPE (\w+)", (await operator.get("/metrics"))[1]))

    await eventually(all_are_exported)


async def test_status_understands_the_real_scheduler(whole_plane, cluster, one_node):
    await cluster.create(PODS, pod("large", "5", tolerations=[{"operator": "Exists"}]))
    await cluster.until(PODS, "large", lambda x: x.unschedulable, "default")
    lines = (await cluster.elbowroom("status")).out.splitlines()
    assert lines[0] == "1 pod waits for CPU; 31 more nodes fit."
    assert any(x.startswith("✗ pod default/large waits: the pod needs 5 CPU") for x in lines)


async def test_no_decision_can_run_beside_a_report(cluster, monkeypatch):
    locked = []

    def observed(snapshot):
        locked.append(caches.snapshot_lock.locked())
        return status(snapshot)

    monkeypatch.setattr("elbowroom.reports.monitor.status", observed)
    async with watching(cluster.client, Calendar(), ALL_NODES) as caches:
        await two_readings()
        async with caches.snapshot_lock:
            assert set(locked) == {True}

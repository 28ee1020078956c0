"""The journals of commands that an earlier release ran, or was killed in."""

import json

import msgspec
import pytest

from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.resource import Query
from elbowroom.storage.admin import journal
from tests.formats import stored
from tests.support.cks import CksBench
from tests.support.cloud import HOME, OFFICE


@stored.each_release("adoption-journal")
@pytest.mark.parametrize("moment", ["interrupted", "finished"])
async def test_an_adoption_journal_is_read_updated_and_removed(release, cluster, moment):
    async def names():
        found = (await cluster.client.list(Query(CONFIG_MAPS, journal.NAMESPACE))).complete()
        return {each.name for each in found if journal.LABEL in each.metadata.labels}

    config_maps = stored.read(release, "adoption-journal")[moment]
    for each in config_maps:
        await cluster.client.apply(CONFIG_MAPS, each)
    entries = await journal.read(cluster.client)
    assert [json.loads(msgspec.json.encode(each)) for each in entries] == [
        json.loads(each["data"]["entry"]) for each in config_maps
    ]
    for entry in entries:
        await journal.write(cluster.client, entry)
    assert await names() == {each["metadata"]["name"] for each in config_maps}
    for entry in entries:
        await journal.drop(cluster.client, entry)
    assert await names() == set()


@stored.each_release("cks-journal")
async def test_repair_restores_the_rules_that_a_killed_cks_scale_had_set_aside(release):
    bench = CksBench()
    for name, table in stored.read(release, "cks-journal").items():
        # Fields that the simulator has gained since then keep their defaults.
        defaults = next(iter(bench.state.tables[name].values()), {})
        bench.state.tables[name] = {id: defaults | row for id, row in table.items()}
    [bench.network] = bench.state.where("network")
    [bench.cluster] = bench.state.where("kubernetescluster")
    assert (8022, "ext-1") not in bench.forwards()

    await bench.service().repair()

    bench.assert_right(OFFICE, [(8022, "ext-1")], [(8022, 8022, HOME)])
    [restored] = bench.state.where("firewallrule", startport=8022)
    assert [(tag["key"], tag["value"]) for tag in restored["tags"]] == [("team", "ml")]

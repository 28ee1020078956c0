import pytest

from elbowroom.nodegroups.providers.clusterapi import objects
from elbowroom.reports.doctor import diagnosis
from tests.support import traps as t
from tests.support.snapshots import snapshot_of

NODE = t.machine("a", "10.1.0.0/24")


def hooks(*manifests, examine=diagnosis.before_uninstall, **options):
    found = examine(snapshot_of(diagnosis.QUERIES, *manifests, live=True, **options))
    return [x for x in found.findings if "hook" in x.id], "\n".join(found.unknown)


def members(*phases):
    listed = [{"name": f"n{x}", "machine": f"m{x}", "phase": y} for x, y in enumerate(phases)]
    return {"members": listed}


@pytest.mark.parametrize("version", objects.VERSIONS)
def test_a_groups_hook_is_listed_once_and_goes_with_the_group(version):
    group = t.cluster_api_group(status=members("Joined"))
    [finding], unknown = hooks(NODE, group, t.capi_machine("m0", version=version))
    assert (finding.object, unknown) == ("Machine/prod/m0", "")
    assert finding.fix.startswith("delete NodeGroup workers while the operator runs")


def test_an_orphaned_hook_is_removed_by_hand():
    [finding], _ = hooks(NODE, t.capi_machine())
    assert "no NodeGroup of this cluster" in finding.message
    assert f"{objects.HOOK}-" in finding.fix


def test_a_hook_of_a_managed_cluster_is_listed_but_is_no_orphan():
    assert len(hooks(t.capi_machine())[0]) == 1
    assert hooks(t.capi_machine(), examine=diagnosis.diagnose)[0] == []


def test_the_hooks_in_a_management_cluster_are_known_from_the_group():
    status = members("Joined", "Draining", "Deploying")
    (kept, held), unknown = hooks(t.cluster_api_group(status, kubeconfigSecret="management"))
    assert (kept.object, held.object) == ("Machine/prod/m0", "Machine/prod/m1")
    assert ("disks drain" in kept.fix, "disks drain" in held.fix) == (False, True)
    assert "on the management cluster too" in unknown


def test_a_node_whose_group_is_gone_points_to_the_management_cluster():
    node = t.machine("a", "10.1.0.0/24", labels={"elbowroom.dev/node-group": "gone"})
    assert hooks(node) == ([], "")
    node["metadata"]["annotations"] = {objects.NODE_CLUSTER_NAME: "main"}
    assert "may have left hooks on the Machines of a" in hooks(node)[1]


def test_forbidden_machines_matter_only_before_uninstalling():
    assert "machines is forbidden" in hooks(NODE, forbidden=["machines"])[1]
    assert "machines" not in hooks(NODE, forbidden=["machines"], examine=diagnosis.diagnose)[1]

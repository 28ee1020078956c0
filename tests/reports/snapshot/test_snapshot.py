import importlib
import json
import pkgutil
from pathlib import Path

import msgspec
import pytest

from elbowroom import reports
from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS, CLUSTER_CIDRS
from elbowroom.cluster.components import COMPONENT_PODS
from elbowroom.kube import yamltext
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.reports import sources
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.queries import QUERIES
from elbowroom.reports.snapshot import scrubbing, writing
from elbowroom.reports.status import status_report
from tests.reports.doctor.test_checks import CASES
from tests.reports.plan.planning import plan
from tests.reports.plan.test_admission import bounds, quota, runtime
from tests.reports.plan.test_release import autoscaler
from tests.support import traps as t
from tests.support import workloads as made
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of, thing

ROLE = Path(__file__).parents[3] / "examples/read-only-rbac.yaml"


def stored(*manifests):
    manifests = (t.edited(each, resourceVersion="1") for each in manifests)
    return snapshot_of(QUERIES, *manifests, live=True)


def read_back(snapshot, *more, queries=QUERIES):
    text = "".join(writing.as_json(writing.items_of(snapshot, queries)))
    items = json.loads(text)["items"]
    return snapshot_of(QUERIES, *items, *more)


@pytest.mark.api
def test_every_trap_looks_the_same_in_a_dump():
    for case in CASES:
        for manifests in case.values[2:]:
            live = stored(*manifests)
            dump = read_back(live)
            assert (dump.live, dump.time) == (True, live.time)
            for report in (diagnosis.diagnose, diagnosis.before_uninstall, status_report.status):
                assert report(dump) == report(live), case.id


def test_a_manifest_beside_a_dump_is_a_preview():
    both = read_back(stored(t.machine("a")), pod_range("new", "10.1.0.0/16"))
    assert (both.live, both.is_complete(ALL_PODS)) == (False, True)
    with pytest.raises(BadInput, match="nodeMaskSize"):
        diagnosis.diagnose(read_back(stored(), pod_range("new", "10.1.0.0/16 by 8")))


def test_the_pods_of_one_namespace_do_not_pass_for_all():
    live = stored(t.manager())
    live[ALL_PODS], live.unknown[ALL_PODS] = (), "pods is forbidden"
    dump = read_back(live)
    assert (len(dump[COMPONENT_PODS]), dump[ALL_PODS], dump.unknown) == (1, [], live.unknown)


def test_what_an_older_release_did_not_dump_is_unknown():
    dump = read_back(stored(t.machine("a")), queries=[ALL_NODES])
    assert dump.is_complete(ALL_NODES)
    assert "take a new one" in dump.unknown[ALL_PODS]


@pytest.mark.parametrize("write", [writing.as_json, writing.as_yaml])
def test_a_dump_that_is_cut_off_is_an_error(tmp_path, write):
    whole = "".join(write(writing.items_of(stored(t.machine("a")), [ALL_NODES]))).rstrip()
    for length in range(len(whole)):
        (tmp_path / "dump").write_text(whole[:length])
        with pytest.raises(BadInput):
            sources.from_files([tmp_path / "dump"], [ALL_NODES])


@pytest.mark.parametrize("write", [writing.as_json, writing.as_yaml])
def test_a_map_that_listed_objects_share_is_written(write):
    terms = [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]
    spec = {
        "perNodeHostBits": 8,
        "ipv4": "10.1.0.0/16",
        "nodeSelector": {"nodeSelectorTerms": terms},
    }
    live = stored(CLUSTER_CIDRS.type_meta | {"metadata": {"name": "a"}, "spec": spec})
    live[ALL_CLUSTER_CIDRS][0].compact()
    [written] = yamltext.load_all("".join(write(writing.items_of(live, [ALL_CLUSTER_CIDRS]))))
    assert written["items"][-1]["spec"] == spec


def test_an_open_field_of_a_later_view_is_left_out():
    class View(Object):
        spec: Json = {}
        options: dict[str, str] = {}
        count: int = 0

    item = msgspec.convert({"spec": {"a": "b"}, "options": {"a": "b"}, "count": 1}, View)
    assert scrubbing.fields_of(item, PODS.viewed_as(View)) == {"metadata": {}, "count": 1}


def test_a_snapshot_holds_the_queries_of_every_report():
    names = [x.name for x in pkgutil.walk_packages(reports.__path__, f"{reports.__name__}.")]
    found = {x: getattr(importlib.import_module(x), "QUERIES", ()) for x in names}
    assert found.get(status_report.__name__)
    assert found.get(diagnosis.__name__)
    for name, queries in found.items():
        assert set(queries) <= set(QUERIES), name


def test_the_role_allows_every_query_and_changes_nothing():
    [role] = [each for each in yamltext.load_all(ROLE.read_text()) if "rules" in each]
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"list", "watch"}
    assert not {"secrets", "*"} & {x for rule in role["rules"] for x in rule["resources"]}
    for query in QUERIES:
        verbs = {
            verb
            for rule in role["rules"]
            if query.resource.group in rule["apiGroups"]
            and query.resource.plural in rule["resources"]
            and query.name in rule.get("resourceNames", [query.name])
            for verb in rule["verbs"]
        }
        assert verbs >= ({"list", "watch"} if query in status_report.QUERIES else {"list"}), query


def test_a_release_is_planned_alike_on_a_dump_that_keeps_no_secret():
    old = made.deployment(2, name="default/web")
    template = old["spec"]["template"]
    template["metadata"]["annotations"] = {"password": "hunter2"}
    template["spec"]["containers"][0] |= {
        "env": [{"name": "P", "value": "hunter2"}],
        "args": ["hunter2"],
    }
    injected = {"annotations": {"linkerd.io/inject": "enabled"}}
    live = stored(
        made.node("a", "99"),
        old,
        thing("v1", "Namespace", "default", metadata=injected),
        autoscaler(4, 40),
        quota({"limits.cpu": "20"}),
        bounds(default={"cpu": "2"}),
        runtime("vm", overhead={"podFixed": {"cpu": "1"}}),
        made.pod("other", "a", resources={"limits": {"cpu": "5"}}),
    )
    web = made.deployment(None, runtimeClassName="vm")
    answer = plan(read_back(live), web, peak=True)
    assert answer == plan(live, web, peak=True)
    assert (answer.wanted, answer.count, len(answer.not_modelled)) == (50, 5, 1)
    assert "hunter2" not in "".join(writing.as_json(writing.items_of(live, QUERIES)))

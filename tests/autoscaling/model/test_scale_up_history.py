from elbowroom.autoscaling.model.scale_up_history import ScaleUpHistory
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import meta
from elbowroom.kube.objects.pod import Pod
from tests.support import workloads


def key_of(**spec):
    pod = meta.convert(workloads.pod("shop/web", **spec), Pod)
    return ScaleUpHistory(Snapshot(meta.utc_now())).key_of(pod)


def test_equal_pods_have_one_digest_however_their_defaults_were_decoded():
    # Equal to the defaults, but other objects, as a cache that shares text may hand them out.
    spelt_out = {
        "preemptionPolicy": "".join(["PreemptLower", "Priority"]),
        "schedulerName": "".join(["default-", "scheduler"]),
    }
    assert key_of(**spelt_out) == key_of()
    assert key_of(nodeSelector={"a": "1", "b": "2"}) == key_of(nodeSelector={"b": "2", "a": "1"})


def test_each_rule_changes_the_digest():
    specs = [
        {},
        {"cpu": "2"},
        {"priority": 5},
        {"nodeSelector": {"a": ""}},
        {"resourceClaims": [{"name": "gpu"}]},
        {"tolerations": [{"operator": "Exists"}]},
        {"ports": [{"hostPort": 80}]},
        {"topologySpreadConstraints": workloads.spread(workloads.ZONE)},
        {"affinity": workloads.pod_rule("podAntiAffinity", "web", workloads.HOST)},
    ]
    assert len({key_of(**spec) for spec in specs}) == len(specs)

import pytest

from elbowroom.kube import kinds

CUSTOM = (
    ("elbowroom.dev/v1alpha1", "PodRange"),
    ("snapshot.storage.k8s.io/v1", "VolumeSnapshotContent"),
)


@pytest.mark.parametrize(
    ("api_version", "kind", "advice"),
    [
        ("apps/v1", "Deploymnet", "did you mean Deployment in apps/v1?"),
        ("apps/v1", "statefulsets", "did you mean StatefulSet in apps/v1?"),
        ("app/v1", "Deployment", "did you mean Deployment in apps/v1?"),
        ("v1", "Deployment", "did you mean Deployment in apps/v1?"),
        ("extensions/v1beta1", "Deployment", "did you mean Deployment in apps/v1?"),
        ("v1", "Node ", "unknown kind 'Node ' in v1: did you mean Node in v1?"),
        ("v1", "Ndoe", "did you mean Node in v1?"),
        ("batch/v1beta1", "CronJob", "use apiVersion batch/v1"),
        ("policy/v1beta1", "PodSecurityPolicy", "removed in Kubernetes 1.25"),
        ("elbowroom.io/v1alpha1", "PodRange", "did you mean PodRange in elbowroom.dev/v1alpha1?"),
    ],
)
def test_a_misspelt_or_removed_kind_gets_the_right_one(api_version, kind, advice):
    assert advice in kinds.problem(api_version, kind, CUSTOM)


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [
        ("apps.kruise.io/v1beta1", "StatefulSet"),
        ("serving.knative.dev/v1", "Service"),
        ("config.openshift.io/v1", "Node"),
        ("projectcalico.org/v3", "NetworkPolicy"),
        ("snapshot.storage.k8s.io/v1", "VolumeSnapshotClass"),
        ("coordination.k8s.io/v1beta1", "LeaseCandidate"),
        ("networking.k8s.io/v1beta1", "ServiceCIDR"),
    ],
)
def test_other_kinds_are_no_mistake(api_version, kind):
    assert kinds.problem(api_version, kind, CUSTOM) is None


async def test_every_kind_that_the_server_has_is_accepted(cluster):
    listed = (await cluster.kubectl("api-resources", "--no-headers")).out.splitlines()
    served = [(words[-3], words[-1]) for words in map(str.split, listed)]
    assert ("apps/v1", "Deployment") in served
    assert [problem for each in served if (problem := kinds.problem(*each))] == []

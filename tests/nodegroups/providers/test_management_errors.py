import pytest

from elbowroom.api.nodegroup import ClusterApiSpec
from elbowroom.kube.errors import ConditionError, Forbidden
from elbowroom.nodegroups.providers.clusterapi.management import calling


@pytest.mark.parametrize(
    ("secret", "user", "reason", "advice"),
    [
        ("", "elbowroom", "Forbidden", "enabled=true .* else spec.clusterAPI.kubeconfigSecret$"),
        ("far", "elbowroom", "Forbidden", "grant that .* if prod is the right namespace$"),
        ("far", "system:anonymous", "BadCredentials", "Secret far logs in as system:anonymous$"),
    ],
)
async def test_a_403_names_each_of_its_likely_causes(secret, user, reason, advice):
    spec = ClusterApiSpec(machine_deployment="md-0", namespace="prod", kubeconfig_secret=secret)
    with pytest.raises(ConditionError, match=advice) as raised:
        async with calling(spec):
            raise Forbidden(403, f'User "{user}" cannot list resource "machinedeployments"')
    assert raised.value.reason == reason

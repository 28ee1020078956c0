import pytest

from elbowroom.api.podrange import POD_RANGES, PodRange
from elbowroom.ipam.model.ranges import range_of
from elbowroom.kube import errors, meta
from tests.support.ranges import manifest, pod_range


def selector(**requirement):
    return {"ipv4": {"cidr": "10.0.0.0/8"}, "nodeSelector": {"matchExpressions": [requirement]}}


@pytest.mark.parametrize(
    ("spec", "field", "cause"),
    [
        ({}, "spec", "needs ipv4, ipv6 or both"),
        ({"ipv4": {"cidr": "10.1.0.0"}}, "spec.ipv4.cidr", "is not a CIDR"),
        ({"ipv4": {"cidr": "10.1.0.0/33"}}, "spec.ipv4.cidr", "is not a CIDR"),
        (
            {"ipv4": {"cidr": "10.1.300.0/24", "nodeMaskSize": 26}},
            "spec.ipv4.cidr",
            "is not a CIDR",
        ),
        ({"ipv4": {"cidr": "10.1.0.5/20"}}, "spec.ipv4.cidr", "host bits"),
        ({"ipv4": {"cidr": "10.1.0.5/32"}}, "spec.ipv4.cidr", "smallest block"),
        ({"ipv4": {"cidr": "fd00::/48"}}, "spec.ipv4.cidr", "must be IPv4"),
        ({"ipv6": {"cidr": "10.1.0.0/20"}}, "spec.ipv6.cidr", "must be IPv6"),
        (
            {"ipv4": {"cidr": "10.1.0.0/20", "nodeMaskSize": 19}},
            "spec.ipv4.nodeMaskSize",
            "not fit",
        ),
        ({"ipv4": {"cidr": "10.1.0.0/20", "nodeMaskSize": 31}}, "spec.ipv4.nodeMaskSize", "30"),
        ({"ipv6": {"cidr": "fd00::/48", "nodeMaskSize": 40}}, "spec.ipv6.nodeMaskSize", "not fit"),
        ({"ipv6": {"cidr": "fd00::/48", "nodeMaskSize": 127}}, "spec.ipv6.nodeMaskSize", "126"),
        ({"ipv6": {"cidr": "fd00::/112"}}, "spec.ipv6.nodeMaskSize", "default /64"),
        (selector(key="a", operator="In"), "spec.nodeSelector.matchExpressions", "need values"),
        (selector(key="a", operator="Near"), "spec.nodeSelector.matchExpressions", "Near"),
    ],
)
async def test_the_server_and_the_model_refuse_alike(cluster, spec, field, cause):
    bad = manifest(POD_RANGES, "bad", spec=spec)
    with pytest.raises(errors.Invalid) as refusal:
        await cluster.create(POD_RANGES, bad)
    assert field in str(refusal.value)
    assert cause in str(refusal.value)
    assert "evaluating rule" not in str(refusal.value)
    assert range_of(meta.convert(bad, PodRange)).problem.startswith(field)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"ipv4": {"cidr": "10.2.0.0/20"}}, "spec.ipv4.cidr"),
        ({"ipv6": {"cidr": "fd00::/48"}}, "spec.ipv6"),
        ({"ipv4": None, "ipv6": {"cidr": "fd00::/48"}}, "spec.ipv4"),
    ],
)
async def test_the_cidrs_cannot_change(cluster, change, field):
    made = await cluster.create(POD_RANGES, pod_range("r", "10.1.0.0/20 by 24"))
    with pytest.raises(errors.Invalid, match=f"{field}: .*cannot be"):
        await cluster.client.patch(POD_RANGES, made, {"spec": change})


async def test_the_other_fields_can_change(cluster):
    made = await cluster.create(POD_RANGES, pod_range("r", "10.1.0.0/20 by 24"))
    spec = {
        "ipv4": {"nodeMaskSize": 26},
        "disabled": True,
        "nodeSelector": {"matchLabels": {"a": "b"}},
    }
    changed = await cluster.client.patch(POD_RANGES, made, {"spec": spec})
    assert (changed.spec.ipv4.node_mask_size, changed.spec.disabled) == (26, True)

import pytest

from elbowroom.api.diskvolume import DiskVolume, DiskVolumeSpec, DiskVolumeStatus, IoLimits
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import ObjectMeta
from elbowroom.storage.model import io_limits, volume_requests
from tests.support.io_limits import parameters


def test_each_parameter_of_a_class_overrides_its_own_default():
    defaults = parameters(read_iops="100", write_iops="200", read_bytes_per_second="1.5Gi")
    overrides = parameters(read_iops="5k", write_iops="unlimited", write_bytes_per_second="100M")
    assert io_limits.limits_of(defaults, overrides) == IoLimits(5000, 0, 3 * 2**29, 10**8)
    assert io_limits.limits_of({"node": "n1"}, {}) is None


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ({"read_iops": "0"}, "read-iops: '0' is less than the minimum of 2: use .* or unlimited"),
        ({"read_iops": "1"}, "less than the minimum"),
        ({"read_iops": "-5"}, "less than the minimum"),
        ({"read_iops": "2.5"}, "not a whole number"),
        ({"read_iops": ""}, "not a whole number"),
        ({"read_iops": "5 wbps=1"}, "not a whole number"),
        ({"write_iops": "5G"}, "more than the maximum"),
        ({"write_bytes_per_second": "100m"}, "not a whole number: use a value such as 200Mi"),
        ({"write_bytes_per_second": "100MB/s"}, "not a whole number"),
        ({"write_bytes_per_second": "100"}, "less than the minimum of 4096"),
        ({"read_bytes_per_second": "1e30"}, "more than the maximum"),
        ({"read_iop": "5"}, "did you mean elbowroom.dev/read-iops"),
    ],
)
def test_a_bad_parameter_is_named_in_either_kind_of_class(given, why):
    with pytest.raises(BadInput, match=why):
        io_limits.checked_mutable(parameters(**given))
    with pytest.raises(BadInput, match=why):
        volume_requests.parameters_of(parameters(pool="ssd", **given))


def test_an_agent_that_answers_without_the_condition_is_too_old():
    spec = DiskVolumeSpec("n1", "ssd", "vg", 1, io_limits=IoLimits(read_iops=5))
    status = DiskVolumeStatus(observed_generation=1, phase="Ready")
    volume = DiskVolume(ObjectMeta("a", generation=2), spec=spec, status=status)
    assert io_limits.enforcement(volume) is None
    status.observed_generation = 2
    assert io_limits.enforcement(volume).reason == "AgentTooOld"
    spec.io_limits = None
    assert io_limits.enforcement(volume).status == "True"

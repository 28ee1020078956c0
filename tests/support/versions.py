"""The Kubernetes versions, other than the default, on which tests/versions runs."""

from typing import NamedTuple

import pytest

from elbowroom.sandbox import binaries


class Version(NamedTuple):
    number: str
    gates: tuple[str, ...] = ()

    def __str__(self):
        return self.number + "-with-later-gates" * bool(self.gates)


OLDER = [Version(each) for each in binaries.TESTED_VERSIONS[:-1]]
# Off in 1.34, on by default in a later version, and about objects that Elbowroom uses.
LATER = Version(
    "1.34",
    (
        # 1.35
        "NominatedNodeNameForExpectation",
        "ClearingNominatedNodeNameAfterBinding",
        "DeploymentReplicaSetTerminatingReplicas",
        "MutableCSINodeAllocatableCount",
        "PodTopologyLabelsAdmission",
        "WatchListClient",
        # 1.36
        "RelaxedServiceNameValidation",
        "StrictIPCIDRValidation",
        "WatchCacheInitializationPostStartHook",
        # 1.37
        "ConcurrentWatchObjectDecode",
        "MaxUnavailableStatefulSet",
        "SELinuxMount",
    ),
)


def on(*versions):
    """For `pytestmark`: runs a module's tests on each, one control plane after the other."""
    return [pytest.mark.e2e, pytest.mark.parametrize("version", versions, ids=str, scope="module")]

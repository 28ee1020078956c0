"""When a group may launch a machine again after a failure (`status.setback`)."""

from datetime import datetime, timedelta

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import LaunchBackoff
from elbowroom.kube.errors import ConditionError, Failure

# The reason for an error of the Kubernetes API server, which is no fault of the group.
CLUSTER_ERROR = "ClusterError"
MAX_DELAY = timedelta(minutes=10)
_FIRST_DELAY = timedelta(seconds=5)


def with_reason(error: Failure) -> ConditionError:
    return error if isinstance(error, ConditionError) else ConditionError(str(error), CLUSTER_ERROR)


def stored(group: NodeGroup) -> LaunchBackoff | None:
    """Return the stored backoff, or None if the spec has changed since or no launch has failed."""
    last = group.status.setback
    return last if last and last.failures and last.generation == group.metadata.generation else None


def retry_time(setback: LaunchBackoff, longest: timedelta = MAX_DELAY) -> datetime:
    delay: timedelta = _FIRST_DELAY * 2 ** min(setback.failures - 1, 16)
    return setback.time + min(delay, longest)

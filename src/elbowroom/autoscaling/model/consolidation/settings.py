"""Reads a NodeGroup's `scaling.consolidation`."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime

from elbowroom.api.consolidation import Consolidation
from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.model.groups import scaling_of
from elbowroom.headroom.model import durations, schedules
from elbowroom.kube import meta
from elbowroom.kube.errors import BadInput

_LONGEST_WINDOW = 366 * durations.DAY


def consolidation_of(group: NodeGroup) -> Consolidation | None:
    scaling = scaling_of(group, "Elbowroom")
    return scaling.consolidation if scaling else None


def settle_seconds(group: NodeGroup) -> int:
    assert group.spec.scaling
    return group.spec.scaling.settle_seconds


def at_once(group: NodeGroup, size: int) -> int:
    """Return `maxNodes` as a number, for a group of this size."""
    settings = consolidation_of(group)
    most = settings.max_nodes if settings else 0
    return most if isinstance(most, int) else -(-int(most.removesuffix("%")) * size // 100)


def problem(group: NodeGroup) -> str | None:
    """Return a mistake in the windows, which the CRD's rules cannot find."""
    try:
        list(_windows(group))
    except BadInput as error:
        return str(error)
    return None


def why_off(group: NodeGroup) -> str | None:
    """Say why the operator evicts no pod from the group's nodes until its spec changes."""
    if scaling_of(group, "ClusterAutoscaler"):
        return f"NodeGroup {group.name} is scaled by cluster-autoscaler"
    if group.terminating:
        return f"NodeGroup {group.name} is being deleted"
    if consolidation_of(group) is None:
        return f"NodeGroup {group.name} has no spec.scaling.consolidation"
    if not at_once(group, 1):
        return f"maxNodes of NodeGroup {group.name} is 0"
    mistake = problem(group)
    return mistake and f"NodeGroup {group.name} is invalid: {mistake}"


def why_paused(group: NodeGroup, now: datetime) -> str | None:
    """Say why the operator evicts no pod from the group's nodes at this time."""
    if why := why_off(group):
        return why
    states = [window.state(now.timestamp()) for window in _windows(group)]
    if not states or any(is_open for is_open, _ in states):
        return None
    closed, opens = f"no window of NodeGroup {group.name} is open", min(x for _, x in states)
    if math.isinf(opens):
        return closed
    return f"{closed} until {meta.timestamp(datetime.fromtimestamp(opens, UTC))}"


def _windows(group: NodeGroup) -> Iterator[schedules.Window]:
    settings = group.spec.scaling.consolidation if group.spec.scaling else None
    for index, each in enumerate(settings.windows if settings else ()):
        try:
            seconds = durations.seconds(each.duration)
            if not 1 <= seconds <= _LONGEST_WINDOW:
                raise BadInput(f"the duration {each.duration} is not from 1s to 366d")
            window = schedules.Window(
                schedules.cron(each.cron), schedules.zone(each.time_zone), seconds
            )
        except BadInput as error:
            raise BadInput(f"spec.scaling.consolidation.windows[{index}]: {error}") from None
        yield window

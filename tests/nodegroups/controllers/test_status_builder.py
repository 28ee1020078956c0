"""What a group's status says after a failure."""

from datetime import timedelta

import pytest

from elbowroom.api.nodegroup_status import (
    MACHINE_DELETED,
    OUTDATED,
    SCALED_DOWN,
    Member,
    NodeGroupStatus,
)
from elbowroom.cloudstack.errors import BadCredentials, NoReply
from elbowroom.kube import errors
from elbowroom.nodegroups.controllers import status_builder
from elbowroom.nodegroups.model import launch_backoff
from tests.support.fleet import Fleet

API_ERRORS = [
    errors.ServerError(500, "etcd is slow"),
    errors.OutcomeUnknown("no reply"),
    errors.Forbidden(403, "secrets is forbidden"),
]


def test_refused_keys_name_their_secret():
    fleet = Fleet(credentialsSecret="prod-keys")
    error = BadCredentials("listZones", 401, "unable to verify user credentials")
    [ready] = status_builder.status_after_error(fleet.group, error, fleet.now).conditions
    assert (ready.reason, "Secret prod-keys" in ready.message) == ("BadCredentials", True)


@pytest.mark.parametrize("error", API_ERRORS)
async def test_an_error_of_the_api_server_neither_marks_nor_clears_a_group(error):
    fleet = Fleet()
    await fleet.settle()
    status = status_builder.status_after_error(fleet.group, error, fleet.now)
    assert (status.conditions[0].reason, status.setback) == ("ClusterError", None)

    # The same where only the look-ups for a deploy have failed.
    fleet.launch_blocked = launch_backoff.with_reason(error)
    await fleet.settle()
    assert (fleet.ready.reason, fleet.group.status.setback) == ("ClusterError", None)

    fleet.group.status = status_builder.status_after_error(
        fleet.group, NoReply("no route"), fleet.now
    )
    setback = status_builder.status_after_error(fleet.group, error, fleet.now).setback
    assert (setback.reason, setback.message) == ("CloudUnreachable", "no route")


@pytest.mark.parametrize("error", API_ERRORS)
@pytest.mark.parametrize("fails", ["the token", "the look-ups"])
async def test_a_vm_that_the_api_server_keeps_from_being_deployed_has_not_failed(error, fails):
    fleet = Fleet()
    await fleet.reconcile_once(starts=lambda: False)
    fleet.restart()
    [member] = fleet.group.status.members
    if fails == "the token":
        fleet.token_error = error
    else:
        fleet.launch_blocked = launch_backoff.with_reason(error)
    await fleet.reconcile_once()
    for _ in range(3):
        fleet.wait(fleet.spec.join_timeout_seconds - 1)
        await fleet.reconcile_once()
        assert (fleet.ready.reason, fleet.group.status.setback) == ("ClusterError", None)
    fleet.token_error = fleet.launch_blocked = None
    fleet.wait(60)
    await fleet.settle()
    assert (fleet.ready.status, list(fleet.nodes)) == ("True", [member.name])


@pytest.mark.parametrize("ends_by", ["a VM that joins", "time"])
async def test_a_failure_is_remembered_after_the_group_has_given_up_its_vms(ends_by):
    fleet = Fleet(replicas=3)
    fleet.joins = lambda name: False
    await fleet.settle()
    fleet.wait(fleet.spec.join_timeout_seconds)
    await fleet.settle()
    failed = fleet.now
    await fleet.scale(0)
    assert (fleet.group.status.setback, fleet.group.status.last_failure) == (None, failed)
    if ends_by == "time":
        fleet.now += timedelta(days=1)
    else:
        fleet.joins, fleet.group.spec.replicas = lambda name: True, 1
        await fleet.reconcile_once()
        assert fleet.group.status.last_failure == failed
    await fleet.settle()
    assert fleet.group.status.last_failure is None


def test_a_held_machine_is_not_said_to_be_drained():
    def events(reason):
        member = Member("a", "Draining", machine="m0", vm_id="1", reason=reason)
        after = NodeGroupStatus(members=[member])
        return [*status_builder.member_events(NodeGroupStatus(), after)]

    assert events(SCALED_DOWN) == [("Draining", "draining a")]
    assert events(MACHINE_DELETED) == events(OUTDATED) == []

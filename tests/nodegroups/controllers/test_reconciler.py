"""Single passes of the node-group controller, against the API server alone."""

import contextlib
from datetime import UTC, datetime

import pytest
import structlog

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, FINALIZER, NODE_GROUPS
from elbowroom.autoscaling.part import pod_cidr_counter
from elbowroom.kube import errors
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Handover, Term
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.controllers.reconciler import NodeGroupReconciler
from elbowroom.nodegroups.providers.cloud_clients import CloudClients
from tests.support import fleet

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
async def keeper(cluster, proxy):
    """Of one group, whose credentials do not exist."""
    body = fleet.manifest()
    body["metadata"]["finalizers"] = [FINALIZER]
    await cluster.create(NODE_GROUPS, body)
    async with (
        connect(Credentials(proxy.kubeconfig), "test") as client,
        contextlib.aclosing(CloudClients(client, "kube-system", Term(Handover.CLEAN))) as clouds,
    ):
        caches, events = Caches(client), Recorder(client, "test")
        parts = (
            caches.of(ALL_NODE_GROUPS),
            CachedClusterState(caches),
            pod_cidr_counter(caches),
            clouds,
        )
        yield NodeGroupReconciler(client, events, *parts, clock=lambda: NOW)


@pytest.mark.parametrize("code", [409, 403])
async def test_a_failure_to_report_an_error_does_not_replace_it(proxy, keeper, code):
    proxy.answer("PATCH", "/nodegroups/w/status", code)
    with structlog.testing.capture_logs() as logs, pytest.raises(ConditionError, match="no Secret"):
        await keeper._reconcile("w")
    assert [each["log_level"] for each in logs if "injected" in str(each)] == ["warning"]


async def test_only_a_fault_of_the_groups_own_marks_it_as_failing(cluster, proxy, keeper):
    fault = proxy.answer("GET", "/secrets/cloudstack", 403, times=99)
    with pytest.raises(errors.Forbidden):
        await keeper._reconcile("w")
    status = (await cluster.client.get(NODE_GROUPS, "w")).status
    assert (status.conditions[0].reason, status.setback) == ("ClusterError", None)
    fault.lift()
    with pytest.raises(ConditionError):
        await keeper._reconcile("w")
    setback = (await cluster.client.get(NODE_GROUPS, "w")).status.setback
    assert (setback.reason, setback.time) == ("NoCredentials", NOW)

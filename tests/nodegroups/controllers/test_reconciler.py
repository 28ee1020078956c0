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
from elbowroom.nodegroups.providers.registry import ProviderRegistry
from tests.support import fleet

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
async def reconciler(cluster, proxy):
    """A reconciler of one group, whose credentials do not exist."""
    body = fleet.manifest()
    body["metadata"]["finalizers"] = [FINALIZER]
    await cluster.create(NODE_GROUPS, body)
    async with connect(Credentials(proxy.kubeconfig), "test") as client:
        caches, events = Caches(client), Recorder(client, "test")
        shared = caches.of(ALL_NODE_GROUPS), CachedClusterState(caches)
        term, counter = Term(Handover.CLEAN), pod_cidr_counter(caches)
        providers = ProviderRegistry(client, "kube-system", term, *shared, counter)
        async with contextlib.aclosing(providers):
            yield NodeGroupReconciler(client, events, *shared, providers, clock=lambda: NOW)


@pytest.mark.parametrize("code", [409, 403])
async def test_a_failure_to_report_an_error_does_not_replace_it(proxy, reconciler, code):
    proxy.answer("PATCH", "/nodegroups/w/status", code)
    with structlog.testing.capture_logs() as logs, pytest.raises(ConditionError, match="no Secret"):
        await reconciler._reconcile("w")
    assert [each["log_level"] for each in logs if "injected" in str(each)] == ["warning"]


async def test_only_a_fault_of_the_groups_own_marks_it_as_failing(cluster, proxy, reconciler):
    fault = proxy.answer("GET", "/secrets/cloudstack", 403, times=99)
    with pytest.raises(errors.Forbidden):
        await reconciler._reconcile("w")
    status = (await cluster.client.get(NODE_GROUPS, "w")).status
    assert (status.conditions[0].reason, status.setback) == ("ClusterError", None)
    fault.lift()
    with pytest.raises(ConditionError):
        await reconciler._reconcile("w")
    setback = (await cluster.client.get(NODE_GROUPS, "w")).status.setback
    assert (setback.reason, setback.time) == ("NoCredentials", NOW)

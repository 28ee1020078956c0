"""Sends the CKS commands that change a cluster, and interprets their errors and lost replies."""

import asyncio
import itertools
import time
from collections.abc import Collection
from typing import Self

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.changes import Change
from elbowroom.cloudstack.cks.view import is_busy, read_cluster
from elbowroom.cloudstack.client import Accepted, CloudStackClient, Parameters
from elbowroom.cloudstack.objects import Job, KubernetesCluster
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.errors import ConditionError

SCALE = "scaleKubernetesCluster"
ADD = "addNodesToKubernetesCluster"
REMOVE = "removeNodesFromKubernetesCluster"
START = "startKubernetesCluster"

# How long a job is given to change its cluster's state.
_BEGIN_SECONDS = 120
_POLL = Backoff(0.05, 5)
# CKS gives every failure the code 530, so only its text shows the cause.
_BY_TEXT: dict[str, type[errors.CloudError]] = {
    "Resource limits prevent": errors.LimitReached,
    "Maximum cluster size": errors.LimitReached,
    "insufficient capacity": errors.NoCapacity,
    "plugin is disabled": errors.Unsupported,
}


class CksBusy(ConditionError):
    reason = "CksBusy"

    @classmethod
    def on(cls, cluster: KubernetesCluster) -> Self:
        return cls(
            f"CKS is at work on the cluster, which is {cluster.state}: try again when it has ended."
            " If its job has failed or was lost in a restart of the management server, run"
            f" `elbowroom cks repair {cluster.name} --assume-idle`"
        )


class CksCall(Change):
    command: str
    before: KubernetesCluster
    size: int | None = None
    node_ids: list[str] = []

    @property
    def call(self) -> tuple[str, Parameters]:
        return self.command, {"id": self.before.id, "size": self.size, "nodeids": self.node_ids}

    async def apply(self, cloud: CloudStackClient) -> str:
        earlier = await self._running_jobs(cloud)
        try:
            return await cloud.write(*self.call, lambda: self._find_job(cloud, earlier))
        except errors.CloudError as error:
            if "state and can not be scaled" in error.text:
                cluster = await read_cluster(cloud, self.before.id)
                if is_busy(cluster):
                    raise CksBusy.on(cluster) from error
            for text, kind in _BY_TEXT.items():
                if text in error.text:
                    raise kind(self.command, error.code, error.text) from None
            raise

    async def _find_job(self, cloud: CloudStackClient, earlier: Collection[str]) -> Accepted | None:
        """Look for a lost call's job. Jobs name no cluster, so this cluster must have changed."""
        deadline = time.monotonic() + _BEGIN_SECONDS
        for poll in itertools.count(1):
            # In this order, so that a job that ends between the two calls is seen by the second.
            jobs = [id for id in await self._running_jobs(cloud) if id not in earlier]
            now = await read_cluster(cloud, self.before.id)
            changed = _fingerprint(now) != _fingerprint(self.before)
            if changed and not is_busy(now):
                return Accepted()
            if changed and len(jobs) == 1:
                return Accepted(job_id=jobs[0])
            if not jobs or time.monotonic() > deadline:
                if changed:
                    raise CksBusy.on(now)
                break
            await asyncio.sleep(_POLL.delay(poll))
        return None

    async def _running_jobs(self, cloud: CloudStackClient) -> list[str]:
        jobs = await cloud.all(Job, listall=True)
        ending = f".{self.command}cmd".lower()
        return [x.jobid for x in jobs if not x.jobstatus and x.cmd.lower().endswith(ending)]


def _fingerprint(cluster: KubernetesCluster) -> object:
    return cluster.state, cluster.size, [vm.id for vm in cluster.virtualmachines]

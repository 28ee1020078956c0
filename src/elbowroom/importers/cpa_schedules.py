"""Converts the CronJobs that resize placeholders to a Headroom's schedules.

Each CronJob sets a size, which lasts until the next one runs. A schedule has a fixed duration and
only raises the size. So the two are equal only if one size is never above the others, and each of
the others always lasts equally long.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cronsim import CronSim

from elbowroom.api.headroom import HeadroomSpec, MinSize, Schedule, Size
from elbowroom.cluster.components import dig
from elbowroom.headroom.model import durations, proportional, schedules
from elbowroom.kube import meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, Object, Struct
from elbowroom.kube.objects.cluster import ConfigMap
from elbowroom.kube.resource import Resource

# Four years have a leap day, and every change of summer time.
_FIRST, _LAST = datetime(2028, 1, 1, tzinfo=UTC), datetime(2032, 1, 1, tzinfo=UTC)
_MOST_RUNS = 40_000
_AMOUNTS = {*range(10), *(2**power for power in range(21))}
_REPLICAS = re.compile(r"""--replicas[= ]+["']?([0-9]{1,9})\b""")


class _CronJobSpec(Struct):
    schedule: str = ""
    time_zone: str = ""
    suspend: bool = False
    job_template: Json = {}


class CronJob(Object, kw_only=True):
    spec: _CronJobSpec


class _Container(Struct):
    command: list[str] = []
    args: list[str] = []


class _Pod(Struct):
    containers: list[_Container] = []
    volumes: list[Json] = []


CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs", CronJob, namespaced=True)


@dataclass(frozen=True)
class Switch:
    """A CronJob, and the size that it sets. None if its script does not tell."""

    job: CronJob
    size: MinSize | None


def script_of(job: CronJob, config_maps: Iterable[ConfigMap]) -> str:
    """Return the job's command lines, and the text of the ConfigMaps that it mounts."""
    pod = meta.convert(dig(job.spec.job_template, "spec", "template", "spec") or {}, _Pod)
    mounted = [dig(each, "configMap", "name") for each in pod.volumes]
    words = [word for each in pod.containers for word in (*each.command, *each.args)]
    texts = [text for each in config_maps if each.name in mounted for text in each.data.values()]
    return " ".join([*words, *texts])


def mentions(script: str, name: str) -> bool:
    return name in re.split(r"[^-.\w]+", script)


def scaled_to(script: str) -> MinSize | None:
    """Return the size that a script sets with one `kubectl scale`."""
    found = _REPLICAS.findall(script)
    return MinSize(replicas=int(found[0])) if len(found) == 1 else None


def carry_over(switches: Sequence[Switch], spec: HeadroomSpec) -> list[str]:
    """Set the spec's size and schedules if they can equal the CronJobs. Return the notes."""
    if not switches:
        return []
    jobs = ", ".join(f"CronJob {each.job.name}" for each in switches)
    try:
        least, spec.schedules = _schedules([x for x in switches if not x.job.spec.suspend])
    except BadInput as error:
        return [f"left out {jobs}, because {error}: write the Headroom's schedules yourself"]
    spec.size = Size(least.linear, least.ladder, least.replicas)
    notes = [f"the Headroom's size and schedules replace {jobs}: delete them"]
    if not all(each.job.spec.time_zone for each in switches):
        notes.append("a CronJob without timeZone is taken to run in UTC")
    return notes


def _schedules(switches: Sequence[Switch]) -> tuple[MinSize, list[Schedule]]:
    sizes = [each.size for each in switches if each.size is not None]
    if len(sizes) < len(switches):
        raise BadInput("a script does not tell which size it sets")
    if len(sizes) < 2:
        raise BadInput("fewer than two of them run, so no size ever ends")
    least = next((x for x in sizes if all(_is_never_above(x, other) for other in sizes)), None)
    if least is None:
        raise BadInput("no size is the lowest for every cluster, and a schedule only raises it")
    runs = sorted((time, index) for index, x in enumerate(switches) for time in _runs(x.job))
    lasts: dict[int, set[float]] = {index: set() for index in range(len(switches))}
    for (time, index), (end, _) in itertools.pairwise(runs):
        if time == end:
            raise BadInput("two of them run at the same time")
        lasts[index].add(end - time)
    found = []
    for index, (switch, size) in enumerate(zip(switches, sizes, strict=True)):
        if size != least:
            if len(lasts[index]) != 1:
                raise BadInput(f"the size of {switch.job.name} does not always last equally long")
            spec, duration = switch.job.spec, durations.formatted(lasts[index].pop())
            found.append(Schedule(spec.schedule, duration, size, spec.time_zone or "UTC"))
    return least, found


def _runs(job: CronJob) -> Iterator[float]:
    zone = schedules.zone(job.spec.time_zone or "UTC")
    for count, time in enumerate(
        CronSim(schedules.cron(job.spec.schedule), _FIRST.astimezone(zone))
    ):
        if time >= _LAST:
            return
        if count > _MOST_RUNS:
            raise BadInput(f"{job.name} runs more than once an hour")
        yield time.timestamp()


def _is_never_above(low: MinSize, high: MinSize) -> bool:
    """Compare the two at each ladder step, and at sizes from one node to a million."""
    ladders = [each.ladder for each in (low, high) if each.ladder]
    nodes = _AMOUNTS.union(step[0] for each in ladders for step in each.nodes_to_replicas)
    cores = _AMOUNTS.union(step[0] for each in ladders for step in each.cores_to_replicas)
    clusters = (
        proportional.ClusterSize(n * with_cordoned, c * 1000 * with_cordoned, n, c * 1000)
        for n, c, with_cordoned in itertools.product(nodes, cores, (1, 2))
    )
    return all(_replicas(low, each) <= _replicas(high, each) for each in clusters)


def _replicas(size: MinSize, cluster: proportional.ClusterSize) -> int:
    return proportional.replicas(size, cluster) if size.replicas is None else size.replicas

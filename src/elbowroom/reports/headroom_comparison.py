"""`headroom simulate`: compares sizing policies on a recorded trace of pods."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import msgspec

from elbowroom.api.headroom import Auto, Headroom, HeadroomSpec, Placeholder, Size
from elbowroom.headroom.model import durations, simulation
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.replay import Replay, Steps, area
from elbowroom.kube.errors import BadInput
from elbowroom.reports.trace import Trace

_POINTS = 60


@dataclasses.dataclass(frozen=True)
class SimulationOptions:
    lead_seconds: int
    warm_up_seconds: int
    settling_time: str
    node_millicores: int
    # If None, the 90th percentile of the CPU requests in the trace.
    placeholder_millicores: int | None
    hit_rates: Sequence[float]
    replicas: Sequence[int]
    percents: Sequence[float]
    headrooms: Sequence[Headroom]


class PolicyResult(msgspec.Struct, rename="camel"):
    name: str
    hit_rate: float
    idle_core_hours: float
    # Means over equal spans of the scored time.
    idle_cores: list[float]


class Comparison(msgspec.Struct, rename="camel"):
    pods: int
    skipped_pods: int
    seconds: int
    lead_time_seconds: int
    placeholder_cpu: int
    requested_cores: list[float]
    policies: list[PolicyResult]


def compare(trace: Trace, options: SimulationOptions) -> Comparison:
    first = min(pod.created for pod in trace.pods)
    # The pods of the first second count as running already.
    replay = Replay(trace.pods, options.lead_seconds, first + max(1, options.warm_up_seconds))
    if not replay.scored:
        span = durations.formatted(replay.end - first)
        raise BadInput(f"no pod is left to score: the last comes {span} after the first")
    sizes = sorted(pod.millicores for pod in trace.pods)
    unit = options.placeholder_millicores or max(1, sizes[math.ceil(len(sizes) * 0.9) - 1])
    placeholder = Placeholder({"cpu": f"{unit}m"})
    specs = {
        name: HeadroomSpec(placeholder, size, settling_time=options.settling_time)
        for name, size in _sizes(replay, unit, options).items()
    } | {f"Headroom {each.name}": each.spec for each in options.headrooms}
    policies = {name: _policy(name, spec) for name, spec in specs.items()}
    return Comparison(
        pods=len(replay.scored),
        skipped_pods=trace.skipped,
        seconds=replay.end - replay.start,
        lead_time_seconds=replay.lead,
        placeholder_cpu=unit,
        requested_cores=_means(replay, replay.demand),
        policies=[_outcome(replay, *each, options.node_millicores) for each in policies.items()],
    )


def _sizes(replay: Replay, unit: int, options: SimulationOptions) -> dict[str, Size]:
    sizes = {"no headroom": Size(replicas=0)}
    sizes |= {f"replicas: {each}": Size(replicas=each) for each in options.replicas}
    sizes |= {f"percentOfRequests: {x:g}": Size(percent_of_requests=x) for x in options.percents}
    for rate in options.hit_rates:
        sizes[f"auto: {rate:g}"] = Size(auto=Auto(rate))
        best = math.ceil(replay.least_fixed(math.ceil(len(replay.scored) * rate / 100)) / unit)
        sizes[f"replicas: {best} (hindsight for {rate:g})"] = Size(replicas=best)
    return sizes


def _policy(name: str, spec: HeadroomSpec) -> HeadroomPolicy:
    try:
        policy = HeadroomPolicy.of(spec)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    if "cpu" not in policy.unit:
        raise BadInput(f"{name}: spec.placeholder.requests: needs cpu, as only CPU is replayed")
    return dataclasses.replace(policy, unit={"cpu": policy.unit["cpu"]})


def _outcome(
    replay: Replay, name: str, policy: HeadroomPolicy, node_millicores: int
) -> PolicyResult:
    buffer = simulation.whole_placeholders(replay, policy, node_millicores)
    score, idle = replay.score(buffer), replay.idle(replay.capacity(buffer))
    return PolicyResult(
        name, round(score.hit_rate, 2), round(score.idle_core_hours, 2), _means(replay, idle)
    )


def _means(replay: Replay, millicores: Steps) -> list[float]:
    span = replay.end - replay.start
    edges = sorted({replay.start + span * point // _POINTS for point in range(_POINTS + 1)})
    return [
        round(area(millicores, start, end) / (end - start) / 1000, 2)
        for start, end in itertools.pairwise(edges)
    ]

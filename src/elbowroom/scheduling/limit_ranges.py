"""The defaults and bounds of LimitRanges, as the API server's LimitRanger applies them."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import quantity
from elbowroom.kube.objects.pod import Pod, Requirements
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.objects.templates import ALL_LIMIT_RANGES, Limit, LimitRange
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.scheduling.refusal import Amounts, Refusal, amounts, as_quantity, pod_limits

_CLAIM = "PersistentVolumeClaim"


class _Subject(NamedTuple):
    """A container, pod or PVC, with what it asks for."""

    type: str
    name: str
    requests: Amounts
    limits: Amounts


def defaults(namespace: str, snapshot: Snapshot) -> Requirements:
    """Return the requests and limits of a container that sets none."""
    found = Requirements()
    for each in _in(namespace, snapshot):
        own = Requirements()
        for limit in (x for x in each.spec.limits if x.type == "Container"):
            # The API server fills these in when it stores the LimitRange.
            own.limits |= limit.max | limit.default
            own.requests |= limit.min | limit.max | limit.default | limit.default_request
        found = Requirements(own.requests | found.requests, own.limits | found.limits)
    return found


def pod_refusal(pod: Pod, snapshot: Snapshot) -> Refusal | None:
    """Check a pod that has its defaults already."""
    if not (ranges := _in(pod.metadata.namespace, snapshot)):
        return None
    spec, subjects = pod.spec, []
    for container in (*spec.containers, *spec.init_containers):
        given = container.resources or Requirements()
        asked = amounts(given.requests), amounts(given.limits)
        subjects.append(_Subject("Container", f"container {container.name}", *asked))
    requests = effective_requests(Pod(spec=msgspec.structs.replace(spec, overhead=None)))
    subjects.append(_Subject("Pod", "the pod", requests, pod_limits(spec)))
    above = (x for each in subjects for x in _above_default_limit(each, ranges))
    return _first_refusal(subjects, ranges) or next(above, None)


def claim_refusal(claim: PersistentVolumeClaim, snapshot: Snapshot) -> Refusal | None:
    subject = _Subject(_CLAIM, f"claim {claim.name}", amounts(claim.spec.resources.requests), {})
    return _first_refusal([subject], _in(claim.metadata.namespace, snapshot))


def _in(namespace: str, snapshot: Snapshot) -> list[LimitRange]:
    return [each for each in snapshot[ALL_LIMIT_RANGES] if each.metadata.namespace == namespace]


def _first_refusal(subjects: list[_Subject], ranges: list[LimitRange]) -> Refusal | None:
    for each in ranges:
        for limit in each.spec.limits:
            for subject in (x for x in subjects if x.type == limit.type):
                for check in (_below_min, _above_max, _above_ratio):
                    for refusal in check(subject, limit, f"LimitRange {each.key}"):
                        return refusal
    return None


def _below_min(subject: _Subject, limit: Limit, owner: str) -> Iterator[Refusal]:
    for name, least in amounts(limit.min).items():
        bound = as_quantity(name, least)
        rule = f"{owner} requires at least {bound} of {name} for a {limit.type}"
        fix = f"Set the {name} request of {subject.name} to {bound} or more"
        if name not in subject.requests:
            yield Refusal("quota", f"{rule}, and {subject.name} requests none", f"{fix}.")
        elif subject.requests[name] < least:
            asked = as_quantity(name, subject.requests[name])
            fix += f", or lower min.{name} of {owner} to {asked}."
            yield Refusal("quota", f"{rule}, and {subject.name} requests {asked}", fix)


def _above_max(subject: _Subject, limit: Limit, owner: str) -> Iterator[Refusal]:
    for name, most in amounts(limit.max).items():
        bound = as_quantity(name, most)
        rule = f"{owner} allows at most {bound} of {name} for a {limit.type}"
        request, ceiling = subject.requests.get(name, 0), subject.limits.get(name)
        if ceiling is None and subject.type != _CLAIM:
            fix = f"Give {subject.name} a {name} limit of {bound} or less."
            yield Refusal("quota", f"{rule}, and {subject.name} has no limit", fix)
        elif (largest := max(request, ceiling or 0)) > most:
            asked = as_quantity(name, largest)
            what = "request" if largest == request else "limit"
            fix = (
                f"Lower the {name} {what} of {subject.name} to {bound},"
                f" or raise max.{name} of {owner} to {asked}."
            )
            yield Refusal("quota", f"{rule}, and {subject.name} has a {what} of {asked}", fix)


def _above_ratio(subject: _Subject, limit: Limit, owner: str) -> Iterator[Refusal]:
    for name, ratio in limit.max_limit_request_ratio.items() if subject.type != _CLAIM else ():
        rule = f"{owner} allows a {name} limit of at most {ratio} times the request"
        request, ceiling = subject.requests.get(name), subject.limits.get(name)
        if not (request and ceiling):
            lacks = f"{subject.name} has no {'limit' if request else 'request'}"
            fix = (
                f"Give {subject.name} a {name} request, and a limit of at most {ratio} times that."
            )
            yield Refusal("quota", f"{rule}, and {lacks}", fix)
        elif ceiling > (most := request * quantity.milli(ratio) // 1000):
            has = f"{as_quantity(name, ceiling)} for a request of {as_quantity(name, request)}"
            fix = (
                f"Lower the {name} limit of {subject.name} to {as_quantity(name, most)}, or raise"
                f" maxLimitRequestRatio.{name} of {owner} to {-(-ceiling // request)}."
            )
            yield Refusal("quota", f"{rule}, and {subject.name} has {has}", fix)


def _above_default_limit(subject: _Subject, ranges: list[LimitRange]) -> Iterator[Refusal]:
    """A default limit below the container's own request makes the pod invalid."""
    for name, ceiling in subject.limits.items() if subject.type == "Container" else ():
        setting = (x for x in ranges for y in x.spec.limits if name in y.max | y.default)
        if subject.requests.get(name, 0) > ceiling and (owner := next(setting, None)):
            asked = as_quantity(name, subject.requests[name])
            reason = (
                f"LimitRange {owner.key} gives {subject.name} a {name} limit of"
                f" {as_quantity(name, ceiling)}, below its request of {asked}"
            )
            yield Refusal(
                "quota", reason, f"Give {subject.name} a {name} limit of {asked} or more."
            )

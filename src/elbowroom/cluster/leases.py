"""Whether a Lease is being renewed, and so whether its holder is running."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from elbowroom.kube.objects.cluster import Lease

_CLOCK_SKEW_SECONDS = 5
_DEFAULT_DURATION_SECONDS = 15
# The most that the operator's --lease-seconds takes.
_MAX_DURATION_SECONDS = 3600


def looks_renewed(lease: Lease, now: datetime) -> bool:
    """Whether the Lease has a holder, and a renewTime within one lease duration of now."""
    return _seconds_left(lease, now) > 0


def is_dated_ahead(lease: Lease, now: datetime) -> bool:
    """Whether renewTime is so far in the future that one reading of the Lease tells nothing."""
    spec = lease.spec
    ahead = bool(spec.holder_identity and spec.renew_time and spec.renew_time > now)
    return ahead and not looks_renewed(lease, now)


def _lifetime(lease: Lease) -> float:
    seconds = lease.spec.lease_duration_seconds or _DEFAULT_DURATION_SECONDS
    return min(seconds, _MAX_DURATION_SECONDS) + _CLOCK_SKEW_SECONDS


def _seconds_left(lease: Lease, now: datetime) -> float:
    spec = lease.spec
    if not (spec.holder_identity and spec.renew_time):
        return 0
    return _lifetime(lease) - abs((now - spec.renew_time).total_seconds())


class _Renewal(NamedTuple):
    renew_time: datetime | None
    # On the observer's monotonic clock.
    expires: float


class RenewalTracker:
    """Times each Lease from when its renewTime was seen to change, whatever its holder's clock.

    A Lease that is seen for the first time is judged by its renewTime. Waiting for its next
    renewal would let a new leader allocate podCIDRs beside another running allocator.
    """

    def __init__(self) -> None:
        self._by_uid: dict[str, _Renewal] = {}

    def observe(self, leases: Iterable[Lease], now: datetime, monotonic: float) -> frozenset[str]:
        """Record all existing Leases, and return the keys of those that are being renewed."""
        before, self._by_uid, renewed = self._by_uid, {}, set()
        for lease in leases:
            last, renew_time = before.get(lease.uid), lease.spec.renew_time
            if last is None:
                last = _Renewal(renew_time, monotonic + _seconds_left(lease, now))
            elif last.renew_time != renew_time:
                last = _Renewal(renew_time, monotonic + _lifetime(lease))
            self._by_uid[lease.uid] = last
            if lease.spec.holder_identity and monotonic < last.expires:
                renewed.add(lease.key)
        return frozenset(renewed)

"""The two sets of checks: the usual one, and that of `--before-uninstall`."""

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import address_capacity
from elbowroom.reports.doctor import (
    allocators,
    autoscaler,
    blocks,
    calico,
    check,
    cilium,
    claims,
    evidence,
    groups,
    hooks,
    network,
    operator,
    placeholders,
    pools,
    services,
    sizing,
    storage,
    uninstall,
    unreadable,
    waiting,
)
from elbowroom.reports.doctor.finding import Diagnosis

_CHECKS = [
    *check.checks_in(allocators, blocks, network, storage, claims, placeholders, sizing, groups),
    *check.checks_in(autoscaler, operator, evidence, unreadable, waiting),
    *check.checks_in(pools, calico, cilium, services),
    hooks.orphaned,
]
_UNINSTALL_CHECKS = [*check.checks_in(uninstall), hooks.before_uninstall]
QUERIES = tuple(
    dict.fromkeys(
        (
            *address_capacity.QUERIES,
            *waiting.QUERIES,
            *check.queries_of(_CHECKS + _UNINSTALL_CHECKS),
        )
    )
)


def diagnose(snapshot: Snapshot) -> Diagnosis:
    """Run every check but those for uninstalling. Errors are listed before warnings."""
    return check.run_all(_CHECKS, snapshot)


def before_uninstall(snapshot: Snapshot) -> Diagnosis:
    return check.run_all(_UNINSTALL_CHECKS, snapshot)

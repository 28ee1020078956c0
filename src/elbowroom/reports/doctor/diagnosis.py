"""Runs every check."""

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import address_capacity
from elbowroom.reports.doctor import (
    allocators,
    autoscaler,
    blocks,
    check,
    claims,
    evidence,
    groups,
    network,
    operator,
    placeholders,
    sizing,
    storage,
    uninstall,
    unreadable,
)
from elbowroom.reports.doctor.finding import Diagnosis

_CHECKS = (
    *allocators.CHECKS,
    *blocks.CHECKS,
    *network.CHECKS,
    *storage.CHECKS,
    *claims.CHECKS,
    *placeholders.CHECKS,
    *sizing.CHECKS,
    *groups.CHECKS,
    *autoscaler.CHECKS,
    *operator.CHECKS,
    *evidence.CHECKS,
    *unreadable.CHECKS,
)
QUERIES = tuple(
    dict.fromkeys((*address_capacity.QUERIES, *check.queries_of((*_CHECKS, *uninstall.CHECKS))))
)


def diagnose(snapshot: Snapshot) -> Diagnosis:
    """Errors come first."""
    return check.run_all(_CHECKS, snapshot)


def before_uninstall(snapshot: Snapshot) -> Diagnosis:
    return check.run_all(uninstall.CHECKS, snapshot)

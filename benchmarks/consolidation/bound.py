"""The fewest node-hours in which any autoscaler could run all of a trace's pods."""

import itertools
import math

from benchmarks.consolidation.traces import BOOT, HOUR, POD_SLOTS, WAIT


def fewest_nodes(replicas, node):
    """The most that the totals need, or the pods that take over half a node. It may be too few."""
    counts = [math.ceil(sum(replicas.values()) / POD_SLOTS)]
    for resource, room in enumerate(node):
        requests = [(workload.size[resource], count) for workload, count in replicas.items()]
        counts.append(math.ceil(sum(each * count for each, count in requests) / room))
        counts.append(sum(count for each, count in requests if 2 * each > room))
    return max(counts)


def _spans(trace):
    """Each start, end and number of nodes."""
    replicas, changes = {}, []
    for time, steps in itertools.groupby(trace.steps, lambda step: step.time):
        replicas |= {step.workload: step.replicas for step in steps}
        changes.append((time, fewest_nodes(replicas, trace.node)))
    for (start, nodes), (end, _) in itertools.pairwise([*changes, (trace.seconds, 0)]):
        yield start, end, nodes


def node_hours(trace):
    return sum((end - start) * nodes for start, end, nodes in _spans(trace)) / HOUR


def node_hours_with_wait(trace):
    """The same, if each node stays for the wait once it is unneeded, and is bought when needed.

    A load that lasts less than a boot is left out, since no node could come in time.
    """
    spans, total = list(_spans(trace)), 0
    for level in range(1, max(nodes for _, _, nodes in spans) + 1):
        paid_until = 0
        for is_needed, run in itertools.groupby(spans, lambda x, level=level: x[2] >= level):
            times = list(run)
            start, end = times[0][0], times[-1][1]
            if is_needed and (start <= paid_until or end - start >= BOOT):
                until = min(end + WAIT, trace.seconds)
                total, paid_until = total + until - max(start, paid_until), until
    return total / HOUR

"""Turns the arguments of `--drain`, `--lose`, `--lose-any` and `--lose-nodes` into nodes."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from elbowroom.cluster import wording
from elbowroom.cluster.walls import COMPUTE
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import Node
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import PodRole

EACH_NODE = "node"


def named(flag: str, targets: Iterable[str], nodes: Sequence[Node]) -> list[str]:
    """Return the nodes that have one of these names, or one of these labels as KEY=VALUE."""
    names, found = {each.name for each in nodes}, list[str]()
    for target in targets:
        key, is_label, value = target.partition("=")
        if is_label:
            by_value = _by_value(flag, key, nodes)
            if value not in by_value:
                values = f"; its values are {wording.listed(sorted(by_value), 5)}"
                hint = _suggestion(value, by_value) or values
                raise BadInput(f"{flag}: no node has the label {target}{hint}")
            found += by_value[value]
        elif (name := target.removeprefix("node/")) in names:
            found.append(name)
        else:
            raise BadInput(f"{flag}: there is no node {name!r}{_instead_of_node(name, nodes)}")
    return list(dict.fromkeys(found))


def cases(key: str, nodes: Sequence[Node]) -> dict[str, list[str]]:
    """Return the nodes of each case of `--lose-any`, by the argument that `--lose` takes for it."""
    if key == EACH_NODE:
        return {name: [name] for name in sorted(each.name for each in nodes)}
    if "=" in key:
        raise BadInput(f"--lose-any takes `node` or a label's key: did you mean --lose {key}?")
    by_value = _by_value("--lose-any", key, nodes, also=[EACH_NODE])
    return {f"{key}={value}": by_value[value] for value in sorted(by_value)}


def busiest(node_infos: Collection[NodeInfo]) -> list[str]:
    """Sort the nodes by their workloads' largest share of the cluster's CPU, memory or pods."""
    totals = {x: sum(each.allocatable.get(x, 0) for each in node_infos) or 1 for x in COMPUTE}

    def load(node_info: NodeInfo) -> float:
        used = node_info.requested_by(PodRole.WORKLOAD)
        return max(used[name] / totals[name] for name in COMPUTE)

    return [each.name for each in sorted(node_infos, key=lambda node_info: -load(node_info))]


def _by_value(
    flag: str, key: str, nodes: Sequence[Node], also: Sequence[str] = ()
) -> dict[str, list[str]]:
    by_value = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.name):
        if key in node.metadata.labels:
            by_value[node.metadata.labels[key]].append(node.name)
    if not by_value:
        keys = {each for node in nodes for each in node.metadata.labels}.union(also)
        raise BadInput(f"{flag}: no node has the label {key!r}{_suggestion(key, keys)}")
    return by_value


def _instead_of_node(name: str, nodes: Sequence[Node]) -> str:
    """Suggest a label with this value, such as a zone, or else a node with a similar name."""
    labels = {
        f"{key}={x}" for node in nodes for key, x in node.metadata.labels.items() if x == name
    }
    return (
        f"; did you mean {max(labels)}?" if labels else _suggestion(name, [x.name for x in nodes])
    )


def _suggestion(word: str, known: Collection[str]) -> str:
    """Suggest a longer form, such as a label's key with its prefix, or else a similar word."""
    longer = [x for x in known if x.endswith(f"/{word}") or x.startswith(f"{word}.")]
    # Most label keys share a prefix, so only the part after it tells whether two are alike.
    names = {x.rpartition("/")[2]: x for x in sorted(known)}
    alike = difflib.get_close_matches(word.rpartition("/")[2], names, 1)
    close = sorted(longer, key=len) or [names[x] for x in alike]
    return f"; did you mean {close[0]}?" if close else ""

"""Which nodes a PersistentVolume is tied to, by its node affinity."""

from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.kube.selectors import Labels, NodeSelector

# How the topology labels of local drivers end. A zone's label does not.
_NODE_KEYS = ("hostname", "node", "nodename", "nodeid", "metadata.name")
# Each label that says where a PV or a node is, and the label that has replaced it.
_ZONE_KEYS = {
    f"{domain}/{name}": f"topology.kubernetes.io/{name}"
    for domain in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}

Label = tuple[str, str]


def required(volume: PersistentVolume) -> NodeSelector | None:
    """Return the selector that a node must match to use the PV, if it has one."""
    return volume.spec.node_affinity.required if volume.spec.node_affinity else None


def in_zone(volume: PersistentVolume, labels: Labels) -> bool:
    """Check an older PV's zone and region labels. A node with no such label passes."""
    own = volume.metadata.labels
    if not own or labels.keys().isdisjoint(_ZONE_KEYS):
        return True
    return all(
        labels.get(key, labels.get(newer)) in own[key].split("__")
        for key, newer in _ZONE_KEYS.items()
        if own.get(key)
    )


def names_a_node(key: str) -> bool:
    """Whether a label with this key identifies one node."""
    return key.rpartition("/")[2].lower() in _NODE_KEYS


def is_local(volume: PersistentVolume) -> bool:
    return any(local_labels(volume))


def local_labels(volume: PersistentVolume) -> list[list[Label]]:
    """For each term of the PV's node affinity, return the labels of the nodes that hold its data.

    The list of a term is empty if it does not make the PV local, as with a zonal cloud disk.
    """
    selector, labels = required(volume), []
    for term in selector.node_selector_terms if selector else ():
        listing = [each for each in term.requirements if each.operator == "In"]
        # A term's requirements must all hold, so a zone adds nothing to a node's name.
        naming = [each for each in listing if names_a_node(each.key)]
        chosen = naming or (listing if volume.spec.local else ())
        labels.append([(each.key, value) for each in chosen for value in each.values])
    return labels

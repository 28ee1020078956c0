"""Which nodes a PersistentVolume is tied to, by its node affinity."""

from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.kube.selectors import NodeSelector

# How the topology labels of local drivers end. A zone's label does not.
_NODE_KEYS = ("hostname", "node", "nodename", "nodeid", "metadata.name")

Label = tuple[str, str]


def required(volume: PersistentVolume) -> NodeSelector | None:
    """Return the selector that a node must match to use the PV, if it has one."""
    return volume.spec.node_affinity.required if volume.spec.node_affinity else None


def names_a_node(key: str) -> bool:
    """Whether a label with this key identifies one node."""
    return key.rpartition("/")[2].lower() in _NODE_KEYS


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

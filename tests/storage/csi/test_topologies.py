from hypothesis import given
from hypothesis import strategies as st

from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects.node import Node
from elbowroom.rpc import csi_pb2
from elbowroom.storage.csi import topologies

LABEL_SETS = st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from(["", "x", "y"])))


@given(LABEL_SETS, LABEL_SETS)
def test_each_node_ranks_as_the_first_topology_that_it_lies_in(labels, segments):
    nodes = [Node(ObjectMeta(f"n{number}", labels=each)) for number, each in enumerate(labels)]
    expected = {}
    for node in nodes:
        for place, each in enumerate(segments):
            if each.items() <= node.metadata.labels.items():
                expected.setdefault(node.name, place)
    found = topologies.ranked(nodes, [csi_pb2.Topology(segments=each) for each in segments])
    assert list(found.items()) == list(expected.items())

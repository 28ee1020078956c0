import dataclasses
import ipaddress
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.api.clustercidr import ClusterCidr
from elbowroom.api.podrange import RANGE_ANNOTATION, PodRange
from elbowroom.ipam.model.cidr_allocator import Allocation, CidrAllocator
from elbowroom.ipam.model.cluster_network import ClusterNetwork
from elbowroom.ipam.model.flannel import FlannelConfig
from elbowroom.ipam.model.ranges import mask_for_capacity, range_of
from elbowroom.kube import meta
from elbowroom.kube.cidr import IPV4, IPV6, Block
from elbowroom.kube.objects.node import Node
from tests.support.ranges import cluster_cidr, node, pod_range

SMALL = {"size": "small"}


def as_range(manifest):
    source = meta.convert(manifest, PodRange if manifest["kind"] == "PodRange" else ClusterCidr)
    return dataclasses.replace(range_of(source), has_finalizer=True)


def as_node(name, *cidrs, **options):
    made = meta.convert(node(name, *cidrs, **options), Node)
    made.metadata.uid = name
    return made


def allocator_of(*manifests, **network_config):
    allocator = CidrAllocator(ClusterNetwork(**network_config))
    for manifest in manifests:
        allocator.set_range(as_range(manifest))
    return allocator


def give(allocator, name, **options):
    """The node's blocks, or why it waits."""
    waiting = as_node(name, **options)
    allocator.observe(waiting)
    choice = allocator.choose(waiting)
    if not isinstance(choice, Allocation):
        return choice.message
    allocator.reserve(waiting, choice)
    served = as_node(name, *choice.cidrs, **options)
    served.metadata.annotations[RANGE_ANNOTATION] = choice.range_key
    allocator.observe(served)
    return " ".join(choice.cidrs)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(
            cluster_cidr("z", 8, {"a": "1", "b": "2"}, ipv4="10.9.0.0/16"),
            cluster_cidr("a", 8, {"a": "1"}, ipv4="10.1.0.0/23"),
            id="most requirements",
        ),
        pytest.param(
            cluster_cidr("z", 8, {"a": "1"}, ipv4="10.9.0.0/16"),
            cluster_cidr("a", 8, ipv4="10.1.0.0/23"),
            id="no selector comes last",
        ),
        pytest.param(
            cluster_cidr("z", 8, ipv4="10.9.0.0/23"),
            cluster_cidr("a", 6, ipv4="10.1.0.0/23"),
            id="fewest blocks",
        ),
        pytest.param(
            cluster_cidr("z", 8, ipv4="10.9.0.0/16", ipv6="fd00::/119"),
            cluster_cidr("a", 8, ipv4="10.1.0.0/22"),
            id="the scarcer family counts",
        ),
        pytest.param(
            cluster_cidr("z", 6, ipv4="10.9.0.0/24"),
            cluster_cidr("a", 8, ipv6="fd00::/118"),
            id="smallest block, by host bits",
        ),
        pytest.param(
            cluster_cidr("z", 8, {"a": "1"}, ipv4="10.9.0.0/20"),
            cluster_cidr("a", 8, {"b": "2"}, ipv4="10.1.0.0/20"),
            id="selector text",
        ),
        pytest.param(
            cluster_cidr("z", 8, ipv4="10.10.0.0/20"),
            pod_range("a", "10.9.0.0/20 by 24"),
            id="range text, as a string, across kinds",
        ),
        pytest.param(
            cluster_cidr("z", 8, {"a": "no"}, {"b": "2"}, ipv4="10.9.0.0/16"),
            cluster_cidr("a", 8, ipv4="10.1.0.0/23"),
            id="one term is enough",
        ),
    ],
)
def test_order_of_choice(first, second):
    for manifests in ((first, second), (second, first)):
        choice = allocator_of(*manifests).choose(as_node("n", labels={"a": "1", "b": "2"}))
        assert choice.range_key == "ClusterCIDR/z"


def test_match_fields_see_the_node_name():
    manifest = cluster_cidr("c", 8, ipv4="10.1.0.0/20")
    field = {"key": "metadata.name", "operator": "In", "values": ["chosen"]}
    manifest["spec"]["nodeSelector"] = {"nodeSelectorTerms": [{"matchFields": [field]}]}
    allocator = allocator_of(manifest)
    assert give(allocator, "chosen") == "10.1.0.0/24"
    assert give(allocator, "other") == "no range selects this node: add a PodRange"


@pytest.mark.parametrize(
    ("pods", "mask"),
    [(1, 30), (2, 29), (8, 28), (30, 26), (32, 26), (33, 25), (110, 24), (250, 23)],
)
def test_block_size_from_pod_capacity(pods, mask):
    assert mask_for_capacity(pods) == mask


def test_a_node_of_unknown_capacity_is_not_guessed_at():
    allocator = allocator_of(
        pod_range("auto", "10.1.0.0/20"), pod_range("wide", "10.2.0.0/16 by 24")
    )
    assert "has reported none" in give(allocator, "n", pods=None)


def test_a_freed_block_is_reused_last():
    allocator = allocator_of(pod_range("r", "10.1.0.0/22 by 24"))
    give(allocator, "a"), give(allocator, "b")
    allocator.forget(as_node("a"))
    assert [give(allocator, name) for name in "cde"] == [
        "10.1.2.0/24",
        "10.1.3.0/24",
        "10.1.0.0/24",
    ]


def test_small_blocks_fill_a_split_block_even_behind_the_cursor():
    allocator = allocator_of(
        pod_range("large", "10.1.0.0/20 by 24"),
        pod_range("small", "10.1.0.0/20 by 26", labels=SMALL),
    )
    for number in range(8):
        give(allocator, f"s{number}", labels=SMALL)
    allocator.forget(as_node("s1"))
    assert give(allocator, "new", labels=SMALL) == "10.1.0.64/26"
    assert allocator.usage("PodRange/large").free_blocks == 14


def test_addresses_that_no_pod_can_have_are_never_given():
    assert "127.0.0.0/8, which pods cannot use" in as_range(pod_range("r", "127.1.0.0/16")).problem
    assert allocator_of(pod_range("r", "0.0.0.0/0 by 8")).total_free_blocks() == 256 - 3 - 16


def test_both_families_or_neither():
    allocator = allocator_of(pod_range("dual", "10.1.0.0/20 by 24", "fd00::/64"))
    assert give(allocator, "a") == "10.1.0.0/24 fd00::/64"
    assert give(allocator, "b") == "no free /64 in dual: add a PodRange"
    allocator.set_range(as_range(pod_range("single", "10.1.0.0/20 by 24")))
    assert allocator.usage("PodRange/single").free_blocks == 15


def test_a_block_that_two_nodes_hold_is_free_only_when_both_are_gone():
    allocator = allocator_of(pod_range("r", "10.1.0.0/23 by 24"))
    wide, narrow = as_node("wide", "10.1.0.0/23"), as_node("narrow", "10.1.1.128/25")
    allocator.observe(wide), allocator.observe(narrow), allocator.observe(narrow)
    allocator.forget(wide)
    assert allocator.usage("PodRange/r").free_blocks == 1
    allocator.forget(narrow)
    assert allocator.usage("PodRange/r").free_blocks == 2


def test_shared_addresses_count_once_in_the_total():
    allocator = allocator_of(
        pod_range("large", "10.1.0.0/20 by 24"),
        pod_range("small", "10.1.0.0/20 by 26", labels=SMALL),
        pod_range("off", "10.2.0.0/20 by 24", disabled=True),
    )
    give(allocator, "s", labels=SMALL)
    assert allocator.total_free_blocks() == 15 + 3


def test_a_node_stays_with_the_range_that_served_it():
    allocator = allocator_of(pod_range("old", "10.1.0.0/16 by 24"))
    give(allocator, "n")
    allocator.set_range(as_range(pod_range("better", "10.1.0.0/20 by 24")))
    assert [allocator.usage(f"PodRange/{name}").nodes for name in ("old", "better")] == [1, 0]
    allocator.remove_range("PodRange/old")
    assert allocator.usage("PodRange/better").nodes == 1


def test_only_the_part_inside_flannels_network_is_given():
    flannel = FlannelConfig("ConfigMap/c", (IPV4,), (Block.parse("10.244.8.0/24"),))
    allocator = allocator_of(pod_range("r", "10.244.0.0/16 by 24"), flannel=flannel)
    assert [give(allocator, name) for name in "ab"] == [
        "10.244.8.0/24",
        "no free /24 in r: add a PodRange",
    ]


def test_blocks_follow_the_order_of_families_and_so_must_a_reservation():
    allocator = allocator_of(
        pod_range("r", "10.1.0.0/16 by 24", "fd00::/56 by 64"), first_family=IPV6
    )
    assert give(allocator, "a") == "fd00::/64 10.1.0.0/24"
    waiting = as_node("b")
    allocator.observe(waiting)
    allocator.reserve(waiting, allocation := allocator.choose(waiting))
    assert allocator.is_valid(waiting, allocation)
    allocator.set_network(ClusterNetwork(first_family=IPV4))
    assert not allocator.is_valid(waiting, allocation)
    allocator.withdraw(waiting)
    assert give(allocator, "b") == "10.1.2.0/24 fd00:0:0:2::/64"
    assert allocator.usage("PodRange/r").nodes == 2


def subnets(cidr, *prefixes):
    whole = ipaddress.ip_network(cidr)
    return st.sampled_from(
        [str(x) for prefix in prefixes for x in whole.subnets(new_prefix=prefix)]
    )


v4_ranges = st.builds("{} by {}".format, subnets("10.0.0.0/22", 22, 23, 24), st.integers(24, 27))
v6_ranges = st.builds("{} by 64".format, subnets("fd00::/61", 61, 62, 63))
labels = st.sampled_from([None, SMALL])
steps = st.one_of(
    st.tuples(
        st.just("range"),
        st.sampled_from("abc"),
        v4_ranges,
        st.none() | v6_ranges,
        labels,
        st.booleans(),
    ),
    st.tuples(st.just("drop range"), st.sampled_from("abc")),
    st.tuples(st.just("join"), labels),
    st.tuples(st.just("join"), st.none()),
    st.tuples(st.just("foreign"), subnets("10.0.0.0/22", 24, 26, 28)),
    st.tuples(st.just("machine"), subnets("10.0.0.0/22", 27)),
    st.tuples(st.just("service"), subnets("10.0.0.0/22", 25)),
    st.tuples(st.just("leave"), st.integers(0, 20)),
    st.tuples(st.just("restart")),
)


class World:
    """Brute force, with the standard library alone."""

    def __init__(self):
        self.ranges, self.nodes, self.services = {}, {}, []

    def taken(self):
        held = [x for each in self.nodes.values() for x in each.pod_cidrs + each.ips]
        return [ipaddress.ip_network(x) for x in held + self.services]

    def free(self, name):
        """For each family of the range, its free blocks."""
        spec, taken = self.ranges[name]["spec"], self.taken()
        return [
            [
                block
                for block in ipaddress.ip_network(family["cidr"]).subnets(
                    new_prefix=family["nodeMaskSize"]
                )
                if not spec["disabled"] and not any(map(block.overlaps, taken))
            ]
            for family in (spec[family] for family in ("ipv4", "ipv6") if family in spec)
        ]

    def allocator(self):
        services = frozenset(map(Block.parse, self.services))
        allocator = allocator_of(*self.ranges.values(), service_ranges=services)
        for each in self.nodes.values():
            allocator.observe(each)
        return allocator


@pytest.mark.api
@settings(max_examples=200)
@given(st.lists(steps, min_size=10, max_size=40))
def test_any_history_agrees_with_brute_force(history):
    world, allocator, names = (
        World(),
        CidrAllocator(),
        (f"n{number}" for number in itertools.count()),
    )
    for step in history:
        match step:
            case "range", name, v4, v6, selector, disabled:
                family_ranges = filter(None, (v4, v6))
                world.ranges[name] = pod_range(
                    name, *family_ranges, labels=selector, disabled=disabled
                )
                allocator.set_range(as_range(world.ranges[name]))
            case "drop range", name:
                world.ranges.pop(name, None)
                allocator.remove_range(f"PodRange/{name}")
            case "join", node_labels:
                join_and_check(world, allocator, next(names), node_labels)
            case "foreign", cidr:
                name = next(names)
                allocator.observe(world.nodes.setdefault(name, as_node(name, cidr)))
            case "machine", cidr:
                name, ip = next(names), cidr.partition("/")[0]
                allocator.observe(world.nodes.setdefault(name, as_node(name, ip=ip)))
            case "service", cidr:
                world.services = [cidr]
                allocator.set_network(ClusterNetwork(frozenset([Block.parse(cidr)])))
            case "leave", index if world.nodes:
                allocator.forget(world.nodes.pop(list(world.nodes)[index % len(world.nodes)]))
            case ("restart",):
                allocator = world.allocator()
        for name in world.ranges:
            assert allocator.usage(f"PodRange/{name}").free_blocks == min(
                map(len, world.free(name))
            )
    covered = [
        ipaddress.ip_network(spec[family]["cidr"])
        for spec in (each["spec"] for each in world.ranges.values())
        for family in ("ipv4", "ipv6")
        if family in spec
    ]
    inside = [
        each
        for each in world.nodes.values()
        if any(ipaddress.ip_network(x).overlaps(cidr) for x in each.pod_cidrs for cidr in covered)
    ]
    assert sum(allocator.usage(key).nodes for key in allocator.effective_ranges) == len(inside)


def join_and_check(world, allocator, name, node_labels):
    usable = [
        world.free(key)
        for key, each in world.ranges.items()
        if all(world.free(key)) and (node_labels or "nodeSelector" not in each["spec"])
    ]
    result = give(allocator, name, labels=node_labels)
    if not usable:
        assert result.endswith("add a PodRange")
        allocator.forget(as_node(name))
        return
    blocks = [ipaddress.ip_network(x) for x in result.split()]
    assert any(len(free) == len(blocks) and all(map(list.count, free, blocks)) for free in usable)
    world.nodes[name] = as_node(name, *result.split(), labels=node_labels)

"""The address space against a model that looks at every address."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.ipam.model.address_space import AddressSpace
from elbowroom.kube.cidr import Block

WORLD = Block.parse("10.0.0.0/25")
prefixes = st.integers(WORLD.prefix, 32)
addresses = st.integers(WORLD.start, WORLD.end - 1)
blocks = st.builds(
    lambda a, p: Block(32, a, 32).widened(p), addresses, prefixes | st.integers(29, 32)
)
histories = st.lists(blocks | st.integers(0, 30), max_size=40)


def replay(history):
    """A block is taken; a number releases one of those that are."""
    space, taken = AddressSpace(), []
    for step in history:
        if isinstance(step, Block):
            space.take(step)
            taken.append(step)
        elif taken:
            space.release(taken.pop(step % len(taken)))
    return space, taken


def free_blocks(taken, within, mask):
    used = {address for block in taken for address in range(block.start, block.end)}
    size = 2 ** (32 - mask)
    starts = range(within.start, within.end - size + 1, size) if mask >= within.prefix else []
    return [Block(32, x, mask) for x in starts if used.isdisjoint(range(x, x + size))]


@settings(max_examples=400)
@given(histories, blocks, prefixes)
def test_counts_what_the_model_counts(history, within, mask):
    space, taken = replay(history)
    for region in (within, WORLD):
        assert space.count_free(region, mask) == len(free_blocks(taken, region, mask))
    for index, block in enumerate(taken):
        others = taken[:index] + taken[index + 1 :]
        shared = any(block.start < other.end and other.start < block.end for other in others)
        assert space.is_shared(block) == shared


@pytest.mark.api
@settings(max_examples=600)
@given(histories, st.just(WORLD) | blocks, st.integers(27, 32), addresses, st.sets(prefixes))
def test_finds_what_the_model_finds(history, within, mask, cursor, spare):
    space, taken = replay(history)
    candidates = free_blocks(taken, within, mask)
    sizes = spare | {block.prefix for block in taken if within.contains(block)}
    for whole in sorted((x for x in sizes if within.prefix < x < mask), reverse=True):
        unsplit = free_blocks(taken, within, whole)
        if in_split := [block for block in candidates if block.widened(whole) not in unsplit]:
            candidates = in_split
            break
    expected = min(candidates, key=lambda block: (block.start < cursor, block.start), default=None)
    assert space.find(within, mask, cursor, spare) == expected


@given(histories, st.integers(27, 32), st.integers(0, 128))
def test_take_many_takes_exactly_that_many(history, mask, count):
    space, _ = replay(history)
    before = space.count_free(WORLD, mask)
    space.take_many(WORLD, mask, min(count, before))
    assert space.count_free(WORLD, mask) == max(0, before - count)


@given(histories)
def test_releasing_everything_frees_the_whole_internet(history):
    space, taken = replay(history)
    for block in taken:
        space.release(block)
    assert space.count_free(Block.parse("0.0.0.0/0"), 0) == 1


def test_a_huge_ipv6_range_costs_no_more_memory_than_a_small_one():
    def memory(cidr):
        within, cursor = Block.parse(cidr), 0
        tracemalloc.start()
        space = AddressSpace()
        for _ in range(200):
            block = space.find(within, 64, cursor, ())
            space.take(block)
            cursor = block.end
        assert space.count_free(within, 64) == 2 ** (64 - within.prefix) - 200
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    small = memory("fd00::/56")
    assert memory("fd00::/8") < 1.2 * small

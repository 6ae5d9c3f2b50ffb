"""The numpy references, against the plainest loops."""

import random

from hypothesis import given
from hypothesis import strategies as st

from gpudiag.checks.access.compaction import ROOMY, rounds
from gpudiag.checks.workloads import chain, compaction, thread_count

WORDS = st.integers(0, 2**32 - 1)


@given(start=WORDS, increment=WORDS, steps=st.integers(0, 300))
def test_a_jump_equals_its_steps(start, increment, steps):
    value = start
    for _ in range(steps):
        value = (value * chain.MULTIPLIER + increment) % 2**32
    multiplier, offset = chain.jump(steps, increment)
    assert (start * multiplier + offset) % 2**32 == value


@given(threads=st.integers(0, 300), bits=st.integers(0, 6))
def test_the_census_adds_up(threads, bits):
    slots = [0] * (1 << bits)
    for thread in range(threads):
        slots[thread % len(slots)] += 2 * (thread >> bits) + 1
    assert thread_count.expected_slots(threads, bits).tolist() == slots


@given(count=st.integers(0, 100), block=st.sampled_from([1, 8, 32]), seed=WORDS)
def test_the_scratch_buffers_place_each_kept_box(count, block, seed):
    wanted = compaction.reference(count, 5, block, seed)
    kept = [i for i in range(count) if wanted["boxes"][5 * i + 1] > 0.5]
    assert [wanted["starts"][i // block] + wanted["places"][i] for i in kept] == [*range(len(kept))]
    assert wanted["starts"][-1] * 5 == len(wanted["kept"]) == 5 * len(kept)


@given(seed=WORDS)
def test_every_seed_gives_the_shapes_that_matter_in_both_kinds_of_buffer(seed):
    plan = list(rounds(random.Random(seed), 1024))
    for reuse in (True, False):
        counts = {each.count for each in plan if each.reuses_buffers is reuse}
        assert counts >= {15_360, 2_500, 0, 1, 31, 32, 33, 255, 256, 257}
    assert max(4 * each.count * each.width for each in plan) <= ROOMY
    assert {each.reuses_module for each in plan[1:]} == {True, False}

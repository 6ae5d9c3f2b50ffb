import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudiag.standalone.buffers import UNTYPED_CANARY, GuardedBuffer, lay_canaries, written_beside


class InMemory(GuardedBuffer):
    def __init__(self, size, **layout):
        self.lay_out(size, 64, margin=40, **layout)
        self.memory = bytearray(self.mapped)

    def write(self, offset, data):
        self.memory[self.before + offset : self.before + offset + len(data)] = data

    def read(self, offset, count):
        return bytes(self.memory[self.before + offset :][:count])


@given(size=st.integers(0, 300), slack=st.integers(0, 100))
def test_the_chosen_edge_has_exactly_the_slack(size, slack):
    at_start, at_end = (InMemory(size, edge=edge, slack=slack) for edge in ("start", "end"))
    assert (at_start.before, at_end.after, at_end.mapped % 64) == (slack, slack, 0)
    assert min(at_start.after, at_end.before) >= 40


@pytest.mark.parametrize("value", [0x00, 0x01, 0x5A, 0xA5, 0xAA, 0xCC, 0xCD, 0xFF])
@given(size=st.integers(0, 99), nearest=st.integers(1, 20), count=st.integers(1, 20))
def test_a_usual_byte_shows_wherever_it_is_written(value, size, nearest, count):
    buffer, farthest = InMemory(size), nearest + count - 1
    lay_canaries({0: buffer}, {0: UNTYPED_CANARY})
    buffer.write(-farthest, bytes([value]) * count)
    assert written_beside(buffer, "start", UNTYPED_CANARY) == (nearest, farthest)
    assert written_beside(buffer, "end", UNTYPED_CANARY) is None
    buffer.write(size + nearest - 1, bytes([value]) * count)
    assert written_beside(buffer, "end", UNTYPED_CANARY) == (nearest, farthest)

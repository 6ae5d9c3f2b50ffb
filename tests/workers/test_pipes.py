from hypothesis import given
from hypothesis import strategies as st

from gpudiag.workers.pipes import Messages, Transcript
from gpudiag.workers.protocol import Answer, Breadcrumb, line


@given(junk=st.binary(max_size=50), place=st.text(), cut=st.integers(1, 40))
def test_messages_survive_junk_and_any_division_into_reads(junk, place, cut):
    sent = [Breadcrumb("cuInit", place), Answer([1, place], None)]
    data, messages = b"".join(junk + line(message) for message in sent), Messages()
    assert [m for at in range(0, len(data), cut) for m in messages.add(data[at : at + cut])] == sent


def test_a_transcript_keeps_both_ends_and_drops_the_bindings_chatter():
    transcript = Transcript()
    for part in (b"first\n", b"x" * 100_000, b"\ncuGetProcAddress_v2 failed\n", b"last"):
        transcript.add(part)
    first, *_, left_out, _, last = str(transcript).splitlines()
    assert (first, left_out, last) == ("first", "[92,011 bytes left out]", "last")


def test_an_answer_that_is_too_long_is_an_error_and_is_never_spliced():
    data = line(Answer("x" * 200, None)) + line(Answer("short", None))
    too_long, short = Messages(longest=100).add(data)
    assert (too_long.value, short.value) == (None, "short")
    assert "larger than the limit of 100 B" in too_long.raised.message

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from runner.providers.wire.sse import EventSplitter

LINES = [
    "\ufeffdata: first",
    "",
    ": keep-alive",
    "",
    "",
    "event: delta",
    "data:a\u2028b\x85c",
    "id: 7",
    "",
    "data: two",
    "data:lines",
    "",
    "data: ",
    "",
    "data: last",
    "",
]


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 130)))
def test_any_line_ending_at_any_split(newline, cuts):
    stream = "".join(line + newline for line in LINES).encode()
    edges, splitter = [0, *sorted(cuts), len(stream)], EventSplitter()
    events = [event for at, to in pairwise(edges) for event in splitter.feed(stream[at:to])]
    assert [event.decode() for event in events] == ["first", "a\u2028b\x85c", "two\nlines", "last"]

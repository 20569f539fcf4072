"""Memory while a long reply streams. tools/benchmark measures the time."""

import tracemalloc

import pytest

from testkit.long_streams import DIALECTS, WORD, long_stream
from tests.providers.wire.test_parsing import wire


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_streaming_reply_is_held_once(dialect):
    prefix, read, ending = long_stream(dialect)
    word = WORD * 100
    read, size = read.replace(WORD.encode(), word.encode()), len(word) * 2000
    parser = wire(prefix).stream_parser()
    tracemalloc.start()
    try:
        for _ in range(20):
            parser.feed(read)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    parser.feed(ending)
    reply = parser.finish()
    assert word * 2000 in (
        reply.text + reply.reasoning + "".join(call.arguments for call in reply.tool_calls)
    )
    assert held < 1.25 * size

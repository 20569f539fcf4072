"""One classification of failures, whichever of the four formats carried them."""

import asyncio
import time
import traceback
from email.utils import formatdate

import pytest

from runner.core.errors import ProviderError
from testkit.loopback import Fault, Loopback, Reply
from testkit.loopback.ours import KEY, MODELS, ask
from testkit.loopback.script import BROKEN_DELIVERIES

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("wire", MODELS)]
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])

CLASSES = {
    "throttled": [Fault(429), Fault("error_in_200", status=429)],
    "transient": [
        *map(Fault, [408, 409, 500, 502, 503, 504, 529, "reset", "cut", "drop", "error_in_200", "empty"]),
        Fault("error_in_200", status=500),
        Fault(502, body=b"<html>Bad gateway \xff</html>"),
        Fault(200, body=[]),
        Fault(200, body={}),
    ],
    "rejected": [Fault(400), Fault(413)],
    "fatal": [*map(Fault, [401, 402, 403, 404, "quota", "echo_key"])],
}


async def failure(wire, fault, **settings):
    with Loopback(lambda call: fault) as server, pytest.raises(ProviderError) as caught:
        await ask(server, wire, **settings)
    assert server.call_count <= 1
    assert not server.invalid
    return caught.value


@streamed_or_not
async def test_classification(server, wire, stream):
    for expected, faults in CLASSES.items():
        # An error's status is read before it matters whether the reply streams.
        for fault in (fault for fault in faults if stream or fault.kind in (200, *BROKEN_DELIVERIES)):
            server.script, calls = (lambda call, fault=fault: fault), server.call_count
            with pytest.raises(ProviderError) as caught:
                await ask(server, wire, stream=stream)
            assert (caught.value.fault, server.call_count, server.invalid) == (expected, calls + 1, []), fault


async def test_the_providers_words_reach_the_user(wire):
    assert "Too many penguins" in str(await failure(wire, Fault(400, message="Too many penguins")))


@streamed_or_not
async def test_a_context_overflow_is_a_truncation(wire, stream):
    with Loopback(lambda call: Fault("overflow")) as server:
        got = await ask(server, wire, stream=stream)
    assert (got.finish, got.text) == ("length", "")


async def test_silence_is_a_stall_and_a_live_stream_still_meets_the_total_deadline(wire):
    endless = Reply("word " * 2000, chunk_chars=5, chunk_interval=0.02)
    silences = [
        failure(wire, Fault(kind), **settings)
        for kind in ("stall", "stall_midway")
        for settings in ({"idle_timeout": 0.1}, {"timeout": 0.1, "stream": False})
    ]
    errors = await asyncio.gather(*silences, failure(wire, endless, timeout=0.15))
    assert [error.fault for error in errors] == ["stalled"] * 5


async def test_only_a_request_that_began_may_have_been_billed(wire):
    kinds = ("cut", "drop", "error_in_200", 429, 400)
    billed = [(await failure(wire, Fault(kind))).maybe_billed for kind in kinds]
    assert billed == [True, True, True, False, False]


async def test_retry_after_in_each_form(wire):
    async def wait(**fields):
        return (await failure(wire, Fault(429, **fields))).retry_after

    assert await wait() is None
    assert await wait(retry_after=34) == 34
    assert await wait(retry_after=1.5) == 1.5
    assert await wait(retry_after="9", headers={"retry-after-ms": "250"}) == 0.25
    assert 500 < await wait(retry_after=formatdate(time.time() + 600, usegmt=True)) <= 600


@pytest.mark.parametrize(
    ("fault", "stream"),
    [
        (Fault("echo_key"), True),
        (Fault("echo_key", status=500), False),
        *((Fault("error_in_200", message=f"Bad key {KEY}"), stream) for stream in (True, False)),
        (Fault(502, body=f"<p>Authorization: Bearer {KEY}</p>".encode()), True),
    ],
    ids=["401", "500", "inside a stream", "inside a 200", "in a proxy's page"],
)
async def test_an_echoed_key_is_hidden(wire, stream, fault):
    error = await failure(wire, fault, stream=stream)
    assert KEY not in "".join(traceback.format_exception(error)) + repr(error)

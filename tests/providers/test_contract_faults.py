"""One classification of failures, whichever of the four formats carried them."""

import time
import traceback
from email.utils import formatdate

import pytest

from runner.core.errors import ProviderError
from testkit.loopback import Fault, Loopback, Reply
from testkit.loopback.ours import KEY, MODELS, ask, connect, question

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
@pytest.mark.parametrize("expected", CLASSES)
async def test_classification(wire, stream, expected):
    got = [(fault, (await failure(wire, fault, stream=stream)).fault) for fault in CLASSES[expected]]
    assert [(fault.kind, fault.body, found) for fault, found in got if found != expected] == []


async def test_a_web_page_is_a_wrong_address_until_the_api_has_answered(wire):
    page, faults = Fault(200, body=b"<html>Down for maintenance</html>"), []
    with Loopback(lambda call: "42" if call.number == 1 else page) as server:
        async with connect(server, wire) as complete:
            for _ in range(3):
                try:
                    await complete(question())
                except ProviderError as error:
                    faults.append(error.fault)
    assert faults == ["fatal", "transient"]


async def test_the_providers_words_reach_the_user(wire):
    assert "Too many penguins" in str(await failure(wire, Fault(400, message="Too many penguins")))


@streamed_or_not
async def test_a_context_overflow_is_a_truncation(wire, stream):
    with Loopback(lambda call: Fault("overflow")) as server:
        got = await ask(server, wire, stream=stream)
    assert (got.finish, got.text) == ("length", "")


@pytest.mark.parametrize("kind", ["stall", "stall_midway"])
@pytest.mark.parametrize("settings", [{"idle_timeout": 0.1}, {"timeout": 0.1, "stream": False}], ids=str)
async def test_silence_is_a_stall(wire, kind, settings):
    assert (await failure(wire, Fault(kind), **settings)).fault == "stalled"


async def test_a_live_stream_still_meets_the_total_deadline(wire):
    endless = Reply("word " * 2000, chunk_chars=5, chunk_interval=0.02)
    assert (await failure(wire, endless, timeout=0.15)).fault == "stalled"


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


@streamed_or_not
@pytest.mark.parametrize(
    "fault",
    [
        Fault("echo_key"),
        Fault("echo_key", status=500),
        Fault("error_in_200", message=f"Bad key {KEY}"),
        Fault(502, body=f"<p>Authorization: Bearer {KEY}</p>".encode()),
    ],
    ids=["401", "500", "inside a 200", "in a proxy's page"],
)
async def test_an_echoed_key_is_hidden(wire, stream, fault):
    error = await failure(wire, fault, stream=stream)
    assert KEY not in "".join(traceback.format_exception(error)) + repr(error)

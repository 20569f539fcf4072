"""What a host says of itself, and the signs of a sound one that is busy. The bodies are model-written."""

import asyncio
import json

import httpx
import pytest

from runner.config.settings import Settings
from runner.core.errors import ProviderError
from runner.providers.endpoint import resolve_endpoint
from runner.providers.faults import Loading, error_response
from runner.providers.http import HttpProvider
from runner.providers.rate_limits import announced_limits
from runner.providers.tokens import TokenForecast
from testkit.loopback import Fault, Loopback, Reply
from testkit.loopback.ours import KEY, MODELS, ask, connect, question
from testkit.simulation import dispatcher, drive, now, quota, simulate

on_loopback = pytest.mark.anyio
CROWDED = {"error": {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}}
LOADING = {"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}}


def word(text="so ", finish=None, **more):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish}], **more}


class Events(httpx.AsyncByteStream):
    def __init__(self, events):
        self.events = events

    async def __aiter__(self):
        async for event in self.events:
            data = event if isinstance(event, str) else json.dumps(event)
            yield f"{data if data.startswith(':') else f'data: {data}'}\n\n".encode()

    async def aclose(self):
        await self.events.aclose()


def streamed(events):
    return httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=Events(events))


async def paced(*steps):
    """A number is a silence, in seconds."""
    for step in steps:
        if isinstance(step, int):
            await asyncio.sleep(step)
        else:
            yield step


def provider(answer, prefix="vllm", **given):
    settings = Settings(model=f"{prefix}/m", base_url="http://127.0.0.1:9", **given)
    endpoint = resolve_endpoint(settings, {}, need_key=False)
    return HttpProvider(endpoint, httpx.MockTransport(answer), settings)


async def outcome(asked):
    try:
        return (await asked.complete(question()))[0]
    except ProviderError as error:
        return error


END = word("7", "stop"), "[DONE]"


@on_loopback
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("wire", MODELS)
async def test_the_upstream_and_the_fingerprint_are_kept_short_and_free_of_keys(wire, stream, server):
    async def named(**reply):
        server.script = lambda call: Reply("7", **reply)
        reply = await ask(server, wire, stream=stream)
        return reply.upstream, reply.fingerprint

    assert await named(extra={"provider": "Groq", "system_fingerprint": "b9222"}) == ("Groq", "b9222")
    assert await named(headers={"X-Inference-Provider": "novita"}) == ("novita", None)
    assert await named(extra={"provider": {"id": 1}, "system_fingerprint": 5}) == (None, None)
    upstream, fingerprint = await named(
        extra={"provider": "x" * 110 + KEY, "system_fingerprint": "\x1b" * 999}
    )
    assert (upstream, len(fingerprint), fingerprint.isprintable()) == ("x" * 110 + "[hidden]", 120, True)


LOOP = [word("So "), *[word(" 1,")] * 31]
MARKED = [event | {"system_fingerprint": "fp_ollama"} for event in LOOP]


@pytest.mark.parametrize(
    ("prefix", "events", "is_loop"),
    [
        ("ollama", LOOP, True),
        ("ollama", [*LOOP, "[DONE]"], True),
        ("ollama", [word("So"), *[word("\n")] * 31], True),
        ("ollama", [*LOOP, {"error": {"message": "prediction aborted, token repeat limit reached"}}], True),
        ("compatible", MARKED, True),
        ("compatible", LOOP, False),
        ("ollama", LOOP[:10], False),
    ],
)
def test_a_loop_that_ollama_ends_is_truncated_and_any_other_cut_is_retried(prefix, events, is_loop):
    reply = simulate(lambda: outcome(provider(lambda _: streamed(paced(*events)), prefix)))
    if is_loop:
        assert (reply.finish, reply.detail, reply.text[:2]) == ("length", "repetition", "So")
    else:
        assert reply.fault == "transient"


def test_an_unstreamed_loop_is_truncated_too():
    usage = {"prompt_tokens": 0, "completion_tokens": 0}
    body = {"choices": [{"message": {"content": " a" * 31}, "finish_reason": None}], "usage": usage}
    asked = provider(lambda _: httpx.Response(200, json=body), "ollama", stream=False)
    reply = simulate(lambda: outcome(asked))
    assert (reply.finish, reply.detail, reply.usage.output) == ("length", "repetition", None)


def test_keep_alives_outlast_the_idle_timeout():
    asked = provider(lambda _: streamed(paced(*[": ping", 5] * 10, *END)), idle_timeout=10)
    assert simulate(lambda: outcome(asked)).text == "7"


def beside_a_long_reply(steps, prefix="vllm", **given):
    """What becomes of a request, and when, while another advances for 1,000 s."""
    streams = iter([paced(*[word(), 10] * 100, *END), paced(*steps)])

    async def main():
        asked, began = provider(lambda _: streamed(next(streams)), prefix, **given), now()
        other = asyncio.create_task(outcome(asked))
        await asyncio.sleep(0)
        found = await outcome(asked), now() - began
        await other
        return found

    return simulate(main)


@pytest.mark.parametrize("steps", [(word(), 900, *END), (900, *END)], ids=["preempted", "queued"])
def test_waiting_while_the_server_advances_others_is_no_stall(steps):
    assert beside_a_long_reply(steps)[0].finish == "stop"
    assert beside_a_long_reply(steps, "together")[0].fault == "stalled"


def test_the_wait_does_not_count_against_the_timeout():
    steps = word(), 900, *[word(), 10] * 50, *END
    assert beside_a_long_reply(steps, timeout=1100)[0].finish == "stop"


def test_a_lost_request_stalls_once_the_server_is_silent_too():
    error, seconds = beside_a_long_reply((word(), 10**6))
    assert (error.fault, round(seconds, -1)) == ("stalled", 1300)


class SharedContext:
    """llama-server: four slots and a queue. When the context is full, every reply under way fails."""

    def __init__(self, room, length):
        self.room, self.length, self.slots = room, length, asyncio.Semaphore(4)
        self.held, self.cut = {}, 0

    async def reply(self):
        async with self.slots:
            self.held[me := object()] = 0
            try:
                for _ in range(self.length):
                    await asyncio.sleep(1)
                    if sum(self.held.values()) >= self.room:
                        self.held.clear()
                    if me not in self.held:
                        self.cut += 1
                        yield CROWDED
                    self.held[me] += 1
                    yield word()
            finally:
                self.held.pop(me, None)
        for event in END:
            yield event


@pytest.mark.parametrize("concurrency", [None, 16])
@pytest.mark.parametrize(("length", "most_cut"), [(12, 4), (20, 6)])
def test_a_shared_context_lowers_the_concurrency_and_uses_no_attempt(concurrency, length, most_cut):
    server = SharedContext(30, length)

    async def main():
        asked = provider(lambda _: streamed(server.reply()), "llamacpp")
        return await drive(dispatcher(asked, quota(concurrency), max_attempts=1), 30, workers=30)

    assert (len(simulate(main).paid), server.cut) == (30, most_cut)


def test_a_context_that_others_fill_does_use_attempts():
    async def main():
        asked = provider(lambda _: streamed(paced(1, word(), CROWDED)), "llamacpp")
        return await drive(dispatcher(asked, max_attempts=2), 3, workers=3)

    assert len(simulate(main).failed) == 3


def loading_for(seconds, requests, **terms):
    async def main():
        ready = now() + seconds

        def answer(_):
            return httpx.Response(503, json=LOADING) if now() < ready else streamed(paced(1, *END))

        return await drive(dispatcher(provider(answer, "llamacpp"), **terms), requests, workers=requests)

    return simulate(main)


@pytest.mark.parametrize("requests", [1, 20])
def test_a_model_that_is_loading_is_waited_for(requests):
    run = loading_for(900, requests)
    assert (len(run.paid), run.halt) == (requests, None)
    assert run.seconds < 930


def test_but_not_for_ever():
    run = loading_for(10**6, 3)
    assert ("still loading" in str(run.halt), run.failed, round(run.seconds, -2)) == (True, [], 1800)


@on_loopback
async def test_a_404_is_retried_once_the_address_has_answered():
    no_host = Fault(404, message="No endpoints found that can handle the requested parameters.")
    answers, faults = iter([Fault(404), "7", Fault(404), no_host]), []
    with Loopback(lambda call: next(answers)) as server:
        async with connect(server, "chat") as complete:
            for _ in range(4):
                try:
                    await complete(question())
                except ProviderError as error:
                    faults.append((error.fault, "model's name" in str(error)))
    assert faults == [("fatal", True), ("transient", False), ("fatal", False)]


@pytest.mark.parametrize("unit", [1, 60], ids=["by the minute", "by the second"])
def test_fireworks_limits_are_read(unit):
    figures = {"prompt": 3_600_000, "generated": 36_000}
    limits = announced_limits({f"x-ratelimit-limit-tokens-{k}": str(n // unit) for k, n in figures.items()})
    assert (limits.input_tokens.per_minute, limits.output_tokens.per_minute) == (3_600_000, 36_000)


def test_cerebras_counts_the_cap_against_its_tokens_a_minute():
    counts = resolve_endpoint(Settings(model="cerebras/m"), {}, need_key=False).tpm_counts
    assert TokenForecast(counts, 50_000).predict(question()).with_cap > 50_000
    refusal = httpx.Response(429, headers={"x-ratelimit-limit-tokens-minute": "60000"}, json={})
    error = simulate(lambda: outcome(provider(lambda _: refusal, "cerebras")))
    assert (error.fault, "max_tokens is above" in str(error)) == ("throttled", True)


def test_a_model_that_cannot_load_is_not_waited_for():
    with pytest.raises(ProviderError) as raised:
        error_response(500, {}, b'{"error": "runner terminated: error loading model: out of memory"}')
    assert not isinstance(raised.value, Loading)

"""One behaviour for the three batch APIs."""

import time
import traceback
from contextlib import asynccontextmanager

import httpx
import pytest

from runner.core.errors import InputError, ProviderError
from runner.providers.batch import batch_api, check_batch_support
from runner.providers.batch.base import BatchFailed
from runner.providers.transport import open_transport
from testkit.loopback import Batching, Fault, Loopback, Reply
from testkit.loopback.ours import KEY, ask, endpoint_for, question, settings_for

pytestmark = pytest.mark.anyio
each_api = pytest.mark.parametrize("wire", ["responses", "messages", "gemini"])


@asynccontextmanager
async def batches(server, wire, **given):
    async with open_transport() as transport:
        yield batch_api(endpoint_for(settings_for(server, wire, batch=True, **given)), transport)


def ids(token, count=3):
    return [f"{token}-{index}" for index in range(count)]


async def submit(api, token="t", count=3):
    texts = (f"Say π\u2028\r\n[[{index}]]" for index in range(count))
    return await api.submit(token, [*map(api.entry, ids(token, count), (question(text=t) for t in texts))])


async def collect(api, batch_id):
    return {item_id: result async for item_id, result in api.results(batch_id)}


async def run(server, wire, count=3, **given):
    async with batches(server, wire, **given) as api:
        return await collect(api, await submit(api, count=count))


async def failure(awaitable):
    with pytest.raises(ProviderError) as caught:
        await awaitable
    return caught.value


def kinds(results):
    return [getattr(result, "fault", None) or result.finish for _, result in sorted(results.items())]


@each_api
async def test_shuffled_results_are_joined_by_id(wire):
    with Loopback(key=KEY, batching=Batching(polls=2)) as server:
        async with batches(server, wire) as api:
            batch_id = await submit(api, count=600)
            polls = [await api.finished(batch_id) for _ in range(3)]
            results = await collect(api, batch_id)
    assert polls == [False, False, True]
    assert [batch.id for batch in server.batches] == [batch_id]
    assert list(results) != ids("t", 600)
    assert {name: result.text for name, result in results.items()} == {
        f"t-{index}": rf"The answer is \boxed{{{index}}}." for index in range(600)
    }
    assert server.calls[7].prompt == "Say π\u2028\r\n[[7]]"


@each_api
async def test_an_item_is_asked_and_read_like_a_live_request(wire):
    reply = Reply("π\u2028" * 50_000, "Hmm.", input_tokens=90, cache_read=20)
    with Loopback(lambda call: reply) as server:
        live = await ask(server, wire, question(system="Be exact."), thinking="high", stream=False)
        async with batches(server, wire, thinking="high") as api:
            batch_id = await api.submit("t", [api.entry("t-0", question(system="Be exact."))])
            assert await collect(api, batch_id) == {"t-0": live}
    assert server.calls[0].body == server.calls[1].body


@each_api
async def test_each_item_has_its_own_outcome(wire):
    answers = [
        ("42", "stop"),
        (Reply("4", finish="length"), "length"),
        (Reply(finish="refusal"), "refusal"),
        (Fault("overflow"), "length"),
        (Fault(500), "transient"),
        (Fault(429), "transient"),
        (Fault("empty"), "transient"),
        (Fault(400), "rejected"),
        (Fault(400, message="temperature is not supported"), "rejected"),
    ]
    with Loopback(lambda call: answers[call.number][0]) as server:
        results = await run(server, wire, len(answers))
    assert kinds(results) == [kind for _, kind in answers]
    assert "temperature" in str(results["t-8"])


@pytest.mark.parametrize("wire", ["responses", "messages"])
async def test_partial_expiry_keeps_what_was_paid_for(wire):
    with Loopback(batching=Batching(expire=2, errored=1)) as server:
        results = await run(server, wire, 5)
    assert kinds(results) == ["transient"] * 3 + ["stop"] * 2
    assert "expired" in str(results["t-0"])
    assert not any(results[item_id].maybe_billed for item_id in ids("t"))


async def test_an_expired_gemini_batch_has_no_results():
    with Loopback(batching=Batching(expire=1)) as server:
        assert await run(server, "gemini") == {}
        assert kinds(await run(server, "gemini")) == ["stop"] * 3


@pytest.mark.parametrize("wire", ["messages", "gemini"])
async def test_a_paused_reply_is_a_truncation(wire):
    with Loopback(lambda call: Reply(r"\boxed{1} so far", finish="continue")) as server:
        assert kinds(await run(server, wire, 1)) == ["length"]


@pytest.mark.parametrize("wire", ["responses", "gemini"])
async def test_a_batch_that_fails_validation_is_fatal(wire):
    with Loopback(batching=Batching(failure=f"bad_line {KEY}")) as server:
        error = await failure(run(server, wire))
    assert (type(error), error.fault) == (BatchFailed, "fatal")
    assert "bad_line [hidden]" in str(error)


@each_api
async def test_a_running_batch_is_not_mistaken_for_an_empty_one(wire):
    with Loopback(batching=Batching(polls=1)) as server:
        assert (await failure(run(server, wire))).fault == "transient"


@pytest.mark.parametrize(
    ("wire", "fault"),
    [("responses", Fault("reset")), ("messages", Fault(500)), ("gemini", Fault(200, body=b"{"))],
    ids=["openai, reset", "anthropic, 500", "gemini, cut"],
)
@pytest.mark.parametrize("moment", ["before_accept", "after_accept"])
async def test_a_lost_submission_is_found_only_if_it_was_accepted(wire, moment, fault):
    with Loopback(batching=Batching(page_size=2)) as server:
        async with batches(server, wire) as api:
            await submit(api, "earlier")
            setattr(server.batching, moment, lambda batch: fault)
            since = time.time()
            assert (await failure(submit(api, "ours"))).maybe_billed
            setattr(server.batching, moment, None)
            for token in ("a", "b", "ours2"):
                await submit(api, token)
        async with batches(server, wire) as restarted:
            found = await restarted.find("ours", since, ids("ours"))
    accepted = [batch.id for batch in server.batches if batch.item_ids == ids("ours")]
    assert len(accepted) == (moment == "after_accept")
    assert found == next(iter(accepted), None)


@each_api
async def test_nothing_is_found_in_an_account_with_no_batches(wire):
    with Loopback() as server:
        async with batches(server, wire) as api:
            assert await api.find("t", time.time(), ids("t")) is None


@pytest.mark.parametrize("token", ["ours", "theirs"])
async def test_anthropic_waits_for_a_lookalike_to_end(token):
    with Loopback(batching=Batching(polls=1)) as server:
        async with batches(server, "messages") as api:
            batch_id = await submit(api, token)
            error = await failure(api.find("ours", time.time(), ids("ours")))
            found = await api.find("ours", time.time(), ids("ours"))
    assert (error.fault, error.retry_after) == ("transient", 1)
    assert found == (batch_id if token == "ours" else None)


async def test_anthropic_does_not_wait_for_a_batch_of_another_size_or_time():
    with Loopback(batching=Batching(polls=9)) as server:
        async with batches(server, "messages") as api:
            await submit(api, "older")
            server.batches[0].created -= 3600
            await submit(api, "larger", 4)
            assert await api.find("ours", time.time(), ids("ours")) is None


async def test_anthropic_finds_a_batch_when_our_clock_is_hours_fast(monkeypatch):
    with Loopback() as server:
        async with batches(server, "messages") as api:
            batch_id = await submit(api)
            wrong_now = time.time() + 5 * 3600
            clock = type("Clock", (), {"time": staticmethod(lambda: wrong_now)})
            monkeypatch.setattr("runner.providers.batch.channel.time", clock)
            assert await api.find("t", wrong_now, ids("t")) == batch_id


@pytest.mark.parametrize(
    ("wire", "fault", "expected"),
    [
        ("responses", Fault(429, retry_after=7), "throttled"),
        ("messages", Fault(503), "transient"),
        ("gemini", Fault("reset"), "transient"),
        ("responses", Fault("stall"), "stalled"),
        ("messages", Fault("quota"), "fatal"),
        *((wire, Fault("echo_key"), "fatal") for wire in ("responses", "messages", "gemini")),
    ],
    ids=lambda value: getattr(value, "kind", None),
)
async def test_every_call_classifies_its_failure_and_hides_the_key(wire, fault, expected):
    patience = {"idle_timeout": 0.03} if expected == "stalled" else {}
    with Loopback(batching=Batching(intercept=lambda line: fault)) as server:
        async with batches(server, wire, **patience) as api:
            calls = (submit(api), api.find("t", 0, ids("t")), api.finished("b"), collect(api, "b"))
            errors = [await failure(call) for call in calls]
    assert {(error.fault, error.retry_after) for error in errors} == {(expected, fault.retry_after)}
    assert not any(error.maybe_billed for error in errors[1:])
    assert all(error.__context__ is None for error in errors)
    assert KEY not in "".join(line for error in errors for line in traceback.format_exception(error))


async def test_a_server_that_is_down_is_unreachable():
    with Loopback() as server:
        pass
    error = await failure(run(server, "messages"))
    assert (error.fault, error.maybe_billed) == ("unreachable", False)


@each_api
async def test_an_echoed_key_is_hidden_in_items(wire):
    answers = [f"Your key is {KEY}", Fault(400, message=f"Bad {KEY}")]
    with Loopback(lambda call: answers[call.number]) as server:
        results = await run(server, wire, 2)
    assert results["t-0"].text == "Your key is [hidden]"
    assert "Bad [hidden]" in str(results["t-1"])


@each_api
async def test_a_cut_download_yields_what_came_then_fails(wire):
    def cut_results(line):
        return Fault("cut") if line.endswith(("/content", "/results", ":download")) else None

    got = []
    with Loopback(batching=Batching(intercept=cut_results)) as server:
        async with batches(server, wire) as api:
            batch_id = await submit(api, count=9)
            with pytest.raises(ProviderError) as caught:
                async for item in api.results(batch_id):
                    got.append(item)
    assert (caught.value.fault, kinds(dict(got))) == ("transient", ["stop"] * 4)


async def test_a_download_redirected_to_another_host_goes_without_the_key():
    seen = []

    def serve(request):
        seen.append(request)
        if request.url.port == 2:
            return httpx.Response(200, text='\n{"custom_id": "t-0", "error": {"code": "batch_expired"}}')
        if request.url.path.endswith("/content"):
            return httpx.Response(302, headers={"location": "http://127.0.0.1:2/signed"})
        return httpx.Response(
            200, json={"id": "b", "status": "expired", "created_at": 1, "error_file_id": "f"}
        )

    api = batch_api(endpoint_for(settings_for(Loopback(port=1), "responses")), httpx.MockTransport(serve))
    assert kinds(await collect(api, "b")) == ["transient"]
    assert ["authorization" in request.headers for request in seen] == [True, True, False]


@pytest.mark.parametrize(
    ("wire", "given", "named"),
    [
        ("chat", {}, "openai/, anthropic/, gemini/"),
        ("gemini", {"model": "gemini/gemini-4-argon", "max_tokens": 32_769}, "max_tokens"),
    ],
)
def test_what_a_batch_cannot_honour_is_refused_up_front(wire, given, named):
    endpoint = endpoint_for(settings_for(Loopback(port=1), wire, batch=True, **given))
    with pytest.raises(InputError, match=named):
        check_batch_support(endpoint)

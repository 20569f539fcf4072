"""A reply ends normally only on evidence that it did. The bodies are model-written."""

import json

import httpx
import pytest

from runner.config.settings import Settings
from runner.core.errors import Halt, ProviderError
from runner.providers.endpoint import resolve_endpoint
from runner.providers.http import HttpProvider
from runner.providers.prices import Price, Rates
from runner.traffic.budget import Budget
from runner.traffic.dispatch import Dispatcher, Terms
from runner.traffic.quota import Quota
from testkit.loopback import Loopback, Reply
from testkit.loopback.ours import MODELS, ask, question

pytestmark = pytest.mark.anyio

TEXT = "There are 12 cases."
USAGE = {"prompt_tokens": 5, "completion_tokens": 6}
DOLLAR_A_TOKEN = Price((Rates(*[1e6] * 5),))
each_format = pytest.mark.parametrize("wire", MODELS)
both_ways = pytest.mark.parametrize("stream", [True, False])


class Breaking(httpx.AsyncByteStream):
    def __init__(self, events, reset):
        self.events, self.reset = events, reset

    async def __aiter__(self):
        for event in self.events:
            yield f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
        if self.reset:
            raise httpx.ReadError("reset")


class Host:
    """Gives each body in turn, then the last again. A list is a stream."""

    def __init__(self, *bodies, prefix="compatible", reset=False, max_cost=None, **given):
        self.bodies, self.reset, self.asked = bodies, reset, []
        settings = Settings(model=f"{prefix}/m", base_url="http://127.0.0.1:9", **given)
        endpoint = resolve_endpoint(settings, {}, need_key=False)
        self.provider = HttpProvider(endpoint, httpx.MockTransport(self.answer), settings)
        self.budget = Budget(max_cost)
        terms = Terms(1, settings.max_tokens, "total", DOLLAR_A_TOKEN, self.budget)
        self.dispatcher = Dispatcher(self.provider, Quota(1, None, None), terms, self)

    def answer(self, request):
        body = self.bodies[min(len(self.asked), len(self.bodies) - 1)]
        self.asked.append(json.loads(request.read()))
        if isinstance(body, dict):
            return httpx.Response(200, json=body)
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, stream=Breaking(body, self.reset))

    def reserve(self, request, amount):
        self.reserved = amount

    def release(self, request, lost, tried):
        self.lost, self.tried = lost, tried

    async def flushed(self):
        pass

    async def ending(self):
        try:
            self.paid = await self.dispatcher.send(question())
        except ProviderError as error:
            assert (error.fault, error.maybe_billed, self.tried.error) == ("transient", True, "cut")
            assert self.tried.output_bytes
            return "retried"
        self.reply = self.paid.completion
        return self.reply.finish


def chat(stream, **ending):
    if not stream:
        return {"choices": [{"message": {"content": TEXT}, **ending}], "usage": USAGE}
    choices = [{"delta": {"content": TEXT}, "finish_reason": None}, {"delta": {}, **ending}]
    return [*({"choices": [choice]} for choice in choices), {"usage": USAGE}, "[DONE]"]


def gemini(finish=None, **part):
    return {"candidates": [{"content": {"parts": [part or {"text": TEXT}]}, "finishReason": finish}]}


@both_ways
@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        *(
            ({"finish_reason": word}, "retried")
            for word in ("network_error", "timeout", "cancelled", "ERROR")
        ),
        ({"finish_reason": "stop", "native_finish_reason": "network_error"}, "retried"),
        ({"finish_reason": "stop", "provider_specific_fields": {"native_finish_reason": "abort"}}, "retried"),
        ({"finish_reason": "stop", "stop_reason": "timeout"}, "retried"),
        ({"finish_reason": "length", "native_finish_reason": "error"}, "retried"),
        ({"finish_reason": "stop", "native_finish_reason": "MAX_TOKENS"}, "length"),
        ({"finish_details": {"type": "max_tokens"}}, "length"),
        ({"finish_reason": "content_filter", "native_finish_reason": "our_own_filter"}, "refusal"),
        ({"finish_reason": "STOP", "native_finish_reason": "end_turn"}, "stop"),
        *(({"finish_reason": "stop", "stop_reason": met}, "stop") for met in (200002, "</s>", "Problem")),
    ],
    ids=str,
)
async def test_the_worst_finish_in_any_field_decides(ending, expected, stream):
    assert await Host(chat(stream, **ending), extra_body={"stop": ["Problem"]}).ending() == expected


async def test_a_later_stop_does_not_cover_up_a_failure():
    failed = {"choices": [{"delta": {}, "finish_reason": "error"}]}
    assert await Host([failed, *chat(True, finish_reason="stop")]).ending() == "retried"


def in_other_formats(word):
    said = [{"type": "message", "content": [{"text": TEXT}]}]
    return [
        ("anthropic", {"content": [{"type": "text", "text": TEXT}], "stop_reason": word}),
        ("gemini", gemini(word)),
        ("openai", {"output": said, "status": word}),
        ("openai", {"output": said, "status": "incomplete", "incomplete_details": {"reason": word}}),
    ]


@pytest.mark.parametrize("word", ["network_error", "cancelled", "OTHER"])
async def test_an_unknown_finish_is_retried_in_every_format(word):
    endings = [await Host(body, prefix=prefix).ending() for prefix, body in in_other_formats(word)]
    assert endings == ["retried"] * 4


async def test_no_finish_is_retried_in_every_format_where_the_server_gives_them():
    for (prefix, doubtful), (_, sound) in zip(in_other_formats(None), in_other_formats("STOP"), strict=True):
        assert await Host(doubtful, sound, prefix=prefix).ending() == "retried"


@both_ways
async def test_no_finish_is_retried_whether_it_comes_before_or_after_a_sound_reply(stream):
    doubtful, sound = chat(stream, finish_reason=None), chat(stream, finish_reason="stop")
    assert await Host(doubtful, sound).ending() == "retried"
    host = Host(sound, doubtful)
    assert [await host.ending() for _ in range(3)] == ["stop", "retried", "retried"]
    assert len(host.asked) == 3


@both_ways
async def test_a_server_that_never_gives_a_finish_works_and_loses_no_reply(stream):
    host = Host(chat(stream, finish_reason=None), max_tokens=1000)
    assert [await host.ending() for _ in range(3)] == ["stop"] * 3
    assert [body["max_tokens"] for body in host.asked] == [1000, 16, 16, 1000, 1000]


@both_ways
async def test_the_test_requests_are_in_the_trys_record_and_cost(stream):
    host = Host(chat(stream, finish_reason=None), max_tokens=1000, max_cost=5000)
    assert await host.ending() == "stop"
    assert (host.paid.tried.finish_tests, host.paid.cost, host.budget.spent) == (2, 33, 33)
    assert await host.ending() == "stop"
    assert (host.paid.tried.finish_tests, host.paid.cost, host.budget.spent) == (0, 11, 44)


async def test_a_try_that_its_test_shows_to_be_cut_keeps_a_reservation_that_covers_both():
    host = Host(chat(False), chat(False, finish_reason="stop"), max_tokens=1000, max_cost=5000)
    assert await host.ending() == "retried"
    assert host.tried.finish_tests == 1
    assert host.budget.unsettled == host.lost == host.reserved > 22


async def test_a_test_request_that_fails_is_counted_with_its_try():
    sizing = Host(chat(False, finish_reason="stop"), max_tokens=1000)
    await sizing.ending()
    dear = chat(False) | {"usage": {"prompt_tokens": round(sizing.reserved) - 1000, "completion_tokens": 999}}
    host = Host(dear, {"error": {"message": "overloaded"}}, max_tokens=1000)
    assert (await host.ending(), len(host.asked)) == ("retried", 2)
    assert host.lost > host.reserved + 16


async def test_a_cut_reply_that_cost_more_than_its_reservation_counts_at_its_cost():
    dear = chat(False) | {"usage": {"prompt_tokens": 5, "completion_tokens": 2995}}
    host = Host(dear, max_tokens=1000, max_cost=5000)
    assert (await host.ending(), host.budget.unsettled) == ("retried", 3000)
    with pytest.raises(Halt, match="cost cap"):
        await host.ending()


async def test_no_test_request_is_sent_that_the_reservation_does_not_cover():
    long_reply = chat(False) | {"usage": {"prompt_tokens": 5, "completion_tokens": 999}}
    sizing = Host(chat(False, finish_reason="stop"), max_tokens=1000)
    await sizing.ending()
    long_reply["usage"]["prompt_tokens"] = round(sizing.reserved) - 1000
    host = Host(long_reply, max_tokens=1000, max_cost=5000)
    assert (await host.ending(), len(host.asked)) == ("retried", 1)


async def test_a_whole_call_needs_no_finish_and_is_no_sign_that_the_server_gives_them():
    call = {"choices": [{"message": {"tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}}]}
    host = Host(call, chat(False))
    assert [await host.ending() for _ in range(2)] == ["tool_calls", "stop"]


async def test_usage_on_every_chunk_is_no_sign_of_the_end():
    chunk = {"choices": [{"delta": {"content": TEXT}, "finish_reason": None}], "usage": USAGE}
    assert await Host([chunk, chunk, "[DONE]"]).ending() == "retried"
    assert await Host([chunk, "[DONE]"]).ending() == "retried"


@each_format
@both_ways
async def test_a_reply_that_fills_the_cap_was_cut_off_whatever_the_server_says(wire, stream):
    with Loopback(lambda call: Reply(TEXT, output_tokens=2000)) as server:
        replies = [await ask(server, wire, max_tokens=cap, stream=stream) for cap in (2000, 2001, 1999)]
    assert [reply.finish for reply in replies] == ["length", "stop", "stop"]


@pytest.mark.parametrize(
    ("arguments", "finish"), [('{"code": "1"}', "tool_calls"), ('{"code": "1', "length")]
)
async def test_a_call_at_the_cap_runs_only_if_it_is_whole(arguments, finish):
    with Loopback(lambda call: Reply(tool_calls=[("python", arguments)], output_tokens=50)) as server:
        assert (await ask(server, "chat", max_tokens=50)).finish == finish


async def test_an_incomplete_reply_with_no_reason_is_truncated_only_at_the_cap():
    said = [{"type": "message", "content": [{"text": TEXT}]}]
    body = {"output": said, "status": "incomplete", "usage": {"output_tokens": 50}}
    endings = [await Host(body, prefix="openai", max_tokens=cap).ending() for cap in (50, 60)]
    assert endings == ["length", "retried"]


async def test_gemini_is_read_to_the_end_of_the_body():
    code = gemini("STOP", executableCode={"code": "6 * 7"})
    host = Host([gemini("STOP"), code, gemini("STOP", text=" 42")], prefix="gemini", reset=True)
    assert (await host.ending(), host.reply.text) == ("stop", f"{TEXT} 42")
    for rest in ([code], [gemini("STOP"), gemini()]):
        assert await Host([gemini(), *rest], prefix="gemini").ending() == "retried"

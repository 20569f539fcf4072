"""A cap that does not fit is lowered. The wordings are model-written imitations of each server's."""

import pytest

from runner.core.errors import ProviderError
from runner.core.records import Request, ToolResult, ToolResults, UserText
from runner.providers.batch import batch_api
from runner.providers.transport import open_transport
from testkit.loopback import Fault, Loopback, Reply
from testkit.loopback.ours import MODELS, PYTHON, ask, connect, endpoint_for, question, settings_for

pytestmark = pytest.mark.anyio

CONTEXT = 32_768
STATED = "This model's maximum context length is {context} tokens. "
WORDINGS = {
    "parts": STATED
    + "However, you requested {total} tokens ({prompt} in the messages, {cap} in the completion).",
    "too large": "'max_tokens' is too large: {cap}. " + STATED + "Your request has {prompt} input tokens.",
    "total": STATED + "You requested a total of {total} tokens: {prompt} tokens from the input messages.",
    "sum": "input length and `max_tokens` exceed context limit: {prompt} + {cap} > {context}",
    "tgi": "`inputs` tokens + `max_new_tokens` must be <= {context}. Given: {prompt} `inputs` tokens",
    "commas": "Context window is {context:,} tokens, exceeded by {prompt:,} input tokens and max_tokens: too long; exceeds the context",  # noqa: E501
    "at least": STATED
    + "You requested {cap} output tokens and your prompt contains at least {least} input tokens.",
    "no prompt": "The prompt plus max_tokens exceeds the model's context length of {context}.",
    "moonshot": "Your request exceeded model token limit: {context} (requested: {total})",
    "no figures": "The prompt plus max_tokens exceeds the context.",
}
VAGUE = ("at least", "no prompt", "no figures")


def prompt_tokens(call):
    return 100 + sum(map(len, [*call.user_texts, *call.tool_results])) // 3 + 50 * call.turn


def small_context(wording, **reply):
    def script(call):
        prompt, cap = prompt_tokens(call), call.max_tokens
        if prompt + cap <= CONTEXT:
            return Reply("7", input_tokens=prompt, output_tokens=50, **reply)
        figures = {"prompt": prompt, "cap": cap, "total": prompt + cap, "least": CONTEXT - cap + 1}
        return Fault(400, message=WORDINGS[wording].format(context=CONTEXT, **figures))

    return script


def problem(number, size=900):
    return Request(str(number), 0, (UserText("x" * size),))


@pytest.mark.parametrize("wording", WORDINGS)
async def test_the_cap_is_lowered_to_what_fits_and_that_is_learnt(wording):
    with Loopback(small_context(wording)) as server:
        async with connect(server, "chat", max_tokens=32_500) as complete:
            first = await complete(problem(0))
            calls = server.call_count
            later = [await complete(problem(number, 600 + 160 * number)) for number in range(1, 6)]
    assert (first.finish, first.lowered_cap) == ("stop", server.calls[calls - 1].max_tokens)
    assert first.lowered_cap > 31_000 if wording in VAGUE else (first.lowered_cap, calls) == (32_368, 2)
    assert all(reply.lowered_cap > 30_000 for reply in later)
    assert server.call_count == calls + 5


@pytest.mark.parametrize("wording", WORDINGS)
async def test_only_a_prompt_that_itself_overflows_is_truncated(wording):
    with Loopback(small_context(wording)) as server:
        async with connect(server, "chat", max_tokens=8000) as complete:
            replies = [await complete(problem(*each)) for each in enumerate((120_000, 900, 97_000, 900))]
    assert [reply.finish for reply in replies] == ["length", "stop", "stop", "stop"]
    assert [reply.lowered_cap for reply in replies[1::2]] == [None, None]
    assert replies[0].context == (None if wording == "no figures" else CONTEXT)


async def test_a_total_that_leaves_the_cap_out_is_the_prompts():
    refusal = Fault(400, message=WORDINGS["moonshot"].format(context=CONTEXT, total=CONTEXT + 10))
    with Loopback(lambda call: refusal) as server:
        assert (await ask(server, "chat", max_tokens=8000)).finish == "length"
    assert server.call_count == 2


async def test_a_default_cap_that_is_refused_with_no_figure_is_lowered_once_for_all():
    refusal = Fault(400, message="max_tokens is too large for this model")
    with Loopback(lambda call: refusal if call.max_tokens > 98_304 else "7") as server:
        async with connect(server, "chat", model="zai/new") as complete:
            assert [(await complete(problem(n))).lowered_cap for n in range(3)] == [96_000] * 3
        assert server.call_count == 7
        server.script = lambda call: refusal
        with pytest.raises(ProviderError, match="refuses the cap"):
            await ask(server, "chat", model="zai/new")


@pytest.mark.parametrize("wire", MODELS)
async def test_it_is_lowered_on_later_turns_with_one_refusal_in_all(wire):
    with Loopback(small_context("sum", tool_calls=[("python", {"code": "1"})])) as server:
        async with connect(server, wire, max_tokens=31_000) as complete:
            turns = []
            for _ in range(5):
                reply = await complete(question(*turns, tools=(PYTHON,)))
                turns += [reply, ToolResults((ToolResult(reply.tool_calls[0], "y" * 3000),))]
    assert [reply.lowered_cap is not None for reply in turns[::2]] == [False, False, True, True, True]
    assert server.call_count == 6


async def test_a_models_own_largest_cap_is_learnt_and_the_thinking_budget_kept_under_it():
    def script(call):
        refusal = f"max_tokens: {call.max_tokens} > 8192, which is the maximum allowed"
        return Fault(400, message=refusal) if call.max_tokens > 8192 else "7"

    with Loopback(script) as server:
        async with connect(
            server, "messages", model="anthropic/claude-sonnet-4-5", thinking="high"
        ) as complete:
            assert [(await complete(problem(n))).lowered_cap for n in range(3)] == [8192] * 3
    assert [call.thinking for call in server.calls] == [24_000, 6144, 6144, 6144]


async def test_the_lowered_cap_is_the_one_that_cuts_a_reply_off():
    fits = small_context("parts")

    def script(call):
        answer = fits(call)
        return answer if isinstance(answer, Fault) else Reply("7", output_tokens=call.max_tokens)

    with Loopback(script) as server:
        assert (await ask(server, "chat", problem(0), max_tokens=32_500)).finish == "length"


@pytest.mark.parametrize("wire", ["responses", "messages", "gemini"])
async def test_a_batch_item_is_submitted_again_with_the_cap_that_fits(wire):
    with Loopback(small_context("sum")) as server:
        async with open_transport() as transport:
            api = batch_api(
                endpoint_for(settings_for(server, wire, batch=True, max_tokens=32_500)), transport
            )
            results = []
            for token in "ab":
                batch_id = await api.submit(token, [api.entry(f"{token}-0", problem(0))])
                results += [result async for _, result in api.results(batch_id)]
    assert (results[0].fault, results[1].finish, results[1].lowered_cap) == ("transient", "stop", 32_368)

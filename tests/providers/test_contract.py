"""One meaning for a reply, whichever of the four formats carried it."""

import json
import math

import pytest

from runner.core.errors import InputError
from runner.core.records import ToolResult, ToolResults, UserText
from testkit.loopback import Loopback, Reply
from testkit.loopback.ours import KEY, MODELS, PYTHON, ask, connect, question

pytestmark = pytest.mark.anyio
each_format = pytest.mark.parametrize("wire", MODELS)
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])

AWKWARD = 'π ≈ 3\u2028next\x85line\r\n\r\ndata: [DONE]\n\n"😀" \\boxed{42} '
TWO_CELLS = [("python", {"code": "print('é', 6 * 7)"}), ("python", {"code": "1 / 0"})]


def answering(*replies):
    return Loopback(lambda call: replies[call.number % len(replies)], key=KEY)


@each_format
@streamed_or_not
async def test_plain_reply(wire, stream):
    with answering(Reply(AWKWARD, model="snapshot-2026")) as server:
        got = await ask(
            server, wire, question(text=AWKWARD, system="Be exact."), stream=stream, max_tokens=777
        )
    assert (got.text, got.finish, got.reasoning, got.tool_calls) == (AWKWARD, "stop", "", ())
    assert got.model == "snapshot-2026"
    (call,) = server.calls
    assert (call.format, call.model, call.stream) == (wire, MODELS[wire].partition("/")[2], stream)
    assert (call.user_texts, call.system, call.max_tokens) == ([AWKWARD], "Be exact.", 777)


@each_format
async def test_every_delivery_gives_the_same_completion(wire):
    sizes = (None, 7, 1000)
    replies = [Reply(AWKWARD, "Think: ∑", tool_calls=TWO_CELLS, split_bytes=size) for size in sizes]
    with answering(*replies) as server:
        async with connect(server, wire, thinking="high") as complete:
            first, *others = [await complete(question(tools=(PYTHON,))) for _ in sizes]
    assert (first.text, first.reasoning, len(first.tool_calls)) == (AWKWARD, "Think: ∑", 2)
    assert others == [first] * len(others)


@each_format
@streamed_or_not
async def test_tool_turns_echo_native_reasoning(wire, stream):
    replies = [
        Reply("Let me run it.", "First thought.", tool_calls=TWO_CELLS),
        Reply("", "Second thought.", tool_calls=TWO_CELLS[:1]),
        Reply(r"\boxed{42}", "Last thought."),
    ]
    history, finishes = [], []
    with answering(*replies) as server:
        async with connect(server, wire, stream=stream, thinking="high") as complete:
            for turn, reply in enumerate(replies):
                got = await complete(question(*history, tools=(PYTHON,), system="Be exact."))
                assert [(c.name, json.loads(c.arguments)) for c in got.tool_calls] == list(reply.tool_calls)
                assert len({c.id for c in got.tool_calls}) == len(got.tool_calls)
                results = [ToolResult(c, f"out {turn}.{i}", i == 1) for i, c in enumerate(got.tool_calls)]
                history += [got, ToolResults(tuple(results))]
                finishes.append(got.finish)
    assert finishes == ["tool_calls", "tool_calls", "stop"]
    last = server.calls[-1]
    assert (last.turn, last.tools, last.tool_results) == (2, ["python"], ["out 0.0", "out 0.1", "out 1.0"])
    echoed = json.dumps(last.body)
    assert "Let me run it." in echoed.replace('"}, {"text": "', "")
    assert wire == "gemini" or ("First thought." in echoed and "Second thought." in echoed)
    assert wire != "responses" or '"phase": "commentary"' in echoed


@each_format
@streamed_or_not
async def test_a_later_user_turn_follows_a_reasoned_reply(wire, stream):
    with answering(Reply("Some code.", "A thought.")) as server:
        async with connect(server, wire, stream=stream, thinking="low") as complete:
            await complete(question(await complete(question()), UserText("It printed 42.")))
    assert (server.calls[1].turn, server.calls[1].prompt) == (1, "It printed 42.")


@streamed_or_not
@pytest.mark.parametrize(
    ("model", "field", "reasoning"),
    [
        ("vllm/qwen3", "reasoning", "Hmm."),
        ("sglang/qwen3", "reasoning_content", "Hmm."),
        ("deepseek/deepseek-v4", "reasoning_content", ""),
    ],
)
async def test_chat_reasoning_returns_in_the_field_that_brought_it(model, field, reasoning, stream):
    with answering(Reply("", reasoning, tool_calls=TWO_CELLS[:1], reasoning_field=field)) as server:
        async with connect(server, "chat", model=model, stream=stream) as complete:
            got = await complete(question(tools=(PYTHON,)))
            await complete(
                question(got, ToolResults((ToolResult(got.tool_calls[0], "42"),)), tools=(PYTHON,))
            )
    assert got.reasoning == server.calls[1].body["messages"][1][field] == reasoning


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
async def test_tool_arguments_that_are_not_json_survive_a_round_trip(wire):
    with answering(Reply(tool_calls=[("python", '{"code": "pri')])) as server:
        async with connect(server, wire) as complete:
            got = await complete(question(tools=(PYTHON,)))
            results = ToolResults((ToolResult(got.tool_calls[0], "not JSON", is_error=True),))
            await complete(question(got, results, tools=(PYTHON,)))
    assert got.tool_calls[0].arguments == '{"code": "pri'
    assert server.calls[1].tool_results == ["not JSON"]


@each_format
@pytest.mark.parametrize(("stream", "level"), [(True, "low"), (False, "high")])
async def test_thinking_is_asked_for_and_kept_out_of_the_answer(wire, stream, level):
    with answering(Reply(r"\boxed{34}", r"Perhaps \boxed{12}.")) as server:
        got = await ask(server, wire, stream=stream, thinking=level)
    assert (got.text, got.reasoning) == (r"\boxed{34}", r"Perhaps \boxed{12}.")
    assert server.calls[0].thinking == level


@pytest.mark.parametrize(
    ("wire", "model"),
    [
        ("messages", "anthropic/claude-sonnet-4-5"),
        ("messages", "anthropic/claude-opus-4-20250514"),
        ("gemini", "gemini/gemini-2.5-flash"),
    ],
)
async def test_older_models_think_by_budget(wire, model):
    with answering("42") as server:
        for thinking in ("low", "medium", "high", 5000):
            await ask(server, wire, model=model, thinking=thinking)
    low, medium, high, exact = (call.thinking for call in server.calls)
    assert 0 < low < medium < high
    assert exact == 5000


@each_format
@pytest.mark.parametrize("thinking", [None, "high"])
@pytest.mark.parametrize("setting", [{"temperature": 0.625}, {"top_p": 0.875}, {"seed": 31337}], ids=str)
async def test_a_setting_is_sent_or_refused_before_any_request(wire, thinking, setting):
    with answering("42") as server:
        try:
            await ask(server, wire, question(seed=setting.get("seed")), thinking=thinking, **setting)
        except InputError as error:
            assert next(iter(setting)) in str(error).replace("-", "_")
            assert not server.calls
        else:
            assert str(*setting.values()) in json.dumps(server.calls[0].body)


@each_format
async def test_extra_headers_and_body_pass_through(wire):
    with answering("42") as server:
        await ask(server, wire, headers={"X-Team": "maths"}, extra_body={"labels": {"run": "7"}})
    assert (server.calls[0].headers["x-team"], server.calls[0].body["labels"]) == ("maths", {"run": "7"})


@each_format
@streamed_or_not
@pytest.mark.parametrize(
    "reply",
    [
        Reply("So far 17", finish="length"),
        Reply("", "try n = 17", finish="length"),
        Reply(finish="length", output_tokens=900, reasoning_tokens=900),
        Reply("Running", finish="length", tool_calls=[("python", '{"code": "pri')]),
    ],
    ids=["in text", "in reasoning", "in hidden reasoning", "in a tool call"],
)
async def test_truncation(wire, stream, reply):
    with answering(reply) as server:
        got = await ask(server, wire, stream=stream, thinking="low")
    assert (got.finish, got.text, got.reasoning) == ("length", reply.text, reply.reasoning)


@each_format
@streamed_or_not
@pytest.mark.parametrize("text", ["", "I cannot help."])
async def test_refusal(wire, stream, text):
    with answering(Reply(text, finish="refusal")) as server:
        got = await ask(server, wire, stream=stream)
    assert got.finish == "refusal"
    assert text in f"{got.text} {got.detail}"
    assert wire != "messages" or "cryptanalysis" in got.detail


@each_format
@streamed_or_not
async def test_usage_totals_include_their_parts(wire, stream):
    counts = {"input_tokens": 1000, "output_tokens": 500, "reasoning_tokens": 300}
    with answering(Reply("42", "Hmm.", cache_read=600, cache_write=150, **counts)) as server:
        usage = (await ask(server, wire, stream=stream)).usage
    assert (usage.input, usage.output, usage.reasoning, usage.cache_read) == (1000, 500, 300, 600)
    assert wire == "gemini" or usage.cache_write == 150


@streamed_or_not
@pytest.mark.parametrize("wire", ["chat", "responses", "gemini"])
async def test_missing_usage_is_unknown_rather_than_zero(wire, stream):
    with answering(Reply("42", usage=False)) as server:
        got = await ask(server, wire, stream=stream)
    assert got.text == "42"
    assert got.usage is None or (got.usage.input, got.usage.output) == (None, None)


@streamed_or_not
async def test_reported_cost(stream):
    with answering(Reply("42", cost=0.0125)) as server:
        got = await ask(server, "chat", model="openrouter/qwen/qwen3", stream=stream)
    assert got.reported_cost == 0.0125


@streamed_or_not
@pytest.mark.parametrize("wire", ["chat", "responses", "gemini"])
async def test_entropy_comes_from_log_probabilities(wire, stream):
    coin = [math.log(0.5)] * 2
    with answering(Reply("4 2", logprobs=[coin, [0.0]])) as server:
        got = await ask(server, wire, stream=stream, select="confidence")
    assert got.entropy == pytest.approx(math.log(2) / 2)


@streamed_or_not
@pytest.mark.parametrize("wire", ["gemini", "messages"])
async def test_a_paused_reply_is_continued(wire, stream):
    hops = [Reply(text, finish="continue", output_tokens=100) for text in ("One, ", "two, ")]
    with answering(*hops, Reply(r"\boxed{3}", output_tokens=7)) as server:
        async with connect(server, wire, stream=stream) as complete:
            parts = [await complete(question())]
            while parts[-1].finish == "continue":
                parts.append(await complete(question(*parts)))
    assert "".join(part.text for part in parts) == r"One, two, \boxed{3}"
    assert sum(part.usage.output for part in parts) == 207
    assert wire != "gemini" or [call.hop for call in server.calls] == [0, 1, 2]

"""The loopback provider refuses what the real ones refuse, or passing against it would prove little."""

import copy
import json

import anyio
import httpx
import pytest

from runner.core.records import ToolResult, ToolResults
from testkit.loopback import Loopback, Reply
from testkit.loopback.ours import PYTHON, ask, connect, question

pytestmark = pytest.mark.anyio

PATHS = {
    "chat": ("compatible", "/chat/completions"),
    "responses": ("openai", "/responses"),
    "messages": ("anthropic", "/v1/messages"),
    "gemini": ("gemini", "/v1/models/gemini-3.6-flash:generateContent"),
}
# A dotted path in a valid tool conversation, its new value or None to remove it, and words of the refusal.
MISTAKES = {
    "chat": [
        ("model", "gpt-5.4", "Function tools with reasoning_effort"),
        ("messages.2", None, "followed by a 'tool' message"),
        ("messages.2.tool_call_id", "other", "must answer a tool call"),
        ("messages.1.reasoning_content", None, "must be passed back"),
        ("stream_options", {"include_usage": True}, "needs 'stream'"),
    ],
    "responses": [
        ("temperature", 0.5, "temperature"),
        ("seed", 1, "seed"),
        ("include", ["message.output_text.logprobs"], "logprobs"),
        ("input.1", None, "reasoning item is missing"),
        ("input.1.encrypted_content", "partial", "could not be verified"),
        ("input.3", None, "No tool output"),
    ],
    "messages": [
        ("max_tokens", None, "max_tokens"),
        ("temperature", 1, "temperature"),
        ("thinking", {"type": "enabled", "budget_tokens": 2000}, "not supported for this model"),
        ("model", "claude-haiku-4-5", "adaptive thinking"),
        ("messages.1.content.0", None, "thinking block"),
        ("messages.0.content", "Another question", "signature"),
        ("messages.2.content", "No result", "tool_result"),
    ],
    "gemini": [
        ("generationConfig.thinkingConfig.thinking_budget", 100, "Only one of"),
        ("contents.1.parts.1.thoughtSignature", None, "thought_signature"),
        ("contents.1.role", "assistant", "valid role"),
        ("contents.2", None, "needs its response"),
        ("continuationToken", "MTpvdGhlcg==", "changed between hops"),
        ("stream", False, "Unknown parameter"),
    ],
}


def edited(body, path, value):
    place = body = copy.deepcopy(body)
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        place = place[key]
    if value is None:
        del place[last]
    else:
        place[last] = value
    return body


@pytest.mark.parametrize("wire", PATHS)
async def test_documented_mistakes_get_a_400(wire):
    model = {"model": "deepseek/deepseek-v4"} if wire == "chat" else {}
    with Loopback(lambda call: Reply("", "Hmm.", tool_calls=[("python", {"code": "1"})])) as server:
        async with connect(server, wire, stream=False, thinking="high", **model) as complete:
            first = await complete(question(tools=(PYTHON,)))
            await complete(
                question(first, ToolResults((ToolResult(first.tool_calls[0], "1"),)), tools=(PYTHON,))
            )
        valid, (prefix, path) = server.calls[1].body, PATHS[wire]
        headers = {"anthropic-version": "2026-10-21"}
        with httpx.Client(base_url=server.base_url(prefix), headers=headers, trust_env=False) as client:
            assert client.post(path, json=valid).status_code == 200
            for place, value, words in MISTAKES[wire]:
                response = client.post(path, json=edited(valid, place, value))
                assert (response.status_code, words in json.dumps(response.json())) == (400, True), place
    assert len(server.invalid) == len(MISTAKES[wire])


async def test_calls_in_flight_are_counted_without_being_kept():
    async def wait_for_the_rest(call):
        while server.call_count < 5:
            await anyio.sleep(0.005)
        return "42"

    with Loopback(wait_for_the_rest, keep_calls=False) as server:
        async with connect(server, "chat") as complete, anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(complete, question())
    assert (server.peak_in_flight, server.in_flight, server.calls) == (5, 0, [])


async def test_a_broken_script_fails_the_test_that_wrote_it():
    with pytest.raises(ZeroDivisionError), Loopback(lambda call: 1 / 0) as server:
        await ask(server, "chat")

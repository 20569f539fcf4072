"""The official SDKs mark both the loopback provider's replies and our requests."""

import json
from functools import partial

import pytest
from pydantic import ValidationError

from runner.core.records import ToolResult, ToolResults, UserText
from testkit.loopback import Call, Fault, Loopback, Reply
from testkit.loopback.delivery import FORMATS
from testkit.loopback.ours import KEY, MODELS, PYTHON, ask, connect, question
from testkit.loopback.script import settle

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("wire", MODELS),
    # Google's types only warn of an unknown enum value.
    pytest.mark.filterwarnings("error:.*is not a valid"),
]
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])

counted = partial(Reply, input_tokens=900, output_tokens=80, reasoning_tokens=30, cache_read=500, model="m-1")
REPLIES = [
    counted('π is "near"\n\n\\boxed{3} 😀', cache_write=100),
    counted("Run it.", "First, think.", tool_calls=[("python", {"code": "1 + é"}), ("python", {"code": ""})]),
    counted("So far", "A long thought", finish="length"),
    counted(finish="refusal"),
]


@streamed_or_not
async def test_the_sdk_reads_a_reply_as_we_do(sdks, wire, stream):
    with (
        Loopback(lambda call: REPLIES[call.number // 2], key=KEY) as server,
        sdks.client(server, wire) as client,
    ):
        for reply in REPLIES:
            theirs = sdks.meaning(wire, sdks.ASK[wire](client, stream))
            assert theirs == sdks.meaning_of(await ask(server, wire, stream=stream, thinking="high"))
            assert theirs[:3] == (reply.text, reply.reasoning, list(reply.tool_calls))


def test_replies_hold_no_field_that_the_sdk_does_not_know(sdks, wire):
    everything = {
        "stream_options": {"include_usage": True},
        "logprobs": True,
        "reasoning": {"summary": "auto"},
        "include": ["message.output_text.logprobs"],
        "generationConfig": {"responseLogprobs": True, "thinkingConfig": {"includeThoughts": True}},
    }
    call, (whole_type, event_type) = Call(wire, "m", everything, {}), sdks.REPLY_TYPES[wire]
    paused = [Reply("More", finish="continue")] if wire in ("messages", "gemini") else []
    for reply in (*REPLIES, *paused, Reply("4", logprobs=[[-0.1, -3.0]])):
        reply = settle(reply, call)
        lines = b"".join(FORMATS[wire].events(call, reply)).splitlines()
        events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        checks = [(event_type, event) for event in events if event.get("type") not in ("ping", "keepalive")]
        for kind, value in [(whole_type, FORMATS[wire].whole(call, reply)), *checks]:
            for choice in value.get("choices", ()):
                choice.get("delta", choice.get("message")).pop("reasoning_content", None)  # not OpenAI's own
            sdks.adapter(kind).validate_json(json.dumps(value), extra="forbid")


@streamed_or_not
async def test_the_sdks_types_accept_our_requests(sdks, wire, stream):
    # Reasoning in the chat format is an extension, which OpenAI's types do not have.
    tool_turn = Reply("Run it.", "" if wire == "chat" else "Think.", tool_calls=[("python", {"code": "1"})])
    sampling = {"temperature": 0.5, "top_p": 0.9, "select": "confidence"}
    with Loopback(lambda call: "Done." if call.turn else tool_turn) as server:
        async with connect(server, wire, stream=stream, thinking="medium") as complete:
            fields = {"system": "Be exact.", "tools": (PYTHON,)}
            first = await complete(question(**fields))
            history = [first, ToolResults((ToolResult(first.tool_calls[0], "Oops", is_error=True),))]
            history += [await complete(question(*history, **fields)), UserText("Go on.")]
            await complete(question(*history, **fields))
        if wire == "messages":
            await ask(server, wire, model="anthropic/claude-haiku-4-5", thinking=2048)
        elif wire == "responses":
            await ask(server, wire, model="openai/gpt-4.1", **sampling)
        else:
            await ask(server, wire, question(seed=7), seed=7, **sampling)
    assert len(server.calls) == 4
    for call in server.calls:
        sdks.check_request(wire, call.body)


async def test_the_request_check_can_fail(sdks, wire):
    with Loopback() as server:
        await ask(server, wire)
    misspelt = json.dumps(server.calls[0].body).replace('"role"', '"rôle"')
    with pytest.raises(ValidationError):
        sdks.check_request(wire, json.loads(misspelt))


def test_the_sdk_reads_each_error(sdks, wire):
    with Loopback() as server, sdks.client(server, wire) as client:
        for status in (400, 401, 404, 429, 500):
            server.script = lambda call, status=status: Fault(status, message="Too many penguins")
            with pytest.raises(sdks.ERRORS, match="Too many penguins") as caught:
                sdks.ASK[wire](client, stream=False)
            assert caught.value.response.status_code == status
        if wire != "responses":  # whose SDK hands an error event to the caller
            server.script = lambda call: Fault("error_in_200", message="Out of fish")
            with pytest.raises(sdks.ERRORS, match="Out of fish"):
                sdks.ASK[wire](client, stream=True)

"""Replies that the loopback provider does not send: dialects, sloppy JSON and nonsense."""

import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.config.settings import Settings
from runner.core.errors import ProviderError
from runner.core.records import Completion, Request, ToolCall, ToolResult, ToolResults, Usage, UserText
from runner.providers.endpoint import resolve_endpoint

CALL = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
USAGE = {"input_tokens": 1, "output_tokens": 2}
GEMINI_PARTS = [
    {"text": "TEXT"},
    {"functionCall": {"name": "f", "args": {"a": 1}}, "thoughtSignature": "c2ln"},
]
CLAUDE_BLOCKS = [{"type": "text", "text": "TEXT"}, {"type": "tool_use", "id": "c", "name": "f", "input": {}}]
ITEMS = [
    {"type": "message", "content": [{"text": "TEXT", "logprobs": [{"logprob": -1.0}]}]},
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
]
WHOLE = {
    "compatible": {
        "choices": [
            {
                "message": {"content": "TEXT", "tool_calls": [CALL], "reasoning_details": [{"type": "x"}]},
                "finish_reason": "stop",
                "logprobs": {"content": [{"top_logprobs": [{"logprob": -1.0}]}]},
            }
        ],
        "usage": {"prompt_tokens": 1, "completion_tokens": 2, "cost": 1},
        "error": None,
    },
    "openai": {"status": "completed", "output": ITEMS, "usage": USAGE, "error": None},
    "anthropic": {"content": CLAUDE_BLOCKS, "stop_reason": "tool_use", "usage": USAGE, "error": None},
    "gemini": {
        "candidates": [{"content": {"parts": GEMINI_PARTS}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1},
        "error": None,
    },
}
EVENTS = {
    "compatible": [WHOLE["compatible"]],
    "openai": [
        {"type": "response.output_text.delta", "delta": "TEXT"},
        {"type": "response.output_item.done", "item": ITEMS[0]},
        {"type": "response.completed", "response": WHOLE["openai"]},
    ],
    "anthropic": [
        {"type": "message_start", "message": {"usage": USAGE}},
        *(
            {"type": "content_block_start", "index": i, "content_block": b}
            for i, b in enumerate(CLAUDE_BLOCKS)
        ),
        {"type": "content_block_delta", "index": 0, "delta": {"text": "more"}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": "{}"}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": USAGE},
        {"type": "message_stop"},
    ],
    "gemini": [WHOLE["gemini"]],
}
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "x", "\ud800", "400"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["code", "text"]), inner),
    max_leaves=3,
)
each_prefix = pytest.mark.parametrize("prefix", WHOLE)


def wire(prefix, **given):
    chosen = Settings(model=f"{prefix}/m", base_url="http://127.0.0.1:9", **given)
    return resolve_endpoint(chosen, {}, need_key=False).wire


def streamed(prefix, *events):
    parser = wire(prefix).stream_parser()
    for event in events:
        parser.feed(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())
    return parser.finish()


def chat(*deltas, finish="stop", **last):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return streamed("compatible", *chunks, {"choices": [{"finish_reason": finish}], **last}, "[DONE]")


def damaged(value, data):
    """`value` with one place in it replaced."""
    if not (value and isinstance(value, dict | list)) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(ANY_JSON)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = damaged(value[key], data)
    return copy


@each_prefix
@settings(max_examples=80)
@given(st.booleans(), st.data())
def test_a_damaged_reply_is_an_error_or_can_be_stored_and_echoed(prefix, stream, data):
    try:
        if stream:
            events = damaged(EVENTS[prefix], data)
            reply = streamed(prefix, *(events if isinstance(events, list) else [events]))
        else:
            reply = wire(prefix).parse(json.dumps(damaged(WHOLE[prefix], data)).encode())
    except ProviderError as error:
        assert error.maybe_billed
        assert str(error).encode()
    else:
        stored = msgspec.json.decode(msgspec.json.encode(reply), type=Completion)
        assert (stored.text, stored.usage, stored.entropy) == (reply.text, reply.usage, reply.entropy)
        assert msgspec.json.encode(wire(prefix).body(Request("p", 0, (UserText("?"), stored))))


@each_prefix
@pytest.mark.parametrize(
    ("written", "read"),
    [(rb"a\ud83d 7", "a\ufffd 7"), (b"a\xff 7", "a\ufffd 7"), (b"\\ud83d\\ude00\t\xc3", "😀\t\ufffd")],
)
def test_broken_unicode_does_not_lose_the_reply(prefix, written, read):
    assert wire(prefix).parse(json.dumps(WHOLE[prefix]).encode().replace(b"TEXT", written)).text == read


@pytest.mark.parametrize("depth", [150, 900, 100_000])
def test_deep_nesting_is_refused(depth):
    body = json.dumps(WHOLE["gemini"]).replace('"a": 1', f'"a": {"[" * depth}{"]" * depth}')
    with pytest.raises(ProviderError, match="nests more than 100") as caught:
        wire("gemini").parse(body.encode())
    assert caught.value.fault == "rejected"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_calls_that_share_an_index_stay_apart(index):
    fragments = [
        {"id": "a", "function": {"name": "f", "arguments": '{"x"'}},
        {"function": {"arguments": ": 1}"}},
        {"id": "b", "function": {"name": "g", "arguments": {"y": 2}}},
    ]
    reply = chat(*({"tool_calls": [fragment | index]} for fragment in fragments))
    assert reply.tool_calls == (ToolCall("a", "f", '{"x": 1}'), ToolCall("b", "g", '{"y":2}'))
    assert reply.finish == "tool_calls"


def test_openrouters_reasoning_details_are_reassembled():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    fragments = [text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "s"}, sealed, sealed]
    reply = chat(*({"reasoning_details": [fragment]} for fragment in fragments), {"tool_calls": [CALL]})
    assert reply.native["reasoning_details"] == [text | {"text": "ab", "signature": "s"}, sealed, sealed]


def test_details_that_repeat_the_reasoning_are_echoed_block_by_block():
    def thought(text, index, said=None):
        detail = {"type": "reasoning.text", "index": index, "text": text}
        return {"reasoning": said or text, "reasoning_details": [detail]}

    deltas = thought("π", 0), thought("b", 0), thought("c", 1, "\nc"), thought("d", 1), thought("e", 2)
    reply = chat(*deltas, {"tool_calls": [CALL]})
    assert [block["text"] for block in reply.native["reasoning_details"]] == ["πb", "cd", "e"]


def test_xai_counts_reasoning_apart_and_cost_in_ticks():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115, "cost_in_usd_ticks": 5 * 10**9}
    reply = chat({"content": "7"}, usage=usage | {"completion_tokens_details": {"reasoning_tokens": 100}})
    assert (reply.usage, reply.reported_cost) == (Usage(10, 105, 100), 0.5)


def test_impossible_alternatives_add_no_entropy():
    top = [{"logprob": value} for value in (math.log(0.5), math.log(0.5), -math.inf, None)]
    choice = {
        "delta": {"content": "7"},
        "finish_reason": "stop",
        "logprobs": {"content": [{"top_logprobs": top}]},
    }
    assert streamed("compatible", {"choices": [choice]}, "[DONE]").entropy == pytest.approx(math.log(2))


@pytest.mark.parametrize("finish", ["abort", "error", "insufficient_system_resource", None])
def test_an_abandoned_reply_is_never_graded(finish):
    with pytest.raises(ProviderError) as caught:
        chat({"content": r"\boxed{7}"}, finish=finish)
    assert caught.value.fault == "transient"


def test_a_call_that_was_cut_off_is_not_offered():
    reply = chat({"tool_calls": [CALL]}, finish="length")
    assert (reply.finish, reply.tool_calls, reply.native) == ("length", (), None)


def test_geminis_usage_may_follow_its_finish():
    late = {"usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 4}}
    assert streamed("gemini", WHOLE["gemini"], late, {"error": "late"}).usage == Usage(3, 4)


def test_gemini_gets_back_its_parts_and_no_id_of_ours():
    reply = streamed("gemini", WHOLE["gemini"])
    results = ToolResults((ToolResult(reply.tool_calls[0], "42"),))
    _, said, answered = wire("gemini").body(Request("p", 0, (UserText("?"), reply, results)))["contents"]
    assert said["parts"] == GEMINI_PARTS
    assert answered["parts"] == [{"functionResponse": {"name": "f", "response": {"output": "42"}}}]


def test_claude_caches_the_worked_examples():
    messages = (UserText("example"), Completion("solution", "stop"), UserText("problem"))
    turns = wire("anthropic", few_shot=1).body(Request("p", 0, messages))["messages"]
    assert ["cache_control" in turn["content"][-1] for turn in turns] == [False, True, False]

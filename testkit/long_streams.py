"""A long reply in each wire format and dialect, one word to an event."""

import json

WORD = "ab "
_HEAD = {"id": "gen-0123456789", "object": "chat.completion.chunk", "created": 1790000000, "model": "m"}
_DETAIL = {"type": "reasoning.text", "text": WORD, "format": "unknown", "index": 0}


def _chat(delta, **more):
    ending = {
        "choices": [{"delta": {"content": "7"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1},
    }
    return (
        "compatible",
        _HEAD | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}], **more},
        [ending],
    )


def _gemini(part, **candidate):
    usage = {"promptTokenCount": 9, "totalTokenCount": 9, "promptTokensDetails": [{"modality": "TEXT"}]}
    candidates = [{"content": {"parts": [part], "role": "model"}, "index": 0, **candidate}]
    return {"candidates": candidates, "usageMetadata": usage, "modelVersion": "m", "responseId": "0123456789"}


# The prefix, the event that is repeated, and those that end the reply.
DIALECTS = {
    "chat": _chat({"content": WORD}),
    "reasoning": _chat({"reasoning_content": WORD}),
    "openrouter": _chat(
        {"role": "assistant", "content": "", "reasoning": WORD, "reasoning_details": [_DETAIL]}
    ),
    "mistral": _chat({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": WORD}]}]}),
    "tool call": _chat({"tool_calls": [{"index": 0, "function": {"arguments": WORD}}]}),
    "usage throughout": _chat({"content": WORD}, usage={"prompt_tokens": 9, "completion_tokens": 9}),
    "responses": (
        "openai",
        {"type": "response.output_text.delta", "item_id": "msg_0123456789", "delta": WORD, "logprobs": []},
        [{"type": "response.completed", "response": {"status": "completed"}}],
    ),
    "messages": (
        "anthropic",
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": WORD}},
        [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}],
    ),
    "gemini": (
        "gemini",
        _gemini({"text": WORD, "thought": True}),
        [_gemini({"text": "7"}, finishReason="STOP")],
    ),
}


def long_stream(dialect):
    """The prefix, a read of 100 events, and the ending."""
    prefix, event, ending = DIALECTS[dialect]
    name = f"event: {event['type']}\n" if "type" in event else ""
    frames = [
        f"{name}data: {json.dumps(each, separators=(',', ':'))}\n\n".encode() for each in (event, *ending)
    ]
    return prefix, frames[0] * 100, b"".join(frames[1:])

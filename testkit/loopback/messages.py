"""Anthropic's Messages format."""

import json
import re

from testkit.loopback.common import (
    came_with_reasoning,
    frame,
    message_of,
    pieces,
    require,
    sign,
    text_of,
    tool_call_id,
)

OLD_VERSION, CURRENT_VERSION = "2023-06-01", "2026-10-21"
EFFORTS = ("low", "medium", "high", "xhigh", "max")
STOP = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "continue": "pause_turn"}
ERROR_TYPE = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def read(call):
    body = call.body
    version = call.headers.get("anthropic-version")
    require(version in (OLD_VERSION, CURRENT_VERSION), "anthropic-version: header is missing or unknown")
    require("max_tokens" in body, "max_tokens: Field required")
    for name in ("seed", "logprobs", "top_logprobs", "reasoning_effort", "stream_options"):
        require(name not in body, f"{name}: Extra inputs are not permitted")
    require(all("input_schema" in tool for tool in body.get("tools", ())), "input_schema: Field required")
    call.max_tokens = body["max_tokens"]
    call.system = text_of(body["system"]) if "system" in body else None
    call.tools = [tool["name"] for tool in body.get("tools", ())]
    _read_thinking(call)
    if version == CURRENT_VERSION or call.thinking is not None or (_generation(call.model) or 0) > 4.6:
        for name in ("temperature", "top_p", "top_k"):
            require(name not in body, f"{name}: not supported by this model or API version")
    _read_messages(call)


def _generation(model):
    """None for a name that is not Claude's, which may think in either form."""
    found = re.match(r"claude-(?:[a-z]+-)?(\d)(?:-(\d)(?!\d))?", model)
    return float(f"{found[1]}.{found[2] or 0}") if found else None


def _read_thinking(call):
    thinking, generation = call.body.get("thinking", {}), _generation(call.model) or 4.6
    effort = call.body.get("output_config", {}).get("effort")
    require(effort in (None, *EFFORTS), f"output_config.effort: unknown level {effort!r}")
    if thinking.get("type") == "enabled":
        call.thinking = thinking["budget_tokens"]
        require(generation <= 4.6, "thinking.type.enabled is not supported for this model")
        require(call.thinking >= 1024, "thinking.budget_tokens: must be at least 1024")
        require(call.thinking < call.max_tokens, "max_tokens must be greater than thinking.budget_tokens")
    elif thinking.get("type") == "adaptive":
        call.thinking = effort or "adaptive"
        require(generation >= 4.6, "adaptive thinking is not supported on this model")


def _read_messages(call):
    require(call.body["messages"], "messages: at least one message is required")
    unanswered, previous = set(), None
    for message in call.body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        require(blocks, "messages: all messages must have non-empty content")
        require(all(b["text"] for b in blocks if b["type"] == "text"), "text blocks must be non-empty")
        results = [block for block in blocks if block["type"] == "tool_result"]
        require({r["tool_use_id"] for r in results} == unanswered, "each tool_use needs its tool_result next")
        unanswered = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if message["role"] == "assistant":
            _check_echo(call, blocks)
            call.turn += 1
        else:
            require(message["role"] == "user", f"messages: unexpected role {message['role']!r}")
            call.tool_results += [text_of(result.get("content")) for result in results]
            call.user_texts += [text_of(blocks)] if len(results) < len(blocks) else []
        previous = message["role"]
    require(previous == "user" or not unanswered, "each tool_use needs its tool_result next")


def _check_echo(call, blocks):
    for block in blocks:
        if block["type"] == "thinking":
            require(block["signature"] == _signature(call, block["thinking"]), "Invalid thinking signature")
        elif block["type"] == "tool_use":
            require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
            if came_with_reasoning(block["id"]):
                require(blocks[0]["type"] == "thinking", "A tool turn must start with its thinking block")


def _signature(call, thinking):
    """Bound to the conversation so far, so that edited history is refused."""
    return sign(thinking, call.system, call.user_texts, call.tool_results)


def whole(call, reply):
    body = {"id": f"msg_{call.number}", "type": "message", "role": "assistant", "model": reply.model}
    body |= reply.extra
    return body | {"content": _blocks(call, reply), **_stop(reply), "usage": _usage(reply)}


def events(call, reply):
    def event(kind, **fields):
        return frame({"type": kind, **fields}, kind)

    final = whole(call, reply)
    output = {name: value for name, value in final["usage"].items() if name.startswith("output")}
    usage = {name: value for name, value in final["usage"].items() if name not in output}
    start = {"content": [], **dict.fromkeys(_stop(reply)), "usage": usage | {"output_tokens": 1}}
    yield event("message_start", message=final | start) + event("ping")
    arguments = (arguments for _, arguments in reply.tool_calls)
    for index, block in enumerate(final["content"]):
        blank, deltas = _deltas(block, reply, arguments)
        yield event("content_block_start", index=index, content_block=block | blank)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    yield event("message_delta", delta=_stop(reply), usage=output | {"input_tokens": None})
    yield event("message_stop")


def _deltas(block, reply, arguments):
    def of(kind, name, text):
        return [{"type": f"{kind}_delta", name: piece} for piece in pieces(text, reply)]

    if block["type"] == "text":
        return {"text": ""}, of("text", "text", block["text"])
    if block["type"] == "tool_use":
        return {"input": {}}, of("input_json", "partial_json", next(arguments))
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*of("thinking", "thinking", block["thinking"]), signature]


def error(fault):
    status, message = fault.code, message_of(fault)
    kind = ERROR_TYPE.get(status, "api_error" if status >= 500 else "invalid_request_error")
    details = {"type": kind, "message": message}
    if fault.kind == "quota":
        details["message"] = "You have reached your monthly spend limit."
        details["details"] = {"error_code": "enforced_spend_limit_reached"}
    elif fault.kind == "overflow":
        details["message"] = "prompt is too long: 250000 tokens > 200000 maximum"
    return status, {"type": "error", "error": details, "request_id": "req_loopback"}


def error_event(fault):
    return frame(error(fault)[1], "error")


def _blocks(call, reply):
    blocks = []
    if reply.reasoning:
        by_default = (_generation(call.model) or 0) <= 4.6
        shown = by_default or call.body.get("thinking", {}).get("display") == "summarized"
        thinking = reply.reasoning if shown else ""
        blocks.append({"type": "thinking", "thinking": thinking, "signature": _signature(call, thinking)})
    if reply.text:
        blocks.append({"type": "text", "text": reply.text})
    for index, (name, arguments) in enumerate(reply.tool_calls):
        identity = tool_call_id("toolu", call, reply, index)
        blocks.append({"type": "tool_use", "id": identity, "name": name, "input": as_object(arguments)})
    return blocks


def as_object(arguments):
    """A format that carries arguments as an object has nothing to show for broken JSON."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def _stop(reply):
    details = {"type": "refusal", "category": "cryptanalysis"} if reply.finish == "refusal" else None
    return {"stop_reason": STOP.get(reply.finish, reply.finish), "stop_details": details}


def _usage(reply):
    return {
        "input_tokens": reply.input_tokens - reply.cache_read - reply.cache_write,
        "cache_read_input_tokens": reply.cache_read,
        "cache_creation_input_tokens": reply.cache_write,
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"thinking_tokens": reply.reasoning_tokens},
    }

"""OpenAI's Responses format."""

from testkit.loopback.common import (
    CREATED,
    came_with_reasoning,
    frame,
    openai_error,
    openai_logprobs,
    pieces,
    require,
    sign,
    text_of,
    tool_call_id,
)

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
LOGPROBS = "message.output_text.logprobs"
CHAT_ONLY = ("messages", "seed", "max_tokens", "max_completion_tokens", "reasoning_effort", "logprobs", "n")
INCOMPLETE = {"length": "max_output_tokens"}
error = openai_error


def read(call):
    body = call.body
    for name in CHAT_ONLY:
        require(name not in body, f"Unknown parameter: '{name}'.")
    call.system = body.get("instructions")
    call.max_tokens = body.get("max_output_tokens")
    call.thinking = body.get("reasoning", {}).get("effort")
    call.tools = [tool["name"] for tool in body.get("tools", ())]
    require(call.thinking in (None, *EFFORTS), f"Invalid value for 'reasoning.effort': {call.thinking!r}.")
    if call.thinking not in (None, "none"):
        for name in ("temperature", "top_p", "top_logprobs"):
            require(name not in body, f"Unsupported parameter: '{name}' is not supported with this model.")
        require(LOGPROBS not in body.get("include", ()), "logprobs are not supported with reasoning.")
    items = body["input"]
    _read_items(call, [{"role": "user", "content": items}] if isinstance(items, str) else items)


def _read_items(call, items):
    unanswered, in_turn, reasoned = set(), False, False
    for item in items:
        kind = item.get("type", "message")
        by_model = kind in ("reasoning", "function_call") or item.get("role") == "assistant"
        call.turn += by_model and not in_turn
        in_turn, reasoned = by_model, by_model and (reasoned or kind == "reasoning")
        if kind == "reasoning":
            require(item.get("encrypted_content") == sign(item["id"]), "The reasoning could not be verified.")
        elif kind == "function_call":
            require(reasoned or not came_with_reasoning(item["call_id"]), "A reasoning item is missing.")
            unanswered.add(item["call_id"])
        elif kind == "function_call_output":
            require(item["call_id"] in unanswered, "No tool call found for function call output.")
            unanswered.remove(item["call_id"])
            call.tool_results.append(text_of(item["output"]))
        elif item["role"] == "user":
            call.user_texts.append(text_of(item["content"]))
        elif not by_model:
            call.system = text_of(item["content"])
    require(not unanswered, "No tool output found for function call.")


def whole(call, reply):
    body = _response(call, reply, "completed") | {"output": _output(call, reply)}
    if reply.finish not in ("stop", "tool_calls", "refusal"):
        reason = INCOMPLETE.get(reply.finish, reply.finish)
        body |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return body | ({"usage": _usage(reply)} if reply.usage else {})


def events(call, reply):
    for number, (kind, fields) in enumerate(_events(call, reply)):
        kind = f"response.{kind}"
        keepalive = frame({"type": "keepalive", "sequence_number": 1}, "keepalive") if number == 1 else b""
        yield keepalive + frame({"type": kind, "sequence_number": number, **fields}, kind)


def error_event(fault):
    details = error(fault)[1]["error"]
    fields = {"code": details["code"] or details["type"], "message": details["message"], "param": None}
    return frame({"type": "error", "sequence_number": 99, **fields}, "error")


def failed(call, reply, fault):
    """The body of a 200 that reports a failure."""
    code = "rate_limit_exceeded" if fault.code == 429 else "server_error"
    message = error(fault)[1]["error"]["message"]
    return _response(call, reply, "failed") | {"error": {"code": code, "message": message}}


def _events(call, reply):
    final = whole(call, reply)
    yield "created", {"response": _response(call, reply, "in_progress")}
    for index, item in enumerate(final["output"]):
        blank, fill = {
            "reasoning": ({"summary": [], "encrypted_content": "partial"}, _summary_events),
            "message": ({"content": [], "status": "in_progress"}, _message_events),
            "function_call": ({"arguments": "", "status": "in_progress"}, _argument_events),
        }[item["type"]]
        yield "output_item.added", {"output_index": index, "item": item | blank}
        for kind, fields in fill(item, reply):
            yield kind, {"output_index": index, "item_id": item["id"], **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield final["status"], {"response": final}


def _summary_events(item, reply):
    for part in item["summary"]:
        yield "reasoning_summary_part.added", {"summary_index": 0, "part": part | {"text": ""}}
        for piece in pieces(part["text"], reply):
            yield "reasoning_summary_text.delta", {"summary_index": 0, "delta": piece}
        yield "reasoning_summary_text.done", {"summary_index": 0, "text": part["text"]}
        yield "reasoning_summary_part.done", {"summary_index": 0, "part": part}


def _message_events(item, reply):
    (part,) = item["content"]
    kind = part["type"]
    name, more = ("refusal", {}) if kind == "refusal" else ("text", {"logprobs": []})
    yield "content_part.added", {"content_index": 0, "part": part | {name: ""} | more}
    for piece in pieces(part[name], reply):
        yield f"{kind}.delta", {"content_index": 0, "delta": piece, **more}
    yield f"{kind}.done", {"content_index": 0, name: part[name], **more}
    yield "content_part.done", {"content_index": 0, "part": part}


def _argument_events(item, reply):
    for piece in pieces(item["arguments"], reply):
        yield "function_call_arguments.delta", {"delta": piece}
    yield "function_call_arguments.done", {"arguments": item["arguments"]}


def _response(call, reply, status):
    head = {"id": f"resp_{call.number}", "object": "response", "created_at": CREATED, "model": reply.model}
    head |= reply.extra
    tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return head | tools | {"status": status, "error": None, "incomplete_details": None, "output": []}


def _output(call, reply):
    items = []
    if reply.reasoning:
        name = f"rs_{call.turn}"
        shown = call.body.get("reasoning", {}).get("summary")
        summary = [{"type": "summary_text", "text": reply.reasoning}] if shown else []
        items.append({"type": "reasoning", "id": name, "summary": summary, "encrypted_content": sign(name)})
    if reply.text or reply.finish == "refusal":
        items.append(_message(call, reply))
    for index, (name, arguments) in enumerate(reply.tool_calls):
        ids = {"id": f"fc_{call.turn}_{index}", "call_id": tool_call_id("call", call, reply, index)}
        items.append({"type": "function_call", **ids, "name": name, "arguments": arguments})
    return items


def _message(call, reply):
    logprobs = openai_logprobs(reply) if LOGPROBS in call.body.get("include", ()) else []
    part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": logprobs}
    if reply.finish == "refusal":
        part = {"type": "refusal", "refusal": reply.text or "I can't help with that."}
    return {
        "type": "message",
        "id": f"msg_{call.turn}",
        "role": "assistant",
        "status": "incomplete" if reply.finish == "length" else "completed",
        "phase": "commentary" if reply.tool_calls else "final_answer",
        "content": [part],
    }


def _usage(reply):
    return {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": reply.cache_read, "cache_write_tokens": reply.cache_write},
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }

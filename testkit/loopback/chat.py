"""Chat Completions, as OpenAI and the compatible servers speak it."""

import re

from testkit.loopback.common import (
    CREATED,
    frame,
    openai_error,
    openai_logprobs,
    pieces,
    require,
    text_of,
    tool_call_id,
)

FINISH = {"refusal": "content_filter"}
error = openai_error


def read(call):
    body = call.body
    require(body.get("messages"), "'messages' must hold at least one message.")
    call.seed = body.get("seed")
    call.max_tokens = body.get("max_completion_tokens", body.get("max_tokens"))
    call.tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    nested = body.get("reasoning", {})
    asked = (body.get("reasoning_effort"), body.get("thinking_token_budget"), *nested.values())
    call.thinking = next((value for value in asked if value is not None), None)
    _read_messages(call)
    _check_settings(call)


def _read_messages(call):
    unanswered = set()
    for message in call.body["messages"]:
        role, text = message["role"], text_of(message.get("content"))
        if role == "tool":
            require(message["tool_call_id"] in unanswered, "A 'tool' message must answer a tool call.")
            unanswered.remove(message["tool_call_id"])
            call.tool_results.append(text)
            continue
        require(not unanswered, "Each of 'tool_calls' must be followed by a 'tool' message.")
        if role == "assistant":
            call.turn += 1
            call.assistant_texts.append(text)
            unanswered = _read_tool_calls(call, message)
        elif role == "user":
            call.user_texts.append(text)
        else:
            require(role in ("system", "developer"), f"Invalid role {role!r}.")
            call.system = text
    require(not unanswered, "Each of 'tool_calls' must be followed by a 'tool' message.")


def _read_tool_calls(call, message):
    tool_calls = message.get("tool_calls", ())
    require(tool_calls != [], "'tool_calls' may not be empty.")
    require(all(isinstance(c["function"]["arguments"], str) for c in tool_calls), "Arguments must be text.")
    if tool_calls and call.model.startswith("deepseek"):
        require("reasoning_content" in message, "The reasoning_content of a tool turn must be passed back.")
    return {tool_call["id"] for tool_call in tool_calls}


def _check_settings(call):
    body = call.body
    require(call.stream or "stream_options" not in body, "'stream_options' needs 'stream'.")
    require(body.get("logprobs") or "top_logprobs" not in body, "'top_logprobs' needs 'logprobs'.")
    require(body.get("top_logprobs", 0) <= 20, "'top_logprobs' is at most 20.")
    if re.match(r"o\d", call.model):
        require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    version = re.match(r"gpt-(\d+(?:\.\d+)?)", call.model)
    if version and float(version[1]) >= 5.4 and call.thinking not in (None, "none"):
        require(not call.tools, "Function tools with reasoning_effort are not supported. Use /v1/responses.")


def whole(call, reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.reasoning:
        message[reply.reasoning_field] = reply.reasoning
    if reply.tool_calls:
        message["tool_calls"] = _tool_calls(call, reply)
    choice = {"index": 0, "message": message, "finish_reason": FINISH.get(reply.finish, reply.finish)}
    body = {**_head(call, reply, "chat.completion"), "choices": [choice | _logprobs(call, reply)]}
    return body | ({"usage": _usage(reply)} if reply.usage else {})


def events(call, reply):
    head = _head(call, reply, "chat.completion.chunk")

    def chunk(delta, finish=None, **more):
        return frame({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish, **more}]})

    yield b": keep-alive\n\n" + chunk({"role": "assistant", "content": ""})
    for piece in pieces(reply.reasoning, reply):
        yield chunk({reply.reasoning_field: piece})
    for index, piece in enumerate(pieces(reply.text, reply)):
        yield chunk({"content": piece}, **({} if index else _logprobs(call, reply)))
    for index, tool_call in enumerate(_tool_calls(call, reply)):
        function = tool_call["function"]
        yield chunk({"tool_calls": [{**tool_call, "index": index, "function": function | {"arguments": ""}}]})
        for piece in pieces(function["arguments"], reply):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, FINISH.get(reply.finish, reply.finish))
    if reply.usage and call.body.get("stream_options", {}).get("include_usage"):
        yield frame({**head, "choices": [], "usage": _usage(reply)})
    yield b"data: [DONE]\n\n"


def error_event(fault):
    # vLLM follows an error with the terminator, which must not make the reply look whole.
    return frame(error(fault)[1]) + b"data: [DONE]\n\n"


def _head(call, reply, kind):
    head = {"id": f"chatcmpl-{call.number}", "object": kind, "created": CREATED, "model": reply.model}
    return head | dict(reply.extra)


def _tool_calls(call, reply):
    return [
        {
            "id": tool_call_id("call", call, reply, index),
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        for index, (name, arguments) in enumerate(reply.tool_calls)
    ]


def _logprobs(call, reply):
    wanted = reply.logprobs and call.body.get("logprobs")
    return {"logprobs": {"content": openai_logprobs(reply)}} if wanted else {}


def _usage(reply):
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cache_read, "cache_write_tokens": reply.cache_write},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    } | ({} if reply.cost is None else {"cost": reply.cost})

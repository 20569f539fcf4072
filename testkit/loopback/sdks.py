"""The official SDKs as oracles: clients aimed at a loopback provider, and their types made strict."""

import json
from collections.abc import Iterator
from functools import cache

import anthropic
import openai
from anthropic.types.message_create_params import (
    MessageCreateParamsNonStreaming,
    MessageCreateParamsStreaming,
)
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses import response_create_params as responses_params
from pydantic import ConfigDict, TypeAdapter, create_model

from testkit.loopback.ours import KEY

REQUEST_TYPES = {
    "chat": (chat_params.CompletionCreateParamsNonStreaming, chat_params.CompletionCreateParamsStreaming),
    "responses": (
        responses_params.ResponseCreateParamsNonStreaming,
        responses_params.ResponseCreateParamsStreaming,
    ),
    "messages": (MessageCreateParamsNonStreaming, MessageCreateParamsStreaming),
}
REPLY_TYPES = {
    "chat": (ChatCompletion, ChatCompletionChunk),
    "responses": (Response, ResponseStreamEvent),
    "messages": (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
    "gemini": (genai.types.GenerateContentResponse, genai.types.GenerateContentResponse),
}
ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)
MESSAGES = [{"role": "user", "content": "Hello"}]


def _ask_chat(client, stream):
    if not stream:
        return client.chat.completions.create(model="m", messages=MESSAGES)
    state, usage = ChatCompletionStreamState(), {"include_usage": True}
    for chunk in client.chat.completions.create(
        model="m", messages=MESSAGES, stream=True, stream_options=usage
    ):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def _ask_responses(client, stream):
    fields = {"model": "m", "input": MESSAGES, "reasoning": {"effort": "high", "summary": "auto"}}
    if not stream:
        return client.responses.create(**fields)
    # Strict validation would refuse the undocumented keepalive event.
    client._strict_response_validation = False
    with client.responses.stream(**fields) as events:
        *earlier, last = events
    texts = [event.snapshot for event in earlier if event.type == "response.output_text.delta"]
    assert last.response.output_text == "".join(texts[-1:])
    return last.response


def _ask_messages(client, stream):
    fields = {"model": "m", "messages": MESSAGES, "max_tokens": 2000}
    if not stream:
        return client.messages.create(**fields)
    with client.messages.stream(**fields) as events:
        return events.get_final_message()


def _ask_gemini(client, stream):
    config = {"thinking_config": {"include_thoughts": True, "thinking_level": "HIGH"}}
    fields = {"model": "m", "contents": "Hello", "config": config}
    if not stream:
        return client.models.generate_content(**fields)
    return list(client.models.generate_content_stream(**fields))


ASK = {"chat": _ask_chat, "responses": _ask_responses, "messages": _ask_messages, "gemini": _ask_gemini}


def client(server, wire):
    strict = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
    if wire == "gemini":
        options = {"base_url": server.base_url("gemini"), "client_args": {"trust_env": False}}
        return genai.Client(api_key=KEY, vertexai=False, http_options=options)
    sdk, kind = (anthropic, anthropic.Anthropic) if wire == "messages" else (openai, openai.OpenAI)
    direct = sdk.DefaultHttpxClient(trust_env=False)
    return kind(base_url=server.base_url(sdk.__name__), http_client=direct, **strict)


def check_request(wire, body):
    """Raises ValidationError for a field that the SDK's types do not know or would not take."""
    if wire == "gemini":
        _gemini_request().model_validate_json(json.dumps(body))
    else:
        _consume(adapter(REQUEST_TYPES[wire][bool(body.get("stream"))]).validate_python(body, extra="forbid"))


@cache
def adapter(kind):
    return TypeAdapter(kind)


@cache
def _gemini_request():
    """The SDK has types for the parts of a request, but none for the whole."""
    types = genai.types
    return create_model(
        "GenerateContentRequest",
        __config__=ConfigDict(extra="forbid"),
        contents=(list[types.Content], ...),
        systemInstruction=(types.Content, None),
        tools=(list[types.Tool], None),
        generationConfig=(types.GenerationConfig, None),
    )


def _consume(value):
    """Iterable fields are validated only as they are read."""
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _consume(item)


def meaning_of(completion):
    """Our own reading of a reply, in the terms of `meaning`."""
    calls = [(call.name, json.loads(call.arguments)) for call in completion.tool_calls]
    usage = completion.usage
    counts = (usage.input, usage.output, usage.reasoning, usage.cache_read)
    return completion.text, completion.reasoning, calls, completion.finish, counts, completion.model


def meaning(wire, reply):
    """An SDK's reading: text, reasoning, tool calls, finish, token counts and model."""
    return {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}[wire](reply)


def _chat(reply):
    (choice,), usage = reply.choices, reply.usage
    message = choice.message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
    finish = choice.finish_reason.replace("content_filter", "refusal")
    parts = (usage.completion_tokens_details.reasoning_tokens, usage.prompt_tokens_details.cached_tokens)
    counts = (usage.prompt_tokens, usage.completion_tokens, *parts)
    return (
        message.content or "",
        getattr(message, "reasoning_content", ""),
        calls,
        finish,
        counts,
        reply.model,
    )


def _responses(reply):
    def each(kind):
        return [item for item in reply.output if item.type == kind]

    reasoning = "".join(part.text for item in each("reasoning") for part in item.summary)
    calls = [(item.name, json.loads(item.arguments)) for item in each("function_call")]
    refused = any(part.type == "refusal" for item in each("message") for part in item.content)
    finish = "refusal" if refused else "tool_calls" if calls else "stop"
    if reply.incomplete_details:
        finish = {"max_output_tokens": "length"}[reply.incomplete_details.reason]
    usage = reply.usage
    parts = (usage.output_tokens_details.reasoning_tokens, usage.input_tokens_details.cached_tokens)
    counts = (usage.input_tokens, usage.output_tokens, *parts)
    return reply.output_text, reasoning, calls, finish, counts, reply.model


def _messages(reply):
    def joined(kind):
        return "".join(getattr(block, kind) for block in reply.content if block.type == kind)

    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    finish = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "refusal"}
    usage = reply.usage
    cached = usage.cache_read_input_tokens
    read = usage.input_tokens + cached + usage.cache_creation_input_tokens
    counts = (read, usage.output_tokens, usage.output_tokens_details.thinking_tokens, cached)
    return joined("text"), joined("thinking"), calls, finish[reply.stop_reason], counts, reply.model


def _gemini(reply):
    chunks = reply if isinstance(reply, list) else [reply]
    parts = [part for chunk in chunks for part in chunk.parts or ()]
    text = "".join(part.text or "" for part in parts if not part.thought)
    reasoning = "".join(part.text for part in parts if part.thought)
    calls = [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or ()]
    last, usage = chunks[-1], chunks[-1].usage_metadata
    finish = {"STOP": "tool_calls" if calls else "stop", "MAX_TOKENS": "length", "SAFETY": "refusal"}
    thoughts = usage.thoughts_token_count
    written = usage.candidates_token_count + thoughts
    counts = (usage.prompt_token_count, written, thoughts, usage.cached_content_token_count)
    return text, reasoning, calls, finish[last.candidates[0].finish_reason.name], counts, last.model_version

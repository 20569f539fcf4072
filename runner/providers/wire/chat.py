"""Chat Completions, as OpenAI defined it and many other servers speak it."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from runner.errors import CutShort
from runner.providers.faults import error_in_reply
from runner.providers.wire.base import TOP_LOGPROBS, Json, StreamParser, Wire, abandoned, given, settled
from runner.providers.wire.decoding import (
    MeanEntropy,
    TokenLogprobs,
    amount,
    count,
    decode,
    dig,
    json_object,
    json_text,
    object_arguments,
)
from runner.records import Completion, Finish, Message, Request, ToolCall, ToolResults, Usage, UserText

_FINISHES: Mapping[str, Finish] = {
    "stop": "stop",
    "eos": "stop",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "repetition": "length",
    "content_filter": "refusal",
}
_USUAL_FINISHES = ("stop", "eos", "length", "tool_calls")
_FAILED_FINISHES = ("error", "abort", "aborted", "insufficient_system_resource")
_REFUSES_MAX_TOKENS = re.compile(r"o\d(-|$)|gpt-[5-9]")
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}
_TICKS_PER_DOLLAR = 1e10


class ChatWire(Wire):
    reserved: ClassVar = {
        "messages": "prompt",
        "model": "model",
        "stream": "stream",
        "n": "samples",
        "seed": "seed",
        "max_tokens": "max_tokens",
        "max_completion_tokens": "max_tokens",
    }

    def path(self, *, stream: bool = False) -> str:
        return "/chat/completions"

    def parse(self, body: bytes) -> Completion:
        return _Reply().whole(decode(_DECODER, body))

    def stream_parser(self) -> StreamParser:
        return _Stream()

    def _options(self) -> Json:
        settings = self.settings
        options = given(model=self.model, temperature=settings.temperature, top_p=settings.top_p)
        if settings.max_tokens is not None:
            is_new_openai = _REFUSES_MAX_TOKENS.match(self.model)
            options["max_completion_tokens" if is_new_openai else self.preset.cap_field] = settings.max_tokens
        if settings.needs_logprobs:
            options |= self._logprobs()
        if self.model.startswith(self.preset.cache_opt_in):
            options["cache_control"] = {"type": "ephemeral"}
        return options | self._thinking()

    def _logprobs(self) -> Json:
        if self.preset.logprobs == "none":
            raise self._no_logprobs()
        if self.preset.logprobs == "count":
            return {"logprobs": TOP_LOGPROBS}
        return {"logprobs": True, "top_logprobs": TOP_LOGPROBS}

    def _thinking(self) -> Json:
        thinking = self.settings.thinking
        if thinking is None:
            return {}
        field = self.preset.effort_field if isinstance(thinking, str) else self.preset.budget_field
        if field is None:
            remedy = "give a level such as high, or put the server's own field in extra_body"
            raise self._cannot_send("a thinking budget", remedy)
        table, _, key = field.rpartition(".")
        return {table: {key: thinking}} if table else {key: thinking}

    def _conversation(self, request: Request, stream: bool) -> Json:
        messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
        for message in request.messages:
            messages += self._turn(message)
        body: Json = {"messages": messages}
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": msgspec.structs.asdict(tool)} for tool in request.tools
            ]
        if request.seed is not None:
            body["seed"] = request.seed
        if stream:
            body["stream"] = True
            body["stream_options"] = {"include_usage": True}
        return body

    def _turn(self, message: Message) -> list[Json]:
        if isinstance(message, UserText):
            return [{"role": "user", "content": message.text}]
        if isinstance(message, ToolResults):
            return [
                {"role": "tool", "tool_call_id": result.call.id, "content": result.output}
                for result in message.results
            ]
        turn = message.native or _assistant(message.text, message.tool_calls)
        if self.preset.echoes_empty_reasoning and message.tool_calls:
            turn = {"reasoning_content": ""} | turn
        return [turn]


def _assistant(text: str, calls: tuple[ToolCall, ...]) -> Json:
    turn: Json = {"role": "assistant", "content": text}
    if calls:
        turn["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _echo(call)}}
            for call in calls
        ]
    return turn


def _echo(call: ToolCall) -> str:
    # Servers that render a chat template refuse a history whose arguments do not parse.
    if json_object(call.arguments) is None:
        return json_text(object_arguments(call.arguments))
    return call.arguments or "{}"


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None  # Gemini's thought signature


class _Part(Struct, gc=False):
    text: str | None = None


class _Message(Struct, gc=False):
    content: str | list[_Part] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Logprobs(Struct, gc=False):
    content: list[TokenLogprobs] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None  # Together's form


class _Choice(Struct, gc=False):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None


class _Body(Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: Any = None
    error: Any = None
    x_groq: Any = None
    message: Any = None  # a flat error has these two in place of `error`
    code: Any = None


_DECODER = msgspec.json.Decoder(_Body)


class _PartialCall:
    def __init__(self) -> None:
        self.id = ""
        self.name = ""
        self.arguments = bytearray()
        self.extra_content: Any = None


class _Reply:
    """A reply so far. A whole body is read as a stream of one chunk."""

    def __init__(self) -> None:
        # As bytes, because a list of one-token strings takes ten times the memory.
        self.text = bytearray()
        self.reasoning = bytearray()
        self.refusal = bytearray()
        self.reasoning_field: str | None = None
        self.details: list[Json] = []
        self.calls: list[_PartialCall] = []
        self.call_at: dict[int | None, _PartialCall] = {}
        self.entropy = MeanEntropy()
        self.reason: str | None = None
        self.usage: Any = None
        self.model: str | None = None

    def whole(self, body: _Body) -> Completion:
        return self.add(body) or self.completion()

    def add(self, body: _Body) -> Completion | None:
        """Take in a chunk. An error is raised, or returned if it is an outcome."""
        error = body.error
        if body.model:
            self.model = body.model
        if body.x_groq:
            error = error or dig(body.x_groq, "error")
            self.usage = dig(body.x_groq, "usage") or self.usage
        if body.usage:
            self.usage = body.usage
        if body.choices:
            choice = body.choices[0]
            error = error or choice.error
            if message := choice.delta or choice.message:
                self._add_message(message)
            if choice.logprobs:
                self._add_logprobs(choice.logprobs)
            if choice.finish_reason:
                self.reason = choice.finish_reason
        elif body.message and not error:
            error = {"message": body.message, "code": body.code}
        return error_in_reply(error) if error else None

    def _add_message(self, message: _Message) -> None:
        if content := message.content:
            text = content if isinstance(content, str) else "".join(part.text or "" for part in content)
            self.text += text.encode()
        if message.reasoning_content:
            self.reasoning += message.reasoning_content.encode()
            self.reasoning_field = "reasoning_content"
        elif message.reasoning:
            self.reasoning += message.reasoning.encode()
            self.reasoning_field = "reasoning"
        if message.refusal:
            self.refusal += message.refusal.encode()
        if message.reasoning_details:
            for detail in message.reasoning_details:
                self._add_detail(detail)
        if message.tool_calls:
            for call in message.tool_calls:
                self._add_call(call)

    def _add_detail(self, detail: Json) -> None:
        """Join OpenRouter's fragments of one reasoning block. A signature closes a block."""
        key = _DETAIL_TEXT.get(str(detail.get("type")))
        last = self.details[-1] if self.details else {}
        same_block = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and same_block and not last.get("signature"):
            text = f"{last.get(key) or ''}{detail.get(key) or ''}"
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self.details.append(detail)

    def _add_call(self, fragment: _Call) -> None:
        function = fragment.function or _Function()
        call = self.call_at.get(fragment.index)
        # Some servers give every call the same index, or none; a new id or name then tells them apart.
        if fragment.id and call and call.id:
            is_new = fragment.id != call.id and bool(function.name)
        else:
            is_new = fragment.index is None and bool(function.name)
        if call is None or is_new:
            call = self.call_at[fragment.index] = _PartialCall()
            self.calls.append(call)
        call.id = call.id or fragment.id or ""
        call.name = call.name or function.name or ""
        call.extra_content = call.extra_content or fragment.extra_content
        if (arguments := function.arguments) is not None:
            call.arguments += (arguments if isinstance(arguments, str) else json_text(arguments)).encode()

    def _add_logprobs(self, logprobs: _Logprobs) -> None:
        if logprobs.content:
            self.entropy.add_tokens(logprobs.content)
        else:
            for alternatives in logprobs.top_logprobs or ():
                self.entropy.add((alternatives or {}).values())

    def completion(self) -> Completion:
        reason = self.reason or "stop"
        if reason in _FAILED_FINISHES:
            raise abandoned(reason)
        text, reasoning = self.text.decode(), self.reasoning.decode()
        calls = tuple(
            ToolCall(call.id or f"call_{index}", call.name, call.arguments.decode())
            for index, call in enumerate(self.calls)
        )
        return settled(
            Completion(
                text=text,
                finish="refusal" if self.refusal else _FINISHES.get(reason, "stop"),
                reasoning=reasoning,
                tool_calls=calls,
                usage=_usage(self.usage),
                reported_cost=_cost(self.usage),
                model=self.model,
                detail=self.refusal.decode() or (None if reason in _USUAL_FINISHES else reason),
                entropy=self.entropy.value,
                native=self._native(text, reasoning, calls) if calls else None,
            )
        )

    def _native(self, text: str, reasoning: str, calls: tuple[ToolCall, ...]) -> Json:
        turn = _assistant(text, calls)
        for echoed, call in zip(turn["tool_calls"], self.calls, strict=True):
            echoed.update(given(extra_content=call.extra_content))
        if self.reasoning_field:
            turn[self.reasoning_field] = reasoning
        if self.details:
            turn["reasoning_details"] = self.details
        return turn


class _Stream(StreamParser):
    def __init__(self) -> None:
        super().__init__()
        self._reply = _Reply()

    @property
    def output_bytes(self) -> int:
        reply = self._reply
        calls = sum(len(call.name) + len(call.arguments) for call in reply.calls)
        return len(reply.text) + len(reply.reasoning) + len(reply.refusal) + calls

    def _on_event(self, data: bytes) -> None:
        if data[0] == 123 or data.strip() != b"[DONE]":  # 123 is "{"
            self.result = self._reply.add(decode(_DECODER, data))
        elif self._reply.reason or self._reply.usage:
            self.result = self._reply.completion()
        else:
            # Gateways close with [DONE] even when the server behind them broke off.
            raise CutShort("the stream ended with no finish reason")

    def _without_terminal_event(self) -> Completion | None:
        # Some servers never send [DONE]. Usage comes last, so with it nothing is missing.
        return self._reply.completion() if self._reply.reason and self._reply.usage else None


def _usage(usage: Any) -> Usage | None:
    prompt, output = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    if prompt is None and output is None:
        return None
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    if reasoning is None:
        reasoning = count(usage, "reasoning_tokens")
    if (
        reasoning
        and output is not None
        and count(usage, "total_tokens") == (prompt or 0) + output + reasoning
    ):
        output += reasoning  # xAI counts it apart
    cached = count(usage, "prompt_tokens_details", "cached_tokens")
    if cached is None:
        cached = count(usage, "prompt_cache_hit_tokens")
    return Usage(
        prompt, output, reasoning, cached, count(usage, "prompt_tokens_details", "cache_write_tokens")
    )


def _cost(usage: Any) -> float | None:
    if (cost := amount(dig(usage, "cost"))) is not None:
        # With the user's own upstream key, OpenRouter's `cost` is only its fee.
        upstream = dig(usage, "is_byok") and amount(dig(usage, "cost_details", "upstream_inference_cost"))
        return float(cost + (upstream or 0))
    ticks = amount(dig(usage, "cost_in_usd_ticks"))
    return None if ticks is None else ticks / _TICKS_PER_DOLLAR

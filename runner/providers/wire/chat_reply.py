"""Reading a Chat Completions reply, in any host's dialect."""

import re
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from runner.core.errors import CutShort
from runner.core.records import REPETITION, Completion, ToolCall, Usage
from runner.providers.faults import error_in_reply
from runner.providers.wire.base import Json, StreamParser, given
from runner.providers.wire.decoding import (
    MeanEntropy,
    TokenLogprobs,
    count,
    decode,
    dig,
    drained,
    json_object,
    json_text,
    name_in,
    object_arguments,
    reported_cost,
)
from runner.providers.wire.finishes import ends_in_a_loop, settled
from runner.providers.wire.reasoning_details import ReasoningDetails

_WORD = re.compile(r"[A-Za-z][A-Za-z_-]+")
_OLLAMA = "fp_ollama"  # its constant fingerprint, by which it is known under any prefix
_CACHED_COUNTS = (
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),  # DeepSeek
    ("num_cached_tokens",),  # Mistral
    ("cached_tokens",),  # Moonshot
)


def assistant_turn(text: str, calls: tuple[ToolCall, ...]) -> Json:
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
    thinking: "str | list[_Part] | None" = None  # Mistral's reasoning


class _Message(Struct, gc=False):
    content: str | list[_Part] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Logprobs(Struct, gc=False):
    content: list[TokenLogprobs] | None = None
    # Together's form, in a whole reply
    top_logprobs: list[dict[str, float | None] | None] | None = None
    token_logprobs: list[float | None] | None = None


class _Choice(Struct, gc=False):
    delta: _Message | None = None
    message: _Message | None = None
    logprobs: _Logprobs | float | None = None
    top_logprobs: dict[str, float | None] | None = None  # Together's form, in a stream
    error: Any = None
    usage: Any = None  # Moonshot puts it here
    finish_reason: Any = None
    # Where gateways put the finish of the server behind them
    native_finish_reason: Any = None
    provider_specific_fields: Any = None
    finish_details: Any = None
    stop_reason: Any = None


class _Body(Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    provider: Any = None
    system_fingerprint: Any = None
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


class ChatReply(StreamParser):
    """A reply so far. A whole body is read as a stream of one chunk."""

    def __init__(self, stop_strings: Collection[str], *, ends_loops: bool = False) -> None:
        super().__init__()
        self._stop_strings, self._ends_loops = stop_strings, ends_loops
        # As bytes, because a list of one-token strings takes ten times the memory.
        self._text = bytearray()
        self._reasoning = bytearray()
        self._refusal = bytearray()
        self._reasoning_field: str | None = None
        self._details = ReasoningDetails(self._reasoning)
        self._calls: list[_PartialCall] = []
        self._call_at: dict[int | None, _PartialCall] = {}
        self._entropy = MeanEntropy()
        self._reasons: dict[str, None] = {}  # a set that keeps its order
        self._usage: Any = None
        self._usage_marks_end = False  # it came once, and not with the first output or before the last
        self._model: str | None = None
        self._upstream: Any = None
        self._fingerprint: Any = None

    def whole(self, data: bytes) -> Completion:
        body = decode(_DECODER, data)
        for choice in body.choices or ():
            choice.delta = choice.message or choice.delta  # Perplexity sends an empty delta as well
        return self._add(body) or self._ended_loop() or self._completion()

    def _on_event(self, data: bytes) -> None:
        if data[0] == 123 or data.strip() != b"[DONE]":  # 123 is "{"
            self.result = self._add(decode(_DECODER, data))
        elif loop := self._ended_loop():
            self.result = loop
        elif self._reasons or self._usage_marks_end:
            self.result = self._completion()
        else:
            # Gateways close with [DONE] even when the server behind them broke off.
            raise CutShort("the stream ended with no finish reason")

    def _without_terminal_event(self) -> Completion | None:
        # Some servers never send [DONE]. Usage comes last, so with it nothing is missing.
        return self._completion() if self._reasons and self._usage else self._ended_loop()

    def _ended_loop(self) -> Completion | None:
        """The reply, if it has no finish because the server ended a loop. That is the model's failure."""
        if self._reasons or not (self._ends_loops or self._fingerprint == _OLLAMA):
            return None
        return self._as_loop() if ends_in_a_loop((self._text or self._reasoning).decode()) else None

    def _as_loop(self) -> Completion:
        self._reasons = {REPETITION: None}
        return self._completion()

    def _add(self, body: _Body) -> Completion | None:
        """Take in a chunk. An error is raised, or returned if it is an outcome."""
        error, usage, written = body.error, body.usage, self.output_bytes
        if body.model:
            self._model = body.model
        self._upstream = body.provider or self._upstream
        self._fingerprint = body.system_fingerprint or self._fingerprint
        if body.x_groq:
            error, usage = error or dig(body.x_groq, "error"), usage or dig(body.x_groq, "usage")
        if body.choices:
            choice = body.choices[0]
            error, usage = error or choice.error, usage or choice.usage
            self._add_choice(choice)
        elif body.message and not error:
            error = {"message": body.message, "code": body.code}
        if usage:
            self._usage_marks_end = self._usage is None and (written > 0 or not self.output_bytes)
            self._usage = usage
        elif written != self.output_bytes:
            self._usage_marks_end = False
        return self._outcome(error) if error else None

    def _outcome(self, error: Any) -> Completion:
        reply = error_in_reply(error)
        if reply.detail == REPETITION:
            return self._as_loop()
        return msgspec.structs.replace(
            reply, upstream=name_in(self._upstream), fingerprint=name_in(self._fingerprint)
        )

    def _add_choice(self, choice: _Choice) -> None:
        if message := choice.delta or choice.message:
            self._add_message(message)
        if choice.logprobs is not None:
            self._add_logprobs(choice)
        if (
            choice.finish_reason
            or choice.native_finish_reason
            or choice.stop_reason
            or choice.finish_details
            or choice.provider_specific_fields
        ):
            self._add_reasons(choice)

    def _add_reasons(self, choice: _Choice) -> None:
        behind = choice.provider_specific_fields
        reasons = [choice.finish_reason, choice.native_finish_reason, choice.finish_details]
        reasons.append(dig(behind, "native_finish_reason"))
        for stop in (choice.stop_reason, dig(behind, "stop_reason")):
            # vLLM gives the stop token or stop string that was met here.
            if isinstance(stop, str) and _WORD.fullmatch(stop) and stop not in self._stop_strings:
                reasons.append(stop)
        for reason in filter(None, reasons):
            self._reasons[str(dig(reason, "type") or reason)] = None

    def _add_message(self, message: _Message) -> None:
        if content := message.content:
            if isinstance(content, str):
                self._write(self._text, content)
            else:
                self._add_parts(content)
        thought = message.reasoning_content or message.reasoning
        if message.reasoning_details:
            self._details.add(message.reasoning_details, thought)
        if thought:
            self._write(self._reasoning, thought)
            self._reasoning_field = "reasoning_content" if message.reasoning_content else "reasoning"
        if message.refusal:
            self._write(self._refusal, message.refusal)
        if message.tool_calls:
            for call in message.tool_calls:
                self._add_call(call)

    def _write(self, buffer: bytearray, text: str) -> None:
        data = text.encode()
        buffer += data
        self.output_bytes += len(data)

    def _add_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            if part.text:
                self._write(self._text, part.text)
            elif thinking := part.thinking:
                self._reasoning_field = "content"
                for piece in [_Part(thinking)] if isinstance(thinking, str) else thinking:
                    self._write(self._reasoning, piece.text or "")

    def _add_call(self, fragment: _Call) -> None:
        function = fragment.function or _Function()
        call = self._call_at.get(fragment.index)
        # Some servers give every call the same index, or none; a new id or name then tells them apart.
        if fragment.id and call and call.id:
            is_new = fragment.id != call.id and bool(function.name)
        else:
            is_new = fragment.index is None and bool(function.name)
        if call is None or is_new:
            call = self._call_at[fragment.index] = _PartialCall()
            self._calls.append(call)
        call.id = call.id or fragment.id or ""
        if function.name and not call.name:
            call.name = function.name
            self.output_bytes += len(call.name)
        call.extra_content = call.extra_content or fragment.extra_content
        if (arguments := function.arguments) is not None:
            self._write(call.arguments, arguments if isinstance(arguments, str) else json_text(arguments))

    def _add_logprobs(self, choice: _Choice) -> None:
        logprobs = choice.logprobs
        if not isinstance(logprobs, _Logprobs):
            self._entropy.add(choice.top_logprobs.values() if choice.top_logprobs else (logprobs,))
        elif logprobs.content:
            self._entropy.add_tokens(logprobs.content)
        elif logprobs.top_logprobs and any(logprobs.top_logprobs):
            for alternatives in logprobs.top_logprobs:
                self._entropy.add((alternatives or {}).values())
        else:
            for logprob in logprobs.token_logprobs or ():
                self._entropy.add((logprob,))

    def _completion(self) -> Completion:
        calls = tuple(
            ToolCall(call.id or f"call_{index}", call.name, drained(call.arguments))
            for index, call in enumerate(self._calls)
        )
        details = self._details.blocks() if calls else []
        text, reasoning, refusal = drained(self._text), drained(self._reasoning), drained(self._refusal)
        reply = Completion(
            text=text,
            finish="refusal" if refusal else "stop",
            reasoning=reasoning,
            tool_calls=calls,
            usage=_usage(self._usage),
            reported_cost=reported_cost(self._usage),
            model=self._model,
            upstream=name_in(self._upstream),
            fingerprint=name_in(self._fingerprint),
            detail=refusal or None,
            entropy=self._entropy.value,
            native=self._native(text, reasoning, calls) | given(reasoning_details=details or None)
            if calls
            else None,
        )
        return settled(reply, self._reasons)

    def _native(self, text: str, reasoning: str, calls: tuple[ToolCall, ...]) -> Json:
        turn = assistant_turn(text, calls)
        for echoed, call in zip(turn["tool_calls"], self._calls, strict=True):
            echoed.update(given(extra_content=call.extra_content))
        if self._reasoning_field == "content":
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
            turn["content"] = [thought, {"type": "text", "text": text}] if text else [thought]
        elif self._reasoning_field:
            turn[self._reasoning_field] = reasoning
        return turn


def _usage(usage: Any) -> Usage | None:
    prompt, output = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    if prompt is None and output is None:
        return None
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    if reasoning is None:
        reasoning = count(usage, "reasoning_tokens")
    if prompt is not None and output is not None:
        # xAI counts reasoning apart, and Gemini shows it only in the total.
        uncounted = (count(usage, "total_tokens") or 0) - prompt - output
        if uncounted > 0 and reasoning in (None, 0, uncounted):
            output, reasoning = output + uncounted, uncounted
    cached = next((found for place in _CACHED_COUNTS if (found := count(usage, *place)) is not None), None)
    return Usage(
        prompt, output, reasoning, cached, count(usage, "prompt_tokens_details", "cache_write_tokens")
    )

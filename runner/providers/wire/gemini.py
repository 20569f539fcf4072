"""Gemini's generateContent API."""

import re
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from runner.core.records import Completion, Message, Request, ToolCall, ToolResults, Usage, UserText
from runner.providers.faults import error_in_reply
from runner.providers.wire.base import TOP_LOGPROBS, Json, StreamParser, Wire, given
from runner.providers.wire.decoding import (
    MeanEntropy,
    count,
    decode,
    dig,
    drained,
    json_text,
    name_in,
    object_arguments,
    total,
)
from runner.providers.wire.finishes import Unfinished, settled

_LEVELS = ("minimal", "low", "medium", "high", "xhigh")
_BUDGETS = {"low": 4096, "medium": 12_288, "high": 24_576}
_GENERATION = re.compile(r"gemini-(\d{1,2}(?:\.\d)?)(?!\d)")
_FIRST_TO_THINK = 2.5
_FIRST_WITH_LEVELS = 3
# Starts the ids that we give to calls that came without one. They are never sent back.
_OUR_ID = "unnamed_call_"


class GeminiWire(Wire):
    reserved: ClassVar = {
        "contents": "prompt",
        "generation_config": "extra_body.generationConfig",
        "generationConfig.maxOutputTokens": "max_tokens",
        "generationConfig.candidateCount": "samples",
        "generationConfig.seed": "seed",
    }

    def path(self, *, stream: bool = False) -> str:
        name = self.model if self.model.startswith(("models/", "tunedModels/")) else f"models/{self.model}"
        return f"/{quote(name)}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"

    def parse(self, body: bytes) -> Completion:
        return _Stream().whole(body)

    def stream_parser(self) -> StreamParser:
        return _Stream()

    def _options(self) -> Json:
        settings = self.settings
        config = given(
            temperature=settings.temperature,
            topP=settings.top_p,
            thinkingConfig=self._thinking(),
        )
        if settings.needs_logprobs:
            config |= {"responseLogprobs": True, "logprobs": TOP_LOGPROBS}
        return {"generationConfig": config}

    def _cap_fields(self, cap: int) -> Json:
        return {"generationConfig": {"maxOutputTokens": cap}}

    def _thinking(self) -> Json | None:
        thinking, found = self.settings.thinking, _GENERATION.search(self.model)
        generation = float(found[1]) if found else None
        if thinking is None:
            return {"includeThoughts": True} if generation and generation >= _FIRST_TO_THINK else None
        if thinking in (0, "none"):
            return {"thinkingBudget": 0}
        if isinstance(thinking, int):
            return {"thinkingBudget": thinking, "includeThoughts": True}
        by_budget = generation is not None and generation < _FIRST_WITH_LEVELS
        self._require_level(thinking, _BUDGETS if by_budget else _LEVELS)
        amount: Json = (
            {"thinkingBudget": _BUDGETS[thinking]} if by_budget else {"thinkingLevel": thinking.upper()}
        )
        return amount | {"includeThoughts": True}

    def _conversation(self, request: Request, stream: bool) -> Json:
        messages, token = _split_continuation(request.messages)
        contents: list[Json] = []
        for message in messages:
            role, parts = "model" if isinstance(message, Completion) else "user", _parts(message)
            if contents and contents[-1]["role"] == role:
                contents[-1]["parts"] += parts
            elif parts:
                contents.append({"role": role, "parts": parts})
        functions = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
            for tool in request.tools
        ]
        return given(
            systemInstruction={"parts": [{"text": request.system}]} if request.system else None,
            contents=contents,
            tools=[{"functionDeclarations": functions}] if functions else None,
            generationConfig=None if request.seed is None else {"seed": request.seed},
            continuationToken=token,
        )


def _split_continuation(messages: tuple[Message, ...]) -> tuple[tuple[Message, ...], str | None]:
    """The conversation as it was before any paused reply, and the token that continues that reply."""
    token = None
    while messages and isinstance(last := messages[-1], Completion) and last.finish == "continue":
        messages, token = messages[:-1], token or dig(last.native, "continuationToken")
    return messages, token


def _parts(message: Message) -> list[Json]:
    if isinstance(message, UserText):
        return [{"text": message.text}]
    if isinstance(message, ToolResults):
        return [
            {
                "functionResponse": _named(result.call)
                | {"response": {"error" if result.is_error else "output": result.output}}
            }
            for result in message.results
        ]
    if message.native:
        return list(message.native["parts"])
    said: list[Json] = [{"text": message.text}] if message.text else []
    return said + [
        {"functionCall": _named(call) | {"args": object_arguments(call.arguments)}}
        for call in message.tool_calls
    ]


def _named(call: ToolCall) -> Json:
    return given(id=None if call.id.startswith(_OUR_ID) else call.id, name=call.name)


class _Content(Struct, gc=False):
    parts: list[Json] | None = None


class _Token(Struct, gc=False, rename="camel"):
    log_probability: float | None = 0.0  # protobuf leaves out a zero


class _Alternatives(Struct, gc=False):
    candidates: list[_Token] | None = None


class _Logprobs(Struct, gc=False, rename="camel"):
    top_candidates: list[_Alternatives] | None = None
    chosen_candidates: list[_Token] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    logprobs_result: _Logprobs | None = None


class _Usage(Struct, gc=False, rename="camel"):
    """The counts that are read. It is a struct, since it comes with every frame and most is of no use."""

    prompt_token_count: Any = None
    tool_use_prompt_token_count: Any = None
    cached_content_token_count: Any = None
    candidates_token_count: Any = None
    thoughts_token_count: Any = None


class _Body(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Any = None
    usage_metadata: _Usage | list[Any] | str | float | bool | None = None
    model_version: str | None = None
    provider: Any = None
    system_fingerprint: Any = msgspec.field(default=None, name="system_fingerprint")  # a gateway's own
    error: Any = None


_DECODER = msgspec.json.Decoder(_Body)


class _Stream(StreamParser):
    """A reply so far. No event ends it, since more may follow a STOP. A whole body is one frame."""

    def __init__(self) -> None:
        super().__init__()
        # Each part without its text, and that text. Plain neighbours are joined; signed parts stay whole.
        self._parts: list[tuple[Json, bytearray | None]] = []
        self._entropy = MeanEntropy()
        self._reasons: dict[str, None] = {}  # a set that keeps its order
        self._has_ended = False
        self._detail: str | None = None
        self._token: str | None = None
        self._usage = _Usage()
        self._model: str | None = None
        self._upstream: Any = None
        self._fingerprint: Any = None

    @property
    def seems_whole(self) -> bool:
        return self._has_ended

    def whole(self, body: bytes) -> Completion:
        self._on_event(body)
        return self.finish()

    def _on_event(self, data: bytes) -> None:
        body = decode(_DECODER, data)
        if body.error:
            if not self._has_ended:
                self.result = error_in_reply(body.error)
            return
        if isinstance(usage := body.usage_metadata, _Usage) and usage.prompt_token_count is not None:
            self._usage = usage
        self._model = body.model_version or self._model
        self._upstream = body.provider or self._upstream
        self._fingerprint = body.system_fingerprint or self._fingerprint
        if body.candidates:
            self._add_candidate(body.candidates[0])
        if body.prompt_feedback and (reason := dig(body.prompt_feedback, "blockReason")):
            detail = f"the prompt was blocked: {reason}"
            self.result = Completion(
                "", "refusal", usage=_usage(self._usage), model=self._model, detail=detail
            )

    def _add_candidate(self, candidate: _Candidate) -> None:
        parts = (candidate.content and candidate.content.parts) or []
        for part in parts:
            self._add_part(part)
        if candidate.logprobs_result:
            self._add_logprobs(candidate.logprobs_result)
        if candidate.continuation_token:
            self._token = candidate.continuation_token
        if candidate.finish_reason and candidate.finish_reason != "FINISH_REASON_UNSPECIFIED":
            self._reasons[candidate.finish_reason] = None
            self._detail = candidate.finish_message or self._detail
            awaits_result = any("executableCode" in part for part in parts[-1:])
            self._has_ended = candidate.finish_reason != "STOP" or not awaits_result

    def _add_logprobs(self, logprobs: _Logprobs) -> None:
        alternatives = [position.candidates or [] for position in logprobs.top_candidates or ()]
        if not any(alternatives):
            alternatives = [[token] for token in logprobs.chosen_candidates or ()]
        for tokens in alternatives:
            self._entropy.add(token.log_probability for token in tokens)

    def _add_part(self, part: Json) -> None:
        text = part.pop("text", None)
        if not isinstance(text, str):
            self._parts.append((part, None))
            self.output_bytes += len(str(part.get("functionCall", "")))
            self._has_ended &= not part.keys() & {"functionCall", "executableCode", "codeExecutionResult"}
            return
        data = text.encode()
        if data:
            self.output_bytes += len(data)
            self._has_ended = False
        last, last_text = self._parts[-1] if self._parts else (None, None)
        if last_text is not None and part == last and "thoughtSignature" not in part:
            last_text += data
        elif text or part.keys() - {"thought"}:
            self._parts.append((part, bytearray(data)))

    def _without_terminal_event(self) -> Completion | None:
        if "CONTINUATION" in self._reasons and not self._token:
            self._reasons["MAX_TOKENS"] = None
            self._detail = "CONTINUATION, but with no token to continue from"
        parts: list[Json] = [
            part if text is None else {"text": drained(text)} | part for part, text in self._parts
        ]
        functions = [part["functionCall"] for part in parts if isinstance(part.get("functionCall"), dict)]
        said = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        reply = Completion(
            text=said,
            finish="stop",
            reasoning="".join(part.get("text", "") for part in parts if part.get("thought")),
            tool_calls=tuple(_call(index, function) for index, function in enumerate(functions)),
            usage=_usage(self._usage, has_spoken=bool(said or functions)),
            model=self._model,
            upstream=name_in(self._upstream),
            fingerprint=name_in(self._fingerprint),
            detail=self._detail,
            entropy=self._entropy.value,
            native=given(parts=parts, continuationToken=self._token),
        )
        if not self._has_ended:
            raise Unfinished("the reply ended with no finish reason", reply)
        return settled(reply, self._reasons)


def _call(index: int, function: Json) -> ToolCall:
    call_id, name = function.get("id") or f"{_OUR_ID}{index}", function.get("name") or ""
    return ToolCall(str(call_id), str(name), json_text(function.get("args") or {}))


def _usage(usage: _Usage, *, has_spoken: bool = False) -> Usage | None:
    prompt, thoughts = count(usage.prompt_token_count), count(usage.thoughts_token_count)
    if prompt is None:
        return None
    spoken = count(usage.candidates_token_count) or (None if has_spoken else 0)  # protobuf leaves out a zero
    return Usage(
        input=total(prompt, count(usage.tool_use_prompt_token_count)),
        output=total(spoken, thoughts),
        reasoning=thoughts,
        cache_read=count(usage.cached_content_token_count),
    )

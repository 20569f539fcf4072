"""Gemini's generateContent API."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from runner.providers.faults import error_in_reply
from runner.providers.wire.base import TOP_LOGPROBS, Json, StreamParser, Wire, abandoned, given, settled
from runner.providers.wire.decoding import MeanEntropy, count, decode, dig, json_text, object_arguments, total
from runner.records import Completion, Finish, Message, Request, ToolCall, ToolResults, Usage, UserText

_LEVELS = ("minimal", "low", "medium", "high", "xhigh")
_BUDGETS = {"low": 4096, "medium": 12_288, "high": 24_576}
_GENERATION = re.compile(r"gemini-(\d{1,2}(?:\.\d)?)(?!\d)")
_FIRST_TO_THINK = 2.5
_FIRST_WITH_LEVELS = 3
_BLOCKS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_FINISHES: Mapping[str, Finish] = {
    "MAX_TOKENS": "length",
    "CONTINUATION": "continue",
    **dict.fromkeys((*_BLOCKS, "ESCALATION", "PUP_LIMITED_DISABLED"), "refusal"),
}
_USUAL_FINISHES = ("STOP", "MAX_TOKENS", "CONTINUATION")
_FAILED_FINISHES = (
    "OTHER",
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "UNEXPECTED_TOOL_CALL",
    "MISSING_THOUGHT_SIGNATURE",
)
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
        reply = _Reply()
        return reply.add(decode(_DECODER, body)) or reply.completion()

    def stream_parser(self) -> StreamParser:
        return _Stream()

    def _options(self) -> Json:
        settings = self.settings
        config = given(
            maxOutputTokens=settings.max_tokens,
            temperature=settings.temperature,
            topP=settings.top_p,
            thinkingConfig=self._thinking(),
        )
        if settings.needs_logprobs:
            config |= {"responseLogprobs": True, "logprobs": TOP_LOGPROBS}
        return {"generationConfig": config}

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
        levels = _BUDGETS if by_budget else _LEVELS
        if thinking not in levels:
            raise self._cannot_send(f"thinking = {thinking}", f"its levels are none, {', '.join(levels)}")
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
    """A paused reply is continued by its token, with the conversation as it was before the reply."""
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


class _Candidate(Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    logprobs_result: _Logprobs | None = None


class _Body(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Any = None
    usage_metadata: Any = None
    model_version: str | None = None
    error: Any = None


_DECODER = msgspec.json.Decoder(_Body)


class _Reply:
    """A reply so far. A whole body is read as a stream of one frame."""

    def __init__(self) -> None:
        # Each part without its text, and that text. Plain neighbours are joined; signed parts stay whole.
        self.parts: list[tuple[Json, bytearray | None]] = []
        self.entropy = MeanEntropy()
        self.ending: _Candidate | None = None
        self.blocked: Any = None
        self.token: str | None = None
        self.usage: Any = None
        self.model: str | None = None

    def add(self, body: _Body) -> Completion | None:
        """Take in a frame. An error is raised, or returned if it is an outcome."""
        if body.error:
            return error_in_reply(body.error)
        self.usage = body.usage_metadata or self.usage
        self.model = body.model_version or self.model
        if body.prompt_feedback:
            self.blocked = dig(body.prompt_feedback, "blockReason")
        if body.candidates:
            self._add_candidate(body.candidates[0])
        return None

    def _add_candidate(self, candidate: _Candidate) -> None:
        for part in (candidate.content and candidate.content.parts) or ():
            self._add_part(part)
        if candidate.logprobs_result:
            for position in candidate.logprobs_result.top_candidates or ():
                self.entropy.add(token.log_probability for token in position.candidates or ())
        self.token = candidate.continuation_token or self.token
        if candidate.finish_reason and candidate.finish_reason != "FINISH_REASON_UNSPECIFIED":
            self.ending = candidate

    def _add_part(self, part: Json) -> None:
        text = part.pop("text", None)
        if not isinstance(text, str):
            self.parts.append((part, None))
            return
        last, last_text = self.parts[-1] if self.parts else (None, None)
        if last_text is not None and part == last and "thoughtSignature" not in part:
            last_text += text.encode()
        elif text or part.keys() - {"thought"}:
            self.parts.append((part, bytearray(text.encode())))

    def completion(self) -> Completion:
        finish, detail = self._finish()
        parts: list[Json] = [
            part if text is None else {"text": text.decode()} | part for part, text in self.parts
        ]
        functions = [part["functionCall"] for part in parts if isinstance(part.get("functionCall"), dict)]
        return settled(
            Completion(
                text="".join(part.get("text", "") for part in parts if not part.get("thought")),
                finish=finish,
                reasoning="".join(part.get("text", "") for part in parts if part.get("thought")),
                tool_calls=tuple(_call(index, function) for index, function in enumerate(functions)),
                usage=_usage(self.usage),
                model=self.model,
                detail=detail,
                entropy=self.entropy.value,
                native=given(parts=parts, continuationToken=self.token),
            )
        )

    def _finish(self) -> tuple[Finish, str | None]:
        if self.blocked:
            return "refusal", f"the prompt was blocked: {self.blocked}"
        if self.ending is None:
            raise abandoned("it has no finish reason")
        reason = self.ending.finish_reason or ""
        detail = ": ".join(filter(None, (reason, self.ending.finish_message)))
        if reason in _FAILED_FINISHES:
            raise abandoned(detail)
        if reason == "CONTINUATION" and not self.token:
            return "length", "CONTINUATION, but with no token to continue from"
        return _FINISHES.get(reason, "stop"), None if reason in _USUAL_FINISHES else detail


def _call(index: int, function: Json) -> ToolCall:
    call_id, name = function.get("id") or f"{_OUR_ID}{index}", function.get("name") or ""
    return ToolCall(str(call_id), str(name), json_text(function.get("args") or {}))


def _usage(usage: Any) -> Usage | None:
    prompt, thoughts = count(usage, "promptTokenCount"), count(usage, "thoughtsTokenCount")
    if prompt is None:
        return None
    return Usage(
        input=total(prompt, count(usage, "toolUsePromptTokenCount")),
        output=total(count(usage, "candidatesTokenCount") or 0, thoughts),  # protobuf leaves out a zero
        reasoning=thoughts,
        cache_read=count(usage, "cachedContentTokenCount"),
    )


class _Stream(StreamParser):
    def __init__(self) -> None:
        super().__init__()
        self._reply = _Reply()

    @property
    def output_bytes(self) -> int:
        return sum(len(text or str(part.get("functionCall", ""))) for part, text in self._reply.parts)

    def _on_event(self, data: bytes) -> None:
        self.result = self._reply.add(decode(_DECODER, data))
        if self.result is None and (self._reply.ending or self._reply.blocked):
            self.result = self._reply.completion()

    def _on_trailer(self, data: bytes, result: Completion) -> Completion:
        usage = _usage(decode(_DECODER, data).usage_metadata)
        return msgspec.structs.replace(result, usage=usage or result.usage)

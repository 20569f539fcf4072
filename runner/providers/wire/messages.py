"""Anthropic's Messages API."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from runner.core.errors import CutShort
from runner.core.records import Completion, Message, Request, ToolCall, ToolResults, Usage, UserText
from runner.providers.faults import error_in_reply
from runner.providers.wire.base import Json, StreamParser, Wire, given
from runner.providers.wire.decoding import (
    count,
    decode,
    dig,
    drained,
    json_text,
    name_in,
    object_arguments,
    reshape,
    total,
)
from runner.providers.wire.finishes import settled

_CURRENT_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"  # the current one refuses temperature and top_p on every model
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_BUDGETS = {"low": 4096, "medium": 12_000, "high": 24_000}
_SMALLEST_BUDGET = 1024
# Both kinds of thinking and sampling settings meet here: budgets end with it, efforts begin.
_TRANSITION = (4, 6)
_GENERATION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?")
_CACHED = {"type": "ephemeral"}


class MessagesWire(Wire):
    reserved: ClassVar = {
        "messages": "prompt",
        "model": "model",
        "stream": "stream",
        "max_tokens": "max_tokens",
    }

    @property
    def fixed_headers(self) -> Mapping[str, str]:
        samples = (self._fixed | self.settings.extra_body).keys() & {"temperature", "top_p", "top_k"}
        return {"anthropic-version": _VERSION_WITH_SAMPLING if samples else _CURRENT_VERSION}

    @property
    def smallest_cap(self) -> int:
        return _SMALLEST_BUDGET + 1 if dig(self._fixed, "thinking", "budget_tokens") else 1

    def path(self, *, stream: bool = False) -> str:
        return "/messages"

    def parse(self, body: bytes) -> Completion:
        message = decode(_MESSAGE_DECODER, body)
        if message.error:
            return error_in_reply(message.error)
        return _completion(message, [message.stop_reason] if message.stop_reason else [], {})

    def stream_parser(self) -> StreamParser:
        return _Stream()

    def _options(self) -> Json:
        settings = self.settings
        if settings.seed is not None:
            raise self._cannot_send("seed", "the Messages API has none. Leave it out")
        if settings.needs_logprobs:
            raise self._no_logprobs()
        thinking = self._thinking()
        if generation := _generation(self.model):
            if generation > _TRANSITION:
                self._refuse_sampling("models after Claude 4.6 refuse it. Leave it out")
            if dig(thinking, "thinking", "type") in ("enabled", "adaptive"):
                self._refuse_sampling("Claude refuses it while thinking. Leave out one of the two")
        return thinking | given(
            model=self.model,
            temperature=settings.temperature,
            top_p=settings.top_p,
            cache_control=_CACHED,
        )

    def _cap_fields(self, cap: int) -> Json:
        if (dig(self._fixed, "thinking", "budget_tokens") or 0) < cap:
            return {"max_tokens": cap}
        # A budget must be under the cap, and should leave room for the answer.
        return {"max_tokens": cap, "thinking": {"budget_tokens": max(_SMALLEST_BUDGET, cap * 3 // 4)}}

    def _thinking(self) -> Json:
        thinking, generation = self.settings.thinking, _generation(self.model)
        if thinking is None:
            return {}
        if thinking in (0, "none"):
            return {"thinking": {"type": "disabled"}}
        if isinstance(thinking, int):
            if generation and generation > _TRANSITION:
                raise self._cannot_send("a thinking budget", f"give one of {', '.join(_EFFORTS)}")
            return self._budget(thinking)
        by_budget = generation is not None and generation < _TRANSITION
        self._require_level(thinking, _BUDGETS if by_budget else _EFFORTS)
        if by_budget:
            return self._budget(_BUDGETS[thinking])
        return {
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config": {"effort": thinking},
        }

    def _budget(self, tokens: int) -> Json:
        cap = self.settings.max_tokens or 0
        if not _SMALLEST_BUDGET <= tokens < cap:
            reason = f"it must be at least {_SMALLEST_BUDGET} and less than max_tokens, which is {cap}"
            raise self._cannot_send(f"a thinking budget of {tokens}", reason)
        return {"thinking": {"type": "enabled", "budget_tokens": tokens}}

    def _conversation(self, request: Request, stream: bool) -> Json:
        turns: list[Json] = []
        last_example = 2 * self.settings.few_shot - 1
        for index, message in enumerate(request.messages):
            role, blocks = "assistant" if isinstance(message, Completion) else "user", _blocks(message)
            if index == last_example and blocks and blocks[-1].get("type") == "text":
                # Automatic caching marks only the end of a prompt, which differs between problems.
                blocks[-1] = blocks[-1] | {"cache_control": _CACHED}
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        return given(system=request.system, messages=turns, tools=tools or None, stream=stream or None)


def _generation(model: str) -> tuple[int, int] | None:
    """Claude's major and minor version, or None for another server's model."""
    found = _GENERATION.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else None


def _blocks(message: Message) -> list[Json]:
    if isinstance(message, UserText):
        return [{"type": "text", "text": message.text}]
    if isinstance(message, ToolResults):
        return [
            {"type": "tool_result", "tool_use_id": result.call.id, "content": result.output}
            | given(is_error=result.is_error or None)
            for result in message.results
        ]
    if message.native:
        return list(message.native)
    said: list[Json] = [{"type": "text", "text": message.text}] if message.text.strip() else []
    return said + [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": object_arguments(call.arguments)}
        for call in message.tool_calls
    ]


class _Block(Struct, gc=False):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _Message(Struct, gc=False):
    content: list[Json] | None = None
    model: str | None = None
    provider: Any = None
    system_fingerprint: Any = None
    stop_reason: str | None = None
    stop_details: Any = None
    usage: Any = None
    error: Any = None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | str | None = None
    usage: Any = None
    error: Any = None


_MESSAGE_DECODER = msgspec.json.Decoder(_Message)
_EVENT_DECODER = msgspec.json.Decoder(_Event)


def _completion(
    message: _Message, reasons: Collection[str], written_arguments: Mapping[int, str]
) -> Completion:
    """The reply. `written_arguments` holds streamed tool input by position, as the model wrote it."""
    native = message.content or []
    blocks = reshape(native, list[_Block])
    calls = tuple(
        ToolCall(
            block.id or "", block.name or "", written_arguments.get(index) or json_text(block.input or {})
        )
        for index, block in enumerate(blocks)
        if block.type == "tool_use"
    )
    words = (dig(message.stop_details, "category"), dig(message.stop_details, "explanation"))
    return settled(
        Completion(
            text="".join(block.text or "" for block in blocks if block.type == "text"),
            finish="stop",
            reasoning="\n\n".join(block.thinking for block in blocks if block.thinking),
            tool_calls=calls,
            usage=_usage(message.usage),
            model=message.model,
            upstream=name_in(message.provider),
            fingerprint=name_in(message.system_fingerprint),
            detail=": ".join(word for word in words if isinstance(word, str)) or None,
            # The API sends empty text blocks, but does not take them back.
            native=[
                raw for raw, block in zip(native, blocks, strict=True) if block.type != "text" or block.text
            ],
        ),
        reasons,
    )


def _usage(usage: Any) -> Usage | None:
    if not usage:
        return None
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return Usage(
        input=total(count(usage, "input_tokens"), read, written),
        output=count(usage, "output_tokens"),
        reasoning=count(usage, "output_tokens_details", "thinking_tokens"),
        cache_read=read,
        cache_write=written,
    )


class _Stream(StreamParser):
    def __init__(self) -> None:
        super().__init__()
        self._message = _Message()
        self._reasons: dict[str, None] = {}  # a set that keeps its order
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._streamed: defaultdict[tuple[int, str], bytearray] = defaultdict(bytearray)

    def _on_event(self, data: bytes) -> None:
        event = decode(_EVENT_DECODER, data)
        if event.type == "content_block_delta" and event.delta:
            self._add_delta(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._blocks[event.index] = event.content_block
        elif event.type == "message_start" and isinstance(event.message, _Message):
            self._message.model, self._message.provider = event.message.model, event.message.provider
            self._message.system_fingerprint = event.message.system_fingerprint
            self._note_usage(event.message.usage)
        elif event.type == "message_delta" and event.delta:
            if event.delta.stop_reason:
                self._reasons[event.delta.stop_reason] = None
            self._message.stop_details = event.delta.stop_details or self._message.stop_details
            self._note_usage(event.usage)
        elif event.type == "message_stop":
            self.result = self._completion()
        elif event.type == "error" or event.error:
            self.result = error_in_reply(event.error or "an error event with no details")

    def _add_delta(self, index: int, delta: _Delta) -> None:
        if words := delta.thinking or delta.text or delta.partial_json:
            field, data = "thinking" if delta.thinking else "text" if delta.text else "input", words.encode()
            self._streamed[index, field] += data
            self.output_bytes += len(data)
        elif delta.signature:
            self._streamed[index, "signature"] += delta.signature.encode()

    def _note_usage(self, usage: Any) -> None:
        if isinstance(usage, dict):  # the counts are cumulative
            self._usage.update({name: value for name, value in usage.items() if value is not None})

    def _completion(self) -> Completion:
        if not self._reasons:
            raise CutShort("the stream ended with no stop reason")
        arguments = {}
        for (index, field), data in self._streamed.items():
            block = self._blocks.setdefault(index, {"type": field})
            if field == "input":
                arguments[index] = drained(data)
                block[field] = object_arguments(arguments[index])
            else:
                block[field] = str(block.get(field) or "") + drained(data)
        order = sorted(self._blocks)
        self._message.content = [self._blocks[index] for index in order]
        self._message.usage = self._usage
        written = {at: arguments.get(index, "") for at, index in enumerate(order)}
        return _completion(self._message, self._reasons, written)

"""OpenAI's Responses API, used without stored state."""

import re
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from runner.core.errors import ProviderError
from runner.core.records import Completion, Message, Request, ToolCall, ToolResults, Usage, UserText
from runner.providers.faults import error_in_reply
from runner.providers.wire.base import TOP_LOGPROBS, Json, StreamParser, Wire, given
from runner.providers.wire.decoding import (
    MeanEntropy,
    TokenLogprobs,
    count,
    decode,
    dig,
    drained,
    name_in,
    reported_cost,
    require_shallow,
    reshape,
    without_logprobs,
)
from runner.providers.wire.finishes import settled

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Other servers speak this format too, and have none of OpenAI's own restrictions.
_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-\d|o\d)")
_SUMMARY_REFUSED = re.compile(r"reasoning[ .]summar", re.I)  # as it is to an unverified organisation
_SAID = ("message", "function_call")
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class ResponsesWire(Wire):
    reserved: ClassVar = {
        "input": "prompt",
        "model": "model",
        "stream": "stream",
        "max_output_tokens": "max_tokens",
    }

    @property
    def smallest_cap(self) -> int:
        return 16

    def path(self, *, stream: bool = False) -> str:
        return "/responses"

    def parse(self, body: bytes) -> Completion:
        response = decode(_RESPONSE_DECODER, body)
        return _completion(response, _Output(response.output or []))

    def stream_parser(self) -> StreamParser:
        return _Stream()

    def concede(self, error: ProviderError) -> bool:
        if error.fault != "fatal" or not _SUMMARY_REFUSED.search(str(error)):
            return False
        self._fixed.get("reasoning", {}).pop("summary", None)
        return True

    def _cap_fields(self, cap: int) -> Json:
        return {"max_output_tokens": cap}

    def _options(self) -> Json:
        settings = self.settings
        if settings.seed is not None:
            raise self._cannot_send("seed", "the Responses API has none. Leave it out")
        options = given(
            model=self.model,
            temperature=settings.temperature,
            top_p=settings.top_p,
            reasoning=self._reasoning(),
            store=False,
        )
        if settings.needs_logprobs:
            options |= {"include": ["message.output_text.logprobs"], "top_logprobs": TOP_LOGPROBS}
        return options

    def _reasoning(self) -> Json | None:
        effort = self.settings.thinking
        if effort is None:
            return None
        if effort not in _EFFORTS:
            raise self._cannot_send(f"thinking = {effort}", f"it takes no budget, only {', '.join(_EFFORTS)}")
        if effort == "none":
            return {"effort": effort}
        if _OPENAI_MODEL.match(self.model):
            reason = "OpenAI refuses it while the model reasons. Leave it out, or set thinking to none"
            self._refuse_sampling(reason)
            if self.settings.needs_logprobs:
                raise self._cannot_send('select = "confidence", which needs log-probabilities,', reason)
        return {"effort": effort, "summary": "auto"}

    def _conversation(self, request: Request, stream: bool) -> Json:
        items = [item for message in request.messages for item in _items(message)]
        tools = [
            {"type": "function", **msgspec.structs.asdict(tool), "strict": False} for tool in request.tools
        ]
        return given(instructions=request.system, input=items, tools=tools or None, stream=stream or None)


def _items(message: Message) -> list[Json]:
    if isinstance(message, UserText):
        return [{"role": "user", "content": message.text}]
    if isinstance(message, ToolResults):
        return [
            {"type": "function_call_output", "call_id": result.call.id, "output": result.output}
            for result in message.results
        ]
    if message.native:
        return list(message.native)
    said = [{"type": "message", "role": "assistant", "content": message.text}] if message.text else []
    return said + [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None
    logprobs: list[TokenLogprobs] | None = None


class _Item(Struct, gc=False):
    type: str = ""
    status: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Json] | None = None
    model: str | None = None
    provider: Any = None
    system_fingerprint: Any = None
    incomplete_details: Any = None
    usage: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    logprobs: list[TokenLogprobs] | None = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_RESPONSE_DECODER = msgspec.json.Decoder(_Response)
_EVENT_DECODER = msgspec.json.Decoder(_Event)


class _Output:
    """What a response's output items say."""

    def __init__(self, native: list[Json]) -> None:
        self.native = native
        items = reshape(native, list[_Item])
        messages = [item.content or [] for item in items if item.type == "message"]
        thoughts = [
            part for item in items if item.type == "reasoning" for part in item.content or item.summary or ()
        ]
        self.text = "\n\n".join(
            filter(None, ("".join(part.text or "" for part in parts) for parts in messages))
        )
        self.refusal = "".join(part.refusal or "" for parts in messages for part in parts)
        self.reasoning = "\n\n".join(part.text for part in thoughts if part.text)
        # A gateway can call a response completed although the server behind it left the last item open.
        self.is_open = bool(items) and items[-1].type in _SAID and items[-1].status == "incomplete"
        self.calls = tuple(_call(item) for item in items if item.type == "function_call")
        self.entropy = MeanEntropy()
        self.entropy.add_tokens(
            token for parts in messages for part in parts for token in part.logprobs or ()
        )


def _call(item: _Item) -> ToolCall:
    arguments = item.arguments if isinstance(item.arguments, str) else ""
    return ToolCall(item.call_id or "", item.name or "", arguments)


def _reasons(response: _Response, output: _Output) -> list[str]:
    status, reason = response.status, dig(response.incomplete_details, "reason")
    if reason:
        return [str(reason)] if status in (None, "incomplete") else [status or "", str(reason)]
    if status == "incomplete" or output.is_open:
        return ["incomplete"]
    return [status] if status else []


def _completion(response: _Response, output: _Output) -> Completion:
    if response.error:
        return error_in_reply(response.error)
    if output.calls:
        require_shallow(output.native)
    return settled(
        Completion(
            text=output.text,
            finish="refusal" if output.refusal else "stop",
            reasoning=output.reasoning,
            tool_calls=output.calls,
            usage=_usage(response.usage),
            reported_cost=reported_cost(response.usage),
            model=response.model,
            upstream=name_in(response.provider),
            fingerprint=name_in(response.system_fingerprint),
            detail=output.refusal or None,
            entropy=output.entropy.value,
            native=without_logprobs(output.native) if output.calls else None,
        ),
        _reasons(response, output),
    )


def _usage(usage: Any) -> Usage | None:
    if not usage:
        return None
    return Usage(
        input=count(usage, "input_tokens"),
        output=count(usage, "output_tokens"),
        reasoning=count(usage, "output_tokens_details", "reasoning_tokens"),
        cache_read=count(usage, "input_tokens_details", "cached_tokens"),
        cache_write=count(usage, "input_tokens_details", "cache_write_tokens"),
    )


class _Stream(StreamParser):
    """A reply so far: its finished items, and deltas in case the server does not repeat them."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._text = bytearray()
        self._reasoning = bytearray()
        self._entropy = MeanEntropy()

    def _on_event(self, data: bytes) -> None:
        event = decode(_EVENT_DECODER, data)
        if event.type == "response.output_text.delta":
            self._text += self._counted(event.delta)
            if event.logprobs:
                self._entropy.add_tokens(event.logprobs)
        elif event.type in _REASONING_DELTAS:
            self._reasoning += self._counted(event.delta)
        elif event.type == "response.function_call_arguments.delta":
            self._counted(event.delta)
        elif event.type == "response.output_item.done" and event.item:
            self._add_item(event.item)
        elif event.type in _TERMINAL_EVENTS and event.response:
            if event.type != "response.completed" or not event.response.status:
                event.response.status = event.type.removeprefix("response.")
            self.result = _completion(event.response, self._output(event.response.output or []))
        elif event.type == "error" or event.error:
            self.result = error_in_reply(event.error or {"code": event.code, "message": event.message})

    def _counted(self, delta: Any) -> bytes:
        data = str(delta or "").encode()
        self.output_bytes += len(data)
        return data

    def _add_item(self, item: Json) -> None:
        """An item repeats its deltas, which need not be held as well."""
        output = _Output([item])
        if output.text:
            self._text.clear()
        if output.reasoning:
            self._reasoning.clear()
        if self._entropy.value is not None:
            require_shallow(item)
            item = without_logprobs(item)
        self._items.append(item)

    def _output(self, final_items: list[Json]) -> _Output:
        output = _Output(max(self._items, final_items, key=len))
        self._items = []
        text, reasoning = drained(self._text), drained(self._reasoning)
        output.text, output.reasoning = output.text or text, output.reasoning or reasoning
        if output.entropy.value is None:
            output.entropy = self._entropy
        return output

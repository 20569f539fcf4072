"""What every wire format provides, and the rules that they share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, TypeVar

from msgspec import structs

from runner.config.settings import Settings
from runner.core.errors import CutShort, InputError, ProviderError
from runner.core.records import Completion, Request, ToolCall, ToolSpec
from runner.providers.presets import Preset
from runner.providers.wire.decoding import dig
from runner.providers.wire.finishes import held_to_cap
from runner.providers.wire.sse import EventSplitter

Json = dict[str, Any]
Named = TypeVar("Named", ToolCall, ToolSpec)

TOP_LOGPROBS = 5
# Fields that we choose for the user, rather than ones that carry a setting.
_OVERRIDABLE = (
    "store",
    "summary",
    "display",
    "includeThoughts",
    "cache_control",
    "include",
    "top_logprobs",
    "chat_template_kwargs",
    "context_length_exceeded_behavior",
    "require_parameters",
)
# Servers take gpt-oss's call to `python` for its built-in tool, and never return it.
_GPT_OSS_TOOL_NAMES = {"python": "run_python"}


class StreamParser(ABC):
    """Builds one Completion from a stream's bytes. Both methods raise ProviderError."""

    def __init__(self) -> None:
        self.events = EventSplitter()
        self.result: Completion | None = None  # set by the terminal event
        self.output_bytes = 0  # of text, reasoning and tool calls so far

    def feed(self, chunk: bytes) -> None:
        for data in self.events.feed(chunk):
            if self.result is None:
                self._on_event(data)

    def finish(self) -> Completion:
        """The reply, once the body has ended."""
        self.feed(b"\n\n")
        result = self.result or self._without_terminal_event()
        if result is None:
            raise CutShort("the stream ended before the reply did")
        return result

    @property
    def seems_whole(self) -> bool:
        """Whether the reply would stand if the connection were lost now."""
        return False

    @abstractmethod
    def _on_event(self, data: bytes) -> None: ...

    def _without_terminal_event(self) -> Completion | None:
        return None


class Wire(ABC):
    """One model's requests and replies. Making one refuses any setting that it cannot send."""

    # What extra_body may not set, since limits, budgets or parsing rely on it, and the setting to use.
    reserved: ClassVar[Mapping[str, str]] = {}

    def __init__(self, preset: Preset, model: str, settings: Settings) -> None:
        self.preset = preset
        self.model = model
        self.settings = settings
        self._tool_names = _GPT_OSS_TOOL_NAMES if "gpt-oss" in model.lower() else {}
        self._fixed = self._options()
        self._refuse_reserved()
        _refuse_overrides(self._fixed, settings.extra_body)

    @property
    def fixed_headers(self) -> Mapping[str, str]:
        return {}

    @property
    def smallest_cap(self) -> int:
        return 1

    def streams(self, request: Request) -> bool:
        return self.settings.stream

    def body(self, request: Request, *, stream: bool = False, cap: int | None = None) -> Json:
        """The request's body. `cap` takes the place of max_tokens."""
        body = _merged(self._conversation(self._with_wire_names(request), stream), self._fixed)
        if cap := cap or self.settings.max_tokens:
            body = _merged(body, self._cap_fields(cap))
        return _merged(body, self.settings.extra_body) if self.settings.extra_body else body

    def received(self, reply: Completion, cap: int | None) -> Completion:
        """A parsed reply, in the light of what was sent."""
        reply = held_to_cap(reply, cap).believed()
        if cap != self.settings.max_tokens:
            reply = structs.replace(reply, lowered_cap=cap)
        if self._tool_names and reply.tool_calls:
            our_names = {theirs: ours for ours, theirs in self._tool_names.items()}
            reply = structs.replace(reply, tool_calls=_renamed(reply.tool_calls, our_names))
        return reply

    def concede(self, error: ProviderError) -> bool:
        """Whether the error is about a choice of ours that no setting asked for, which is then given up."""
        return False

    @abstractmethod
    def path(self, *, stream: bool = False) -> str:
        """What follows the base URL."""

    @abstractmethod
    def parse(self, body: bytes) -> Completion:
        """A whole reply. Raises ProviderError, whose message is not yet free of keys."""

    @abstractmethod
    def stream_parser(self) -> StreamParser: ...

    @abstractmethod
    def _options(self) -> Json:
        """The part of the body that is the same for every request."""

    @abstractmethod
    def _conversation(self, request: Request, stream: bool) -> Json: ...

    @abstractmethod
    def _cap_fields(self, cap: int) -> Json: ...

    def _with_wire_names(self, request: Request) -> Request:
        names = self._tool_names
        if not names:
            return request
        messages = tuple(
            structs.replace(turn, tool_calls=_renamed(turn.tool_calls, names))
            if isinstance(turn, Completion)
            else turn
            for turn in request.messages
        )
        return structs.replace(request, messages=messages, tools=_renamed(request.tools, names))

    def _cannot_send(self, setting: str, reason: str) -> InputError:
        return InputError(f"{setting} cannot be sent to {self.settings.model}: {reason}")

    def _require_level(self, level: str, levels: Collection[str]) -> None:
        if level not in levels:
            raise self._cannot_send(f"thinking = {level}", f"its levels are none, {', '.join(levels)}")

    def _no_logprobs(self) -> InputError:
        reason = "it returns no log-probabilities. Select by majority or verified"
        return self._cannot_send('select = "confidence"', reason)

    def _refuse_sampling(self, reason: str) -> None:
        for name in ("temperature", "top_p"):
            if getattr(self.settings, name) is not None:
                raise self._cannot_send(name, reason)

    def _refuse_reserved(self) -> None:
        for path, setting in self.reserved.items():
            *parents, key = path.split(".")
            place = dig(self.settings.extra_body, *parents)
            if isinstance(place, dict) and key in place:
                raise InputError(f"extra_body cannot set {path}: use {setting} instead")


def _renamed(items: tuple[Named, ...], names: Mapping[str, str]) -> tuple[Named, ...]:
    return tuple(structs.replace(item, name=names.get(item.name, item.name)) for item in items)


def _refuse_overrides(options: Json, extra: Json) -> None:
    """Raises InputError if `extra` replaces an option, or the run would record a setting never sent."""
    for key in (options.keys() & extra.keys()).difference(_OVERRIDABLE):
        if isinstance(options[key], dict) and isinstance(extra[key], dict):
            _refuse_overrides(options[key], extra[key])
        elif options[key] != extra[key]:
            raise InputError(
                f"extra_body would replace {key}, which a setting decides: give only one of the two"
            )


def _merged(base: Json, extra: Json) -> Json:
    """`extra` over `base`, table by table. A null removes a key; `tools` lists are joined."""
    result = dict(base)
    for key, value in extra.items():
        old = result.get(key)
        if value is None:
            result.pop(key, None)
        elif old is None:
            result[key] = value
        elif isinstance(old, dict) and isinstance(value, dict):
            result[key] = _merged(old, value)
        else:
            result[key] = old + value if key == "tools" and isinstance(value, list) else value
    return result


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}

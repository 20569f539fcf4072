"""What every wire format provides, and the rules that they share."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import structs

from runner.config.settings import Settings
from runner.errors import CutShort, InputError, ProviderError
from runner.providers.presets import Preset
from runner.providers.wire.decoding import dig, require_shallow
from runner.providers.wire.sse import EventSplitter
from runner.records import Completion, Request

Json = dict[str, Any]

TOP_LOGPROBS = 5
# Fields that we choose for the user, rather than ones that carry a setting.
_OVERRIDABLE = ("store", "summary", "display", "includeThoughts", "cache_control", "include", "top_logprobs")


class StreamParser(ABC):
    """Builds one Completion from a stream's bytes. Both methods raise ProviderError."""

    def __init__(self) -> None:
        self.events = EventSplitter()
        self.result: Completion | None = None  # set by the terminal event

    def feed(self, chunk: bytes) -> None:
        for data in self.events.feed(chunk):
            if self.result is None:
                self._on_event(data)
            else:
                with contextlib.suppress(ProviderError):  # nothing after the end can undo the reply
                    self.result = self._on_trailer(data, self.result)

    def finish(self) -> Completion:
        """The reply, once the body has ended."""
        self.feed(b"\n\n")
        result = self.result or self._without_terminal_event()
        if result is None:
            raise CutShort("the stream ended before the reply did")
        return result

    @property
    @abstractmethod
    def output_bytes(self) -> int:
        """Of text, reasoning and tool calls so far."""

    @abstractmethod
    def _on_event(self, data: bytes) -> None: ...

    def _on_trailer(self, data: bytes, result: Completion) -> Completion:
        return result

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
        self._fixed = self._options()
        self._refuse_reserved()
        _refuse_overrides(self._fixed, settings.extra_body)

    @property
    def fixed_headers(self) -> Mapping[str, str]:
        return {}

    def body(self, request: Request, *, stream: bool = False) -> Json:
        body = _merged(self._conversation(request, stream), self._fixed)
        return _merged(body, self.settings.extra_body) if self.settings.extra_body else body

    @abstractmethod
    def path(self, *, stream: bool = False) -> str:
        """What follows the base URL."""

    @abstractmethod
    def parse(self, body: bytes) -> Completion:
        """Read a whole reply. Raises ProviderError, whose message is not yet free of keys."""

    @abstractmethod
    def stream_parser(self) -> StreamParser: ...

    @abstractmethod
    def _options(self) -> Json:
        """The part of the body that is the same for every request."""

    @abstractmethod
    def _conversation(self, request: Request, stream: bool) -> Json: ...

    def _cannot_send(self, setting: str, reason: str) -> InputError:
        return InputError(f"{setting} cannot be sent to {self.settings.model}: {reason}")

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


def _refuse_overrides(options: Json, extra: Json) -> None:
    """The run would record a setting that was never sent."""
    for key in options.keys() & extra.keys():
        if isinstance(options[key], dict) and isinstance(extra[key], dict):
            _refuse_overrides(options[key], extra[key])
        elif key not in _OVERRIDABLE and options[key] != extra[key]:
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


def settled(reply: Completion) -> Completion:
    """Give a parsed reply the meaning that all formats share."""
    if reply.finish in ("stop", "tool_calls"):
        # Servers disagree on how a turn with calls finishes, so the calls decide.
        finish = "tool_calls" if reply.tool_calls else "stop"
        if finish != reply.finish:
            reply = structs.replace(reply, finish=finish)
    elif reply.tool_calls and reply.finish != "continue":
        reply = structs.replace(reply, tool_calls=())  # a call that was cut off must not run
    if reply.native is not None:
        if reply.finish in ("tool_calls", "continue"):
            require_shallow(reply.native)
        else:
            reply = structs.replace(reply, native=None)
    if reply.finish == "stop" and not (reply.text or reply.reasoning or (reply.usage and reply.usage.output)):
        raise ProviderError("transient", "the reply was empty", maybe_billed=True)
    return reply


def abandoned(reason: str) -> ProviderError:
    return ProviderError("transient", f"the server gave up on the reply ({reason})", maybe_billed=True)

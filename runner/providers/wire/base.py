"""What every wire format provides, and the rules that they share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import structs

from runner.config.settings import Settings
from runner.errors import InputError, ProviderError
from runner.providers.presets import Preset
from runner.providers.wire.decoding import require_shallow
from runner.providers.wire.sse import EventSplitter
from runner.records import Completion, Request

Json = dict[str, Any]

TOP_LOGPROBS = 5


class StreamParser(ABC):
    """Builds one Completion from a stream's bytes. Both methods raise ProviderError."""

    def __init__(self) -> None:
        self.events = EventSplitter()
        self.result: Completion | None = None  # set by the terminal event

    def feed(self, chunk: bytes) -> None:
        for data in self.events.feed(chunk):
            if self.result is not None:
                return
            self._on_event(data)

    def finish(self) -> Completion:
        """The reply, once the body has ended."""
        self.feed(b"\n\n")
        result = self.result or self._without_terminal_event()
        if result is None:
            raise ProviderError("transient", "the stream ended before the reply did", maybe_billed=True)
        return result

    @abstractmethod
    def _on_event(self, data: bytes) -> None: ...

    def _without_terminal_event(self) -> Completion | None:
        return None


class Wire(ABC):
    """One model's requests and replies. Making one refuses any setting that it cannot send."""

    fixed_headers: ClassVar[Mapping[str, str]] = {}
    # Keys that extra_body may not replace, with what to use instead.
    reserved: ClassVar[Mapping[str, str]] = {}

    def __init__(self, preset: Preset, model: str, settings: Settings) -> None:
        self.preset = preset
        self.model = model
        self.settings = settings
        self._refuse_reserved()
        self._fixed = merged(self._options(), settings.extra_body)

    def body(self, request: Request, *, stream: bool = False) -> Json:
        body = self._conversation(request, stream)
        if body.keys().isdisjoint(self._fixed):
            return body | self._fixed
        return merged(body, self._fixed)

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

    def _refuse_reserved(self) -> None:
        for path, remedy in self.reserved.items():
            *parents, key = path.split(".")
            place: Any = self.settings.extra_body
            for parent in parents:
                place = place.get(parent, {}) if isinstance(place, dict) else {}
            if not isinstance(place, dict) or key in place:
                raise InputError(f"extra_body cannot set {path}: {remedy}")


def merged(base: Json, extra: Json) -> Json:
    """`extra` over `base`, table by table. A null removes a key; `tools` lists are joined."""
    result = dict(base)
    for key, value in extra.items():
        old = result.get(key)
        if value is None and key in base:
            del result[key]
        elif isinstance(old, dict) and isinstance(value, dict):
            result[key] = merged(old, value)
        elif key == "tools" and isinstance(old, list) and isinstance(value, list):
            result[key] = old + value
        else:
            result[key] = value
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

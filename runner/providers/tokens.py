"""How many tokens a request may use, without a tokenizer."""

import msgspec

from runner.core.records import Completion, Message, Request, Usage, UserText
from runner.providers.presets import TpmCounts

# Chat templates add a preamble, role markers and instructions for calling tools.
_REQUEST_OVERHEAD = 256
_MESSAGE_OVERHEAD = 16
_TOOLS_OVERHEAD = 1024

_BYTES_PER_TOKEN = 2.5  # on the low side even for LaTeX, until replies show the real figure
_UNCAPPED_OUTPUT = 4096
_MOST_DEVIATIONS = 4
_MEMORY = 64  # replies that the running averages remember


def input_bound(request: Request) -> int:
    """The most input tokens that can be billed: no token is shorter than a byte."""
    overhead = _REQUEST_OVERHEAD + _MESSAGE_OVERHEAD * len(request.messages)
    return _request_bytes(request) + overhead + (_TOOLS_OVERHEAD if request.tools else 0)


def _request_bytes(request: Request) -> int:
    size = _bytes(request.system or "") + sum(map(_message_bytes, request.messages))
    return size + len(msgspec.json.encode(request.tools)) if request.tools else size


def _message_bytes(message: Message) -> int:
    if isinstance(message, UserText):
        return _bytes(message.text)
    if isinstance(message, Completion):
        calls = sum(_bytes(c.id + c.name + c.arguments) + _MESSAGE_OVERHEAD for c in message.tool_calls)
        # A native turn may carry reasoning that is billed as input but never shown.
        hidden = (message.usage.output or 0) if message.usage and message.native is not None else 0
        return _bytes(message.text) + _bytes(message.reasoning) + calls + hidden
    return sum(_bytes(r.call.id + r.call.name + r.output) + _MESSAGE_OVERHEAD for r in message.results)


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


class Charge(msgspec.Struct, frozen=True, gc=False):
    """What a try counts against limits on tokens."""

    input: float = 0.0
    output: float = 0.0
    used: float = 0.0  # against one limit for both
    with_cap: float = 0.0  # the same, for a host that may charge the whole cap; otherwise 0


NO_CHARGE = Charge()


class TokenForecast:
    """Predicts what a request will count against a tokens-per-minute limit, from the replies so far."""

    def __init__(self, counts: TpmCounts, max_tokens: int | None) -> None:
        self._counts = counts
        self._cap = max_tokens or _UNCAPPED_OUTPUT
        self._replies = 0
        self._tokens_per_byte = 1 / _BYTES_PER_TOKEN
        self._output = float(self._cap)
        self._deviation = 0.0
        self._cached_share = 0.0

    def predict(self, request: Request) -> Charge:
        # Short replies arrive first, so an early average is too low by an amount that grows with the spread.
        bias = self._deviation * min(_MOST_DEVIATIONS, _MEMORY / max(1, self._replies))
        written = min(self._output + bias, max(self._cap, self._output))
        return self._counted((_request_bytes(request) + 1) * self._tokens_per_byte, written, None)

    def observe(self, request: Request, completion: Completion) -> Charge:
        """What a reply counted, which later predictions learn from."""
        usage = completion.usage or Usage()
        size = _request_bytes(request) + 1
        sent = size * self._tokens_per_byte if usage.input is None else usage.input
        written = _message_bytes(completion) / _BYTES_PER_TOKEN if usage.output is None else usage.output
        self._replies += 1
        weight = 1 / min(self._replies, _MEMORY)
        self._tokens_per_byte += weight * (sent / size - self._tokens_per_byte)
        self._cached_share += weight * (min(1, (usage.cache_read or 0) / max(sent, 1)) - self._cached_share)
        if self._replies > 1:
            self._deviation += weight * (abs(written - self._output) - self._deviation)
        self._output += weight * (written - self._output)
        return self._counted(sent, written, usage.cache_read or 0)

    def _counted(self, sent: float, written: float, cached: float | None) -> Charge:
        # Anthropic, which limits input apart, leaves out what it reads from its cache.
        fresh = sent * (1 - self._cached_share) if cached is None else sent - cached
        used = sent if self._counts == "input" else sent + written
        return Charge(fresh, written, used, sent + self._cap if self._counts == "cap" else 0.0)

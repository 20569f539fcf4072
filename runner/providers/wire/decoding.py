"""Reading JSON from servers that do not always write it well."""

import contextlib
import json
import math
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import msgspec

from runner.core.errors import ProviderError
from runner.core.lenient_json import MAX_NESTING, is_shallow, without_surrogates

T = TypeVar("T")

_UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)
_LOGPROB_FIELDS = ("logprobs", "top_logprobs", "logprobsResult")
_LOGPROB_FLOOR = -9999  # OpenAI's stand-in for one that it did not compute
_COST_FIELDS = frozenset({"cost", "estimated_cost", "cost_in_usd_ticks"})
_TICKS_PER_DOLLAR = 1e10


def decode(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    """A reply or an event, decoded. Broken Unicode becomes U+FFFD, so that a paid reply is kept."""
    try:
        return decoder.decode(data)
    except _UNDECODABLE:
        pass
    try:
        return reshape(_lenient(data), cast(type[T], decoder.type))
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise _malformed(error) from None


def reshape(value: Any, shape: type[T]) -> T:
    """The value in this shape, without log-probabilities if theirs would cost a paid reply."""
    with contextlib.suppress(msgspec.ValidationError):
        return msgspec.convert(value, shape)
    require_shallow(value)
    try:
        return msgspec.convert(without_logprobs(value), shape)
    except msgspec.ValidationError as error:
        raise _malformed(error) from None


def without_logprobs(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_logprobs(item) for key, item in value.items() if key not in _LOGPROB_FIELDS}
    return list(map(without_logprobs, value)) if isinstance(value, list) else value


def _malformed(error: Exception) -> ProviderError:
    return ProviderError("transient", f"the reply is not what this API sends ({error})", maybe_billed=True)


def loose(data: bytes) -> Any:
    """The JSON value in `data`, or else its text."""
    try:
        return _lenient(data)
    except (ValueError, RecursionError):
        return data.decode(errors="replace")


def _lenient(data: bytes) -> Any:
    text = data.decode("utf-8-sig", "replace")
    value = json.loads(text, strict=False, parse_float=_finite, parse_constant=_finite)
    return without_surrogates(value)


def _finite(number: str) -> float | None:
    """The number, or None as the journal would store it: a continued run must echo what a live one does."""
    value = float(number)
    return value if math.isfinite(value) else None


def json_object(text: str) -> dict[str, Any] | None:
    """Tool arguments as an object, or None if the model wrote something else."""
    try:
        value = msgspec.json.decode(text or "{}", type=dict[str, Any])
    except _UNDECODABLE:
        return None
    return value if is_shallow(value, MAX_NESTING // 2) else None


def object_arguments(text: str) -> dict[str, Any]:
    """Tool arguments as an object, whatever the model wrote, for a server that takes back nothing else."""
    value = json_object(text)
    return {"invalid_json": text} if value is None else value


def encoded(body: Any) -> bytes:
    """A request's body as JSON."""
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise ProviderError("rejected", "the prompt holds text that is not valid Unicode") from None


def json_text(value: Any) -> str:
    require_shallow(value)
    return msgspec.json.encode(value).decode()


def require_shallow(value: Any) -> None:
    if not is_shallow(value):
        raise _too_deep()


def _too_deep() -> ProviderError:
    return ProviderError("rejected", f"the reply nests more than {MAX_NESTING} levels", maybe_billed=True)


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def name_in(value: Any) -> str | None:
    """A name that a server gives itself. One of another shape is no reason to lose the reply."""
    return value or None if isinstance(value, str) else None


def amount(value: Any) -> float | None:
    """A plausible count or price. Anything else is unknown rather than a reason to lose the reply."""
    return value if type(value) in (int, float) and 0 <= value < 1e15 else None


def amount_in(text: str | None) -> float | None:
    """The plausible amount that the text spells, or None. Azure writes -1 for unknown."""
    try:
        return amount(float(text or ""))
    except ValueError:
        return None


def count(value: Any, *keys: str) -> int | None:
    for key in keys:  # `dig` written out, since each reply asks for a dozen counts that are mostly absent
        if not isinstance(value, dict) or (value := value.get(key)) is None:
            return None
    return None if amount(value) is None else int(value)


def reported_cost(usage: Any) -> float | None:
    """Dollars, as OpenRouter, Perplexity, DeepInfra and xAI each report them."""
    if not isinstance(usage, dict) or _COST_FIELDS.isdisjoint(usage):
        return None
    for place in (("cost",), ("cost", "total_cost"), ("estimated_cost",)):
        if (cost := amount(dig(usage, *place))) is not None:
            # With the user's own upstream key, OpenRouter's `cost` is only its fee.
            upstream = dig(usage, "is_byok") and amount(dig(usage, "cost_details", "upstream_inference_cost"))
            return float(cost + (upstream or 0))
    ticks = amount(dig(usage, "cost_in_usd_ticks"))
    return None if ticks is None else ticks / _TICKS_PER_DOLLAR


def drained(buffer: bytearray) -> str:
    """The buffer's text. It is left empty, so that a long reply is not held twice."""
    text = buffer.decode()
    buffer.clear()
    return text


def total(first: int | None, *others: int | None) -> int | None:
    return None if first is None else first + sum(filter(None, others))


class TokenLogprobs(msgspec.Struct, gc=False):
    """One token, as both of OpenAI's formats describe it."""

    logprob: float | None = None
    top_logprobs: "list[TokenLogprobs] | None" = None


class MeanEntropy:
    """Mean token entropy in nats, estimated from the alternatives that were returned.

    Their own entropy is near zero when all are unlikely, so the surprise of the likeliest is a floor.
    With only the chosen token, that is its surprise, whose mean is the entropy.
    """

    def __init__(self) -> None:
        self._sum = 0.0
        self._tokens = 0

    def add(self, logprobs: Iterable[float | None]) -> None:
        known = [logprob for logprob in logprobs if logprob is not None and logprob > _LOGPROB_FLOOR]
        if known:
            seen = -sum(math.exp(logprob) * logprob for logprob in known if logprob < 0)
            self._sum += max(seen, -max(known))
            self._tokens += 1

    def add_tokens(self, tokens: Iterable[TokenLogprobs]) -> None:
        for token in tokens:
            self.add(choice.logprob for choice in token.top_logprobs or (token,))

    @property
    def value(self) -> float | None:
        return self._sum / self._tokens if self._tokens else None

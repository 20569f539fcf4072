"""What a reply cost, and the most that a request can cost."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Completion, Request
from runner.providers.tokens import input_bound

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_MILLION = 1e6
_DAY = 86400
_PERIODS = 48  # off-peak hours begin and end on the half hour
_BATCH_SHARE = 0.5
_CACHE_WRITE_MARKUP = 1.25
_SELL_CACHE_WRITES = ("anthropic", "openai")
_PRICED_OPTIONS = ("service_tier", "speed")  # request fields that select another price


class Rates(Struct, frozen=True):
    """Dollars per million tokens, for requests with more than `above` input tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    reasoning: float
    per_request: float = 0.0
    above: int = -1


Tiers = tuple[Rates, ...]  # the highest threshold first


class Price:
    """One model's tiers, for each equal period of the UTC day."""

    def __init__(self, *periods: Tiers) -> None:
        self._periods = periods
        self._distinct = tuple({rates for tiers in periods for rates in tiers})

    def cost(self, completion: Completion) -> float | None:
        """The list price of a reply received now; None if its token counts are unknown."""
        usage = completion.usage
        if usage is None or usage.input is None or usage.output is None:
            return None
        for rates in self._periods[int(time.time() % _DAY * len(self._periods) / _DAY)]:
            if usage.input > rates.above:
                break
        read, written = usage.cache_read or 0, usage.cache_write or 0
        reasoning = min(usage.reasoning or 0, usage.output)
        return rates.per_request + (
            max(0, usage.input - read - written) * rates.input
            + read * rates.cache_read
            + written * rates.cache_write
            + (usage.output - reasoning) * rates.output
            + reasoning * rates.reasoning
        ) / _MILLION  # fmt: skip

    def ceiling(self, request: Request, max_tokens: int) -> float:
        """The most that one try can cost, at any hour and whatever the cache does."""
        tokens = input_bound(request)
        return max(_dearest(rates, tokens, max_tokens) for rates in self._distinct if tokens > rates.above)


def reply_cost(completion: Completion, price: Price | None) -> float | None:
    """What the provider says that it cost, or else its list price."""
    if completion.reported_cost is None and price:
        return price.cost(completion)
    return completion.reported_cost


def _dearest(rates: Rates, sent: int, written: int) -> float:
    reading = sent * max(rates.input, rates.cache_read, rates.cache_write)
    return rates.per_request + (reading + written * max(rates.output, rates.reasoning)) / _MILLION


def find_price(settings: Settings, provider_id: str | None, model_name: str) -> Price | None:
    """The user's own prices, else those that genai-prices lists, else None."""
    given_input, given_output = settings.input_price, settings.output_price
    if given_input is not None and given_output is not None:
        written = given_input * (_CACHE_WRITE_MARKUP if provider_id in _SELL_CACHE_WRITES else 1)
        rates = Rates(given_input, given_output, given_input, written, given_output)
        return Price((_adjusted(rates, settings, discounted=False),))
    if given_input is not None or given_output is not None:
        missing = "--input-price" if given_input is None else "--output-price"
        raise InputError(f"only half of a price is given: add {missing}, in dollars per million tokens")
    price = _listed_price(settings, provider_id, model_name) if provider_id else None
    if price is None and settings.cached_price is not None:
        raise InputError(
            f"--cached-price is given, but no other price is known for {model_name}: "
            "add --input-price and --output-price, in dollars per million tokens"
        )
    return price


def _adjusted(rates: Rates, settings: Settings, *, discounted: bool) -> Rates:
    """The rates with the user's cached price, and with the batch discount unless they already hold it."""
    share = _BATCH_SHARE if settings.batch else 1.0
    if not discounted:
        amounts = {name: amount * share for name, amount in structs.asdict(rates).items() if name != "above"}
        rates = structs.replace(rates, **amounts)
    if settings.cached_price is None:
        return rates
    return structs.replace(rates, cache_read=settings.cached_price * share)


def _listed_price(settings: Settings, provider_id: str, model_name: str) -> Price | None:
    # The rates are copied out once: genai-prices is slow to import, and too slow to ask for each reply.
    from genai_prices.data_snapshot import get_snapshot

    try:
        provider, model = get_snapshot().find_provider_model(model_name, None, provider_id, None)
    except LookupError:
        return None
    # A reseller that borrows the maker's list does not share the maker's special prices.
    context = _context(settings, model) if any(model is own for own in provider.models) else {}
    periods = []
    for moment in _coming_periods():
        listed = model.get_prices(moment, context)
        if listed.input_mtok is None or listed.output_mtok is None:
            return Price((Rates(0, 0, 0, 0, 0),)) if model_name.endswith(":free") else None
        discounted = "processing" in context
        periods.append(tuple(_adjusted(rates, settings, discounted=discounted) for rates in _tiers(listed)))
    return Price(*periods)


def _context(settings: Settings, model: "ModelInfo") -> dict[str, str]:
    batch = {"processing": "batch"}
    if settings.batch:
        return batch if any(variant.when == batch for variant in model.price_variants or ()) else {}
    return {key: str(settings.extra_body[key]) for key in _PRICED_OPTIONS if key in settings.extra_body}


def _coming_periods() -> list[datetime]:
    """The next moment in each period of the day, from midnight on."""
    now, length = time.time(), _DAY // _PERIODS
    begun = now - now % length
    return [datetime.fromtimestamp(begun + (i * length - begun) % _DAY, UTC) for i in range(_PERIODS)]


def _tiers(listed: "ModelPrice") -> list[Rates]:
    starts = {tier.start for rate in vars(listed).values() for tier in getattr(rate, "tiers", ())}
    return [_rates_above(listed, start) for start in sorted({-1, *starts}, reverse=True)]


def _rates_above(listed: "ModelPrice", above: int) -> Rates:
    def rate(key: str, default: float = 0.0) -> float:
        value = getattr(listed, key)
        if value is None:
            return default
        reached = [tier.price for tier in getattr(value, "tiers", ()) if tier.start <= above]
        return float(reached[-1] if reached else getattr(value, "base", value))

    plain, output = rate("input_mtok"), rate("output_mtok")
    return Rates(
        input=plain,
        output=output,
        cache_read=rate("cache_read_mtok", plain),
        cache_write=rate("cache_write_mtok", plain),
        reasoning=rate("output_reasoning_mtok", output),
        per_request=rate("requests_kcount") / 1000,
        above=above,
    )

"""What a response says about rate limits, and about when to come back."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from runner.core.records import AnnouncedLimit, AnnouncedLimits
from runner.providers.wire.decoding import amount_in

_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_DURATION_PART = re.compile(rf"({_NUMBER})(ms|[dhms])")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_DELAY_IN_BODY = re.compile(
    rf'(?:"retryDelay": ?"|(?:try again|retry) in )((?:{_NUMBER}(?:ms|[dhms]))+)', re.I
)
# A plain number larger than this is a point in time rather than a wait.
_EPOCH_SECONDS = 1e9
_REQUEST_HEADERS = ("x-ratelimit-{}-requests", "anthropic-ratelimit-requests-{}", "x-ratelimit-{}-req-minute")
_TOKEN_HEADERS = ("x-ratelimit-{}-tokens", "anthropic-ratelimit-tokens-{}", "x-ratelimit-{}-tokens-minute")
_INPUT_HEADERS = ("anthropic-ratelimit-input-tokens-{}",)
_OUTPUT_HEADERS = ("anthropic-ratelimit-output-tokens-{}",)
_FIREWORKS_HEADERS = ("x-ratelimit-{}-tokens-prompt", "x-ratelimit-{}-tokens-generated")
_FIREWORKS_LEAST_PROMPT_TOKENS = 3_600_000  # a minute, with which every account starts


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """Seconds to wait, if the server says. Header names are lower case."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if (milliseconds := amount_in(headers.get(name))) is not None:
            return milliseconds / 1000
    if (seconds := _seconds_until(headers.get("retry-after"), headers)) is not None:
        return seconds
    delays = _DELAY_IN_BODY.findall(body)
    return _seconds_until(delays[-1].lower(), headers) if delays else None


def announced_limits(headers: Mapping[str, str], *, daily_requests: bool = False) -> AnnouncedLimits | None:
    """The limits a minute in these headers. With `daily_requests`, those on requests count a day."""
    if not any("ratelimit" in name for name in headers):
        return None
    requests = None if daily_requests else _limit(headers, _REQUEST_HEADERS)
    sent, written = _limit(headers, _INPUT_HEADERS), _limit(headers, _OUTPUT_HEADERS)
    if not (sent or written):
        sent, written = _fireworks_limits(headers)
    # Anthropic's combined figure is only the sum of the two that it enforces.
    tokens = None if sent and written else _limit(headers, _TOKEN_HEADERS)
    return AnnouncedLimits(requests, tokens, sent, written) if requests or tokens or sent or written else None


def _fireworks_limits(headers: Mapping[str, str]) -> tuple[AnnouncedLimit | None, AnnouncedLimit | None]:
    """Fireworks' limits on input and output. Its pages give them both by the second and by the minute.

    A low figure is taken to be by the second, since too slow a pace is the worse mistake.
    """
    sent, written = (_limit(headers, (pattern,)) for pattern in _FIREWORKS_HEADERS)
    if sent and (sent.per_minute or 0) >= _FIREWORKS_LEAST_PROMPT_TOKENS:
        return sent, written
    sent, written = (
        AnnouncedLimit(60 * one.per_minute) if one and one.per_minute else None for one in (sent, written)
    )
    return sent, written


def _limit(headers: Mapping[str, str], patterns: tuple[str, ...]) -> AnnouncedLimit | None:
    for pattern in patterns:
        limit = amount_in(headers.get(pattern.format("limit"))) or None
        left = amount_in(headers.get(pattern.format("remaining")))
        if limit is not None or left is not None:
            return AnnouncedLimit(limit, left, _seconds_until(headers.get(pattern.format("reset")), headers))
    return None


def _seconds_until(text: str | None, headers: Mapping[str, str]) -> float | None:
    """The wait, from seconds, a duration such as 6m0s, a Unix time, an HTTP date or an RFC 3339 time."""
    if not text:
        return None
    moment = amount_in(text)
    if moment is None:
        if not _DURATION_PART.sub("", text).strip():
            return sum(float(size) * _UNIT_SECONDS[unit] for size, unit in _DURATION_PART.findall(text))
        moment = _timestamp(text)
    elif moment < _EPOCH_SECONDS:
        return moment
    elif moment > _EPOCH_SECONDS * 1000:
        moment /= 1000
    return None if moment is None else max(0.0, moment - _server_time(headers))


def _server_time(headers: Mapping[str, str]) -> float:
    # Date has whole seconds only, so our own clock is the better one unless the two disagree.
    ours, theirs = time.time(), _timestamp(headers.get("date", ""))
    return ours if theirs is None or abs(ours - theirs) < 2 else theirs


def _timestamp(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text) if text[:4].isdigit() else parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None

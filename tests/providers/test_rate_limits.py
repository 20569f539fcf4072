import pytest

from runner.core.records import AnnouncedLimit, AnnouncedLimits
from runner.providers.rate_limits import announced_limits, retry_after

SERVER_CLOCK = {"date": "Thu, 01 Jan 2015 00:00:00 GMT"}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("1m30.5s", 90.5),
        ("250ms", 0.25),
        ("Thu, 01 Jan 2015 00:00:20 GMT", 20),
        ("2015-01-01T00:00:20Z", 20),
        ("1420070420", 20),
        ("1420070420000", 20),
        ("Wed, 31 Dec 2014 00:00:00 GMT", 0),
        *((text, None) for text in ("", "soon", "-1", "nan", "inf", "9999-99-99")),
    ],
)
def test_retry_after_by_the_servers_clock(text, seconds):
    assert retry_after({"retry-after": text, **SERVER_CLOCK}) == seconds


def test_a_wait_in_the_body():
    assert retry_after({}, '{"retryDelay": "34s"}') == 34
    assert retry_after({}, "Please try again in 1.5s.") == 1.5


def openai_headers(limit):
    return {
        f"x-ratelimit-{field}-{unit}": value
        for unit in ("requests", "tokens")
        for field, value in (("limit", limit), ("remaining", limit), ("reset", "6m0s"))
    }


def test_openai_headers():
    assert announced_limits(openai_headers("500")) == AnnouncedLimits(*[AnnouncedLimit(500, 500, 360)] * 2)


def test_a_daily_request_limit_is_not_taken_for_a_minutes():
    limits = announced_limits(openai_headers("500"), daily_requests=True)
    assert (limits.requests, limits.tokens.per_minute) == (None, 500)


def test_azures_unknown_limits():
    assert announced_limits(openai_headers("-1")) is None


def test_anthropic_headers():
    headers = {
        "anthropic-ratelimit-requests-limit": "50",
        "anthropic-ratelimit-requests-remaining": "0",
        "anthropic-ratelimit-requests-reset": "2015-01-01T00:00:03Z",
        "anthropic-ratelimit-input-tokens-limit": "30000",
        "anthropic-ratelimit-output-tokens-limit": "8000",
        "anthropic-ratelimit-tokens-limit": "38000",
    }
    assert announced_limits(headers | SERVER_CLOCK) == AnnouncedLimits(
        AnnouncedLimit(50, 0, 3), None, AnnouncedLimit(30000), AnnouncedLimit(8000)
    )

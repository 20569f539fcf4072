"""The bodies here are model-written imitations of each provider's errors."""

import json

import pytest

from runner.core.errors import ProviderError
from runner.core.records import Usage
from runner.providers.faults import error_in_reply, error_response
from runner.providers.overflow import CapTooLarge

VLLM = "This model's maximum context length is 8192 tokens. However, you requested {} tokens ({} in the messages, {} in the completion)."  # noqa: E501
TGI = "Input validation error: `inputs` must have less than 1024 tokens. Given: 2000"
DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]


def judge(status, error, headers=None):
    error = {"message": error} if isinstance(error, str) else error
    body = error if isinstance(error, bytes) else json.dumps({"error": error}).encode()
    try:
        return error_response(status, headers or {}, body).finish
    except CapTooLarge:
        return "lower the cap"
    except ProviderError as raised:
        assert not raised.maybe_billed
        return raised.fault


@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (400, {"code": "context_length_exceeded", "param": "messages"}, "length"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "length"),
        (400, "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000", "lower the cap"),
        (400, "The input token count (2000000) exceeds the maximum number of tokens allowed", "length"),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens).", "length"),
        (400, VLLM.format(9000, 8000, 1000), "lower the cap"),
        (400, VLLM.format(9192, 8192, 1000), "length"),
        (400, VLLM.format(32868, 100, 32768), "lower the cap"),
        (500, "Context size has been exceeded.", "transient"),
        (400, {"code": "content_filter", "param": "prompt"}, "refusal"),
        (403, {"message": "Moderated", "metadata": {"flagged_input": "..."}}, "refusal"),
        (400, "Unsupported parameter: 'temperature' is not supported with this model.", "fatal"),
        (400, "max_tokens: 128000 > 64000, which is the maximum allowed", "lower the cap"),
        (400, "The supported API model names are a or b, but you passed c.", "fatal"),
        (500, "tools param requires --jinja flag", "fatal"),
        (429, "Your team has used all available credits.", "fatal"),
        (400, {"message": "Invalid value", "param": "service_tier"}, "fatal"),
        (400, "API key not valid. Please pass a valid API key.", "fatal"),
        (400, "x/y is not a valid model ID", "fatal"),
        (400, "Your credit balance is too low to access the API.", "fatal"),
        (400, "messages.1.content.0: Invalid `signature` in `thinking` block", "rejected"),
        (
            400,
            {"code": "tool_use_failed", "failed_generation": "the temperature exceeds the context"},
            "transient",
        ),
        (429, {"type": "insufficient_quota"}, "fatal"),
        (429, {"code": "project_spend_limit_exceeded"}, "fatal"),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "fatal"),
        (429, {"message": "You exceeded your current quota", "details": DAILY}, "fatal"),
        (429, "You exceeded your current quota, limit: 0, model: m", "fatal"),
        (429, "You exceeded your current quota, limit: 10, model: m", "throttled"),
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 100000.", "fatal"),
        (400, b"<html><title>400 Bad Request</title></html>", "fatal"),
        (503, b"<html>Back soon</html>", "transient"),
        (500, b"[" * 50_000, "transient"),
        (308, b"", "fatal"),
        (400, "Your request exceeded model token limit: 262144 (requested: 274613)", "lower the cap"),
        (400, "Your request exceeded model token limit: 8192", "lower the cap"),
        (400, {"code": "1301", "message": "Detected potentially unsafe or sensitive content"}, "refusal"),
        (429, {"code": "1113", "message": "Your account is in arrears, please recharge"}, "fatal"),
        (400, {"code": "1261", "message": "Prompt exceeds max length"}, "length"),
        (422, TGI, "length"),
        (429, "Tokens per day limit exceeded - too many tokens processed.", "fatal"),
        (429, "Tokens per minute limit exceeded - too many tokens processed.", "throttled"),
        (400, "max_output_tokens range is [2, 2048]", "lower the cap"),
        (400, "Requests with max_tokens > 4096 must have stream=true", "fatal"),
        (500, "prediction aborted, token repeat limit reached", "length"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_classification(status, error, expected):
    assert judge(status, error) == expected


def test_headers_overrule_the_status():
    assert judge(400, "no", {"x-should-retry": "true"}) == "transient"
    assert judge(500, "no", {"x-should-retry": "false"}) == "rejected"
    assert judge(402, "no", {"retry-after": "3"}) == "throttled"


def test_an_overflow_costs_nothing_and_says_why():
    reply = error_response(400, {}, b'{"error": "prompt is too long"}')
    assert (reply.usage, reply.detail) == (Usage(input=0, output=0), "prompt is too long")


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        ({"type": "overloaded_error"}, "transient"),
        ({"code": "rate_limit_exceeded"}, "throttled"),
        ({"code": "429"}, "throttled"),
        ({"code": 402}, "fatal"),
        ({"type": "invalid_request_error", "message": "Too many penguins"}, "rejected"),
        ({"type": "request_too_large"}, "rejected"),
        ("something broke", "transient"),
    ],
)
def test_errors_inside_a_200(error, fault):
    with pytest.raises(ProviderError) as caught:
        error_in_reply(error)
    assert (caught.value.fault, caught.value.maybe_billed) == (fault, True)


def test_an_outcome_inside_a_200_needs_no_status():
    assert error_in_reply(TGI).finish == "length"
    assert error_in_reply({"code": "1301", "message": "..."}).finish == "refusal"


@pytest.mark.parametrize(
    ("words", "context"),
    [
        (VLLM.format(9192, 8192, 1000), 8192),
        ("request (2009 tokens) exceeds the available context size (512 tokens), try increasing it", 512),
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens.", None),
        (TGI, None),
    ],
)
def test_a_refused_prompt_has_the_context_if_that_is_named(words, context):
    reply = error_response(400, {}, json.dumps({"error": words}).encode())
    assert (reply.finish, reply.context) == ("length", context)

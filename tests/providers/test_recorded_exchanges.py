"""Replays recorded traffic through HttpProvider. Skipped where the recordings are absent."""

import json

import httpx
import pytest

from runner.config.settings import Settings
from runner.core.errors import ProviderError
from runner.providers.endpoint import resolve_endpoint
from runner.providers.http import HttpProvider
from testkit.loopback.ours import question

pytestmark = pytest.mark.anyio

MODELS = {"anthropic": "claude-opus-4-6", "gemini": "gemini-2.5-flash", "openai": "gpt-5.2"}
ACTIONS = {"fatal": "stop", "rejected": "failed", "length": "truncated", "refusal": "refused"}


async def replayed(record):
    prefix = record["prefix"]
    settings = Settings(
        model=f"{prefix}/{MODELS.get(prefix, 'recorded')}",
        base_url="http://127.0.0.1:9/v1",
        stream=record["stream"],
    )
    body = httpx.ByteStream(record["response_body"].encode())
    response = httpx.Response(record["status"], headers=record["response_headers"], stream=body)
    endpoint = resolve_endpoint(settings, {}, need_key=False)
    provider = HttpProvider(endpoint, httpx.MockTransport(lambda _: response), settings)
    try:
        return (await provider.complete(question()))[0]
    except ProviderError as error:
        return error


def arguments(text):
    try:
        return json.loads(text or "{}")
    except ValueError:
        return text


def comparable(name, value):
    if name in ("text", "reasoning"):
        return "".join(value.split())  # APIs do not say what goes between two blocks
    return round(value, 9) if name == "cost" and value is not None else value


def misreading(expected, outcome):
    if "error" in expected:
        is_error = isinstance(outcome, ProviderError)
        action = ACTIONS.get(outcome.fault, "retry") if is_error else ACTIONS.get(outcome.finish, "reply")
        return None if action in expected["error"] else action
    if isinstance(outcome, ProviderError):
        return str(outcome)
    usage = outcome.usage
    read = {
        "text": outcome.text,
        "reasoning": outcome.reasoning,
        "finish": outcome.finish,
        "tool_calls": [[call.name, arguments(call.arguments)] for call in outcome.tool_calls],
        "input_tokens": usage and usage.input,
        "output_tokens": usage and usage.output,
        "reasoning_tokens": (usage and usage.reasoning) or 0,
        "cached_tokens": (usage and usage.cache_read) or 0,
        "cost": outcome.reported_cost,
        "has_entropy": outcome.entropy is not None,
    }
    if expected.get("input_tokens") == 0 and (outcome.text or outcome.tool_calls):
        expected = expected | dict.fromkeys(("input_tokens", "output_tokens"))  # the host did not count
    shared = read.keys() & expected.keys()
    return {
        name: read[name]
        for name in shared
        if comparable(name, read[name]) != comparable(name, expected[name])
    }


@pytest.mark.parametrize("name", ["exchanges.jsonl", "reported.jsonl"])
async def test_no_recorded_exchange_is_misread(shared_data, name):
    path = shared_data / "exchanges" / name
    if not path.exists():
        pytest.skip("the recorded exchanges are absent")
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    found = {record["id"]: misreading(record["expected"], await replayed(record)) for record in records}
    assert records
    assert {name: wrong for name, wrong in found.items() if wrong} == {}

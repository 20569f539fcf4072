"""Resolving settings. Nothing here opens a connection."""

import datetime
import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Request, UserText
from runner.providers.endpoint import resolve_endpoint
from runner.providers.presets import PRESETS

KEY = "sk-test-0123456789abcdef"
URL = "http://127.0.0.1:9/v1"
REQUEST = Request("p", 0, (UserText("6 × 7?"),))
ALL_KEYS = {name: f"{KEY}-{name}" for preset in PRESETS.values() for name in preset.key_envs}


def resolve(model, env=ALL_KEYS, **given):
    return resolve_endpoint(Settings(model=model, **{"base_url": URL, **given}), env)


def body(model, **given):
    return resolve(model, **given).preview(REQUEST)["body"]


@pytest.mark.parametrize("prefix", PRESETS)
def test_each_prefix_sends_only_its_own_key_and_never_shows_it(prefix):
    endpoint = resolve(f"{prefix}/some/model")
    sent = [value.removeprefix("Bearer ") for value in endpoint.headers.values() if KEY in value]
    assert sent == [ALL_KEYS[PRESETS[prefix].key_envs[0]]]
    assert endpoint.model_name == "some/model"
    assert KEY not in repr(endpoint) + json.dumps(endpoint.preview(REQUEST))


@pytest.mark.parametrize("prefix", PRESETS)
@pytest.mark.parametrize("max_cost", [None, 1.0])
def test_resolving_the_resolved_settings_changes_nothing(prefix, max_cost):
    settings = Settings(model=f"{prefix}/m", base_url="http://127.0.0.1:9/", max_cost=max_cost)
    first = resolve_endpoint(settings, ALL_KEYS)
    again = resolve_endpoint(
        replace(settings, base_url=first.base_url, max_tokens=first.max_tokens), ALL_KEYS
    )
    assert (again.preview(REQUEST), again.quota_id) == (first.preview(REQUEST), first.quota_id)


def test_price_providers_are_known_to_genai_prices():
    from genai_prices.data import providers

    named = {preset.price_provider for preset in PRESETS.values()} - {None}
    assert named <= {provider.id for provider in providers}


def test_compatible_borrows_no_vendors_key():
    assert "authorization" not in resolve("compatible/m", {"OPENAI_API_KEY": KEY}).headers


@pytest.mark.parametrize(
    ("model", "given", "cap"),
    [
        ("compatible/m", {}, None),
        ("vllm/m", {"max_cost": 1.0}, 128_000),
        ("vllm/m", {"max_cost": 1.0, "max_tokens": 50}, 50),
        ("openai/gpt-4o-mini", {}, 16384),
        ("openai/gpt-5.6-sol", {}, 100_000),
        ("anthropic/claude-opus-4-1", {}, 32000),
        ("anthropic/claude-opus-4-8", {}, 64000),
        ("gemini/gemini-2.0-flash", {}, 8192),
    ],
)
def test_the_cap_that_is_reported_is_the_one_sent(model, given, cap):
    assert resolve(model, **given).max_tokens == cap
    assert f": {cap}" in json.dumps(body(model, **given)) if cap else "max_tokens" not in body(model)


@pytest.mark.parametrize(
    ("model", "base_url", "expected"),
    [
        ("compatible/m", "http://h/v1/chat/completions/", "http://h/v1/chat/completions"),
        ("vllm/m", " http://[::1]:8000 ", "http://[::1]:8000/v1/chat/completions"),
        ("azure/d", "https://h?api-version=1", "https://h/openai/v1/chat/completions?api-version=1"),
        ("anthropic/m", "http://h/gateway", "http://h/gateway/v1/messages"),
        ("anthropic/m", "http://h/v1", "http://h/v1/messages"),
        (
            "gemini/models/a#b",
            "http://h/v1?x=1",
            "http://h/v1/models/a%23b:streamGenerateContent?alt=sse&x=1",
        ),
    ],
)
def test_addresses_as_people_write_them(model, base_url, expected):
    assert resolve(model, base_url=base_url).preview(REQUEST)["url"] == expected


def test_the_vendors_own_variable_gives_the_address():
    assert resolve("openai/m", ALL_KEYS | {"OPENAI_BASE_URL": URL}, base_url=None).base_url == URL


def test_a_quota_is_an_address_and_a_key():
    same = {resolve(f"vllm/{name}").quota_id for name in "ab"}
    others = {
        resolve("vllm/a", {"VLLM_API_KEY": "other"}).quota_id,
        resolve("vllm/a", base_url="http://h").quota_id,
    }
    assert (len(same), len(same | others)) == (1, 3)


@pytest.mark.parametrize(
    ("model", "given", "words"),
    [
        ("antropic/m", {}, "Did you mean anthropic/m"),
        ("google/m", {}, "Did you mean gemini/m"),
        ("gpt-6", {}, "has no prefix"),
        ("openai/", {}, "needs a name"),
        ("compatible/m", {"base_url": None}, "--base-url"),
        ("compatible/m", {"base_url": "localhost:8000"}, "http or https"),
        ("compatible/m", {"base_url": "http://h:port/"}, "http or https"),
        ("compatible/m", {"base_url": "http://a..b/"}, "http or https"),
        ("compatible/m", {"base_url": f"http://me:{KEY}@h/"}, "credential"),
        ("compatible/m", {"base_url": f"http://h/?api_key={KEY}"}, "credential"),
        ("compatible/m", {"headers": {"Authorization": f"Bearer {KEY}"}}, "${NAME}"),
        ("compatible/m", {"headers": {"X-Gateway": KEY}}, "${NAME}"),
        ("compatible/m", {"headers": {"X-Team": "${TEAM}"}}, "${TEAM}, which is not set"),
        ("compatible/m", {"headers": {"X-Team": "a\r\nb: c"}}, "one line"),
        ("compatible/m", {"headers": {"Content-Length": "1"}}, "cannot set"),
        ("compatible/m", {"api_key_env": KEY}, "not the key itself"),
        ("compatible/m", {"api_key_env": "MY_KEY"}, "set MY_KEY"),
        ("compatible/m", {"env": {"AIMO_API_KEY": f"{KEY}\u200b"}}, "copy it again"),
        ("gemini/m", {"env": {"GOOGLE_API_KEY": " "}}, "GOOGLE_API_KEY or GEMINI_API_KEY"),
        ("compatible/m", {"thinking": 4096}, "thinking budget"),
        ("compatible/m", {"thinking": "-1"}, "thinking takes"),
        ("compatible/m", {"extra_body": {"n": 4}}, "use samples"),
        ("compatible/m", {"extra_body": {"max_tokens": 4}}, "use max_tokens"),
        ("compatible/m", {"temperature": 1.0, "extra_body": {"temperature": 0}}, "only one of the two"),
        ("compatible/m", {"extra_body": {"on": datetime.date.min}}, "plain JSON"),
        ("gemini/m", {"extra_body": {"generationConfig": {"maxOutputTokens": 4}}}, "use max_tokens"),
        ("gemini/gemini-2.5-pro", {"thinking": "xhigh"}, "its levels are"),
        ("groq/m", {"select": "confidence"}, "log-probabilities"),
        ("anthropic/m", {"select": "confidence"}, "log-probabilities"),
        ("openai/gpt-6", {"select": "confidence", "thinking": "high"}, "log-probabilities"),
        ("openai/gpt-6", {"thinking": 4096}, "no budget"),
        ("anthropic/claude-opus-5-6", {"thinking": 4096}, "thinking budget"),
        ("anthropic/claude-haiku-4-5", {"thinking": "high", "max_tokens": 2000}, "less than max_tokens"),
    ],
)
def test_refusals_name_the_remedy_and_not_the_key(model, given, words):
    with pytest.raises(InputError) as caught:
        resolve(model, **given)
    assert words in str(caught.value)
    assert KEY not in str(caught.value)


def test_a_plan_needs_no_key():
    settings = Settings(model="openai/m", base_url=URL, headers={"X-Auth": "${GATEWAY}"})
    headers = resolve_endpoint(settings, {}, need_key=False).preview(REQUEST)["headers"]
    assert (headers["authorization"], headers["x-auth"]) == ("Bearer [hidden]", "${GATEWAY}")


def test_a_header_variable_is_a_secret_and_can_replace_the_key():
    endpoint = resolve("openai/m", {"TOKEN": f"{KEY}\n"}, headers={"Authorization": "Token ${TOKEN}"})
    assert endpoint.headers["authorization"] == f"Token {KEY}"
    assert endpoint.scrubber.text(f"bad {KEY}.") == "bad [hidden]."


@pytest.mark.parametrize(
    ("model", "given", "expected"),
    [
        ("vllm/m", {"thinking": "4096"}, {"thinking_token_budget": 4096}),
        ("openrouter/m", {"thinking": "High"}, {"reasoning": {"effort": "high"}}),
        ("openrouter/m", {"thinking": 2000}, {"reasoning": {"max_tokens": 2000}}),
        ("openrouter/anthropic/m", {}, {"cache_control": {"type": "ephemeral"}}),
        ("together/m", {"select": "confidence"}, {"logprobs": 5}),
        ("ollama/m", {"max_tokens": 9}, {"max_tokens": 9}),
        ("compatible/gpt-6", {"max_tokens": 9}, {"max_completion_tokens": 9}),
        (
            "openai/gpt-6",
            {"thinking": "low", "extra_body": {"reasoning": {"summary": None, "mode": "x"}}},
            {"reasoning": {"effort": "low", "mode": "x"}},
        ),
    ],
)
def test_dialects(model, given, expected):
    assert body(model, **given).items() >= expected.items()


def test_a_null_in_extra_body_removes_a_field():
    assert "stream_options" in body("compatible/m")
    assert "stream_options" not in body("compatible/m", extra_body={"stream_options": None})


def test_claude_sampling_uses_the_api_version_that_takes_it():
    versions = [
        resolve("anthropic/claude-haiku-4-5", **given).headers["anthropic-version"]
        for given in ({}, {"temperature": 0.5})
    ]
    assert versions == ["2026-10-21", "2023-06-01"]


def test_resolving_loads_no_http_library():
    code = "import sys, runner.providers.endpoint; sys.exit(bool({'httpx', 'aiohttp'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

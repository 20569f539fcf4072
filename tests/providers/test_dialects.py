"""What each host must be sent, and how its replies differ. The bodies are model-written."""

import json
import math

import pytest

from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError
from runner.core.records import ToolResult, ToolResults, Usage
from runner.providers.endpoint import chosen_cap, resolve_endpoint
from runner.providers.presets import PRESETS
from testkit.loopback import Fault, Loopback, Reply
from testkit.loopback.ours import PYTHON, ask, connect, question

pytestmark = pytest.mark.anyio


def endpoint(model, env=None, **given):
    return resolve_endpoint(Settings(model=model, **given), env or {}, need_key=bool(env))


def sent(model, request=None, **given):
    return endpoint(model, **given).preview(request or question())["body"]


def read(usage=None, **choice):
    body = {"choices": [{"message": {"content": "7"}, "finish_reason": "stop"} | choice], "usage": usage}
    return endpoint("vllm/m").wire.parse(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("model", "variable", "url"),
    [
        ("fireworks/m", "FIREWORKS_API_KEY", "api.fireworks.ai/inference/v1/chat/completions"),
        ("cerebras/m", "CEREBRAS_API_KEY", "api.cerebras.ai/v1/chat/completions"),
        ("mistral/m", "MISTRAL_API_KEY", "api.mistral.ai/v1/chat/completions"),
        ("deepinfra/m", "DEEPINFRA_API_KEY", "api.deepinfra.com/v1/openai/chat/completions"),
        ("nebius/m", "NEBIUS_API_KEY", "api.tokenfactory.nebius.com/v1/chat/completions"),
        ("huggingface/m", "HF_TOKEN", "router.huggingface.co/v1/chat/completions"),
        ("moonshot/m", "MOONSHOT_API_KEY", "api.moonshot.ai/v1/chat/completions"),
        ("zai/m", "ZHIPU_API_KEY", "api.z.ai/api/paas/v4/chat/completions"),
        ("bedrock/m", "AWS_BEARER_TOKEN_BEDROCK", "bedrock-mantle.eu-west-1.api.aws/v1/chat/completions"),
        ("zai/m", "ZAI_API_KEY", "api.z.ai/api/paas/v4/chat/completions"),
        ("bedrock/openai.gpt-oss-120b", "AWS_BEARER_TOKEN_BEDROCK", "api.aws/v1/chat/completions"),
        ("bedrock/google.gemma-3-27b-it", "AWS_BEARER_TOKEN_BEDROCK", "api.aws/v1/chat/completions"),
        ("bedrock/google.gemma-4-31b", "AWS_BEARER_TOKEN_BEDROCK", "api.aws/openai/v1/chat/completions"),
        ("bedrock/xai.grok-4.3", "AWS_BEARER_TOKEN_BEDROCK", "api.aws/openai/v1/chat/completions"),
        ("bedrock/openai.gpt-5.4", "AWS_BEARER_TOKEN_BEDROCK", "api.aws/openai/v1/responses"),
        (
            "bedrock/anthropic.claude-opus-5",
            "AWS_BEARER_TOKEN_BEDROCK",
            "eu-west-1.api.aws/anthropic/v1/messages",
        ),
    ],
)
def test_each_host_has_its_address_and_key(model, variable, url):
    found = endpoint(model, {variable: "key-123456", "AWS_REGION": "eu-west-1"})
    assert found.preview(question())["url"].endswith(url)
    assert found.headers["authorization"] == "Bearer key-123456"


def test_a_region_cannot_send_the_key_elsewhere():
    with pytest.raises(InputError, match="AWS_REGION"):
        endpoint("bedrock/m", {"AWS_REGION": "example.invalid/"})


@pytest.mark.parametrize("prefix", ["vllm", "sglang", "llamacpp"])
def test_thinking_reaches_the_chat_template(prefix):
    high, off = (sent(f"{prefix}/m", thinking=level) for level in ("high", "none"))
    assert high["reasoning_effort"] == "high"
    assert high["chat_template_kwargs"] == {
        "enable_thinking": True,
        "thinking": True,
        "reasoning_effort": "high",
    }
    assert off["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False}


def test_the_users_own_template_arguments_win():
    body = sent("vllm/m", thinking="low", extra_body={"chat_template_kwargs": {"thinking": False}})
    assert body["chat_template_kwargs"]["thinking"] is False


@pytest.mark.parametrize(
    ("prefix", "switch"),
    [
        *((prefix, {"thinking": {"type": "disabled"}}) for prefix in ("deepseek", "zai", "moonshot")),
        ("together", {"reasoning": {"enabled": False}}),
    ],
)
def test_thinking_is_switched_off_in_the_hosts_own_way(prefix, switch):
    assert sent(f"{prefix}/m", thinking="none") == sent(f"{prefix}/m") | switch


def test_together_lowers_the_cap_itself_and_has_three_efforts():
    assert sent("together/m")["context_length_exceeded_behavior"] == "truncate"
    with pytest.raises(InputError, match="none, low, medium, high"):
        sent("together/m", thinking="xhigh")


def test_mistral_gets_only_fields_that_it_knows():
    body = sent("mistral/m", question(seed=3))
    assert (body["random_seed"], body.keys() & {"seed", "stream_options"}) == (3, set())


def test_together_takes_the_effort_max_for_a_model_that_has_it():
    assert sent("together/zai-org/GLM-5.3", thinking="max")["reasoning_effort"] == "max"


@pytest.mark.parametrize(
    ("location", "host"),
    [("us", "aiplatform.us.rep"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")],
)
def test_each_vertex_location_has_its_address(location, host):
    env = {"VERTEX_API_KEY": "key-123456", "GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": location}
    assert endpoint("vertex/m", env).base_url.startswith(f"https://{host}.googleapis.com/v1/projects/p/")


def test_openrouter_must_honour_the_settings_and_can_be_pinned():
    body = sent("openrouter/m", extra_body={"provider": {"only": ["groq"]}})
    assert body["provider"] == {"require_parameters": True, "only": ["groq"]}
    lax = {"provider": {"require_parameters": False}}
    assert sent("openrouter/m", extra_body=lax)["provider"] == lax["provider"]


@pytest.mark.parametrize(
    ("cap", "names"),
    [
        (128_000, "google/gemma-4-31b-it google.gemma-4-31b moonshotai/Kimi-K2.5 kimi-k3 glm-4.6 GLM-5.4"),
        (128_000, "grok-4.3 x-ai/grok-4.3 xai.grok-4.3 deepseek-chat qwen/qwen3.6-27b never-heard-of-it"),
        (128_000, "nvidia/Llama-3.3-Nemotron-Super-49B someone/Qwen3-gpt-4o-distill"),
        (100_000, "gpt-5.6 openai/gpt-5.6 openai.gpt-5.6 o3"),
        (65_536, "gpt-oss-120b openai.gpt-oss-120b-1:0 gemini-3-pro gemini-2.0-flash-thinking-exp"),
        (64_000, "claude-opus-5 us.anthropic.claude-opus-5 anthropic/claude-opus-4.8"),
        (16_384, "gpt-4o ft:gpt-4o-mini:team gpt-5-chat-latest"),
        (8192, "google/gemma-3-27b-it meta-llama/Llama-4-Scout grok-2-1212"),
    ],
)
def test_a_default_cap_follows_the_model_and_not_the_host(cap, names):
    hosts = [prefix for prefix, preset in PRESETS.items() if not preset.self_hosted]
    for name in names.split():
        assert {chosen_cap(Settings(model=f"{host}/{name}")) for host in hosts} == {cap}, name


@pytest.mark.parametrize("prefix", ["compatible", "vllm", "sglang", "llamacpp", "ollama"])
def test_your_own_server_has_no_default_cap(prefix):
    assert chosen_cap(Settings(model=f"{prefix}/gpt-oss-120b")) is None


async def test_an_unverified_organisation_goes_without_summaries():
    def script(call):
        refusal = "Your organization must be verified to generate reasoning summaries."
        return Fault(400, message=refusal) if "summary" in call.body["reasoning"] else "7"

    with Loopback(script) as server:
        async with connect(server, "responses", thinking="high") as complete:
            assert [(await complete(question())).text for _ in range(2)] == ["7", "7"]
    assert [call.thinking for call in server.calls] == ["high"] * 3


@pytest.mark.parametrize(("prefix", "streamed"), [("llamacpp", []), ("compatible", [True])])
async def test_llama_cpp_is_not_asked_to_stream_log_probabilities_with_tools(prefix, streamed):
    def script(call):
        refused = call.stream and call.tools
        return Fault(400, message="logprobs is not supported with tools + stream") if refused else "7"

    with Loopback(script) as server:
        async with connect(server, "chat", model=f"{prefix}/m", select="confidence") as complete:
            for tools in ((PYTHON,), (PYTHON,), ()):
                await complete(question(tools=tools))
    assert [call.stream for call in server.calls] == [*streamed, False, False, True]


async def test_both_of_llama_cpps_ports_are_named():
    with Loopback() as server:
        pass
    with pytest.raises(ProviderError, match="9931 or 8080"):
        await ask(server, "chat", model="llamacpp/m")


@pytest.mark.parametrize(("wire", "prefix"), [("chat", "vllm"), ("responses", "openai")])
async def test_gpt_oss_knows_the_python_tool_by_another_name(wire, prefix):
    with Loopback(lambda call: Reply(tool_calls=[(call.tools[0], {"code": "1"})])) as server:
        async with connect(server, wire, model=f"{prefix}/openai/gpt-oss-120b") as complete:
            reply = await complete(question(tools=(PYTHON,)))
            await complete(
                question(reply, ToolResults((ToolResult(reply.tool_calls[0], "1"),)), tools=(PYTHON,))
            )
    assert reply.tool_calls[0].name == "python"
    assert json.dumps(server.calls[1].body).count('"name": "run_python"') == 2


def test_perplexitys_message_and_cost_are_read():
    reply = read({"cost": {"total_cost": 0.5}}, delta={"content": ""})
    assert (reply.text, reply.reported_cost) == ("7", 0.5)


def test_thinking_that_shows_only_in_the_total_is_output():
    assert read({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 45}).usage == Usage(10, 35, 30)


def test_mistrals_reasoning_is_kept_and_echoed():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]},
        {"type": "text", "text": "7"},
    ]
    reply = read(message={"content": parts, "tool_calls": [{"id": "c", "function": {"name": "python"}}]})
    assert (reply.reasoning, reply.text, reply.native["content"]) == ("Hm", "7", parts)


def test_xai_reports_a_cost_through_responses():
    usage = {"output_tokens": 1, "cost_in_usd_ticks": 10**9}
    body = json.dumps({"status": "completed", "usage": usage}).encode()
    assert endpoint("openai/grok").wire.parse(body).reported_cost == 0.1


@pytest.mark.parametrize("odd", [-0.1, "x", [1], {"content": 3}, {"content": [{"top_logprobs": {"a": 1}}]}])
def test_an_odd_shape_of_log_probabilities_never_discards_a_reply(odd):
    assert read(logprobs=odd).text == "7"


@pytest.mark.parametrize("alternatives", [0, 1, 5])
def test_a_wild_reply_weighs_less_than_a_sure_one_however_few_alternatives_come(alternatives):
    def entropy(chosen):
        top = [{"logprob": value} for value in (chosen, -9, -9, -9, -9)[:alternatives]]
        return read(logprobs={"content": [{"logprob": chosen, "top_logprobs": top}]}).entropy

    assert entropy(-9) == 9
    assert 0 < entropy(-0.3) < math.log(2)

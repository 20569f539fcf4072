"""What each model prefix stands for. A new host of a known format is one more entry here."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

TpmCounts = Literal["total", "input", "cap"]


class Preset(Struct, frozen=True, kw_only=True):
    format: Literal["chat", "responses", "messages", "gemini"] = "chat"
    base_url: str | None = None
    base_url_env: str | None = None
    base_path: str = ""  # added to an address that has no path
    key_envs: tuple[str, ...] = ()  # the first that is set is used
    key_required: bool = True
    key_header: str = "Authorization"
    price_provider: str | None = None  # as genai-prices names it
    tpm_counts: TpmCounts = "total"
    self_hosted: bool = False  # its context stands in for a default cap, and its requests share one queue
    by_model: "tuple[tuple[str, Preset], ...]" = ()  # for models that the host serves in another way
    unreachable_hint: str = ""

    # The rest describes dialects of Chat Completions.
    cap_field: str = "max_tokens"
    effort_field: str = "reasoning_effort"
    budget_field: str | None = None
    efforts: tuple[str, ...] = ()  # the only levels that take effect; empty where the host refuses others
    # How thinking is turned on and off, where the effort alone does not do it.
    thinking_switch: Literal["template", "type", "enabled"] | None = None
    seed_field: str = "seed"
    fixed_fields: Mapping[str, Any] = {}
    asks_for_usage: bool = True
    streams_logprobs_with_tools: bool = True
    logprobs: Literal["flag", "count", "none"] = "flag"
    echoes_empty_reasoning: bool = False
    cache_opt_in: tuple[str, ...] = ()  # how the names start of models that cache only when asked
    daily_request_headers: bool = False
    ends_loops: bool = False  # with no finish reason

    def for_model(self, model: str) -> "Preset":
        return next((other for pattern, other in self.by_model if re.search(pattern, model, re.I)), self)


_BEDROCK_HOST = "https://bedrock-mantle.{region}.api.aws"
_BEDROCK = Preset(
    base_url=f"{_BEDROCK_HOST}/v1",
    base_path="/v1",
    key_envs=("AWS_BEARER_TOKEN_BEDROCK",),
    price_provider="aws",
    cap_field="max_completion_tokens",
)
_BEDROCK_OPENAI = replace(_BEDROCK, base_url=f"{_BEDROCK_HOST}/openai/v1", base_path="/openai/v1")


def _open_model_host(base_url: str, key_env: str, price_provider: str | None, **dialect: Any) -> Preset:
    return Preset(base_url=base_url, key_envs=(key_env,), price_provider=price_provider, **dialect)


_TOGETHER = _open_model_host(
    "https://api.together.ai/v1",
    "TOGETHER_API_KEY",
    "together",
    efforts=("low", "medium", "high"),
    thinking_switch="enabled",
    fixed_fields={"context_length_exceeded_behavior": "truncate"},  # lowers the cap, not the prompt
    logprobs="count",
)


PRESETS: Mapping[str, Preset] = {
    "compatible": Preset(
        base_url_env="AIMO_BASE_URL", key_envs=("AIMO_API_KEY",), key_required=False, self_hosted=True
    ),
    "openai": Preset(
        format="responses",
        base_url="https://api.openai.com/v1",
        base_url_env="OPENAI_BASE_URL",
        key_envs=("OPENAI_API_KEY",),
        price_provider="openai",
        tpm_counts="cap",
    ),
    "anthropic": Preset(
        format="messages",
        base_url="https://api.anthropic.com/v1",
        base_url_env="ANTHROPIC_BASE_URL",
        base_path="/v1",
        key_envs=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        price_provider="anthropic",
    ),
    "gemini": Preset(
        format="gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta",
        base_url_env="GOOGLE_GEMINI_BASE_URL",
        base_path="/v1beta",
        key_envs=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        key_header="x-goog-api-key",
        price_provider="google",
        tpm_counts="input",
    ),
    "vertex": Preset(
        format="gemini",
        base_url="https://aiplatform.googleapis.com/v1/publishers/google",
        base_path="/v1/publishers/google",
        key_envs=("VERTEX_API_KEY", "GOOGLE_API_KEY"),
        key_header="x-goog-api-key",
        price_provider="google",
        tpm_counts="input",
    ),
    "bedrock": replace(
        _BEDROCK,
        by_model=(
            ("claude", replace(_BEDROCK, format="messages", base_url=f"{_BEDROCK_HOST}/anthropic/v1")),
            (r"gpt-([5-9]|\d\d)", replace(_BEDROCK_OPENAI, format="responses")),
            (r"gemma-[4-9]|grok", _BEDROCK_OPENAI),
        ),
    ),
    "azure": Preset(
        base_url_env="AZURE_OPENAI_ENDPOINT",
        base_path="/openai/v1",
        key_envs=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        price_provider="azure",
        tpm_counts="cap",
        cap_field="max_completion_tokens",
    ),
    "openrouter": Preset(
        base_url="https://openrouter.ai/api/v1",
        key_envs=("OPENROUTER_API_KEY",),
        price_provider="openrouter",
        effort_field="reasoning.effort",
        budget_field="reasoning.max_tokens",
        fixed_fields={"provider": {"require_parameters": True}},  # or an upstream ignores what it lacks
        cache_opt_in=("anthropic/",),
    ),
    "deepseek": Preset(
        base_url="https://api.deepseek.com",
        key_envs=("DEEPSEEK_API_KEY",),
        price_provider="deepseek",
        thinking_switch="type",
        echoes_empty_reasoning=True,
    ),
    "together": replace(
        _TOGETHER,
        by_model=((r"glm-(5\.[3-9]|[6-9])", replace(_TOGETHER, efforts=(*_TOGETHER.efforts, "max"))),),
    ),
    "fireworks": _open_model_host("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", "fireworks"),
    "cerebras": _open_model_host(
        "https://api.cerebras.ai/v1",
        "CEREBRAS_API_KEY",
        "cerebras",
        tpm_counts="cap",
        cap_field="max_completion_tokens",
    ),
    "mistral": _open_model_host(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        "mistral",
        seed_field="random_seed",
        asks_for_usage=False,
    ),
    "deepinfra": _open_model_host("https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY", None),
    "nebius": _open_model_host("https://api.tokenfactory.nebius.com/v1", "NEBIUS_API_KEY", None),
    "huggingface": _open_model_host("https://router.huggingface.co/v1", "HF_TOKEN", None),
    "moonshot": _open_model_host(
        "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", "moonshotai", thinking_switch="type"
    ),
    "zai": Preset(
        base_url="https://api.z.ai/api/paas/v4",
        key_envs=("ZAI_API_KEY", "ZHIPU_API_KEY"),
        price_provider="zai",
        thinking_switch="type",
    ),
    "groq": Preset(
        base_url="https://api.groq.com/openai/v1",
        key_envs=("GROQ_API_KEY",),
        price_provider="groq",
        cap_field="max_completion_tokens",
        logprobs="none",
        daily_request_headers=True,
    ),
    "xai": Preset(
        base_url="https://api.x.ai/v1",
        key_envs=("XAI_API_KEY",),
        price_provider="x-ai",
        cap_field="max_completion_tokens",
    ),
    "vllm": Preset(
        base_url="http://localhost:8000/v1",
        base_path="/v1",
        key_envs=("VLLM_API_KEY",),
        key_required=False,
        self_hosted=True,
        budget_field="thinking_token_budget",
        thinking_switch="template",
    ),
    "sglang": Preset(
        base_url="http://localhost:30000/v1",
        base_path="/v1",
        key_envs=("SGLANG_API_KEY",),
        key_required=False,
        self_hosted=True,
        thinking_switch="template",
    ),
    "llamacpp": Preset(
        base_url="http://localhost:9931/v1",
        base_path="/v1",
        key_envs=("LLAMA_API_KEY",),
        key_required=False,
        self_hosted=True,
        budget_field="thinking_budget_tokens",
        thinking_switch="template",
        streams_logprobs_with_tools=False,
        unreachable_hint="llama-server listens on port 9931 or 8080, depending on its version",
    ),
    "ollama": Preset(
        base_url="http://localhost:11434/v1",
        base_path="/v1",
        key_envs=("OLLAMA_API_KEY",),
        ends_loops=True,
        key_required=False,
        self_hosted=True,
    ),
}

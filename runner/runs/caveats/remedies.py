"""What to set on a server, in its own flags where the model's prefix says which server it is."""

from collections.abc import Mapping

_SERVERS = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp", "ollama": "Ollama"}
_TOOL_FLAGS = {
    "vllm": "--enable-auto-tool-choice --tool-call-parser NAME",
    "sglang": "--tool-call-parser NAME",
    "llamacpp": "--jinja",
}
_REASONING_FLAGS = {
    "vllm": "--reasoning-parser",
    "sglang": "--reasoning-parser",
    "llamacpp": "--reasoning-format",
}
_CONTEXT_FLAGS = {
    "vllm": "--max-model-len",
    "sglang": "--context-length",
    "llamacpp": "--ctx-size",
    "ollama": "OLLAMA_CONTEXT_LENGTH",
}
_PINS = {
    "openrouter": """give --extra-body '{"provider": {"only": ["NAME"]}}'""",
    "huggingface": "end the model's name with :NAME",
}
EFFORT = "Use the host's own prefix, put its field for thinking in --extra-body, or drop --thinking"


def tool_parser(model: str | None) -> str:
    if (model or "").startswith("ollama/"):
        return "Use a model whose template has tools, or --tool-mode fenced"
    flags = _flags(_TOOL_FLAGS, model)
    return f"Give the server this model's tool parser ({flags}), or use --tool-mode fenced"


def reasoning_parser(model: str | None) -> str:
    return f"Give the server this model's reasoning parser, or none ({_flags(_REASONING_FLAGS, model)})"


def larger_context(model: str | None) -> str:
    return f"Give the server a larger context ({_flags(_CONTEXT_FLAGS, model)})"


def pin_upstream(model: str | None) -> str:
    how = _PINS.get((model or "").partition("/")[0], "use the router's own setting, in --extra-body")
    return f"To pin one, {how}"


def _flags(table: Mapping[str, str], model: str | None) -> str:
    prefix = (model or "").partition("/")[0]
    return table.get(prefix) or "; ".join(f"{_SERVERS[name]}: {flags}" for name, flags in table.items())

"""What to set on a server, in its own flags where the model's prefix says which server it is."""

from collections.abc import Mapping

_SERVERS = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp", "ollama": "Ollama"}
_ANY_SERVER = ("compatible", "openai")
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
    if _prefix(model) == "ollama":
        return "Use a model whose template has tools, or --tool-mode fenced"
    if not _has_flags(model):
        return "Use another model or host, or --tool-mode fenced"
    flags = _flags(_TOOL_FLAGS, model)
    return f"Give the server this model's tool parser ({flags}), or use --tool-mode fenced"


def reasoning_parser(model: str | None) -> str:
    if not _has_flags(model) or _prefix(model) == "ollama":
        return "Use another host, or another build of the model"
    return f"Give the server this model's reasoning parser, or none ({_flags(_REASONING_FLAGS, model)})"


def larger_context(model: str | None) -> str:
    if not _has_flags(model):
        return "Use a model or a host with a larger context"
    return f"Give the server a larger context ({_flags(_CONTEXT_FLAGS, model)})"


def longer_replies(model: str | None) -> str:
    return f"{larger_context(model)}, or change hosts" if _has_flags(model) else "Change hosts"


def against_cuts(model: str | None, *, in_company: bool) -> str:
    """Only llama.cpp breaks off a reply for want of context, and one that was alone shared it with none."""
    limits = "Look for a time limit in the host, a proxy, --timeout or --idle-timeout"
    if _prefix(model) not in ("llamacpp", *_ANY_SERVER):
        return limits
    return f"{limits}, or " + ("a shared context (llama.cpp: --parallel)" if in_company else "a full context")


def pin_upstream(model: str | None) -> str:
    how = _PINS.get(_prefix(model), "use the router's own setting, in --extra-body")
    return f"To pin one, {how}"


def _prefix(model: str | None) -> str:
    return (model or "").partition("/")[0]


def _has_flags(model: str | None) -> bool:
    """Whether the server may be the user's own, and not a service."""
    return _prefix(model) in (*_SERVERS, *_ANY_SERVER)


def _flags(table: Mapping[str, str], model: str | None) -> str:
    return table.get(_prefix(model)) or "; ".join(
        f"{_SERVERS[name]}: {flags}" for name, flags in table.items()
    )

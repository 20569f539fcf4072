"""Size and start llama.cpp's HTTP server in this process."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import xllamacpp

from runner.core.errors import InputError
from runner.core.textfiles import read_text
from runner.providers.local.cores import measure_threads
from runner.providers.local.protocol import TEMPLATE_FILE, Serve, no_template

_DEFAULT_REPLY_TOKENS = 16384
_PROMPT_TOKENS = 8192  # the problem, worked examples and earlier tool turns
_HEADER_BYTES = 32 << 20
_PROMPT_CACHE_MIB = 1024
_WARNINGS_ONLY = 2

# Tool calls, in the Hermes style, for a ChatML model whose own template has none.
_TOOL_TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>system\nYou may call these functions:\n<tools>\n' }}
{%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}{{ '</tools><|im_end|>\n' }}{% endif %}
{%- for m in messages %}
{%- if m.role == 'tool' %}{{ '<|im_start|>user\n<tool_response>\n' + m.content + '\n</tool_response>' }}
{%- else %}{{ '<|im_start|>' + m.role + '\n' + (m.content or '') }}{% endif %}
{%- for call in m.tool_calls or [] %}{{ '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}{% endfor %}{{ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""


def start_server(command: Serve, key: str, progress: Callable[[str], None]) -> Any:
    """The server, once the model answers. It serves for as long as it is referenced."""
    path = Path(command.path)
    own, trained = _template_and_context(path)
    given = None if own else _template_beside(path, progress)
    context = request_context(command.max_tokens, trained)
    progress(f"Loading {path.name}: {command.concurrency} at a time, each with {context:,} tokens of context")
    if command.max_tokens is not None and command.max_tokens >= context:
        progress(f"This model's context ends before max_tokens ({command.max_tokens:,}) does")

    params = _parameters(command, context)
    params.api_keys = [key]
    if given:
        params.chat_template = given
    if command.needs_tools and (template := _with_tool_calls(given or own)):
        progress(f"The chat template of {path.name} has no tool calls, so Hermes-style ones are added")
        params.chat_template = template
    server = xllamacpp.Server(params)
    if command.needs_tools and not _offers_tools(server.listening_address, key):
        raise InputError(
            f"The chat template of {path.name} has no tool calls, so the model would never see the tools. "
            "Use --tool-mode fenced, or another model."
        )
    return server


def _template_beside(path: Path, progress: Callable[[str], None]) -> str:
    file = path.with_name(TEMPLATE_FILE)
    if not (file.is_file() and (template := read_text(str(file), "chat template")).strip()):
        raise no_template(path.name, "beside the file")
    progress(f"{path.name} has no chat template, so {file} is used")
    return template


def _parameters(command: Serve, context: int) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = command.path
    params.model_alias = {Path(command.path).stem}  # or replies carry the whole path into run folders
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.n_parallel = command.concurrency
    params.n_ctx = context * command.concurrency
    params.kv_unified = False  # so one long reply cannot cut another short
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.use_jinja = True  # the model's own chat template, which tool calls need
    params.ui = params.endpoint_slots = False
    params.cors_origins = "localhost"
    params.verbosity = _WARNINGS_ONLY
    if (threads := measure_threads()) is not None:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    return params


def _offers_tools(address: str, key: str) -> bool:
    headers = {"authorization": f"Bearer {key}"}
    properties = httpx.get(f"{address}/props", headers=headers, trust_env=False, timeout=None).json()
    return bool(properties["chat_template_caps"]["supports_tools"])


def request_context(max_tokens: int | None, trained: int | None) -> int:
    """One request's context. Its memory is taken at once, so a model's full length is often too much."""
    wanted = (max_tokens or _DEFAULT_REPLY_TOKENS) + _PROMPT_TOKENS
    return min(wanted, trained or wanted)


def _template_and_context(path: Path) -> tuple[str, int | None]:
    """A GGUF file's chat template, which is empty if it has none, and the context that it was trained for."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header.startswith(b"GGUF"):
        raise InputError(f"{path} is not a GGUF file. Name a .gguf file, a model's folder or a hub repo.")
    # gguf's reader would spend seconds on the vocabulary, so look for just these two fields.
    context = re.search(rb"\.context_length\x04\0\0\0(.{4})", header, re.DOTALL)
    size = re.search(rb"tokenizer\.chat_template\x08\0\0\0(.{8})", header, re.DOTALL)
    template = header[size.end() : size.end() + int.from_bytes(size[1], "little")] if size else b""
    return template.decode(errors="replace"), int.from_bytes(context[1], "little") if context else None


def _with_tool_calls(own: str) -> str | None:
    """A template in place of the model's own, or None if it needs none or ours would not suit it."""
    if "<|im_start|>" not in own or "tools" in own:
        return None
    # Requests without tools, as from other cells of a sweep, keep the model's own wording.
    return f"{{%- if tools %}}{_TOOL_TEMPLATE}{{%- else %}}{own}{{%- endif %}}"

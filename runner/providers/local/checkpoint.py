"""Read a Transformers checkpoint's description, and refuse whatever would not convert faithfully."""

import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from runner.core.errors import InputError

_WEIGHT_INDEX = "model.safetensors.index.json"
DESCRIPTION_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    _WEIGHT_INDEX,
)
_ARCHITECTURES = {"LlamaForCausalLM": "llama", "Qwen2ForCausalLM": "qwen2", "Qwen3ForCausalLM": "qwen3"}

# llama.cpp has its rules for splitting text built in, by name. These are their steps in tokenizer.json.
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_MARKS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_SPLITTERS = {
    ("gpt-2 words",): "gpt-2",
    ("single digits", "gpt-2 words"): "smollm",
    (_WORDS + r"\p{N}{1,3}" + _MARKS, "bytes"): "llama-bpe",
    (_WORDS + r"\p{N}" + _MARKS, "bytes"): "qwen2",
}


class Config(Struct, frozen=True):
    """The fields of config.json that shape the network, with the defaults that Transformers gives them."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    rms_norm_eps: float = 1e-6
    hidden_act: str = "silu"
    rope_theta: float = 10000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None  # Transformers 5 merges the two fields above into this
    use_sliding_window: bool = False
    quantization_config: dict[str, Any] | None = None

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def key_value_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def rope(self) -> dict[str, Any]:
        given = self.rope_parameters or self.rope_scaling or {}
        return {"rope_theta": self.rope_theta, "rope_type": given.get("type", "default")} | given


class ModelFolder(Struct, frozen=True):
    name: str
    folder: Path
    architecture: str  # llama.cpp's name for it
    config: Config
    tokenizer: dict[str, Any]
    splitter: str


def unconvertible(name: str, reason: str) -> InputError:
    return InputError(
        f"local/{name} cannot be converted: {reason}. Name a GGUF build of it instead: "
        "local/OWNER/REPO-GGUF, or local/FILE.gguf made with llama.cpp's convert_hf_to_gguf.py."
    )


def read_checkpoint(folder: Path, name: str) -> ModelFolder:
    fields = _read_json(folder / "config.json", name)
    declared = str((fields.get("architectures") or ["not stated"])[0])
    if declared not in _ARCHITECTURES:
        raise unconvertible(name, f"its architecture is {declared}, not one of {', '.join(_ARCHITECTURES)}")
    try:
        config = msgspec.convert(fields, Config)
    except msgspec.ValidationError as error:
        raise unconvertible(name, f"config.json: {error}") from None
    if feature := _unsupported_feature(config):
        raise unconvertible(name, f"it uses {feature}")
    tokenizer = _read_json(folder / "tokenizer.json", name)
    splitter = _splitter(tokenizer)
    if splitter is None:
        raise unconvertible(name, "its tokenizer is not that of GPT-2, SmolLM, Llama 3 or Qwen")
    return ModelFolder(name, folder, _ARCHITECTURES[declared], config, tokenizer, splitter)


def weight_files(checkpoint: ModelFolder) -> list[str]:
    index = checkpoint.folder / _WEIGHT_INDEX
    if not index.exists():
        return ["model.safetensors"]
    return sorted(set(_read_json(index, checkpoint.name).get("weight_map", {}).values()))


def _read_json(path: Path, name: str) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise unconvertible(name, f"its {path.name} cannot be read ({error})") from None
    if not isinstance(fields, dict):
        raise unconvertible(name, f"its {path.name} is not a JSON object")
    return fields


def _unsupported_feature(config: Config) -> str | None:
    if config.quantization_config:
        return "quantised weights"
    if config.rope["rope_type"] not in ("default", "llama3"):
        return f"{config.rope['rope_type']} position scaling"
    if config.use_sliding_window:
        return "sliding-window attention"
    if config.hidden_act != "silu":
        return f"the {config.hidden_act} activation"
    return None


def _splitter(tokenizer: dict[str, Any]) -> str | None:
    if tokenizer.get("model", {}).get("type") != "BPE":
        return None
    # NFC, which Qwen asks for and llama.cpp skips, leaves ordinary text as it is.
    if (tokenizer.get("normalizer") or {}).get("type", "NFC") != "NFC":
        return None
    rule = tokenizer.get("pre_tokenizer") or {}
    return _SPLITTERS.get(tuple(map(_describe_step, rule.get("pretokenizers", [rule]))))


def _describe_step(step: dict[str, Any]) -> str:
    match step:
        case {"type": "Digits", "individual_digits": True}:
            return "single digits"
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "gpt-2 words" if step.get("use_regex", True) else "bytes"
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": str(pattern)}}:
            return pattern
    return "unknown"

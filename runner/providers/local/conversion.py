"""Conversion of a checkpoint to a cached 16-bit GGUF file, one tensor at a time and without PyTorch."""

import fcntl
import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from huggingface_hub.constants import HF_ASSETS_CACHE
from numpy.typing import NDArray

from runner.core.errors import InputError, StorageError
from runner.core.files import replacing
from runner.providers.local.checkpoint import (
    DESCRIPTION_FILES,
    Config,
    ModelFolder,
    read_checkpoint,
    unconvertible,
    weight_files,
)
from runner.providers.local.protocol import TEMPLATE_FILE, ModelFiles, no_template

# Part of the cache key: raise it whenever the same checkpoint would be written differently.
CONVERSION_VERSION = 1

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def convert_once(source: ModelFiles, progress: Callable[[str], None]) -> Path:
    if "config.json" not in source.files or not any(file.endswith(".safetensors") for file in source.files):
        raise unconvertible(source.name, "it has no GGUF file, nor safetensors weights with a config.json")
    inputs = [source.fetch(file) for file in DESCRIPTION_FILES if file in source.files]
    # The small files settle whether the large ones are worth downloading.
    checkpoint = read_checkpoint(inputs[0].parent, source.name)
    if not _special_vocabulary(checkpoint, load_merges=False).chat_template:
        raise no_template(f"local/{source.name}", "in its folder, downloading that first if it is a repo")
    weights = [source.fetch(file) for file in weight_files(checkpoint)]

    folder = Path(HF_ASSETS_CACHE, "aimo-runner", _fingerprint(inputs + weights))
    target = folder / f"{Path(source.name).expanduser().resolve().name}-F16.gguf"
    if target.exists():
        return target
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run may be converting the same model
        if not target.exists():
            progress(f"Converting {source.name} to GGUF, once")
            try:
                with replacing(target) as draft:
                    write_gguf(checkpoint, weights, Path(draft.name))
            except StorageError as error:
                raise InputError(f"{error}. Free some space, or set HF_HOME.") from None
    return target


def _fingerprint(files: list[Path]) -> str:
    identity = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((CONVERSION_VERSION, identity)).encode()).hexdigest()[:16]


def write_gguf(checkpoint: ModelFolder, weights: list[Path], target: Path) -> None:
    tensors = _list_tensors(checkpoint, weights)
    writer = gguf.GGUFWriter(target, checkpoint.architecture)
    _add_network(writer, checkpoint.config)
    _add_vocabulary(writer, checkpoint)
    for name, tensor in tensors.items():
        dtype = _written_type(tensor)
        writer.add_tensor_info(name, tensor.shape, dtype, math.prod(tensor.shape) * dtype.itemsize)
    stretch = _rope_stretch(checkpoint.config)
    if stretch is not None:
        writer.add_tensor_info("rope_freqs.weight", stretch.shape, stretch.dtype, stretch.nbytes)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            writer.write_tensor_data(_convert_tensor(checkpoint, name, tensor))
        if stretch is not None:
            writer.write_tensor_data(stretch)
    finally:
        writer.close()


def _list_tensors(checkpoint: ModelFolder, weights: list[Path]) -> dict[str, LocalTensor]:
    """The stored tensors, under llama.cpp's names for them."""
    architecture = gguf.MODEL_ARCH[checkpoint.architecture.upper()]
    names = gguf.get_tensor_name_map(architecture, checkpoint.config.num_hidden_layers)
    tensors = {}
    for file in weights:
        for stored_name, tensor in _read_safetensors(file, checkpoint.name).items():
            if stored_name.endswith(".rotary_emb.inv_freq"):  # a cache that llama.cpp computes itself
                continue
            name = names.get_name(stored_name, try_suffixes=(".weight", ".bias"))
            if name is None or tensor.dtype not in _STORED_AS:
                raise unconvertible(checkpoint.name, f"it has a tensor {stored_name} of type {tensor.dtype}")
            tensors[name] = tensor
    return dict(sorted(tensors.items()))


def _read_safetensors(file: Path, model: str) -> dict[str, LocalTensor]:
    damaged = unconvertible(model, f"{file.name} is damaged or not fully downloaded")
    try:
        tensors: dict[str, LocalTensor] = SafetensorsLocal(file).tensors
    except (ValueError, KeyError):
        raise damaged from None
    ends = (tensor.data_range.offset + tensor.data_range.size for tensor in tensors.values())
    if max(ends, default=0) > file.stat().st_size:
        raise damaged
    return tensors


def _written_type(tensor: LocalTensor) -> np.dtype[Any]:
    """Half precision, but for norms and biases, which llama.cpp needs in full."""
    return np.dtype(np.float32 if len(tensor.shape) == 1 else np.float16)


def _convert_tensor(checkpoint: ModelFolder, name: str, tensor: LocalTensor) -> NDArray[Any]:
    values: NDArray[Any] = tensor.mmap_bytes().view(_STORED_AS[tensor.dtype]).reshape(tensor.shape)
    if tensor.dtype == "BF16":  # the upper half of a float32, and unknown to numpy
        values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
    if checkpoint.architecture == "llama" and (".attn_q." in name or ".attn_k." in name):
        # Transformers rotates a head's two halves against each other; llama.cpp rotates neighbours.
        halves = values.reshape(-1, 2, checkpoint.config.head_size // 2, *tensor.shape[1:])
        values = halves.swapaxes(1, 2).reshape(tensor.shape)
    try:
        with np.errstate(over="raise"):
            return values.astype(_written_type(tensor))
    except FloatingPointError:
        raise unconvertible(checkpoint.name, f"{name} has values too large for 16 bits") from None


def _add_network(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.key_value_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(float(config.rope["rope_theta"]))


def _rope_stretch(config: Config) -> NDArray[np.float32] | None:
    """What Llama 3 divides each rotation by: `factor` if it is slow, 1 if fast, and a blend between."""
    rope = config.rope
    if rope["rope_type"] != "llama3":
        return None
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, config.head_size, 2) / config.head_size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), dtype=np.float32)


def _add_vocabulary(writer: gguf.GGUFWriter, checkpoint: ModelFolder) -> None:
    size = checkpoint.config.vocab_size
    # Models often have more rows than the tokenizer has tokens.
    entries = {index: (f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)}
    for text, index in checkpoint.tokenizer["model"]["vocab"].items():
        entries[index] = (text, gguf.TokenType.NORMAL)
    for token in checkpoint.tokenizer.get("added_tokens", ()):
        # Markers such as <think> and <tool_call> are not special, and must stay visible in replies.
        kind = gguf.TokenType.CONTROL if token.get("special") else gguf.TokenType.USER_DEFINED
        entries[token["id"]] = (token["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(checkpoint.splitter)
    writer.add_token_list([entries[index][0] for index in range(size)])
    writer.add_token_types([entries[index][1] for index in range(size)])

    _special_vocabulary(checkpoint, load_merges=True).add_to_gguf(writer, quiet=True)


def _special_vocabulary(checkpoint: ModelFolder, *, load_merges: bool) -> gguf.SpecialVocab:
    special = gguf.SpecialVocab(checkpoint.folder, load_merges, n_vocab=checkpoint.config.vocab_size)
    template = checkpoint.folder / TEMPLATE_FILE
    if template.exists():  # as in Transformers, it wins over the one in tokenizer_config.json
        special.chat_template = template.read_text("utf-8-sig")
    return special

"""A random two-layer checkpoint that llama.cpp can serve, and the same network in numpy."""

import json

import numpy as np
from gguf.vocab import bytes_to_unicode

WIDTH, HEADS, KEY_HEADS, HEAD_SIZE, LAYERS, VOCABULARY = 64, 4, 2, 32, 2, 272
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_checkpoint(folder, architecture="LlamaForCausalLM", **config):
    """Returns the weights as they were stored."""
    folder.mkdir(parents=True, exist_ok=True)
    defaults = {
        "architectures": [architecture],
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": 96,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "head_dim": HEAD_SIZE,
        "max_position_embeddings": 512,
        "rope_theta": 500.0,
    }
    if architecture == "Qwen2ForCausalLM":  # its heads always divide the width
        defaults["head_dim"] = WIDTH // HEADS
    (folder / "config.json").write_text(json.dumps(defaults | config))
    _write_tokenizer(folder)
    weights = _random_weights(architecture, defaults["head_dim"])
    write_safetensors(folder / "model.safetensors", weights)
    return weights


def _write_tokenizer(folder):
    vocabulary = {text: byte for byte, text in bytes_to_unicode().items()} | {"th": 256, "the": 257}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": 258 + index, "content": text, "special": text.startswith("<|"), **flags}
        for index, text in enumerate(("<|im_start|>", "<|im_end|>", "<think>"))
    ]
    tokenizer = {
        "added_tokens": added,
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [["t", "h"], ["th", "e"]]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _random_weights(architecture, head_size):
    layer = {
        "input_layernorm.weight": (WIDTH,),
        "post_attention_layernorm.weight": (WIDTH,),
        "self_attn.o_proj.weight": (WIDTH, HEADS * head_size),
        "mlp.gate_proj.weight": (96, WIDTH),
        "mlp.up_proj.weight": (96, WIDTH),
        "mlp.down_proj.weight": (WIDTH, 96),
    }
    for part, heads in (("q", HEADS), ("k", KEY_HEADS), ("v", KEY_HEADS)):
        layer[f"self_attn.{part}_proj.weight"] = (heads * head_size, WIDTH)
        if architecture == "Qwen2ForCausalLM":
            layer[f"self_attn.{part}_proj.bias"] = (heads * head_size,)
        if architecture == "Qwen3ForCausalLM" and part != "v":
            layer[f"self_attn.{part}_norm.weight"] = (head_size,)
    shapes = {f"model.layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    shapes |= dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (VOCABULARY, WIDTH))
    shapes["model.norm.weight"] = (WIDTH,)
    random = np.random.default_rng(0)
    drawn = {name: random.normal(float("norm" in name), 0.15, shape) for name, shape in shapes.items()}
    return {
        name: (values.astype("<f4").view("<u4") & 0xFFFF0000).view("<f4") for name, values in drawn.items()
    }


def write_safetensors(path, weights):
    header, data = {}, b""
    for name, values in weights.items():
        stored = (values.view("<u4") >> 16).astype("<u2").tobytes()
        offsets = [len(data), len(data) + len(stored)]
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
        data += stored
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)


def next_token_logprobs(weights, tokens, slowdown=1.0):
    """The network as Transformers lays it out. `slowdown` divides the rotation frequencies."""
    state = weights["model.embed_tokens.weight"][tokens].astype(float)
    for index in range(LAYERS):
        prefix = f"model.layers.{index}."
        layer = {name.removeprefix(prefix): values for name, values in weights.items()}
        state += _attention(layer, _normalise(state, layer["input_layernorm.weight"]), slowdown)
        normal = _normalise(state, layer["post_attention_layernorm.weight"])
        gate, up = (normal @ layer[f"mlp.{part}_proj.weight"].T for part in ("gate", "up"))
        state += (gate / (1 + np.exp(-gate)) * up) @ layer["mlp.down_proj.weight"].T
    logits = _normalise(state[-1], weights["model.norm.weight"]) @ weights["lm_head.weight"].T
    return logits - np.logaddexp.reduce(logits)


def _normalise(values, scale):
    return values / np.sqrt((values**2).mean(-1, keepdims=True) + 1e-6) * scale


def _attention(layer, state, slowdown):
    length, size = len(state), len(layer["self_attn.q_proj.weight"]) // HEADS
    angles = np.outer(np.arange(length), 500.0 ** (-np.arange(0, size, 2) / size) / slowdown)

    def project(part):
        flat = state @ layer[f"self_attn.{part}_proj.weight"].T + layer.get(f"self_attn.{part}_proj.bias", 0)
        heads = flat.reshape(length, -1, size).swapaxes(0, 1)
        if (scale := layer.get(f"self_attn.{part}_norm.weight")) is not None:
            heads = _normalise(heads, scale)
        return heads.repeat(HEADS // len(heads), axis=0)

    def rotate(heads):
        turned = (heads[..., : size // 2] + 1j * heads[..., size // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)

    shares = np.tril(np.exp(rotate(project("q")) @ rotate(project("k")).swapaxes(1, 2) / size**0.5))
    mixed = shares / shares.sum(-1, keepdims=True) @ project("v")
    return mixed.swapaxes(0, 1).reshape(length, -1) @ layer["self_attn.o_proj.weight"].T

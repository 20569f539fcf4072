import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from runner.core.errors import InputError
from runner.providers.local import serve_local
from runner.providers.local.model_file import locate_gguf
from testkit.tiny_model import next_token_logprobs, write_checkpoint, write_safetensors

pytestmark = pytest.mark.usefixtures("one_thread")

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# What Transformers divides that scaling's 16 frequencies by.
LLAMA3_SLOWDOWN = np.array([1, 1, 1, 1.3161, 2.1664, 3.8553, *[8] * 10])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("runner.providers.local.conversion.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


def convert(folder, notes=None):
    return locate_gguf(str(folder), ([] if notes is None else notes).append)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("architecture", "config", "slowdown"),
    [
        ("LlamaForCausalLM", {"rope_scaling": LLAMA3_ROPE}, LLAMA3_SLOWDOWN),
        ("Qwen2ForCausalLM", {}, 1),
        ("Qwen3ForCausalLM", {"rope_theta": 1.0, "rope_parameters": {"rope_theta": 500.0}}, 1),
    ],
)
async def test_the_served_model_is_the_checkpoint(folder, architecture, config, slowdown):
    weights = write_checkpoint(folder, architecture, **config)
    tokens = [258, 257, *b" sum of 2 and 3, once again and in a few more words, is", 260]
    text = "<|im_start|>the sum of 2 and 3, once again and in a few more words, is<think>"
    async with serve_local(str(convert(folder)), concurrency=1, max_tokens=8, notify=[].append) as local:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{local.port}",
            headers={"x-api-key": local.key},
            trust_env=False,
            timeout=60,
        ) as server:
            split = server.post("/tokenize", json={"content": text, "add_special": True}).json()
            ask = {"prompt": tokens, "n_predict": 1, "n_probs": 20, "grammar": 'root ::= "a"'}
            reply = server.post("/completion", json=ask).json()
    assert split["tokens"] == tokens
    expected = next_token_logprobs(weights, tokens, slowdown)
    served = {entry["id"]: entry["logprob"] for entry in reply["completion_probabilities"][0]["top_logprobs"]}
    assert expected.argmax() in served
    assert list(served.values()) == pytest.approx(list(expected[list(served)]), abs=0.03)


def test_shards_convert_to_the_same_bytes(folder):
    weights = write_checkpoint(folder)
    whole = convert(folder).read_bytes()
    (folder / "model.safetensors").unlink()
    shard_of = {
        name: "a.safetensors" if name.startswith("model.layers") else "b.safetensors" for name in weights
    }
    for shard in set(shard_of.values()):
        write_safetensors(
            folder / shard, {name: weights[name] for name in weights if shard_of[name] == shard}
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert convert(folder).read_bytes() == whole


def test_runs_that_start_together_convert_once(folder):
    write_checkpoint(folder)
    notes = []
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: convert(folder, notes), range(4)))
    assert len(paths) == len(notes) == 1


def test_a_changed_checkpoint_is_converted_again(folder):
    write_checkpoint(folder)
    before = convert(folder)
    (folder / "chat_template.jinja").write_text("a new template")
    assert b"a new template" in convert(folder).read_bytes()
    assert b"a new template" not in before.read_bytes()


def test_a_failed_conversion_leaves_no_model(folder, cache):
    weights = write_checkpoint(folder)
    weights["lm_head.weight"][0, 0] = 1e6
    write_safetensors(folder / "model.safetensors", weights)
    with pytest.raises(InputError, match="too large for 16 bits"):
        convert(folder)
    assert [file.name for file in cache.rglob("*") if file.is_file()] == ["lock"]


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "architecture is GPT2LMHeadModel"),
        ({"quantization_config": {"bits": 4}}, "quantised weights"),
        ({"rope_scaling": {"type": "yarn"}}, "yarn position scaling"),
        ({"use_sliding_window": True}, "sliding-window"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_what_would_convert_wrongly_is_refused(folder, config, reason):
    write_checkpoint(folder, **config)
    with pytest.raises(InputError, match=f"{reason}.*Name a GGUF build"):
        convert(folder)


@pytest.mark.parametrize(
    ("file", "damage", "reason"),
    [
        ("model.safetensors", lambda data: data[:-10], "not fully downloaded"),
        ("model.safetensors", lambda _: b"version https://git-lfs", "not fully downloaded"),
        ("model.safetensors", lambda data: data.replace(b"lm_head", b"new_one"), "tensor new_one"),
        ("tokenizer.json", lambda data: data.replace(b"ByteLevel", b"Metaspace"), "its tokenizer is not"),
        ("config.json", lambda data: data[:-1], "config.json cannot be read"),
    ],
)
def test_a_damaged_or_strange_file_is_named(folder, file, damage, reason):
    write_checkpoint(folder)
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(InputError, match=reason):
        convert(folder)

"""A sweep's hosts of one model get one output cap."""

import json

import pytest

from runner.planning.sweep_plan import plan_sweep
from testkit.commands import aimo_here, write_problems


@pytest.fixture
def config(server, tmp_path, here, monkeypatch):
    monkeypatch.setenv("KEY", "test-key-0123456789")
    write_problems(tmp_path / "set.jsonl", [42])

    def write(*models, **caps):
        lines = ['dataset = "set.jsonl"', "verify = false", 'run_dir = "sweep"']
        for model in models:
            cell = {"model": model, "base_url": server.base_url(), "api_key_env": "KEY"}
            cell |= {"max_tokens": caps[prefix]} if (prefix := model.split("/")[0]) in caps else {}
            lines += ["[[models]]", *(f"{name} = {json.dumps(value)}" for name, value in cell.items())]
        (tmp_path / "sweep.toml").write_text("\n".join(lines))
        return tmp_path / "sweep.toml"

    return write


def caps(path):
    plans = plan_sweep(path, {}).plans
    assert all(plan.source.endpoint.max_tokens == plan.lock.settings.max_tokens for plan in plans)
    return [(plan.lock.settings.max_tokens, "max_tokens" in plan.lock.asked) for plan in plans]


def test_your_own_server_takes_its_peers_cap_as_a_chosen_one(config):
    path = config("groq/openai/gpt-oss-120b", "ollama/gpt-oss:120b", "vllm/qwen3", "sglang/Qwen/Qwen3")
    assert caps(path) == [(65_536, False), (65_536, False), (None, False), (None, False)]


def test_a_cap_that_was_given_is_that_cells_alone(config):
    assert caps(config("groq/m", "nebius/m", "vllm/m", groq=99)) == [(99, True), *[(128_000, False)] * 2]


def test_a_continued_cell_keeps_its_cap_and_a_newcomer_takes_it(config, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("runner.providers.default_caps.GENEROUS_CAP", 32_768)
        aimo_here("sweep", config("groq/m", "vllm/m", "vllm/other"), cwd=tmp_path)
    found = caps(config("groq/m", "vllm/m", "vllm/other", "nebius/m", "nebius/other"))
    assert [cap for cap, _ in found] == [32_768, 32_768, None, 32_768, 128_000]

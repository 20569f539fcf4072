import pytest

from runner.core.model_names import model_family


@pytest.mark.parametrize(
    "names",
    [
        "gpt-4o openai/gpt-4o GPT-4o-2024-08-06 gpt-4o-latest",
        "claude-opus-4-1 claude-opus-4-1-20250805 anthropic/claude-opus-4.1 claude-opus-4-1@20250805",
        "claude-opus-4-1 us.anthropic.claude-opus-4-1-20250805-v1:0",
        "Qwen/Qwen3-8B qwen3:8b /models/Qwen3-8B-Q4_K_M.gguf qwen/qwen3-8b:free Qwen3-8B-FP8",
        "meta-llama/Llama-3.3-70B-Instruct llama-3.3-70b-versatile accounts/f/models/llama-v3p3-70b-instruct",
        "gpt-oss-120b openai.gpt-oss-120b-1:0 gpt-oss:120b",
        "smol smol.gguf",
        "models/gemini-2.0-flash gemini-2.0-flash-001",
    ],
)
def test_spellings_of_one_name(names):
    assert len(set(map(model_family, names.split()))) == 1


def test_names_of_other_models():
    names = "gpt-4o gpt-4o-mini gpt-4 gpt-4.1 qwen3:8b qwen3:32b gpt-oss-20b gpt-oss-120b a.gguf b.gguf"
    assert len(set(map(model_family, names.split()))) == len(names.split())

"""Probes and runs against llama.cpp, Ollama and the LiteLLM proxy. Run with `scripts/test -m model`."""

import json
import secrets

import pytest

from testkit import real_servers
from testkit.commands import ROOT, aimo, read_json

pytestmark = pytest.mark.model

RELIED_ON = ("--samples", 2, "--max-tokens", 48, "--tools", "python", "--select", "confidence")
SMALL_RUN = ("--dataset", "builtin", "--limit", 2, "--max-tokens", 24, "--no-verify", "--run-dir", "run")
BASICS = dict.fromkeys(("reply", "usage", "max_tokens", "sampling", "logprobs"), "ok")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    flags = ("--ctx-size", 8192, "--parallel", 4, "--jinja")
    with real_servers.llama_server(tmp_path_factory.mktemp("llama"), *flags) as url:
        yield "--model", "llamacpp/smol", "--base-url", url


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with real_servers.ollama(tmp_path_factory.mktemp("ollama"), context=512) as url:
        yield "--model", "ollama/smol", "--base-url", url


@pytest.fixture(scope="module")
def litellm(llama, tmp_path_factory):
    folder, key = tmp_path_factory.mktemp("litellm"), f"sk-{secrets.token_hex(32)}"
    with real_servers.litellm(folder, llama[-1], key) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROXY_KEY", key)
        yield "--model", "compatible/smol", "--base-url", url, "--api-key-env", "PROXY_KEY"


def probed(*flags, cwd, expect):
    checks = json.loads(aimo("probe", *flags, "--json", cwd=cwd, expect=expect).stdout)["checks"]
    print(*checks, sep="\n")
    return {check["name"]: check["status"] for check in checks}


def evaluated(*flags, cwd):
    print(aimo("eval", *flags, cwd=cwd).stdout)
    results = read_json(cwd / "run" / "results.json")
    assert results["complete"]
    return results


@pytest.mark.parametrize("name", ["llama", "litellm"])
def test_the_probe_passes_but_the_model_is_too_weak_to_call_a_tool(name, request, tmp_path):
    found = probed(*request.getfixturevalue(name), *RELIED_ON, cwd=tmp_path, expect=0)
    assert found == BASICS | {"tools": "unknown"}


def test_ollama_refuses_tools_for_a_template_without_them(ollama, tmp_path):
    assert probed(*ollama, *RELIED_ON, cwd=tmp_path, expect=1) == BASICS | {"tools": "fails"}


@pytest.mark.parametrize("name", ["llama", "ollama", "litellm"])
def test_a_sound_server_gets_no_caveat(name, request, tmp_path):
    flags = request.getfixturevalue(name)
    assert evaluated(*flags, *SMALL_RUN, "--samples", 2, cwd=tmp_path)["caveats"] == []


def test_the_winners_recipe_runs_to_the_end_on_llama_cpp(llama, tmp_path):
    results = evaluated(ROOT / "configs" / "winners.toml", *llama, *SMALL_RUN, cwd=tmp_path)
    assert results["select"] == "confidence"
    assert sum(results["outcomes"].values()) == 16


def unscored(*flags, cwd):
    """The one caveat of a run that gives no score."""
    print(aimo("eval", *SMALL_RUN, *flags, cwd=cwd, expect=3).stdout)
    results = read_json(cwd / "run" / "results.json")
    assert (results["metrics"]["avg"], results["avg_bounds"]) == (None, [0, 1])
    (caveat,) = results["caveats"]
    return caveat


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        (("--max-tokens", 4096, "--extra-body", '{"ignore_eos": true}', "--limit", 1), "hidden_token_cap"),
        (("--prompt", "{problem}" + " Take care." * 400), "context_too_small"),
    ],
    ids=["the reply", "the prompt"],
)
def test_llama_cpp_with_too_small_a_context_gives_no_score(flags, kind, tmp_path):
    with real_servers.llama_server(tmp_path, "--ctx-size", 256, "--parallel", 1) as url:
        caveat = unscored("--model", "llamacpp/smol", "--base-url", url, *flags, cwd=tmp_path)
    assert (caveat["kind"], "--ctx-size" in caveat["message"]) == (kind, True)


@pytest.mark.parametrize(
    ("prefix", "too_long"),
    [
        ("ollama", ("--few-shot", 3, "--verify")),
        ("compatible", ("--prompt", "{problem}" + " Take care." * 400)),
    ],
    ids=["turns dropped", "one turn shortened"],
)
def test_ollama_with_too_small_a_context_gives_no_score(prefix, too_long, ollama, tmp_path):
    caveat = unscored(*ollama, "--model", f"{prefix}/smol", *too_long, cwd=tmp_path)
    assert (caveat["kind"], caveat["count"]) == ("context_dropped", 2)
    assert "OLLAMA_CONTEXT_LENGTH" in caveat["message"]

"""`aimo probe` against a loopback host with one fault planted at a time."""

import json
from dataclasses import replace

import pytest

from runner.actions.probe import host
from runner.cli.parser import parse
from runner.core.errors import InputError
from testkit.commands import aimo_here, model_flags
from testkit.library import MODELS
from testkit.loopback import Fault, Loopback, Reply

NAMES = ["reply", "usage", "max_tokens", "sampling", "thinking", "logprobs", "tools"]
MOST = ("--samples", 8, "--max-tokens", 30_000, "--thinking", "high", "--tools", "python")
EVERYTHING = (*MOST, "--select", "confidence", "--max-attempts", 1)
PRICES = ("--input-price", 3, "--output-price", 15)
LOGPROBS = [[-0.1, -3.0]]


def sound(call):
    if call.tools and not call.tool_results:
        return Reply(tool_calls=[("python", {"code": "7 * 123456789"})])
    if "Write out" in call.prompt:
        return Reply("1, 2, 3", finish="length", output_tokens=call.max_tokens)
    reasoning = "Hm. " * {"high": 900, "low": 100}.get(call.thinking, 0)
    return Reply(f"This is reply number {call.number} from a sound host.", reasoning, logprobs=LOGPROBS)


def altered(applies=lambda call: True, **changes):
    return lambda call: replace(sound(call), **changes) if applies(call) else sound(call)


def instead(applies, answer):
    return lambda call: answer if applies(call) else sound(call)


def counts(call):
    return "Write out" in call.prompt


def offers(call):
    return bool(call.tools)


@pytest.fixture
def probe(server, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(script, *flags, model=None):
        server.script = script
        status = parse(["probe", *map(str, [*(model or model_flags(server)), *flags]), "--json"])()
        checks = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
        assert status == any(check["status"] == "fails" for check in checks.values())
        assert not list(tmp_path.iterdir())
        return checks

    return run


def troubles(checks):
    return {name: check["status"] for name, check in checks.items() if check["status"] != "ok"}


def test_a_sound_host_passes(probe):
    checks = probe(sound, *EVERYTHING)
    assert (list(checks), troubles(checks)) == (NAMES, {})
    assert set(checks["reply"]) == {"name", "status", "detail"}


@pytest.mark.parametrize("prefix", ["openai", "anthropic", "gemini"])
def test_it_passes_in_every_wire_format(prefix, probe, server, keys):
    checks = probe(sound, *MOST, model=("--model", MODELS[prefix], "--base-url", server.base_url(prefix)))
    assert (len(checks), troubles(checks), server.invalid) == (6, {}, [])


@pytest.mark.parametrize(
    "flags", [(), ("--samples", 8, "--temperature", 0, "--tools=python", "--tool-mode=fenced")]
)
def test_only_what_the_settings_rely_on_is_tried(flags, probe, server):
    assert (list(probe(sound, *flags)), server.call_count) == (["reply", "usage"], 1)


FAULTS = {
    "no usage": ("usage", altered(usage=False), "report usage"),
    "the cap ignored": ("max_tokens", altered(counts, output_tokens=600, finish="stop"), "cap of 32"),
    "a hidden cap": ("max_tokens", altered(lambda c: c.max_tokens == 2560, output_tokens=2048), "2,048"),
    "long replies cut": ("max_tokens", instead(counts, Fault("drop")), "proxy"),
    "a cache": ("sampling", altered(text="The same reply comes every time."), "cache"),
    "effort ignored": ("thinking", altered(reasoning="Hm. " * 300), "changes nothing"),
    "effort refused": ("thinking", instead(lambda c: c.thinking, Fault(400)), "--thinking"),
    "no logprobs": ("logprobs", altered(logprobs=()), "--select majority"),
    "logprobs refused": (
        "logprobs",
        instead(lambda c: "logprobs" in c.body, Fault(400)),
        "--select majority",
    ),
    "calls as text": ("tools", instead(offers, Reply('<tool_call>{"name": "python"}')), "--tool-call-parser"),
    "calls dropped": ("tools", instead(offers, Reply(reasoning="Use the tool.")), "neither"),
    "a pair refused": (
        "tools",
        instead(lambda c: c.tools and "logprobs" in c.body, Fault(400)),
        "--no-stream",
    ),
    "calls garbled": ("tools", instead(offers, Reply(tool_calls=[("python", "{7")])), "malformed"),
    "results refused": (
        "tools",
        instead(lambda c: c.tool_results, Fault(400, message="bad role")),
        "bad role",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_alone_with_its_remedy(fault, probe):
    name, script, words = FAULTS[fault]
    checks = probe(script, *EVERYTHING)
    assert troubles(checks) == {name: "fails"}
    assert words in checks[name]["detail"]


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("tools", instead(offers, Reply("It is about a billion."))),
        ("max_tokens", instead(counts, Reply("No."))),
        ("sampling", altered(lambda call: "dragon" in call.prompt, text="Smaug")),
        (
            "thinking",
            altered(lambda call: "divisible" in call.prompt, reasoning="Hm. " * 3072, finish="length"),
        ),
    ],
)
def test_it_says_where_it_cannot_tell(name, script, probe):
    assert troubles(probe(script, *EVERYTHING)) == {name: "unknown"}


def test_a_slow_request_is_no_verdict(probe, monkeypatch):
    def script(call):
        monkeypatch.setattr(host, "PATIENCE", 0.1)  # for the requests after this one
        return Fault("stall") if call.number else sound(call)

    assert troubles(probe(script, "--samples", 2)) == {"sampling": "unknown"}


@pytest.mark.parametrize(
    ("level", "tokens", "status"),
    [("none", 0, "ok"), ("none", 90, "fails"), (8000, 900, "ok"), (8000, 3000, "fails")],
)
def test_thinking_that_is_off_or_has_a_budget(level, tokens, status, probe, server):
    model = ("--model", "vllm/m", "--base-url", server.base_url())
    checks = probe(altered(reasoning="Hm. " * tokens), "--thinking", level, model=model)
    assert checks["thinking"]["status"] == status


def test_a_reply_that_is_all_reasoning(probe):
    assert "--reasoning-parser" in probe(altered(text="", reasoning="It is 42."))["reply"]["detail"]


def test_after_a_refused_key_nothing_more_is_sent(probe, server):
    checks = probe(lambda call: Fault(401), *EVERYTHING)
    assert troubles(checks) == dict.fromkeys(NAMES, "unknown") | {"reply": "fails"}
    assert server.call_count == 1


def test_a_replay_has_no_host(probe, tmp_path):
    (tmp_path / "r.jsonl").write_text('{"problem_id": 1, "response": "7"}')
    with pytest.raises(InputError, match="no host"):
        probe(sound, model=("--model", "replay/r.jsonl"))


def test_the_ceiling_comes_first_and_covers_replies_that_fill_every_cap(server, tmp_path):
    server.script = lambda call: replace(sound(call), output_tokens=call.max_tokens - 1)
    done = aimo_here("probe", *model_flags(server), *EVERYTHING, *PRICES, cwd=tmp_path)
    ceiling = float(done.stdout.splitlines()[1].removeprefix("Cost ceiling: at most $").rstrip("."))
    assert sum(call.max_tokens for call in server.calls) * 15e-6 < ceiling < 0.7
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "unknown" not in done.stdout


def test_a_sweep_is_probed_once_for_each_model_and_needs_no_dataset(server, tmp_path):
    server.script = sound
    with Loopback(altered(usage=False)) as other:
        models = "".join(
            f'[[models]]\nmodel = "compatible/m"\nlabel = "{label}"\nbase_url = "{at.base_url()}"\n'
            for label, at in (("good", server), ("bad", other))
        )
        (tmp_path / "s.toml").write_text(f'datasets = ["a.csv", "b.csv"]\nanswer_column = "x"\n{models}')
        checks = json.loads(aimo_here("probe", "s.toml", "--json", cwd=tmp_path, expect=1).stdout)["checks"]
    assert [(c["label"], c["status"]) for c in checks if c["name"] == "usage"] == [
        ("good", "ok"),
        ("bad", "fails"),
    ]

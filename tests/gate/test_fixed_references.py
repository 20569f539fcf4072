"""Gates that need no history: a reference file, a bare figure, and a run to reproduce."""

import json
import re

import pytest

from runner.core.errors import InputError
from testkit.commands import aimo_here, read_json, write_problems
from testkit.loopback import Reply
from testkit.nights import Host, write_config


@pytest.fixture
def host(server):
    server.script = Host(a=1, b=1)
    return server.script


@pytest.fixture
def aimo(tmp_path, monkeypatch):
    monkeypatch.setattr("runner.reports.html.write_report", lambda runs, path, **options: None)
    write_problems(tmp_path / "set.jsonl", range(1, 11))

    def run(*arguments, expect=0):
        if expect == 2:
            with pytest.raises(InputError) as refusal:
                aimo_here(*arguments, cwd=tmp_path)
            return str(refusal.value)
        done = aimo_here(*arguments, cwd=tmp_path, expect=expect)
        return " ".join((done.stdout + done.stderr).split())

    return run


@pytest.fixture
def build(aimo, host, server):
    flags = (
        "--model",
        "compatible/a",
        "--base-url",
        server.base_url(),
        "--dataset",
        "set.jsonl",
        "--no-verify",
    )

    def run(rate, *more, expect=0):
        host.rates["a"] = rate
        return aimo("eval", *flags, "--samples", 4, "--margin", 0.1, *more, expect=expect)

    return run


def test_a_reference_file_is_small_stable_private_and_all_that_a_gate_needs(aimo, build, server, tmp_path):
    private = ("--system", "Open sesame", "--extra-body", '{"user": "sesame"}')
    build(1, *private, "--run-dir", "first")
    for name in ("ref.json", "again.json"):
        aimo("accept", "first", "--output", name)
    text = (tmp_path / "ref.json").read_text()
    assert text == (tmp_path / "again.json").read_text()
    assert (
        len(re.findall(r'(?m)^ +"\w{12}": \{"right": 4, "of": 4, "replies": \{.*"prompt": .*$', text)) == 10
    )
    problem = json.loads((tmp_path / "set.jsonl").read_text().splitlines()[0])["problem"]
    assert not any(secret in text for secret in ("sesame", "127.0.0.1", str(tmp_path), problem))
    (tmp_path / "ref.json").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert "four times in five" in build(1, *private, "--baseline", "ref.json", "--run-dir", "good")
    cell = read_json(tmp_path / "good/gate.json")["cells"][0]
    assert (cell["verdict"], cell["changed"], cell["behaviour"]["against"]) == ("pass", [], "ref.json")
    foreseen = build(1, *private, "--baseline", "ref.json", "--dry-run")
    assert f"{100 * cell['detectable_drop']:.1f} points" in foreseen
    assert "system changed" in build(0.5, "--baseline", "ref.json", "--run-dir", "bad", expect=1)
    (tmp_path / "ref.json").unlink()
    assert "reproduces" in aimo("reproduce", "bad")
    assert not list(tmp_path.rglob(".history"))


def test_a_sweeps_cells_find_their_own_references_and_none_may_go_missing(aimo, host, server, tmp_path):
    def sweep(models, *flags, expect=0):
        config = write_config(tmp_path, server, models, samples=4, margin=0.3)
        return aimo("sweep", config, *flags, expect=expect)

    host.rates["b"] = 0.5
    sweep(["a", "b"], "--run-dir", "first")
    aimo("accept", "first", "--output", "both.json")
    sweep(["b", "a"], "--baseline", "both.json")
    assert "Only in the baseline: a on set" in sweep(
        ["b"], "--baseline", "both.json", "--run-dir", "less", expect=4
    )
    assert read_json(tmp_path / "less/leaderboard.json")["verdict"] == "inconclusive"
    assert "no reference for 'c'" in sweep(["c"], "--baseline", "both.json", expect=2)
    aimo("accept", "first/a--set", "--output", "a.json")
    assert "b on set: regression" in sweep(["a", "b"], "--baseline", "a.json", expect=1)


def test_a_reference_file_that_cannot_serve_is_refused_before_any_request(aimo, build, server, tmp_path):
    build(1, "--run-dir", "first", "--samples", 1)
    build([None, *[1] * 9], "--run-dir", "cut", "--samples", 1, expect=3)
    assert "no level to accept" in aimo("accept", "cut", "--output", "ref.json", expect=2)
    assert "would be overwritten" in aimo("accept", "first", "--output", "first/lock.json", expect=2)
    aimo("accept", "first", "--output", "ref.json")
    text, paid = (tmp_path / "ref.json").read_text(), server.call_count
    for damaged, cause in (
        (text.replace('"right": 1', '"right": 2'), "has 2 right of 1"),
        ("<<<<<<< HEAD\n" + text, "aimo accept RUN --output"),
        (re.sub(r'"\w(\w{11}": \{"right)', r'"z\1', text), "none of these problems"),
    ):
        (tmp_path / "ref.json").write_text(damaged)
        assert cause in build(1, "--baseline", "ref.json", expect=2)
    (tmp_path / "ref.json").write_text(text)
    assert "keeps none" in build(1, "--baseline", "ref.json", "--confirm", 2, expect=2)
    assert server.call_count == paid


def test_a_matrix_puts_no_text_into_a_reference_file(aimo, host, server, tmp_path):
    config = write_config(tmp_path, server, ["a"], samples=4, margin=0.25)
    config.write_text(config.read_text() + '[matrix]\nsystem = ["Open sesame", "sesame, too"]\n')
    aimo("sweep", config, "--run-dir", "first")
    aimo("accept", "first", "--output", "ref.json")
    assert "sesame" not in (tmp_path / "ref.json").read_text()
    assert "Verdict: pass" in aimo("sweep", config, "--baseline", "ref.json")


def test_a_figure_gates_avg_and_a_path_of_its_name_wins(aimo, build, server, tmp_path):
    assert "pass: +21.0 points against 79%" in build(1, "--baseline", "0.79")
    build(0.5, "--baseline", "79%", expect=1)
    build(0.8, "--baseline", "79%", "--samples", 1, expect=4)
    build(0.8, "--baseline", "79%", "--until", "verdict", "--samples", 64)
    assert "no figure such as" in build(1, "--baseline", "79", expect=2)
    assert "stops early" in build(1, "--baseline", "79%", "--stop-at", 2, expect=2)
    aimo("sweep", write_config(tmp_path, server, ["b"], baseline=0.5, samples=2))
    build(0, "--run-dir", "0.79")
    build(0, "--baseline", "0.79")


def test_reproducing_live_has_three_verdicts_and_sees_a_rise(aimo, build, host, tmp_path):
    def live(run, rate, *flags, expect):
        host.rates["a"] = rate
        return aimo("reproduce", run, "--live", *flags, expect=expect)

    build(0.83, "--run-dir", "thin", "--samples", 1)
    assert re.search(r"Inconclusive.* --margin 0\.\d+", live("thin", 0.67, expect=4))
    build(0.5, "--run-dir", "deep", "--samples", 24)
    assert re.search(r"needs --samples \d+", live("deep", 0.5, "--samples", 2, "--margin", 0.2, expect=4))
    assert "Reproduces" in live("deep", 0.5, "--until", "verdict", "--margin", 0.2, expect=0)
    live("deep", 0.1, "--samples", 4, expect=1)
    assert "Does NOT reproduce: +" in live("deep", 0.8, "--until", "verdict", expect=1)
    live("deep", 0.5, "--model", "compatible/b", "--samples", 4, expect=1)
    (tmp_path / "lock.json").write_text((tmp_path / "deep/lock.json").read_text())
    assert "alone has no samples" in live("lock.json", 0.5, expect=2)


def test_compare_and_reproduce_fail_on_a_change_only_on_request(aimo, build, host, server):
    for name, tokens in (("short", 100), ("long", 200)):
        server.script = lambda call, n=tokens: Reply(host(call), output_tokens=n + call.number % 7)
        build(1, "--run-dir", name)
    for command in (
        ("compare", "short", "long", "--gate", "--margin", 0.1),
        ("reproduce", "short", "--live"),
    ):
        assert "longer" in aimo(*command)
        aimo(*command, "--fail-on-change", expect=1)

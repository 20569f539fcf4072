import csv
import json
from contextlib import ExitStack

import pytest

from testkit.commands import aimo, aimo_here, question, read_json, write_problems
from testkit.library import boxed
from testkit.loopback import Fault, Loopback, Reply, default_script


def thinking(tokens):
    return lambda call: Reply(
        f"Try {call.number}. {default_script(call)}", reasoning_tokens=tokens, output_tokens=tokens + 50
    )


HOSTS = {
    "sound": thinking(4000),
    "capped": lambda call: (
        Reply(f"Try {call.number}", finish="length", output_tokens=2048)
        if question(call) % 2
        else thinking(4000)(call)
    ),
    "lazy": thinking(200),
    "=dead": lambda call: Fault(503),
}


def write_sweep(folder, top, hosts):
    tables = "".join(
        f"[[models]]\nlabel = '{name}'\nbase_url = '{host.base_url()}'\n" for name, host in hosts.items()
    )
    (folder / "sweep.toml").write_text(f"model = 'compatible/m'\nverify = false\n{top}\n{tables}")
    write_problems(folder / "easy.jsonl", range(1, 5))
    write_problems(folder / "hard.jsonl", range(1001, 1005))


def test_planted_faults_are_named_and_a_restart_takes_only_the_failed_samples(tmp_path):
    with ExitStack() as stack:
        hosts = {name: stack.enter_context(Loopback(script)) for name, script in HOSTS.items()}
        top = "datasets = ['easy.jsonl', 'hard.jsonl']\nsamples = 3\n"
        top += "thinking = 'high'\nmax_tokens = 8000\nmax_attempts = 1"
        write_sweep(tmp_path, top, hosts)
        output = aimo_here("sweep", "sweep.toml", cwd=tmp_path, expect=3).stdout
        for named in ("capped: hidden token cap", "lazy: reasoning effort may be ignored", "=dead: dead"):
            assert output.count(named) == 2
        assert output.count("\n! The token limits differ") == output.count("\n! Left to the host") == 2
        assert output.count("\n! ") == 10
        (folder,) = (tmp_path / "runs").iterdir()
        rows = list(csv.DictReader((folder / "leaderboard.csv").read_text().splitlines()))
        assert [(row["label"], row["avg"]) for row in rows[:4]] == [
            ("sound", "1.0"),
            ("lazy", "1.0"),
            ("capped", ""),
            ("'=dead", ""),
        ]
        assert (rows[2]["avg_low"], rows[2]["avg_high"]) == ("0.5", "1.0")
        hosts["=dead"].script = hosts["capped"].script = HOSTS["sound"]
        hosts["=dead"].calls.clear()
        aimo_here("sweep", "sweep.toml", "--resume", cwd=tmp_path)
        assert [len(host.calls) for host in hosts.values()] == [24, 24 + 12, 24, 24]
    assert all(cell["complete"] for cell in read_json(folder / "leaderboard.json")["cells"])
    assert "| sound | 100.0% | 4/4 |" in (folder / "leaderboard.md").read_text()
    assert aimo_here("reproduce", folder, cwd=tmp_path).stdout.count("reproduces") == 8


def test_cells_share_one_quota_and_one_cap(server, tmp_path):
    server.script = lambda call: Reply(boxed(1), output_tokens=1000, delay=0.02)
    top = "dataset = 'easy.jsonl'\nconcurrency = 2\nmax_cost = 0.105\n"
    top += "max_tokens = 1000\ninput_price = 0\noutput_price = 10"
    write_sweep(tmp_path, top + "\n[matrix]\ntemperature = [0.5, 1]", {"a": server, "b": server})
    aimo_here("sweep", "sweep.toml", "--run-dir", "night", cwd=tmp_path, expect=3)
    aimo_here("sweep", "sweep.toml", "--run-dir", "night", cwd=tmp_path, expect=3)
    assert (server.call_count, server.peak_in_flight) == (10, 2)
    assert len(list(tmp_path.glob("night/*/lock.json"))) == 4


def test_one_bad_cell_refuses_the_whole_sweep_before_any_spend(server, tmp_path):
    write_sweep(tmp_path, "datasets = ['easy.jsonl', 'missing.jsonl']", {"a": server})
    assert "a on missing" in aimo("sweep", "sweep.toml", cwd=tmp_path, expect=2).stderr
    assert (server.call_count, (tmp_path / "runs").exists()) == (0, False)


def test_one_line_sweeps_and_gates_with_holms_correction(server, tmp_path):
    write_sweep(tmp_path, "datasets = ['easy.jsonl', 'hard.jsonl']\nsamples = 20", {"a": server})
    nightly = ["sweep", "sweep.toml", "--baseline", "previous"]
    assert "not gated" in aimo_here(*nightly, cwd=tmp_path).stderr
    assert "Verdict: pass" in aimo_here(*nightly, cwd=tmp_path).stdout
    server.script = lambda call: boxed(0) if "[[1001]]" in call.prompt else default_script(call)
    assert "Verdict: regression" in aimo_here(*nightly, cwd=tmp_path, expect=1).stdout
    nights = sorted(
        (tmp_path / "runs").iterdir(), key=lambda night: read_json(night / "sweep.json")["created"]
    )
    cells = json.loads(aimo_here("compare", *nights[1:], "--json", cwd=tmp_path).stdout)["cells"]
    assert [cell["verdict"] for cell in cells.values()] == ["pass", "regression"]
    assert cells["a--hard"]["adjusted_p_value"] == pytest.approx(2 * cells["a--hard"]["p_value"], abs=0)


def test_a_relabelled_cell_keeps_its_samples_and_a_changed_one_is_refused(server, tmp_path):
    for label in ("old", "new"):
        write_sweep(tmp_path, "dataset = 'easy.jsonl'", {label: server})
        assert label in aimo_here("sweep", "sweep.toml", "--run-dir", "night", cwd=tmp_path).stdout
    refusal = aimo("sweep", "sweep.toml", "--run-dir", "night", "--seed", 1, cwd=tmp_path, expect=2).stderr
    assert ("old--easy has samples" in refusal, server.call_count) == (True, 4)

"""What release 5c97788 stored besides plain runs: nights with a history, pruned runs and an import."""

import json
import shutil

import pytest

import runner
from testkit.commands import aimo_here, read_json
from testkit.library import boxed
from testkit.released_runs import FIXTURES, NIGHT, model
from testkit.stored import contents


@pytest.fixture
def aimo(tmp_path, server):
    shutil.copytree(FIXTURES / "5c97788", tmp_path, dirs_exist_ok=True)
    server.script = model
    return lambda *arguments, expect=0: aimo_here(*arguments, cwd=tmp_path, expect=expect).stdout


@pytest.fixture
def night(aimo, server):
    moved = ("--base-url", server.base_url(), "--server-moved")
    return lambda *flags, expect=0: aimo(*NIGHT.split(), *moved, *flags, expect=expect)


def test_they_open_whole_and_stay_as_they_are(aimo, tmp_path):
    before = contents(tmp_path)
    listed = json.loads(aimo("ls", "nights", "--json"))
    assert [(one["score"], one["verdict"]) for one in listed] == [
        (0, "pass"),
        (0, "regression"),
        (1, "pass"),
        (1, "ungated"),
    ]
    for name in ("nights/1", "nights/2", "nights/3", "nights/4", "packed", "imported"):
        assert "reproduces" in aimo("reproduce", name)
    for name in ("nights/3", "packed", "pruned", "imported"):
        stored, opened = read_json(tmp_path / name / "results.json"), runner.open_run(tmp_path / name)
        assert opened.results.to_dict()["results"] == stored["results"]
        assert len(list(opened.samples())) == sum(stored["outcomes"].values())
        assert json.loads(aimo("show", name, "--json"))["score"] == stored["pass_rate"]
    assert contents(tmp_path) == before


def test_the_history_gates_a_new_night(night, server, tmp_path):
    server.script = lambda call: boxed(0)
    night("--baseline", "history", "--run-dir", "nights/5", expect=1)
    (cell,) = read_json(tmp_path / "nights/5/gate.json")["cells"]
    assert (cell["baseline"], cell["difference"], cell["nights_running"]) == ("2 pooled nights", -1, 2)


def test_an_edited_verdict_of_the_history_is_caught(aimo, tmp_path):
    gate = tmp_path / "nights/3/gate.json"
    gate.write_text(gate.read_text().replace('"regression"', '"pass"'))
    assert "the lock and the journal give 'regression" in aimo("reproduce", "nights/3", expect=1)


def test_a_baseline_that_is_in_use_keeps_its_journal(aimo, tmp_path):
    aimo("prune", "nights", "--older-than", 0)
    assert sorted(path.parent.name for path in tmp_path.glob("nights/*/journal.*")) == ["3", "4"]


def test_a_packed_run_continues_and_serves_as_a_baseline(aimo, night, server):
    night("--run-dir", "packed", "--samples", 13)  # first, since an old baseline takes no more samples
    night("--baseline", "packed", "--run-dir", "new")
    assert server.call_count == 2 * 12 + 2
    assert "reproduces" in aimo("reproduce", "packed")

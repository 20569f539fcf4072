"""Run folders that a release wrote open, reproduce, rescore, report, continue and serve as baselines."""

import re
import shutil

import pytest

from testkit.commands import ROOT, aimo, aimo_here, packed_text, read_json
from testkit.released_runs import SCENARIOS, model, original_arguments, passed_checks, request_of

INCOMPLETE, INCONCLUSIVE = 3, 4
# A run in each scenario, and how many of its four samples had finished.
FINISHED_SAMPLES = {"finished": 4, "killed": 3, "capped": 3, "timed": 4, "sweep": 3}
REWORDED = "Reworded since the release."


@pytest.fixture
def copy(release, tmp_path):
    return lambda name, to=None: shutil.copytree(release / name, tmp_path / (to or name))


def runs_in(folder):
    return sorted(lock.parent for lock in folder.rglob("lock.json"))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_completed(name, folder, release, server):
    assert sorted(map(request_of, server.calls)) == SCENARIOS[name].missing
    for run, old in zip(runs_in(folder), runs_in(release / name), strict=True):
        results = read_json(run / "results.json")
        assert results["complete"]
        assert results["outcomes"] == {"correct": 6 if name == "finished" else 4}
        assert (run / "journal.jsonl").read_bytes().startswith((old / "journal.jsonl").read_bytes())


def test_they_hold_no_path_and_no_page(release):
    for path, data in contents(release).items():
        assert path.suffix != ".html"
        assert not re.search(rb'["\s]/\w+/', data), path


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_reproduces_rescores_and_reports_unchanged(name, copy, release, tmp_path):
    folder = copy(name)
    for run in runs_in(folder):
        if (run / "results.json").exists():
            assert "reproduces" in aimo_here("reproduce", run, cwd=tmp_path).stdout
    status = 0 if FINISHED_SAMPLES[name] == 4 else INCOMPLETE
    aimo_here("rescore", run, "--select", "majority", "--output", "out.json", cwd=tmp_path, expect=status)
    assert read_json(tmp_path / "out.json")["outcomes"]["correct"] == FINISHED_SAMPLES[name]
    aimo_here("report", folder, "--output", "page.html", cwd=tmp_path)
    assert "So the answer is" in packed_text(tmp_path / "page.html")
    assert contents(folder) == contents(release / name)


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_continues_on_a_moved_server(name, copy, release, server, tmp_path):
    folder, server.script = copy(name), model
    command = original_arguments(name, server, tmp_path) if name == "sweep" else ["eval", "--run-dir", name]
    moved = ["--base-url", server.base_url(), "--server-moved"]
    aimo_here(*command, *moved, *SCENARIOS[name].onward.split(), cwd=tmp_path)
    assert_completed(name, folder, release, server)
    assert "reproduces" in aimo_here("reproduce", runs_in(folder)[-1], cwd=tmp_path).stdout
    if name == "timed":
        assert passed_checks(folder) == 4


@pytest.fixture(scope="module")
def reworded(tmp_path_factory):
    """The environment of a copy of the product whose default prompt and python tool are worded otherwise."""
    root = tmp_path_factory.mktemp("reworded")
    shutil.copytree(ROOT / "runner", root / "runner")
    for words in ("Reason step by step.", "Run Python as in a notebook"):
        sources = [path for path in root.glob("runner/pipeline/attempt/*.py") if words in path.read_text()]
        assert sources, f"{words!r} has gone: name other words of the default prompts here"
        for path in sources:
            path.write_text(path.read_text().replace(words, REWORDED))
    env = {"PYTHONPATH": str(root)}
    flags = ("--dataset", "builtin", "--model", "vllm/m", "--dry-run")
    assert REWORDED in aimo("eval", *flags, cwd=root.parent, env=env).stdout
    return env


@pytest.mark.parametrize("name", ["killed", "sweep"])
def test_it_continues_by_its_flags_after_the_prompts_change(name, reworded, copy, release, server, tmp_path):
    folder, server.script = copy(name), model
    command = original_arguments(name, server, tmp_path)
    aimo(*command, "--server-moved", *SCENARIOS[name].onward.split(), cwd=tmp_path, env=reworded)
    assert_completed(name, folder, release, server)
    assert not any(REWORDED in str(call.body) for call in server.calls)


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_serves_as_a_baseline(name, copy, release, server, tmp_path):
    baseline, server.script = copy(name, "baseline"), model
    command = original_arguments("sweep" if name == "sweep" else "capped", server, tmp_path)
    # So few samples can settle nothing.
    done = aimo_here(*command, "--max-cost", 1, "--baseline", baseline, cwd=tmp_path, expect=INCONCLUSIVE)
    assert "inconclusive" in done.stdout.lower()
    assert contents(baseline) == contents(release / name)

import gzip
import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import runner
from runner.core.errors import InputError
from runner.runs.entries import Started, encode_line
from runner.runs.folder import claim
from runner.runs.transcripts import read_transcript
from testkit.commands import aimo, model_flags
from testkit.library import harness
from testkit.stored import contents, plain_run, plain_sweep

# Forks a `prune` for each line that it is sent, which is killed just before its nth use of a file.
KILLER = """
import os, signal, sys
from runner.cli import prune
from runner.cli.parser import parse
from runner.runs import index, pruner

index.BLOCK_BYTES, pruner.INDEXED_FROM_BYTES = 500, 0
for line in sys.stdin:
    left, *arguments = line.split()
    left = int(left)
    if not (child := os.fork()):
        def count_down(event, details):
            global left
            if event in ("open", "os.rename", "os.remove") and (left := left - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.stdout = sys.stderr
        command = parse(arguments)
        sys.addaudithook(count_down)
        os._exit(command())
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def rows(folder, text=True):
    return [row | {"run": None} for row in runner.open_run(folder).samples(text=text)]


def names(folder):
    return {path.name for path in Path(folder).iterdir()} - {".claim"}


def test_a_pruned_run_reproduces_gates_and_continues(server, tmp_path, said):
    harness(server, tmp_path, [1, 2, 3], samples=2, run_dir="runs/r").run()
    journal, before, shown = Path("runs/r/journal.jsonl").read_bytes(), contents("runs"), said("show", "r")
    foretold = said("prune", "runs", "--dry-run")
    assert contents("runs") == before
    assert said("prune", "runs").split("from")[1] == foretold.split("from")[1]
    assert names("runs/r") == {"lock.json", "problems.jsonl", "results.json", "journal.jsonl.gz"}
    assert gzip.decompress(Path("runs/r/journal.jsonl.gz").read_bytes()) == journal
    assert said("prune", "runs") == "Nothing to prune.\n"
    assert (said("show", "r"), said("ls", "--json")[0]["score"]) == (shown, 1.0)
    assert "reproduces" in said("reproduce", "runs/r")
    flags = [
        "--dataset",
        "set.jsonl",
        "--no-verify",
        "--samples",
        2,
        "--margin",
        0.99,
        "--baseline",
        "latest",
    ]
    assert (
        "pass" in aimo("eval", *model_flags(server), *flags, cwd=tmp_path).stdout.lower().split("runs/r")[-1]
    )
    asked = len(server.calls)
    assert harness(server, tmp_path, [1, 2, 3], samples=3, run_dir="runs/r").run().outcomes == {"correct": 9}
    assert len(server.calls) == asked + 3


@pytest.mark.parametrize("flags", ["", "--older-than 1"])
def test_a_kill_at_any_step_loses_nothing(flags, small_blocks, said):
    original = plain_run("original")
    (original / "report.html").write_text("<!doctype html><title>a · AIMO report</title>")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", KILLER], text=True, **pipes) as killer:
        for step in range(200):
            folder = shutil.copytree(original, Path(f"step{step}", "run"))
            print(step, "prune", folder, flags, file=killer.stdin, flush=True)
            status = int(killer.stdout.readline())
            assert said("ls", folder, "--json")[0]["state"] == "complete"
            assert runner.open_run(folder).results == runner.open_run(original).results
            if not flags:
                assert read_transcript(runner.open_run(folder), "p2", 3).steps[1].text == "thoughts p2/3"
            said("prune", folder, *flags.split())
            assert not names(folder) & {"journal.jsonl", "report.html", ".working"}
            assert not [name for name in names(folder) if name.endswith(".part")]
            assert flags or rows(folder) == rows(original)
            if status != -signal.SIGKILL:
                break
    assert status == 0 and step > 8


def test_prune_leaves_what_is_in_use_unfinished_or_not_a_run(said):
    plain_run("runs/killed", finished=False)
    busy = plain_sweep("runs/busy", done={})
    Path("runs/link").symlink_to(plain_run("elsewhere").absolute())
    for name in (
        "runs/notes/report.html",
        "runs/npm/lock.json",
        "runs/npm/journal.jsonl",
        "runs/report.html",
    ):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("{}")
    with claim(busy):
        before = contents(".")
        assert said("prune", "runs", "--older-than", 0).count("left alone") == 4
        assert contents(".") == before | {Path("runs/killed/.claim"): b""}


def test_older_than_deletes_only_the_replies_of_old_complete_runs(said):
    old = plain_sweep("runs/old", whole={})
    plain_run("runs/partial", records=lambda *_: [])
    plain_run("runs/new", created=datetime.now(UTC).isoformat())
    with (plain_run("runs/continued") / "journal.jsonl").open("ab") as file:
        file.writelines(encode_line(Started(time=when, version="1")) for when in (0.0, time.time()))
    (old / "whole/differences.csv").write_text("mine")
    listed, scores = said("ls", "--json"), rows(old / "whole", text=False)
    said("prune", "runs", "--older-than", 30)
    assert names(old / "whole") == {"lock.json", "problems.jsonl", "results.json", "differences.csv"}
    assert {path.parent.name for path in Path("runs").rglob("*.gz")} == {"new", "continued", "partial"}
    assert said("ls", "--json") == listed
    assert rows(old / "whole", text=False) == [row | {"seconds": None} for row in scores]
    assert "3/3 = 100.0%" in said("show", old / "whole")
    assert said("show", old / "whole", "p1").count("correct") == 3
    assert said("show", old, "--json")["cells"][0]["done"] == 12
    for command in (["show", old / "whole", "p1", "--sample", 0], ["compare", old / "whole", "runs/new"]):
        with pytest.raises(InputError, match=r"results but no journal\.jsonl"):
            said(*command)


def test_the_recorded_runs_become_four_times_smaller(shared_data, said):
    problems = runner.AIMOBenchmark(shared_data / "problems/aimo3_reference.csv")
    for replay in (shared_data / "replay").glob("aimo3_*.jsonl"):
        agent = runner.Agent(f"replay/{replay}")
        runner.Harness(agent, problems, samples=8, verify=False, run_dir=f"runs/{replay.stem}").run()
    before = sum(map(len, contents("runs").values()))
    said("prune", "runs")
    assert len(os.listdir("runs")) == 4
    assert before >= 4 * sum(map(len, contents("runs").values()))

"""No command replaces or removes a file that is not its own, or pays for what it cannot use."""

import json
import os
import shutil
from pathlib import Path

import pytest

from runner.core.errors import InputError
from testkit.commands import kill, read_json, start_aimo, wait_until
from testkit.loopback import Fault
from testkit.loopback.script import default_script
from testkit.stored import contents, plain_run, run_command

REPLIES = "id,problem,answer,response\np0,What is 1?,1,\\boxed{1}\n"


def refused(words, command, *arguments):
    before = contents(".")
    with pytest.raises(InputError, match=words):
        command(*arguments)
    assert contents(".") == before


def mine(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text('{"mine": true}')


@pytest.mark.parametrize(
    "name", ["leaderboard.csv", "leaderboard.json", "leaderboard.md", "report.html", "gate.json"]
)
def test_a_sweep_spares_my_file(name, sweep, server):
    mine(f"runs/night/{name}")
    refused("aimo did not write it", sweep)
    assert not server.calls


@pytest.mark.parametrize("name", ["gate.json", "report.html", "journal.index", "results.json"])
def test_a_new_run_spares_my_file(name, evaluate):
    mine(f"runs/theirs/{name}")
    refused("would be overwritten", evaluate)


@pytest.mark.parametrize("name", ["gate.json", "report.html"])
def test_a_run_that_is_continued_or_pruned_spares_my_file(name, evaluate):
    evaluate()
    mine(f"runs/theirs/{name}")
    refused("aimo did not write it", evaluate, "--samples", 2)
    run_command("prune", "runs", "--older-than", 0)
    assert read_json(Path("runs/theirs", name)) == {"mine": True}


def test_my_file_is_spared_even_if_it_comes_during_the_run(sweep, server):
    server.script = lambda call: mine("runs/night/leaderboard.md") or default_script(call)
    assert sweep() == 3
    assert read_json(Path("runs/night/leaderboard.md")) == {"mine": True}
    assert Path("runs/night/report.html").exists()


def test_a_sweep_replaces_its_own_files(sweep):
    gated = ("--baseline", "history")
    assert (sweep(*gated), sweep(*gated, "--samples", 2)) == (0, 0)
    assert read_json(Path("runs/night/leaderboard.json"))["cells"][0]["samples"] == 2


def test_a_report_replaces_my_page_only_if_i_name_it():
    plain_run("runs/a")
    mine("report.html")
    refused("aimo did not write it", run_command, "report", "runs/a")
    assert run_command("report", "runs/a", "--output", "report.html") == 0
    assert run_command("report", "runs/a") == 0


@pytest.mark.parametrize(
    "name", ["journal.jsonl", "lock.json", "problems.jsonl", ".lock.json.part", ".working.part", ".claim"]
)
def test_no_link_in_a_run_leads_a_write_outside(name, evaluate, home):
    evaluate()
    link, outside = Path("runs/theirs", name), home / "outside"
    outside.write_bytes(before := link.read_bytes() + b"\n" if link.exists() else b"mine")
    link.unlink(missing_ok=True)
    link.symlink_to(outside)
    if name.endswith(".part"):
        assert evaluate("--samples", 2) == 0
    else:
        refused("link", evaluate, "--samples", 2)
    run_command("prune", "runs")
    assert outside.read_bytes() == before


def test_a_cell_that_is_a_link_is_refused(sweep, home):
    Path("runs/night").mkdir(parents=True)
    Path("runs/night/compatible-a--set").symlink_to(home)
    refused("is a link", sweep)


def test_no_stored_name_leads_out_of_its_folder(sweep):
    sweep("--baseline", "history")
    index = read_json(Path("runs/night/sweep.json"))
    for name in ("../../x", "/tmp/x", "..", ""):
        index["cells"][0]["folder"] = name
        Path("runs/night/sweep.json").write_text(json.dumps(index))
        for command in ("show", "accept", "reproduce", "report", "compare"):
            refused("plain name", run_command, command, "runs/night")


@pytest.mark.parametrize("moved", [False, True])
def test_no_output_replaces_the_dataset_from_another_folder(moved, evaluate, home, monkeypatch):
    Path("project").mkdir()
    shutil.copy("set.jsonl", "project")
    monkeypatch.chdir("project")
    evaluate(folder="runs/r" if moved else "../elsewhere/r")
    monkeypatch.chdir(home)
    project = Path("project").rename("moved") if moved else "project"
    run = "moved/runs/r" if moved else "elsewhere/r"
    refused("in use by a run", run_command, "export", run, "--output", f"{project}/set.jsonl")


def test_an_input_of_a_run_that_recorded_none_is_known_by_its_name(evaluate):
    evaluate(folder="store/r")
    lock = Path("store/r/lock.json")
    lock.write_text(json.dumps(read_json(lock) | {"format": 2, "inputs": []}))
    mine("project/set.jsonl")
    refused("in use by a run", run_command, "export", "store/r", "--output", "project/set.jsonl")


def test_no_output_replaces_any_imported_table():
    for name in ("a", "b"):
        Path(f"{name}.csv").write_text(REPLIES.replace("p0", name).replace("What", name))
    run_command("import", "a.csv", "b.csv", "--run-dir", "runs/i")
    Path("alias.csv").symlink_to("b.csv")
    for name in ("a.csv", "b.csv", "alias.csv"):
        refused("in use by a run", run_command, "export", "runs/i", "--output", name)
    refused("in use by a run", run_command, "rescore", "runs/i", "--submission", "b.csv")
    assert [run_command("export", "runs/i", "--output", "c.csv") for _ in range(2)] == [0, 0]


def test_a_run_does_not_rewrite_the_dataset_that_it_is_given(evaluate, server):
    server.script = lambda call: Fault(401)
    evaluate()
    refused("is the run's own", evaluate, "--dataset", "runs/theirs/problems.jsonl", "--limit", 1)


def test_an_output_is_written_in_the_form_that_its_name_says_or_refused(evaluate, sweep, server):
    plain_run("runs/a")
    for command, *flags in (
        (sweep, "--output", "t.pdf"),
        (sweep, "--output", "t.xlsx"),
        (evaluate, "--output", "t.csv"),
        (evaluate, "--junit", "t.json"),
        (run_command, "rescore", "runs/a", "--output", "t.md"),
        (run_command, "report", "runs/a", "--output", "t.pdf"),
    ):
        refused("cannot be written as", command, *flags)
    assert not server.calls
    assert run_command("rescore", "runs/a", "--output", "qwen2.5-7b") == 0


@pytest.mark.parametrize("target", ["runs", "runs/night", "runs/night/compatible-a--set"])
def test_pruning_leaves_an_unfinished_sweep_able_to_go_on(target, sweep, server, capsys):
    server.script = lambda call: Fault(400) if call.model == "b" else default_script(call)
    assert sweep() == 3
    before = contents("runs")
    run_command("prune", target, "--older-than", 0)
    assert "left alone: its sweep has not finished compatible-b--set" in capsys.readouterr().out
    assert contents("runs") == before


def test_pruning_keeps_the_replies_that_a_verdict_is_still_due_on(evaluate):
    evaluate("--baseline", "history")
    Path("runs/theirs/gate.json").unlink()
    run_command("prune", "runs", "--older-than", 0)
    assert evaluate("--baseline", "history") == 0


@pytest.mark.parametrize("command", ["prune runs", "import a.csv"])
def test_what_a_killed_import_left_is_cleared(command, home):
    def hidden():
        return {path.name for path in Path("runs").glob(".aimo-import-*")}

    Path("a.csv").write_text(REPLIES)
    os.mkfifo("slow.csv")
    importing = start_aimo("import", "slow.csv", cwd=home)
    try:
        wait_until(lambda: list(Path("runs").glob(".aimo-import-*/.working")))
        mine("runs/.aimo-import-my-notes/notes")
        run_command(*command.split())
        assert len(hidden()) == 2
    finally:
        kill(importing)
    run_command(*command.split())
    assert hidden() == {".aimo-import-my-notes"}


@pytest.mark.parametrize("lost", ["journal.jsonl", "problems.jsonl"])
def test_a_baseline_that_cannot_serve_is_found_before_any_request(lost, evaluate, sweep, server):
    evaluate(folder="runs/base")
    sweep(folder="runs/bases")
    server.calls.clear()
    for base in ("runs/base", "runs/bases/compatible-b--set"):
        Path(base, lost).unlink()
    refused(lost, evaluate, "--baseline", "runs/base")
    refused(lost, sweep, "--baseline", "runs/bases")
    assert not server.calls


def test_an_old_baseline_is_not_topped_up(evaluate):
    evaluate(folder="runs/base")
    lock = Path("runs/base/lock.json")
    lock.write_text(json.dumps(read_json(lock) | {"created": "2026-01-01T00:00:00+00:00"}))
    evaluate("--baseline", "runs/base")
    refused("is the baseline of theirs", lambda: evaluate("--samples", 2, folder="runs/base"))

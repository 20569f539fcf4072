"""What a person at an 80-column terminal sees, and the slips that they make there."""

import json
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

import pytest

from runner.cli.parser import _COMMANDS
from runner.core.errors import InputError
from runner.core.records import Problem
from testkit.commands import aimo_here, command_line, model_flags, write_problems
from testkit.journals import boxed
from testkit.loopback import default_script
from testkit.stored import plain_run, plain_sweep, run_command

LONG = "Is this question a long one? " * 9


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with subprocess.Popen(command_line(arguments), stdout=theirs, stderr=theirs):
        os.close(theirs)
        seen = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while piece := os.read(ours, 65536):
                seen += piece
    os.close(ours)
    return seen.decode().replace("\r\n", "\n")


def widest(text):
    return max(map(len, text.split("\n")))


def test_a_terminal_gets_lines_folded_between_words_but_json_and_logs_get_them_whole(capsys):
    plain_run("runs/first", problems=[Problem("p0", LONG, (1,))])
    shown = on_a_terminal("show", "first", "p0")
    assert widest(shown) <= 80 and LONG.strip() in " ".join(shown.split())
    assert json.loads(on_a_terminal("show", "first", "p0", "--json"))["problem"] == LONG
    run_command("show", "first", "p0")
    assert LONG.strip() in capsys.readouterr().out


def test_ls_puts_figures_under_a_name_that_leaves_them_no_room():
    plain_run("runs/20260302-020000-abcd", label="a-model-with-a-long-name")
    _, name, figures = on_a_terminal("ls").splitlines()
    assert name == "20260302-020000-abcd: a-model-with-a-long-name on set.jsonl"
    assert figures.split()[2:] == ["100.0%", "75.0%", "0%", "50", "-", "$3.00", "complete"]


@pytest.mark.parametrize(
    "words", [["help"], ["help", "show"], *([name, "--help"] for name in _COMMANDS)], ids=" ".join
)
def test_help_fits(words, capsys):
    with pytest.raises(SystemExit, match="0"):
        run_command(*words)
    assert widest(capsys.readouterr().out) <= 80


def test_a_comparison_wraps_its_caveats(capsys):
    plain_run("runs/first")
    plain_run("runs/second", lambda problem, sample: [boxed(1, reasoning=LONG)])
    run_command("compare", "first", "second")
    text = capsys.readouterr().out
    assert "identical replies" in text and widest(text) <= 80


def test_a_sweep_or_a_wrong_cell_is_answered_with_the_cells():
    plain_sweep("runs/night", left={}, right={})
    with pytest.raises(InputError, match="left, right"):
        run_command("show", "latest", "p0")
    with pytest.raises(InputError, match="no cell 'lef'; it has left, right"):
        run_command("show", "latest/lef")


def test_a_folder_of_runs_stands_for_them(capsys):
    plain_sweep("runs/night", left={}, right={})
    plain_run("runs/first")
    run_command("export", "runs", "--output", "all.csv")
    assert "36 samples from 3 runs" in capsys.readouterr().out
    assert run_command("report", "runs") == 0


def test_prune_gives_a_sweeps_cells_one_line(capsys):
    plain_sweep("runs/night", left={}, right={})
    run_command("prune", "runs")
    assert capsys.readouterr().out.startswith("runs/night, each of 2 cells: compressed its journal (")


def test_a_large_run_is_shown_without_reading_its_journal(monkeypatch, capsys):
    monkeypatch.setattr("runner.cli.show.QUICK_SAMPLES", 11)
    folder = plain_run("runs/first")
    run_command("show", "first", "--json")
    assert json.loads(capsys.readouterr().out)["service"]["cost_per_correct"] == pytest.approx(1 / 3)
    (folder / "journal.jsonl").write_text("")
    run_command("show", "first")
    text = capsys.readouterr().out
    assert "avg 75.0%; 3/3 = 100.0%" in text and "9 correct, 3 wrong" in text and "not read" in text


def test_a_live_reproduction_can_be_previewed(server, tmp_path):
    write_problems(tmp_path / "set.jsonl", [1])
    aimo_here(
        "eval", *model_flags(server), "--dataset", "set.jsonl", "--no-verify", "--run-dir", "r", cwd=tmp_path
    )
    assert server.base_url() in aimo_here("reproduce", "r", "--live", "--dry-run", cwd=tmp_path).stdout
    assert (server.call_count, (tmp_path / "runs").exists()) == (1, False)


def test_eval_says_which_flag_a_dataset_or_a_run_needs():
    plain_run("runs/first")
    for operand, advice in (
        ("set.jsonl", "--dataset set.jsonl"),
        ("aime25", "--dataset aime25"),
        ("runs/first", "--run-dir runs/first"),
        ("runs/first/results.json", "name runs/first/lock.json"),
        ("--run-dir=runs/frist", "runs/frist holds no run to continue"),
    ):
        with pytest.raises(InputError, match=advice):
            run_command("eval", operand)


@pytest.mark.parametrize("name", ["latest", "first"])
def test_a_stored_runs_name_is_not_taken_for_a_new_folder(name, server):
    plain_run("runs/first")
    command = ("eval", *model_flags(server), "--dataset", "builtin", "--dry-run", "--run-dir")
    with pytest.raises(InputError, match="give runs/first to continue"):
        run_command(*command, name)
    assert run_command(*command, f"./{name}") == 0


def test_a_regression_names_only_the_cells_to_accept(server, tmp_path):
    write_problems(tmp_path / "set.jsonl", range(8))
    top = "dataset = 'set.jsonl'\nsamples = 12\nverify = false\nbaseline = 'history'\n"
    models = (f"[[models]]\nmodel = 'compatible/{name}'\nlabel = '{name}'\n" for name in ("good", "bad"))
    (tmp_path / "night.toml").write_text(top + "".join(models))
    night = ("sweep", "night.toml", "--base-url", server.base_url())
    aimo_here(*night, cwd=tmp_path)
    server.script = lambda call: r"\boxed{99}" if call.model == "bad" else default_script(call)
    log = aimo_here(*night, "--run-dir", "runs/second", cwd=tmp_path, expect=1).stderr
    assert re.findall("aimo accept (.*)", log) == ["runs/second/bad--set"]

"""From flags to a run: paths, locks as configs, continuing, and formats that grow."""

import json
import shutil

import pytest

from runner.core.errors import InputError
from runner.planning.invocation import configured
from runner.planning.plan import make_plan
from runner.planning.sweep_plan import plan_sweep
from runner.runs.lock import read_lock
from testkit.commands import ROOT, aimo, aimo_here, journal, model_flags, read_json, write_problems

FIXTURE = ROOT / "tests" / "fixtures" / "format-1"


def write_replay(path, answers):
    rows = ({"problem_id": f"p{i}", "response": f"\\boxed{{{a}}}"} for i, a in enumerate(answers))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "set.csv").write_text("id,problem,answer,fixed\np0,One?,5,5\np1,Two?,6,12321\n")
    write_replay(folder / "replies.jsonl", [5, 12321])
    flags = ("--model", "replay/replies.jsonl", "--dataset", "set.csv", "--no-verify", "--run-dir", "run")
    aimo_here("eval", *flags, cwd=folder)
    return folder


@pytest.fixture
def home(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "eval --model replay/replies.jsonl --dataset set.csv --submission=~/set.csv",
        "eval --model replay/~/replies.jsonl --dataset set.csv --output replies.jsonl",
        "eval one.toml --output one.toml",
        "sweep one.toml --output ./set.csv",
        "rescore run --submission set.csv",
        "report run --output set.csv",
    ],
)
def test_no_output_replaces_an_input(home, command):
    (home / "one.toml").write_text('model = "replay/replies.jsonl"\ndataset = "set.csv"\n')
    before = {path: path.read_bytes() for path in home.iterdir() if path.is_file()}
    with pytest.raises(InputError, match="would be overwritten"):
        aimo_here(*command.split(), cwd=home)
    assert {path: path.read_bytes() for path in before} == before


def test_a_tilde_is_the_home_folder(home):
    aimo_here("eval", "run/lock.json", "--run-dir=~/again", "--output=~/x.json", cwd=home)
    assert (home / "again" / "results.json").exists() and not (home / "~").exists()
    assert (home / "x.json").exists()


def test_what_was_left_at_auto_is_resolved_again_for_other_answers(home):
    write_problems(home / "other.jsonl", [5, 12321])
    lock = home / "run" / "lock.json"
    assert make_plan(*configured(lock, {})).lock.rules == "mod1000"
    assert "rules" not in make_plan(*configured(lock, {})).lock.asked
    assert make_plan(*configured(lock, {"dataset": "other.jsonl"})).lock.rules == "aimo3"
    aimo_here("rescore", "run", "--answer-column", "fixed", "--output", "fixed.json", cwd=home)
    assert read_json(home / "fixed.json")["passed"] == 2


@pytest.mark.parametrize("command", ["eval --run-dir run", "rescore run"])
def test_a_column_that_is_not_there_is_refused_without_dataset_too(home, command):
    with pytest.raises(InputError, match="nope"):
        aimo_here(*command.split(), "--answer-column", "nope", cwd=home)
    assert read_lock(home / "run" / "lock.json").settings.answer_column is None


def test_a_run_continues_after_its_replay_file_moves(home):
    (home / "replies.jsonl").rename(home / "moved.jsonl")
    flags = ("eval", "--run-dir", "run", "--model", "replay/moved.jsonl")
    assert "--server-moved" in aimo(*flags, cwd=home, expect=2).stderr
    aimo_here(*flags, "--server-moved", cwd=home)
    aimo_here("eval", "--run-dir", "run", cwd=home)
    aimo_here("reproduce", "run", cwd=home)
    assert len(journal(home / "run", "reply")) == 2


def test_a_field_of_the_request_is_pointed_to_extra_body(home):
    (home / "one.toml").write_text("top_k = 20\n")
    with pytest.raises(InputError, match=r"line 1.*extra_body"):
        configured(home / "one.toml", {})
    assert "--extra-body" in aimo("eval", "--repetition-penalty", "1.1", cwd=home, expect=2).stderr


@pytest.mark.parametrize(
    "later",
    [{"format": 99}, {"signature": "x"}, {"settings": {"min_p": 0.1}}, {"settings": {"tools": ["search"]}}],
)
def test_a_lock_of_a_later_release_is_not_called_damaged(home, later):
    path = home / "run" / "lock.json"
    path.write_text(json.dumps(read_json(path) | later))
    with pytest.raises(InputError, match="written by a newer release"):
        read_lock(path)


def test_resume_finds_a_sweep_whose_models_were_relabelled_added_or_removed(server, tmp_path, monkeypatch):
    write_problems(tmp_path / "set.jsonl", [1, 2, 3])
    config = tmp_path / "sweep.toml"

    def list_models(**labels):
        head = f'dataset = "set.jsonl"\nverify = false\nbase_url = "{server.base_url("compatible")}"\n'
        tables = (f'[[models]]\nmodel = "compatible/{m}"\nlabel = "{x}"\n' for m, x in labels.items())
        config.write_text(head + "".join(tables))

    list_models(a="one", b="two")
    aimo_here("sweep", config, cwd=tmp_path)
    (folder,) = (tmp_path / "runs").iterdir()
    cell = folder / "two--set"
    lines = (cell / "journal.jsonl").read_text().splitlines(keepends=True)
    lost = next(line for line in lines if '"type":"reply"' in line)
    (cell / "journal.jsonl").write_text("".join(line for line in lines if line != lost))
    (cell / "results.json").unlink()
    monkeypatch.chdir(tmp_path)
    for labels, homes in [
        ({"a": "two", "b": "one"}, ["one--set", "two--set"]),
        ({"b": "other"}, ["two--set"]),
    ]:
        list_models(**labels)
        assert [plan.folder.absolute() for plan in plan_sweep(config, {"resume": True}).plans] == [
            folder / name for name in homes
        ]
    assert plan_sweep(config, {"resume": True, "temperature": 0.3}).folder.absolute() != folder
    list_models(a="renamed", b="two", c="three")
    aimo_here("sweep", config, "--resume", cwd=tmp_path)
    assert len(server.calls) == 6 + 1 + 3


def test_a_sampling_setting_is_added_in_one_place_and_leaves_old_runs_alone(server, tmp_path):
    shutil.copytree(ROOT / "runner", tmp_path / "runner")
    shutil.copytree(FIXTURE, tmp_path / "old")
    path = tmp_path / "runner" / "config" / "settings.py"
    field = '    warmth: Annotated[Share | None, about("asking", "a new setting", R.SAMPLES)] = None\n'
    path.write_text(path.read_text().replace("    top_p:", f"{field}    top_p:"))
    copy = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path)}}  # a warm start would run the checkout
    aimo("reproduce", "old", **copy)
    flags = (*model_flags(server), "--dataset", "builtin", "--limit", 1, "--no-verify", "--run-dir", "new")
    aimo("eval", *flags, "--warmth", 0.1, **copy)
    assert read_json(tmp_path / "new" / "lock.json")["asked"]["warmth"] == 0.1
    assert "warmth was 0.1" in aimo("eval", *flags, "--warmth", 0.2, **copy, expect=2).stderr

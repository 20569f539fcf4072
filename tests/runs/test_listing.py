import fcntl
import threading
from pathlib import Path

import pytest
from msgspec.structs import asdict

from runner.core.errors import InputError
from runner.reports.listing import as_json
from runner.runs.finder import named_folder
from runner.runs.folder import GATE, claim, is_claimed
from runner.runs.gate_file import CellVerdict, Gate
from runner.runs.lock import write_json
from runner.runs.run import Run
from runner.runs.status import Follower, in_detail, status_at
from testkit.commands import ROOT, journal, kill, model_flags, start_aimo, wait_until, write_problems
from testkit.journals import boxed
from testkit.loopback import Reply
from testkit.stored import contents, plain_run, plain_sweep, run_command


def gated_sweep():
    sweep = plain_sweep("runs/night", good={}, bad={"records": lambda *_: [boxed(99, cost=0.5)]})
    cells = tuple(
        CellVerdict(label=name, dataset="set", verdict=verdict, samples=4, folder=name)
        for name, verdict in (("good", "pass"), ("bad", "regression"))
    )
    write_json(sweep / GATE, Gate(verdict="regression", margin=0.05, cells=cells))
    return sweep


def test_ls_gives_each_run_and_sweep_newest_first_without_reading_a_journal(said):
    plain_run("runs/zz-oldest")
    plain_run("runs/killed", finished=False, created="2026-03-03T02:00:00+00:00")
    gated_sweep()
    Path("runs/notes").mkdir()
    for path in Path().rglob("journal.jsonl"):
        path.write_bytes(b"\x1f\x8b not to be read")
    found = said("ls", "--json")
    assert [(x["name"], x["state"], x["score"], x["verdict"], x["cost"]) for x in found] == [
        ("killed", "incomplete", None, None, None),
        ("night", "complete", 1.0, "regression", 9.0),
        ("zz-oldest", "complete", 1.0, None, 3.0),
    ]
    assert "0.0%-100.0%" in said("ls")
    cells = said("ls", "night", "--json")
    assert [(x["avg"], x["verdict"]) for x in cells] == [(0.75, "pass"), (0.0, "regression")]


@pytest.mark.parametrize("name", ["lock.json", "results.json", GATE])
def test_a_damaged_run_does_not_hide_the_others(name, said):
    plain_run("runs/sound")
    (plain_run("runs/damaged") / name).write_text("{")
    assert {x["name"]: x["state"] for x in said("ls", "--json")} == {
        "sound": "complete",
        "damaged": "unreadable",
    }


def test_ls_with_nothing_to_list(said):
    assert said("ls", "--json") == []
    with pytest.raises(InputError, match="cannot list elsewhere"):
        said("ls", "elsewhere")


def test_latest_is_the_newest_by_date_unless_a_folder_has_that_name():
    with pytest.raises(InputError, match="there is none"):
        named_folder("latest")
    plain_run("runs/zz")
    plain_sweep("runs/aa", cell={})
    assert [named_folder(n) for n in ("latest", "latest/cell", "zz")] == [
        Path(p) for p in ("runs/aa", "runs/aa/cell", "runs/zz")
    ]
    plain_run("latest")
    assert named_folder("latest") == Path("latest")


def test_show_of_a_sweep_gives_verdicts_and_bears_a_cell_that_never_began(said):
    assert "regression" in said("show", gated_sweep()).splitlines()[2]
    early = plain_sweep("runs/early", begun={"finished": False}, waiting=None)
    found = said("show", early, "--json")
    assert (found["state"], [cell["done"] for cell in found["cells"]]) == ("incomplete", [12, 0])
    assert "killed" in said("show", early)


@pytest.mark.parametrize("samples_at_once", [1, 1000])
def test_json_that_is_shown_in_pieces_is_the_json_of_the_whole(samples_at_once, monkeypatch, capsys):
    monkeypatch.setattr("runner.cli.show._SAMPLES_AT_ONCE", samples_at_once)
    run = Run(plain_run("run", label="é\n\u202e"))
    assert run_command("show", "run", "--json") == 0
    assert capsys.readouterr().out == as_json(asdict(in_detail(run)) | {"results": run.results}) + "\n"


def test_an_onlooker_never_stands_in_the_way_of_a_claim():
    folder = plain_run("run")
    (folder / ".working").touch()  # as a kill leaves it
    with (folder / ".working").open() as suspended_onlooker:
        fcntl.flock(suspended_onlooker, fcntl.LOCK_SH)
        assert not is_claimed(folder)
        with claim(folder):
            assert is_claimed(folder)
    assert not is_claimed(folder)


def test_a_follower_takes_up_a_line_that_was_half_written():
    folder = plain_run("run", finished=False)
    path, follower = folder / "journal.jsonl", Follower()
    whole, done = path.read_bytes(), []
    for end in (0, whole.index(b"\n"), whole.index(b"\n") + 20, len(whole)):
        path.write_bytes(whole[:end])
        done.append(status_at(folder, follower).done)
    assert done == [0, 1, 1, 12]
    assert (status_at(folder, follower).outcomes, status_at(folder, follower).cost) == (
        {"correct": 9, "wrong": 3},
        3.0,
    )


def test_a_real_run_is_seen_running_and_then_killed(server, tmp_path, said):
    server.script = lambda call: Reply("\\boxed{1}", delay=0 if len(server.calls) <= 2 else 60)
    write_problems(tmp_path / "set.jsonl", [1] * 5)
    flags = ["--dataset", "set.jsonl", "--no-verify", "--concurrency", 1, "--run-dir", "runs/r"]
    process = start_aimo("eval", *model_flags(server), *flags, cwd=tmp_path)
    try:
        wait_until(lambda: len(journal(tmp_path / "runs/r", "reply")) == 2 and len(server.calls) == 3)
        before = contents("runs")
        found = said("show", "latest", "--json")
        assert (found["state"], found["done"], found["planned"], found["stopped"]) == ("running", 2, 5, None)
        assert found["service"]["tries"] == 2
        assert "left alone: it is in use" in said("prune", "runs", "--older-than", 0)
        assert contents("runs") == before
        threading.Timer(0.3, process.kill).start()
        assert "killed" in said("show", "latest", "--follow")
    finally:
        kill(process)
    assert said("ls", "--json")[0]["state"] == "incomplete"


def test_init_writes_every_config_and_replaces_none(said):
    Path("configs").mkdir()
    Path("configs/nightly.toml").write_text("mine")
    assert "kept   configs/nightly.toml" in said("init")
    shipped = {path.name: path.read_text() for path in (ROOT / "configs").glob("*.toml")}
    assert {p.name: p.read_text() for p in Path("configs").iterdir()} == shipped | {"nightly.toml": "mine"}

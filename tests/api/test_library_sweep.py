from pathlib import Path

import pytest

import runner
from testkit.commands import read_json, write_problems
from testkit.library import boxed
from testkit.loopback import Fault, Reply

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def config(server, tmp_path):
    write_problems(tmp_path / "set.jsonl", range(1, 9))
    models = "".join(
        f'[[models]]\nlabel = "{name}"\nmodel = "compatible/{name}"\nbase_url = "{server.base_url()}"\n'
        for name in "ab"
    )
    Path("night.toml").write_text(f'datasets = ["set.jsonl"]\nverify = false\nsamples = 99\n{models}')
    return "night.toml"


def test_a_sweep_gives_its_cells_and_writes_the_commands_files(config, capsys):
    night = runner.sweep(config, samples=2)
    assert (night.complete, night.gate) == (True, None)
    assert [(cell.label, cell.samples, cell.passed) for cell in night.cells] == [("a", 2, 8), ("b", 2, 8)]
    assert len(read_json(night.folder / "leaderboard.json")["cells"]) == 2
    assert "8/8" in repr(night)
    assert capsys.readouterr() == ("", "")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("baseline", "spared"), [("history", set()), ("previous", {"2", "3"}), ("runs/1", {"1", "3"})]
)
async def test_a_regression_is_seen_after_old_replies_are_deleted(baseline, spared, config, server, said):
    for name in "123":
        against = None if (name, baseline) == ("1", "runs/1") else baseline
        await runner.asweep(config, samples=2, run_dir=f"runs/{name}", baseline=against)
    said("prune", "runs", "--older-than", 0)
    assert {path.parts[1] for path in Path("runs").rglob("journal.*")} == spared
    server.script = lambda call: Reply(boxed(0))
    night = await runner.asweep(config, samples=2, baseline=baseline)
    assert night.gate.verdict == said("ls", "--json")[0]["verdict"] == "regression"


def test_a_sweep_raises_for_bad_input(config, server):
    for settings in ({"dry_run": True}, {"sampels": 2}):
        with pytest.raises(runner.InputError, match="sweep: "):
            runner.sweep(config, **settings)
    assert not server.calls
    server.script = lambda call: Fault(401)
    with pytest.raises(runner.InputError, match="401"):
        runner.sweep(config, samples=1)

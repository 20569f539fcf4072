import json
from pathlib import Path

import pytest

from runner.providers.presets import PRESETS
from testkit.commands import model_flags, write_problems
from testkit.stored import run_command


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty working folder with two problems, and no key or address from the real environment."""
    monkeypatch.chdir(tmp_path)
    for preset in PRESETS.values():
        for name in (*preset.key_envs, preset.base_url_env or "AIMO_MODEL"):
            monkeypatch.delenv(name, raising=False)
    # A command freezes the heap, which would leak each test's garbage into the rest of the suite.
    monkeypatch.setattr("gc.freeze", lambda: None)
    write_problems(tmp_path / "set.jsonl", [1, 2])
    return tmp_path


@pytest.fixture
def evaluate(server):
    def run(*flags, folder="runs/theirs"):
        common = ("--dataset", "set.jsonl", "--no-verify", "--run-dir", folder)
        return run_command("eval", *model_flags(server), *common, *flags)

    return run


@pytest.fixture
def sweep(server):
    Path("sweep.toml").write_text(
        f'dataset = "set.jsonl"\nverify = false\nmax_attempts = 1\nbase_url = "{server.base_url()}"\n'
        'models = ["compatible/a", "compatible/b"]\n'
    )
    return lambda *flags, folder="runs/night": run_command("sweep", "sweep.toml", "--run-dir", folder, *flags)


@pytest.fixture
def edit():
    def change(path, part, **values):
        stored = json.loads(Path(path).read_text())
        stored[part] |= values
        Path(path).write_text(json.dumps(stored))

    return change

import json

import pytest

from tests.support.stored import run_command


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def said(capsys):
    """What a command prints, decoded if it was asked for JSON."""

    def run(*arguments):
        capsys.readouterr()
        assert run_command(*arguments) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("runner.runs.index.BLOCK_BYTES", 500)
    monkeypatch.setattr("runner.runs.index.INDEXED_FROM_BYTES", 0)
    monkeypatch.setattr("runner.runs.pruner.INDEXED_FROM_BYTES", 0)

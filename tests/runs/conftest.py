import pytest


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("runner.runs.pruner.INDEXED_FROM_BYTES", 0)  # first, since it copies the index's
    monkeypatch.setattr("runner.runs.index.BLOCK_BYTES", 500)
    monkeypatch.setattr("runner.runs.index.INDEXED_FROM_BYTES", 0)


@pytest.fixture(autouse=True)
def in_its_own_folder(here):
    pass

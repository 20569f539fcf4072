import gc
import json
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_data():
    """Real contest files, which may not be redistributed and so live beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real contest files in ../shared/data")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _kept_folders(tmp_path_factory):
    """A library run that is cut short keeps its temporary folder, which pytest should clear away."""
    making = partial(tempfile.mkdtemp, dir=tmp_path_factory.mktemp("kept"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runner.actions.scratch.mkdtemp", making)
        yield


@pytest.fixture(scope="session", autouse=True)
def _without_waiting_for_the_disk():
    """Only a power cut could tell, and no test makes one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: None)
        yield


@pytest.fixture
def server():
    from testkit.loopback import Loopback

    with Loopback() as running:
        yield running


@pytest.fixture
def keys(monkeypatch):
    from testkit.library import KEYS

    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)


@pytest.fixture
def said(capsys):
    """What a command prints, decoded if it was asked for JSON."""

    from testkit.stored import run_command

    def run(*arguments):
        capsys.readouterr()
        assert run_command(*arguments) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_collection_finish():
    # Or every full collection of garbage would walk all the tests and their imports again.
    gc.freeze()

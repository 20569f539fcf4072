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


@pytest.fixture
def server():
    from tests.support.loopback import Loopback

    with Loopback() as running:
        yield running


@pytest.fixture
def keys(monkeypatch):
    from tests.support.library import KEYS

    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)

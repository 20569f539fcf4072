import os
from pathlib import Path

import pytest

from testkit.commands import ROOT

# scripts/check_release names a folder that a release has just written.
FIXTURES = Path(os.environ.get("AIMO_RELEASE_FIXTURES") or ROOT / "tests" / "fixtures" / "releases")


@pytest.fixture(params=sorted(FIXTURES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    """The folder of one release's runs and interface.json. Copy a run before changing it."""
    return request.param

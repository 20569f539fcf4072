import pytest

from testkit.released_runs import FIXTURES


@pytest.fixture(params=sorted(FIXTURES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    """The folder of one release's runs. Copy a run before changing it."""
    return request.param

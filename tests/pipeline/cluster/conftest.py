import pytest

from testkit.cluster import Cluster


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """Two workers of one thread each, for tests that kill neither."""
    with Cluster(tmp_path_factory.mktemp("cluster"), workers=2) as running:
        yield running


@pytest.fixture
def cluster(tmp_path):
    """A scheduler with no workers yet."""
    with Cluster(tmp_path / "cluster") as running:
        yield running

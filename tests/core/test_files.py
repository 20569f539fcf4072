import pytest

from runner.core.errors import StorageError
from runner.core.files import replacing


def test_of_two_writers_the_later_one_gives_a_whole_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_bytes(b"old")
    earlier = replacing(path)
    earlier.__enter__().write(b"earlier")
    with replacing(path) as later:
        later.write(b"la")
        with pytest.raises(StorageError, match="another process is writing it"):
            earlier.__exit__(None, None, None)
        assert path.read_bytes() == b"old"
        later.write(b"ter")
    assert [(one.name, one.read_bytes()) for one in tmp_path.iterdir()] == [("report.html", b"later")]

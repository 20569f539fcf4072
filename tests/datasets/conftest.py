import pytest

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.datasets.load import load_dataset


@pytest.fixture
def load(tmp_path):
    """Loads text or bytes as a dataset, from a file whose name says nothing about its format."""

    def load(content, **settings):
        path = tmp_path / "set.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(Settings(dataset=str(path), **settings))

    return load


@pytest.fixture
def without_a_child(monkeypatch):
    """Parquet and Arrow are read in this process, which spares starting pyarrow for each file."""
    from runner.datasets.columnar import read_columnar

    monkeypatch.setattr(
        "runner.datasets.formats.call_in_child", lambda _, *arguments, **options: read_columnar(*arguments)
    )


@pytest.fixture
def refusal(load):
    def refusal(content, **settings):
        with pytest.raises(InputError) as caught:
            load(content, **settings)
        return str(caught.value)

    return refusal

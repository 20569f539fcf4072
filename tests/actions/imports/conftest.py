import pytest

from runner.actions.imports.imported_run import import_logs
from runner.config.settings import Settings


@pytest.fixture
def take(tmp_path):
    """Imports paths, or texts and bytes saved as files."""

    def take(*logs, response=None, **settings):
        paths = []
        for number, log in enumerate(logs):
            if isinstance(log, str | bytes):
                content, log = log, tmp_path / f"log{number}"
                log.write_bytes(content.encode() if isinstance(content, str) else content)
            paths.append(log)
        asked = Settings(**{"samples": 1000, "run_dir": str(tmp_path / "run")} | settings)
        return import_logs(paths, asked, response)

    return take

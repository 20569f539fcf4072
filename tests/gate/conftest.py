from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import pytest

from runner.actions.engine import Engine
from runner.actions.work import carry_out, prepare_sweep
from runner.cli.work import exit_status
from testkit.commands import read_json
from testkit.nights import Host, write_config


@dataclass
class Night:
    folder: Path
    status: int
    said: str

    @property
    def gate(self):
        return read_json(self.folder / "gate.json")

    @property
    def cells(self):
        return {cell["label"]: cell for cell in self.gate["cells"]}

    @property
    def verdicts(self):
        return {label: cell["verdict"] for label, cell in self.cells.items()}

    def file(self, label, name):
        return read_json(self.folder / f"{label}--set" / name)


class Nights:
    """Sweeps in this process, in runs/1, runs/2 and so on. Six problems and a wide margin keep them quick."""

    def __init__(self, home, server):
        self.home, self.server, self.count = home, server, 0
        self.host = server.script = Host()
        self.settings = {"baseline": "history", "samples": 6, "margin": 0.3}

    def prepare(self, models, again=None, **settings):
        config = write_config(self.home, self.server, models, **self.settings | settings)
        self.count += not again
        return prepare_sweep(
            config, {"run_dir": str(again.folder if again else self.home / "runs" / str(self.count))}
        )

    def __call__(self, rates, models=None, drive=Engine.run, **settings):
        self.host.rates |= rates
        work = self.prepare(models or list(rates), **settings)
        said = list(work.warnings)
        outcome = anyio.run(partial(carry_out, work, said.append, drive=drive))
        return Night(work.folder, exit_status(outcome), "\n".join(said))

    def histories(self):
        return [read_json(path) for path in (self.home / "runs" / ".history").glob("*.json")]


@pytest.fixture
def with_reports():
    """Most tests leave the HTML out, since it takes longer than their nights."""


@pytest.fixture
def night(server, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "with_reports" not in request.fixturenames:
        monkeypatch.setattr("runner.reports.html.write_report", lambda runs, path, **options: None)
    return Nights(tmp_path, server)

"""What stands in for a page that takes seconds to make: a notice, and the transcript that a link names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup
from msgspec import json

from runner.reports.html.boards import enter
from runner.reports.html.markup import render
from runner.reports.html.maths import PIECES
from runner.reports.html.opening import cell_folders
from runner.reports.viewer.open_page import Wanted, whole_transcript
from runner.runs.journal import journal_path
from runner.runs.ledger import Ledger
from runner.runs.run import Run
from runner.runs.stored import StoredRun

# Either takes about a second.
SLOW_SAMPLES = 20_000
_SLOW_BYTES = 200 * 2**20
_SCRIPTS = ("dom.js", "address.js", "plot.js", "maths.js", "prose.js", "reader.js", "cover.js")


class Cover:
    """It reads locks, and of a journal only the one sample."""

    def __init__(self, folders: Sequence[Path]) -> None:
        cells = (cell for folder in folders for cell in cell_folders(folder))
        self._runs = [StoredRun(cell) for cell in cells if journal_path(cell).exists()]
        self._samples = sum(run.lock.dataset.problems * run.settings.samples for run in self._runs)

    def is_needed(self) -> bool:
        size = sum(journal_path(run.folder).stat().st_size for run in self._runs)
        return self._samples > SLOW_SAMPLES or size > _SLOW_BYTES

    def html(self, whole_address: str) -> bytes:
        data = Markup(json.encode({"pieces": PIECES}).replace(b"<", rb"\u003c").decode())
        values = {"title": f"Reading {self._samples:,} samples", "whole": whole_address, "data": data}
        return b"".join(render("cover.html", _SCRIPTS, served=True, **values))

    def transcript(self, wanted: Wanted) -> dict[str, Any] | None:
        stored = next((run for run in self._runs if run.lock.run_id == wanted.run), None)
        if stored is None or wanted.sample not in range(stored.settings.samples) or self._is_renamed(stored):
            return None
        read = stored.transcript(wanted.problem, wanted.sample or 0)
        (entrant,) = enter([Run(stored.folder, stored.lock, [read.problem], Ledger([], 1))])
        return whole_transcript(entrant, 0, read, {}) | {"name": stored.lock.name}

    def _is_renamed(self, stored: StoredRun) -> bool:
        """Whether the page may call its problems by the ids that another run has for them."""
        own, others = stored.lock.dataset, (run.lock.dataset for run in self._runs)
        return any(other.problems == own.problems and other.sha256 != own.sha256 for other in others)

"""What stands in for a page that takes seconds to make: a notice, and the transcript that a link names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.reports.html.entrants import Entrant, PageDataset
from runner.reports.html.markup import render, script_data
from runner.reports.html.maths import PIECES
from runner.reports.viewer.open_page import Wanted, whole_transcript
from runner.runs.finder import open_all, runs_of
from runner.runs.run import Run
from runner.runs.transcripts import read_transcript

# Either takes about a second.
SLOW_SAMPLES = 20_000
_SLOW_BYTES = 200 * 2**20
_SCRIPTS = ("dom.js", "address.js", "plot.js", "maths.js", "prose.js", "reader.js", "cover.js")


class Cover:
    """The stand-in for a slow page. It reads locks, and of a journal only the one sample."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._runs = [run for run in runs_of(open_all(folders)) if run.journal.path.exists()]
        self._samples = sum(run.lock.dataset.problems * run.settings.samples for run in self._runs)

    def is_needed(self) -> bool:
        size = sum(run.journal.stored_bytes() for run in self._runs)
        return self._samples > SLOW_SAMPLES or size > _SLOW_BYTES

    def html(self, whole_address: str) -> bytes:
        data = script_data({"pieces": PIECES})
        values = {"title": f"Reading {self._samples:,} samples", "whole": whole_address, "data": data}
        return b"".join(render("cover.html", _SCRIPTS, served=True, **values))

    def transcript(self, wanted: Wanted) -> dict[str, Any] | None:
        run = next((run for run in self._runs if run.lock.run_id == wanted.run), None)
        if run is None or wanted.sample not in range(run.settings.samples):
            return None
        if any(
            other.lock.dataset.sha256 != run.lock.dataset.sha256
            for other in self._runs
            if _may_share(run, other)
        ):
            return None  # the page may call its problems by the ids that another run has for them
        read = read_transcript(run, wanted.problem, wanted.sample or 0)
        entrant = Entrant(wanted.run, run, PageDataset(0, "", run.problems), range(len(run.problems)))
        return whole_transcript(entrant, run.problems.index(read.problem), read, {}) | {"name": run.lock.name}


def _may_share(run: Run, other: Run) -> bool:
    """Whether two runs may be on one table. A sweep keeps its datasets apart."""
    return not (run.cell and other.cell and run.cell.dataset != other.cell.dataset)

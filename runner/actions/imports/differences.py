"""The samples on which our verdict is not the other tool's."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from runner.actions.imports.replies import Reply
from runner.core.files import write_file
from runner.core.textfiles import csv_cell, shortened
from runner.core.words import counted
from runner.reports.text import table
from runner.runs.folder import DIFFERENCES
from runner.runs.run import Run

_COLUMNS = ("task_id", "sample", "expected", "answer", "outcome", "their_answer", "their_outcome")
_HEADINGS = ("Problem", "Sample", "Expected", "We read", "Ours", "They read", "Theirs")
_SHOWN_ROWS, _SHOWN_CHARS = 20, 30


@dataclass
class Differences:
    tool: str
    judged: int = 0  # samples on which both have a verdict
    ours: int = 0  # of those, the correct ones
    theirs: int = 0
    rows: list[tuple[str, ...]] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [_COLUMNS, *(map(csv_cell, row) for row in self.rows)]
        )
        write_file(folder / DIFFERENCES, [text.getvalue().encode(errors="replace")])

    def text(self, folder: Path) -> str:
        if not self.judged:
            return "The log holds no verdict on single samples to compare ours with."
        if not self.rows:
            return f"We agree with {self.tool} on all {counted(self.judged, 'verdict')}."
        short = [
            tuple(shortened(" ".join(cell.split()), _SHOWN_CHARS) for cell in row)
            for row in self.rows[:_SHOWN_ROWS]
        ]
        return (
            f"We differ from {self.tool} on {len(self.rows):,} of {counted(self.judged, 'verdict')}: "
            f"{self.ours:,} correct here, {self.theirs:,} there.\n\n{table([_HEADINGS, *short])}\n\n"
            f"All are in {folder / DIFFERENCES}; `aimo show RUN PROBLEM --sample N` prints a reply."
        )


def find_differences(run: Run, samples: Iterable[tuple[int, int, Reply]], tool: str) -> Differences:
    found, graded = Differences(tool), lru_cache(maxsize=4096)(run.graded)
    differing = []
    for row, number, reply in samples:
        problem = run.problems[row]
        if reply.verdict is None or not problem.answers:
            continue
        sample = graded(row)[number]
        found.judged += 1
        found.ours += sample.outcome == "correct"
        found.theirs += reply.verdict
        if (sample.outcome == "correct") != reply.verdict:
            expected = " or ".join(map(str, problem.answers))
            ours = ("" if sample.answer is None else str(sample.answer), sample.outcome)
            theirs = (reply.extracted, "correct" if reply.verdict else "wrong")
            differing.append((row, number, (problem.id, str(number), expected, *ours, *theirs)))
    found.rows = [cells for _, _, cells in sorted(differing)]
    return found

"""A log as a table of samples, which is what the reader of every format returns."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from runner.core.errors import InputError
from runner.core.textfiles import read_text
from runner.datasets.rows import BadRow, InputRow

_MOST_ABSENT = 100_000
SampleName = tuple[str, int]  # the `id` of its row, and its number


@dataclass
class Log:
    """A log as a table of samples. What is known of it may grow while its rows are taken."""

    name: str
    tool: str = "the log"  # whose verdicts it holds
    rows: Iterable[InputRow | BadRow] = ()
    model: str | None = None
    number: int = 0  # of its samples, where each has a file of its own
    sampling: dict[str, Any] = field(default_factory=dict)
    task: str = ""  # logs of one task give a problem the same id
    absent: list[SampleName] = field(default_factory=list)  # planned by the tool, but not logged
    unfinished: str | None = None  # how the tool says so, and what to do
    last_wins: bool = False  # a sample that is logged again replaces the earlier one, whatever that was
    warnings: list[str] = field(default_factory=list)

    def expect(self, planned: Iterable[SampleName], logged: Collection[SampleName] = ()) -> None:
        """Note which samples of the tool's plan are absent."""
        self.absent = list(islice((name for name in planned if name not in logged), _MOST_ABSENT + 1))
        if len(self.absent) > _MOST_ABSENT:
            raise InputError(f"{self.name} lacks more than {_MOST_ABSENT:,} of its samples; finish it first")

    def unbounded(self) -> InputError:
        """The error for an unfinished log whose score has no bounds."""
        return InputError(f"{self.name} is unfinished, and does not show what it lacks: {self.unfinished}")


def stand_in_ids(count: int) -> list[str]:
    """Ids for problems that a log counts, but neither holds nor names."""
    return [f"absent-{number + 1}" for number in range(min(count, _MOST_ABSENT + 1))]


def summary_at(path: Path) -> Any:
    """The JSON in which a tool sums up its run, or None if there is none to be read."""
    try:
        return json.loads(read_text(path, "log")) if path.is_file() else None
    except (InputError, ValueError, RecursionError):
        return None

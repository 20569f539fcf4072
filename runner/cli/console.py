"""Exit statuses, and the two output streams."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum

from runner.textfiles import printable


class Exit(IntEnum):
    COMPLETE = 0
    REGRESSION = 1  # also: does not reproduce
    BAD_INPUT = 2
    INCOMPLETE = 3
    INCONCLUSIVE = 4
    FAULT = 70  # a bug of ours, which a nightly job must not take for a regression
    INTERRUPTED = 130


def show(text: str) -> None:
    """A result."""
    print(printable(text, lines=True), flush=True)


def note(text: str) -> None:
    """Progress or an error. A log that cannot be written must not end a run."""
    with suppress(OSError):
        print(printable(text, lines=True), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        note(f"warning: {warning}")

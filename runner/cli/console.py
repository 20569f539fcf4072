"""Exit statuses, and the two output streams."""

import logging
import os
import sys
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from typing import TextIO

from runner.core.textfiles import printable


class Exit(IntEnum):
    COMPLETE = 0
    REGRESSION = 1  # also: does not reproduce
    BAD_INPUT = 2
    INCOMPLETE = 3
    INCONCLUSIVE = 4
    FAULT = 70  # a bug of ours, which a nightly job must not take for a regression
    INTERRUPTED = 130


VERDICT_EXITS = {"pass": Exit.COMPLETE, "regression": Exit.REGRESSION, "inconclusive": Exit.INCONCLUSIVE}


def show(text: str) -> None:
    """A result."""
    print(_fitted(text, sys.stdout), flush=True)


def show_json(text: str) -> None:
    """Never folded, since it may be copied from the terminal."""
    print(printable(text, lines=True), flush=True)


def show_ascii_json(pieces: Iterable[str]) -> None:
    """JSON that may be too long to hold. In ASCII, it has nothing that a terminal would obey."""
    sys.stdout.writelines(pieces)
    print(flush=True)


def note(text: str, *, fold: bool = True) -> None:
    """Progress or an error. A log that cannot be written must not end a run."""
    with suppress(OSError):
        print(_fitted(text, sys.stderr) if fold else printable(text), file=sys.stderr, flush=True)


def terminal_width(stream: TextIO) -> int | None:
    """None for a file or a pipe."""
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or None
    return None


def _fitted(text: str, stream: TextIO) -> str:
    """A terminal would break a long line in mid-word. In a log it stays whole, for grep."""
    text, width = printable(text, lines=True), terminal_width(stream)
    return text if width is None else "\n".join(_folded(line, width) for line in text.split("\n"))


def _folded(line: str, width: int) -> str:
    if len(line) <= width or line.startswith("  --"):  # flags are there to be copied
        return line
    indent = " " * min(max(2, len(line) - len(line.lstrip(" "))), width // 2)
    return textwrap.fill(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        note(f"warning: {warning}")


class _WarningPrinter(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (warning := self.format(record)) not in self._printed:
            self._printed.add(warning)
            warn([warning])


def print_logged_warnings() -> None:
    """Each is printed once, though a sweep may read the same file for every cell."""
    logger = logging.getLogger("runner")
    logger.handlers = [_WarningPrinter()]
    logger.propagate = False


def open_closed_streams() -> None:
    """After `>&-`, the next file or socket opened would take that descriptor and receive the output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # Opened in this order, each gets the lowest free descriptor, which is its own.
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))

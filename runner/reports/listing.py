"""Stored runs as a table, for `aimo ls`."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from runner.core.textfiles import printable
from runner.reports.text import counted, dollars, percent, table
from runner.runs.status import Listed

_HEADINGS = ("Name", "Date", "Score", "avg", "Verdict", "Cost", "State", "Holds")


def as_json(value: object) -> str:
    """In ASCII, so that nothing in it is altered on its way to a terminal."""
    return json.dumps(msgspec.to_builtins(value), indent=2)


def listing_text(found: Sequence[Listed], width: int | None = None) -> str:
    """A line for each or, where that is wider than `width`, its figures under its name."""
    rows = [_HEADINGS, *map(_row, found)]
    text = table(rows, right=(2, 3, 5))
    if width is None or max(map(len, text.split("\n"))) <= width:
        return text
    heading, *figures = table([("", *row[1:-1]) for row in rows], right=(2, 3, 5)).split("\n")
    titles = (printable(f"{row[0]}: {row[-1]}") for row in rows[1:])
    return "\n".join([heading, *map("\n".join, zip(titles, figures, strict=True))])


def local_time(stamp: str) -> str:
    with suppress(ValueError, OverflowError):
        return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M}"
    return "-"


def _row(listed: Listed) -> tuple[str, ...]:
    runs = listed.cells or [listed]
    return (
        listed.name,
        local_time(listed.created),
        _span(run.score for run in runs),
        _span(run.avg for run in runs),
        listed.verdict or "-",
        "-" if listed.cost is None else dollars(listed.cost),
        listed.state,
        _holds(listed) + (f"; {counted(len(listed.caveats), 'caveat')}" if listed.caveats else ""),
    )


def _span(shares: Iterable[float | None]) -> str:
    known = sorted(share for share in shares if share is not None)
    return "-".join(dict.fromkeys(map(percent, known[:1] + known[-1:]))) or "-"


def _holds(listed: Listed) -> str:
    if listed.kind == "sweep":
        return f"a sweep of {counted(len(listed.cells), 'cell')}" if listed.cells else "a sweep"
    return f"{listed.label} on {Path(listed.dataset or '').name}" if listed.label else "-"

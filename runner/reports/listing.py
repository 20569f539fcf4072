"""Stored runs as a table, for `aimo ls`."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from runner.core.textfiles import printable
from runner.core.words import counted, dollars, percent
from runner.reports.text import table
from runner.runs.status import Status

_HEADINGS = ("Name", "Date", "Score", "avg", "Verdict", "Cost", "State", "Holds")
_LISTED = ("name", "path", "kind", "created", "label", "dataset", "state", "score", "avg", "verdict", "cost")


def as_json(value: object) -> str:
    """The value as JSON in ASCII, so that nothing in it is altered on its way to a terminal."""
    return json.dumps(msgspec.to_builtins(value), indent=2)


def listed_fields(status: Status) -> dict[str, object]:
    """What `aimo ls --json` gives of a status: the fields that need no journal."""
    fields = {name: getattr(status, name) for name in _LISTED}
    return fields | {
        "caveats": status.caveat_kinds,
        "error": status.error,
        "cells": list(map(listed_fields, status.cells)),
    }


def listing_text(found: Sequence[Status], width: int | None = None) -> str:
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


def _row(status: Status) -> tuple[str, ...]:
    runs = status.cells or [status]
    return (
        status.name,
        local_time(status.created),
        _span(run.score for run in runs),
        _span(run.avg for run in runs),
        status.verdict or "-",
        "-" if status.cost is None else dollars(status.cost),
        status.state,
        _holds(status) + (f"; {counted(len(status.caveat_kinds), 'caveat')}" if status.caveats else ""),
    )


def _span(shares: Iterable[float | None]) -> str:
    known = sorted(share for share in shares if share is not None)
    return "-".join(dict.fromkeys(map(percent, known[:1] + known[-1:]))) or "-"


def _holds(status: Status) -> str:
    if status.kind == "sweep":
        return f"a sweep of {counted(len(status.cells), 'cell')}" if status.cells else "a sweep"
    return f"{status.label} on {Path(status.dataset or '').name}" if status.label else "-"

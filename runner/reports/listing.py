"""Stored runs as a list, for `aimo ls` and the viewer."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runner.core.textfiles import shortened
from runner.core.words import counted, dollars, listed, percent
from runner.reports.text import brief_share, brief_tokens, table, wrapped
from runner.runs.gate_file import CellVerdict, verdict_details
from runner.runs.status import Status

_HEADINGS = ("Name", "Date", "Score", "avg", "Trunc.", "Tokens", "Verdict", "Cost", "State", "Holds")
_FIGURES = ("Score", "avg", "Trunc.", "Tokens", "Cost")
_MOVABLE = ("Date", "Verdict", "State")  # in this order, they join the name where a line has no room
_MOST_NAMED = 3
_CAUSE_CHARS = 240
_LISTED = (
    *("name", "path", "kind", "created", "label", "dataset", "state", "score", "avg"),
    *("truncated_share", "mean_output_tokens", "verdict", "cost"),
)


class Concern(NamedTuple):
    """Something about a night that calls for attention. It holds users' text, unescaped."""

    tone: str  # a verdict or a state
    who: str
    what: str


def badges(status: Status) -> list[str]:
    """Its verdict and its state. An unfinished cell hides no regression in another."""
    if status.state == "running":
        return ["under way"]
    state = "killed" if status.was_killed else status.state
    if status.state == "complete":
        return [status.verdict or state]
    return ["regression", state] if status.verdict == "regression" else [state]


def findings(status: Status) -> list[Concern]:
    """The worst verdicts with their cells and changes, and then why cells are incomplete."""
    if status.state == "running":
        return []
    alarms = [(cell, own) for cell, own in status.alarms if own.verdict != "incomplete"]
    # Most nights with few samples have inconclusive cells, which would bury the rest.
    judged = [(cell, own) for cell, own in alarms if own.has_moved]
    named = judged[:_MOST_NAMED] or alarms[:1]
    found = [Concern(own.verdict, _who(cell), _in_brief(own)) for cell, own in named]
    if rest := judged[_MOST_NAMED:]:
        found.append(Concern(rest[0][1].verdict, counted(len(rest), "more cell"), "fell or changed"))
    if status.gate and status.gate.missing:
        found.append(Concern("inconclusive", listed(status.gate.missing), "only in the baseline"))
    causes: dict[str, list[Status]] = {}
    for cell in status.cells or [status]:
        if cause := _cause(cell):
            causes.setdefault(shortened(cause, _CAUSE_CHARS), []).append(cell)
    for cause, cells in list(causes.items())[:_MOST_NAMED]:
        who = counted(len(cells), "cell") if cells[1:] else _who(cells[0])
        found.append(Concern("incomplete", who, f"incomplete: {cause}"))
    return found


def _in_brief(own: CellVerdict) -> str:
    """Its details, without advice, and without the drift that would repeat a regression."""
    reason = own.reason if own.difference is None else None
    return verdict_details(replace(own, reason=reason, drift=None if own.nights_running else own.drift))


def _cause(run: Status) -> str | None:
    if run.stopped:
        return run.stopped.words
    return (run.error or "it has not begun") if run.kind == "cell" and not run.model else None


def _who(run: Status) -> str:
    return f"{run.label} on {Path(run.dataset or '').name}"


def as_json(value: object) -> str:
    """The value as JSON in ASCII, so that nothing in it is altered on its way to a terminal."""
    return json.dumps(msgspec.to_builtins(value), indent=2)


def json_pieces(value: object, newline: str = "\n") -> Iterator[str]:
    """The text of `as_json`, in pieces. An iterator in a dict is a list that is never all in memory."""
    if not isinstance(value, dict | Iterator):
        yield as_json(value).replace("\n", newline)
        return
    if isinstance(value, dict):
        opening, closing, items = "{", "}", ((f"{as_json(key)}: ", item) for key, item in value.items())
    else:
        opening, closing, items = "[", "]", (("", item) for item in value)
    inner, before = newline + "  ", opening
    for name, item in items:
        yield before + inner + name
        yield from json_pieces(item, inner)
        before = ","
    yield opening + closing if before == opening else newline + closing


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
    rows = [dict(zip(_HEADINGS, row, strict=True)) for row in (_HEADINGS, *map(_row, found))]
    lines = _lines(rows, _HEADINGS)
    if width is None or max(map(len, lines)) <= width:
        return "\n".join(lines)
    for count in range(len(_MOVABLE) + 1):
        moved = _MOVABLE[:count]
        heading, *figures = lines = _lines(rows, ["", *(h for h in _HEADINGS[1:-1] if h not in moved)])
        if max(map(len, lines)) <= width:
            break
    titles = (
        wrapped("; ".join([f"{row['Name']}: {row['Holds']}", *(row[h] for h in moved if row[h] != "-")]))
        for row in rows[1:]
    )
    return "\n".join([heading, *map("\n".join, zip(titles, figures, strict=True))])


def _lines(rows: Sequence[dict[str, str]], headings: Sequence[str]) -> list[str]:
    right = [place for place, heading in enumerate(headings) if heading in _FIGURES]
    return table([[row.get(heading, "") for heading in headings] for row in rows], right=right).split("\n")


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
        _span((run.truncated_share for run in runs), brief_share),
        _span((run.mean_output_tokens for run in runs), brief_tokens),
        status.verdict or "-",
        "-" if status.cost is None else dollars(status.cost),
        status.state,
        _holds(status) + (f"; {counted(len(status.caveat_kinds), 'caveat')}" if status.caveats else ""),
    )


def _span(values: Iterable[float | None], words: Callable[[float], str] = percent) -> str:
    known = sorted(value for value in values if value is not None)
    return "-".join(dict.fromkeys(map(words, known[:1] + known[-1:]))) or "-"


def _holds(status: Status) -> str:
    if status.kind == "sweep":
        return f"a sweep of {counted(len(status.cells), 'cell')}" if status.cells else "a sweep"
    return _who(status) if status.label else "-"

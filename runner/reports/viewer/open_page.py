"""Answering what an open page asks: which samples match its filters, and one transcript in full."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from runner.core.errors import InputError
from runner.reports.html.entrants import Entrant
from runner.reports.html.maths import Formulas, add_formulas
from runner.reports.html.page import Page, ViewerAdditions
from runner.reports.html.search import search
from runner.reports.html.shortlist import Pick, is_doubtful
from runner.reports.html.survey import cause_of
from runner.reports.html.transcripts import (
    attempt_steps,
    check_step,
    heading,
    heading_texts,
    listing,
    typeset_texts,
)
from runner.reports.viewer.catalogue import Catalogue
from runner.runs.entries import Checked
from runner.runs.finder import open_all, runs_of, with_samples
from runner.runs.transcripts import Transcript, read_transcript

_WHOLE = sys.maxsize
_TEX_CHARS = 1_000_000


class PrunedError(InputError):
    """Every run that a page would hold has lost its replies."""


class Filters(Struct, frozen=True):
    runs: list[str]
    most: Annotated[int, Meta(ge=1, le=1_000_000)]
    only_problem: str = ""
    outcome: str = ""
    check: str = ""
    cause: str = ""
    doubtful: str = ""
    find: str = ""


class Wanted(Struct, frozen=True):
    run: str
    problem: str
    sample: int | None


class OpenPage:
    """The runs as they stood when their page was asked for. A transcript is read afresh."""

    def __init__(self, catalogue: Catalogue, names: Sequence[str]) -> None:
        self._survey = partial(catalogue.for_page, names)
        around = self._survey()
        self._outline, self._stamps = around.outline, _stamps(around.folders)
        stored = open_all(around.folders)
        if all(one.runs and all(run.has_lost_journal for run in one.runs) for one in stored):
            raise PrunedError("its replies were pruned")
        runs, notices = with_samples(stored, has_trend=True)
        pruned = dict.fromkeys((run for run in runs_of(stored) if run.has_lost_journal), "")
        self.page = Page(runs, {**around.scored, **pruned}, ViewerAdditions(notices, around.nights))
        self._entrants = {entrant.id: entrant for entrant in self.page.entrants}

    @cached_property
    def html(self) -> bytes:
        return b"".join(self.page.pieces())

    def is_stale(self) -> bool:
        around = self._survey()
        return (around.outline, _stamps(around.folders)) != (self._outline, self._stamps)

    def samples(self, filters: Filters) -> dict[str, Any]:
        """The samples that match, and their `count`, which is None if there are more than were asked for."""
        entrants = [self._entrant(name) for name in filters.runs]
        offered = _found(entrants, filters.find) if filters.find else _in_order(entrants, filters)
        matching = (pair for pair in offered if self._matches(*pair, filters))
        found = [listing(e, pick, self.page.causes[e]) for e, pick in islice(matching, filters.most + 1)]
        shown = sorted(found[: filters.most], key=lambda sample: sample["row"])
        return {"samples": shown, "count": len(found) if len(found) <= filters.most else None}

    def transcript(self, wanted: Wanted) -> dict[str, Any] | None:
        entrant = self._entrant(wanted.run)
        row, run = _row_of(entrant, wanted.problem), entrant.run
        if row is None or wanted.sample not in range(run.settings.samples):
            return None
        read = read_transcript(run, run.problems[row].id, wanted.sample or 0)
        return whole_transcript(entrant, row, read, self.page.causes[entrant])

    def _entrant(self, name: str) -> Entrant:
        if name not in self._entrants:
            raise InputError(f"this page has no run {name!r:.80}; reload it")
        return self._entrants[name]

    def _matches(self, entrant: Entrant, pick: Pick, filters: Filters) -> bool:
        sample = pick.sample
        return (
            filters.outcome in ("", sample.outcome)
            and filters.check in ("", sample.check)
            and (not filters.only_problem or filters.only_problem == entrant.problem_id(pick.row))
            and (not filters.cause or filters.cause == cause_of(sample, self.page.causes[entrant]))
            and (not filters.doubtful or is_doubtful(sample, entrant.run.grading))
            and (sample.outcome not in ("pending", "skipped") or bool(filters.outcome))
        )


def whole_transcript(
    entrant: Entrant, row: int, read: Transcript, causes: Mapping[str, int]
) -> dict[str, Any]:
    steps = attempt_steps(read.records, read.sample, entrant.run.settings.extract, _WHOLE)
    checks = [record for record in read.records if isinstance(record, Checked)]
    steps += [check_step(check, _WHOLE) for check in checks[-1:]]
    formulas: Formulas = {}
    above = heading(entrant, pick := Pick(row, read.sample), read.records)
    add_formulas(formulas, [*heading_texts(above), read.problem.text, *typeset_texts(steps)], _TEX_CHARS)
    whole = {"steps": steps, "question": [read.problem.text], "formulas": formulas}
    return listing(entrant, pick, causes) | above | whole


def _stamps(folders: Sequence[Path]) -> dict[Path, tuple[int, int]]:
    """The size and time of each file in these runs, or in these sweeps and their cells."""
    stamps = {}
    for path in (path for folder in folders for pattern in ("*", "*/*") for path in folder.glob(pattern)):
        with suppress(OSError):  # a run under way replaces files
            status = path.stat()
            stamps[path] = status.st_size, status.st_mtime_ns
    return stamps


def _found(entrants: Sequence[Entrant], text: str) -> Iterator[tuple[Entrant, Pick]]:
    for entrant in entrants:
        yield from (
            (entrant, Pick(row, entrant.run.graded(row)[index])) for row, index in search(entrant.run, text)
        )


def _in_order(entrants: Sequence[Entrant], filters: Filters) -> Iterator[tuple[Entrant, Pick]]:
    """The samples of the first run's dataset, problem by problem, as the page lists them."""
    own_rows = {
        e: {shared: row for row, shared in enumerate(e.rows)}
        for e in entrants
        if e.dataset is entrants[0].dataset
    }
    for shared_row, problem in enumerate(entrants[0].dataset.problems if entrants else ()):
        for entrant, rows in own_rows.items() if filters.only_problem in ("", problem.id) else ():
            if (row := rows.get(shared_row)) is not None:
                yield from ((entrant, Pick(row, sample)) for sample in entrant.run.graded(row))


def _row_of(entrant: Entrant, problem_id: str) -> int | None:
    return next((row for row in range(len(entrant.rows)) if entrant.problem_id(row) == problem_id), None)

"""What a cell is known by from night to night, and what one of its runs counts for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from runner.config.roles import Role
from runner.config.settings import DEFAULTS, named
from runner.core.lazy import np
from runner.core.records import Problem
from runner.gate.looks import Counts
from runner.runs.identity import content_keys, digest, problem_groups
from runner.runs.lock import Lock
from runner.runs.run import Run
from runner.scoring.extraction import GRADER_VERSION
from runner.scoring.rules import Grading
from runner.scoring.selection import select

# The parts of a shape that are no setting, and the settings whose values are too long or private to repeat.
_WORDING, _PROBLEMS, _GOLDS, _GRADER = (
    "the prompt's wording",
    "the problems",
    "the gold answers",
    "the grader",
)
_SELECTED = "counted by selected answer"
_UNSHOWN = (_WORDING, _PROBLEMS, _GOLDS, _GRADER, "base_url", "extra_body", "prompt", "system")


class Graded(Struct, frozen=True):
    """A set's distinct graded problems, in the order of their keys. A key covers the text and the gold."""

    keys: tuple[str, ...]
    rows: tuple[list[int], ...]  # each problem's copies
    texts: str  # a hash of them all

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> "Graded":
        groups = [rows for rows in problem_groups(problems) if problems[rows[0]].answers]
        texts = content_keys([problems[rows[0]] for rows in groups])
        golds = (sorted({gold for row in rows for gold in problems[row].answers}) for rows in groups)
        keyed = dict(
            sorted(zip((digest(p)[:12] for p in zip(texts, golds, strict=True)), groups, strict=True))
        )
        return cls(tuple(keyed), tuple(keyed.values()), digest(sorted(texts))[:12])


class Identity(Struct, frozen=True):
    shape: dict[str, Any]  # all that decides what its counts mean; cells of one shape are the same cell
    name: tuple[str, ...]  # by which it is still known once its shape has changed

    @classmethod
    def of(cls, lock: Lock, graded: Graded) -> "Identity":
        settings = lock.settings
        shape = settings.given(Role.SAMPLES) | {
            "base_url": settings.base_url,
            "extract": settings.extract,
            _WORDING: digest(lock.prompt)[:12],
            _PROBLEMS: graded.texts,
            _GOLDS: digest(graded.keys)[:12],
            _GRADER: GRADER_VERSION,
        }
        if Grading.of(settings).stops_early:
            shape |= settings.given(Role.SCORE) | {_SELECTED: True}
        # With no label, one model on two hosts would otherwise pass for a cell that has moved.
        label = settings.label or f"{settings.model} {settings.base_url}"
        return cls(msgspec.json.decode(msgspec.json.encode(shape)), (label, Path(lock.dataset.source).name))

    @property
    def stops_early(self) -> bool:
        return _SELECTED in self.shape

    def has_only_moved(self, old: "Identity") -> bool:
        return self.shape | {"base_url": None} == old.shape | {"base_url": None}

    def changes_since(self, old: "Identity") -> tuple[str, ...]:
        before, now = old.shape, self.shape
        names = [name for name in now | before if before.get(name) != now.get(name)]
        implied = {_SELECTED, _GOLDS} if _PROBLEMS in names else {_SELECTED}
        if any(name in names for name in named(Role.PROMPT)):
            implied.add(_WORDING)
        return tuple(_change(name, before, now) for name in names if name not in implied)


def _change(name: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    if name in _UNSHOWN:
        return f"{name} changed"
    values = (shape.get(name, getattr(DEFAULTS, name, None)) for shape in (before, now))
    old, new = ("unset" if value is None else value for value in values)
    return f"{name} changed from {old} to {new}"


def count(run: Run, graded: Graded) -> Counts:
    """A missing sample counts as right, so that an incomplete run is never blamed for it.

    Where problems stop early, their samples are no fair draw, so each counts once, by its selected answer.
    """
    right, taken = np.zeros((2, len(graded.rows)), dtype=np.int64)
    for index, rows in enumerate(graded.rows):
        for row in rows:
            samples = run.samples(row)
            if run.grading.stops_early:
                unsettled = any(s.standing.is_open or s.standing.check_due for s in samples)
                marks = [unsettled or select(samples, run.grading) in run.problems[row].answers]
            else:
                marks = [s.outcome in ("correct", "skipped") or s.standing.is_open for s in samples]
            right[index] += sum(marks)
            taken[index] += len(marks)
    return Counts(right, taken)


def ran_out_of_time(run: Run) -> bool:
    """Whether a time limit skipped samples, which leaves the quick ones, and those are more often right."""
    return not run.grading.stops_early and any(s.state == "skipped" for s in run.ledger.standings)

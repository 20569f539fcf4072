"""What a cell is known by from night to night, and the one matcher of cells."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from runner.config.roles import Role
from runner.config.settings import DEFAULTS, changes, named
from runner.core.errors import InputError
from runner.runs.distinct import Distinct
from runner.runs.identity import digest
from runner.runs.lock import Lock
from runner.runs.run import Run
from runner.scoring.extraction import COUNTS_AS_GRADER
from runner.scoring.rules import Grading

Home = TypeVar("Home")

# The parts of a shape that are no setting.
_WORDING = "the prompt's wording"
_PROBLEMS = "the problems"
_GOLDS = "the gold answers"
_GRADER = "the grader"
_SELECTED = "counted by selected answer"
# Those whose values are too long or private to repeat.
_UNSHOWN = (_WORDING, _PROBLEMS, _GOLDS, _GRADER, "base_url", "extra_body", "prompt", "system", "examples")


class Identity(Struct, frozen=True):
    shape: dict[str, Any]  # all that decides what its counts mean; cells of one shape are the same cell
    name: tuple[str, ...]  # by which it is still known once its shape has changed

    @classmethod
    def of(cls, lock: Lock, distinct: Distinct) -> "Identity":
        settings = lock.settings
        shape = settings.given(Role.SAMPLES) | {
            "base_url": settings.base_url,
            "extract": settings.extract,
            _WORDING: digest(lock.prompt)[:12],
            _PROBLEMS: digest(sorted(distinct.texts))[:12],
            _GOLDS: digest(distinct.keys)[:12],
            _GRADER: COUNTS_AS_GRADER,
        }
        if Grading.of(settings).stops_early:
            shape |= settings.given(Role.SCORE) | {_SELECTED: True}
        # With no label, one model on two hosts would otherwise pass for a cell that has moved.
        label = settings.label or f"{settings.model} {settings.base_url}"
        return cls(msgspec.json.decode(msgspec.json.encode(shape)), (label, Path(lock.dataset.source).name))

    @property
    def stops_early(self) -> bool:
        return _SELECTED in self.shape

    @property
    def anywhere(self) -> "Identity":
        """The same cell at no address."""
        return Identity(self.shape | {"base_url": None}, self.name)

    def has_only_moved(self, old: "Identity") -> bool:
        return self.anywhere.shape == old.anywhere.shape

    def changes_since(self, old: "Identity", *, brief: bool = False) -> tuple[str, ...]:
        """What has changed, in words, without the changes that others imply. `brief` omits old values."""
        found = changes(old.shape, self.shape)
        implied = {_SELECTED, _GOLDS} if _PROBLEMS in found else {_SELECTED}
        if found.keys() & named(Role.PROMPT):
            implied.add(_WORDING)
        return tuple(_in_words(name, values, brief) for name, values in found.items() if name not in implied)


def _in_words(name: str, values: tuple[Any, Any], brief: bool) -> str:
    if name in _UNSHOWN:
        return f"{name} changed"
    given = (getattr(DEFAULTS, name, None) if value is None else value for value in values)
    old, new = ("unset" if value is None else value for value in given)
    return f"{name} {new}" if brief else f"{name} changed from {old} to {new}"


def identities(runs: Iterable[Run]) -> dict[Run, Identity]:
    """The identity of each run whose problems can be read. Each dataset is read once."""
    known: dict[str, Distinct] = {}
    found = {}
    for run in runs:
        with suppress(InputError):
            sha256 = run.lock.dataset.sha256
            run.distinct = known[sha256] = known.get(sha256) or run.distinct
            found[run] = Identity.of(run.lock, run.distinct)
    return found


def pair_up(cells: Sequence[Identity], earlier: Mapping[Home, Identity]) -> list[Home | None]:
    """For each cell, the first of `earlier` with its shape, or failing that its name.

    Cells that have one shape, such as two copies of a model, are told apart by name.
    """
    by_shape: dict[str, list[Home]] = {}
    by_name: dict[tuple[str, ...], list[Home]] = {}
    for place, identity in earlier.items():
        by_shape.setdefault(digest(identity.shape), []).append(place)
        by_name.setdefault(identity.name, []).append(place)
    shapes = [digest(cell.shape) for cell in cells]
    tonight = {(shape, cell.name) for shape, cell in zip(shapes, cells, strict=True)}
    unclaimed = {place for shape in by_shape.keys() - set(shapes) for place in by_shape[shape]}
    used: set[Home] = set()

    def find(cell: Identity, shape: str) -> Home | None:
        names = ((place, earlier[place].name) for place in by_shape.get(shape, ()))
        alike = [place for place, name in names if name == cell.name or (shape, name) not in tonight]
        old_selves = [p for p in by_name.get(cell.name, ()) if p in unclaimed]
        for place in (*alike, *old_selves):
            if place not in used:
                used.add(place)
                return place
        return None

    return [find(cell, shape) for cell, shape in zip(cells, shapes, strict=True)]


def match_cells(cells: Mapping[str, Identity], base: Sequence[Run]) -> dict[str, Run]:
    """For cells by their folders' names, their counterparts in a sweep that the user has named.

    A cell of the same name is the one meant, whatever has changed. The rest are paired up by identity.
    """
    matched = {run.folder.name: run for run in base if run.folder.name in cells}
    rest = [name for name in cells if name not in matched]
    free = identities(run for run in base if run.folder.name not in cells)
    paired = zip(rest, pair_up([cells[name] for name in rest], free), strict=True)
    return matched | {name: run for name, run in paired if run}

"""What a cell is known by from night to night, and the one matcher of cells.

A series is a label, or else a model, on a dataset. All else may change within it. A name that has no
series yet is held to one of the same model.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from runner.config.roles import Role
from runner.config.settings import DEFAULTS, changes, named
from runner.core.errors import InputError
from runner.core.grouping import grouped
from runner.core.model_names import without_address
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
_UNSHOWN = (_WORDING, _PROBLEMS, _GOLDS, _GRADER, "extra_body", "prompt", "system", "examples")
# Where a model is served, and by which build. That is what the gate tests, so nights are pooled across it.
PLACE = ("base_url", "serve")


def series_name(lock: Lock) -> tuple[str, str]:
    """A run's name and its dataset's, which stay the same when a server's port changes."""
    return without_address(lock.name, lock.settings.base_url), Path(lock.dataset.source).name


class Identity(Struct, frozen=True):
    """What a cell is known by: its name, its settings and its problems."""

    shape: dict[str, Any]  # its address, and all that decides what its counts mean
    name: tuple[str, str]  # its label or model, and its dataset's
    problems: tuple[str, ...] = ()  # their keys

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
        if lock.serve_digest:
            shape["serve"] = lock.serve_digest
        if Grading.of(settings).stops_early:
            shape |= settings.given(Role.SCORE) | {_SELECTED: True}
        return cls(msgspec.json.decode(msgspec.json.encode(shape)), series_name(lock), distinct.keys)

    @property
    def stops_early(self) -> bool:
        return _SELECTED in self.shape

    @property
    def anywhere(self) -> "Identity":
        """The same cell at no address."""
        return self.at_place_of(Identity({}, self.name))

    def at_place_of(self, other: "Identity") -> "Identity":
        return self.with_shape(**{name: other.shape.get(name) for name in PLACE})

    def with_shape(self, **parts: object) -> "Identity":
        return Identity(self.shape | parts, self.name, self.problems)

    @property
    def setup(self) -> str:
        """A digest that is equal for nights whose counts may be pooled."""
        return digest(self.anywhere.shape)

    def is_same_set(self, other: "Identity") -> bool:
        """Whether they share a fifth of the smaller one's problems. Many sets are in files of one name."""
        if self.shape.get(_PROBLEMS) == other.shape.get(_PROBLEMS):
            return True
        shared = len(set(self.problems).intersection(other.problems))
        return shared > 0 and 5 * shared >= min(len(self.problems), len(other.problems))

    def changes_since(self, old: "Identity", *, brief: bool = False) -> tuple[str, ...]:
        """What has changed, in words, without the changes that others imply. `brief` omits old values."""
        found = changes(old.shape, self.shape)
        implied = {_GOLDS} if _PROBLEMS in found else set()
        if _SELECTED in found:  # the settings of a vote are in only one of the shapes
            implied |= {*named(Role.SCORE)} - {"extract"}
        if found.keys() & named(Role.PROMPT):
            implied.add(_WORDING)
        return tuple(_in_words(name, values, brief) for name, values in found.items() if name not in implied)

    def edits_since(self, old: "Identity") -> tuple[str, ...]:
        """The names of what has changed besides its address and build, which may be new every night."""
        return tuple(name for name in changes(old.shape, self.shape) if name not in PLACE)


def _in_words(name: str, values: tuple[Any, Any], brief: bool) -> str:
    if name == _SELECTED:
        return f"early stop was turned {'on' if values[1] else 'off'}"
    if name in (*_UNSHOWN, *PLACE):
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
    """For each cell, its own series among `earlier`, or failing that the one that it is held to."""
    own = own_series(cells, earlier)
    return [home or lender for home, lender in zip(own, lenders(cells, earlier), strict=True)]


def own_series(cells: Sequence[Identity], earlier: Mapping[Home, Identity]) -> list[Home | None]:
    """For each cell, the first of `earlier` with its name. Where names repeat, the most alike comes first."""
    by_name = grouped(earlier.items(), lambda one: one[1].name)
    found: list[Home | None] = [None] * len(cells)
    for likeness in _LIKENESSES:
        for place, cell in enumerate(cells):
            free = by_name.get(cell.name, [])
            if found[place] or not (alike := list(islice(_alike(cell, free, likeness), 2))):
                continue
            if alike[1:] and likeness is not _LIKENESSES[0]:
                _refuse_twins(
                    cell, [one for one, home in zip(cells, found, strict=True) if not home], likeness
                )
            found[place] = alike[0]
            free.remove((alike[0], earlier[alike[0]]))
    return found


def _refuse_twins(cell: Identity, unmatched: Sequence[Identity], likeness: "_Likeness") -> None:
    twins = (one for one in unmatched if (one.name, likeness(one)) == (cell.name, likeness(cell)))
    if sum(one.setup == cell.setup for one in twins) > 1:
        raise InputError(
            f"several cells of {cell.name[0]} on {cell.name[1]} differ only in addresses that have changed, "
            "so which was which cannot be told. Give each its own label"
        )


def lenders(
    cells: Sequence[Identity], earlier: Mapping[Home, Identity], *, siblings: bool = False
) -> list[Home | None]:
    """For each cell, the most alike of `earlier` that has its model.

    One that has the name of any of the cells serves only with `siblings`, and if its settings are the same.
    """
    names = {cell.name for cell in cells}
    by_model = grouped(earlier.items(), lambda one: str(one[1].shape.get("model")))

    def find(cell: Identity) -> Home | None:
        setup = cell.anywhere.shape
        free = [
            (home, old)
            for home, old in by_model.get(str(cell.shape.get("model")), ())
            if old.name not in names or (siblings and old.anywhere.shape == setup)
        ]
        return next((home for likeness in _LIKENESSES for home in _alike(cell, free, likeness)), None)

    return list(map(find, cells))


_Likeness = Callable[[Identity], object]
_LIKENESSES: tuple[_Likeness, ...] = (
    lambda one: one.shape,
    lambda one: (one.anywhere.shape, re.sub(r":\d+(?=/|$)", "", str(one.shape.get("base_url")))),
    lambda one: one.anywhere.shape,
    lambda one: None,
)


def _alike(cell: Identity, earlier: Iterable[tuple[Home, Identity]], likeness: _Likeness) -> Iterator[Home]:
    wanted = likeness(cell)
    return (home for home, old in earlier if likeness(old) == wanted and cell.is_same_set(old))


def match_cells(cells: Mapping[str, Identity], base: Sequence[Run]) -> dict[str, Run]:
    """For cells by their folders' names, their counterparts in a sweep that the user has named.

    A cell of the same name is the one meant, whatever has changed. The rest are paired up by identity.
    """
    matched = {run.folder.name: run for run in base if run.folder.name in cells}
    rest = [name for name in cells if name not in matched]
    free = identities(run for run in base if run.folder.name not in cells)
    paired = zip(rest, pair_up([cells[name] for name in rest], free), strict=True)
    return matched | {name: run for name, run in paired if run}

"""The effect of each value in a sweep's matrix against its first, with other things equal."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runner.comparison.ranking import Effect, pooled_effect
from runner.runs.distinct import Count, shared_gap
from runner.runs.folder import Cell
from runner.runs.identity import digest
from runner.runs.run import Run
from runner.scoring.significance import holm

# These do much or all of their work in the vote, where the share of correct samples cannot show it.
_VOTING = ("verify", "tools", "check_timeout", "select", "passed_weight", "failed_weight", "samples")


class Factor(Struct, frozen=True, kw_only=True):
    """One value against the first, pooled over the pairs of cells that differ in nothing else."""

    factor: str
    value: Any
    against: Any
    difference: float | None = None  # None if no pair is complete and graded
    p_value: float | None = None
    adjusted_p_value: float | None = None  # by Holm's correction across the board's factors
    basis: str = "samples"  # or "selected" answers, where a run skipped samples
    by_vote: Effect | None = None  # on the selected answers too, for a setting that shapes the vote
    pairs: int = 0
    left_out: int = 0  # pairs that lack a complete, graded cell


def factors(runs: Sequence[Run], count: Count) -> list[Factor]:
    """Each value's effect, over the sweeps that these runs are cells of."""
    found: dict[str, tuple[Factor, list[tuple[Run | None, Run | None]]]] = {}
    begun = {(run.night, run.cell.folder): run for run in runs if run.cell}
    sweeps = {run.night: run.sweep for run in runs if run.sweep} if runs[1:] else {}
    for night, sweep in sweeps.items():
        for name, first, other in _pairs(list(sweep.cells.values())):
            pair = begun.get((night, first.folder)), begun.get((night, other.folder))
            if any(pair):
                factor = Factor(factor=name, value=other.matrix[name], against=first.matrix[name])
                found.setdefault(digest(factor), (factor, []))[1].append(pair)
    tested = [_tested(factor, pairs, count) for factor, pairs in found.values()]
    adjusted = iter(holm([factor.p_value for factor in tested if factor.p_value is not None]))
    return [f if f.p_value is None else replace(f, adjusted_p_value=next(adjusted)) for f in tested]


def _pairs(cells: Sequence[Cell]) -> Iterator[tuple[str, Cell, Cell]]:
    """Each key of the matrix, with a cell at its first value and the same cell at another."""
    for name in dict.fromkeys(name for cell in cells for name in cell.matrix):
        alike: dict[str, dict[str, list[Cell]]] = {}
        for cell in cells:
            if name in cell.matrix:
                rest = digest([cell.dataset, cell.matrix | {name: None}])
                alike.setdefault(rest, {}).setdefault(digest(cell.matrix[name]), []).append(cell)
        # The index is in the config's order, so each value lists the same models in the same order.
        for firsts, *others in (by_value.values() for by_value in alike.values()):
            yield from ((name, *pair) for own in others for pair in zip(firsts, own, strict=False))


def _tested(factor: Factor, pairs: Sequence[tuple[Run | None, Run | None]], count: Count) -> Factor:
    whole = [(base, new) for base, new in pairs if base and new and _can_be_tested(base, new)]
    factor = replace(factor, pairs=len(whole), left_out=len(pairs) - len(whole))
    if not whole:
        return factor
    runs = [run for pair in whole for run in pair]
    by_vote = any(run.scored_by_vote for run in runs)
    has_vote = factor.factor in _VOTING and not by_vote and any(run.settings.samples > 1 for run in runs)
    effect = _effect(whole, count, by_vote=by_vote)
    return replace(
        factor,
        difference=effect.difference,
        p_value=effect.p_value,
        basis="selected" if by_vote else "samples",
        by_vote=_effect(whole, count, by_vote=True) if has_vote else None,
    )


def _can_be_tested(base: Run, new: Run) -> bool:
    return base.totals.complete and new.totals.complete and bool(base.distinct.shared(new.distinct)[0])


def _effect(pairs: Iterable[tuple[Run, Run]], count: Count, *, by_vote: bool) -> Effect:
    return pooled_effect([shared_gap(*pair, count, by_vote=by_vote) for pair in pairs])

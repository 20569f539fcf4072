"""Two runs, or two sweeps cell by cell: is the gap real, and what is it made of?"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, structs

from runner.comparison.counting import distinct_problems
from runner.comparison.diagnosis import Sign, read_habits, signs
from runner.comparison.differences import default_caps
from runner.core.errors import InputError
from runner.core.results import Caveat
from runner.runs.folder import is_complete, is_sweep, read_sweep
from runner.runs.identity import content_keys
from runner.runs.run import Run, open_run
from runner.scoring import significance
from runner.scoring.selection import select
from runner.scoring.significance import SIGNIFICANCE, Pair, Verdict

# `failed` takes in pending samples too. With `correct`, these add up to every sample.
_LOSSES = ("wrong", "truncated", "no_answer", "refused", "failed", "skipped")
_UNTELLING_SETTINGS = ("label", "dataset", "margin")
_HARMLESS_CAVEATS = ("skipped_rows", "repeated_problems")  # to a gap on paired problems


class Side(Struct, frozen=True):
    name: str
    folder: str
    complete: bool
    score: float | None  # on the paired problems, on the comparison's basis; None if it is incomplete
    outcomes: dict[str, int]  # on the paired problems
    unpaired: list[str]
    signs: list[Sign]
    caveats: list[Caveat]


class Move(Struct, frozen=True):
    task_id: str
    counts: Pair


class Settling(Struct, frozen=True):
    """Never by adding to the base: its host may now serve the very model that the new run is to test."""

    samples: int  # for each problem
    more_samples: int
    more_cost: float | None
    runs: Literal["new", "fresh"]  # continue the new run, or take two fresh ones


class Comparison(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    difference: float | None  # None while a run is incomplete
    p_value: float
    adjusted_p_value: float  # by Holm's method in a sweep; otherwise the same
    sign_flip_p_value: float
    lower_bound: float | None  # None while a run is incomplete
    margin: float
    basis: str  # "samples", or "selected" answers where a run stopped early
    paired: int
    aimo3_score: float
    base: Side
    new: Side
    settings: dict[str, tuple[Any, Any]]
    versions: dict[str, tuple[str | None, str | None]]  # those that differ; None is not recorded
    changed_golds: list[str]
    notes: list[str]  # a default that differs, or a caveat that may explain the gap
    gap: dict[str, float]  # each kind of loss's part in the difference of sample accuracy
    moved: list[Move]
    to_settle: Settling | None
    # The change and its p-value if every missing sample fell the new run's way.
    at_best: tuple[float, float]

    def __repr__(self) -> str:
        gap = "a run is incomplete"
        if self.difference is not None:
            gap = f"{100 * self.difference:+.1f} points, p = {self.adjusted_p_value:.2g}"
        return f"<Comparison of {self.new.name!r} with {self.base.name!r}: {self.verdict}, {gap}>"


class SweepComparison(Struct, frozen=True):
    verdict: Verdict
    cells: dict[str, Comparison]
    only_in_base: list[str]
    only_in_new: list[str]
    not_compared: dict[str, str]

    def __repr__(self) -> str:
        verdicts = Counter(cell.verdict for cell in self.cells.values())
        cells = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items())
        return f"<SweepComparison: {self.verdict}; cells: {cells}>"


class _Count(Struct, frozen=True):
    right: int
    missing: int
    planned: int
    passed: bool


def compare_folders(
    base: Path, new: Path, margin: float, warn: Callable[[Iterable[str]], None]
) -> Comparison | SweepComparison:
    if is_sweep(base) and is_sweep(new):
        return compare_sweeps(base, new, margin)
    if base.exists() and new.exists() and is_sweep(base) != is_sweep(new):
        raise InputError(f"only one of {base} and {new} is a sweep; name two sweeps, or a cell's folder")
    runs = open_run(base), open_run(new)
    warn(warning for run in runs for warning in run.warnings())
    return compare_runs(*runs, margin)


def compare_runs(base: Run, new: Run, margin: float) -> Comparison:
    refuse_copies(base, new)
    base_rows, new_rows = _paired_rows(base, new)
    selected = base.scored_by_vote or new.scored_by_vote
    (before, base_outcomes), (after, new_outcomes) = (
        _count(base, base_rows, selected),
        _count(new, new_rows, selected),
    )
    both = list(zip(before, after, strict=True))
    planned = [Pair(b.right, b.planned, n.right, n.planned) for b, n in both]
    # A missing sample is no wrong answer, so the tests see only the finished ones.
    finished = {
        row: Pair(b.right, b.planned - b.missing, n.right, n.planned - n.missing)
        for row, (b, n) in zip(new_rows, both, strict=True)
        if b.missing < b.planned and n.missing < n.planned
    }
    pairs = _pooled(new, finished)
    complete = base.totals.complete and new.totals.complete
    hopeful = (Pair(b.right, b.planned, n.right + n.missing, n.planned) for b, n in both)
    best = _pooled(new, dict(zip(new_rows, hopeful, strict=True)))
    p_value = significance.permutation_p(pairs)
    base_habits, new_habits = read_habits(base), read_habits(new)
    # A changed name is news about the later run alone.
    base_signs = [
        s
        for s in signs(base_habits, [new_habits])
        if s.kind != "model_name_changed" or len(base.ledger.reported_models) > 1
    ]
    comparison = Comparison(
        verdict="inconclusive",
        difference=significance.mean_change(planned) if complete else None,
        p_value=p_value,
        adjusted_p_value=p_value,
        sign_flip_p_value=significance.sign_flip_p(pairs),
        lower_bound=significance.lower_bound(pairs) if complete else None,
        margin=margin,
        basis="selected" if selected else "samples",
        paired=len(both),
        aimo3_score=sum(b.passed + n.passed for b, n in both) / 2,
        base=_side(base, base_rows, before, base_outcomes, base_signs),
        new=_side(new, new_rows, after, new_outcomes, signs(new_habits, [base_habits])),
        settings=_differing_settings(base, new),
        versions=_differing_versions(base, new),
        notes=[
            *default_caps([base, new], ["base", "new"]),
            *(_blame(base, new, pairs, p_value) if complete else ()),
        ],
        changed_golds=[
            new.problems[n].id
            for b, n in zip(base_rows, new_rows, strict=True)
            if set(base.problems[b].answers) != set(new.problems[n].answers)
        ],
        gap={kind: _share(base_outcomes, kind) - _share(new_outcomes, kind) for kind in _LOSSES},
        moved=sorted(
            (Move(new.problems[row].id, pair) for row, pair in finished.items() if pair.change),
            key=lambda move: (-abs(move.counts.change), move.counts.change),
        ),
        to_settle=_settling(planned, margin, base, new) if complete and not selected else None,
        at_best=(significance.mean_change(best), p_value if complete else significance.permutation_p(best)),
    )
    return _judged(comparison, p_value, comparison.at_best[1])


def _pooled(run: Run, pairs: dict[int, Pair]) -> list[Pair]:
    """Copies of a problem are more samples of it, not more problems."""
    groups = (
        [structs.astuple(pairs[row]) for row in rows if row in pairs]
        for rows in distinct_problems(run).values()
    )
    return [Pair(*map(sum, zip(*copies, strict=True))) for copies in groups if copies]


def _blame(base: Run, new: Run, pairs: Sequence[Pair], p_value: float) -> Iterator[str]:
    """For a real gap, the caveats that the lower run has far more of."""
    if p_value >= SIGNIFICANCE:
        return
    title, lower, higher = ("new", new, base) if significance.mean_change(pairs) < 0 else ("base", base, new)
    shares = {caveat.kind: caveat.count / len(higher.ledger.standings) for caveat in higher.totals.caveats}
    for caveat in lower.totals.caveats:
        share = caveat.count / len(lower.ledger.standings)
        if caveat.kind not in _HARMLESS_CAVEATS and share > 2 * shares.get(caveat.kind, 0):
            cause = caveat.kind.replace("_", " ")
            yield f"The gap may be due to {cause} in the {title} run ({caveat.count:,}), not to the model."


def _judged(comparison: Comparison, adjusted_p: float, deciding_p: float) -> Comparison:
    """An incomplete run never passes, and is a regression only if no missing sample could save it."""
    bound = -float("inf") if comparison.lower_bound is None else comparison.lower_bound
    change = comparison.at_best[0]
    verdict = significance.verdict(change, bound, deciding_p, comparison.margin)
    return structs.replace(comparison, verdict=verdict, adjusted_p_value=adjusted_p)


def refuse_copies(*runs: Run) -> None:
    seen: dict[str, Run] = {}
    for run in runs:
        if (first := seen.get(run.lock.run_id)) is not None:
            raise InputError(
                f"{first.folder} and {run.folder} are copies of one run, so their samples are not "
                "independent; `aimo reproduce RUN --live` takes fresh ones"
            )
        seen[run.lock.run_id] = run


def _paired_rows(base: Run, new: Run) -> tuple[list[int], list[int]]:
    for run in (base, new):
        if run.totals.pass_rate is None:
            raise InputError(f"{run.folder} has no gold answers, so it has no score to compare")
    base_rows = {key: row for row, key in enumerate(content_keys(base.problems))}
    rows = [(base_rows[key], row) for row, key in enumerate(content_keys(new.problems)) if key in base_rows]
    if not rows:
        raise InputError(f"{base.folder} and {new.folder} have no problem in common")
    return [pair[0] for pair in rows], [pair[1] for pair in rows]


def _count(run: Run, rows: Sequence[int], selected: bool) -> tuple[list[_Count], Counter[str]]:
    counts = []
    outcomes: Counter[str] = Counter()
    for row in rows:
        samples = run.samples(row)
        own = Counter("failed" if sample.standing.is_open else sample.outcome for sample in samples)
        outcomes.update(own)
        passed = select(samples, run.grading) in run.problems[row].answers
        if selected:
            unsettled = bool(own["failed"]) or any(sample.standing.check_due for sample in samples)
            counts.append(_Count(int(passed and not unsettled), int(unsettled), 1, passed))
        else:
            counts.append(_Count(own["correct"], own["failed"], len(samples), passed))
    return counts, outcomes


def _share(outcomes: Counter[str], kind: str) -> float:
    return outcomes[kind] / outcomes.total()


def _side(
    run: Run, rows: Sequence[int], counts: Sequence[_Count], outcomes: Counter[str], found: list[Sign]
) -> Side:
    paired = set(rows)
    return Side(
        name=run.lock.name,
        folder=str(run.folder),
        complete=run.totals.complete,
        score=sum(count.right for count in counts) / sum(count.planned for count in counts)
        if run.totals.complete
        else None,
        outcomes=dict(sorted(outcomes.items())),
        unpaired=[problem.id for row, problem in enumerate(run.problems) if row not in paired],
        signs=found,
        caveats=run.totals.caveats,
    )


def _differing_settings(base: Run, new: Run) -> dict[str, tuple[Any, Any]]:
    before, after = structs.asdict(base.settings), structs.asdict(new.settings)
    found = {
        n: (before[n], after[n]) for n in before if before[n] != after[n] and n not in _UNTELLING_SETTINGS
    }
    if base.lock.dataset.sha256 != new.lock.dataset.sha256:
        one, other = (f"{run.lock.dataset.source} #{run.lock.dataset.sha256[:8]}" for run in (base, new))
        found["dataset"] = (one, other)
    if base.lock.prompt.template != new.lock.prompt.template and not found.keys() & {
        "prompt",
        "rules",
        "verify",
        "tools",
    }:
        found["prompt"] = (base.lock.prompt.template, new.lock.prompt.template)
    if base.lock.versions.get("grader") != new.lock.versions.get("grader"):
        found["grader"] = (base.lock.versions.get("grader"), new.lock.versions.get("grader"))
    return found


def _differing_versions(base: Run, new: Run) -> dict[str, tuple[str | None, str | None]]:
    before, after = base.lock.versions, new.lock.versions
    both = {name: (before.get(name), after.get(name)) for name in sorted(before | after)}
    return {name: pair for name, pair in both.items() if pair[0] != pair[1]}


def _settling(pairs: Sequence[Pair], margin: float, base: Run, new: Run) -> Settling | None:
    """The way that takes fewer samples."""
    ways = []
    if samples := significance.settling_samples(pairs, margin, new_only=True):
        ways.append(Settling(samples, *_price(samples - new.settings.samples, new), "new"))
    if samples := significance.settling_samples(pairs, margin):
        ways.append(Settling(samples, *_price(samples, base, new), "fresh"))
    return min(ways, key=lambda way: way.more_samples, default=None)


def _price(samples: int, *runs: Run) -> tuple[int, float | None]:
    """Of this many more samples for each problem of these runs: their number, and their cost."""
    costs = [
        cost * samples / run.settings.samples for run in runs if (cost := run.totals.total_cost) is not None
    ]
    return samples * sum(len(run.problems) for run in runs), sum(costs) if len(costs) == len(runs) else None


def judged_together(cells: Mapping[str, Comparison]) -> dict[str, Comparison]:
    """With Holm's correction across them."""
    adjusted = significance.holm([cell.p_value for cell in cells.values()])
    deciding = significance.holm([cell.at_best[1] for cell in cells.values()])
    return {name: _judged(cells[name], *ps) for name, *ps in zip(cells, adjusted, deciding, strict=True)}


def compare_sweeps(base: Path, new: Path, margin: float) -> SweepComparison:
    before, after = (dict.fromkeys(cell.folder for cell in read_sweep(one).cells) for one in (base, new))
    cells, not_compared = {}, {}
    for name in (name for name in after if name in before):
        runs = open_run(base / name), open_run(new / name)
        refuse_copies(*runs)
        try:
            cells[name] = compare_runs(*runs, margin)
        except InputError as error:
            not_compared[name] = str(error)
    if not cells:
        raise InputError(
            f"{base} and {new} have no cell that can be compared; cells pair by label, dataset and matrix"
        )
    cells = judged_together(cells)
    dropped, added = (
        [name for name in before if name not in after],
        [name for name in after if name not in before],
    )
    verdicts = {cell.verdict for cell in cells.values()}
    whole = not dropped and not not_compared and all(is_complete(new / name) for name in added)
    verdict: Verdict = (
        "regression"
        if "regression" in verdicts
        else "pass"
        if whole and verdicts == {"pass"}
        else "inconclusive"
    )
    return SweepComparison(verdict, cells, dropped, added, not_compared)

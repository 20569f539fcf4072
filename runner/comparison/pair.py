"""Two runs, or two sweeps cell by cell: is the gap real, and what is it made of?"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, cast

from msgspec import Struct

from runner.comparison.differences import differing_settings, left_to_hosts, reworded_problems, token_limits
from runner.comparison.peers import caveats_of_pair
from runner.comparison.truncation import explanation, is_held_to_a_limit
from runner.config.settings import changes
from runner.core.errors import InputError
from runner.core.results import Behaviour, Caveat
from runner.runs.caveats.echoes import marks_of
from runner.runs.caveats.finders import echoed_replies
from runner.runs.distinct import shared_gap, task_ids
from runner.runs.gate_file import worst
from runner.runs.run import Run, Sweep
from runner.runs.series import identities, match_cells
from runner.runs.service import Service
from runner.runs.signature import signature_for
from runner.runs.status import unfinished
from runner.scoring.behaviour import judge_behaviour
from runner.scoring.paired import Counts, Judgement, Rule, Verdict
from runner.scoring.significance import SIGNIFICANCE, Pair, sign_flip_p

_TITLES = ("base", "new")
# `failed` takes in pending samples too. With `correct`, these add up to every sample.
_LOSSES = ("wrong", "truncated", "no_answer", "refused", "failed", "skipped")
_HARMLESS_CAVEATS = (
    *("skipped_rows", "repeated_problems"),  # to a gap on paired problems
    # In a complete run these were repaired, or are too few to move its score.
    *("cut_replies", "unfinished_replies", "host_notices", "lost_votes", "answer_in_reasoning"),
    *("context_dropped", "context_too_small"),
)


class Side(Struct, frozen=True):
    name: str
    folder: str
    complete: bool
    imported: bool  # from another tool's log, so it cannot be continued
    score: float | None  # on the paired problems, on the comparison's basis; None if it is incomplete
    bounds: tuple[float, float]  # the least and the most that it can still be
    outcomes: dict[str, int]  # on the paired problems
    truncated_share: float | None  # these two are of the whole run
    mean_output_tokens: float | None
    unpaired: list[str]
    caveats: list[Caveat]
    service: Service | None  # only where a run is incomplete, and so there is no difference to go by


class Move(Struct, frozen=True):
    task_id: str
    counts: Pair


class Settling(Struct, frozen=True):
    """The further samples that would settle a comparison.

    None is added to the base, whose host may now serve the very model that the new run is to test.
    """

    samples: int  # for each problem
    more_samples: int
    more_cost: float | None
    runs: Literal["new", "fresh"]  # continue the new run, or take two fresh ones


class Comparison(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    echoed: bool  # whether the new run's replies are the base's, which makes it inconclusive
    behaviour: Behaviour  # whether it has changed, which is apart from whether it is worse
    difference: float | None  # None while a run is incomplete
    p_value: float
    adjusted_p_value: float  # by Holm's method in a sweep; otherwise the same
    sign_flip_p_value: float
    lower_bound: float | None  # None while a run is incomplete
    margin: float
    basis: str  # "samples", or "selected" answers where a run stopped early
    paired: int  # distinct problems
    aimo3_score: float | None  # None while a run is incomplete
    base: Side
    new: Side
    settings: dict[str, tuple[Any, Any]]
    versions: dict[str, tuple[str | None, str | None]]  # those that differ; None is not recorded
    changed_golds: list[str]
    notes: list[str]  # what was left to the hosts, or may explain the gap
    gap: dict[str, float]  # each kind of loss's part in the difference of sample accuracy
    moved: list[Move]
    to_settle: Settling | None
    at_best: tuple[float, float]  # the change and its p-value if every missing sample fell the new run's way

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


def compare(
    base: Run | Sweep, new: Run | Sweep, margin: float, warn: Callable[[Iterable[str]], None]
) -> Comparison | SweepComparison:
    if isinstance(base, Sweep) and isinstance(new, Sweep):
        return _compare_sweeps(base, new, margin)
    if isinstance(base, Sweep) or isinstance(new, Sweep):
        raise InputError(
            f"only one of {base.folder} and {new.folder} is a sweep; name two sweeps, or a cell's folder"
        )
    warn([*base.warnings(), *new.warnings()])
    return compare_runs(base, new, margin)


def compare_runs(base: Run, new: Run, margin: float) -> Comparison:
    return compare_cells({"": (base, new)}, margin)[""]


def compare_cells(cells: Mapping[str, tuple[Run, Run]], margin: float) -> dict[str, Comparison]:
    """Each base with its new run, judged together."""
    pairings, rule = [_Pairing(*runs) for runs in cells.values()], Rule(margin)
    judgements = rule.judge([pairing.gap for pairing in pairings])
    return {
        name: one.comparison(rule, judged)
        for name, one, judged in zip(cells, pairings, judgements, strict=True)
    }


def _compare_sweeps(base: Sweep, new: Sweep, margin: float) -> SweepComparison:
    tonight = {run.folder.name: run for run in new.runs}
    matched = match_cells({run.folder.name: own for run, own in identities(new.runs).items()}, base.runs)
    pairs = {name: (matched[name].read(), run.read()) for name, run in tonight.items() if name in matched}
    not_compared = {name: why for name, runs in pairs.items() if (why := _why_incomparable(*runs))}
    cells = compare_cells({name: runs for name, runs in pairs.items() if name not in not_compared}, margin)
    if not cells:
        raise InputError(f"{base.folder} and {new.folder} have no cell that can be compared")
    used = {run.folder.name for run in matched.values()}
    dropped = [name for name in base.cells if name not in used]
    added = [name for name in new.cells if name not in pairs]
    lacking = [name for name in added if not (name in tonight and tonight[name].is_complete)]
    verdict = worst((cell.verdict for cell in cells.values()), [*dropped, *not_compared, *lacking])
    return SweepComparison(cast(Verdict, verdict), cells, dropped, added, not_compared)


def refuse_copies(*runs: Run) -> None:
    seen: dict[str, Run] = {}
    for run in runs:
        if (first := seen.get(run.lock.run_id)) is not None:
            raise InputError(
                f"{first.folder} and {run.folder} are copies of one run, so their samples are not "
                "independent; `aimo reproduce RUN --live` takes fresh ones"
            )
        seen[run.lock.run_id] = run


def _why_incomparable(base: Run, new: Run) -> str | None:
    for run in (base, new):
        if not run.distinct.keys:
            return f"{run.folder} has no gold answers, so it has no score to compare"
    shared, _ = base.distinct.shared(new.distinct)
    return (
        None if shared else f"{base.folder} and {new.folder} have no problem in common, with its gold answer"
    )


class _Pairing:
    """Two runs on the problems that they share."""

    def __init__(self, base: Run, new: Run) -> None:
        refuse_copies(base, new)
        if why := _why_incomparable(base, new):
            raise InputError(why)
        self._base, self._new = base, new
        self._in_base, self._in_new = base.distinct.shared(new.distinct)
        self._by_vote = base.scored_by_vote or new.scored_by_vote
        self.gap = shared_gap(base, new, by_vote=self._by_vote)

    def comparison(self, rule: Rule, judgement: Judgement) -> Comparison:
        base, new, gap = self._base, self._new, self.gap
        votes = gap if self._by_vote else shared_gap(base, new, by_vote=True)
        before, after = _outcomes(base, self._in_base), _outcomes(new, self._in_new)
        echo, behaviour = echoed_replies(new, marks_of(base)), Behaviour("unknown", base.lock.name)
        if not echo:
            behaviour = judge_behaviour(signature_for(base, new.distinct), new.signature, base.lock.name)
        base_caveats, new_caveats = caveats_of_pair(base, new, behaviour)
        if echo and echo.kind not in (caveat.kind for caveat in new_caveats):
            new_caveats = [echo, *new_caveats]
        all_ids = task_ids(new)
        ids = [all_ids[place] for place in self._in_new]
        return Comparison(
            verdict="inconclusive" if echo else judgement.verdict,
            echoed=bool(echo),
            behaviour=behaviour,
            difference=judgement.difference,
            p_value=gap.p_value,
            adjusted_p_value=judgement.p_value,
            sign_flip_p_value=sign_flip_p(list(gap.pairs.values())),
            lower_bound=judgement.lower_bound,
            margin=rule.margin,
            basis="selected" if self._by_vote else "samples",
            paired=len(ids),
            aimo3_score=float(votes.base.rates.sum() + votes.new.rates.sum()) / 2
            if gap.is_complete
            else None,
            base=self._side(base, self._in_base, gap.base, before, base_caveats),
            new=self._side(new, self._in_new, gap.new, after, new_caveats),
            settings=differing_settings(base.lock, new.lock),
            versions=dict(sorted(changes(base.lock.versions, new.lock.versions).items())),
            notes=[
                *self._truncation(),
                *self._blame(),
                *left_to_hosts([base, new], _TITLES),
                *reworded_problems([base, new], _TITLES),
            ],
            changed_golds=[all_ids[place] for place in new.distinct.regolded(base.distinct)],
            gap={kind: _share(before, kind) - _share(after, kind) for kind in _LOSSES},
            moved=[Move(ids[place], gap.pairs[place]) for place in gap.moved],
            to_settle=self._settling(rule) if gap.is_complete and not (self._by_vote or echo) else None,
            at_best=(gap.at_best.difference, gap.at_best.p_value),
        )

    def _side(
        self,
        run: Run,
        places: Sequence[int],
        counts: Counts,
        outcomes: Sequence[Counter[str]],
        caveats: list[Caveat],
    ) -> Side:
        paired, totals = {row for place in places for row in run.distinct.rows[place]}, run.totals
        # A problem that a log lacks has no gold answer, and is not known to be this run's alone.
        alone = (
            p for row, p in enumerate(run.problems) if row not in paired and (p.answers or totals.complete)
        )
        has_scores = self._base.totals.complete and self._new.totals.complete
        return Side(
            name=run.lock.name,
            folder=str(run.folder),
            complete=totals.complete,
            imported=run.lock.is_import,
            score=counts.score if totals.complete else None,
            bounds=(counts.score, counts.at_best.score),
            outcomes=dict(sorted(sum(outcomes, Counter[str]()).items())),
            truncated_share=totals.truncated_share,
            mean_output_tokens=totals.mean_output_tokens,
            unpaired=[problem.id for problem in alone],
            caveats=caveats if totals.complete else [*unfinished(run), *caveats],
            service=None if has_scores else run.measures.service,
        )

    def _lower_and_higher(self) -> tuple[str, Run, Run]:
        """The lower run's title, then the two runs."""
        base, new = self._base, self._new
        return ("new", new, base) if self.gap.difference < 0 else ("base", base, new)

    def _truncation(self) -> Iterator[str]:
        gap, runs, words = self.gap, [self._base, self._new], None
        if gap.is_complete:
            title, lower, higher = self._lower_and_higher()
            if words := explanation(lower, higher, abs(gap.difference), is_real=gap.p_value < SIGNIFICANCE):
                yield f"The {title} run scored lower, but {words}."
        if words or any(map(is_held_to_a_limit, runs)):
            yield from token_limits(runs, _TITLES)

    def _blame(self) -> Iterator[str]:
        """For a real gap, the caveats that the lower run has far more of."""
        if not self.gap.is_complete or self.gap.p_value >= SIGNIFICANCE:
            return
        title, lower, higher = self._lower_and_higher()
        shares = {caveat.kind: caveat.count / len(higher.standings) for caveat in higher.totals.caveats}
        for caveat in lower.totals.caveats:
            share = caveat.count / len(lower.standings)
            if caveat.kind not in _HARMLESS_CAVEATS and share > 2 * shares.get(caveat.kind, 0):
                cause = f"{caveat.kind.replace('_', ' ')} in the {title} run ({caveat.count:,})"
                yield f"The gap may be due to {cause}, not to the model."

    def _settling(self, rule: Rule) -> Settling | None:
        """The way to settle it that takes fewer samples."""
        ways = []
        if not self._new.lock.is_import and (samples := rule.samples_to_settle(self.gap, new_only=True)):
            ways.append(Settling(samples, *_price(samples - self._new.settings.samples, self._new), "new"))
        if samples := rule.samples_to_settle(self.gap):
            ways.append(Settling(samples, *_price(samples, self._base, self._new), "fresh"))
        return min(ways, key=lambda way: way.more_samples, default=None)


def _outcomes(run: Run, places: Sequence[int]) -> list[Counter[str]]:
    """The samples of each of these distinct problems, by outcome."""
    return [
        Counter(
            "failed" if s.standing.is_open else s.outcome
            for row in run.distinct.rows[place]
            for s in run.graded(row)
        )
        for place in places
    ]


def _share(outcomes: Sequence[Counter[str]], kind: str) -> float:
    return sum(own[kind] / own.total() for own in outcomes) / len(outcomes)


def _price(samples: int, *runs: Run) -> tuple[int, float | None]:
    """The number and the cost of this many more samples for each problem of these runs."""
    costs = [
        cost * samples / run.settings.samples for run in runs if (cost := run.totals.total_cost) is not None
    ]
    return samples * sum(len(run.problems) for run in runs), sum(costs) if len(costs) == len(runs) else None

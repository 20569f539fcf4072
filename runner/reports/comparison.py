"""Comparisons for the terminal."""

import json
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from runner.comparison.pair import Comparison, Side, SweepComparison
from runner.core.results import Behaviour, Caveat
from runner.core.textfiles import printable
from runner.core.words import counted, dollars, percent, percent_range
from runner.reports.stored_text import service_lines
from runner.reports.text import (
    Labelled,
    brief_range,
    brief_share,
    brief_tokens,
    fitted_table,
    labelled,
    tokens,
)
from runner.runs.gate_file import CellVerdict

_SHOWN_PROBLEMS = 10
_BEHAVIOURS = {
    "same": "same: the replies look like one model's",
    "changed": "changed, which by itself is neither better nor worse:",
    "unknown": "unknown: these replies cannot tell whether it is the same model",
}


def comparison_text(comparison: Comparison, *, gate: bool = True) -> str:
    rows = [
        *_scores(comparison),
        *_behaviour(comparison.behaviour),
        *_causes(comparison),
        *_moves(comparison),
    ]
    return labelled([*rows, *_verdict(comparison)] if gate else rows)


def explanation_text(
    comparison: Comparison, verdict: CellVerdict, caveats: Sequence[Caveat], *, brief: bool
) -> str:
    """What lies behind a gate's verdict, less what that and the run's own caveats have said.

    `brief` leaves only what differs between the runs, and the doubts.
    """
    new = replace(comparison.new, caveats=[c for c in comparison.new.caveats if c not in caveats])
    causes = list(_causes(replace(comparison, new=new)))
    if brief and causes:
        return labelled(causes)
    rows = list(_scores(comparison))
    if not (verdict.behaviour and verdict.behaviour.changes):
        rows += _behaviour(comparison.behaviour)
    rows += causes
    if verdict.verdict != "regression":
        rows += _moves(comparison)
    if verdict.verdict == comparison.verdict == "inconclusive" and not comparison.echoed:
        if (bound := comparison.lower_bound) is not None:
            rows.append(("Not ruled out", f"a drop of up to {-100 * bound:.1f} points"))
        rows += _to_settle(comparison)
    return labelled(rows)


def sweep_comparison_text(sweep: SweepComparison) -> str:
    rows = [("Cell", "Base", "New", "Trunc.", "Tokens", "Change", "p (Holm)", "Verdict")]
    details = []
    for name, cell in sweep.cells.items():
        figures = (
            _score(cell.base),
            _score(cell.new),
            "→".join(brief_share(side.truncated_share) for side in (cell.base, cell.new)),
            "→".join(brief_tokens(side.mean_output_tokens) for side in (cell.base, cell.new)),
            "-" if cell.difference is None else _points(cell.difference),
            "-" if cell.difference is None else f"{cell.adjusted_p_value:.3g}",
        )
        rows.append((name, *figures, cell.verdict))
        is_news = cell.notes or cell.versions or cell.behaviour.changes
        if cell.verdict != "pass" or is_news or cell.base.caveats or cell.new.caveats:
            moves = _moves(cell) if cell.verdict == "regression" else ()
            body = labelled(
                [
                    (f"  {label}", text)
                    for label, text in (*_behaviour(cell.behaviour), *_causes(cell), *moves, *_verdict(cell))
                ]
            )
            details.append(f"{printable(name)}\n{body}")
    strays = [f"Only in the base sweep: {name}" for name in sweep.only_in_base]
    strays += [f"Only in the new sweep: {name}" for name in sweep.only_in_new]
    strays += [f"Not compared: {name}: {why}" for name, why in sweep.not_compared.items()]
    ending = "\n".join([*map(printable, strays), f"Verdict: {sweep.verdict}"])
    return "\n\n".join([fitted_table(rows), *details, ending])


def _points(share: float) -> str:
    return f"{100 * share:+.1f}"


def _score(side: Side) -> str:
    return percent(side.score) if side.complete else brief_range(side.bounds)


def _scores(comparison: Comparison) -> Iterator[Labelled]:
    for title, side in (("Base", comparison.base), ("New", comparison.new)):
        score = percent(side.score) if side.complete else f"incomplete, {percent_range(side.bounds)}"
        yield title, f"{score}  {side.name}  ({side.folder})"
        if side.truncated_share is not None:
            mean = side.mean_output_tokens
            length = "length unknown" if mean is None else f"mean {tokens(mean)} tokens"
            yield "", f"{percent(side.truncated_share)} truncated; {length}"
    if comparison.difference is None:
        yield "Difference", "not shown while a run is incomplete"
        return
    basis = (
        "share of correct samples"
        if comparison.basis == "samples"
        else "selected answers, as samples were skipped"
    )
    yield (
        "Difference",
        f"{_points(comparison.difference)} points on {counted(comparison.paired, 'problem')} ({basis})",
    )
    yield "On these problems", f"p = {comparison.p_value:.3g} (exact permutation test, two-sided)"
    yield "In general", f"p = {comparison.sign_flip_p_value:.3g} (sign-flip test over problems)"
    yield (
        "AIMO3 score",
        f"{comparison.aimo3_score:g}/{comparison.paired} (1 where both are right, 0.5 where one is)",
    )


def _causes(comparison: Comparison) -> Iterator[Labelled]:
    base, new = comparison.base, comparison.new
    for name, values in comparison.settings.items():
        yield "Setting differs", f"{name}: {' → '.join(map(_value, values))}"
    for name, versions in comparison.versions.items():
        if name not in comparison.settings:
            yield "Version differs", f"{name}: {' → '.join(one or 'not recorded' for one in versions)}"
    if comparison.changed_golds:
        yield "Gold differs", _some(comparison.changed_golds)
    for title, side in (("base", base), ("new", new)):
        if side.unpaired:
            yield (
                "Unpaired",
                f"{counted(len(side.unpaired), 'problem')} only in {title}: {_some(side.unpaired)}",
            )
    parts = [
        f"{kind.replace('_', ' ')} {_points(share)} "
        f"({base.outcomes.get(kind, 0):,} → {new.outcomes.get(kind, 0):,})"
        for kind, share in comparison.gap.items()
        if share
    ]
    if parts and comparison.difference is not None:
        yield "Gap, by samples", ", ".join(parts)
    for title, side in (("base", base), ("new", new)):
        yield from ((f"Caveat in {title}", caveat.message) for caveat in side.caveats)
    for title, side in (("base", base), ("new", new)):
        if served := "; ".join(service_lines(side.service)):
            yield f"Service in {title}", served
    yield from (("Note", note) for note in comparison.notes)


def _behaviour(behaviour: Behaviour) -> Iterator[Labelled]:
    yield "Behaviour", _BEHAVIOURS[behaviour.verdict]
    yield from (("", change.message) for change in behaviour.changes)


def _value(value: object) -> str:
    text = "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 90 else f"{text[:40]}...{text[-47:]}"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN_PROBLEMS]) + (", ..." if len(names) > _SHOWN_PROBLEMS else "")


def _moves(comparison: Comparison) -> Iterator[Labelled]:
    for place, move in enumerate(comparison.moved[:_SHOWN_PROBLEMS]):
        pair = move.counts
        change = f"{pair.base_right}/{pair.base_samples} → {pair.new_right}/{pair.new_samples}"
        yield "" if place else "Moved", f"{change}  {move.task_id}"
    if (hidden := len(comparison.moved) - _SHOWN_PROBLEMS) > 0:
        yield "", f"and {hidden:,} more; --json lists them all"


def _verdict(comparison: Comparison) -> Iterator[Labelled]:
    margin, bound = f"{100 * comparison.margin:g} points", comparison.lower_bound
    if comparison.verdict == "pass":
        yield "Verdict", f"pass: a drop of more than {margin} is ruled out"
    elif comparison.verdict == "regression":
        yield "Verdict", f"regression: the drop is significant, and may be more than {margin}"
    elif comparison.echoed:
        yield "Verdict", "inconclusive: the new run's replies are the base's, word for word"
    elif bound is None:
        sides = {"base": comparison.base, "new": comparison.new}
        if logs := [title for title, side in sides.items() if side.imported and not side.complete]:
            step = f"finish the {logs[0]} run in its own tool and import it again"
        else:
            step = "continue it, then compare again"
        yield "Verdict", f"inconclusive: a run is incomplete; {step}"
    else:
        yield (
            "Verdict",
            f"inconclusive: no significant drop, but one of up to {-100 * bound:.1f} points is possible",
        )
        yield from _to_settle(comparison)


def _to_settle(comparison: Comparison) -> Iterator[Labelled]:
    if need := comparison.to_settle:
        price = "at an unknown cost" if need.more_cost is None else f"for about {dollars(need.more_cost)}"
        where = "in the new run alone" if need.runs == "new" else "in two fresh runs"
        yield "To settle it", f"--samples {need.samples} {where}: {need.more_samples:,} more samples, {price}"
        yield "", "Leave the base run as it is: its host may no longer serve the same model."
    elif comparison.lower_bound is not None:
        yield "To settle it", "use more problems or a wider --margin; more samples would not do"

"""What each selection strategy would have scored on a stored run, with and without early stop."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from runner.core.words import percent
from runner.reports.text import table
from runner.runs.run import Run
from runner.scoring.rules import Grading, Sample
from runner.scoring.selection import STRATEGIES, passes, until_stopped
from runner.scoring.significance import SIGNIFICANCE, Pair, holm, permutation_p

USUAL_STOP_AT = 4
USUAL_CONFIDENCE = 0.95
_PLAIN = "majority"


@dataclass
class _Trial:
    grading: Grading
    passed: list[bool] = field(default_factory=list)
    samples: int = 0
    tokens: int = 0


def strategy_table(run: Run) -> str:
    if run.totals.outcomes.keys() & {"skipped", "failed", "pending"}:
        return "Strategies are not compared, since that needs every sample of every problem."
    names = [name for name in STRATEGIES if name != "confidence" or not run.lacks_entropy]
    trials = {
        (name, stop): _Trial(replace(grading, select=name))
        for name in names
        for stop, grading in _stops(run.grading).items()
    }
    for row, problem in enumerate(run.problems):
        samples = run.graded(row)
        for trial in trials.values():
            taken = until_stopped(samples, trial.grading)
            trial.passed.append(passes(taken, problem.answers, trial.grading))
            trial.samples += len(taken)
            trial.tokens += _tokens(taken)
    everything, graded = trials[_PLAIN, "never"].tokens, run.totals.pass_rate is not None
    rows = [("Select", "Stop at", "Passed", "Samples", "Tokens", "Saved")]
    for (name, stop), trial in trials.items():
        score = f"{sum(trial.passed)}/{len(run.problems)}" if graded else "-"
        used = (f"{trial.tokens:,}", percent(1 - trial.tokens / everything)) if everything else ("-", "-")
        rows.append((name, stop, score, f"{trial.samples:,}", *used))
    notes = _against_plain_vote(trials) if graded else []
    notes.append("Early stop is simulated with each problem's samples taken one after another.")
    if len(names) < len(STRATEGIES):
        notes.append("confidence is left out: this run has no log-probabilities.")
    return "\n".join([table(rows, right=(2, 3, 4, 5)), *notes])


def _stops(grading: Grading) -> dict[str, Grading]:
    never = replace(grading, early_stop=False, stop_at=None, stop_confidence=None)
    agreeing, confidence = grading.stop_at or USUAL_STOP_AT, grading.stop_confidence or USUAL_CONFIDENCE
    return {
        "never": never,
        "unbeatable lead": replace(never, early_stop=True),
        f"{agreeing} agree": replace(never, stop_at=agreeing),
        f"{confidence:g} confidence": replace(never, stop_confidence=confidence),
    }


def _against_plain_vote(trials: dict[tuple[str, str], _Trial]) -> list[str]:
    """Each other result against the plain vote, by the exact McNemar test, with Holm's correction."""
    plain = trials[_PLAIN, "never"].passed
    others: dict[tuple[bool, ...], str] = {}
    for (name, stop), trial in trials.items():
        if trial.passed != plain:
            others.setdefault(tuple(trial.passed), name if stop == "never" else f"{name} at {stop}")
    changes = [[Pair(a, 1, b, 1) for a, b in zip(plain, passed, strict=True) if a != b] for passed in others]
    notes = []
    for name, pairs, p in zip(others.values(), changes, holm(list(map(permutation_p, changes))), strict=True):
        won = sum(pair.new_right for pair in pairs)
        verdict = "more than noise" if p < SIGNIFICANCE else "within noise"
        notes.append(
            f"{name} gains {won} and loses {len(pairs) - won} against {_PLAIN}: {verdict} (p = {p:.2g})."
        )
    return notes or ["Every row passes the same problems."]


def _tokens(samples: Sequence[Sample]) -> int:
    return sum((sample.spend.input_tokens or 0) + (sample.spend.output_tokens or 0) for sample in samples)

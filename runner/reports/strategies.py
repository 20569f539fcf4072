"""What each selection strategy would have scored on a stored run, with and without early stop."""

from collections.abc import Sequence

from msgspec.structs import replace

from runner.reports.text import percent, table
from runner.runs import Run
from runner.scoring.rules import Sample
from runner.scoring.selection import STRATEGIES, select, until_stopped

USUAL_STOP_AT = 4


def strategy_table(run: Run) -> str:
    if run.totals.outcomes.keys() & {"skipped", "failed", "pending"}:
        return "Strategies are not compared, since that needs every sample of every problem."
    stop_at = run.settings.stop_at or USUAL_STOP_AT
    stops = {"never": (False, None), "unbeatable lead": (True, None), f"{stop_at} agree": (False, stop_at)}
    names = [name for name in STRATEGIES if name != "confidence" or not run.lacks_entropy]
    variants = {
        (name, stop): replace(run.grading, select=name, early_stop=lead, stop_at=agree)
        for name in names
        for stop, (lead, agree) in stops.items()
    }
    sums = {variant: [0, 0, 0] for variant in variants}
    for row, problem in enumerate(run.problems):
        samples = run.samples(row)
        for variant, grading in variants.items():
            taken = until_stopped(samples, grading)
            found = (select(taken, grading) in problem.answers, len(taken), _tokens(taken))
            sums[variant] = [total + more for total, more in zip(sums[variant], found, strict=True)]
    everything = sums[names[0], "never"][2]
    rows = [("Select", "Stop at", "Passed", "Samples", "Tokens", "Saved")]
    for (name, stop), (passed, count, tokens) in sums.items():
        score = "-" if run.totals.pass_rate is None else f"{passed}/{len(run.problems)}"
        used = (f"{tokens:,}", percent(1 - tokens / everything)) if everything else ("-", "-")
        rows.append((name, stop, score, f"{count:,}", *used))
    notes = ["Early stop is simulated with each problem's samples taken one after another."]
    if len(names) < len(STRATEGIES):
        notes.append("confidence is left out: this run has no log-probabilities.")
    return "\n".join([table(rows, right=(2, 3, 4, 5)), *notes])


def _tokens(samples: Sequence[Sample]) -> int:
    return sum((sample.spend.input_tokens or 0) + (sample.spend.output_tokens or 0) for sample in samples)

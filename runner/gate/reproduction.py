"""Whether fresh samples reproduce a run: the gate's three verdicts, for a change in either direction."""

import math

from runner.core.words import points, points_apart
from runner.gate.verdicts import rule_of
from runner.runs.distinct import shared_gap
from runner.runs.run import Run
from runner.scoring.paired import Gap, Rule, Verdict


def reproduction(original: Run, fresh: Run, *, is_echo: bool) -> tuple[Verdict, str]:
    """The verdict, where "regression" is any real difference, and a sentence that gives it."""
    if is_echo:
        return "inconclusive", "Inconclusive: the replies are the original's word for word, so none is fresh."
    by_vote = original.scored_by_vote or fresh.scored_by_vote
    gap = shared_gap(original, fresh, by_vote=by_vote)
    margin, gating = fresh.settings.margin, fresh.lock.gating
    rule = rule_of(fresh.lock) if gating and gating.until == "verdict" else Rule(margin)
    verdict, beyond = rule.verdict(gap.downward), f"a gap of more than {points_apart(margin)}"
    if verdict == "pass":
        return verdict, f"Reproduces: {beyond} is ruled out."
    if verdict == "regression":
        return verdict, f"Does NOT reproduce: {points(gap.difference)}, two-sided p = {gap.p_value:.3g}."
    return verdict, f"Inconclusive: {beyond} is not ruled out. {_remedy(gap.downward, rule, by_vote)}"


def _remedy(gap: Gap, rule: Rule, by_vote: bool) -> str:
    widest = math.ceil(-100 * gap.lower_bound(rule.z_to_pass)) / 100
    settled = f"These samples would settle --margin {widest:g}."
    if by_vote:
        return f"{settled} Where samples are skipped, a problem counts as one sample."
    if samples := rule.samples_to_settle(gap, new_only=True):
        return f"{settled} If the gap is as seen, your margin needs --samples {samples}."
    if samples := rule.samples_to_settle(gap):
        return f"{settled} If the gap is as seen, your margin needs {samples} samples a problem in both runs."
    return settled

"""Caveats on what served a run: another model, several upstreams, or a model that does not think."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from runner.core.model_names import may_answer_as, model_family, snapshot
from runner.core.results import Caveat
from runner.core.words import counted, listed
from runner.runs.caveats import remedies
from runner.runs.caveats.symptoms import is_thinking_off

if TYPE_CHECKING:
    from runner.runs.run import Run

NO_HOST = ("replay/", "agent/")
_NAMED_BY_THE_USER = (*NO_HOST, "local/", "azure/")  # Azure's is a deployment's name
_UNSEEN_TOKENS = 50  # a sample's; fewer than this may be a template's marks


def is_misnamed(run: Run) -> bool:
    """Whether its host answered only as other models than the one that was asked for."""
    names, asked = run.ledger.reported_models, run.settings.model or ""
    if not names or asked.startswith(_NAMED_BY_THE_USER):
        return False
    return not any(may_answer_as(asked, name) for name in names)


def model_name_changed(run: Run) -> Caveat | None:
    names, asked = run.ledger.reported_models, run.settings.model or ""
    answered = "changed model name: the server answered as " + " and ".join(
        f"{name!r:.80}" for name in sorted(names)[:3]
    )
    if len(set(map(model_family, names))) > 1 or len({snapshot(name) for name in names} - {""}) > 1:
        message = f"{answered}. Name one dated version, and turn off any fallback in a router"
        return Caveat("model_name_changed", names.total() - max(names.values()), message)
    if not is_misnamed(run):
        return None
    return Caveat(
        "model_name_changed",
        names.total(),
        f"{answered} in every reply, though {asked.partition('/')[2]!r:.80} was asked for. Unless that is an "
        "alias, this is another model's score. Check what the host serves under that name",
    )


def mixed_upstreams(run: Run) -> Caveat | None:
    if len(run.ledger.upstreams) < 2:
        return None
    upstreams, samples = run.evidence.manners.upstreams, Counter[str]()
    marks: Counter[tuple[str, bool]] = Counter()
    for row, problem in enumerate(run.problems if upstreams else ()):
        for slot, sample in zip(run.ledger.slots(row), run.graded(row), strict=True):
            if (name := upstreams[slot]) and sample.outcome not in ("failed", "pending", "skipped"):
                samples[name] += 1
                marks[name, sample.outcome == "correct"] += bool(problem.answers)
    if len(samples) < 2:
        return None

    def words(name: str) -> str:
        share, graded = (
            f"{samples[name] / samples.total():.0%} of samples",
            marks[name, True] + marks[name, False],
        )
        return f"{name} ({share}" + (f", {marks[name, True] / graded:.1%} right)" if graded else ")")

    names = sorted(samples, key=lambda name: (-samples[name], name))
    return Caveat(
        "mixed_upstreams",
        samples.total() - samples[names[0]],
        f"several upstreams: the score mixes {listed([words(name) for name in names])}. "
        + remedies.pin_upstream(run.settings.model),
    )


def effort_ignored(run: Run) -> Caveat | None:
    """The caveat for a run that asked for thinking, and shows no sign of any."""
    settings, manners = run.settings, run.evidence.manners
    is_asked = settings.thinking not in (None, "minimal") and not is_thinking_off(settings)
    if not is_asked or any(manners.thinks) or (settings.model or "").startswith(NO_HOST):
        return None
    # A truncated reply may be all thinking, with its opening mark in the prompt.
    finished = [slot for slot, standing in enumerate(run.standings) if standing.state == "stop"]
    for slot in finished:
        spend = run.ledger.spend(slot)
        # No token is shorter than a character, so any beyond those were counted but not sent.
        if (
            spend.reasoning_tokens is None
            and (spend.output_tokens or 0) > manners.characters[slot] + _UNSEEN_TOKENS
        ):
            return None
    message = (
        f"reasoning effort may be ignored: --thinking is {settings.thinking}, but "
        f"{counted(len(finished), 'sample')} finished with no sign of thinking, in the text or in the token "
        f"counts. {remedies.EFFORT}"
    )
    return Caveat("effort_ignored", len(finished), message) if finished else None

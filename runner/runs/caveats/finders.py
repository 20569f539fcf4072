"""From a run's evidence to its caveats. Each says what was seen, the likely cause and the remedy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runner.core.results import Caveat
from runner.runs.caveats import remedies
from runner.runs.caveats.symptoms import (
    SHORT_OF_CAP,
    SHORTEST_TELLING_REPLY,
    SHORTEST_WORKED_REPLY,
    asked_temperature,
    is_greedy,
)
from runner.runs.identity import problem_groups
from runner.runs.ledger import PENDING
from runner.scoring.rules import Sample
from runner.scoring.scores import Scores

if TYPE_CHECKING:
    from runner.runs.run import Run

IDENTICAL_SHARE = 0.5
MALFORMED_SHARE = 0.02
_ENDED = ("stop", "length")


def find_caveats(run: Run) -> list[Caveat]:
    finders = (
        *(cut_replies, answer_in_reasoning, leaked_tool_calls, cap_lowered, context_dropped),
        *(skipped_rows, repeated_problems, checks_dropped),
        *(hidden_token_cap, identical_replies, malformed_tool_calls, model_name_changed),
    )
    return [caveat for finder in finders if (caveat := finder(run))]


def _replies(count: int) -> str:
    return "1 reply" if count == 1 else f"{count:,} replies"


def cut_replies(run: Run) -> Caveat | None:
    if not (cuts := run.evidence.cuts):
        return None
    return Caveat(
        "cut_replies",
        cuts.total(),
        f"cut replies: {_replies(cuts.total())}, in {len(cuts):,} of {len(run.ledger.standings):,} samples, "
        f"broke off after output began. Taking them again favours short replies.{_had_they_finished(run)} "
        "Look for a time limit in the host, a proxy, --timeout or --idle-timeout",
    )


def _had_they_finished(run: Run) -> str:
    """The run's bounds in words, with each sample that was cut counted as still to come."""
    cuts, scores = run.evidence.cuts, Scores(run.grading)
    for row, problem in enumerate(run.problems):
        samples = zip(run.ledger.slots(row), run.graded(row), strict=True)
        scores.add(
            problem.answers, [_unknown(sample) if slot in cuts else sample for slot, sample in samples]
        )
    if scores.bounds is None:
        return ""
    (low, high), ranges = scores.avg_bounds, []
    if not scores.bias:
        ranges.append(f"avg could be from {low:.1%} to {high:.1%}")
    if scores.bias or run.grading.samples > 1:
        ranges.append(f"the vote could pass from {scores.bounds[0]:.1%} to {scores.bounds[1]:.1%}")
    return f" Had they finished, {', and '.join(ranges)}."


def _unknown(sample: Sample) -> Sample:
    return replace(sample, outcome="pending", answer=None, vote=None, check=None, standing=PENDING)


def answer_in_reasoning(run: Run) -> Caveat | None:
    if not (count := run.evidence.in_reasoning):
        return None
    return Caveat(
        "answer_in_reasoning",
        count,
        f"answers in the reasoning: {_replies(count)} finished with no text, and with an answer at the end "
        "of the reasoning field, which is not graded. The server probably splits replies wrongly. "
        + remedies.reasoning_parser(run.lock.settings.model),
    )


def leaked_tool_calls(run: Run) -> Caveat | None:
    as_text, empty = run.evidence.calls_as_text, run.evidence.empty_turns
    seen = [f"{_replies(as_text)} held a call as text"] if as_text else []
    seen += [f"{_replies(empty)} held neither text nor a call"] if empty else []
    if not seen:
        return None
    return Caveat(
        "leaked_tool_calls",
        as_text + empty,
        f"leaked tool calls: {' and '.join(seen)}, which ended the attempt. The server probably does not "
        f"parse calls. {remedies.tool_parser(run.lock.settings.model)}",
    )


def cap_lowered(run: Run) -> Caveat | None:
    if not (caps := run.evidence.lowered_caps):
        return None
    settings, truncated = run.lock.settings, run.evidence.truncated_at_lowered_cap
    asked = f" of {settings.max_tokens:,}" if settings.max_tokens else ""
    return Caveat(
        "cap_lowered",
        caps.total(),
        f"lowered cap: the cap{asked} did not fit the context, so {_replies(caps.total())} had one as low as "
        f"{min(caps):,}; {f'{truncated:,}' if truncated else 'none'} of them reached it. "
        f"{remedies.larger_context(settings.model)}, or lower --max-tokens",
    )


def context_dropped(run: Run) -> Caveat | None:
    watch = run.evidence.context
    if not watch.short_counts:
        return None
    missing, counted = watch.worst
    return Caveat(
        "context_dropped",
        watch.short_counts,
        f"dropped context: for {_replies(watch.short_counts)} the server counted far fewer input tokens than "
        f"were sent, at worst {counted:,} of about {counted + missing:,} or more. It probably drops what "
        f"does not fit, the problem first. {remedies.larger_context(run.lock.settings.model)}",
    )


def skipped_rows(run: Run) -> Caveat | None:
    if not (count := run.lock.dataset.skipped_rows):
        return None
    return Caveat(
        "skipped_rows",
        count,
        f"skipped rows: {count:,} bad {'row was' if count == 1 else 'rows were'} left out of the dataset, so "
        f"this scores {len(run.problems):,} and not the whole set. `aimo problems FILE` names the first "
        "fault; mend the file, and drop --skip-bad-rows",
    )


def repeated_problems(run: Run) -> Caveat | None:
    rows, distinct = len(run.problems), len(problem_groups(run.problems))
    if rows == distinct:
        return None
    return Caveat(
        "repeated_problems",
        rows - distinct,
        f"repeated problems: the dataset's {rows:,} rows hold only {distinct:,} distinct. Passed counts "
        "every row, while avg and comparisons count each problem once. Keep one row for each problem, "
        "and use --samples",
    )


def checks_dropped(run: Run) -> Caveat | None:
    count = len(run.ledger.dropped_checks)
    if not count or not run.lock.settings.time_limit:
        return None
    return Caveat(
        "checks_dropped",
        count,
        f"dropped checks: the time limit left the checks of {_replies(count)} unrun, so the vote may differ "
        "from a full run's. Continue the run with another --time-limit to run them",
    )


def hidden_token_cap(run: Run, longest_elsewhere: int = 0) -> Caveat | None:
    """The caveat for replies that were truncated short of the cap.

    With no cap to go by, replies that finished show how long one may be, here or on another host.
    """
    evidence, cap = run.evidence, run.lock.settings.max_tokens
    reach = cap or max(evidence.longest_output, longest_elsewhere)
    early: Counter[int] = Counter()
    for (read, written), count in evidence.truncated_at.items():
        # After a long prompt, a context that the user left to decide has less room.
        filled = not cap and read + written >= SHORT_OF_CAP * max(
            evidence.longest_exchange, longest_elsewhere
        )
        if written < SHORT_OF_CAP * reach and not filled:
            early[written] += count
    if not early:
        return None
    against = f"the requested cap of {cap:,}" if cap else f"replies of up to {reach:,} that finished"
    return Caveat(
        "hidden_token_cap",
        early.total(),
        f"hidden token cap: {_replies(early.total())} {'was' if early.total() == 1 else 'were'} truncated at "
        f"about {median(early.elements()):,.0f} tokens, below {against}. The host has an output limit of its "
        f"own, or its context was full. {remedies.larger_context(run.lock.settings.model)}, or change hosts",
    )


def identical_replies(run: Run) -> Caveat | None:
    settings = run.lock.settings
    if is_greedy(settings):
        return None
    repeated, further = _repeats(run, SHORTEST_WORKED_REPLY)
    if not further and asked_temperature(settings):
        # A sure model repeats a one-line reply too, so those tell only if not one of them differs.
        repeated, further = _repeats(run, SHORTEST_TELLING_REPLY)
        repeated = repeated if repeated == further else 0
    if repeated <= IDENTICAL_SHARE * further:
        return None
    return Caveat(
        "identical_replies",
        repeated,
        f"identical replies: {repeated:,} of {further:,} further samples repeat an earlier one word for "
        "word; a cache or a fixed seed may be at work. Votes, pass@k and the interval for a rerun then mean "
        "little. Turn off the host's response cache, or give --seed and --temperature",
    )


def _repeats(run: Run, shortest: int) -> tuple[int, int]:
    """Of the samples after each problem's first, how many repeat another, and how many there are."""
    checksums, lengths, standings = run.evidence.checksums, run.evidence.lengths, run.ledger.standings
    repeated = further = 0
    for row in range(len(run.problems) if max(lengths, default=0) >= shortest else 0):
        slots = run.ledger.slots(row)
        if marks := [checksums[s] for s in slots if lengths[s] >= shortest and standings[s].state in _ENDED]:
            repeated += len(marks) - len(set(marks))
            further += len(marks) - 1
    return repeated, further


def malformed_tool_calls(run: Run) -> Caveat | None:
    malformed, calls = run.evidence.malformed_calls, run.evidence.calls
    if malformed <= MALFORMED_SHARE * calls:
        return None
    return Caveat(
        "malformed_tool_calls",
        malformed,
        f"malformed tool calls: {malformed:,} of {calls:,}. A weak model does that, and so does a parser "
        f"made for another model. {remedies.tool_parser(run.lock.settings.model)}",
    )


def model_name_changed(run: Run) -> Caveat | None:
    names = run.ledger.reported_models
    if len(names) < 2:
        return None
    return Caveat(
        "model_name_changed",
        names.total() - max(names.values()),
        f"changed model name: the server answered as {listed_names(sorted(names))}, so the score may mix "
        "models. Name one dated version, and turn off any fallback in a router",
    )


def listed_names(names: Sequence[str]) -> str:
    return " and ".join(f"{name!r:.80}" for name in names[:3])

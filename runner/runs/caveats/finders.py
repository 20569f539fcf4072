"""From a run's evidence to its caveats. Each says what was seen, the likely cause and the remedy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from statistics import median
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runner.core.results import Caveat
from runner.core.textfiles import shortened
from runner.core.words import counted
from runner.runs.caveats import remedies
from runner.runs.caveats.echoes import echoes
from runner.runs.caveats.fates import close_votes, has_unfinished_replies
from runner.runs.caveats.serving import effort_ignored, mixed_upstreams, model_name_changed
from runner.runs.caveats.symptoms import (
    IDENTICAL_SHARE,
    SHORT_OF_CAP,
    SHORTEST_TELLING_REPLY,
    SHORTEST_WORKED_REPLY,
    asked_temperature,
    is_greedy,
)
from runner.runs.identity import problem_groups

if TYPE_CHECKING:
    from runner.runs.run import Run

MALFORMED_SHARE = 0.02


def find_caveats(run: Run) -> list[Caveat]:
    finders = (
        *(cut_replies, unfinished_replies, host_notices, lost_votes, answer_in_reasoning, leaked_tool_calls),
        *(cap_lowered, context_dropped, context_too_small, skipped_rows, repeated_problems, checks_dropped),
        *(hidden_token_cap, identical_replies, echoed_replies, malformed_tool_calls, model_name_changed),
        *(mixed_upstreams, effort_ignored),
    )
    return [_with_fate(caveat, run) for finder in finders if (caveat := finder(run))]


def _with_fate(caveat: Caveat, run: Run) -> Caveat:
    in_doubt = [slot for slot, fault in run.fates.doubts.items() if fault == caveat.kind]
    samples = counted(len(in_doubt), "sample")
    if in_doubt and run.fates.standings:
        fate = f"{samples} failed for this; once it is mended, continuing the run draws them again"
    elif in_doubt:
        score = "the score" if run.grading.stops_early else "avg"
        fate = f"That leaves {samples} in doubt, too few to move {score} by more than a point"
        if close := close_votes(run, in_doubt):
            fate += f", though enough to turn the vote on {counted(close, 'problem')}"
    elif run.scores.complete and (run.evidence.reopened[caveat.kind] or caveat.kind == "cut_replies"):
        fate = "The score does not rest on them"
    else:
        return caveat
    return replace(caveat, message=f"{caveat.message}. {fate}")


def _replies(count: int) -> str:
    return "1 reply" if count == 1 else f"{count:,} replies"


def cut_replies(run: Run) -> Caveat | None:
    if not (cuts := run.evidence.cuts):
        return None
    return Caveat(
        "cut_replies",
        cuts.total(),
        f"cut replies: {_replies(cuts.total())}, in {len(cuts):,} of {len(run.ledger.standings):,} samples, "
        "broke off after output began. Only a reply that gets as far is a fair stand-in. "
        + remedies.against_cuts(run.settings.model, in_company=run.evidence.cut_in_company),
    )


def unfinished_replies(run: Run) -> Caveat | None:
    if not has_unfinished_replies(run):
        return None
    count = run.evidence.faults["unfinished_replies"]
    return Caveat(
        "unfinished_replies",
        count,
        f"unfinished replies: the host called {_replies(count)} finished that end in an unclosed box or in "
        "mid-sentence. Look for a stop string, or for a limit in the host or a proxy",
    )


def host_notices(run: Run) -> Caveat | None:
    if not (count := run.evidence.faults["host_notices"]):
        return None
    return Caveat(
        "host_notices",
        count,
        f"host's notices: {_replies(count)} held a message of the host's and not the model's work, such as "
        f"{shortened(run.evidence.notice, 120)!r}. Check the account's limits, or wait",
    )


def lost_votes(run: Run) -> Caveat | None:
    if not (count := sum(fault == "lost_votes" for fault in run.fates.doubts.values())):
        return None
    return Caveat(
        "lost_votes",
        count,
        f"lost votes: early stop skipped {counted(count, 'sample')} of problems whose vote the host's faults "
        "could have changed. Look for a time limit in the host or a proxy",
    )


def context_too_small(run: Run) -> Caveat | None:
    if not (count := run.evidence.faults["context_too_small"]):
        return None
    return Caveat(
        "context_too_small",
        count,
        f"small context: the server's context of about {run.evidence.small_context:,} tokens had no room for "
        f"{_replies(count)}. {remedies.larger_context(run.lock.settings.model)}",
    )


def _cap_for_a_score(run: Run, fault: str) -> str:
    bars = run.evidence.bars
    reached = [bars[slot].tokens for slot, own in run.fates.doubts.items() if own == fault and slot in bars]
    cap = min(filter(None, reached), default=None)
    return f". `aimo rescore RUN --max-tokens {cap}` gives the score at that cap" if cap else ""


def answer_in_reasoning(run: Run) -> Caveat | None:
    if not (count := run.evidence.in_reasoning):
        return None
    return Caveat(
        "answer_in_reasoning",
        count,
        f"answers in the reasoning: {_replies(count)} finished with no text, and with an answer at the end "
        "of the reasoning field, which was graded in its place. The server probably splits replies wrongly. "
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
        f"{remedies.larger_context(settings.model)}, or lower --max-tokens"
        + _cap_for_a_score(run, "cap_lowered"),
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
    other = "" if run.lock.rules == "value" else ". --rules value takes answers that are not integers"
    return Caveat(
        "skipped_rows",
        count,
        f"skipped rows: {count:,} bad {'row was' if count == 1 else 'rows were'} left out of the dataset, so "
        f"this scores {len(run.problems):,} and not the whole set. `aimo problems FILE` names the first "
        f"fault; mend the file, and drop --skip-bad-rows{other}",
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
        return _uncounted_token_cap(run)
    against = f"the requested cap of {cap:,}" if cap else f"replies of up to {reach:,} that finished"
    return Caveat(
        "hidden_token_cap",
        early.total(),
        f"hidden token cap: {_replies(early.total())} {'was' if early.total() == 1 else 'were'} truncated at "
        f"about {median(early.elements()):,.0f} tokens, below {against}. The host has an output limit of its "
        f"own, or its context was full. {remedies.longer_replies(run.settings.model)}"
        + _cap_for_a_score(run, "hidden_token_cap"),
    )


def _uncounted_token_cap(run: Run) -> Caveat | None:
    if not (count := run.evidence.faults["hidden_token_cap"]):
        return None
    return Caveat(
        "hidden_token_cap",
        count,
        f"hidden token cap: {_replies(count)} had no count of tokens, but too few bytes to have reached the "
        f"cap. {remedies.longer_replies(run.settings.model)}",
    )


def identical_replies(run: Run) -> Caveat | None:
    settings, wording = run.lock.settings, run.evidence.wording
    if is_greedy(settings):
        return None
    repeated, further = wording.repeats(SHORTEST_WORKED_REPLY)
    if not further and asked_temperature(settings):
        # A sure model repeats a one-line reply too, so those tell only if not one of them differs.
        repeated, further = wording.repeats(SHORTEST_TELLING_REPLY)
        repeated = repeated if len(repeated) == further else []
    if len(repeated) <= IDENTICAL_SHARE * further and "identical_replies" not in run.fates.doubts.values():
        return None
    return Caveat(
        "identical_replies",
        len(repeated),
        f"identical replies: {len(repeated):,} of {further:,} further samples repeat an earlier one word for "
        "word; a cache or a fixed seed may be at work. Votes, pass@k and the interval for a rerun then mean "
        "little. Turn off the host's response cache, or give --seed and --temperature",
    )


def echoed_replies(run: Run, marks: Mapping[str, int] | None = None) -> Caveat | None:
    """The caveat for replies that are those of the run's baseline, or of another run that has these marks."""
    count = len(echoes(run, marks)) if marks else [*run.fates.doubts.values()].count("echoed_replies")
    if not count:
        return None
    return Caveat(
        "echoed_replies",
        count,
        "identical replies: they repeat the earlier run's word for word, so they say nothing of the model as "
        "it is now. Turn off the host's response cache",
    )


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

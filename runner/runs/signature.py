"""From a run to the signature of its replies."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from runner.core.model_names import is_nameless, may_answer_as, model_family
from runner.runs.caveats.symptoms import SELDOM_REPEATED_REPLY, SHORT_OF_CAP, is_greedy, is_seeded
from runner.runs.distinct import Distinct
from runner.runs.identity import digest
from runner.scoring.behaviour import MOST_NAMES, MOST_TOKENS, Replies, Signature
from runner.scoring.lengths import Lengths

if TYPE_CHECKING:
    from runner.runs.run import Run

_WHOLE_ROUND = 0.95
_USUAL_CHARACTERS_PER_TOKEN = 3.0
_MOST_CHARACTERS_PER_TOKEN = 12  # with more, the host's count leaves out the reasoning
_MOSTLY = 0.9
_STRAY_SHARE = 0.05  # so few replies under another name are drawn again, and say nothing of the rest
_PLAIN_NAME = re.compile(r"[\w .:+()-]{1,80}")
_ADDRESS = re.compile(r"(?:\d+\.){3}\d|:\d{2,5}$|::|\.(?:com|net|org|io|ai|local|internal)\b")


def signature_of(run: Run) -> Signature:
    """The signature of a run's fair samples, as far as it has got."""
    ledger, manners, settings, standings = run.ledger, run.evidence.manners, run.settings, run.standings
    doubts = run.fates.doubts
    ended = [
        slot
        for slot, standing in enumerate(standings)
        if standing.state in ("stop", "length", "refusal") and slot not in doubts
    ]
    if not ended:
        return Signature()
    tokens, characters_per_token, is_estimated = _lengths(run, _in_whole_rounds(run, ended))
    prompts = {slot: count for slot in ended if (count := manners.prompt_tokens[slot])}
    problems = {}
    for key, rows in zip(run.distinct.keys, run.distinct.rows, strict=True):
        slots = [slot for row in rows for slot in ledger.slots(row)]
        fair = _without_repeats(run, rows, {slot: tokens[slot] for slot in slots if slot in tokens})
        replies = Replies.of(
            Lengths.of([tokens[slot] for slot in fair]),
            [prompts[slot] for slot in slots if slot in prompts],
            sum(standings[slot].state == "length" for slot in fair),
            sum(slot in manners.loops for slot in fair),
        )
        if replies.count or replies.prompt:
            problems[key] = replies
    return Signature(
        asked=model_family(settings.model or "")[:80],
        host=_host(run),
        prompt=digest(run.lock.prompt)[:12],
        day=run.lock.created[:10],
        models=_models(ledger.reported_models, settings.model or ""),
        upstreams=_names(ledger.upstreams),
        fingerprints=_names(ledger.fingerprints),
        cap=_cap(run, tokens, is_estimated),
        has_turns=run.evidence.calls > 0,
        characters_per_token=0.0 if manners.hides_reasoning else round(characters_per_token, 2),
        is_estimated=is_estimated,
        thinks=2 * sum(manners.thinks[slot] for slot in ended) > len(ended),
        is_repeatable=is_greedy(settings) or is_seeded(settings),
        problems=problems,
    )


def signature_for(run: Run, other: Distinct) -> Signature:
    """The run's signature under the keys of another copy of its problems, which may be worded otherwise."""
    signature, problems = run.signature, {}
    for ours, theirs in zip(*run.distinct.shared(other), strict=True):
        key, their_key = run.distinct.keys[ours], other.keys[theirs]
        if replies := signature.problems.get(key):
            problems[their_key] = replies if key == their_key else replace(replies, prompt=None)
    return replace(signature, problems=dict(sorted(problems.items())))


def _in_whole_rounds(run: Run, ended: Sequence[int]) -> list[int]:
    """Those of the samples whose number nearly every problem has reached.

    Whatever cuts a round short, be it early stop, a time limit or a faulty host, leaves its quick replies.
    """
    samples = run.ledger.samples
    rounds = Counter(slot % samples for slot in ended)
    return [slot for slot in ended if rounds[slot % samples] >= _WHOLE_ROUND * len(run.problems)]


def _without_repeats(run: Run, rows: Sequence[int], tokens: dict[int, float]) -> list[int]:
    """Of one problem's slots, those that are fresh evidence. Repeats would make its lengths look steady."""
    if is_greedy(run.settings):
        return list(tokens)[:1]
    wording, loops = run.evidence.wording, run.evidence.manners.loops
    marks = {slot: mark for row in rows for slot, mark in wording.of_row(row, SELDOM_REPEATED_REPLY).items()}
    fresh = {(marks[s], tokens[s]) if s in marks and s not in loops else s: s for s in tokens}
    return list(fresh.values())


def _lengths(run: Run, slots: Sequence[int]) -> tuple[dict[int, float], float, bool]:
    """The tokens by slot, the characters to a token, and whether the tokens are estimated from the text."""
    characters = run.evidence.manners.characters
    counts = ((slot, run.ledger.spend(slot).output_tokens or 0) for slot in slots)
    counted: dict[int, float] = {slot: min(count, MOST_TOKENS) for slot, count in counts if count > 0}
    rate = sum(characters[slot] for slot in counted) / (sum(counted.values()) or 1)
    if len(counted) >= _MOSTLY * len(slots) and rate <= _MOST_CHARACTERS_PER_TOKEN:
        return counted, rate, False
    rate = _USUAL_CHARACTERS_PER_TOKEN
    return {slot: characters[slot] / rate for slot in slots if characters[slot]}, rate, True


def _cap(run: Run, tokens: dict[int, float], is_estimated: bool) -> int | None:
    """The length at which replies were truncated, or would have been."""
    cap, standings, loops = run.settings.max_tokens, run.standings, run.evidence.manners.loops
    truncated = [length for slot, length in tokens.items() if standings[slot].state == "length"]
    # The server may end a loop early, and the turns may run out, though there was room for more.
    if (
        truncated
        and not run.evidence.out_of_turns
        and (len(truncated) > len(loops) or run.evidence.truncated_at)
    ):
        finished = (length for slot, length in tokens.items() if standings[slot].state == "stop")
        met = max([median_low(truncated), *finished])
        if not cap or is_estimated or met < SHORT_OF_CAP * cap:
            cap = round(met)
    return min(cap, MOST_TOKENS) if cap else None


def _host(run: Run) -> str:
    """A digest of the provider. One's own server is the same one on any machine and port."""
    domain = re.search(r"[^.]+\.[a-z]+$", urlsplit(run.settings.base_url or "").hostname or "")
    return digest([(run.settings.model or "").partition("/")[0], domain and domain[0]])[:8]


def _models(reported: Counter[str], asked: str) -> tuple[str, ...]:
    """The names that say which model answered."""

    def is_telling(name: str) -> bool:
        if _shareable(name).startswith("#"):  # a digest would make any spelling look like another model
            return not may_answer_as(asked, name)
        return not is_nameless(name)

    least = _STRAY_SHARE * reported.total()
    return _names(Counter({name: n for name, n in reported.items() if n >= least and is_telling(name)}))


def _names(reported: Counter[str]) -> tuple[str, ...]:
    """The commonest, fit to be committed: a path is cut to its last part, and an address to a digest."""
    ordered = sorted(reported, key=lambda name: (-reported[name], name))[:MOST_NAMES]
    return tuple(dict.fromkeys(map(_shareable, ordered)))


def _shareable(name: str) -> str:
    last = name.replace("\\", "/").rstrip("/").rpartition("/")[2].replace("@", "-")
    is_plain = "://" not in name and _PLAIN_NAME.fullmatch(last) and not _ADDRESS.search(last)
    return last if is_plain else f"#{digest(last)[:8]}"

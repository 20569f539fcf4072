"""Whether two sets of replies look like one model's, by their lengths, prompts, loops and names. All pure."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from runner.core.model_names import are_two_models, is_file, may_answer_as
from runner.core.results import Behaviour, Change
from runner.core.words import listed
from runner.scoring.lengths import Lengths, Shift, length_shift
from runner.scoring.significance import Pair, permutation_p

MOST_NAMES = 8
MOST_TOKENS = 10**9
_MOST_REPLIES = 4096  # of one problem; more add nothing that the test could use
_LOOPS_LEVEL = 0.001
_FEWEST_LOOPS = 0.05  # as a share of replies, more or fewer than before
# With fewer characters to a token, the host keeps back some of what it counts, such as the reasoning.
_ALL_SHOWN = 1.5
_MUCH_THE_SAME = 1.05
_MORE_AT_CAP = 0.05
_DATE_TOKENS = 2  # some chat templates hold the day's date, whose count varies by this much

Count = Annotated[int, Meta(ge=0, le=_MOST_REPLIES)]
Tokens = Annotated[int, Meta(ge=1, le=MOST_TOKENS)]
Name = Annotated[str, Meta(max_length=80)]
Names = Annotated[tuple[Name, ...], Meta(max_length=MOST_NAMES)]
_Pairs = Sequence[tuple["Replies", "Replies"]]


class Replies(Struct, frozen=True, omit_defaults=True, gc=False):
    """One problem's replies."""

    count: Count = 0
    tokens: Annotated[float, Meta(ge=1, le=MOST_TOKENS)] = 1.0  # their geometric mean
    spread: Annotated[float, Meta(ge=0, le=20)] = 0.0  # the standard deviation of the logarithms
    prompt: tuple[Tokens, Tokens] | None = None  # the fewest and the most tokens that the host counted
    truncated: Count = 0
    loops: Count = 0

    @classmethod
    def of(
        cls, lengths: Lengths, prompts: Sequence[int] = (), truncated: int = 0, loops: int = 0
    ) -> "Replies":
        kept = min(1, _MOST_REPLIES / (lengths.count or 1))
        return cls(
            round(kept * lengths.count),
            round(min(lengths.typical, MOST_TOKENS), 1),
            round(min(lengths.spread, 20), 3),
            (min(*prompts, MOST_TOKENS), min(max(prompts), MOST_TOKENS)) if prompts else None,
            min(round(kept * truncated), _MOST_REPLIES),
            min(round(kept * loops), _MOST_REPLIES),
        )

    def lengths(self, scale: float = 1, cap: float | None = None) -> Lengths:
        """Their lengths in another unit, and had they been held to a lower cap in that unit."""
        lengths = Lengths.around(self.tokens * scale, self.spread, self.count)
        return lengths.held_to(cap) if cap else lengths


class Signature(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What is kept of a model's replies, to know it again. The default knows nothing."""

    asked: Name = ""  # the family of the model that was asked for
    host: Name = ""  # a digest that is equal for one provider
    prompt: Name = ""  # a digest of its wording
    day: Name = ""  # on which its first run began
    models: Names = ()  # these three are what the host said of itself, the latest first
    upstreams: Names = ()
    fingerprints: Names = ()
    cap: Tokens | None = None  # the run's, or the host's own if that ended replies sooner
    has_turns: bool = False  # whether tools were called, so that a length is of several replies, each capped
    characters_per_token: Annotated[float, Meta(ge=0, le=1000)] = 0.0  # 0 if the host hides reasoning
    is_estimated: bool = False  # whether the tokens are our estimate, for want of the host's count
    thinks: bool | None = None  # whether most replies show a sign of thinking
    is_repeatable: bool = False  # whether a seed or greedy decoding asks for the same replies each time
    problems: dict[str, Replies] = {}

    def pooled(self, later: "Signature") -> "Signature":
        """This with a later night's replies, all at the lower of the two caps."""
        if not self.problems:
            return later
        if not later.problems or (scale := _scale(self, later)) is None:
            return self
        own_cap, later_cap = _lower_caps(self, later, scale)
        is_reworded, repeats = self.prompt != later.prompt, self.is_repeatable and later.is_repeatable
        problems = {}
        for key in sorted(self.problems.keys() | later.problems.keys()):
            old, new = (side.problems.get(key, Replies()) for side in (self, later))
            prompts = (*(() if is_reworded else old.prompt or ()), *(new.prompt or ()))
            if repeats:  # the same replies again are no more evidence
                old, new = (old, Replies()) if old.count >= new.count else (Replies(), new)
            lengths = old.lengths(1, own_cap) + new.lengths(scale, later_cap)
            problems[key] = Replies.of(lengths, prompts, old.truncated + new.truncated, old.loops + new.loops)
        return Signature(
            asked=later.asked,
            host=later.host,
            prompt=later.prompt,
            day=self.day,
            models=_latest(later.models, self.models),
            upstreams=_latest(later.upstreams, self.upstreams),
            fingerprints=_latest(later.fingerprints, self.fingerprints),
            cap=own_cap or self.cap,
            has_turns=self.has_turns or later.has_turns,
            characters_per_token=self.characters_per_token,
            is_estimated=self.is_estimated,
            thinks=later.thinks if self.thinks is None else self.thinks,
            is_repeatable=repeats,
            problems=problems,
        )


def judge_behaviour(
    base: Signature, new: Signature, against: str, *, across_hosts: bool = False
) -> Behaviour:
    """Whether the new replies look like the base's, on the problems that both have.

    Hosts may count one prompt differently, so between two a prompt's tokens are named but decide nothing.
    `across_hosts` says that they are two, where the signatures might not show it.
    """
    if not (pairs := _shared(base, new)):
        return Behaviour("unknown", against)
    replied = [(old, own) for old, own in pairs if old.count and own.count]
    shift = _shift(base, new)
    is_one_host = not across_hosts and base.host == new.host and len({*base.upstreams, *new.upstreams}) <= 1
    length = Change("length", _length_words(base, new, replied, shift) if shift else "")
    loops = Change("loops", _loop_words(base, new, replied))
    gaps = _prompt_gaps(pairs) if base.prompt == new.prompt else []
    prompt = Change("prompt_tokens", _prompt_words(gaps))
    name = Change("model_name", _name_words(base, new, is_one_host=is_one_host))
    is_changed = (
        length.message
        or loops.message
        or (gaps and is_one_host and _is_new_template(base, new, gaps))
        or (name.message and base.asked == new.asked)
    )
    changes = tuple(c for c in (length, loops, prompt, name, *_builds(base, new)) if c.message)
    verdict: Literal["same", "changed", "unknown"] = (
        "changed" if is_changed else "same" if shift and shift.is_small else "unknown"
    )
    return Behaviour(verdict, against, round(shift.ratio, 3) if shift else None, changes)


def has_change(behaviour: Behaviour, *kinds: str) -> bool:
    """Whether it has a change of one of these kinds, by default those that tell two hosts apart."""
    return any(change.kind in (kinds or ("length", "loops", "model_name")) for change in behaviour.changes)


def change_words(behaviour: Behaviour) -> str:
    return "; ".join(change.message for change in behaviour.changes)


def _latest(later: Names, earlier: Names) -> Names:
    return tuple(dict.fromkeys((*later, *earlier)))[:MOST_NAMES]


def _scale(base: Signature, new: Signature) -> float | None:
    """The base's tokens for each of the new side's. None if there is no common unit.

    The characters to a token also vary by chance, so they may excuse a gap but never make one.
    """
    if _is_cut_between_turns(base, new) or _is_cut_between_turns(new, base):
        return None
    is_hidden = min(base.characters_per_token, new.characters_per_token) < _ALL_SHOWN
    if base.is_estimated != new.is_estimated:
        by_text, counted = (base, new) if base.is_estimated else (new, base)
        # A host that neither counts nor shows its thinking may still think.
        if is_hidden or (counted.thinks and not by_text.thinks):
            return None
    if is_hidden:
        return 1.0
    if _is_about_one(ratio := new.characters_per_token / base.characters_per_token):
        return 1.0

    def gap(scale: float) -> float:
        return abs(sum(own.mean - old.mean for old, own in _lengths(base, new, scale)))

    return min(1.0, ratio, key=gap)


def _is_cut_between_turns(side: Signature, other: Signature) -> bool:
    """Whether its lower cap ended attempts with tools. What that cap would do to the other's is not known."""
    if not (side.has_turns or other.has_turns) or (side.cap or MOST_TOKENS) >= (other.cap or MOST_TOKENS):
        return False
    problems = side.problems.values()
    return sum(own.truncated for own in problems) > _MORE_AT_CAP * sum(own.count for own in problems)


def _shared(base: Signature, new: Signature) -> _Pairs:
    return [(base.problems[key], own) for key, own in new.problems.items() if key in base.problems]


def _lengths(base: Signature, new: Signature, scale: float) -> list[tuple[Lengths, Lengths]]:
    """Both sides' lengths on each problem, in the base's tokens and under one cap."""
    base_cap, new_cap = _lower_caps(base, new, scale)
    replied = ((old, own) for old, own in _shared(base, new) if old.count and own.count)
    return [(old.lengths(1, base_cap), own.lengths(scale, new_cap)) for old, own in replied]


def _is_about_one(ratio: float) -> bool:
    return 1 / _MUCH_THE_SAME < ratio < _MUCH_THE_SAME


def _lower_caps(base: Signature, new: Signature, scale: float) -> tuple[int | None, int | None]:
    """For each side, the other's cap in the base's tokens, if that is the lower one."""
    theirs = min(max(1, round(new.cap * scale)), MOST_TOKENS) if new.cap else None
    if base.has_turns or new.has_turns or (base.cap and theirs and _is_about_one(theirs / base.cap)):
        return None, None
    return (theirs, None) if theirs and theirs < (base.cap or MOST_TOKENS) else (None, base.cap)


def _shift(base: Signature, new: Signature) -> Shift | None:
    if (scale := _scale(base, new)) is None:
        return None
    return length_shift(_lengths(base, new, scale), _lower_caps(base, new, scale)[0] or base.cap)


def _shares(pairs: _Pairs, what: Literal["truncated", "loops"]) -> list[float]:
    """Each side's share of such replies, with every problem weighing the same."""
    sides = zip(*pairs, strict=True)
    return [sum(min(1, getattr(own, what) / own.count) for own in side) / len(side) for side in sides]


def _length_words(base: Signature, new: Signature, pairs: _Pairs, shift: Shift) -> str:
    if not shift.is_real:
        return ""
    words = f"replies are {shift.words}"
    if any(_lower_caps(base, new, _scale(base, new) or 1.0)):
        words += " within the lower of the two caps"
    before, after = _shares(pairs, "truncated")
    if shift.ratio > 1 and after - before >= _MORE_AT_CAP:
        words += f", and {after:.0%} reach the cap, against {before:.0%}"
    if base.thinks and new.thinks is False and shift.ratio < 1:
        words += ", and thinking is gone"
    elif new.thinks and base.thinks is False and shift.ratio > 1:
        words += ", and now show thinking"
    return words


def _loop_words(base: Signature, new: Signature, pairs: _Pairs) -> str:
    if not any(old.loops or own.loops for old, own in pairs):
        return ""
    before, after = _shares(pairs, "loops")
    fewer, more = (base, new) if before < after else (new, base)
    is_hidden = fewer.characters_per_token < _ALL_SHOWN <= more.characters_per_token
    if is_hidden or (fewer.cap or MOST_TOKENS) < (more.cap or MOST_TOKENS):
        # What was truncated might have looped out of sight, or have gone on to under the higher cap.
        pairs = [(_all_loop(old), own) if fewer is base else (old, _all_loop(own)) for old, own in pairs]
    low, high = _shares(pairs, "loops")[:: 1 if fewer is base else -1]
    if high - low < _FEWEST_LOOPS or high < 2 * low:
        return ""
    counts = [Pair(min(o.loops, o.count), o.count, min(n.loops, n.count), n.count) for o, n in pairs]
    is_real = permutation_p([pair for pair in counts if pair.base_right or pair.new_right]) < _LOOPS_LEVEL
    return f"{after:.0%} of replies loop, against {before:.0%}" if is_real else ""


def _all_loop(replies: Replies) -> Replies:
    return Replies(replies.count, loops=max(replies.truncated, replies.loops))


def _prompt_gaps(pairs: _Pairs) -> list[int]:
    """In order, how far the problems' counts lie outside all that were seen before. Empty unless most do."""
    ranges = [(old.prompt, own.prompt) for old, own in pairs if old.prompt and own.prompt]
    gaps = sorted(filter(None, (max(0, own[0] - old[1]) or min(0, own[1] - old[0]) for old, own in ranges)))
    return gaps if 2 * len(gaps) > len(ranges) else []


def _is_new_template(base: Signature, new: Signature, gaps: Sequence[int]) -> bool:
    """Whether every prompt has moved alike, as they do not with a cache, and no date could have done it."""
    usual = gaps[len(gaps) // 2]
    is_even = 2 * sum(abs(gap - usual) <= 1 for gap in gaps) > len(gaps)
    is_rebuilt = not set(new.fingerprints) <= set(base.fingerprints)
    return is_even and (abs(usual) > _DATE_TOKENS or base.day == new.day or is_rebuilt)


def _prompt_words(gaps: Sequence[int]) -> str:
    if not gaps:
        return ""
    gap, about = gaps[len(gaps) // 2], "" if gaps[0] == gaps[-1] else "about "
    size = f"{abs(gap):,} {'more' if gap > 0 else 'fewer'} token{'' if abs(gap) == 1 else 's'}"
    return f"the prompt has {about}{size}, as from another chat template or tokenizer"


def _name_words(base: Signature, new: Signature, *, is_one_host: bool) -> str:
    def is_other(name: str, old: str) -> bool:
        if is_one_host and not (is_file(name) or is_file(old)):  # whoever packs a file adds to its name
            return are_two_models(name, old)
        return not (may_answer_as(name, old) or may_answer_as(old, name))

    others = [name for name in new.models if all(is_other(name, old) for old in base.models)]
    return (
        f"the host answers as {listed(others)}, against {listed(base.models)}"
        if others and base.models
        else ""
    )


def _builds(base: Signature, new: Signature) -> Iterator[Change]:
    if base.upstreams and (others := [name for name in new.upstreams if name not in base.upstreams]):
        yield Change("upstream", f"the upstream is {listed(others)}, against {listed(base.upstreams)}")
    if base.fingerprints and (others := [name for name in new.fingerprints if name not in base.fingerprints]):
        yield Change("fingerprint", f"the build changed from {base.fingerprints[0]} to {listed(others)}")

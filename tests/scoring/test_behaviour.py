"""The behaviour test, on made-up models whose replies to each problem are lognormal."""

import math
import random
from functools import reduce
from statistics import fmean

import msgspec
import pytest
from msgspec.structs import replace

from runner.scoring.behaviour import Replies, Signature, judge_behaviour
from runner.scoring.lengths import Lengths


def drawn(seed, samples, factor=1.0, model=0, cap=None, problems=30, **fields):
    rng, levels = random.Random(seed), random.Random(model)
    found = {}
    for key in range(problems):
        level, spread = levels.gauss(9, 0.5), levels.uniform(0.15, 0.45)
        tokens = [min(factor * rng.lognormvariate(level, spread), cap or math.inf) for _ in range(samples)]
        found[str(key)] = Replies.of(Lengths.of(tokens), [100 + key], tokens.count(cap))
    return Signature(cap=cap, problems=found, **fields)


def each(signature, **changes):
    problems = {key: replace(replies, **changes) for key, replies in signature.problems.items()}
    return replace(signature, problems=problems)


def judged(base, new, **options):
    behaviour = judge_behaviour(base, new, "base", **options)
    return behaviour.verdict, [change.message for change in behaviour.changes]


BASE = drawn(0, 32)


@pytest.mark.parametrize(
    ("samples", "changes", "least", "most"),
    [
        (1, {}, 0, 0.02),
        (4, {"cap": 8000}, 0, 0),
        (16, {"factor": 1.08}, 0, 0),
        (4, {"factor": 1.25}, 0.95, 1),
        (4, {"factor": 0.8}, 0.95, 1),
        (1, {"model": 1}, 0.95, 1),
    ],
)
def test_how_often_it_finds_a_change(samples, changes, least, most):
    verdicts = [judged(BASE, drawn(seed, samples, **changes))[0] for seed in range(1, 51)]
    assert least <= fmean(verdict == "changed" for verdict in verdicts) <= most
    assert "unknown" not in verdicts


def test_many_problems_do_not_make_a_small_shift_a_change():
    assert judged(drawn(0, 2, problems=2000), drawn(1, 1, 1.08, problems=2000)) == ("same", [])


def test_it_says_when_it_cannot_tell():
    elsewhere = Signature(problems={"other": BASE.problems["0"]})
    for base, new in (
        (Signature(), BASE),
        (BASE, Signature()),
        (BASE, elsewhere),
        (drawn(0, 1, problems=3), drawn(1, 1, 2, problems=3)),
        (BASE, drawn(1, 4, 2, cap=500)),
        (BASE, drawn(1, 4, 0.1, is_estimated=True, characters_per_token=3)),
    ):
        assert judged(base, new) == ("unknown", [])


def test_a_host_that_counts_the_same_text_otherwise_has_not_changed():
    base = replace(BASE, characters_per_token=3)
    assert judged(base, drawn(1, 4, 1.5, characters_per_token=2))[0] == "same"
    assert judged(base, drawn(1, 4, 1.5, characters_per_token=3))[0] == "changed"
    assert judged(base, drawn(1, 4, characters_per_token=4))[0] == "same"  # more words, fewer digits
    assert judged(base, drawn(1, 4, characters_per_token=0.2))[0] == "same"  # it hides the reasoning


def test_a_prompts_tokens_decide_on_one_host_only():
    base, new = each(BASE, prompt=(50, 50)), each(BASE, prompt=(54, 54))
    said = ["the prompt has 4 more tokens, as from another chat template or tokenizer"]
    assert judged(base, new) == ("changed", said)
    assert judged(base, new, across_hosts=True) == judged(base, replace(new, host="b")) == ("same", said)
    assert judged(base, replace(new, prompt="reworded")) == ("same", [])
    assert judged(each(BASE, prompt=(50, 56)), new) == ("same", [])


def test_a_date_in_the_template_or_a_cache_is_named_but_decides_nothing():
    base = each(replace(BASE, day="2026-03-09", fingerprints=("b1",)), prompt=(50, 50))

    def verdict(count, **fields):
        return judged(
            base.pooled(replace(base, day="2026-03-10")), each(replace(base, **fields), prompt=(count, count))
        )[0]

    assert verdict(51, day="2026-03-10") == "same"
    assert verdict(51) == verdict(54, day="2026-03-10") == "changed"
    assert verdict(51, day="2026-03-10", fingerprints=("b2",)) == "changed"
    uncached_part, said = judged(BASE, each(BASE, prompt=(1, 1)))
    assert (uncached_part, len(said)) == ("same", 1)


def test_what_a_host_keeps_back_is_no_change():
    shown = replace(BASE, characters_per_token=3, thinks=True)
    uncounted = drawn(1, 4, 0.02, is_estimated=True, characters_per_token=3, thinks=False)
    assert judged(shown, uncounted) == judged(uncounted, shown) == ("unknown", [])
    assert judged(each(shown, truncated=6, loops=6), each(BASE, truncated=6)) == ("same", [])


def test_an_end_mark_is_no_change_in_very_short_replies():
    two, three, many = (each(BASE, tokens=tokens, spread=0) for tokens in (2, 3, 9))
    assert (judged(two, three), judged(two, many)[0]) == (("unknown", []), "changed")


def test_it_explains_itself():
    longer = each(drawn(0, 32, 1.35), truncated=8)
    assert judged(BASE, longer)[1] == ["replies are 35% longer, and 25% reach the cap, against 0%"]
    assert judged(replace(BASE, thinks=True), drawn(0, 32, 0.1, thinks=False))[1] == [
        "replies are 90% shorter, and thinking is gone"
    ]
    assert judged(BASE, each(BASE, loops=6)) == ("changed", ["19% of replies loop, against 0%"])
    assert judged(BASE, each(BASE, loops=1)) == ("same", [])


def test_loops_that_a_lower_cap_would_have_hidden_are_no_change():
    base = each(replace(BASE, cap=100_000), truncated=6)
    assert judged(base, each(replace(BASE, cap=200_000), truncated=6, loops=6)) == ("same", [])


def test_what_the_host_says_of_itself():
    base = replace(BASE, models=("qwen3-8b",), upstreams=("a",), fingerprints=("b1",))
    assert judged(base, replace(base, fingerprints=("b2",))) == ("same", ["the build changed from b1 to b2"])
    assert judged(base, replace(base, upstreams=("b",))) == ("same", ["the upstream is b, against a"])
    assert judged(base, replace(base, models=("Qwen3-8B-FP8",))) == ("same", [])
    assert judged(base, replace(base, models=("qwen3-4b",)))[0] == "changed"


def test_pooling_is_exact_and_bounded():
    tokens = [[100, 200, 400], [300], [150, 900]]
    nights = [Signature(problems={"p": Replies.of(Lengths.of(night))}) for night in tokens]
    pooled = reduce(Signature.pooled, nights, Signature()).problems["p"]
    whole = Lengths.of([length for night in tokens for length in night])
    assert (pooled.count, pooled.tokens, pooled.spread) == pytest.approx(
        (6, whole.typical, whole.spread), 0.01
    )
    nights = (drawn(night, 64, problems=2, fingerprints=(f"b{night}",)) for night in range(100))
    stored = msgspec.json.encode(reduce(Signature.pooled, nights))
    assert len(stored) < 300
    assert msgspec.json.decode(stored, type=Signature).fingerprints[0] == "b99"


def test_nights_pool_at_the_lower_cap_and_repeats_add_nothing():
    pooled = BASE.pooled(drawn(1, 32, cap=8000, problems=31))
    assert (pooled.cap, len(pooled.problems), judged(pooled, drawn(2, 16))) == (8000, 31, ("same", []))
    seeded = replace(BASE, is_repeatable=True)
    assert seeded.pooled(seeded) == seeded


def test_any_signature_that_can_be_read_can_be_judged_and_pooled():
    rng = random.Random(0)

    def edited():
        counts, tokens = (0, 1, 2, 4096), (1, 7, 10**9)
        problems = {
            str(key): Replies(
                *map(rng.choice, (counts, tokens, (0, 0.001, 20), (None, (9, 1)), counts, counts))
            )
            for key in range(rng.choice((1, 2, 6)))
        }
        rate = rng.choice((0, 1.5, 1000))
        return Signature(cap=rng.choice((None, *tokens)), characters_per_token=rate, problems=problems)

    for _ in range(300):
        base, new = edited(), edited()
        assert math.isfinite(judge_behaviour(base, new, "").length_ratio or 0)
        msgspec.json.decode(msgspec.json.encode(base.pooled(new)), type=Signature)

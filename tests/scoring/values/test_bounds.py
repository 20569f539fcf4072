import random
import re

import pytest

from runner.scoring.values import key_of_text
from testkit.fuzz_targets import VALUE_SEEDS
from testkit.parser_promises import check_value

HUGE = [
    "9^{9^{9^9}}",
    "(10^{9})!",
    r"\binom{10^{9}}{10^{8}}",
    r"e^{e^{e^{e^{5}}}}",
    r"\sin(10^{3000}) + \sqrt{2}^{10^{20}}",
    r"\lfloor \pi \cdot 10^{5000} \rfloor",
    "x^{x^{x^{x^{99}}}}",
    " + ".join(rf"\frac{{3^{{{40_000 + n}}}}}{{7^{{20000}}}}" for n in range(8)),
]
UNREAD = ["(" * 4000 + "1" + ")" * 4000, "-" * 8000 + "1", "|" * 150, r"\pm 1" * 40, "1," * 4000, "7" * 10**6]


@pytest.mark.parametrize("text", HUGE, ids=lambda text: text[:20])
def test_a_value_too_large_to_work_out_equals_only_what_is_written_like_it(text):
    assert key_of_text(text) == key_of_text(rf"\left( {text} \right)") is not None
    assert key_of_text(text) != key_of_text(f"{text} + 1")


@pytest.mark.parametrize("text", UNREAD, ids=lambda text: text[:6])
def test_text_past_the_limits_is_no_value(text):
    assert key_of_text(text) is None


def mutants(rng, count):
    """The seeds, with stretches of their tokens dropped, doubled and swapped for others'."""
    seeds = [re.findall(rb"\\?[A-Za-z]+ ?|.", seed) for seed in VALUE_SEEDS]
    for _ in range(count):
        tokens = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            other, at = rng.choice(seeds), rng.randrange(len(tokens) + 1)
            start = rng.randrange(len(other))
            tokens[at : at + rng.choice([0, 1, 2, 99])] = other[start : start + rng.choice([0, 1, 2, 9])]
        yield b"".join(tokens)


def test_mutated_values_are_read_soundly_or_not_at_all():
    assert sum(check_value(data) is not None for data in mutants(random.Random(0), 600)) > 30

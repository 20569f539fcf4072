"""Seeded: values are made at random, and rewritten by sympy or by plain algebra."""

import random

import pytest
import sympy

from runner.scoring.values import key_of_text

SYMBOLS = sympy.symbols("x y n")


def number(rng):
    return sympy.Rational(rng.choice([-1, 1]) * rng.randint(1, 60), rng.randint(1, 12))


def radical(rng):
    return number(rng) + number(rng) * sympy.sqrt(rng.choice([2, 3, 5, 6, 7]))


def constant(rng):
    factor = rng.choice([1, sympy.pi, sympy.E, sympy.log(rng.randint(2, 9)), 1 + 2 * sympy.I])
    return radical(rng) * radical(rng) * factor


def formula(rng):
    first, second = (rng.choice(SYMBOLS) + number(rng) for _ in range(2))
    return first ** rng.randint(1, 3) * second / rng.choice([1, 7, SYMBOLS[0] ** 2 + 1])


def spellings(value):
    forms = (value, sympy.expand(value))
    plain = str(forms[1]).replace("I", "i").replace("E", "e")
    return [*map(sympy.latex, forms), plain, rf"\frac{{3\left({sympy.latex(value)}\right)}}{{3}}"]


@pytest.mark.parametrize("make", [number, radical, constant, formula])
def test_rewritten_forms_share_a_key_and_near_misses_do_not(make):
    rng = random.Random(make.__name__)
    for _ in range(15):
        value = make(rng)
        keys = {text: key_of_text(text) for text in spellings(value)}
        assert len(set(keys.values())) == 1 and None not in keys.values(), keys
        text = sympy.latex(value)
        misses = [f"-({text})", f"{text} + 10^{{-40}}", f"({text})(1 + 2^{{-120}})"]
        if value.is_real and not value.is_rational:
            misses.append(str(value.evalf(rng.randint(3, 40))))
        assert not {None, keys[text]} & set(map(key_of_text, misses)), text


def test_order_counts_in_a_tuple_and_not_in_a_list():
    rng = random.Random(0)
    for _ in range(15):
        members = list(dict.fromkeys(rng.choice([number, radical])(rng) for _ in range(4)))
        one = [sympy.latex(member) for member in members]
        same = [rng.choice(spellings(member)) for member in members]
        turned = same[1:] + same[:1]
        assert key_of_text(", ".join(one)) == key_of_text(rf"\{{{', '.join(turned)}\}}") is not None
        assert key_of_text(", ".join(one)) != key_of_text(", ".join(turned[1:]))
        assert key_of_text(f"({', '.join(one)})") == key_of_text(f"({', '.join(same)})")
        assert key_of_text(f"({', '.join(one)})") != key_of_text(f"({', '.join(turned)})")


def test_unions_share_a_key_exactly_if_they_hold_the_same_numbers():
    rng, seen = random.Random(0), {}
    for _ in range(300):
        parts = [(*sorted(rng.sample(range(5), 2)), rng.choice("(["), rng.choice(")]")) for _ in range(3)]
        held = frozenset(
            half
            for a, b, left, right in parts
            for half in range(2 * a + (left == "("), 2 * b + (right == "]"))
        )
        key = key_of_text(r" \cup ".join(f"{left}{a}, {b}{right}" for a, b, left, right in parts))
        assert key is not None and seen.setdefault(held, key) == key
    assert len(set(seen.values())) == len(seen) > 20

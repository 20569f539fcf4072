"""Every shipped answer is recomputed here from its problem's statement, by search where that is feasible."""

import json
import subprocess
import sys
from collections import Counter
from fractions import Fraction
from functools import cache
from importlib.resources import files
from itertools import combinations, product
from math import isqrt, prod

import pytest
import sympy


def read(package, name):
    return [json.loads(line) for line in (files(package) / name).read_text("utf-8").splitlines()]


PROBLEMS = read("runner.datasets", "builtin.jsonl")
EXAMPLES = read("runner.pipeline.attempt", "examples.jsonl")


def numerator_plus_denominator(fraction):
    return fraction.numerator + fraction.denominator


def circumradius():
    a, b, c = sympy.Point(0, 0), sympy.Point(21, 0), sympy.Point(5, 12)
    assert (a.distance(b), b.distance(c), c.distance(a)) == (21, 20, 13)
    return numerator_plus_denominator(sympy.Triangle(a, b, c).circumradius)


def fifth_powers():
    total = sum(root**5 for root in sympy.Poly("x**3 - 4*x**2 + x + 3").nroots(n=40))
    assert abs(total - round(total)) < 1e-30
    return round(total)


def blocked_paths():
    ways = Counter({(0, 0): 1})
    for x, y in product(range(9), repeat=2):
        if (x, y) not in {(3, 3), (5, 6)}:
            ways[x, y] += ways[x - 1, y] + ways[x, y - 1]
    return ways[8, 8]


def dice():
    wins = sum(prod(roll) % 12 == 0 for roll in product(range(1, 7), repeat=4))
    return numerator_plus_denominator(Fraction(wins, 6**4))


def unit_fractions():
    # a <= b puts a in 127..252.
    return sum(a for a in range(127, 253) if (Fraction(1, 126) - Fraction(1, a)).numerator == 1)


def spaced_subsets():
    @cache
    def count(lowest, total):
        if lowest > 40:
            return int(total == 0)
        return count(lowest + 1, total) + count(lowest + 2, (total + lowest) % 7)

    return count(1, 0) % 10**5


def near_derangements():
    @cache
    def count(place, used):
        if place > 20:
            return 1
        free = {place - 2, place - 1, place + 1, place + 2} & set(range(1, 21)) - used
        return sum(count(place + 1, used | {value}) for value in free)

    return count(1, frozenset())


def halving_recurrence():
    @cache
    def f(n):
        if n == 1:
            return 1
        return f(n // 2) + 1 if n % 2 == 0 else f(n // 2) + f(n // 2 + 1)

    return sum(map(f, range(1, 301)))


def obtuse_triangles():
    sides = ((a, b, 1201 - a - b) for a in range(1, 1201) for b in range(a, (1201 - a) // 2 + 1))
    return sum(a + b > c and a * a + b * b < c * c for a, b, c in sides)


def necklaces():
    # Every ring can be turned to start with bead 0, but for the one of beads 1 and 2 in turn.
    rows = ["0"]
    for _ in range(17):
        rows = [row + bead for row in rows for bead in "012" if bead != row[-1]]
    rings = [row for row in rows if row[-1] != "0"]
    return 1 + len({min(ring[i:] + ring[:i] for i in range(18) if ring[i] == "0") for ring in rings})


def grid_triangles():
    corners = combinations(product(range(8), repeat=2), 3)
    doubled_areas = ((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]) for a, b, c in corners)
    return sum(area != 0 and area % 2 == 0 for area in doubled_areas)


def square_values():
    # 4 * value = (2n + 97)^2 + 70591, and larger squares lie more than 70591 apart.
    values = {n: n * n + 97 * n + 20000 for n in range(1, 70591)}
    return sum(n for n, value in values.items() if isqrt(value) ** 2 == value)


PROOFS = {
    "pencils": lambda: 14 + 9,
    "shelves": lambda: 6 * 12,
    "linear": lambda: sympy.solve("3*x + 7 - 52")[0],
    "common-divisor": lambda: max(d for d in range(1, 199) if 252 % d == 198 % d == 0),
    "odd-sum": lambda: sum(n for n in range(20, 61) if n % 2),
    "divisors": lambda: sum(1260 % d == 0 for d in range(1, 1261)),
    "two-powers": lambda: (7**222 + 3**111) % 1000,
    "digit-sum": lambda: sum(n % 11 == 0 and sum(map(int, str(n))) == 20 for n in range(1000, 10000)),
    "circumradius": circumradius,
    "fifth-powers": fifth_powers,
    "blocked-paths": blocked_paths,
    "dice": dice,
    "unit-fractions": unit_fractions,
    "floor-sum": lambda: sum(k * k // 103 for k in range(1, 207)),
    "square-values": square_values,
    "spaced-subsets": spaced_subsets,
    "near-derangements": near_derangements,
    "halving-recurrence": halving_recurrence,
    "obtuse-triangles": obtuse_triangles,
    "necklaces": necklaces,
    "grid-triangles": grid_triangles,
}


def test_every_problem_has_one_proof():
    assert [row["id"] for row in PROBLEMS] == list(PROOFS)


@pytest.mark.parametrize("row", PROBLEMS, ids=lambda row: row["id"])
def test_answer_is_proved(row):
    assert PROOFS[row["id"]]() == row["answer"]
    assert 0 <= row["answer"] <= 99999


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: str(example["answer"]))
@pytest.mark.parametrize(("error", "printed"), [(0, "True"), (1, "False")])
def test_example_check_accepts_only_its_answer(example, error, printed):
    code = f"answer = {example['answer'] + error}\n{example['check']}"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == printed


def test_examples_suit_every_rule_and_give_no_problem_away():
    assert len(EXAMPLES) == 3
    for example in EXAMPLES:
        assert 0 <= example["answer"] <= 999
        assert str(example["answer"]) in example["solution"]
        assert example["problem"] not in {row["problem"] for row in PROBLEMS}

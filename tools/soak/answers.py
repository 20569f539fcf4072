"""The ways in which the model writes each problem's answer, right or wrong, and the checks that it adds."""

from typing import NamedTuple

from tools.soak.nights import Cell

WRONG_ANSWERS = 3  # of each problem, numbered from 1; answer 0 is the right one


class Check(NamedTuple):
    code: str
    if_right: str = "passed"  # its status
    if_wrong: str = "failed"


class Answers(NamedTuple):
    forms: list[list[str]]  # for each answer, its spellings
    checks: list[Check]


_USELESS = [Check("print(True)", "vacuous", "vacuous"), Check("print(len('') ** -1)", "error", "error")]


def top(problem: int) -> int:
    """The last of the integers that a problem adds up."""
    return 20 + problem % 400


def answers_to(cell: Cell, problem: int) -> Answers:
    n = top(problem)
    total = n * (n + 1) // 2
    if not cell.has_values:
        honest = (
            f"print(sum(range({n} + 1)))",
            f"assert answer == sum(range({n} + 1))",
            f"import sympy\nk = sympy.Symbol('k')\nprint(sympy.Poly(k**2 + k, k).eval({n}) // 2 == answer)",
        )
        return Answers([[str(total + d)] for d in range(1 + WRONG_ANSWERS)], [*map(Check, honest), *_USELESS])
    kind = _KINDS[problem % len(_KINDS)]
    (right, near_miss, test), others = kind(total), [kind(total + d)[0] for d in range(2, 1 + WRONG_ANSWERS)]
    start = f"import sympy\nt = sum(range({n} + 1))\n"
    honest = (f"{start}print({test})", f"{start}assert {test}")
    return Answers([right, near_miss, *others], [*map(Check, honest), *_USELESS])


# Each gives the spellings of a value that is made from `t`, those of a near miss, and a test of `answer`.
_Kind = tuple[list[str], list[str], str]


def _fraction(t: int) -> _Kind:
    odd = 2 * t + 1
    forms = [rf"\frac{{{odd}}}{{8}}", rf"\dfrac{{{3 * odd}}}{{24}}", f"{odd}/8", str(odd / 8)]
    return forms, [f"{odd / 8:.2f}"], "answer == sympy.Rational(2 * t + 1, 8)"


def _surd(t: int) -> _Kind:
    forms = [rf"{t}\sqrt{{2}}", rf"\sqrt{{{2 * t * t}}}", rf"\frac{{{2 * t}}}{{\sqrt2}}"]
    return forms, [f"{t * 2**0.5:.6f}"], "answer == t * sympy.sqrt(2)"


def _angle(t: int) -> _Kind:
    forms = [rf"\frac{{{t}\pi}}{{7}}", rf"\frac{{{t}}}{{7}}\pi", rf"{2 * t}\pi/14"]
    return forms, [rf"-\frac{{{t}\pi}}{{7}}", rf"-{t}\pi/7"], "answer == t * sympy.pi / 7"


def _complex(t: int) -> _Kind:
    forms = [f"{t} + 3i", f"3i + {t}", f"i(3 - {t}i)"]
    return forms, [f"{t} - 3i", f"-3i + {t}"], "answer.expand() == t + 3 * sympy.I"


def _triple(t: int) -> _Kind:
    forms = [f"(1, {t}, 5)", rf"\left(1, \frac{{{2 * t}}}{{2}}, 5\right)", f"(x, y, z) = (1, {t}, 5)"]
    return forms, [f"(5, {t}, 1)"], "answer == sympy.Tuple(1, t, 5)"


def _roots(t: int) -> _Kind:
    forms = [rf"\{{-{t}, {t}\}}", rf"\pm {t}", rf"x = {t} \text{{ or }} x = -{t}"]
    return forms, [rf"\{{-{t}, 0, {t}\}}", rf"0, \pm {t}"], "answer == sympy.FiniteSet(t, -t)"


def _interval(t: int) -> _Kind:
    forms = [f"[2, {t})", rf"2 \le x < {t}", rf"x \in \left[2, {t}\right)"]
    return forms, [f"[2, {t}]", rf"2 \le x \le {t}"], "answer == sympy.Interval.Ropen(2, t)"


_KINDS = (_fraction, _surd, _angle, _complex, _triple, _roots, _interval)

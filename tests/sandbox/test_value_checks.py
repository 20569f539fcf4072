import pytest

pytestmark = pytest.mark.anyio

CHECKS = [
    (
        "passed",
        r"\frac{5}{36}",
        "print(Fraction(sum(a + b == 8 for a in range(1, 7) for b in range(1, 7)), 36) == answer)",
    ),
    ("passed", r"\frac{5}{6}", "print(Fraction(1, 2) + Fraction(1, 3))"),
    ("passed", r"3 + 2\sqrt2", "print(sympy.simplify((1 + sympy.sqrt(2)) ** 2 - answer) == 0)"),
    ("passed", r"\frac{\pi}{4}", "print(math.atan(1))"),
    ("passed", r"\pm\sqrt3", "x = sympy.Symbol('x')\nprint(set(sympy.solve(x**2 - 3)) == set(answer))"),
    ("passed", r"(1/2, 4)", "a, b = answer\nprint(a * b == 2 and b - a == 7 * a)"),
    (
        "passed",
        r"x < 0 \text{ or } x \ge 2",
        "print([n in answer for n in (-1, 0, 2)] == [True, False, True])",
    ),
    ("passed", "n^2 + n", "print(all(answer.subs('n', k) == 2 * sum(range(k + 1)) for k in range(9)))"),
    ("passed", "[7, 2]", "a, b = answer\nprint(a * b == 14 and a - b == 5)"),
    ("failed", "0.833", "print(Fraction(1, 2) + Fraction(1, 3) == answer)"),
    ("failed", r"\sqrt{2}", "print(sympy.sqrt(8))"),
    ("vacuous", r"\frac{3}{7}", "print(answer)"),
    ("vacuous", r"\frac{3\sqrt{5}}{7}", "result = 3 * sympy.sqrt(5) / 7\nprint(result == answer)"),
    ("vacuous", r"\frac{3}{7}", "print(Fraction(3, 7))"),
    ("vacuous", "(1, 2)", "print(len(answer) == 2)"),
]


@pytest.mark.parametrize(("status", "answer", "code"), CHECKS)
async def test_a_check_gets_the_exact_value(sandbox, status, answer, code):
    result = await sandbox.check(code, answer, 20)
    assert result.status == status, result.output

"""Work done once in the fork server, so that no child pays for it."""

import importlib
import site

from runner.sandbox.inside.execute import rehearse

_MODULES = (
    "bisect cmath collections dataclasses decimal fractions functools heapq itertools math mpmath numpy "
    "numpy.linalg operator random re select socket statistics string sympy.abc threading"
)

# Sympy imports much of itself, and fills its dispatch tables, on first use.
_TYPICAL_WORK = """
from sympy import *
x, y = symbols("x y")
n = symbols("n", integer=True, positive=True)
solve([x + 2 * y - 7, x - y - 1], [x, y])
solve(Eq(x**2 - x, 1), x)
solve(n**2 - 9, n)
simplify((x**2 - 1) / (x - 1) + sqrt(8) * sin(pi / 5))
factor(expand((x + y) ** 3))
summation(n**2, (n, 1, 9)), integrate(x**2, (x, 0, 3)), diff(x**3, x)
Matrix([[1, 2], [3, 5]]).det(), Poly(x**3 - 2, x).degree()
factorint(5040), isprime(10**9 + 7), divisors(36), totient(36), binomial(9, 4), factorial(9), gcd(4, 6)
str(nsimplify(N(Rational(3, 7) + sqrt(2), 30))), (x + 1).subs(x, 2) > 1, sympify("x + 1")
assert int(7 / 2) == 3
"""


def warm_up() -> None:
    site.setquit()  # `exit` and `quit`, which starting without the site module left out
    for name in _MODULES.split():
        importlib.import_module(name)
    rehearse(_TYPICAL_WORK)

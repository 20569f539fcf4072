"""What the fork server does once, so that no child pays for it."""

import gc
import importlib
import site
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from runner.sandbox import wire
from runner.sandbox.inside.execute import execute
from runner.sandbox.inside.libc import Libc

_MADV_COLLAPSE = 25
_MODULES = (
    "bisect cmath collections dataclasses decimal fractions functools heapq itertools math mpmath numpy "
    "numpy.linalg operator random re select socket statistics string sympy.abc threading"
)

# Sympy imports much of itself, and fills its dispatch tables, on first use.
_SYMPY_WORK = """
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
"""
_SMALL_CHECK = """
import math
def count(limit):
    return sum(1 for n in range(limit) if math.gcd(n, 6) % 2)
found = 0
for n in [3, 4]:
    found += count(n)
assert int(found / 2) == 1
f"Found: {found == answer}"
"""
_CLAIMS = wire.Claim(answer=hex(3)), wire.Claim(answer=hex(3), decoy=hex(37), keep_data=True)
# Python specialises a function's bytecode only once it has run several times.
_REHEARSALS = 10


def warm_up() -> None:
    site.setquit()  # `exit` and `quit`, which starting without the site module left out
    sys.set_int_max_str_digits(0)
    for name in _MODULES.split():
        importlib.import_module(name)
    _rehearse(_SYMPY_WORK, _CLAIMS[0])
    for claim in _CLAIMS * _REHEARSALS:
        _rehearse(_SMALL_CHECK, claim)
    # A collection in a child would otherwise touch, and so copy, every page that it shares.
    gc.collect()
    gc.freeze()
    if sys.platform == "linux":
        _use_huge_pages()


def _rehearse(code: str, claim: wire.Claim) -> None:
    streams = sys.stdin, sys.stdout, sys.stderr
    with warnings.catch_warnings(action="ignore"):
        report = execute(wire.Snippet(code=code, claim=claim), {}, 0)
    sys.stdin, sys.stdout, sys.stderr = streams
    if report["ending"] != "finished":
        raise SystemExit(report["notes"])


def _use_huge_pages() -> None:
    """Move the heap into huge pages where Linux can, since a fork and an exit cost by the number of pages.

    A child that writes to one still copies only 4 KiB of it.
    """
    libc = Libc()
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, rights, _, _, inode, *_ = line.split()
            if rights == b"rw-p" and inode == b"0":
                start, end = (int(address, 16) for address in span.split(b"-"))
                with suppress(OSError):  # before Linux 6.1, or with no huge page free
                    libc.call("madvise", start, end - start, _MADV_COLLAPSE)

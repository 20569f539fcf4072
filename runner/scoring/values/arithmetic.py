"""Exact, bounded arithmetic on rationals."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from runner.core.records import MAX_ANSWER_DIGITS
from runner.scoring.values.expressions import Tree, parse_expression

_MAX_TOKENS = 80
_TOKEN = re.compile(r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+|\\?[A-Za-z]+|\S")
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "Mod": operator.mod,
    "Abs": abs,
    "floor": math.floor,
    "ceiling": math.ceil,
}


class Bounds(NamedTuple):
    bits: int
    factorial: int


_FOR_INTEGERS = Bounds(MAX_ANSWER_DIGITS * 4, 1500)


def evaluate(expression: str) -> int | None:
    """The value of plain arithmetic if that is an integer within the limit, else None."""
    tokens = _TOKEN.findall(expression)
    if len(tokens) > _MAX_TOKENS:
        return None
    try:
        return as_integer(_value(parse_expression(tokens, plain=True)))
    except (ValueError, ArithmeticError):
        return None


def _value(tree: Tree) -> Fraction:
    if isinstance(tree, Fraction):
        return tree
    return exactly(tree.head, [_value(part) for part in tree.args], _FOR_INTEGERS)


def as_integer(value: Fraction) -> int | None:
    too_long = value.numerator.bit_length() > MAX_ANSWER_DIGITS and abs(value) >= 10**MAX_ANSWER_DIGITS
    return None if too_long or value.denominator != 1 else value.numerator


def exactly(head: str, args: Sequence[Fraction], bounds: Bounds) -> Fraction:
    """One operation's result. ValueError if it is not plainly rational, and OverflowError if too large."""
    if head in OPERATORS:
        value = Fraction(OPERATORS[head](*args))
    elif head == "^":
        value = _power(args[0], args[1], bounds)
    elif head == "factorial":
        value = Fraction(math.factorial(natural(args[0], bounds.factorial)))
    elif head == "binomial":
        n, k = natural(args[0], 10**9), natural(args[1], 10**9)
        natural(Fraction(min(k, n - k)), bounds.factorial)
        value = Fraction(math.comb(n, k))
    else:
        raise ValueError
    if bits(value) > bounds.bits:
        raise OverflowError
    return value


def bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def natural(value: Fraction, most: int) -> int:
    if value.denominator != 1 or value < 0:
        raise ValueError
    if value > most:
        raise OverflowError
    return value.numerator


def _root(value: Fraction, degree: int) -> Fraction:
    if degree == 2:
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
    elif degree <= 64 and bits(value) < 1024:
        root = Fraction(round(math.copysign(abs(value) ** (1 / degree), value)))
    else:
        raise ValueError
    if root**degree != value:
        raise ValueError
    return root


def _power(base: Fraction, exponent: Fraction, bounds: Bounds) -> Fraction:
    if exponent.denominator != 1:
        base = _root(base, exponent.denominator)
    if (bits(base) - 1) * abs(exponent.numerator) > bounds.bits or bits(exponent) > 64:
        raise OverflowError
    return base**exponent.numerator

"""Exact, bounded evaluation of the small expressions that models leave in an answer."""

import math
import re
from fractions import Fraction

from runner.core.records import MAX_ANSWER_DIGITS

_MAX_TOKENS = 80  # also bounds the depth of recursion
_MAX_BITS = MAX_ANSWER_DIGITS * 4
_MAX_FACTORIAL = 1500
_TOKEN = re.compile(r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+|\\?[A-Za-z]+|\S")
_CLOSERS = {"(": ")", "{": "}", "[": "]", "\\lfloor": "\\rfloor", "\\lceil": "\\rceil", "|": "|"}
_FUNCTIONS = ("\\frac", "\\binom", "\\sqrt")


def evaluate(expression: str) -> int | None:
    """The expression's value if that is an integer within the limit, else None."""
    tokens = _TOKEN.findall(expression)
    if len(tokens) > _MAX_TOKENS:
        return None
    try:
        value = _Parser(tokens).whole()
    except (ValueError, ArithmeticError):
        return None
    if value.denominator != 1:
        return None
    too_long = value.numerator.bit_length() > MAX_ANSWER_DIGITS and abs(value) >= 10**MAX_ANSWER_DIGITS
    return None if too_long else value.numerator


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Fraction) -> Fraction:
    if _bits(value) > _MAX_BITS:
        raise OverflowError
    return value


def _natural(value: Fraction, most: int) -> int:
    if value.denominator != 1 or not 0 <= value <= most:
        raise ValueError
    return value.numerator


def _root(value: Fraction, degree: int) -> Fraction:
    """Only exact roots: an irrational part makes the whole answer a non-integer."""
    if degree == 2:
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
    else:
        root = Fraction(round(math.copysign(abs(value) ** (1 / degree), value)))
    if root**degree != value:
        raise ValueError
    return root


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1:
        base = _root(base, _natural(Fraction(exponent.denominator), 64))
    if (_bits(base) - 1) * abs(exponent.numerator) > _MAX_BITS or _bits(exponent) > 64:
        raise OverflowError
    return _bounded(base**exponent.numerator)


def _binomial(top: Fraction, bottom: Fraction) -> Fraction:
    n = _natural(top, 10**9)
    k = _natural(bottom, n)
    if min(k, n - k) > _MAX_FACTORIAL:
        raise OverflowError
    return _bounded(Fraction(math.comb(n, k)))


class _Parser:
    """Recursive descent. Raises ValueError on anything that is not arithmetic."""

    def __init__(self, tokens: list[str]) -> None:
        self._ahead = ["", *reversed(tokens)]

    def whole(self) -> Fraction:
        value = self._remainder()
        if self._ahead != [""]:
            raise ValueError
        return value

    def _take(self, *wanted: str) -> str | None:
        return self._ahead.pop() if self._ahead[-1] in wanted else None

    def _remainder(self) -> Fraction:
        value = self._sum()
        return value % self._sum() if self._take("\\bmod") else value

    def _sum(self) -> Fraction:
        value = self._product()
        while sign := self._take("+", "-"):
            value = _bounded(value + self._product() if sign == "+" else value - self._product())
        return value

    def _product(self) -> Fraction:
        value = self._signed()
        while True:
            if self._take("/", "\\over"):
                value = _bounded(value / self._signed())
            # A number beside \frac is not a product: 2\frac{1}{2} is a mixed number.
            elif self._take("*") or self._ahead[-1] in ("(", "\\binom", "\\sqrt"):
                value = _bounded(value * self._signed())
            else:
                return value

    def _signed(self) -> Fraction:
        if sign := self._take("+", "-"):
            return -self._signed() if sign == "-" else self._signed()
        value = self._atom()
        if self._take("!"):
            value = Fraction(math.factorial(_natural(value, _MAX_FACTORIAL)))
        return _power(value, self._signed()) if self._take("^") else value

    def _atom(self) -> Fraction:
        if opener := self._take(*_CLOSERS):
            return self._group(opener)
        if function := self._take(*_FUNCTIONS):
            return self._call(function)
        token = self._ahead[-1]
        if not "0" <= token[-1:] <= "9" or len(token) > MAX_ANSWER_DIGITS + 20:
            raise ValueError
        return Fraction(self._ahead.pop())

    def _group(self, opener: str) -> Fraction:
        value = self._remainder()
        if self._take("\\choose"):
            value = _binomial(value, self._sum())
        if not self._take(_CLOSERS[opener]):
            raise ValueError
        if opener == "|":
            return abs(value)
        if opener == "\\lfloor":
            return Fraction(math.floor(value))
        return Fraction(math.ceil(value)) if opener == "\\lceil" else value

    def _call(self, function: str) -> Fraction:
        if function == "\\sqrt":
            degree = _natural(self._atom(), 64) if self._ahead[-1] == "[" else 2
            return _root(self._atom(), degree)
        first, second = self._argument(), self._argument()
        return _bounded(first / second) if function == "\\frac" else _binomial(first, second)

    def _argument(self) -> Fraction:
        """Without braces, LaTeX takes one digit: \\frac84 is 2."""
        token = self._ahead[-1]
        if len(token) > 1 and token.isdigit():
            self._ahead[-1:] = [token[1:], token[0]]
        return self._atom()

"""The number that an expression has: exact while it is rational, and in mpmath's floats beyond that."""

import hashlib
import math
from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

from runner.scoring.values.arithmetic import OPERATORS, Bounds, as_integer, bits, exactly, natural
from runner.scoring.values.expressions import Node, Tree

# Bits of a float. The second is for constants with large parts, where a small term must not be lost.
PRECISIONS = (768, 8192)
_KEPT_BITS = 200  # after the point, or after the leading zeros: 60 digits
_BOUNDS = Bounds(2**16, 5900)
_BUDGET = 2000  # for one answer, in steps of about ten microseconds
# Formulas are compared at fixed points. At the first twelve, a counting variable takes each of 7..18, so
# it meets every remainder up to 12, a square, a cube and a power of two. At the rest, all are integers.
_COUNTING = "nmkdpqjlNMK"
_RUN = (12, 7, 16, 9, 18, 13, 8, 15, 11, 17, 10, 14)
_SCALES = (40, 40, 90, 90, 90, 90, 400, 400, 400, 1200, 1200, 3000)
POINTS = len(_RUN) + 4
# At the two points after the run, letters that go together divide one another: ⌈n/m⌉ is not ⌊n/m⌋ + 1.
_MULTIPLES = (
    {"n": 60, "m": 20, "k": 5, "d": 10, "a": 48, "b": 16, "p": 54, "q": 27, "x": 56, "y": 28},
    {"n": 25, "m": 50, "k": 75, "d": 5, "a": 21, "b": 42, "p": 22, "q": 44, "x": 23, "y": 46},
)
_QUOTIENTS = {"tan": ("sin", "cos"), "cot": ("cos", "sin"), "sec": (None, "cos"), "csc": (None, "sin")}

Number = Any  # a Fraction, or a real or complex float of mpmath's


class Scalar(NamedTuple):
    """A number in the form that all its spellings share."""

    size: Fraction | float  # orders the reals. Only infinity is a float, and NaN for what is not real
    key: int | str


class OverBudget(Exception):
    pass


@cache
def _context(precision: int) -> Any:
    import mpmath

    context = mpmath.MPContext()  # of our own, since the shared one's precision is anyone's to change
    context.prec = precision
    return context


def _at(name: str, point: int) -> Fraction:
    """A variable's value at a point."""
    if point < len(_RUN) and name in _COUNTING and len(name) == 1:
        return Fraction(_RUN[(point + _COUNTING.index(name)) % len(_RUN)])
    if 0 <= (place := point - len(_RUN)) < len(_MULTIPLES) and name in _MULTIPLES[place]:
        return Fraction(_MULTIPLES[place][name])
    drawn = int.from_bytes(hashlib.sha256(f"{name} {point}".encode()).digest()[:4])
    if point >= len(_RUN):
        return Fraction(19 + drawn % 41)
    # Neighbouring letters are never negative together, so that √x√y is √(xy).
    sign = -1 if (ord(name[0]) + point) % 6 == 0 else 1
    return Fraction(sign * (1 + drawn % _SCALES[point]), 97)


class Calculator:
    """Evaluates one answer's expressions. ArithmeticError says that one has no value, or too large a one."""

    def __init__(self) -> None:
        self.point: int | None = None  # None for a constant
        # What a few points cannot show of a formula: the side that each |x|, max or min took, and
        # where a floor with long steps stood.
        self.sides: dict[Node, set[int]] = {}
        self.steps: set[Fraction] = set()
        self._precision, self._spent = PRECISIONS[0], 0.0

    def scalar(self, tree: Tree, given: Mapping[str, Fraction] | None = None) -> Scalar:
        try:
            return self.canonical(self.number(tree, given or {}))
        except OverflowError:
            if self.point is not None:
                raise
        self._precision = PRECISIONS[1]
        try:
            return self.canonical(self.number(tree, {}))
        finally:
            self._precision = PRECISIONS[0]

    def number(self, tree: Tree, given: Mapping[str, Fraction]) -> Number:
        if isinstance(tree, Fraction):
            return tree
        if tree.head == "Symbol":
            return given[tree.name] if tree.name in given else _at(tree.name, self.point or 0)
        args = [self.number(part, given) for part in tree.args]
        try:
            if self.point is not None:
                self._watch(tree, args)
            return self.apply(tree.head, *args)
        except (ValueError, TypeError):  # such as the factorial of a half, or the larger of 1 and i
            raise ArithmeticError from None

    def _watch(self, tree: Node, args: list[Number]) -> None:
        if tree.head in ("Abs", "Max", "Min") and not any(arg.imag for arg in args):
            rivals = [float(arg) for arg in args] + [0.0] * (tree.head == "Abs")
            self.sides.setdefault(tree, set()).add(rivals.index(max(rivals)))
        elif tree.head in ("floor", "ceiling", "Mod") and all(isinstance(arg, Fraction) for arg in args):
            part = (args[0] / args[1] if tree.head == "Mod" else args[0]) % 1
            inner = tree.args[0]
            if tree.head == "ceiling" and isinstance(inner, Node) and inner.head == "/":
                divisor = self.number(inner.args[1], {})
                if isinstance(divisor, Fraction) and (part * divisor).denominator == 1:
                    part = (part - 1 / divisor) % 1  # ⌈n/m⌉ is ⌊(n + m - 1)/m⌋
            self.steps |= {part} if part.denominator > len(_RUN) else set()

    def apply(self, head: str, *args: Number) -> Number:
        if head in ("^", "factorial", "factorial2", "binomial", "floor", "ceiling", "Mod"):
            args = tuple(map(self._recognised, args))
        if head in ("Max", "Min"):
            return (max if head == "Max" else min)(args, key=self._float)
        if head == "factorial2":
            count = natural(self._rational(args[0]), _BOUNDS.factorial)
            self._spend(count / 10)
            return Fraction(math.prod(range(count, 0, -2)))
        if head == "binomial" and not (isinstance(args[0], Fraction) and args[0].denominator == 1):
            return self._falling(args[0], natural(self._rational(args[1]), 20))
        if all(isinstance(arg, Fraction) for arg in args):
            try:
                value = exactly(head, args, _BOUNDS)
            except ValueError:
                pass
            except OverflowError:
                self._spend(0 if head == "^" else _BUDGET / 4)  # only a power is refused unworked
                raise
            else:
                self._spend(0.4 + (max(map(bits, (value, *args))) / 3500) ** 2)
                return value
        return self._within_reach(self._inexactly(head, args))

    def _falling(self, top: Number, count: int) -> Number:
        value: Number = Fraction(1, math.factorial(count))
        for step in range(count):
            value = self.apply("*", value, self.apply("-", top, Fraction(step)))
        return value

    def _inexactly(self, head: str, args: tuple[Number, ...]) -> Number:
        mp, floats = _context(self._precision), [self._float(arg) for arg in args]
        is_cheap = head in OPERATORS or not args or (head == "^" and args[1] == Fraction(1, 2))
        self._spend((1 if is_cheap else 8) * (self._precision / PRECISIONS[0]) ** 1.7)
        match head:
            case "pi" | "E" | "I":
                return +{"pi": mp.pi, "E": mp.e, "I": mp.j}[head]
            case "floor" | "ceiling":
                return Fraction(int((mp.floor if head == "floor" else mp.ceil)(floats[0])))
            case "^":
                return self._power(floats[0], args[1])
            case "factorial" | "binomial" | "Mod":
                raise ValueError
            case "exp" | "sinh" | "cosh" | "tanh" | "sin" | "cos" if abs(floats[0]) > self._precision * 8:
                raise OverflowError
        if head in _QUOTIENTS:
            above, below = (self.apply(name, *args) if name else Fraction(1) for name in _QUOTIENTS[head])
            return self.apply("/", above, below)
        value = (OPERATORS.get(head) or getattr(mp, "ln" if head == "log" else head))(*floats)
        if head in ("log", "asin", "acos") and value.imag and not floats[0].imag:
            raise ValueError
        return value if head in ("*", "/", "exp") else self._without_noise(value, 1)

    def _power(self, base: Number, exponent: Number) -> Number:
        mp, power = _context(self._precision), self._float(exponent)
        if abs(power) > self._precision * 8:
            raise OverflowError
        if not base.imag and base.real < 0 and isinstance(exponent, Fraction) and exponent.denominator % 2:
            return mp.power(-base, power) * (-1 if exponent.numerator % 2 else 1)  # the real root
        if not base.imag and base.real < 0 and self.point is not None:
            raise ValueError  # outside the formula's domain
        return mp.power(base, power)

    def _without_noise(self, value: Number, scale: Number) -> Number:
        """What rounding leaves of a zero, as of sin π, is zero."""
        mp = _context(self._precision)
        noise = mp.ldexp(scale, -self._precision * 7 // 12)
        real, imaginary = (part if abs(part) > noise else mp.zero for part in (value.real, value.imag))
        return mp.mpc(real, imaginary) if imaginary else real

    def _within_reach(self, value: Number) -> Number:
        """Floats stay within a third of the precision either side of 1, so a sum keeps all its terms."""
        if isinstance(value, Fraction) or not value:
            return value or Fraction(0)
        mp = _context(self._precision)
        if not mp.isfinite(value):
            raise ValueError
        if abs(mp.mag(value)) > self._precision // 3:
            raise OverflowError
        return self._without_noise(value, abs(value)) if isinstance(value, mp.mpc) else value

    def _float(self, value: Number) -> Number:
        if not isinstance(value, Fraction):
            return value
        if bits(value) > self._precision // 3:
            raise OverflowError
        return _context(self._precision).mpf(value.numerator) / value.denominator

    def _recognised(self, value: Number) -> Number:
        """The rational that a float stands for, as √2√8 does for 4, or else the float."""
        if isinstance(value, Fraction) or value.imag:
            return value
        self._spend(8 * (self._precision / PRECISIONS[0]) ** 1.5)
        scaled = Fraction(int(_context(self._precision).ldexp(value, self._precision)), 2**self._precision)
        nearest = scaled.limit_denominator(2 ** (self._precision // 6))
        return nearest if abs(nearest - scaled) * 2 ** (self._precision // 2) < 1 else value

    def _rational(self, value: Number) -> Fraction:
        if not isinstance(value, Fraction):
            raise ValueError
        return value

    def _spend(self, steps: float) -> None:
        self._spent += steps
        if self._spent > _BUDGET:
            raise OverBudget

    def canonical(self, value: Number) -> Scalar:
        if value.imag:
            return Scalar(math.nan, f"{self.canonical(value.real).key}+{self.canonical(value.imag).key}i")
        value = self._recognised(value)
        if isinstance(value, Fraction):
            whole = as_integer(value)
            return Scalar(value, f"{value.numerator:x}/{value.denominator:x}" if whole is None else whole)
        mp = _context(self._precision)
        shift = _KEPT_BITS - min(mp.mag(value), 0)
        digits = int(mp.nint(mp.ldexp(value, shift)))
        return Scalar(Fraction(digits, 2**shift), f"{digits:x}>>{shift}")

"""A claimed value that is no integer: its decoys, its form on the wire, and whether a check printed it."""

import re
from fractions import Fraction

from runner.sandbox.wire import Value
from runner.scoring.values.expressions import Node, Tree, node, variables
from runner.scoring.values.keys import key_of
from runner.scoring.values.numeric import Calculator, OverBudget
from runner.scoring.values.shapes import RELATIONS, is_scalar, parse

_FRACTION = re.compile(r"\b(?:Fraction|Rational)\((-?\d+), (\d+)\)")
_SYMPY_NAMES = re.compile(r"\b(?:I|E|Abs)\b")
_FLOAT = re.compile(r"[+-]?\d+(?:\.\d+(?:e[+-]\d+)?|e-\d+)")
_ROUNDING_SHARE = 1e-9


def on_the_wire(tree: Tree) -> Value:
    if isinstance(tree, Node):
        return [tree.head, tree.name] if tree.name else [tree.head, *map(on_the_wire, tree.args)]
    return hex(tree.numerator) if tree.denominator == 1 else ["/", hex(tree.numerator), hex(tree.denominator)]


def shifted(tree: Tree, by: int) -> Tree:
    """Another value of the same shape, so that a check can reject it and not merely break on it."""
    if is_scalar(tree):
        return node("+", tree, Fraction(by))
    assert isinstance(tree, Node)
    if tree.head == "Word":
        return tree._replace(name=f"{tree.name} {by}")
    if not tree.args:
        return node(tree.head, Fraction(by))
    kept = tree.args[:1] if tree.head in RELATIONS else ()
    return node(tree.head, *kept, *(shifted(part, by) for part in tree.args[len(kept) :]))


def shows(printed: str, answer: Tree) -> bool | None:
    """Whether what Python printed is the answer; None if the two cannot be compared."""
    is_number = is_scalar(answer) and not variables(answer)
    if is_number and _FLOAT.fullmatch(printed):
        try:
            size = float(Calculator().scalar(answer).size)
        except (ArithmeticError, OverBudget):
            return None
        return abs(float(printed) - size) <= _ROUNDING_SHARE * abs(size)
    tree = parse(_SYMPY_NAMES.sub(lambda name: name[0].lower(), _FRACTION.sub(r"(\1/\2)", printed)))
    if tree is None or (key := key_of(tree)) is None:
        return None
    # Python's brackets do not mean what a reply's do, so only numbers can be shown to differ.
    return key == key_of(answer) or (False if is_number and is_scalar(tree) and not variables(tree) else None)

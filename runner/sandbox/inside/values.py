"""An answer that is no integer, as the sympy object that a check gets, and as its code may restate it."""

import ast
import operator
from collections.abc import Iterator
from typing import Any

import sympy

from runner.sandbox import wire
from runner.sandbox.inside.syntax import called_name

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_ALIASES = {"List": "FiniteSet", "Ratio": "Tuple"}
_BUILDERS = frozenset({"Rational", "Fraction", "Integer", "S", "sqrt", "Tuple", "FiniteSet", "log", "exp"})
_CONSTANTS = frozenset({"pi", "E", "I"})


def built(value: wire.Value) -> Any:
    if isinstance(value, str):
        return sympy.Integer(int(value, 16))
    head, *rest = value
    if head in ("Symbol", "Word"):
        return sympy.Symbol(rest[0]) if head == "Symbol" else rest[0]
    args = [built(part) for part in rest]
    match head:
        case "pi" | "E" | "I" | "oo":
            return getattr(sympy, head)
        case "-oo":
            return -sympy.oo
        case "^":
            base, exponent = args
            is_odd_root = base.is_negative and exponent.is_Rational and exponent.q % 2
            return sympy.real_root(base, exponent.q) ** exponent.p if is_odd_root else base**exponent
        case "[]" if all(end.is_comparable for end in args) and args[0] >= args[1]:
            return sympy.Tuple(*args)  # no interval, so a vector
        case "[]" | "[)" | "(]" | "()":
            return sympy.Interval(*args, head[0] == "(", head[1] == ")")
        case "Tuple" if len(args) == 2 and (args[0] == -sympy.oo or args[1] == sympy.oo):
            return sympy.Interval.open(*args)
        case "Union" | "Intersection" | "Complement" | "Conditions":
            sets = [_as_set(part) for part in args]
            if head == "Conditions":
                return sympy.Union(*sets) if (common := sympy.Intersection(*sets)).is_empty else common
            return getattr(sympy, head)(*sets)
    return (_OPERATORS.get(head) or getattr(sympy, _ALIASES.get(head) or head))(*args)


def _as_set(value: Any) -> Any:
    if isinstance(value, sympy.Tuple):
        return sympy.Interval.open(*value)
    return value if isinstance(value, sympy.Set) else sympy.FiniteSet(value)


def replace_restatements(tree: ast.Module, value: wire.Value) -> None:
    """Put `answer` in place of each expression that only spells the value out, such as Rational(3, 7)."""
    _Restatements(value).visit(tree)
    ast.fix_missing_locations(tree)


def _numbers(value: wire.Value) -> Iterator[int]:
    if isinstance(value, str):
        yield abs(int(value, 16))
    elif value[0] not in ("Symbol", "Word"):
        for part in value[1:]:
            yield from _numbers(part)


class _Restatements(ast.NodeTransformer):
    def __init__(self, value: wire.Value) -> None:
        self._answer, self._numbers = built(value), set(_numbers(value))

    def visit(self, node: ast.AST) -> Any:
        if self._spelt(node) == self._answer:
            return ast.copy_location(ast.Name("answer", ast.Load()), node)
        return self.generic_visit(node)

    def _spelt(self, node: ast.AST) -> Any:
        """What an expression of nothing but the answer's own numbers comes to, or None."""
        try:
            match node:
                case ast.Constant(value=float() as number):
                    return sympy.Rational(repr(number))
                case ast.Constant(value=int() as number) if number in self._numbers:
                    return sympy.Integer(number)
                case ast.Name(id=name, ctx=ast.Load()) | ast.Attribute(attr=name, ctx=ast.Load()):
                    return getattr(sympy, name) if name in _CONSTANTS else None
                case ast.UnaryOp(op=ast.USub(), operand=operand):
                    return -self._spelt(operand)
                case ast.BinOp(left=left, op=op, right=right) if type(op) in _SIGNS:
                    return _OPERATORS[_SIGNS[type(op)]](self._spelt(left), self._spelt(right))
                case ast.Tuple(elts=parts) | ast.Set(elts=parts) | ast.Call(args=parts):
                    name = called_name(node) or ("Tuple" if isinstance(node, ast.Tuple) else "FiniteSet")
                    args = [self._spelt(part) for part in parts]
                    if name in _BUILDERS and args and None not in args:
                        return getattr(sympy, name.replace("Fraction", "Rational"))(*args)
        except (TypeError, ValueError):  # a part is something else
            pass
        return None

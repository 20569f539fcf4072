"""Noticing fixed-width arithmetic that silently gives a wrong integer.

Numpy warns when a scalar overflows, but an array wraps around without a word. Operations that may
involve one are therefore repeated in floating point. Other arithmetic runs untouched, at full speed.
"""

import ast
import math
import operator
import re
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy

from runner.sandbox.inside.syntax import called_name
from runner.sandbox.wire import INEXACT_WARNING, OVERFLOW_WARNING

_NAME = "__watch__"
_OPERATORS = {ast.Add: "add", ast.Mult: "mul", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift"}
_POWERS = frozenset({"pow", "ipow", "lshift", "ilshift"})
_SILENT_IN_POWERS = (numpy.ndarray, numpy.integer)
_LEAVING_NUMPY = frozenset({"int", "float", "len", "tolist", "item"})
_GROWING = frozenset(
    {"prod", "cumprod", "sum", "cumsum", "dot", "matmul", "power", "matrix_power", "multiply", "square"}
    | {"outer", "convolve", "polyval"}
)
_ROUNDING = frozenset({"int", "round", "floor", "ceil", "trunc"})
_FLOAT_FUNCTIONS = frozenset({"pow", "sqrt", "exp", "float", "gamma", "det"})
_MAY_LOSE_DIGITS = re.compile(r"int|round|floor|ceil|trunc|%|numpy")
_EXACT_BELOW = 2.0**53
_LARGEST_REPEATED = 4_000_000
# Redoing operations in floating point may take this long, plus this share of the code's time.
_FREE_SECONDS, _SHARE = 0.2, 0.1


class Watch:
    """Lives in the code's namespace, where rewritten expressions call it."""

    def __init__(self) -> None:
        self._found: set[str] = set()
        self._started = time.monotonic()
        self._spent = 0.0

    @classmethod
    def of(cls, namespace: dict[str, Any]) -> Self:
        watch = namespace.get(_NAME)
        if not isinstance(watch, cls):
            watch = namespace[_NAME] = cls()
        watch._started, watch._spent = time.monotonic(), 0.0
        numpy.seterrcall(lambda *_: watch._found.add(OVERFLOW_WARNING))
        numpy.seterr(over="call")
        return watch

    def instrument(self, tree: ast.Module, code: str, namespace: dict[str, Any]) -> None:
        from_numpy = {name for name, value in list(namespace.items()) if _is_from_numpy(value)}
        if from_numpy or _MAY_LOSE_DIGITS.search(code):
            with suppress(RecursionError):  # a very long expression stays partly unwatched
                _Rewriter(_numpy_names(tree, from_numpy) if from_numpy or "numpy" in code else set()).visit(
                    tree
                )

    def take_warnings(self) -> list[str]:
        found, self._found = self._found, set()
        return sorted(found)

    def exact(self, value: Any) -> Any:
        if isinstance(value, float) and _EXACT_BELOW <= abs(value) < math.inf:
            self._found.add(INEXACT_WARNING)
        return value

    def operate(self, name: str, left: Any, right: Any) -> Any:
        function = getattr(operator, name)
        kinds = _SILENT_IN_POWERS if name in _POWERS else numpy.ndarray
        if not (isinstance(left, kinds) or isinstance(right, kinds)):
            return function(left, right)
        in_floats = _times_power_of_two if "shift" in name else function
        return self._compare(function, (left, right), {}, in_floats)

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, numpy.ndarray):
            function, arguments = getattr(type(owner), function.__name__), (owner, *arguments)
        elif not _is_from_numpy(function):
            return function(*arguments, **options)
        return self._compare(function, arguments, options, function)

    def _compare(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        options: dict[str, Any],
        in_floats: Callable[..., Any],
    ) -> Any:
        size = self._true_size(in_floats, arguments, options)  # first, as `function` may work in place
        result = function(*arguments, **options)
        is_integer = isinstance(result, numpy.ndarray | numpy.generic) and result.dtype.kind in "iu"
        if is_integer and size >= numpy.iinfo(result.dtype).max + 1:
            self._found.add(OVERFLOW_WARNING)
        return result

    def _true_size(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> float:
        """The largest magnitude that the operation gives in floating point; 0 where that is not tried."""
        began = time.monotonic()
        if OVERFLOW_WARNING in self._found or self._spent > _FREE_SECONDS + _SHARE * (began - self._started):
            return 0.0
        size = 0.0
        with suppress(Exception), numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            first, *others = arguments
            rest = [value if isinstance(value, int) else _as_floats(value) for value in others]
            axis = {"axis": options["axis"]} if "axis" in options else {}
            size = float(numpy.max(numpy.abs(function(_as_floats(first), *rest, **axis))))
        self._spent += time.monotonic() - began
        return math.inf if math.isnan(size) else size


def _times_power_of_two(value: Any, bits: Any) -> Any:
    return value * numpy.exp2(bits)


def _as_floats(value: Any) -> Any:
    if not isinstance(value, int | list | tuple | range | numpy.ndarray | numpy.integer):
        raise TypeError
    array = numpy.asarray(value)
    if array.dtype.kind not in "iub" or array.size > _LARGEST_REPEATED:
        raise TypeError
    return array.astype(float)


def _is_from_numpy(value: object) -> bool:
    return value is numpy or type(value).__module__.partition(".")[0] == "numpy"


def _numpy_names(tree: ast.Module, known: set[str]) -> set[str]:
    """The names that may hold something from numpy, by following imports, assignments and calls."""
    nodes = list(ast.walk(tree))
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    names = set(known)
    flows: list[tuple[set[str], set[str]]] = []
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                names |= {alias.asname or "numpy" for alias in aliases if alias.name.startswith("numpy")}
            case ast.ImportFrom(module=str(module), names=aliases) if module.startswith("numpy"):
                names |= {alias.asname or alias.name for alias in aliases}
            case ast.Assign(targets=targets, value=value) if called_name(value) not in _LEAVING_NUMPY:
                flows.append((_names_in(value), _names_in(*targets, context=ast.Store)))
            case ast.For(target=target, iter=source) | ast.comprehension(target=target, iter=source):
                flows.append((_names_in(source), _names_in(target, context=ast.Store)))
            case ast.Call(func=ast.Name(id=name), args=arguments) if name in functions:
                flows.append((_names_in(*arguments), {each.arg for each in functions[name].args.args}))
    while reached := {name for sources, targets in flows if sources & names for name in targets - names}:
        names |= reached
    return names


def _names_in(*trees: ast.AST, context: type = ast.Load) -> set[str]:
    nodes = (node for tree in trees for node in ast.walk(tree))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _makes_floats(tree: ast.AST) -> bool:
    return any(
        isinstance(node, ast.Div)
        or isinstance(getattr(node, "value", 0), float)
        or called_name(node) in _FLOAT_FUNCTIONS
        for node in ast.walk(tree)
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self, numpy_names: set[str]) -> None:
        self._numpy_names = numpy_names

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        watched = type(node.op) in _OPERATORS and self._may_be_array(node.left, node.right)
        self.generic_visit(node)
        if watched:
            return _ask("operate", node, ast.Constant(_OPERATORS[type(node.op)]), node.left, node.right)
        if isinstance(node.op, ast.Mod) and _makes_floats(node.left):
            node.left = _ask("exact", node, node.left)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        target = node.target
        if not (
            isinstance(target, ast.Name) and target.id in self._numpy_names and type(node.op) in _OPERATORS
        ):
            return node
        name = ast.Constant(f"i{_OPERATORS[type(node.op)]}")
        value = _ask("operate", node, name, ast.Name(target.id, ast.Load()), node.value)
        return ast.copy_location(ast.Assign([target], value), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        watched = called_name(node) in _GROWING and self._may_be_array(node.func)
        self.generic_visit(node)
        if watched:
            call = _ask("call", node, node.func, *node.args)
            call.keywords = node.keywords
            return call
        if called_name(node) in _ROUNDING and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = _ask("exact", node, node.args[0])
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        node.body = [self.visit(statement) for statement in node.body]  # a pattern cannot hold a call
        return node

    def _may_be_array(self, *operands: ast.expr) -> bool:
        return bool(self._numpy_names and self._numpy_names & _names_in(*operands))


def _ask(method: str, place: ast.AST, *arguments: ast.expr) -> ast.Call:
    watch = ast.Name(_NAME, ast.Load())
    function = ast.Attribute(watch, method, ast.Load())
    call = ast.Call(function, list(arguments), [])
    for node in (watch, function, call, *(each for each in arguments if not hasattr(each, "lineno"))):
        ast.copy_location(node, place)
    return call

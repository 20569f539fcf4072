"""Rewriting a check so that it claims a wrong answer.

A literal equal to the answer may restate the claim (`assert count == 0`) or belong to the
computation (`count = 0`). Replacing both kinds can make an honest check pass, so a decoy is also
tried with the second kind left alone.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

from runner.sandbox.inside.syntax import called_name

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.While, *_COMPREHENSIONS)
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
# These occur in nearly any arithmetic, so meeting one there says nothing about the answer.
_EVERYDAY_NUMBERS = (-1, 0, 1, 2)
_OUTPUTS = frozenset({"print", "pprint", "write"})
_CONVERSIONS = frozenset(
    {"int", "float", "str", "repr", "format", "abs", "round", "bool", "Integer", "S", "sympify", "simplify"}
    | {"N", "Float", "mpf", "Decimal", "int32", "int64", "float64", "array", "list", "tuple", "eval"}
)

Use = Literal["claim", "data", "unknown"]


def plant_decoy(nodes: Sequence[ast.AST], answer: int, decoy: int, *, keep_data: bool) -> bool:
    """Replace the literals that equal `answer`, in place. True if any was kept as data."""
    uses = _Uses(nodes, answer)
    literals = uses.literals()
    replaced = [node for node in literals if not keep_data or uses.of(node) != "data"]
    for node in replaced:
        if isinstance(node, ast.UnaryOp):
            node.op = ast.UAdd()
            node.operand = ast.copy_location(ast.Constant(decoy), node)
        elif isinstance(node.value, str):
            node.value = _in_text(answer).sub(str(decoy), node.value)
        else:
            node.value = float(decoy) if isinstance(node.value, float) else decoy
    return len(replaced) < len(literals)


def mentions_answer(nodes: Sequence[ast.AST], answer: int) -> bool:
    return any(map(_is_answer, nodes)) or bool(_Uses(nodes, answer).literals())


def _in_text(answer: int) -> re.Pattern[str]:
    # `{0}` is a field of str.format.
    before = r"\w.{" if answer in _EVERYDAY_NUMBERS else r"\w."
    return re.compile(rf"(?<![{before}]){answer}(?!\w|\.0*[1-9])")


class _Uses:
    """Follows a value outwards from its literal, to where it is either reported or computed with."""

    def __init__(self, nodes: Sequence[ast.AST], answer: int) -> None:
        self._answer = answer
        self._everyday = answer in _EVERYDAY_NUMBERS
        self._nodes = nodes

    def literals(self) -> list[ast.Constant | ast.UnaryOp]:
        found = [node for node in self._nodes if isinstance(node, ast.Constant | ast.UnaryOp)]
        return [node for node in found if self._is_literal(node) and not self._is_notation(node)]

    def of(self, node: ast.AST, followed: frozenset[str] = frozenset()) -> Use:
        for child, parent in self._steps(node):
            if isinstance(parent, ast.Assign | ast.AnnAssign | ast.AugAssign):
                return self._of_variables(parent, followed)
            if use := self._of_step(child, parent):
                return use
            if isinstance(parent, ast.stmt):
                break
        return "unknown"

    def _of_step(self, child: ast.AST, parent: ast.AST) -> Use | None:
        match parent:
            case ast.Compare(left=left, comparators=others):
                restated = any(self._is_claim(side) for side in (left, *others) if side is not child)
                return "claim" if restated else "unknown"
            case ast.Call(args=arguments) if child is not parent.func:
                name = called_name(parent)
                if name in _OUTPUTS or any(_is_answer(argument) for argument in arguments):
                    return "claim"
                if name in self._functions:
                    return "data" if _computes(self._functions[name], name) else None
                return "data" if self._everyday and name not in _CONVERSIONS else None
            case ast.BinOp(left=left, right=right):
                other = right if child is left else left
                if _is_answer(other):
                    return "claim"
                if self._everyday:
                    return None if isinstance(other, ast.Constant) else "data"
                if isinstance(parent.op, ast.Pow) and child is right and isinstance(left, ast.Name):
                    return "data"  # a polynomial's exponent
                # A named quantity in a formula, as in `radius * sin(angle)`.
                in_formula = any(isinstance(node, ast.Call) for node in ast.walk(other))
                return "data" if in_formula and isinstance(child, ast.Name) else None
            case (
                ast.For() | ast.While() | ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp()
            ):
                return "data" if _is_search(parent) else None
            case ast.IfExp() if self._everyday:
                return "data"
            case ast.Return() if self._everyday:
                function = next(
                    (up for _, up in self._steps(parent) if isinstance(up, ast.FunctionDef)), parent
                )
                return "data" if sum(isinstance(n, ast.Return) for n in ast.walk(function)) > 1 else None
        return None

    def _of_variables(self, assignment: ast.AST, followed: frozenset[str]) -> Use:
        names = _assigned_names(assignment) - followed
        if names & self._accumulators:
            return "data"
        mentions = [n for n in self._nodes if isinstance(n, ast.Name) and n.id in names]
        uses = {self.of(name, followed | names) for name in mentions if isinstance(name.ctx, ast.Load)}
        return "claim" if "claim" in uses else "data" if "data" in uses else "unknown"

    def _is_literal(self, node: ast.AST) -> bool:
        match node:
            case ast.Constant(value=bool()):
                return False
            case ast.Constant(value=int() | float() as value):
                return value == self._answer
            case ast.Constant(value=str() as text):
                return _in_text(self._answer).search(text) is not None
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
                return self._answer < 0 and -value == self._answer
        return False

    def _is_claim(self, node: ast.AST) -> bool:
        return _is_answer(node) or self._is_literal(node)

    def _is_notation(self, node: ast.AST) -> bool:
        """Whether it is a format's width, an index or an exit status, where a change only breaks code."""
        for child, parent in self._steps(node):
            if isinstance(parent, ast.FormattedValue) and child is parent.format_spec:
                return True
            if self._everyday and isinstance(parent, ast.Subscript) and child is parent.slice:
                return True
            if called_name(parent) in ("exit", "quit"):
                return True
            if not isinstance(parent, ast.UnaryOp | ast.Slice | ast.Tuple | ast.JoinedStr | ast.IfExp):
                break
        return False

    def _steps(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        while parent := self._parents.get(node):
            yield node, parent
            node = parent

    @cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        return {child: parent for parent in self._nodes for child in ast.iter_child_nodes(parent)}

    @cached_property
    def _functions(self) -> dict[str, ast.FunctionDef]:
        return {node.name: node for node in self._nodes if isinstance(node, ast.FunctionDef)}

    @cached_property
    def _accumulators(self) -> set[str]:
        """Variables that a loop or a function updates, so that a literal is only their starting value."""
        names: set[str] = set()
        for node in self._nodes:
            if isinstance(node, ast.Assign | ast.AugAssign):
                scopes = [parent for _, parent in self._steps(node)]
                in_loop = any(isinstance(scope, _LOOPS) and _is_search(scope) for scope in scopes)
                in_function = any(isinstance(scope, _FUNCTIONS) for scope in scopes)
                if (in_function and isinstance(node, ast.AugAssign)) or (
                    in_loop and not self._restates(node)
                ):
                    names |= _assigned_names(node)
        return names

    def _restates(self, node: ast.Assign | ast.AugAssign) -> bool:
        return isinstance(node, ast.Assign) and self._is_claim(node.value)


def _is_answer(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "answer"


def _assigned_names(assignment: ast.AST) -> frozenset[str]:
    pending = list(getattr(assignment, "targets", None) or [getattr(assignment, "target", None)])
    names = set()
    while pending:
        match pending.pop():
            case ast.Name(id=name):
                names.add(name)
            case ast.Subscript(value=whole) | ast.Attribute(value=whole) | ast.Starred(value=whole):
                pending.append(whole)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                pending.extend(parts)
    return frozenset(names)


def _is_search(loop: ast.AST) -> bool:
    """Whether the loop does more than count to a number, as `sum(1 for _ in range(720))` does."""
    inside = list(ast.walk(loop))
    if any(isinstance(node, ast.If | ast.BinOp | ast.While) for node in inside):
        return True
    heads = [node for node in inside if isinstance(node, ast.For | ast.comprehension)]
    variables = {name for head in heads for name in _assigned_names(head)}
    return any(isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load) and n.id in variables for n in inside)


def _computes(function: ast.FunctionDef, name: str) -> bool:
    return any(
        (isinstance(node, _LOOPS) and _is_search(node))
        or (isinstance(node, ast.Call) and called_name(node) == name)
        for node in ast.walk(function)
    )

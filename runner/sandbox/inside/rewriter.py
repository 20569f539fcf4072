"""Rewriting the expressions that may lose digits, so that they can report to the arithmetic watch.

Each such *site* becomes `watched if flag else original`. With its flag down, it costs one global lookup.
"""

import ast
import copy
from collections.abc import Callable
from typing import Any

from runner.sandbox.inside.syntax import called_name, names_in

WATCH = "__watch__"
_OPERATORS = {ast.Add: "add", ast.Mult: "mul", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift"}
_LEAVING_NUMPY = frozenset({"int", "float", "len", "tolist", "item"})
_GROWING = frozenset(
    {"prod", "cumprod", "sum", "cumsum", "dot", "matmul", "power", "matrix_power", "multiply", "square"}
    | {"outer", "convolve", "polyval"}
)
_ROUNDING = frozenset({"int", "round", "floor", "ceil", "trunc"})
_FLOAT_FUNCTIONS = frozenset({"pow", "sqrt", "exp", "float", "gamma", "det"})
# A pattern has parts, but cannot hold a call.
_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.pattern)


def rewrite(tree: ast.Module, from_numpy: set[str] | None, new_flag: Callable[[], str]) -> None:
    """Rewrite the sites in place.

    `from_numpy` has the names known to hold something of numpy's, and is None if numpy is not in use.
    """
    if from_numpy is None and not any(_rounds(node) or _reduces_floats(node) for node in ast.walk(tree)):
        return  # most code has no site, and looking is far cheaper than copying
    rewriter = _Rewriter(set() if from_numpy is None else _numpy_names(tree, from_numpy), new_flag)
    body = [rewriter.visit(statement) for statement in tree.body]
    if rewriter.flags:
        # Outside a function, only a name that is declared global gets the interpreter's fast lookup.
        futures = [row for row, node in enumerate(body, 1) if getattr(node, "module", "") == "__future__"]
        body.insert(max(futures, default=0), ast.fix_missing_locations(ast.Global(rewriter.flags)))
        tree.body = body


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
                flows.append((names_in(value), names_in(*targets, context=ast.Store)))
            case ast.For(target=target, iter=source) | ast.comprehension(target=target, iter=source):
                flows.append((names_in(source), names_in(target, context=ast.Store)))
            case ast.Call(func=ast.Name(id=name), args=arguments) if name in functions:
                flows.append((names_in(*arguments), {each.arg for each in functions[name].args.args}))
    while reached := {name for sources, targets in flows if sources & names for name in targets - names}:
        names |= reached
    return names


def _rounds(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or called_name(node) not in _ROUNDING:
        return False
    return bool(node.args) and not isinstance(node.args[0], ast.Starred)


def _reduces_floats(node: ast.AST) -> bool:
    """Whether it is a `%` whose left side makes a float."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mod):
        return False
    return any(
        isinstance(part, ast.Div)
        or isinstance(getattr(part, "value", 0), float)
        or called_name(part) in _FLOAT_FUNCTIONS
        for part in ast.walk(node.left)
    )


class _Rewriter(ast.NodeVisitor):
    """Makes a watched copy of a tree, since each site keeps its original too."""

    def __init__(self, numpy_names: set[str], new_flag: Callable[[], str]) -> None:
        self.flags: list[str] = []
        self._numpy_names = numpy_names
        self._new_flag = new_flag

    def generic_visit(self, node: ast.AST) -> Any:
        changed = copy.copy(node)
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(changed, field, [self._visit_any(each) for each in value])
            else:
                setattr(changed, field, self._visit_any(value))
        return changed

    def _visit_any(self, value: Any) -> Any:
        is_leaf = not isinstance(value, ast.AST) or isinstance(value, _LEAVES)
        return value if is_leaf else self.visit(value)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        inner: ast.BinOp = self.generic_visit(node)
        if type(node.op) in _OPERATORS and self._may_be_array(node.left, node.right):
            name = ast.Constant(_OPERATORS[type(node.op)])
            return self._site(node, "operate", name, inner.left, inner.right)
        if _reduces_floats(node):
            inner.left = self._site(node.left, "exact", inner.left)
        return inner

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        inner: ast.AugAssign = self.generic_visit(node)
        target = node.target
        if not (
            isinstance(target, ast.Name) and target.id in self._numpy_names and type(node.op) in _OPERATORS
        ):
            return inner
        name = ast.Constant(f"i{_OPERATORS[type(node.op)]}")
        flag, call = self._ask(node, "operate", name, ast.Name(target.id, ast.Load()), inner.value)
        return ast.copy_location(
            ast.If(flag, [ast.copy_location(ast.Assign([target], call), node)], [node]), node
        )

    def visit_Call(self, node: ast.Call) -> ast.expr:
        inner: ast.Call = self.generic_visit(node)
        if called_name(node) in _GROWING and self._may_be_array(node.func):
            flag, call = self._ask(node, "call", inner.func, *inner.args)
            call.keywords = inner.keywords
            return ast.copy_location(ast.IfExp(flag, call, node), node)
        if _rounds(node):
            inner.args[0] = self._site(node.args[0], "exact", inner.args[0])
        return inner

    def _may_be_array(self, *operands: ast.expr) -> bool:
        return bool(self._numpy_names and self._numpy_names & names_in(*operands))

    def _site(self, original: ast.expr, method: str, *arguments: ast.expr) -> ast.expr:
        return ast.copy_location(ast.IfExp(*self._ask(original, method, *arguments), original), original)

    def _ask(self, place: ast.AST, method: str, *arguments: ast.expr) -> tuple[ast.Name, ast.Call]:
        """A new site's flag, and its call of the watch."""
        self.flags.append(self._new_flag())
        flag, watch = ast.Name(self.flags[-1], ast.Load()), ast.Name(WATCH, ast.Load())
        function = ast.Attribute(watch, method, ast.Load())
        call = ast.Call(function, [ast.Constant(flag.id), *arguments], [])
        for node in (flag, watch, function, call, *call.args):
            if not hasattr(node, "lineno"):
                ast.copy_location(node, place)
        return flag, call

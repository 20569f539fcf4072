"""Whether a check can share its process with its own decoy runs, which halves its cost."""

import ast
from collections.abc import Iterable

from runner.sandbox.inside.notebook import USUAL

_MATHEMATICS = frozenset(
    {"bisect", "cmath", "collections", "fractions", "functools", "heapq", "itertools", "math", "numpy"}
    | {"operator", "scipy", "statistics", "string", "sympy", "typing"}
)
_REACHES_OUT = frozenset(
    {"open", "eval", "exec", "compile", "globals", "locals", "vars", "getattr", "setattr", "delattr"}
    | {"exit", "quit", "os", "sys", "random", "randprime", "rvs", "randMatrix", "save", "savetxt", "tofile"}
    | {"set_printoptions", "init_printing", "var"}
)


def leaves_no_trace(nodes: Iterable[ast.AST]) -> bool:
    """True if the code only computes, so that it changes nothing but its variables and libraries' caches."""
    return not any(map(_may_leave_trace, nodes))


def _may_leave_trace(node: ast.AST) -> bool:
    match node:
        case ast.Import(names=aliases):
            return any(alias.name.partition(".")[0] not in _MATHEMATICS for alias in aliases)
        case ast.ImportFrom(module=module):
            return (module or "").partition(".")[0] not in _MATHEMATICS
        case ast.Attribute(ctx=ast.Store() | ast.Del()):
            return True
        case ast.Name(id=name) if name in USUAL and USUAL[name][0] not in _MATHEMATICS:
            return True
        case ast.Attribute(attr=name) | ast.Name(id=name) | ast.alias(name=name):
            return name in _REACHES_OUT or (name.startswith("__") and name != "__name__")
    return False

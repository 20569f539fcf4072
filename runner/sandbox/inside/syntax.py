"""Reading syntax trees."""

import ast
from collections.abc import Iterable


def called_name(node: ast.AST) -> str:
    """`f` for a call of `f(...)` or `x.f(...)`, and empty for any other node."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""


def names_in(*trees: ast.AST, context: type = ast.Load) -> set[str]:
    return names_among((node for tree in trees for node in ast.walk(tree)), context)


def names_among(nodes: Iterable[ast.AST], context: type = ast.Load) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}

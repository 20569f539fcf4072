"""Reading syntax trees."""

import ast


def called_name(node: ast.AST) -> str:
    """`f` for a call of `f(...)` or `x.f(...)`, and empty for any other node."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""

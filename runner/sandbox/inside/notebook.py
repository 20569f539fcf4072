"""What the notebooks that models were trained with add to plain Python."""

import ast
import importlib
import linecache
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from runner.sandbox.inside.syntax import called_name

_MODULES = (
    "bisect cmath collections decimal fractions functools heapq itertools json math mpmath numpy operator "
    "os random re scipy statistics string sympy sys time"
)
_MEMBERS = {
    "collections": "Counter defaultdict deque",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "functools": "lru_cache reduce",
    "itertools": "combinations permutations product",
}
# The names that need no import, each with its module and, unless it is that module, its name there.
USUAL: Mapping[str, tuple[str, str | None]] = {
    **{name: (name, None) for name in _MODULES.split()},
    **{name: (module, name) for module, names in _MEMBERS.items() for name in names.split()},
    "mp": ("mpmath", None),
    "np": ("numpy", None),
    "sp": ("sympy", None),
    "display": ("builtins", "print"),
}

_TIMED = re.compile(r"(\s*)%(?:time|timeit|prun)(?:\s+-[nrpls]\s*\w+|\s+-[oq])*\s+(\S.*)")
_IGNORED = re.compile(
    r"(\s*)(?:%%?(?:time|timeit|prun|capture|python3?|matplotlib|pylab|(?:re)?load_ext|autoreload|config"
    r"|precision|pprint|xmode|whos?|conda)\b|[%!]?\s*(?:python3? -m )?pip3?\s|!conda\s).*"
)


def parse(code: str, filename: str) -> ast.Module:
    """The code's tree, less its magics. Only a line that Python rejects is one, so `% 1000` is safe."""
    source = textwrap.dedent(code) if code.lstrip("\r\n").startswith((" ", "\t")) else code
    lines = re.split(r"\r\n?|\n", source)
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in lines], filename)
    while True:
        try:
            return ast.parse("\n".join(lines), filename)
        except SyntaxError as error:
            row = (error.lineno or 0) - 1
            line = lines[row] if 0 <= row < len(lines) else ""
            if timed := _TIMED.fullmatch(line):
                lines[row] = timed[1] + timed[2]
            elif ignored := _IGNORED.fullmatch(line):
                lines[row] = f"{ignored[1]}pass" if ignored[1] else ""
            else:
                raise


def bind_usual(names: Iterable[str], namespace: dict[str, Any]) -> None:
    """Bind those of the names that need no import, so that scipy is loaded only for code that wants it."""
    for name in names:
        if name in USUAL and name not in namespace:
            module, member = USUAL[name]
            loaded = importlib.import_module(module)
            namespace[name] = getattr(loaded, member) if member else loaded


def show_last_expression(
    tree: ast.Module, code: str, namespace: dict[str, Any], show: Callable[[object], object]
) -> None:
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr) and not code.rstrip().endswith(";"):
        namespace["__show__"] = show
        name = ast.copy_location(ast.Name("__show__", ast.Load()), last)
        last.value = ast.copy_location(ast.Call(name, [last.value], []), last)


def ends_by_writing(tree: ast.Module) -> bool:
    """Whether the last statement is like `sys.stdout.write("True")`, whose value of 4 is no claim."""
    return bool(tree.body) and called_name(getattr(tree.body[-1], "value", tree)) == "write"

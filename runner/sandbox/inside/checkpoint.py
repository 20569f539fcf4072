"""Interrupting a code cell that has run out of time, and undoing it, without ending its process.

A confined process cannot fork, so what the cell can reach is copied before it runs, and put back in place.
"""

import ast
import decimal
import fractions
import numbers
import random
import select
import signal
import traceback
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from types import FrameType
from typing import Any

import mpmath
import numpy
import sympy

from runner.sandbox import wire

_UNCHANGING = (
    *(numbers.Number, str, bytes, range, types.NoneType, types.ModuleType, numpy.generic, numpy.ufunc),
    *(fractions.Fraction, decimal.Decimal, sympy.Basic, mpmath.MPContext, types.GetSetDescriptorType),
)
_SEQUENCES = (list, deque, bytearray)
_TABLES = (dict, defaultdict, Counter, OrderedDict)
_WRAPPED = ("__self__", "__func__", "__wrapped__", "func", "args", "fget", "fset")
# Every code cell pays for the copy, so a variable gets only a few milliseconds, counted in list items.
_ITEMS_PER_VARIABLE = 200_000
_ITEMS_PER_OBJECT = 40
_ARRAY_BYTES_PER_ITEM = 40

_NAME = "__interrupted__"


class _NotCopied(Exception):
    pass


class Checkpoint:
    def __init__(self, namespace: dict[str, Any], used: Iterable[str], deleted: Collection[str]) -> None:
        self.unsaved: list[str] = []  # the variables whose contents cannot be put back
        self._namespace = namespace
        self._bindings = dict(namespace)
        self._undo: list[Callable[[], object]] = [
            partial(setattr, mpmath.mp, "prec", mpmath.mp.prec),
            partial(random.setstate, random.getstate()),
            partial(numpy.random.set_state, numpy.random.get_state()),
        ]
        self._seen: set[int] = {id(namespace)}
        self._names = set(used)
        self._items_left = 0
        done: set[str] = set()
        while names := (self._names & namespace.keys()) - done:
            done |= names
            for name in sorted(names):
                if not name.startswith("__") and not self._save_all(namespace[name]):
                    self.unsaved.append(name)
                    if name in deleted:  # the code wants that memory back
                        del self._bindings[name]

    def restore(self) -> None:
        for undo in self._undo:
            undo()
        _refill_table(self._namespace, self._bindings)

    def _save_all(self, root: object) -> bool:
        self._items_left = _ITEMS_PER_VARIABLE
        pending, seen = [root], set()
        try:
            while pending:
                value = pending.pop()
                if id(value) in seen or id(value) in self._seen or issubclass(type(value), _UNCHANGING):
                    continue
                seen.add(id(value))
                self._spend(_ITEMS_PER_OBJECT)
                parts = self._save(value)
                if not all(issubclass(kind, _UNCHANGING) for kind in set(map(type, parts))):
                    pending.extend(parts)
        except Exception:  # also a lack of memory, or whatever an odd object raises
            return False
        self._seen |= seen
        return True

    def _save(self, value: Any) -> Collection[object]:
        """Note how to put one object back, and return the objects that it holds."""
        kind = type(value)
        if kind in (*_SEQUENCES, *_TABLES, set) or isinstance(value, tuple | frozenset):
            return self._save_container(value)
        if kind is numpy.ndarray:
            self._spend(value.size if value.dtype.hasobject else value.nbytes // _ARRAY_BYTES_PER_ITEM)
            if value.flags.writeable:
                self._undo.append(partial(numpy.copyto, value, value.copy()))
            return list(value.flat) if value.dtype.hasobject else ()
        if kind is types.CellType:
            self._undo.append(partial(setattr, value, "cell_contents", value.cell_contents))
            return [value.cell_contents]
        if kind is types.FunctionType and value.__globals__ is self._namespace:
            self._names.update(_names_in(value.__code__))
            return [value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value)]
        if isinstance(value, type):
            return self._save_class(value) if value.__module__ == "__main__" else ()
        if all(base.__module__ == "__main__" for base in kind.__mro__[:-1]):
            return [kind, vars(value)]
        if callable(value) or isinstance(value, property | classmethod):
            return [getattr(value, name, None) for name in _WRAPPED]
        raise _NotCopied

    def _save_container(self, value: Any) -> Collection[object]:
        self._spend(len(value))
        if isinstance(value, dict):
            table = dict(value)
            self._undo.append(partial(_refill_table, value, table))
            return table.values()
        items = tuple(value)
        if not isinstance(value, tuple | frozenset):
            self._undo.append(partial(_refill, value, items))
        return items

    def _save_class(self, kind: type) -> Collection[object]:
        members = vars(kind)
        data = {name: member for name, member in members.items() if not name.startswith("__")}
        self._undo.append(partial(_reset_class, kind, data))
        return [*kind.__bases__, *data.values(), *filter(callable, members.values())]

    def _spend(self, items: int) -> None:
        self._items_left -= items
        if self._items_left < 0:
            raise _NotCopied


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _refill(container: Any, items: Iterable[object]) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)


def _refill_table(table: dict[Any, Any], items: dict[Any, Any]) -> None:
    table.clear()
    table.update(items)


def _reset_class(kind: type, members: dict[str, object]) -> None:
    for name, member in members.items():
        if vars(kind).get(name) is not member:
            setattr(kind, name, member)


class _Interrupted(BaseException):
    pass


class Interruption:
    """Listens for the pool's request during one code cell."""

    def __init__(self, filename: str) -> None:
        self.happened = False
        self._filename = filename
        signal.signal(wire.INTERRUPT_SIGNAL, self._raise)

    def _raise(self, _: int, frame: FrameType | None) -> None:
        # A signal that was meant for an earlier code cell finds no blank line waiting.
        is_meant = select.select([wire.CHANNEL], [], [], 0)[0]
        callers = traceback.walk_stack(frame) if frame else ()
        if is_meant and any(caller.f_code.co_filename == self._filename for caller, _ in callers):
            self.happened = True
            raise _Interrupted


def let_interruption_through(tree: ast.Module, namespace: dict[str, Any]) -> None:
    """Make each `try` re-raise the interruption, or a search with a bare `except:` would carry on."""
    namespace[_NAME] = _Interrupted
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and node.handlers:
            handler = ast.ExceptHandler(ast.Name(_NAME, ast.Load()), None, [ast.Raise()])
            node.handlers.insert(0, ast.fix_missing_locations(ast.copy_location(handler, node.handlers[0])))

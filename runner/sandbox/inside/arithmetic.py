"""Noticing fixed-width arithmetic that silently gives a wrong integer.

Numpy warns when a scalar overflows, but an array wraps around without a word. Operations that may
involve one are therefore repeated in floating point. A site that keeps meeting ordinary numbers is
only sampled from then on, so that a hot loop runs at full speed.
"""

import ast
import math
import operator
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy

from runner.sandbox.inside.rewriter import WATCH, rewrite
from runner.sandbox.wire import INEXACT_WARNING, OVERFLOW_WARNING

_POWERS = frozenset({"pow", "ipow", "lshift", "ilshift"})
_SILENT_IN_POWERS = (numpy.ndarray, numpy.integer)
_EXACT_BELOW = 2.0**53
_LARGEST_REPEATED = 4_000_000
# Redoing operations in floating point may take this long, plus this share of the code's time.
_FREE_SECONDS, _SHARE = 0.2, 0.1
# A site rests after this many needless looks, and gets a few more after each stretch of CPU time.
_FIRST_LOOKS, _LATER_LOOKS, _REST_SECONDS = 3000, 4, 0.002


class Watch:
    """The warnings found so far. It lives in the code's namespace, where rewritten expressions call it."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._looks_left: dict[str, int] = {}  # by each site's flag
        self._resting: list[str] = []
        self._found: set[str] = set()
        self._started = time.monotonic()
        self._spent = 0.0

    @classmethod
    def of(cls, namespace: dict[str, Any]) -> Self:
        watch = namespace.get(WATCH)
        if not isinstance(watch, cls):
            watch = namespace[WATCH] = cls(namespace)
        watch._started, watch._spent = time.monotonic(), 0.0
        watch._wake(list(watch._looks_left), _FIRST_LOOKS)
        numpy.seterrcall(lambda *_: watch._found.add(OVERFLOW_WARNING))
        numpy.seterr(over="call")
        return watch

    def instrument(self, tree: ast.Module, code: str) -> None:
        from_numpy = {name for name, value in list(self._namespace.items()) if _is_from_numpy(value)}
        with suppress(RecursionError):  # code with a very long expression stays unwatched
            rewrite(tree, from_numpy if from_numpy or "numpy" in code else None, self._new_flag)
        if self._looks_left:
            signal.signal(signal.SIGVTALRM, lambda *_: self._wake(self._resting, _LATER_LOOKS))

    def _new_flag(self) -> str:
        flag = f"__watch_{len(self._looks_left)}__"
        self._looks_left[flag], self._namespace[flag] = _FIRST_LOOKS, True
        return flag

    def _wake(self, flags: list[str], looks: int) -> None:
        self._resting = []
        for flag in flags:
            self._looks_left[flag], self._namespace[flag] = looks, True

    def _count_needless(self, flag: str) -> None:
        left = self._looks_left[flag] = self._looks_left[flag] - 1
        if left <= 0:
            self._namespace[flag] = False
            self._resting.append(flag)
            if len(self._resting) == 1:
                signal.setitimer(signal.ITIMER_VIRTUAL, _REST_SECONDS)

    def take_warnings(self) -> list[str]:
        found, self._found = self._found, set()
        return sorted(found)

    def exact(self, flag: str, value: Any) -> Any:
        self._count_needless(flag)
        if isinstance(value, float) and _EXACT_BELOW <= abs(value) < math.inf:
            self._found.add(INEXACT_WARNING)
        return value

    def operate(self, flag: str, name: str, left: Any, right: Any) -> Any:
        function = getattr(operator, name)
        kinds = _SILENT_IN_POWERS if name in _POWERS else numpy.ndarray
        if not (isinstance(left, kinds) or isinstance(right, kinds)):
            self._count_needless(flag)
            return function(left, right)
        in_floats = _times_power_of_two if "shift" in name else function
        return self._compare(function, (left, right), {}, in_floats)

    def call(self, flag: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, numpy.ndarray):
            function, arguments = getattr(type(owner), function.__name__), (owner, *arguments)
        elif not _is_from_numpy(function):
            self._count_needless(flag)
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

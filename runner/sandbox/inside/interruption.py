"""Stopping a code cell that has run out of time, without ending its process."""

import ast
import select
import signal
import traceback
from types import FrameType
from typing import Any

from runner.sandbox import wire

_NAME = "__interrupted__"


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
    """Or a search that wraps each step in a bare `except:` would carry on."""
    namespace[_NAME] = _Interrupted
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and node.handlers:
            handler = ast.ExceptHandler(ast.Name(_NAME, ast.Load()), None, [ast.Raise()])
            node.handlers.insert(0, ast.fix_missing_locations(ast.copy_location(handler, node.handlers[0])))

"""The object that `Agent.solver` returns."""

import atexit
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from runner.actions.scratch import Scratch
from runner.actions.solver.growing_run import open_growing_run
from runner.actions.solver.solution import Solution, checked_problem
from runner.config.roles import Role
from runner.config.settings import Settings
from runner.config.validate import checked_value
from runner.core.errors import InputError, StorageError
from runner.planning.draft import Inputs
from runner.traffic.budget import Budget

_A_CONTEST = 50  # the problems that a cap is taken to be for, where their number is not given


class Solver:
    """Keeps one sandbox, connection pool, local server and journal open until it is closed."""

    def __init__(
        self,
        settings: Settings,
        inputs: Inputs,
        notify: Callable[[str], None],
        time_limit: float | None,
        problems: int | None,
        budget: Budget | None,
    ) -> None:
        self._deadline = time.monotonic() + (time_limit or math.inf)
        self._problems, self._asked = problems or 0, set[str]()
        self._each = settings.time_limit
        self._turn, self._closed = threading.Lock(), False
        # A notebook may change its working directory between problems.
        outputs = {name: os.path.abspath(path) for name, path in settings.given(Role.OUTPUT).items()}
        settings = replace(settings, **outputs)
        with ExitStack() as stack:
            self._scratch = stack.enter_context(Scratch(settings, notify))
            # Time limits stay out of the lock, where a change in them would reopen finished problems.
            stored = replace(self._scratch.settings, time_limit=None)
            self._portal = stack.enter_context(start_blocking_portal())
            opening = open_growing_run(stored, inputs, notify, budget, keep=bool(outputs))
            self._run = stack.enter_context(self._portal.wrap_async_context_manager(opening))
            self._stack = stack.pop_all()
        atexit.register(self.close)

    def solve(self, problem_text: str, *, time_limit: float | None = None) -> Solution:
        """The problem's solution. `time_limit` replaces its share of the time, within what is left."""
        problem_text = checked_problem(problem_text)
        own = None if time_limit is None else checked_value("time_limit", time_limit, "solve")
        with self._turn:
            if self._closed:
                raise InputError("this solver is closed; agent.solver() makes another")
            self._asked.add(problem_text)
            to_come = max(1, self._problems - len(self._asked) + 1) if self._problems else _A_CONTEST
            work = self._portal.start_task_soon(self._run.solve, problem_text, self._seconds(own), to_come)
            try:
                return work.result()
            except StorageError as error:
                raise OSError(str(error)) from None
            except KeyboardInterrupt as error:
                self._scratch.keep(error)
                raise
            finally:
                work.cancel()  # as on Ctrl-C; what was received is still written

    def _seconds(self, own: float | None) -> float | None:
        left = max(0.0, self._deadline - time.monotonic())
        share = left / max(1, self._problems - len(self._asked) + 1)
        seconds = min(own, left) if own else min(share, self._each or math.inf)
        return None if seconds == math.inf else seconds

    def close(self) -> None:
        with self._turn:
            self._closed = True
            atexit.unregister(self.close)
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and not self._closed:
            self._scratch.keep(error)
        self.close()

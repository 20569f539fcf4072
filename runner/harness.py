"""The library: Agent, AIMOBenchmark and Harness."""

import logging
import os
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from runner.config.files import read_environment
from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.config.validate import checked_values
from runner.datasets.load import Dataset, load_dataset
from runner.errors import InputError
from runner.evaluation.blocking import run_in_thread
from runner.evaluation.drafts import Inputs
from runner.evaluation.engine import Ended, Engine
from runner.evaluation.planning import make_plan
from runner.records import Problem
from runner.results import Results, expected_answer
from runner.runs import BENCHMARK

__all__ = ["AIMOBenchmark", "Agent", "Harness", "InputError"]


_log = logging.getLogger("runner")
_log.addHandler(logging.NullHandler())


class AIMOBenchmark:
    """A problem set: a file, `hf:OWNER/NAME[:SPLIT]` or `builtin`. It is read, and checked, at once."""

    def __init__(self, dataset_path: str | os.PathLike[str] = "builtin", **settings: Any) -> None:
        self._values = checked_values({**settings, "dataset": dataset_path}, "AIMOBenchmark")
        if strays := sorted(self._values.keys() - {"limit", *named(Role.READING)}):
            raise InputError(f"AIMOBenchmark: {strays[0]} is a setting of Harness or Agent")
        self._dataset = load_dataset(Settings(**self._values), read_environment())

    def name(self) -> str:
        return BENCHMARK

    def tasks(self) -> list[dict[str, Any]]:
        problems = self._dataset.problems[: self._values.get("limit")]
        return [{"id": p.id, "problem": p.text, "answer": expected_answer(p.answers)} for p in problems]


class Agent:
    """A model and how it is asked. Settings go by their config names."""

    def __init__(self, model: str | None = None, **settings: Any) -> None:
        self._values = _library_values({**settings, "model": model}, "Agent")

    def solve(self, problem_text: str) -> int | None:
        """The selected answer, or None. The rules are aimo3 unless this agent has others."""
        return run_in_thread(lambda: self._solve(problem_text))

    async def _solve(self, text: str) -> int | None:
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"solve takes the problem as text, not {text!r:.60}")
        dataset = Dataset(
            problems=(Problem("problem", text),), source="solve", revision=None, skipped=0, warnings=()
        )
        results = await _evaluate(Settings(**self._values), dataset, None, progress=False)
        return results.results[0].answer


class Harness:
    """One agent on one benchmark. Settings go by their config names, and win over the agent's."""

    def __init__(
        self, agent: object, benchmark: AIMOBenchmark, *, progress: bool = False, **settings: Any
    ) -> None:
        if not isinstance(benchmark, AIMOBenchmark):
            raise InputError(f"Harness: benchmark must be an AIMOBenchmark, not {type(benchmark).__name__}")
        if agent is None:
            raise InputError("Harness: agent must be an Agent, a function or an object with run(prompt)")
        own = _library_values(settings, "Harness")
        values = benchmark._values | (agent._values if isinstance(agent, Agent) else {}) | own
        self._settings = Settings(**values)
        self._own_agent = None if isinstance(agent, Agent) else agent
        self._dataset, self._progress = benchmark._dataset, progress

    def run(self) -> Results:
        """Works with or without an event loop running in this thread."""
        return run_in_thread(self.arun)

    async def arun(self) -> Results:
        return await _evaluate(self._settings, self._dataset, self._own_agent, progress=self._progress)


def _library_values(settings: dict[str, Any], where: str) -> dict[str, Any]:
    values = checked_values(settings, where)
    for name in values:
        if name in named(Role.COMMAND):
            raise InputError(
                f"{where}: {name} is for the aimo command; here, run_dir names the run to continue"
            )
        if name in named(Role.READING):
            raise InputError(f"{where}: {name} belongs to AIMOBenchmark")
    return values


async def _evaluate(settings: Settings, dataset: Dataset, agent: object, *, progress: bool) -> Results:
    with ExitStack() as stack:
        keep = settings.run_dir is not None
        if not keep:
            settings = replace(
                settings, run_dir=stack.enter_context(tempfile.TemporaryDirectory(prefix="aimo-run-"))
            )
        plan = make_plan(settings, Inputs(read_environment(), dataset, agent))
        for warning in plan.warnings:
            _log.warning(warning)
        engine = Engine([plan], _log.warning, report=keep)
        if progress:
            from runner.evaluation.progress import run_with_progress

            (ended,) = await run_with_progress(engine, sys.stderr)
        else:
            (ended,) = await engine.run()
        return _results(ended)


def _results(ended: Ended) -> Results:
    if halt := ended.halt:
        if not ended.stored:
            raise OSError(str(halt))
        # With replies in hand, raising would throw paid samples away; `complete` is False instead.
        if halt.bad_input and (not ended.run.ledger.totals.replies or ended.run.settings.needs_logprobs):
            raise InputError(str(halt))
        _log.warning("the run is incomplete: %s", halt)
    for error, count in Counter(
        s.note for s in ended.run.ledger.standings if s.state == "failed"
    ).most_common(3):
        _log.warning("%d sample(s) failed: %s", count, error)
    return ended.run.results()

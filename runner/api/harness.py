"""The library: Agent, AIMOBenchmark and Harness."""

import dataclasses
import logging
import os
from collections import Counter
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runner.actions.engine import Ended, raise_if_refused
from runner.actions.progress import driver
from runner.actions.scratch import Scratch
from runner.actions.solver.solution import checked_problem
from runner.actions.work import carry_out, prepare_run
from runner.api.blocking import run_in_thread
from runner.config.files import read_config, read_environment, shipped_configs
from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.config.validate import checked_values
from runner.core.errors import InputError
from runner.core.records import Answer, Problem
from runner.core.results import BENCHMARK, Results, expected_answer
from runner.datasets.load import Dataset, load_dataset
from runner.planning.continuation import holds_paid_work
from runner.planning.draft import Inputs
from runner.planning.plan import make_plan
from runner.runs.folder import has_problems, read_problems
from runner.traffic.budget import Budget

if TYPE_CHECKING:
    from runner.actions.solver.solver import Solver

__all__ = ["AIMOBenchmark", "Agent", "Harness", "InputError"]


_log = logging.getLogger("runner")


class AIMOBenchmark:
    """A problem set: a file, a name such as `aime25`, `hf:OWNER/NAME[:SPLIT]` or `builtin`, read at once."""

    def __init__(self, dataset_path: str | os.PathLike[str] = "builtin", **settings: Any) -> None:
        self._values = checked_values({**settings, "dataset": dataset_path}, "AIMOBenchmark")
        if strays := sorted(self._values.keys() - {"limit", "rules", *named(Role.READING)}):
            raise InputError(f"AIMOBenchmark: {strays[0]} is a setting of Harness or Agent")
        self._dataset = load_dataset(Settings(**self._values), read_environment())

    def name(self) -> str:
        return BENCHMARK

    def tasks(self) -> list[dict[str, Any]]:
        problems = self._dataset.problems[: self._values.get("limit")]
        return [{"id": p.id, "problem": p.text, "answer": expected_answer(p.answers)} for p in problems]


class Agent:
    """A model and how it is asked. Settings go by their config names.

    `max_cost` holds for all that it spends: its calls, and any solver or harness with no cap of its own.
    """

    def __init__(self, model: str | None = None, **settings: Any) -> None:
        self._values = _library_values({**settings, "model": model}, "Agent")
        self._config: Path | None = None
        self._budget = _budget_of(self._values)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **settings: Any) -> "Agent":
        """The agent that a TOML config describes. `settings` win, and the config's dataset is left out."""
        config = Path(os.path.expanduser(path))
        if not config.exists() and config.parent == Path("configs"):  # as before `aimo init` has copied them
            config = shipped if (shipped := shipped_configs() / config.name).exists() else config
        unused = {"limit", *named(Role.READING | Role.COMMAND | Role.OUTPUT)}
        values = {name: value for name, value in read_config(config).items() if name not in unused}
        agent = cls(**values | settings)
        agent._config = config
        return agent

    def _inputs(self) -> Inputs:
        return Inputs(read_environment(*([self._config.parent] if self._config else [])), config=self._config)

    def solver(
        self,
        *,
        time_limit: float | None = None,
        problems: int | None = None,
        max_cost: float | None = None,
        run_dir: str | os.PathLike[str] | None = None,
    ) -> "Solver":
        """For many problems: `time_limit` is shared among `problems`, and `max_cost` holds for them all."""
        from runner.actions.solver.solver import Solver

        if problems is not None and (
            isinstance(problems, bool) or not isinstance(problems, Integral) or problems < 1
        ):
            raise InputError(f"solver: problems must be a whole number from 1, not {problems!r:.60}")
        own = checked_values({"time_limit": time_limit, "max_cost": max_cost, "run_dir": run_dir}, "solver")
        seconds = own.pop("time_limit", None)
        settings = replace(Settings(**self._values | own), limit=None)
        if settings.batch:
            raise InputError("solver: a batch is answered hours later; use Harness for batch")
        return Solver(
            settings, self._inputs(), _log.warning, seconds, problems, _budget_of(own) or self._budget
        )

    def solve(self, problem_text: str) -> Answer | None:
        """The selected answer, or None. The rules are aimo3 unless this agent has others.

        Raises InputError if `max_cost` ran out before any answer.
        """
        text = checked_problem(problem_text)
        with Scratch(Settings(**self._values), _log.warning) as scratch:
            return run_in_thread(lambda: self._solve(text, scratch))

    async def _solve(self, text: str, scratch: Scratch) -> Answer | None:
        inputs = dataclasses.replace(self._inputs(), dataset=Dataset((Problem("problem", text),), "solve"))
        folder = self._values.get("run_dir")
        is_paid = folder and has_problems(Path(folder)) and holds_paid_work(Path(folder))
        if folder and is_paid and read_problems(Path(folder))[0].text != text:
            raise InputError(f"run_dir: {folder} holds another problem; agent.solver() keeps many in one run")
        ended = await _evaluate(scratch, inputs, self._budget, progress=False)
        answer = _results(ended).results[0].answer
        if answer is None:
            _raise_if_capped(ended)
        return answer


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
        self._agent = agent
        self._budget = _budget_of(own) or (agent._budget if isinstance(agent, Agent) else None)
        self._dataset, self._progress = benchmark._dataset, progress

    def run(self) -> Results:
        """The results of the run. It works with or without an event loop running in this thread."""
        with Scratch(self._settings, _log.warning) as scratch:  # out here, where Ctrl-C arrives
            return run_in_thread(partial(self._run, scratch))

    async def arun(self) -> Results:
        """The results of the run, which works on the caller's event loop."""
        with Scratch(self._settings, _log.warning) as scratch:
            return await self._run(scratch)

    async def _run(self, scratch: Scratch) -> Results:
        inputs = (
            self._agent._inputs()
            if isinstance(self._agent, Agent)
            else Inputs(read_environment(), agent=self._agent)
        )
        inputs = dataclasses.replace(inputs, dataset=self._dataset)
        ended = await _evaluate(scratch, inputs, self._budget, progress=self._progress)
        results = _results(ended)
        if not (ended.run.ledger.totals.replies or results.unsettled_cost):
            _raise_if_capped(ended)
        if not results.complete and ended.plan.source.endpoint:
            scratch.keep()
        return results


def _budget_of(values: dict[str, Any]) -> Budget | None:
    return Budget(values["max_cost"]) if "max_cost" in values else None


def _raise_if_capped(ended: Ended) -> None:
    """Raise if the cap left nothing to return, which must not pass for the model's own silence."""
    if ended.halt and ended.halt.reason == "cost_cap":
        raise InputError(f"max_cost holds for all calls together, and {ended.halt}")


def _library_values(settings: dict[str, Any], where: str) -> dict[str, Any]:
    values = checked_values(settings, where)
    for name in values:
        if name in named(Role.COMMAND):
            hint = "; here, run_dir names the run to continue" if name == "resume" else ""
            raise InputError(f"{where}: {name} is for the aimo command{hint}")
        if name in named(Role.READING):
            raise InputError(f"{where}: {name} belongs to AIMOBenchmark")
    return values


async def _evaluate(scratch: Scratch, inputs: Inputs, budget: Budget | None, *, progress: bool) -> Ended:
    work = prepare_run(make_plan(scratch.settings, inputs))
    for warning in work.warnings:
        _log.warning(warning)
    result = await carry_out(
        work, _log.warning, drive=driver(progress), budget=budget, page=not scratch.folder
    )
    if result.unwritten:
        raise OSError(result.unwritten[0])
    return result.ended[0]


def _results(ended: Ended) -> Results:
    if halt := ended.halt:
        if not ended.stored:
            raise OSError(str(halt))
        raise_if_refused(ended.run, halt, has_replies=bool(ended.run.ledger.totals.replies))
        _log.warning("the run is incomplete: %s", halt)
    for error, count in Counter(s.note for s in ended.run.standings if s.state == "failed").most_common(3):
        _log.warning("%d sample(s) failed: %s", count, error)
    return ended.run.results

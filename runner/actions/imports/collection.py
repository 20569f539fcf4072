"""The first pass over the logs. Replies wait in a file, so that only the problems are in memory."""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from runner.actions.imports.formats import read_log
from runner.actions.imports.log import Log
from runner.actions.imports.numbering import Logged, number_samples
from runner.actions.imports.replies import Reply
from runner.actions.imports.samples import SampleReader
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.datasets.load import refusal, wanted_columns
from runner.datasets.rows import check_count, listed
from runner.runs.ledger import MAX_SLOTS


class Collection:
    """Every sample of the logs, or InputError."""

    def __init__(
        self, files: Sequence[Path], settings: Settings, response: str | None, spool: IO[bytes]
    ) -> None:
        self._spool, self._chosen = spool, settings.model
        self._reader = reader = SampleReader(wanted_columns(settings), response)
        self._models: dict[str, None] = {}
        self.logs: list[Log] = []
        logged = self._read(files)
        self.model = self._model()
        if reader.bad and not (settings.skip_bad_rows and logged):
            raise refusal(reader.bad, any_usable=bool(logged))
        self.numbering = number_samples(logged)
        self.warnings = [warning for log in self.logs for warning in log.warnings]
        self.warnings += reader.doubts.warnings(self.numbering.problems)
        kept = {hash(problem.text) for problem in self.numbering.problems}
        self.left_out = len(reader.left_out - kept) + sum(log.absent for log in self.logs)
        if bad := reader.bad:
            self.warnings.append(f"skipped {len(bad):,} row(s); the first is {bad[0].place}: {bad[0].reason}")

    def _read(self, files: Sequence[Path]) -> list[Logged]:
        logged: list[Logged] = []
        shared: dict[Problem, Problem] = {}
        for file in files:
            self.logs.append(log := read_log(file, self._reader.wanted))
            before = len(logged) + len(self._reader.bad)
            for problem, reply in self._reader.read(log):
                pickle.dump(reply, self._spool)
                logged.append(
                    (
                        shared.setdefault(problem, problem),
                        log.number if reply.number is None else reply.number,
                    )
                )
                check_count(len(logged), MAX_SLOTS, "samples", log.name)
                if model := reply.model or log.model:
                    self._models[model] = None
            if len(logged) + len(self._reader.bad) == before:
                raise InputError(f"{log.name} holds no samples")
        return logged

    def _model(self) -> str | None:
        if len(self._models) > 1 and not self._chosen:
            raise InputError(
                f"the logs hold replies of several models ({listed(self._models)}), and a run is of one; "
                "import them apart or, if they are the same model, name it with --model"
            )
        return self._chosen or next(iter(self._models), None)

    @property
    def sampling(self) -> dict[str, Any]:
        """The sampling settings on which the logs agree."""
        first, *others = (log.sampling for log in self.logs)
        return {name: value for name, value in first.items() if all(o.get(name) == value for o in others)}

    def samples(self) -> Iterator[tuple[int, int, Reply]]:
        """Each sample's problem, as a row, its number and its reply."""
        self._spool.seek(0)
        for row, number in self.numbering.places:
            yield row, number, pickle.load(self._spool)

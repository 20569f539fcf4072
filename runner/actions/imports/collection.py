"""The first pass over the logs. Replies wait in a file, so that only the problems are in memory."""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from runner.actions.imports.cut_replies import as_truncated
from runner.actions.imports.formats import read_log
from runner.actions.imports.log import Log
from runner.actions.imports.numbering import Logged, number_samples
from runner.actions.imports.replies import Reply
from runner.actions.imports.sample_reader import SampleReader
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.core.textfiles import printable, shortened
from runner.core.words import counted
from runner.datasets.load import refusal, wanted_columns
from runner.datasets.problems import MAX_ID_CHARS, repeat_warnings
from runner.datasets.rows import check_count, listed
from runner.providers.wire.decoding import count
from runner.runs.ledger import MAX_SLOTS


class Collection:
    """Every sample of the logs. Raises InputError if they cannot make one run."""

    def __init__(
        self, files: Sequence[Path], settings: Settings, response: str | None, spool: IO[bytes]
    ) -> None:
        self._spool, self._chosen = spool, settings.model
        self._reader = reader = SampleReader(wanted_columns(settings), response)
        self._models: dict[str, None] = {}
        self.logs: list[Log] = []
        self._spooled = self._cut = 0
        logged = self._read(files)
        rejected = reader.reject_ungradable(settings.rules)
        logged = {position: sample for position, sample in logged.items() if sample[0] not in rejected}
        self.model = self._model()
        if reader.bad and not (settings.skip_bad_rows and logged):
            raise refusal(reader.bad, any_usable=bool(logged))
        absent = (sample for sample in self._absent() if sample[0] not in rejected)
        self.numbering = number_samples([*logged.values(), *absent])
        self._places = dict(zip(logged, self.numbering.places, strict=False))
        self.warnings = list(dict.fromkeys(warning for log in self.logs for warning in log.warnings))
        self.warnings += repeat_warnings(self.numbering.problems)
        kept = {hash(problem.text) for problem in self.numbering.problems}
        self.left_out = len(reader.left_out - kept)
        if self._cut:
            self.warnings.append(
                f"{counted(self._cut, 'sample')} had no finish reason and stopped in mid-sentence, which is "
                "graded as truncated. A cut just after a sentence or a number does not show"
            )
        if bad := reader.bad:
            self.warnings.append(f"skipped {len(bad):,} row(s); the first is {bad[0].place}: {bad[0].reason}")

    def _read(self, files: Sequence[Path]) -> dict[int, Logged]:
        """The samples that count, by their place in the spool."""
        logged: dict[int, Logged] = {}
        for file in files:
            self.logs.append(log := read_log(file, self._reader.wanted))
            before, repeats = self._spooled + len(self._reader.bad), _Repeats(log)
            for problem, reply in self._reader.read(log):
                truncated = as_truncated(reply, count(log.sampling, "max_tokens"))
                self._cut += truncated is not None
                pickle.dump(truncated or reply, self._spool)
                repeats.look_at(problem, reply, self._spooled)
                logged[self._spooled] = problem, log.number if reply.number is None else reply.number
                self._spooled += 1
                check_count(self._spooled, MAX_SLOTS, "samples", log.name)
                if model := reply.model or log.model:
                    self._models[model] = None
            if self._spooled + len(self._reader.bad) == before:
                raise InputError(f"{log.name} holds no samples")
            for position in (replaced := repeats.replaced()):
                del logged[position]
            if replaced:
                twice = counted(len(replaced), "sample")
                log.warnings.append(f"{log.name} has {twice} twice; the last counts")
        return logged

    def _absent(self) -> Iterator[Logged]:
        """The samples that were planned and not logged. A problem with none has no text or gold either."""
        for log in self.logs:
            for name, number in log.absent:
                text = f"(The log lacks problem {name!r}{log.task and f' of {log.task!r}'}.)"
                stand_in = Problem(printable(shortened(name, MAX_ID_CHARS)), text)
                if problem := self._reader.by_id.get((log.task, name), stand_in):
                    yield problem, number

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
        for position in range(self._spooled):
            reply = pickle.load(self._spool)
            if place := self._places.get(position):
                yield *place, reply


class _Repeats:
    """The samples that one log has again under the same id and number, as after a run was resumed."""

    def __init__(self, log: Log) -> None:
        self._last_wins = log.last_wins
        self._latest: dict[tuple[Problem, int], tuple[int, int | None]] = {}
        self._earlier: list[int] = []
        self._numbers_samples = True

    def look_at(self, problem: Problem, reply: Reply, position: int) -> None:
        if not problem.id or reply.number is None:
            return
        mark = hash((reply.completion.text, reply.completion.reasoning)) if reply.completion else None
        if before := self._latest.get((problem, reply.number)):
            earlier, its_mark = before
            if self._last_wins or its_mark in (None, mark):
                self._earlier.append(earlier)
            elif mark is not None:
                self._numbers_samples = False
        self._latest[problem, reply.number] = position, mark

    def replaced(self) -> list[int]:
        """The positions of those that a later one replaces.

        Empty if one number has two different replies. It then counts something else, such as epochs of
        training, and replies that agree are separate samples too.
        """
        return self._earlier if self._numbers_samples else []

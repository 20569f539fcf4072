"""The first pass over the logs. Replies wait in a file, so that only the problems are in memory."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from msgspec import structs

from runner.actions.imports.formats import read_log
from runner.actions.imports.log import Log
from runner.actions.imports.numbering import Logged, number_samples
from runner.actions.imports.replies import DETAIL_NAMES, RESPONSE_NAMES, Reply, ReplyColumns
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.datasets import columns
from runner.datasets.columns import NamedColumns, columns_called, flatten, roles_among
from runner.datasets.gold import are_values, has_answer, why_no_integers
from runner.datasets.layout import Layout, find_layout
from runner.datasets.load import refusal, wanted_columns
from runner.datasets.problems import Doubts, read_problem
from runner.datasets.rows import BadRow, InputRow, RowError, check_count, is_blank, listed
from runner.datasets.sheet import Sheet
from runner.runs.ledger import MAX_SLOTS

# The columns are chosen from this many rows, so that the rest can be streamed.
_HEAD_ROWS = 200
# Beside a reply, a column called `answer` is often the model's own.
_PLAINLY_GOLD = tuple(
    name
    for name in columns.ANSWER_NAMES
    if name.startswith(("gold", "ground", "gt", "expected", "correct", "reference", "true", "target"))
)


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
        if unusable := reader.ungradable(settings.rules):  # which shows only once all the golds are known
            self._reader = reader = SampleReader(wanted_columns(settings), response, unusable)
            self.logs.clear()
            spool.seek(0)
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


class SampleReader:
    """Reads any number of logs, and keeps count of the rows that it cannot use."""

    def __init__(
        self, wanted: NamedColumns, response: str | None, unusable: Mapping[Problem, str] | None = None
    ) -> None:
        self._unusable = unusable or {}
        others = (*([response] if response else RESPONSE_NAMES), *chain(*DETAIL_NAMES.values()))
        self.wanted, self._response = structs.replace(wanted, others=others), response
        self.bad: list[BadRow] = []
        self.left_out: set[int] = set()  # a hash for each problem, or else line, that a bad row is about
        self.doubts = Doubts()
        self._seen: dict[Problem, None] = {}

    def read(self, log: Log) -> Iterator[tuple[Problem, Reply]]:
        rows = self._filled(log.rows)
        if not (head := list(islice(rows, _HEAD_ROWS))):
            return
        names = dict.fromkeys(name for row in head for name in row.cells)
        reply_columns = ReplyColumns(list(names), self._response, log.name)
        layout = self._layout(
            head, [name for name in names if name not in reply_columns.response.spellings], log
        )
        for row in chain(head, rows):
            if not row.cells.keys() <= names.keys():
                names |= dict.fromkeys(row.cells)
                reply_columns.learn(list(row.cells))
            try:
                problem, replies = read_problem(row.cells, layout), reply_columns.replies(row.cells)
                if problem in self._unusable:
                    raise RowError(self._unusable[problem])
            except RowError as error:
                self.bad.append(BadRow(row.place, str(error)))
                self.left_out.add(hash(str(layout.problem.value(row.cells))))
                continue
            if problem not in self._seen:
                self._seen[problem] = None
                self.doubts.look_at(row.place, problem, layout.answer and layout.answer.value(row.cells))
            yield from ((problem, reply) for reply in replies)

    def ungradable(self, rules: str) -> dict[Problem, str]:
        """The problems read so far whose gold answers these rules cannot take, each with the reason."""
        seen = list(self._seen)
        found = {seen[index]: row.reason for index, row in self.doubts.ambiguous().items()}
        if rules == "value" or (rules == "auto" and are_values([problem.answers for problem in seen])):
            return found
        return found | {problem: reason for problem in seen if (reason := why_no_integers(problem.answers))}

    def _filled(self, rows: Iterable[InputRow | BadRow]) -> Iterator[InputRow]:
        for row in rows:
            if isinstance(row, BadRow):
                self.bad.append(row)
                self.left_out.add(hash(row.place))
            elif not all(map(is_blank, row.cells.values())):
                yield InputRow(row.place, flatten(row.cells))

    def _layout(self, head: list[InputRow], names: list[str], log: Log) -> Layout:
        wanted = self.wanted
        if wanted.answer is None:
            golds = (c for c in columns_called(_PLAINLY_GOLD, names) if not c.nested)
            if gold := next((c for c in golds if any(has_answer(c.value(row.cells)) for row in head)), None):
                wanted = structs.replace(wanted, answer=gold.name)
        # One row for each problem, so that a counter of problems can serve as their id.
        roles = wanted.roles()
        identifying = [name for name in names if roles_among([name], roles) & {"id", "problem", "context"}]
        distinct = {
            repr([row.cells.get(name) for name in identifying]): InputRow(
                row.place, {name: row.cells.get(name) for name in names}
            )
            for row in head
        }
        layout = find_layout(Sheet(distinct.values(), log.name), wanted, log.name)
        log.warnings += layout.warnings
        return layout

"""From a log's rows to samples: each a problem and one reply."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec import structs

from runner.actions.imports.log import Log
from runner.actions.imports.replies import DETAIL_NAMES, RESPONSE_NAMES, Reply, ReplyColumns
from runner.core.records import Problem
from runner.datasets import columns
from runner.datasets.columns import Wanted, columns_called, flatten, roles_among
from runner.datasets.doubts import Doubts
from runner.datasets.gold import has_answer
from runner.datasets.layout import Layout, find_layout
from runner.datasets.problems import read_problem
from runner.datasets.rows import BadRow, Row, RowError, is_blank
from runner.datasets.sheet import Sheet

# The columns are chosen from this many rows, so that the rest can be streamed.
_HEAD_ROWS = 200
# Beside a reply, a column called `answer` is often the model's own.
_PLAINLY_GOLD = tuple(
    name
    for name in columns.ANSWER_NAMES
    if name.startswith(("gold", "ground", "gt", "expected", "correct", "reference", "true", "target"))
)


class SampleReader:
    """Reads any number of logs, and keeps count of the rows that it cannot use."""

    def __init__(self, wanted: Wanted, response: str | None) -> None:
        others = (*([response] if response else RESPONSE_NAMES), *chain(*DETAIL_NAMES.values()))
        self.wanted, self._response = structs.replace(wanted, others=others), response
        self.bad: list[BadRow] = []
        self.left_out: set[int] = set()  # a hash for each problem, or else line, that a bad row is about
        self.doubts = Doubts()
        self._seen: set[Problem] = set()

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
            except RowError as error:
                self.bad.append(BadRow(row.place, str(error)))
                self.left_out.add(hash(str(layout.problem.value(row.cells))))
                continue
            if problem not in self._seen:
                self._seen.add(problem)
                self.doubts.look_at(row.place, problem, layout.answer and layout.answer.value(row.cells))
            yield from ((problem, reply) for reply in replies)

    def _filled(self, rows: Iterable[Row | BadRow]) -> Iterator[Row]:
        for row in rows:
            if isinstance(row, BadRow):
                self.bad.append(row)
                self.left_out.add(hash(row.place))
            elif not all(map(is_blank, row.cells.values())):
                yield Row(row.place, flatten(row.cells))

    def _layout(self, head: list[Row], names: list[str], log: Log) -> Layout:
        wanted = self.wanted
        if wanted.answer is None:
            golds = (c for c in columns_called(_PLAINLY_GOLD, names) if not c.nested)
            if gold := next((c for c in golds if any(has_answer(c.value(row.cells)) for row in head)), None):
                wanted = structs.replace(wanted, answer=gold.name)
        # One row for each problem, so that a counter of problems can serve as their id.
        roles = wanted.roles()
        telling = [name for name in names if roles_among([name], roles) & {"id", "problem", "context"}]
        distinct = {
            repr([row.cells.get(name) for name in telling]): Row(
                row.place, {name: row.cells.get(name) for name in names}
            )
            for row in head
        }
        layout = find_layout(Sheet(distinct.values(), log.name), wanted, log.name)
        log.warnings += layout.warnings
        return layout

"""From the rows of logs to problems and replies."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec import structs

from runner.actions.imports.lighteval_logs import LIGHTEVAL_COLUMNS
from runner.actions.imports.log import Log
from runner.actions.imports.replies import DETAIL_NAMES, RESPONSE_NAMES, Reply, ReplyColumns
from runner.actions.imports.textless import BLANK, StandInTexts, check_is_textless
from runner.core.records import Problem
from runner.core.textfiles import Place
from runner.datasets import columns
from runner.datasets.columns import NamedColumns, columns_called, flatten, roles_among
from runner.datasets.gold import are_values, has_answer, why_no_integers
from runner.datasets.layout import Layout, find_layout
from runner.datasets.problems import Doubts, read_problem
from runner.datasets.rows import BadRow, InputRow, RowError, is_blank
from runner.datasets.sheet import Sheet

# The columns are chosen from this many rows, so that the rest can be streamed.
_HEAD_ROWS = 200
# Beside a reply, a column called `answer` is often the model's own.
_PLAIN_STARTS = ("gold", "ground", "gt", "expected", "correct", "reference", "true", "target")
_PLAINLY_GOLD = (
    *(name for name in columns.ANSWER_NAMES if name.startswith(_PLAIN_STARTS)),
    *("actualanswer", "gts", "golds", "groundtruths", "targets"),
)
_PLAIN_MARKS = str.maketrans("‘’“”–—−", "''\"\"---", "\u00ad\u200b\u2060\ufeff")


class SampleReader:
    """Reads any number of logs, and keeps count of the rows that it cannot use."""

    def __init__(self, wanted: NamedColumns, response: str | None) -> None:
        replies = [response] if response else RESPONSE_NAMES
        others = (*replies, *chain(*DETAIL_NAMES.values()), *_PLAINLY_GOLD, *LIGHTEVAL_COLUMNS)
        self.wanted, self._response = structs.replace(wanted, others=others), response
        self.bad: list[BadRow] = []
        self.left_out: set[int] = set()  # a hash for each problem, or else line, that a bad row is about
        self.doubts = Doubts()
        self.by_id: dict[tuple[str, str], Problem | None] = {}  # under task and id; None for a bad row
        self._rows: dict[Problem, list[Place]] = {}
        self._kept: dict[Problem, Problem] = {}
        self._texts: dict[int, str] = {}

    def read(self, log: Log) -> Iterator[tuple[Problem, Reply]]:
        rows = self._filled(log.rows)
        if not (head := list(islice(rows, _HEAD_ROWS))):
            return
        names = dict.fromkeys(name for row in head for name in row.cells)
        reply_columns = ReplyColumns(list(names), self._response, log.name)
        free = [name for name in names if name not in reply_columns.response.spellings]
        wanted, stand_ins = self._with_gold(head, free), None
        if not wanted.problem and not columns_called(columns.PROBLEM_NAMES, free):
            stand_ins = StandInTexts([reply_columns.number(row.cells) for row in head])
        layout = _layout(head, free, wanted, log, BLANK if stand_ins else {})
        if stand_ins:
            check_is_textless(head, [name for name in free if name not in reply_columns.details], layout, log)
        for row in chain(head, rows):
            if not row.cells.keys() <= names.keys():
                names |= dict.fromkeys(row.cells)
                reply_columns.learn(list(row.cells))
            cells, name = row.cells | BLANK if stand_ins else row.cells, (log.task, str(row.cells.get("id")))
            try:
                problem, replies = read_problem(cells, layout), reply_columns.replies(cells)
            except RowError as error:
                self.bad.append(BadRow(row.place, str(error)))
                self.left_out.add(hash(row.place if stand_ins else str(layout.problem.value(cells))))
                self.by_id.setdefault(name, None)
                continue
            problem = stand_ins.named(problem, replies[0]) if stand_ins else problem
            self.by_id[name] = problem = self._as_first_met(problem)
            if problem not in self._rows:
                self.doubts.look_at(row.place, problem, layout.answer and layout.answer.value(cells))
            self._rows.setdefault(problem, []).append(row.place)
            yield from ((problem, reply) for reply in replies)

    def reject_ungradable(self, rules: str) -> set[Problem]:
        """The problems whose golds these rules cannot take, now that all are known. Their rows become bad."""
        seen = list(self._rows)
        reasons = {seen[index]: row.reason for index, row in self.doubts.ambiguous().items()}
        if not (rules == "value" or (rules == "auto" and are_values([problem.answers for problem in seen]))):
            reasons |= {problem: reason for problem in seen if (reason := why_no_integers(problem.answers))}
        for problem, reason in reasons.items():
            self.bad += (BadRow(place, reason) for place in self._rows[problem])
            self.left_out.add(hash(problem.text))
        return set(reasons)

    def _as_first_met(self, problem: Problem) -> Problem:
        """The one copy of a problem that is kept, whatever has become of its spaces, accents and dashes."""
        if problem not in self._kept:
            plain = " ".join(unicodedata.normalize("NFC", problem.text).translate(_PLAIN_MARKS).split())
            self._kept[problem] = structs.replace(
                problem, text=self._texts.setdefault(hash(plain), problem.text)
            )
        return self._kept[problem]

    def _filled(self, rows: Iterable[InputRow | BadRow]) -> Iterator[InputRow]:
        for row in rows:
            if isinstance(row, BadRow):
                self.bad.append(row)
                self.left_out.add(hash(row.place))
            elif not all(map(is_blank, row.cells.values())):
                yield InputRow(row.place, flatten(row.cells))

    def _with_gold(self, head: list[InputRow], names: list[str]) -> NamedColumns:
        golds = (c for c in columns_called(_PLAINLY_GOLD, names) if not c.nested)
        gold = next((c.name for c in golds if any(has_answer(c.value(row.cells)) for row in head)), None)
        return structs.replace(self.wanted, answer=self.wanted.answer or gold)


def _layout(
    head: list[InputRow], names: list[str], wanted: NamedColumns, log: Log, added: dict[str, str]
) -> Layout:
    # One row for each problem, so that a counter of problems can serve as their id.
    roles, telling = wanted.roles(), {"id", "problem", "context", *(["answer"] if added else [])}
    identifying = [name for name in names if roles_among([name], roles) & telling]
    distinct = {
        repr([row.cells.get(name) for name in identifying]): InputRow(
            row.place, {name: row.cells.get(name) for name in names} | added
        )
        for row in head
    }
    layout = find_layout(Sheet(distinct.values(), log.name), wanted, log.name)
    log.warnings += layout.warnings
    return layout

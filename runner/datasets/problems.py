"""Rows to problems, with a reason for each row that cannot be used and warnings about the rest."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from runner.core.latex_escapes import with_latex_restored
from runner.core.lenient_json import SURROGATE
from runner.core.records import Problem
from runner.core.textfiles import Place
from runner.datasets.columns import InputColumn
from runner.datasets.gold import EXACT_IN_A_FLOAT, has_answer, read_answers, why_no_integers
from runner.datasets.layout import Layout, gold_cell
from runner.datasets.leaks import without_solution
from runner.datasets.rows import BadRow, Conflict, InputRow, RowError, is_blank, shown

MAX_ID_CHARS = 1000
MAX_PROBLEM_CHARS = 10_000_000

_SPREADSHEET_ERRORS = frozenset({"#NAME?", "#REF!", "#VALUE!", "#N/A", "#ERROR!", "#DIV/0!"})

_TEXT_PARTS = (None, "text", "input_text")
_RESTORED = "LaTeX that JSON had taken for an escape was restored"
_CUT = "a worked solution after the question was left out"
# No member of a list starts with a zero, so 1,000 is always one number.
_LIST_OR_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2}(?:,[1-9]\d\d)+(?![\d,])")
_OUTLYING = 100  # times the size that nearly all other answers stay within


def to_problems(
    rows: Iterable[InputRow | BadRow], layout: Layout
) -> tuple[list[Problem], list[BadRow], list[BadRow], list[str]]:
    """The problems in file order, the rows left out, those that integer rules leave out too, and warnings."""
    problems: list[Problem] = []
    bad: list[BadRow] = []
    non_integers: list[BadRow] = []
    doubts = Doubts()
    first_used: dict[str, int] = {}
    mended: dict[int, str] = {}
    repairs: dict[str, list[Place]] = {_RESTORED: [], _CUT: []}
    for row in rows:
        if isinstance(row, BadRow):
            bad.append(row)
            continue
        try:
            problem = read_problem(row.cells, layout)
            if problem.id in first_used:
                earlier = f"{row.place.unit} {first_used[problem.id]}"
                raise RowError(f"duplicate id {shown(problem.id)}, first used at {earlier}")
            restored = with_latex_restored(problem.text)
            text = without_solution(restored, problem.answers)
        except RowError as error:
            bad.append(BadRow(row.place, str(error)))
            continue
        if problem.id:
            first_used[problem.id] = row.place.number
        for repair, is_made in ((_RESTORED, restored != problem.text), (_CUT, text != restored)):
            if is_made:
                repairs[repair].append(row.place)
                mended[len(problems)] = text
        problems.append(problem)
        if reason := why_no_integers(problem.answers):
            non_integers.append(BadRow(row.place, reason))
        doubts.look_at(row.place, problem, layout.answer and layout.answer.value(row.cells))
    first_used.clear()
    problems = with_content_ids(problems)  # from the text as written, so that no repair changes one
    for index, text in mended.items():
        problems[index] = replace(problems[index], text=text)
    if ambiguous := doubts.ambiguous():
        problems = [problem for index, problem in enumerate(problems) if index not in ambiguous]
        bad += ambiguous.values()
    notes = [f"{at[0]}: {repair}{_and_others(len(at))}" for repair, at in repairs.items() if at]
    return problems, bad, non_integers, [*notes, *repeat_warnings(problems)]


def read_problem(cells: dict[str, Any], layout: Layout) -> Problem:
    """The row's problem. Its id is empty if the row gives none."""
    text = _text(_cell(layout.problem, cells))
    if is_blank(text):
        raise RowError(f"there is no problem text under {shown(layout.problem.name)}")
    if layout.context and (context := _text(_cell(layout.context, cells)).strip()) not in text:
        text = f"{context}\n{text}"
    if len(text) > MAX_PROBLEM_CHARS:
        raise RowError(f"the problem is longer than {MAX_PROBLEM_CHARS:,} characters, which is the limit")
    identifier = _id(_cell(layout.id, cells)) if layout.id else ""
    if not (text.isascii() and identifier.isascii()) and SURROGATE.search(text + identifier):
        raise RowError(r"the text holds half of a Unicode surrogate pair (\ud800 to \udfff)")
    if layout.answer is None:
        return Problem(identifier, text)
    answer = gold_cell(_cell(layout.answer, cells))
    if not has_answer(answer):
        raise RowError(f"there is no answer under {shown(layout.answer.name)}, though other rows have one")
    is_list = cells.get("is_multiple_answer") is True  # OlympiadBench: "1,100" is then two numbers
    return Problem(identifier, text, read_answers(answer, is_list=is_list))


def _cell(column: InputColumn, cells: dict[str, Any]) -> Any:
    value = column.value(cells)
    if isinstance(value, Conflict):
        raise RowError(f"{shown(column.name)} occurs twice with different values; rename or remove one")
    return value


def _text(value: object) -> str:
    if type(value) is str and value not in _SPREADSHEET_ERRORS:
        return value
    if is_blank(value):
        return ""
    if isinstance(value, list):
        return _from_messages(value)
    raise RowError(f"the problem {shown(value)} is not text")


def _from_messages(messages: list[Any]) -> str:
    """The last thing that the user asks in a chat; earlier turns are instructions or examples."""
    if len(messages) == 1 and isinstance(messages[0], str):
        return messages[0]
    turns = [
        {name.lower(): value for name, value in turn.items()} for turn in messages if isinstance(turn, dict)
    ]
    asked = [turn for turn in turns if str(turn.get("role", turn.get("from"))).lower() in ("user", "human")]
    is_bare = all("role" not in turn and "from" not in turn for turn in turns)
    content = _content(asked[-1]) if asked else messages if turns and is_bare else None
    if isinstance(content, list | dict):
        parts = [_part(part) for part in (content if isinstance(content, list) else [content])]
        content = "\n".join(parts) if all(isinstance(part, str) for part in parts) else None
    if not isinstance(content, str):
        raise RowError("the problem is a list, but not a chat with a user message of plain text")
    return content


def _part(part: object) -> Any:
    """The text of one part of a message, or None for an image or the like."""
    if not isinstance(part, dict):
        return part
    return _content(part) if part.get("type") in _TEXT_PARTS else None


def _content(holder: dict[str, Any]) -> Any:
    # Parquet gives every part each key that any has, with nulls.
    held = (holder.get(name) for name in ("text", "content", "value", "parts"))
    return next((value for value in held if value is not None), None)


def _id(value: object) -> str:
    if type(value) is str and len(value) <= MAX_ID_CHARS:
        return value.strip()
    if is_blank(value):
        return ""
    if isinstance(value, bool | list | bytes):
        raise RowError(f"the id {shown(value)} is neither text nor a number")
    # One gap in a column of numbers makes pandas write 60 as 60.0.
    if isinstance(value, float | Decimal) and -EXACT_IN_A_FLOAT < value < EXACT_IN_A_FLOAT:
        value = int(value) if value == int(value) else value
    if len(str(value)) > MAX_ID_CHARS:
        raise RowError(f"the id is longer than {MAX_ID_CHARS:,} characters, which is the limit")
    return str(value).strip()


def with_content_ids(problems: list[Problem]) -> list[Problem]:
    """The problems, with missing ids made from their text, so that no new answer or order changes one."""
    unnamed = [index for index, problem in enumerate(problems) if not problem.id]
    if not unnamed:
        return problems
    taken = {problem.id for problem in problems}
    copies: dict[str, int] = {}
    # Copies of one text are numbered by their answers; those that agree there too are interchangeable.
    for index in sorted(unnamed, key=lambda index: [(type(a) is str, a) for a in problems[index].answers]):
        stem = "p" + hashlib.sha256(problems[index].text.encode()).hexdigest()[:12]
        identifier = ""
        while identifier in taken:
            copies[stem] = copies.get(stem, 0) + 1
            identifier = stem if copies[stem] == 1 else f"{stem}-{copies[stem]}"
        problems[index] = replace(problems[index], id=identifier)
    return problems


class Doubts:
    """The answers such as "96,112" that only the sizes of the others show to be a number or a list."""

    def __init__(self) -> None:
        self._grouped: dict[int, tuple[Place, int]] = {}
        self._other_sizes: list[int] = []
        self._seen = 0

    def look_at(self, place: Place, problem: Problem, written_answer: object) -> None:
        if problem.answers and isinstance(problem.answers[0], int):
            size = abs(problem.answers[0])
            if size > 999 and f"{size:,}" in _LIST_OR_THOUSANDS.findall(str(written_answer)):
                self._grouped[self._seen] = place, size
            else:
                self._other_sizes.append(size)
        self._seen += 1

    def ambiguous(self) -> dict[int, BadRow]:
        """The answers that are as likely a list as one number, by the order in which they were looked at."""
        sizes = sorted(self._other_sizes) if self._grouped else []
        usual = max(sizes[(len(sizes) - 1) * 19 // 20], 999) if sizes else 9999
        doubt = "is ambiguous; write one number without commas, or a list with a space after each comma"
        return {
            index: BadRow(place, f"the answer '{size:,}' {doubt}")
            for index, (place, size) in self._grouped.items()
            if size > _OUTLYING * usual
        }


def repeat_warnings(problems: Sequence[Problem]) -> list[str]:
    """A warning if some of the problems are copies of others."""
    distinct = len({hash(" ".join(problem.text.split())) for problem in problems})
    if distinct == len(problems):
        return []
    return [
        f"the dataset's {len(problems):,} rows hold only {distinct:,} different problem(s); "
        "to take a problem several times, keep one copy and use --samples"
    ]


def _and_others(count: int) -> str:
    return f" (and in {count - 1:,} more problems)" if count > 1 else ""

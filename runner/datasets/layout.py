"""Chooses a file's id, problem and answer columns from their names and what they hold."""

from itertools import islice
from typing import Any

from msgspec import Struct

from runner.core.errors import InputError
from runner.datasets import columns
from runner.datasets.columns import InputColumn, NamedColumns, column_named, columns_called
from runner.datasets.gold import has_answer, read_answers
from runner.datasets.rows import RowError, is_blank, listed, shown
from runner.datasets.sheet import Sheet

# Rivals for the answer are judged on this many rows.
_TRIAL_ROWS = 2000


class Layout(Struct, frozen=True):
    id: InputColumn | None
    problem: InputColumn
    answer: InputColumn | None
    context: InputColumn | None
    warnings: tuple[str, ...]


def find_layout(records: Sheet, wanted: NamedColumns, name: str) -> Layout:
    names = records.names

    def named(role: str) -> InputColumn | None:
        if (option := getattr(wanted, role)) is None:
            return None
        if column := column_named(option, names):
            return column
        flag = "--problem-column" if role == "context" else f"--{role}-column"
        raise InputError(f"{name} has no column {shown(option)} ({flag}); it has {listed(names)}")

    problem = named("problem") or _find_problem(records, names)
    if problem is None:
        raise no_problem_column(name, names)
    free = [column for column in names if column not in problem.spellings]
    identifier = named("id") or _find_id(records, free)
    answer = named("answer") or _find_answer(records, free)
    doubt = None
    if answer is None:
        doubt = _doubt_about_no_answers(free)
    elif not any(has_answer(answer.value(cells)) for cells in records):
        answer = None
    elif wanted.answer is None:
        doubt = _doubt_about_rival(records, answer, free)
    context, unasked = (named("context"), None) if wanted.problem else _find_context(records, problem, free)
    doubts = tuple(f"{name}: {text}" for text in (doubt, unasked) if text)
    return Layout(identifier, problem, answer, context, doubts)


def no_problem_column(name: str, names: list[Any]) -> InputError:
    return InputError(
        f"{name} has no problem column among {listed(names) or 'its rows'}; "
        "head one 'problem' or 'question', or name it with --problem-column"
    )


def _find_problem(records: Sheet, names: list[str]) -> InputColumn | None:
    candidates = columns_called(columns.PROBLEM_NAMES, names)
    # A column called "Problem" may only number the problems, beside a "Question".
    worded = (column for column in candidates if any(_is_worded(column.value(cells)) for cells in records))
    return next(worded, candidates[0] if candidates else None)


def _find_context(
    records: Sheet, problem: InputColumn, names: list[str]
) -> tuple[InputColumn | None, str | None]:
    """The column to ask before the problem, and a warning. One that the problem repeats is not needed."""
    candidates = [column for column in columns_called(columns.CONTEXT_NAMES, names) if not column.nested]
    if columns.usual_name(problem.name) == "input":
        candidates += columns_called(("instruction",), names)
    for column in candidates:
        pairs = ((column.value(cells), problem.value(cells)) for cells in islice(records, _TRIAL_ROWS))
        if any(
            isinstance(part, str) and isinstance(text, str) and _is_worded(part) and part.strip() not in text
            for part, text in pairs
        ):
            both = f"{column.name} + {problem.name}"
            if columns.usual_name(column.name) == "body" and columns.usual_name(problem.name) == "question":
                return column, f"{shown(column.name)} is asked too, before each {shown(problem.name)}"
            return None, (
                f"only {shown(problem.name)} is asked; if {shown(column.name)} is part of the problem, "
                f"give --problem-column {shown(both)}"
            )
    return None, None


def _is_worded(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and " " in value.strip())


def _find_id(records: Sheet, names: list[str]) -> InputColumn | None:
    proper = columns_called(columns.ID_NAMES, names)
    for column in proper + columns_called(columns.COUNTER_NAMES, names):
        values = (str(value) for cells in records if not is_blank(value := column.value(cells)))
        if any(values) if column in proper and not column.nested else len(set(values)) == len(records):
            return column
    return None


def _find_answer(records: Sheet, names: list[str]) -> InputColumn | None:
    filled = [
        column
        for column in columns_called(columns.ANSWER_NAMES, names)
        if any(has_answer(column.value(cells)) for cells in records)
    ]
    if filled:
        return _most_readable(filled, list(islice(records, _TRIAL_ROWS)))
    for column in columns_called(columns.LOOSE_ANSWER_NAMES, names):
        if any(_answers(column, cells) for cells in records):
            return column
    return None


def _most_readable(candidates: list[InputColumn], records: list[dict[str, Any]]) -> InputColumn:
    """The first, unless another gives the same answers and more."""
    best, *rivals = candidates
    for rival in rivals:
        pairs = [(_answers(best, cells), _answers(rival, cells)) for cells in records]
        if all(ours == theirs for ours, theirs in pairs if ours) and any(a != b for a, b in pairs):
            best = rival
    return best


def _answers(column: InputColumn, cells: dict[str, Any]) -> set[int]:
    try:
        return set(read_answers(column.value(cells)))
    except RowError:
        return set()


def _doubt_about_no_answers(names: list[str]) -> str | None:
    known = columns.ID_NAMES + columns.COUNTER_NAMES + columns.ANSWER_NAMES
    others = [name for name in names if columns.usual_name(name) not in known]
    if not others:
        return None
    return f"no answers were found, so nothing is graded; --answer-column can name one of {listed(others)}"


def _doubt_about_rival(records: Sheet, chosen: InputColumn, names: list[str]) -> str | None:
    if columns.usual_name(chosen.name) in columns.LOOSE_ANSWER_NAMES:
        return f"the answers were taken from {shown(chosen.name)}; --answer-column names another column"
    ahead = True  # a column that would have been preferred counts even where it cannot be read
    for rival in columns_called(columns.ANSWER_NAMES, names):
        ahead = ahead and rival != chosen
        if rival != chosen and any(
            ((other := _answers(rival, cells)) or (ahead and has_answer(rival.value(cells))))
            and other != _answers(chosen, cells)
            for cells in records
        ):
            return (
                f"the answers were taken from {shown(chosen.name)}, but {shown(rival.name)} holds "
                "different ones; choose with --answer-column"
            )
    return None

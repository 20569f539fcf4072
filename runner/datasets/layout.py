"""Chooses a file's id, problem and answer columns from their names and what they hold."""

import re
from itertools import islice
from typing import Any

from msgspec import Struct

from runner.core.errors import InputError
from runner.core.latex_escapes import with_latex_restored
from runner.datasets import columns
from runner.datasets.columns import InputColumn, NamedColumns, column_named, columns_called
from runner.datasets.gold import has_answer, read_answers
from runner.datasets.rows import RowError, is_blank, listed, shown
from runner.datasets.sheet import Sheet
from runner.scoring.values import Key, answer_key

# Rivals for the answer are judged on this many rows.
_TRIAL_ROWS = 2000
_MOST_OTHERS = 50
_PROSE_SPACES = 6
NO_ANSWERS = "none"  # as the answer column, where the file has none of that name


class Layout(Struct, frozen=True):
    id: InputColumn | None
    problem: InputColumn
    answer: InputColumn | None
    context: InputColumn | None
    warnings: tuple[str, ...]


def find_layout(sheet: Sheet, wanted: NamedColumns, name: str) -> Layout:
    names = sheet.names

    def named(role: str) -> InputColumn | None:
        if (option := getattr(wanted, role)) is None:
            return None
        if column := column_named(option, names):
            return column
        flag = "--problem-column" if role == "context" else f"--{role}-column"
        raise InputError(f"{name} has no column {shown(option)} ({flag}); it has {listed(names)}")

    problem = named("problem") or _find_problem(sheet, names)
    if problem is None:
        raise no_problem_column(name, names)
    free = [column for column in names if column not in problem.spellings]
    identifier = named("id") or _find_id(sheet, free)
    answer = None
    if wanted.answer != NO_ANSWERS or NO_ANSWERS in names:
        answer = named("answer") or _find_answer(sheet, free)
    notes = []
    if answer is None and wanted.answer is None:
        notes += _about_no_answers(sheet, free, wanted, name)
    elif answer is None or not any(has_answer(answer.value(cells)) for cells in sheet):
        answer = None
    elif wanted.answer is None:
        _refuse_rivals(sheet, answer, free, name)
        if columns.usual_name(answer.name) in columns.LOOSE_ANSWER_NAMES:
            notes.append(f"the answers were taken from {shown(answer.name)}")
    context = named("context") if wanted.problem else _find_context(sheet, problem, free, name)
    if context and not wanted.problem:
        notes.append(f"{shown(context.name)} is asked too, before each {shown(problem.name)}")
    return Layout(identifier, problem, answer, context, tuple(f"{name}: {note}" for note in notes))


def gold_cell(value: Any) -> Any:
    """An answer's cell, with any LaTeX in it as it was meant."""
    if isinstance(value, list):
        return list(map(gold_cell, value))
    return with_latex_restored(value) if isinstance(value, str) else value


def no_problem_column(name: str, names: list[Any]) -> InputError:
    return InputError(
        f"{name} has no problem column among {listed(names) or 'its rows'}; "
        "head one 'problem' or 'question', or name it with --problem-column"
    )


def _find_problem(sheet: Sheet, names: list[str]) -> InputColumn | None:
    candidates = columns_called(columns.PROBLEM_NAMES, names)
    # A column called "Problem" may only number the problems, beside a "Question".
    worded = (column for column in candidates if any(_is_worded(column.value(cells)) for cells in sheet))
    return next(worded, candidates[0] if candidates else None)


def _find_context(sheet: Sheet, problem: InputColumn, names: list[str], name: str) -> InputColumn | None:
    """The column to ask before the problem, or InputError. One that the problem repeats is not needed."""
    candidates = [column for column in columns_called(columns.CONTEXT_NAMES, names) if not column.nested]
    if columns.usual_name(problem.name) == "input":
        candidates += columns_called(("instruction",), names)

    def adds(part: object, text: object) -> bool:
        return (
            isinstance(part, str) and isinstance(text, str) and _is_worded(part) and part.strip() not in text
        )

    needed = [c for c in candidates if any(adds(c.value(cells), problem.value(cells)) for cells in sheet)]
    # A `background` is as often a remark for the reader.
    if len(needed) > 1 or (needed and columns.usual_name(needed[0].name) == "background"):
        both = f"{needed[0].name} + {problem.name}"
        raise InputError(
            f"{name}: {listed(column.name for column in needed)} may be part of the problem; give "
            f"--problem-column {shown(both)} to ask both, or --problem-column {shown(problem.name)}"
        )
    return needed[0] if needed else None


def _is_worded(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and " " in value.strip())


def _find_id(sheet: Sheet, names: list[str]) -> InputColumn | None:
    proper = columns_called(columns.ID_NAMES, names)
    for column in proper + columns_called(columns.COUNTER_NAMES, names):
        values = (str(value) for cells in sheet if not is_blank(value := column.value(cells)))
        if any(values) if column in proper and not column.nested else len(set(values)) == len(sheet):
            return column
    return None


def _find_answer(sheet: Sheet, names: list[str]) -> InputColumn | None:
    filled = [
        column
        for column in columns_called(columns.ANSWER_NAMES, names)
        if any(has_answer(column.value(cells)) for cells in sheet)
    ]
    if filled:
        return _most_readable(filled, list(islice(sheet, _TRIAL_ROWS)))
    for column in columns_called(columns.LOOSE_ANSWER_NAMES, names):
        if any(_answers(column, cells) for cells in sheet):
            return column
    return None


def _most_readable(candidates: list[InputColumn], rows: list[dict[str, Any]]) -> InputColumn:
    """The first, unless another gives the same answers and more."""
    best, *rivals = candidates
    for rival in rivals:
        pairs = [(_answers(best, cells), _answers(rival, cells)) for cells in rows]
        if all(ours == theirs for ours, theirs in pairs if ours) and any(a != b for a, b in pairs):
            best = rival
    return best


def _answers(column: InputColumn, cells: dict[str, Any]) -> set[Key]:
    """The keys of the cell's answers. A word says nothing of whether its column holds answers."""
    try:
        answers = read_answers(gold_cell(column.value(cells)))
    except RowError:
        return set()
    return {answer_key(a) for a in answers if isinstance(a, int) or re.search(r"\d|\\", a)}


def _about_no_answers(sheet: Sheet, names: list[str], wanted: NamedColumns, name: str) -> list[str]:
    """A note on the columns that were passed over, or InputError if one holds what may be the answers."""
    known = columns.ID_NAMES + columns.COUNTER_NAMES + columns.ANSWER_NAMES + columns.NUMBERING_NAMES
    others = [other for other in names if columns.usual_name(other) not in known]
    trial = list(islice(sheet, columns.GLANCED_ROWS))
    # A log has many columns of numbers, and costs nothing to import again.
    for other in [] if wanted.others else others[:_MOST_OTHERS]:
        numbers = [cells for cells in trial if any(map(str.isdigit, str(cells.get(other))[:20]))]
        readable = sum(bool(_answers(InputColumn((other,)), cells)) for cells in numbers)
        if other != wanted.id and 2 * readable >= len(trial):
            raise InputError(
                f"{name} has no usual answer column, but {shown(other)} may be one; give "
                f"--answer-column {shown(other)}, or --answer-column {NO_ANSWERS} to run ungraded"
            )
    note = f"no answers were found, so nothing is graded; --answer-column can name one of {listed(others)}"
    return [note] if others else []


def _refuse_rivals(sheet: Sheet, chosen: InputColumn, names: list[str], name: str) -> None:
    """Raises InputError if another column has as good a claim and other answers, or this one holds marks."""
    is_loose = columns.usual_name(chosen.name) in columns.LOOSE_ANSWER_NAMES
    if is_loose and len(sheet) > 2 and all(_answers(chosen, cells) <= {0, 1} for cells in sheet):
        raise InputError(
            f"{name}: {shown(chosen.name)} holds only 0 and 1, which may be marks and not answers; give "
            f"--answer-column {shown(chosen.name)} or another column, or {NO_ANSWERS} to run ungraded"
        )
    ahead = not is_loose  # a column that would have been preferred counts even where it cannot be read
    for rival in columns_called(columns.LOOSE_ANSWER_NAMES if is_loose else columns.ANSWER_NAMES, names):
        ahead = ahead and rival != chosen
        for cells in sheet if rival != chosen else ():
            ours, theirs = chosen.value(cells), rival.value(cells)
            if ours == theirs or not has_answer(ours):
                continue
            other = _answers(rival, cells)
            is_prose = str(theirs).count(" ") >= _PROSE_SPACES
            has_a_claim = other or (ahead and has_answer(theirs) and not is_prose)
            if has_a_claim and other != _answers(chosen, cells):
                raise InputError(
                    f"{name}: {shown(chosen.name)} and {shown(rival.name)} hold different answers, such as "
                    f"{shown(ours)} and {shown(theirs)}; choose with --answer-column"
                )

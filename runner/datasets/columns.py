"""Which columns hold the id, the problem and the answer."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from runner.datasets.rows import cells_from

# Each list is in order of preference, and spelt as `key` spells it.
ID_NAMES = ("id", "problemid", "taskid", "questionid", "uniqueid", "uid", "uuid", "qid")
# These often restart or repeat, so they serve only where they tell the rows apart.
COUNTER_NAMES = ("problemidx", "idx", "index", "rowid")
PROBLEM_NAMES = (
    *("problem", "question", "problemtext", "questiontext", "problemstatement", "statement"),
    *("prompt", "input", "query", "problems", "questions", "instruction", "messages", "text", "task"),
)
ANSWER_NAMES = (
    *("answer", "finalanswer", "expectedanswer", "correctanswer", "goldanswer", "referenceanswer"),
    *("groundtruth", "groundtruthanswer", "gtanswer", "answers", "gold", "target", "expected", "gt", "ans"),
    *("shortanswer", "numericanswer", "numericalanswer", "answernumber", "answervalue", "trueanswer"),
)
# These may hold something else, so they serve only where an integer can be read from them.
LOOSE_ANSWER_NAMES = ("solution", "label", "output", "result", "reference")
# These hold numbers that are never answers.
NUMBERING_NAMES = (
    *("year", "level", "difficulty", "points", "marks", "grade", "round", "day", "part", "seed"),
    *("number", "no", "#", "problemnumber", "questionnumber", "problem", "question"),
    *("unnamed0", "indexlevel0"),  # pandas' index
)
# These hold what a question refers to.
CONTEXT_NAMES = ("body", "context", "passage", "story", "premise", "background")

# A column of another name is judged on this many rows.
GLANCED_ROWS = 50

_REMARK = re.compile(r"(?<=\w)\s*[(\[][^()\[\]]*[)\]]\s*$")
_FILLER = re.compile(r"[^\w.#]|_")
_LONGEST_NAME = 200
# Each candidate costs a pass over the rows.
_MOST_CANDIDATES = 16


class NamedColumns(Struct, frozen=True):
    """The columns that the user named; None leaves one to be found."""

    id: str | None = None
    problem: str | None = None
    answer: str | None = None
    context: str | None = None  # goes before the problem
    others: tuple[str, ...] = ()  # must be read too, though they are no part of a problem

    def roles(self) -> dict[str, str]:
        """The role of each key that could be used, whether it is a column or the parent of one."""
        usual = {
            "other": tuple(key(name).partition(".")[0] for name in self.others),
            "context": CONTEXT_NAMES,
            "id": ID_NAMES + COUNTER_NAMES,
            "answer": ANSWER_NAMES + LOOSE_ANSWER_NAMES,
            "problem": PROBLEM_NAMES,
        }
        roles = {name: role for role, names in usual.items() for name in names}
        for role in usual:
            if named := getattr(self, role, None):
                roles[key(named)] = roles[key(named).partition(".")[0]] = role
        return roles


def key(name: str) -> str:
    """A column's name without case, spacing or punctuation: "Final Answer" is "finalanswer"."""
    plain = unicodedata.normalize("NFKC", name[:_LONGEST_NAME]).casefold()
    return _FILLER.sub("", plain).strip(".").lstrip("#") or plain.strip()


def usual_name(column: str) -> str:
    """The part of a name that says what it holds: "Meta.Answer (0-999)" gives "answer"."""
    return key(_REMARK.sub("", column[:_LONGEST_NAME])).rpartition(".")[2]


def roles_among(names: Iterable[object], roles: dict[str, str]) -> set[str]:
    """Which of id, problem and answer these names could supply."""
    found = {roles.get(key(name)) or roles.get(usual_name(name)) for name in names if isinstance(name, str)}
    return {role for role in found if role}


def flatten(cells: dict[str, Any]) -> dict[str, Any]:
    """Nested values under dotted names."""
    if dict in map(type, cells.values()):
        return cells_from(_leaves(cells, ""))
    return cells


def _leaves(cells: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in cells.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}."[:_LONGEST_NAME])
        else:
            yield f"{prefix}{name}", value


class InputColumn(Struct, frozen=True):
    """One column, under every spelling that the rows use for it."""

    spellings: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.spellings[0]

    @property
    def nested(self) -> bool:
        return "." in key(self.name)

    def value(self, cells: dict[str, Any]) -> Any:
        if len(self.spellings) == 1:
            return cells.get(self.spellings[0])
        return cells_from(("", cells.get(spelling)) for spelling in self.spellings)[""]


def columns_called(usual: tuple[str, ...], names: Iterable[str]) -> list[InputColumn]:
    """The columns with one of the usual names, best first."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        if usual_name(name) in usual:
            spellings.setdefault(key(name), []).append(name)

    def rank(path: str) -> tuple[int, int, int]:
        return path.count("."), usual.index(usual_name(spellings[path][0])), len(path)

    best = sorted(spellings, key=rank)[:_MOST_CANDIDATES]
    return [InputColumn(tuple(spellings[path][:_MOST_CANDIDATES])) for path in best]


def column_named(wanted: str, names: list[str]) -> InputColumn | None:
    spellings = [wanted] if wanted in names else [name for name in names if key(name) == key(wanted)]
    return InputColumn(tuple(spellings)) if spellings else None

"""Warnings about problems that were read, but perhaps not as their author meant."""

import re
from collections.abc import Sequence

from runner.core.records import Problem
from runner.core.textfiles import Place
from runner.datasets.rows import shown

_ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\v": "v", "\r": "r", "\t": "t", "\n": "n"}
# Tabs and line ends are ordinary text too, so they count only before the rest of a command.
_DAMAGED_LATEX = re.compile(
    r"[\a\b\f\v][a-z]+"
    r"|\r(?:ight[a-z]*|ho|angle|floor|ceil|m)(?![a-zA-Z])"
    r"|\t(?:imes|heta|ext[a-z]*|riangle|frac|ilde|anh?(?=[ ({^\\])|au|o(?= ?\\))(?![a-zA-Z])"
    r"|\n(?:eq|abla|otin|mid|leq|geq|ewline|e(?= ?[\d\\]))(?![a-zA-Z])"
)
# No member of a list starts with a zero, so 1,000 is always one number.
_LIST_OR_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2}(?:,[1-9]\d\d)+(?![\d,])")
_OUTLYING = 100  # times the size that nearly all other answers stay within


class Doubts:
    def __init__(self) -> None:
        self._damaged: list[tuple[Place, str]] = []
        self._grouped: list[tuple[Place, str, int]] = []
        self._other_sizes: list[int] = []

    def look_at(self, place: Place, problem: Problem, written_answer: object) -> None:
        if not problem.text.isprintable() and (damage := _DAMAGED_LATEX.search(problem.text)):
            self._damaged.append((place, damage[0]))
        if not problem.answers:
            return
        size = abs(problem.answers[0])
        if size > 999 and f"{size:,}" in _LIST_OR_THOUSANDS.findall(str(written_answer)):
            self._grouped.append((place, f"{size:,}", size))
        else:
            self._other_sizes.append(size)

    def warnings(self, problems: Sequence[Problem]) -> list[str]:
        return [text for text in (self._damage(), self._lists(), _repeats(problems)) if text]

    def _damage(self) -> str | None:
        if not self._damaged:
            return None
        place, found = self._damaged[0]
        command = "\\" + _ESCAPES[found[0]] + found[1:30]
        return (
            f"{place}: LaTeX looks damaged by a JSON escape: {command} begins with a control character "
            f"in place of its backslash{_and_others(len(self._damaged))}; write it as \\{command}"
        )

    def _lists(self) -> str | None:
        if not self._grouped:
            return None
        sizes = sorted(self._other_sizes)
        usual = max(sizes[(len(sizes) - 1) * 19 // 20], 999) if sizes else 9999
        outliers = [(place, text) for place, text, size in self._grouped if size > _OUTLYING * usual]
        if not outliers:
            return None
        return (
            f"{outliers[0][0]}: the answer {shown(outliers[0][1])} was read as one number, but it may be a "
            f"list{_and_others(len(outliers))}; write one number without commas, or remove the row"
        )


def _repeats(problems: Sequence[Problem]) -> str | None:
    distinct = len({hash(" ".join(problem.text.split())) for problem in problems})
    if distinct == len(problems):
        return None
    return (
        f"the dataset's {len(problems):,} rows hold only {distinct:,} different problem(s); "
        "to take a problem several times, keep one copy and use --samples"
    )


def _and_others(count: int) -> str:
    return f" (and in {count - 1:,} more problems)" if count > 1 else ""

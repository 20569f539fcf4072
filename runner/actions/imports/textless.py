"""Names for the problems of a table that has replies and gold answers, but not what was asked."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from runner.actions.imports.log import Log
from runner.actions.imports.replies import RESPONSE_NAMES, Reply
from runner.core.records import Problem
from runner.datasets.columns import ANSWER_NAMES, LOOSE_ANSWER_NAMES, usual_name
from runner.datasets.layout import Layout, no_problem_column
from runner.datasets.rows import InputRow

BLANK = {"problem": "(No text was logged.)"}  # added to each row, so that it reads as any other
_SENTENCE_WORDS = 3


def check_is_textless(head: Sequence[InputRow], names: list[str], layout: Layout, log: Log) -> None:
    """Raises InputError if there is nothing to grade, or if the problems may be under an unusual name."""
    known = (*ANSWER_NAMES, *LOOSE_ANSWER_NAMES, *RESPONSE_NAMES)
    others = [name for name in names if usual_name(name) not in known]
    if not layout.answer or (not layout.id and any(_has_sentences(name, head) for name in others)):
        raise no_problem_column(log.name, names)
    way = "its id" if layout.id else "its row"
    log.warnings.append(
        f"the log has no column of problems, so each is known only by {way} and its gold answer"
    )


def _has_sentences(name: str, head: Sequence[InputRow]) -> bool:
    """Whether a column has text that differs from row to row, as a set's name does not."""
    texts = {text for row in head if isinstance(text := row.cells.get(name), str)}
    return sum(text.count(" ") + 1 >= _SENTENCE_WORDS for text in texts) >= min(2, len(head))


class StandInTexts:
    """Tells problems apart by id or, failing that, by their order among those with one gold answer."""

    def __init__(self, numbers: Sequence[object]) -> None:
        # Numbers that never repeat count the rows, and not the samples of a problem.
        self._is_numbered = len(set(map(str, numbers))) < len(numbers)
        self._met: Counter[object] = Counter()

    def named(self, problem: Problem, reply: Reply) -> Problem:
        self._met[kind := (problem.answers, reply.number if self._is_numbered else None)] += 1
        gold = " or ".join(map(str, problem.answers))
        return replace(
            problem, text=f"(No text was logged: problem {problem.id or self._met[kind]}, gold {gold}.)"
        )

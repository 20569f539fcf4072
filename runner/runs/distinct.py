"""A set's distinct problems, and the one count of right answers that every comparison rests on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from runner.core.lazy import np
from runner.core.records import Problem
from runner.runs.identity import content_keys, digest, problem_groups
from runner.scoring.paired import Counts
from runner.scoring.selection import select

if TYPE_CHECKING:
    from runner.runs.run import Run


class Distinct(Struct, frozen=True):
    """A set's graded problems with their copies merged, in the order of their keys."""

    keys: tuple[str, ...]  # of each one's text and gold answers
    texts: tuple[str, ...]  # keys of the text alone
    rows: tuple[list[int], ...]  # each one's copies

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> "Distinct":
        groups = [rows for rows in problem_groups(problems) if problems[rows[0]].answers]
        texts = content_keys([problems[rows[0]] for rows in groups])
        golds = (sorted({gold for row in rows for gold in problems[row].answers}) for rows in groups)
        keys = (digest(problem)[:12] for problem in zip(texts, golds, strict=True))
        ordered = sorted(zip(keys, texts, groups, strict=True))
        return cls(*zip(*ordered, strict=True)) if ordered else cls((), (), ())

    def shared(self, other: "Distinct") -> tuple[list[int], list[int]]:
        """The places here and in `other` of the problems that both have, in the other's row order.

        A problem whose gold answer differs is left out, since the same replies would score otherwise.
        """
        own = {key: place for place, key in enumerate(self.keys)}
        theirs = [place for place in other.in_row_order if other.keys[place] in own]
        return [own[other.keys[place]] for place in theirs], theirs

    @property
    def in_row_order(self) -> list[int]:
        return sorted(range(len(self.rows)), key=self.rows.__getitem__)

    def regolded(self, other: "Distinct") -> list[int]:
        """The places here of the problems that `other` has with another gold answer."""
        theirs = dict(zip(other.texts, other.keys, strict=True))
        return [p for p, text in enumerate(self.texts) if theirs.get(text, self.keys[p]) != self.keys[p]]


def count(run: "Run", *, by_vote: bool) -> Counts:
    """For each distinct problem, its correct samples or, `by_vote`, its correct selected answers.

    Copies of a problem are more samples of it. A sample that is still to come is missing, not wrong.
    """
    table = []
    for rows in run.distinct.rows:
        marks: list[bool | None] = []
        for row in rows:
            samples = run.graded(row)
            if not by_vote:
                marks += (
                    None if s.standing.is_open or s.outcome == "skipped" else s.outcome == "correct"
                    for s in samples
                )
            elif any(sample.standing.is_open or sample.standing.check_due for sample in samples):
                marks.append(None)
            else:
                marks.append(select(samples, run.grading) in run.problems[row].answers)
        table.append((marks.count(True), len(marks), marks.count(None)))
    right, taken, missing = np.array(table, dtype=np.int64).reshape(-1, 3).T
    return Counts(right, taken, None if run.totals.complete else missing)


def task_ids(run: "Run") -> list[str]:
    """The id of each distinct problem, which is that of its first copy."""
    return [run.problems[rows[0]].id for rows in run.distinct.rows]

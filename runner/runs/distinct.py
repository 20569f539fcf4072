"""A set's distinct problems, and the one count of right answers that every comparison rests on."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from runner.core.lazy import np
from runner.core.records import Problem, Standing
from runner.runs.entries import is_late
from runner.runs.identity import content_keys, digest, problem_groups
from runner.scoring.paired import Counts, Gap
from runner.scoring.selection import passes
from runner.scoring.values import Key, answer_key

if TYPE_CHECKING:
    from runner.runs.near_copies import Difference, Gist, Unpaired
    from runner.runs.run import Run

Count = Callable[..., Counts]  # `count`, or a cache of it


class Distinct(Struct, frozen=True, dict=True):
    """A set's graded problems with their copies merged, in the order of their keys."""

    keys: tuple[str, ...]  # of each one's text and gold answers
    texts: tuple[str, ...]  # keys of the text alone
    rows: tuple[list[int], ...]  # each one's copies
    problems: Sequence[Problem]  # by row

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> "Distinct":
        groups = [rows for rows in problem_groups(problems) if problems[rows[0]].answers]
        texts = content_keys([problems[rows[0]] for rows in groups])
        golds = (_golds([problems[row] for row in rows]) for rows in groups)
        keys = (digest(problem)[:12] for problem in zip(texts, golds, strict=True))
        ordered = sorted(zip(keys, texts, groups, strict=True))
        own_keys, own_texts, rows = zip(*ordered, strict=True) if ordered else ((), (), ())
        return cls(own_keys, own_texts, rows, problems)

    def shared(self, other: "Distinct") -> tuple[list[int], list[int]]:
        """The places here and in `other` of the problems that both have, in the other's row order.

        A problem whose gold answer differs is left out, since the same replies would score otherwise.
        One that is only set or worded a little otherwise is the same problem.
        """
        own = {key: place for place, key in enumerate(self.keys)}
        pairs = {place: own[key] for place, key in enumerate(other.keys) if key in own}
        if len(pairs) < min(len(self.keys), len(other.keys)):
            pairs |= self._near_copies(other, pairs)
        theirs = [place for place in other.in_row_order if place in pairs]
        return [pairs[place] for place in theirs], theirs

    def differences(self, other: "Distinct") -> dict[int, "Difference"]:
        """How each shared problem differs, where it does, by its place in `other`."""
        unequal = [(a, b) for a, b in zip(*self.shared(other), strict=True) if self.keys[a] != other.keys[b]]
        ours, theirs = self._worded(a for a, _ in unequal), other._worded(b for _, b in unequal)
        return {b: ours[a][1].difference(theirs[b][1]) for a, b in unequal}

    def _near_copies(self, other: "Distinct", equal: dict[int, int]) -> dict[int, int]:
        from runner.runs.near_copies import reworded, set_alike  # slow to compile, and seldom needed

        def unpaired(pairs: dict[int, int]) -> tuple["Unpaired", "Unpaired"]:
            ours = set(range(len(self.keys))).difference(pairs.values())
            return self._worded(ours), other._worded(set(range(len(other.keys))).difference(pairs))

        pairs = equal | set_alike(*unpaired(equal))
        # Like words prove little, unless the rest shows that the two sets are copies of one contest.
        if 4 * len(pairs) >= min(len(self.keys), len(other.keys)):
            pairs |= reworded(*unpaired(pairs))
        return pairs

    def _worded(self, places: Iterable[int]) -> "Unpaired":
        """The gold answers and the wording of these problems, each read once."""
        worded = {}
        for place in places:
            if place not in self._wordings:
                from runner.runs.near_copies import Gist

                copies = [self.problems[row] for row in self.rows[place]]
                golds = tuple(_golds(copies))
                self._wordings[place] = golds, Gist.of(copies[0].text)
            worded[place] = self._wordings[place]
        return worded

    @cached_property
    def _wordings(self) -> dict[int, tuple[Hashable, "Gist"]]:
        return {}

    @property
    def in_row_order(self) -> list[int]:
        return sorted(range(len(self.rows)), key=self.rows.__getitem__)

    def regolded(self, other: "Distinct") -> list[int]:
        """The places here of the problems that `other` has with another gold answer."""
        theirs = dict(zip(other.texts, other.keys, strict=True))
        return [p for p, text in enumerate(self.texts) if theirs.get(text, self.keys[p]) != self.keys[p]]


def _golds(copies: Sequence[Problem]) -> list[Key]:
    """Their gold answers in one order, however they are spelt."""
    keys = {answer_key(gold) for problem in copies for gold in problem.answers}
    return sorted(keys, key=lambda key: (isinstance(key, str), key))


def count(run: "Run", *, by_vote: bool, late_is_missing: bool = False) -> Counts:
    """For each distinct problem, its correct samples or, `by_vote`, its correct selected answers.

    Copies of a problem are more samples of it. A sample that is still to come is missing, not wrong.
    With `late_is_missing`, so is one that a time limit skipped.
    """

    def is_undecided(standing: Standing) -> bool:
        return standing.is_open or standing.check_due or (late_is_missing and is_late(standing))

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
            elif any(is_undecided(sample.standing) for sample in samples):
                marks.append(None)
            else:
                marks.append(passes(samples, run.problems[row].answers, run.grading))
        table.append((marks.count(True), len(marks), marks.count(None)))
    right, taken, missing = np.array(table, dtype=np.int64).reshape(-1, 3).T
    return Counts(right, taken, None if run.totals.complete and not late_is_missing else missing)


def shared_gap(base: "Run", new: "Run", count: Count = count, *, by_vote: bool) -> Gap:
    """The gap on the problems that two runs share and, after them, on those that an imported log lacks.

    Such a problem has no text to pair by. It may be any that only the other run has, so it is taken for
    the one that leaves the second run best placed.
    """
    runs, places = (base, new), base.distinct.shared(new.distinct)
    counts, lacking = [count(run, by_vote=by_vote) for run in runs], [_lacking(run) for run in runs]
    if not any(lacking):
        return Gap(counts[0][places[0]], counts[1][places[1]])
    rest = [set(range(len(own.right))).difference(used) for own, used in zip(counts, places, strict=True)]
    only_base = sorted(rest[0], key=counts[0].rates.__getitem__)[: lacking[1]]
    only_new = sorted(rest[1], key=counts[1].at_best.rates.__getitem__, reverse=True)[: lacking[0]]
    neither = min(lacking[0] - len(only_new), lacking[1] - len(only_base))

    def side(which: int, order: list[int]) -> Counts:
        """A place of -1 is a problem with every sample missing."""
        own, samples = counts[which], 1 if counts[which].taken.max() == 1 else runs[which].settings.samples
        missing = None if own.missing is None else np.append(own.missing, samples)
        return Counts(np.append(own.right, 0), np.append(own.taken, samples), missing)[places[which] + order]

    return Gap(
        side(0, only_base + [-1] * (len(only_new) + neither)),
        side(1, [-1] * len(only_base) + only_new + [-1] * neither),
    )


def _lacking(run: "Run") -> int:
    """How many problems of an unfinished run have no gold answer, since its log never came to them."""
    return 0 if run.totals.complete else sum(not problem.answers for problem in run.problems)


def task_ids(run: "Run") -> list[str]:
    """The id of each distinct problem, which is that of its first copy."""
    return [run.problems[rows[0]].id for rows in run.distinct.rows]

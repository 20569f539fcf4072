"""What the paired tests count in a stored run."""

from runner.comparison.ranking import Counts
from runner.runs.identity import content_keys, problem_groups
from runner.runs.run import Run
from runner.scoring.selection import select


def distinct_problems(run: Run) -> dict[str, list[int]]:
    """The rows of each problem and its copies, under a key that is the same in any run."""
    groups = problem_groups(run.problems)
    return dict(zip(content_keys([run.problems[rows[0]] for rows in groups]), groups, strict=True))


def problem_counts(run: Run, *, selected: bool) -> Counts:
    """Of a complete run's samples, or of its selected answers."""
    counts = {}
    for key, rows in distinct_problems(run).items():
        if selected:
            marks = [select(run.samples(row), run.grading) in run.problems[row].answers for row in rows]
        else:
            marks = [sample.outcome == "correct" for row in rows for sample in run.samples(row)]
        counts[key] = sum(marks), len(marks)
    return counts

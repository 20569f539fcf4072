"""What the paired tests count in a stored run."""

from runner.analysis.ranking import Counts
from runner.runs import Run
from runner.scoring.selection import select


def problem_text(run: Run, row: int) -> str:
    """Equal for copies of a problem, within a run or across two."""
    return " ".join(run.problems[row].text.split())


def problem_counts(run: Run, *, selected: bool) -> Counts:
    """Of a complete run's samples, or of its selected answers. Copies of a problem count as one problem."""
    counts: dict[str, tuple[int, int]] = {}
    for row, problem in enumerate(run.problems):
        samples, text = run.samples(row), problem_text(run, row)
        if selected:
            marks = [select(samples, run.grading) in problem.answers]
        else:
            marks = [sample.outcome == "correct" for sample in samples]
        right, taken = counts.get(text, (0, 0))
        counts[text] = right + sum(marks), taken + len(marks)
    return counts

"""A run whose file is read otherwise today is never paid for twice without a word."""

import json

import pytest

from runner.core.errors import InputError
from runner.scoring.extraction import GRADER_VERSION
from testkit.commands import aimo_here, read_json

TEXTS = ["Find $\frac{4}{2}$.", "Find $1 + 1$. We use one. Add another. That is all. So $\\boxed{2}$."]
COMMAND = ("eval", "--dataset", "set.jsonl", "--model", "replay/replies.jsonl", "--samples", "1")


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    """An unfinished run, taken on the file's text as it is written."""
    replies = [{"problem_id": str(n), "response": r"\boxed{2}"} for n in range(2)]
    write(tmp_path / "set.jsonl", ({"id": n, "problem": text, "answer": 2} for n, text in enumerate(TEXTS)))
    write(tmp_path / "replies.jsonl", replies[:1])
    with monkeypatch.context() as patch:
        patch.setattr("runner.datasets.problems.with_latex_restored", str)
        patch.setattr("runner.datasets.problems.without_solution", lambda text, _: text)
        patch.setattr("runner.planning.plan.GRADER_VERSION", GRADER_VERSION - 1)
        aimo_here(*COMMAND, "--run-dir", "runs/old", cwd=tmp_path, expect=3)
    write(tmp_path / "replies.jsonl", replies)
    return tmp_path / "runs" / "old"


def test_it_says_how_to_continue_and_that_works(earlier, tmp_path):
    for flags in (["--resume"], ["--run-dir", "runs/old"]):
        with pytest.raises(InputError, match="`aimo eval --run-dir runs/old` and no --dataset"):
            aimo_here(*COMMAND, *flags, cwd=tmp_path)
    aimo_here("eval", "--run-dir", "runs/old", cwd=tmp_path)
    assert read_json(earlier / "results.json")["outcomes"] == {"correct": 2}
    aimo_here("rescore", "runs/old", "--dataset", "set.jsonl", cwd=tmp_path)

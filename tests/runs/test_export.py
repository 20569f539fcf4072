import csv
from pathlib import Path

import pandas as pd
import pytest

import runner
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.runs.entries import Failed
from testkit.journals import NOBODY, boxed, reply
from testkit.stored import contents, plain_run, plain_sweep, three_in_four

READERS = {
    ".csv": pd.read_csv,
    ".jsonl": lambda path: pd.read_json(path, lines=True),
    ".parquet": pd.read_parquet,
}


@pytest.mark.parametrize("suffix", READERS)
def test_every_planned_sample_is_a_row_that_pandas_reads(suffix, said):
    plain_sweep(
        "night",
        a={},
        b={"records": lambda p, s: three_in_four(p, s) if s else [Failed(**NOBODY, error="down")]},
    )
    said("prune", "night/a")
    said("export", "night", "night/a", "--output", f"out{suffix}", "--text")
    table = READERS[suffix](f"out{suffix}")
    assert list(table.columns) == list(next(runner.open_run("night/a").samples(text=True)))
    assert table.groupby("label").outcome.value_counts().to_dict() == {
        ("a", "correct"): 9,
        ("a", "wrong"): 3,
        ("b", "correct"): 6,
        ("b", "wrong"): 3,
        ("b", "failed"): 3,
    }
    answered = table[table.outcome != "failed"]
    assert list(answered.reasoning) == [f"thoughts {r.task_id}/{r.sample}" for r in answered.itertuples()]
    assert (table.cost.sum(), table.seconds.sum(), table.response.isna().sum()) == (5.25, 42, 3)
    said("export", "night", "--output", f"out{suffix}")
    assert "response" not in READERS[suffix](f"out{suffix}")


def test_text_stays_text_in_a_spreadsheet(said):
    text = '=HYPERLINK("x"),\r\n"quoted"\0 \\boxed{-5}'
    plain_run("run", lambda *_: [reply(text, reasoning="@SUM(1)")], [Problem("+id", "Q", (1,))], label="-cmd")
    said("export", "run", "--output", "out.csv", "--text")
    with open("out.csv", newline="") as file:
        row = next(csv.DictReader(file))
    cells = [row[name] for name in ("label", "task_id", "reasoning", "answer", "response")]
    assert cells == ["'-cmd", "'+id", "'@SUM(1)", "-5", "'" + text.replace("\0", "\ufffd")]


def test_huge_and_several_answers_lose_no_digit(said):
    huge = 7**500
    problems = [Problem("a", "Q1", (1,)), Problem("b", "Q2", (2, 3))]
    plain_run("run", lambda p, s: [boxed(huge if s else 1)], problems, samples=2, rules="exact")
    for suffix in (".parquet", ".jsonl"):
        said("export", "run", "--output", f"out{suffix}")
        assert READERS[suffix](f"out{suffix}").shape[0] == 4
    table = pd.read_parquet("out.parquet")
    assert (list(table.answer[:2]), table.expected[2]) == (["1", str(huge)], "[2, 3]")
    assert pd.DataFrame(runner.open_run("run").samples()).answer[1] == str(huge)


@pytest.mark.parametrize(
    "output",
    [
        "set.jsonl",
        "link.csv",
        "night/a/journal.jsonl",
        "other/problems.jsonl",
        "night/leaderboard.csv",
        "x.txt",
    ],
)
def test_export_replaces_no_input(output, said):
    plain_sweep("night", a={})
    plain_run("other")
    for name in ("set.jsonl", "night/leaderboard.csv"):
        Path(name).write_text("mine")
    Path("link.csv").symlink_to("night/a/journal.jsonl")
    before = contents(".")
    with pytest.raises(InputError, match="output: "):
        said("export", "night", "--output", output)
    assert contents(".") == before

import csv
import json
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import parquet

import runner
from runner.core.errors import InputError
from runner.core.records import Completion, Problem, ToolCall, ToolResult
from runner.runs.entries import Failed, Reopened, Replied, ToolsRan
from testkit.commands import aimo_here, model_flags, write_problems
from testkit.journals import NOBODY, boxed, reply
from testkit.loopback import Loopback, Reply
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


def test_the_messages_are_what_the_model_was_sent_and_then_its_reply():
    here, sent = Path.cwd(), {}

    def script(call):
        if not call.tool_results:
            return Reply(tool_calls=[("think", {"thought": "6 * 7"})])
        sent[call.seed] = call.body
        return Reply(rf"\boxed{{{42 + call.seed}}}", reasoning="so")

    flags = ("--tools", "think", "--no-verify", "--few-shot", 1, "--system", "Be brief.", "--seed", 0)
    with Loopback(script) as server:
        dataset = ("--dataset", write_problems(here / "set.jsonl", [42]), "--samples", 2)
        aimo_here("eval", *model_flags(server), *dataset, *flags, "--run-dir", "run", cwd=here)
    for suffix in READERS:
        aimo_here("export", "run", "--output", f"out{suffix}", "--text", "--outcome", "correct", cwd=here)
    (row,) = map(json.loads, Path("out.jsonl").read_text().splitlines())
    last = {"role": "assistant", "content": r"\boxed{42}", "reasoning_content": "so"}
    assert row["messages"] == [*sent[0]["messages"], last]
    roles = ["system", "user", "assistant", "user", "assistant", "tool"]
    assert [message["role"] for message in row["messages"][:-1]] == roles
    assert (row["problem"], row["tools"]) == ("Question 0: [[42]]", sent[0]["tools"])
    assert json.loads(pd.read_csv("out.csv").messages[0]) == row["messages"]
    (typed,) = parquet.read_table("out.parquet").to_pylist()
    assert [{k: v for k, v in m.items() if v is not None} for m in typed["messages"]] == row["messages"]


def test_a_conversation_has_only_the_attempt_that_counts_and_none_with_a_gap():
    def paused(text, turn=0):
        return Replied(**NOBODY, turn=turn, completion=Completion(text, "continue"))

    printed = ToolResult(ToolCall("", "python", ""), "42\n")
    attempts = [
        [paused("old "), boxed(0), Reopened(**NOBODY, fault="x", error="x"), boxed(1)],
        [paused("First "), boxed(1, turn=1, lead="First ")],
        [paused("lost before ", turn=1), boxed(1, turn=2)],
        [paused("unfinished")],
        [reply("code", ending=None), ToolsRan(**NOBODY, turn=0, results=(printed,)), boxed(1, turn=1)],
    ]
    plain_run(
        "run", lambda _, sample: attempts[sample], [Problem("p", "Q", (1,))], samples=5, tool_mode="fenced"
    )
    said = [row["messages"] for row in runner.open_run("run").samples(text=True)]
    assert [own and [message["content"] for message in own] for own in said] == [
        ["Q", r"So $\boxed{1}$"],
        ["Q", r"First So $\boxed{1}$"],
        None,
        None,
        ["Q", "code", "```output\n42\n```", r"So $\boxed{1}$"],
    ]

"""Recorded replies, against their labels and against the scores that were published for them."""

import csv
import json
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from runner.datasets.gold import read_answers
from runner.datasets.rows import RowError
from runner.scoring.extraction import read_answer
from runner.scoring.values import accepted_keys, answer_key
from testkit.commands import ROOT


def rows(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def answers_by_problem(path):
    answers = defaultdict(list)
    for row in sorted(rows(path), key=lambda row: row.get("sample", 0)):
        reading = read_answer(row["response"], truncated=row.get("finish_reason") == "length")
        answers[row["problem_id"]].append(reading.stated)
    return answers


def test_readings_agree_with_the_labels(shared_data):
    read = [(row, read_answer(row["response"]).stated) for row in rows(shared_data / "replies.jsonl")]
    wrong_verdicts = sum((got == row["answer"]) != (row["stated"] == row["answer"]) for row, got in read)
    same = [got == row["stated"] for row, got in read if row["stated"] is not None]
    assert wrong_verdicts == 0
    assert sum(same) / len(same) >= 0.99


def test_verdicts_on_values_agree_with_the_labels(shared_data):
    def is_right(row):
        answer = read_answer(row["response"], any_value=True).stated
        with suppress(RowError):
            return answer is not None and answer_key(answer) in accepted_keys(read_answers(row["answer"]))
        return False

    labelled = rows(shared_data / "replies_values.jsonl")
    wrong = [row["correct"] for row in labelled if is_right(row) != row["correct"]]
    assert all(wrong), "a wrong reply got credit"
    assert len(wrong) <= 4


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ("gpt-oss-120b_run1", (40, 26, 8, 7)),
        ("gpt-oss-120b_run2", (38, 24, 7, 5)),
        ("gpt-oss-20b", (37, 22, 7, 6)),
        ("deepseek-reasoner", (49, 25, 8, 8)),
    ],
)
def test_recorded_aimo3_runs_get_their_scores(shared_data, run, expected):
    with (shared_data / "problems" / "aimo3_reference.csv").open(encoding="utf-8", newline="") as file:
        gold = {row["id"]: int(row["answer"]) for row in csv.DictReader(file)}
    correct = reduced = solved = majority = 0
    for problem, answers in answers_by_problem(shared_data / "replay" / f"aimo3_{run}.jsonl").items():
        votes = [answer for answer in answers if answer is not None]
        correct += votes.count(gold[problem])
        reduced += [vote % 1000 for vote in votes].count(gold[problem])
        solved += gold[problem] in votes
        majority += [vote for vote, _ in Counter(votes).most_common(1)] == [gold[problem]]
    assert (correct, reduced, solved, majority) == expected


@pytest.mark.parametrize(("contest", "expected"), [("aime24", [7, 11, 15]), ("aime25", [2, 7, 11])])
def test_recorded_aime_runs_get_their_published_scores(shared_data, contest, expected):
    folder = shared_data / "replay"
    gold = {row["id"]: int(row["answer"]) for row in rows(folder / f"{contest}_problems.jsonl")}
    runs = [
        answers_by_problem(folder / f"{contest}_claude-3-5-sonnet_{method}.jsonl")
        for method in ("Baseline", "EmptyCheatsheet", "DynamicCheatsheet_Cumulative")
    ]
    assert [sum(run[problem] == [answer] for problem, answer in gold.items()) for run in runs] == expected


def test_the_accuracy_script_counts_wrong_verdicts(tmp_path):
    replies = tmp_path / "replies.jsonl"
    labelled = [(r"\boxed{1234}", 1234), (r"\boxed{5}", 1234), ("No idea.", None)]
    replies.write_text(
        "".join(
            json.dumps({"id": number, "response": text, "answer": 1234, "stated": stated}) + "\n"
            for number, (text, stated) in enumerate(labelled)
        )
    )
    command = [sys.executable, "-m", "tools.grader_accuracy", replies, "--misread"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "1 wrong verdicts of 3; same integer on 1 of 2" in printed
    assert "1: labelled 1234, read 5 by boxed" in printed

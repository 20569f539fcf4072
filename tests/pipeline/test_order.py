"""The longest problems go first, where it is known which those are and nothing ends a batch early."""

import json

import pytest

from runner.pipeline.aggregator import Aggregator
from runner.runs.run import Run
from testkit.commands import aimo_here, model_flags, question, write_problems
from testkit.library import boxed
from testkit.loopback import Reply
from testkit.nights import write_config

TOKENS = [200, 900, 400]
IN_ROUNDS = [0, 1, 2] * 3
LONGEST_FIRST = [0, 1, 2, 1, 1, 2, 2, 0, 0]
PRICED = ("--input-price", 0, "--output-price", 1, "--max-tokens", 1000)  # a sample costs $0.001 at most


@pytest.fixture
def night(server, tmp_path):
    """Runs one, and gives the problems in the order in which they were asked."""

    def script(call):
        row = question(call)
        return Reply(boxed(1 + (row == 1 and call.seed > 0)), output_tokens=TOKENS[row] + call.seed)

    def run(name, *flags, expect=0):
        before = server.call_count
        usual = ("--dataset", "set.jsonl", "--samples", 3, "--seed", 0, "--concurrency", 1, "--no-verify")
        aimo_here(
            "eval",
            *model_flags(server),
            *usual,
            "--run-dir",
            f"runs/{name}",
            *flags,
            cwd=tmp_path,
            expect=expect,
        )
        return [question(call) for call in server.calls[before:]]

    server.script = script
    write_problems(tmp_path / "set.jsonl", [1, 1, 1])
    return run


def test_a_second_night_takes_the_same_samples_longest_first(night, tmp_path):
    assert (night("1"), night("2")) == (IN_ROUNDS, LONGEST_FIRST)
    first, second = (Run(tmp_path / "runs" / name) for name in "12")
    assert (second.ledger.keys, second.results) == (first.ledger.keys, first.results)
    assert night("3", "--model", "compatible/other") == IN_ROUNDS
    assert night("4", *PRICED, "--max-cost", 0.01) == LONGEST_FIRST
    # Only the end of a longer batch leaves its rounds.
    assert night("5", "--samples", 6) == [0, 1, 2] * 3 + [0] + [1, 1, 1, 2, 2, 2, 0, 0]


def test_a_reference_file_is_enough_and_a_new_problem_counts_as_long(night, tmp_path):
    night("1")
    aimo_here("accept", "runs/1", "--output", "reference.json", cwd=tmp_path)
    dataset = tmp_path / "set.jsonl"
    dataset.write_text(dataset.read_text().replace("Question 0:", "Question 0: reworded"))
    flags = ("--baseline", "reference.json", "--fail-on", "regression")
    assert night("elsewhere/2", *flags) == [0, 1, 2, 0, 1, 0, 1, 2, 2]


def test_a_run_learns_from_its_own_earlier_batches(night):
    asked = night("1", "--until", "precise", "--samples", 20, "--margin", 0.01)
    assert asked[:6] == IN_ROUNDS[:6]
    assert asked[-8:] == [1, 1, 1, 2, 2, 2, 0, 0]


def test_what_may_end_a_batch_early_or_paces_its_tokens_keeps_the_rounds(night):
    night("1")
    for name, flags in {
        "early": ["--early-stop"],
        "sure": ["--stop-confidence", 0.99],
        "timed": ["--time-limit", 100],
        "capped": [*PRICED, "--max-cost", 0.008],
        "paced": ["--tpm", 10**9],
    }.items():
        assert night(name, *flags)[:6] == IN_ROUNDS[:6], name


def test_a_damaged_night_teaches_nothing_and_stops_nothing(night, tmp_path):
    night("0")
    for earlier, name in enumerate(["lock.json", "problems.jsonl", "results.json"]):
        path = tmp_path / "runs" / str(earlier) / name
        path.write_bytes(path.read_bytes()[:-40])
        assert night(earlier + 1) == IN_ROUNDS, name


def test_each_cell_of_a_sweep_goes_by_its_own_series(server, tmp_path):
    def script(call):
        return Reply(
            boxed(1), output_tokens=TOKENS[question(call)] if call.model == "a" else 900 - question(call)
        )

    server.script = script
    config = write_config(tmp_path, server, ["a", "b"], problems=3, samples=3, concurrency=1)
    for _ in range(2):
        aimo_here("sweep", config, cwd=tmp_path)
    asked = {model: [question(call) for call in server.calls[18:] if call.model == model] for model in "ab"}
    assert asked == {"a": LONGEST_FIRST, "b": [0, 1, 2, 0, 0, 1, 1, 2, 2]}


def test_the_share_right_so_far_is_not_pulled_down_by_a_hard_problem_that_went_first(night, tmp_path):
    night("1")
    night("2")
    journal = tmp_path / "runs/2/journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    replies = [place for place, line in enumerate(lines) if json.loads(line)["type"] == "reply"]
    journal.write_text("".join(lines[: replies[5]]))
    aggregator = Aggregator(Run(journal.parent))
    aggregator.count_outcomes()
    assert aggregator.outcomes == {"correct": 3, "wrong": 2}
    assert aggregator.share_right == pytest.approx(7 / 9)  # as the whole run's avg

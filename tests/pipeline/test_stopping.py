"""Votes that stop when they are sure, and time limits that meet a silent host."""

import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from runner.config.settings import Settings
from runner.core.records import Problem, Reading, Spend, Standing
from runner.reports.strategies import strategy_table
from runner.scoring.confidence import chance_of_leading
from runner.scoring.rules import Grading, grade
from runner.scoring.selection import Tally
from testkit import journals
from testkit.commands import question
from testkit.library import boxed, harness, outcomes
from testkit.loopback import Fault, Reply


@given(st.integers(0, 300), st.integers(0, 300))
def test_the_chance_of_leading_is_the_beta_posterior(votes, rival):
    expected = scipy.stats.beta.sf(0.5, votes + 1, rival + 1)
    assert chance_of_leading(votes, rival) == pytest.approx(expected, abs=1e-9)


def test_a_sure_vote_takes_no_more_samples_than_it_needs(server, tmp_path):
    results = harness(server, tmp_path, [1, 2, 3], samples=64, concurrency=64, stop_confidence=0.95).run()
    assert outcomes(results) == [["correct"] * 4 + ["skipped"] * 60] * 3
    assert results.complete and server.call_count == 12


def test_short_replies_do_not_outvote_long_ones_by_finishing_first(server, tmp_path):
    server.script = lambda call: boxed(9) if call.seed % 4 == 3 else Reply(boxed(1), delay=0.1)
    results = harness(server, tmp_path, [1], samples=64, seed=0, concurrency=64, stop_confidence=0.95).run()
    assert results.passed == 1 and server.call_count < 16


def test_a_vote_that_never_becomes_sure_takes_every_sample(server, tmp_path):
    server.script = lambda call: boxed(call.seed % 2)
    results = harness(server, tmp_path, [0, 1], samples=20, seed=0, stop_confidence=0.95).run()
    assert results.outcomes == {"correct": 20, "wrong": 20}


@pytest.mark.parametrize(
    ("settings", "decided"),
    [
        ({"stop_at": 3}, True),
        ({"early_stop": True, "select": "majority"}, True),
        ({"early_stop": True}, False),
    ],
)
def test_a_vote_waits_only_for_a_check_that_can_change_it(settings, decided):
    grading = Grading.of(Settings(rules="exact", samples=5, **settings))
    tally = Tally(grading)
    for index in range(3):
        tally.add(grade(index, Standing("stop", Reading(7), None, 7, True), Spend(), (), grading))
    assert tally.is_decided(2, 3) == decided
    for index in range(3):
        tally.add(grade(index, Standing("stop", Reading(7), "passed", 7), Spend(), (), grading))
    assert tally.is_decided(2, 3)


def test_neither_a_request_nor_stop_at_waits_for_a_slow_check(server, tmp_path):
    server.script = lambda call: f"```python\nwhile True: pass\n```\n{boxed(1)}"
    settings = {"samples": 8, "concurrency": 1, "stop_at": 2, "verify": True, "check_timeout": 0.5}
    results = harness(server, tmp_path, [1], run_dir=tmp_path / "run", **settings).run()
    assert results.outcomes == {"correct": 2, "skipped": 6}
    lines = (tmp_path / "run" / "journal.jsonl").read_text().splitlines()
    assert ['"type":"check"' in line for line in lines[-3:]] == [True, True, False]


@pytest.mark.parametrize("answered", [0, 2])
def test_a_host_that_falls_silent_until_the_time_limit_leaves_the_run_incomplete(server, tmp_path, answered):
    server.script = lambda call: boxed(1) if question(call) < answered else Fault("stall")
    results = harness(server, tmp_path, [1] * 4, time_limit=3 if answered else 0.5).run()
    assert not results.complete and "skipped" not in results.outcomes


@pytest.mark.parametrize(("helped", "verdict"), [(2, "within noise"), (9, "more than noise")])
def test_rescoring_says_whether_a_strategy_is_better_by_more_than_noise(tmp_path, helped, verdict):
    def records(problem, sample):
        if sample == 0:
            return [journals.boxed(0 if int(problem.id) < helped else 1)]
        return [journals.boxed(1, claimed=1, check="passed")]

    problems = [Problem(str(n), f"Problem {n}", (1,)) for n in range(10)]
    text = strategy_table(journals.make_run(tmp_path, problems, records, samples=2))
    assert f"verified gains {helped} and loses 0 against majority: {verdict}" in text
    assert "0.95 confidence" in text

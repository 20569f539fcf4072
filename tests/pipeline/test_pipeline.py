import asyncio
import random

import pytest
from msgspec.structs import replace

from runner import InputError
from testkit.commands import journal, question
from testkit.library import MODELS, boxed, harness, outcomes
from testkit.loopback import Fault, Reply, default_script


def test_samples_go_out_in_rounds_each_with_its_own_seed(server, tmp_path):
    harness(server, tmp_path, [1, 2, 3], samples=2, seed=10, concurrency=1).run()
    assert [(call.seed, question(call)) for call in server.calls] == [
        (s, q) for s in (10, 11) for q in range(3)
    ]


def test_each_ending_has_its_own_outcome_and_none_is_retried(server, tmp_path):
    replies = [
        boxed(17),
        boxed(18),
        "I do not know.",
        Reply("<think>try n = 17", finish="length"),
        Reply("", reasoning=boxed(17), finish="length"),
        Reply(boxed(17) + " Let me check", finish="length"),
        Reply("No.", finish="refusal"),
        Fault("overflow"),
    ]
    server.script = lambda call: replies[question(call)]
    results = harness(server, tmp_path, [17] * len(replies)).run()
    assert [row[0] for row in outcomes(results)] == [
        *("correct", "wrong", "no_answer", "truncated", "truncated", "correct", "refused", "truncated")
    ]
    assert (results.complete, server.call_count) == (True, len(replies))


def test_failures_stay_in_the_denominator_until_a_second_run_fills_them(server, tmp_path):
    server.script = lambda call: (
        boxed(1) if question(call) < 6 else boxed(2) if question(call) < 8 else Fault(500)
    )
    run = harness(server, tmp_path, [1] * 10, max_attempts=1, concurrency=1, run_dir=tmp_path / "run")
    results = run.run()
    assert (results.complete, results.pass_rate, results.bounds) == (False, 0.6, [0.6, 0.8])
    server.script, before = default_script, server.call_count
    results = run.run()
    assert (results.complete, results.bounds, server.call_count - before) == (True, [0.8, 0.8], 2)


def test_mixed_faults_and_concurrency_leave_the_scores_alone(server, tmp_path):
    def answer(call):
        return boxed(random.Random(f"{question(call)} {call.seed}").choice([1, 1, 2, 3]))

    faults = [
        Fault(429, retry_after=0.01),
        Fault(503),
        *map(Fault, ("reset", "cut", "error_in_200", "empty")),
    ]
    chance = random.Random(1)
    settings = {"samples": 4, "seed": 0, "max_attempts": 30}
    server.script = answer
    clean = harness(server, tmp_path, [1] * 10, concurrency=1, **settings).run()
    server.script = lambda call: chance.choice(faults) if chance.random() < 0.3 else answer(call)
    faulty = harness(server, tmp_path, [1] * 10, concurrency=40, **settings).run()
    assert [caveat.kind for caveat in faulty.caveats] == ["cut_replies"]
    assert replace(faulty, caveats=[]) == clean
    assert server.call_count > 85


def test_checks_guide_the_vote_and_never_a_samples_grade(server, tmp_path):
    check = "```python\nprint(sum(range(5)) == answer)\n```\n"
    replies = [
        check + boxed(11),
        check + boxed(11),
        check + boxed(10),
        "```python\nprint(True)\n```" + boxed(9),
    ]
    server.script = lambda call: replies[call.seed]
    results = harness(server, tmp_path, [10], samples=4, seed=0, verify=True).run()
    assert [(s.outcome, s.check) for s in results.results[0].samples] == [
        *[("wrong", "failed")] * 2,
        ("correct", "passed"),
        ("wrong", "vacuous"),
    ]
    assert (results.results[0].answer, results.metrics["maj@4"]) == (10, 0.0)
    assert results.checks["failed"] == {"samples": 2, "correct": 0}


def test_an_unbeatable_lead_cancels_open_requests_and_withholds_avg(server, tmp_path):
    server.script = lambda call: boxed(7) if call.seed < 4 else Fault("stall")
    results = harness(server, tmp_path, [7], samples=8, seed=0, early_stop=True).run()
    assert outcomes(results) == [["correct"] * 4 + ["skipped"] * 4]
    assert (results.complete, results.pass_rate, results.metrics["avg"]) == (True, 1.0, None)
    assert "early stop" in results.withheld


def test_skipped_samples_are_taken_once_early_stop_is_dropped(server, tmp_path):
    settings = {"samples": 5, "concurrency": 1, "run_dir": tmp_path / "run"}
    for _ in range(2):
        assert harness(server, tmp_path, [7], stop_at=2, **settings).run().outcomes == {
            "correct": 2,
            "skipped": 3,
        }
    assert server.call_count == 2
    assert harness(server, tmp_path, [7], **settings).run().metrics["avg"] == 1.0
    assert server.call_count == 5


def test_a_problem_that_hangs_does_not_take_the_others_time(server, tmp_path):
    server.script = lambda call: Fault("stall") if question(call) == 0 else default_script(call)
    results = harness(server, tmp_path, [1, 2, 3], samples=2, concurrency=1, time_limit=4).run()
    assert outcomes(results) == [["skipped"] * 2, ["correct"] * 2, ["correct"] * 2]
    assert (results.complete, results.passed, results.metrics["avg"]) == (True, 2, None)
    assert question(server.calls[-1]) == 0, "the time that was left went back to the slow problem"


def test_an_outage_at_the_time_limit_does_not_pass_for_skipping(server, tmp_path):
    server.script = lambda call: boxed(1) if call.number == 0 else Fault(503)
    results = harness(server, tmp_path, [1] * 3, concurrency=1, time_limit=2, max_attempts=50).run()
    assert not results.complete
    assert "skipped" not in results.outcomes


def test_confidence_weighs_votes_by_entropy(server, tmp_path):
    sure, unsure = [[-0.01, -5.0]] * 5, [[-0.7, -0.7]] * 5
    server.script = lambda call: (
        Reply(boxed(1), logprobs=sure) if call.seed == 2 else Reply(boxed(2), logprobs=unsure)
    )
    assert harness(server, tmp_path, [1], samples=3, seed=0, select="confidence").run().passed == 1


def test_confidence_stops_at_the_first_reply_without_log_probabilities(server, tmp_path):
    with pytest.raises(InputError, match="log-probabilities"):
        harness(server, tmp_path, [1] * 9, select="confidence", concurrency=1).run()
    assert server.call_count == 1


def test_a_paused_reply_is_continued_and_graded_whole(server, tmp_path, keys):
    server.script = lambda call: Reply("4}.") if call.hop else Reply("It is \\boxed{12", finish="continue")
    assert harness(server, tmp_path, [124], "gemini", run_dir=tmp_path / "run").run().passed == 1
    assert len(journal(tmp_path / "run", "reply")) == 2


@pytest.mark.parametrize("prefix", MODELS)
def test_cost_is_summed_from_usage(prefix, server, tmp_path, keys):
    server.script = lambda call: Reply(boxed(1), input_tokens=1000, output_tokens=2000)
    results = harness(server, tmp_path, [1, 1], prefix, input_price=1, output_price=10).run()
    assert (results.total_cost, results.results[0].samples[0].cost) == (0.042, 0.021)


def test_an_unknown_cost_is_null_and_counted(server, tmp_path):
    server.script = lambda call: Reply(boxed(1), usage=question(call) > 0, input_tokens=9, output_tokens=1000)
    assert harness(server, tmp_path, [1, 1]).run().total_cost is None
    results = harness(server, tmp_path, [1, 1], input_price=0, output_price=10).run()
    assert (results.total_cost, results.unpriced_requests) == (0.01, 1)


@pytest.mark.anyio
async def test_cancelling_a_run_keeps_what_it_received(server, tmp_path):
    server.script = lambda call: boxed(1) if call.number < 3 else Fault("stall")
    task = asyncio.create_task(
        harness(server, tmp_path, [1] * 5, concurrency=1, run_dir=tmp_path / "run").arun()
    )
    while server.call_count < 4:
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(journal(tmp_path / "run", "reply")) == 3


def test_a_time_limit_spent_waiting_for_the_quota_is_incomplete(server, tmp_path):
    server.script = lambda call: Fault(429, retry_after=30)
    assert harness(server, tmp_path, [1, 2], time_limit=0.5).run().outcomes == {"pending": 2}


def test_a_sample_that_errors_until_the_time_limit_is_failed(server, tmp_path):
    server.script = lambda call: Fault(500) if question(call) == 0 else default_script(call)
    results = harness(server, tmp_path, [1, 2, 3, 4], time_limit=2, max_attempts=50).run()
    assert (results.complete, results.bounds) == (False, [0.75, 1.0])


def test_a_run_with_no_reply_yet_takes_other_settings(server, tmp_path):
    server.script = lambda call: Fault(404)
    with pytest.raises(InputError):
        harness(server, tmp_path, [1], model="compatible/typo", run_dir=tmp_path / "run").run()
    server.script = default_script
    assert harness(server, tmp_path, [1], run_dir=tmp_path / "run").run().passed == 1


def test_a_missing_journal_is_not_paid_for_again(server, tmp_path):
    run = harness(server, tmp_path, [1], run_dir=tmp_path / "run")
    run.run()
    (tmp_path / "run" / "journal.jsonl").unlink()
    with pytest.raises(InputError, match="Put the journal back"):
        run.run()

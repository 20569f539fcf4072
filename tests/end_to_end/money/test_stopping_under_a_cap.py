"""Early stop and time limits spend a cap on samples that count."""

import asyncio
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import Agent
from runner.actions.audit import audit
from runner.config.settings import Settings
from runner.core.errors import SandboxError
from runner.core.records import Reading, Spend, Standing
from runner.pipeline.verification import Verifier
from runner.runs.finder import open_run
from runner.scoring.rules import Grading, grade
from runner.scoring.selection import Tally
from testkit.commands import journal, question, wait_until
from testkit.library import boxed, harness
from testkit.loopback import Fault, Reply

# A request reserves $0.10, and these replies cost $0.01.
PRICES = {"input_price": 0, "output_price": 100, "max_tokens": 1000}
CHECKED = "```python\nprint(sum(range(2)) == answer)\n```\n"
STOPS = [{"stop_at": 4}, {"early_stop": True}, {"stop_confidence": 0.95}]


def cheap(answer, lead="", **more):
    return Reply(lead + boxed(answer), output_tokens=100, **more)


def agent(server, **settings):
    return Agent("compatible/m", base_url=server.base_url(), **{"verify": False} | PRICES | settings)


def problem(number):
    return f"Question {number}: what is it?"


async def opened(gate):
    while not gate.is_set():
        await asyncio.sleep(0.005)


@pytest.mark.parametrize("stop", STOPS)
def test_a_solver_that_stops_early_answers_all_that_the_full_vote_does(server, stop):
    # One dissent makes stop_confidence take seven samples, with an eighth worth a guess.
    server.script = lambda call: cheap(int(call.seed != 1), delay=0.02 * max(0, call.seed - 4))
    with agent(server, samples=8, seed=0, **stop).solver(max_cost=0.5) as solver:
        assert [solver.solve(problem(n)).answer for n in range(5)] == [1] * 5
    assert server.call_count == 5 * (7 if "stop_confidence" in stop else 5)


@pytest.mark.parametrize("stop", STOPS)
def test_a_run_that_stops_early_cancels_nothing(server, tmp_path, stop):
    server.script = lambda call: cheap(int(call.seed != 1), delay=0.05 * (call.seed >= 7))
    settings = {"samples": 12, "seed": 0, "concurrency": 64, "max_cost": 5} | PRICES | stop
    results = harness(server, tmp_path, [1] * 3, **settings).run()
    assert (results.complete, results.passed, results.unsettled_cost) == (True, 3, None)
    assert server.call_count == 3 * (5 if "stop_at" in stop else 7)


def test_against_a_deadline_a_cap_that_cannot_run_out_changes_nothing(server):
    """All eight are sent at once, so the quick ones decide, and the slow ones give up their server slots."""
    server.script = lambda call: cheap(1, delay=0 if call.seed >= 6 else 600)
    with agent(server, samples=8, seed=0, stop_at=2, concurrency=8).solver(max_cost=100) as solver:
        assert solver.solve(problem(0), time_limit=60).answer == 1
        wait_until(lambda: not server.in_flight)


def test_another_sample_stands_in_for_one_that_failed(server, tmp_path):
    server.script = lambda call: Fault(400) if call.seed == 1 else cheap(1)
    results = harness(server, tmp_path, [1], samples=8, seed=0, stop_at=3, max_cost=5, **PRICES).run()
    assert (results.complete, results.passed, server.call_count) == (True, 1, 4)


def test_no_sample_is_sent_while_checks_could_end_the_vote(server, tmp_path):
    server.script = lambda call: cheap(1 + question(call), CHECKED)  # only the first problem's checks pass
    settings = {"samples": 4, "early_stop": True, "verify": True, "max_cost": 5} | PRICES
    assert harness(server, tmp_path, [1, 2], **settings).run().complete
    assert sorted(map(question, server.calls)) == [0, 0, 1, 1, 1, 1]


def test_a_vote_does_not_wait_for_a_check_that_cannot_be_run(server, tmp_path, monkeypatch):
    async def broken(self, slot):
        raise SandboxError("no sandbox")

    monkeypatch.setattr(Verifier, "_check", broken)
    server.script = lambda call: cheap(1, CHECKED)
    settings = {"samples": 4, "early_stop": True, "verify": True, "max_cost": 5} | PRICES
    results = harness(server, tmp_path, [1], **settings).run()
    assert (results.complete, results.passed, server.call_count) == (False, 1, 2)


@given(
    st.lists(
        st.tuples(st.sampled_from([None, 1, 1, 2]), st.sampled_from([None, "passed", "failed"])), max_size=9
    ),
    st.sampled_from([{"stop_at": 3}, {"early_stop": True}, {"early_stop": True, "select": "majority"}]),
)
def test_no_vote_is_decided_by_fewer_samples_than_were_said_to_be_needed(votes, stop):
    grading = Grading.of(Settings(rules="exact", samples=len(votes), **stop))
    tally, soonest = Tally(grading), 0
    for index, (answer, check) in enumerate(votes):
        soonest = max(soonest, index + tally.fewest_to_decide(len(votes) - index))
        tally.add(grade(index, Standing("stop", Reading(answer), check, answer), Spend(), (), grading))
        if tally.is_decided(len(votes) - index - 1, index + 1):
            assert index + 1 >= soonest
            break


def test_a_sample_that_overstays_makes_way_and_is_paid_for_once(server, tmp_path):
    others_done = threading.Event()

    async def script(call):
        if question(call) == 1:
            await opened(others_done)
        elif question(call) == 19:
            others_done.set()
        return cheap(1)

    server.script = script
    settings = {"concurrency": 1, "time_limit": 8, "max_cost": 0.5} | PRICES
    results = harness(server, tmp_path, [1] * 20, **settings).run()
    assert (results.passed, server.call_count, results.unsettled_cost) == (20, 20, None)


def test_replies_that_miss_a_solvers_deadline_count_at_their_cost(server, tmp_path):
    gate = threading.Event()

    async def script(call):
        if call.seed:
            await opened(gate)
        return cheap(1, CHECKED * (call.seed and not question(call)))

    server.script = script
    with agent(server, samples=4, seed=0, verify=True).solver(max_cost=0.405, run_dir=tmp_path) as solver:
        assert solver.solve(problem(0), time_limit=0.7).votes == {1: 1}
        gate.set()
        assert solver.solve(problem(1)).votes == {1: 4}
        wait_until(lambda: len(journal(tmp_path, "reply")) == 8)
    totals = open_run(tmp_path).totals
    assert (totals.complete, totals.total_cost, totals.unsettled_cost) == (True, 0.08, None)


def test_late_requests_hold_up_neither_the_next_problem_nor_the_close(server, tmp_path):
    server.script = lambda call: cheap(1) if question(call) else Fault("stall")
    with agent(server, concurrency=1, output=tmp_path / "out.json").solver(
        max_cost=1, run_dir=tmp_path / "run"
    ) as solver:
        assert "sending nothing" in solver.solve(problem(0), time_limit=0.5).reason
        assert solver.solve(problem(1), time_limit=30).answer == 1
        assert server.in_flight == 1
    assert (open_run(tmp_path / "run").totals.unsettled_cost, audit(tmp_path / "run").faults) == (0.1, [])


@pytest.mark.parametrize(("late", "sent"), [(cheap(1), 1), (Fault(500), 2)])
def test_a_problem_that_is_asked_again_waits_for_its_late_reply(server, late, sent):
    gate = threading.Event()

    async def script(call):
        await opened(gate)
        return cheap(1) if call.number else late

    server.script = script
    with agent(server).solver(max_cost=1) as solver:
        assert [solver.solve(problem(0), time_limit=s).answer for s in (0.2, 0.05)] == [None, None]
        gate.set()
        assert (solver.solve(problem(0), time_limit=30).answer, server.call_count) == (1, sent)


def test_a_solver_whose_journal_cannot_be_written_raises(server, tmp_path):
    def script(call):
        (tmp_path / "run" / "journal.jsonl").unlink()
        return cheap(1)

    server.script = script
    with (
        agent(server).solver(max_cost=1, run_dir=tmp_path / "run") as solver,
        pytest.raises(OSError, match="journal"),
    ):
        solver.solve(problem(0))

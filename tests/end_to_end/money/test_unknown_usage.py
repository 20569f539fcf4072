"""Token counts that cannot be true are unknown, and a cap counts such replies at their reservation."""

import pytest

from runner import Agent
from runner.actions.audit import audit
from runner.core.records import Completion
from testkit.library import MODELS, boxed, harness
from testkit.loopback import Fault, Reply

pytestmark = pytest.mark.usefixtures("keys")
TEXT = "step " * 680 + boxed(1)
PRICES = {"input_price": 0, "output_price": 100, "max_tokens": 1000}  # at most $0.10 a request
ZEROS = {"input_tokens": 0, "output_tokens": 0}


def twenty(server, folder, reply, prefix="compatible", **settings):
    server.script = lambda call: reply
    return harness(
        server, folder, [1] * 4, prefix, **{"samples": 5, "max_cost": 0.45} | PRICES | settings
    ).run()


@pytest.mark.parametrize("prefix", MODELS)
@pytest.mark.parametrize("stream", [True, False])
def test_zero_counts_for_a_reply_with_text_are_not_free(server, tmp_path, prefix, stream):
    results = twenty(server, tmp_path, Reply(TEXT, **ZEROS), prefix, stream=stream)
    assert (server.call_count, results.total_cost, results.unsettled_cost) == (4, None, 0.4)
    assert results.results[0].samples[0].output_tokens is None


@pytest.mark.parametrize(
    ("prefix", "reply"),
    [
        ("compatible", Reply(TEXT, output_tokens=0)),
        ("compatible", Reply(TEXT, input_tokens=0, output_tokens=1)),
        ("compatible", Reply(boxed(1), input_tokens=0)),
        ("compatible", Reply(TEXT, input_tokens=-1, output_tokens=-1, cost=0)),
        ("compatible", Reply(TEXT, cost=0, **ZEROS)),
        ("compatible", Reply(reasoning=TEXT, output_tokens=0)),
        ("compatible", Reply(tool_calls=[("think", {"thought": "on"})], output_tokens=0)),
        ("openai", Reply(finish="length", **ZEROS)),  # all of it went on hidden reasoning
        ("anthropic", Reply(TEXT, output_tokens=1)),  # the count with which a stream begins
        ("gemini", Reply(TEXT, output_tokens=30, reasoning_tokens=30)),
    ],
)
def test_other_counts_that_cannot_be_true(server, tmp_path, prefix, reply):
    results = twenty(server, tmp_path, reply, prefix)
    assert (server.call_count, results.total_cost) == (4, None)


def test_zero_counts_in_a_batch(server, tmp_path):
    results = twenty(server, tmp_path, Reply(TEXT, **ZEROS), "openai", batch=True, max_cost=0.225)
    assert (server.call_count, results.unsettled_cost) == (4, 0.2)


@pytest.mark.parametrize("reply", [Reply(TEXT, cost=0), Fault("overflow")])
def test_what_is_really_free_stays_free(server, tmp_path, reply):
    results = twenty(server, tmp_path, reply)
    assert (results.complete, results.total_cost, results.unsettled_cost) == (True, 0, None)


def test_a_reply_that_a_gateway_gave_up_on_may_be_billed(server, tmp_path):
    results = twenty(server, tmp_path, Fault(504, delay=0.3))
    assert (server.call_count, results.unsettled_cost) == (4, 0.4)


@pytest.mark.parametrize("priced", [True, False])
def test_zero_counts_in_an_old_journal_count_against_the_cap(server, tmp_path, monkeypatch, priced):
    reply, folder = Reply(TEXT, **ZEROS), tmp_path / "run"
    unpriced = {} if priced else {"input_price": None, "output_price": None}
    with monkeypatch.context() as as_released:
        as_released.setattr(Completion, "believed", lambda self: self, raising=False)
        twenty(server, tmp_path, reply, samples=1, max_cost=None, run_dir=folder, **unpriced)
    assert audit(folder).faults == []
    twenty(server, tmp_path, reply, max_cost=0.65, run_dir=folder)
    assert server.call_count == 6


def test_a_host_that_bills_past_the_reservation_is_remembered_from_problem_to_problem(server, tmp_path):
    server.script = lambda call: Reply(boxed(1), cost=0.4)
    agent = Agent("compatible/m", base_url=server.base_url(), verify=False, **PRICES)
    for numbers in (range(3), range(3, 5)):
        with agent.solver(max_cost=1, run_dir=tmp_path) as solver:
            for number in numbers:
                solver.solve(f"Question {number}")
    assert server.call_count == 2

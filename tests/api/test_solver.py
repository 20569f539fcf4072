"""Many problems through one solver."""

import numpy as np
import pytest

from runner import Agent, AIMOBenchmark, Harness, InputError
from runner.actions.audit import audit
from runner.runs.finder import open_run
from testkit.commands import ROOT, journal, question, read_json, write_problems
from testkit.library import boxed
from testkit.loopback import Fault, Reply
from testkit.loopback.script import default_script

PRICES = {"input_price": 0, "output_price": 1000, "max_tokens": 20}


def agent(server, **settings):
    return Agent("compatible/m", base_url=server.base_url(), **{"verify": False, **settings})


def problem(number):
    return f"Question {number}: [[{number}]]"


def test_a_restarted_solver_pays_only_for_what_is_new(server, tmp_path):
    for count in (2, 3):
        with agent(server, samples=2).solver(run_dir=tmp_path, time_limit=100 * count) as solver:
            solutions = [solver.solve(problem(n)) for n in (*range(count), 0)]
        assert [(s.answer, s.votes, s.reason) for s in solutions] == [
            (n, {n: 2}, None) for n in (*range(count), 0)
        ]
        assert server.call_count == 2 * count
    assert [result.answer for result in open_run(tmp_path).problem_results()] == [0, 1, 2]
    assert audit(tmp_path).faults == []
    with pytest.raises(InputError, match="temperature"):
        agent(server, samples=2, temperature=1).solver(run_dir=tmp_path)


def test_one_cap_holds_for_all_problems_and_across_a_restart(server, tmp_path):
    server.script = lambda call: Reply(boxed(1), output_tokens=20)
    solutions = []
    for numbers in (range(3), range(3, 8)):
        with agent(server, **PRICES).solver(max_cost=0.11, run_dir=tmp_path) as solver:
            solutions += [solver.solve(problem(n)) for n in numbers]
    assert [s.cost for s in solutions] == [0.02] * 5 + [0] * 3
    assert server.call_count == 5 and "cost cap" in solutions[-1].reason


def test_a_problem_that_takes_its_whole_share_leaves_the_rest_and_can_be_asked_again(server, tmp_path):
    slow = Reply("word " * 1000, chunk_interval=0.05, chunk_chars=5)
    server.script = lambda call: slow if question(call) == 0 else default_script(call)
    with agent(server).solver(time_limit=100, problems=100, run_dir=tmp_path) as solver:
        first, second = solver.solve(problem(0)), solver.solve(problem(1), time_limit=50)
        server.script = default_script
        assert (first.answer, second.answer, solver.solve(problem(0), time_limit=40).answer) == (None, 1, 0)
    assert "time limit" in first.reason
    assert open_run(tmp_path).totals.complete


def test_the_reason_tells_the_hosts_fault_from_the_models(server):
    replies = [Reply("Hard to say."), Reply("Let", finish="length"), Fault(400, message="no such thing")]
    server.script = lambda call: replies[question(call)]
    with agent(server).solver() as solver:
        reasons = [solver.solve(problem(n)).reason for n in range(3)]
    assert "no answer" in reasons[0] and "truncated" in reasons[1] and "no such thing" in reasons[2]
    with pytest.raises(InputError, match="closed"):
        solver.solve(problem(0))
    server.script = lambda call: Fault(401)
    with agent(server).solver() as solver, pytest.raises(InputError, match="401"):
        solver.solve(problem(0))


def test_checks_run_for_each_problem(server, tmp_path):
    server.script = lambda call: (
        f"```python\nprint(sum(range(4)) == answer)\n```\n{boxed(5 + question(call))}"
    )
    with agent(server, verify=True).solver(run_dir=tmp_path) as solver:
        assert [solver.solve(problem(n)).answer for n in range(2)] == [5, 6]
    assert [record["status"] for record in journal(tmp_path, "check")] == ["failed", "passed"]


def test_the_folder_of_solve_holds_one_problem(server, tmp_path):
    solving = agent(server, run_dir=tmp_path)
    assert solving.solve(problem(1)) == 1
    with pytest.raises(InputError, match="solver"):
        solving.solve(problem(2))


def test_an_agent_is_made_from_a_shipped_config(server):
    config = ROOT / "configs" / "classic.toml"
    made = Agent.from_config(config, model="compatible/m", base_url=server.base_url(), verify=False)
    assert made.solve(problem(1234)) == 234


def test_odd_text_is_solved_and_spoils_nothing_after_it(server, tmp_path):
    texts = [np.str_(problem(0)), problem(1) + " \ud83d", problem(2)]
    with agent(server).solver(problems=np.int64(3), run_dir=tmp_path) as solver:
        assert [solver.solve(text).answer for text in texts] == [0, 1, 2]
    assert audit(tmp_path).faults == []
    assert [agent(server).solve(text) for text in texts[:2]] == [0, 1]


def test_the_agents_output_is_written_for_all_problems(server, tmp_path):
    with agent(server, output=tmp_path / "out.json").solver() as solver:
        for number in (4, 5):
            solver.solve(problem(number))
    assert [result["answer"] for result in read_json(tmp_path / "out.json")["results"]] == [4, 5]


def test_the_working_directory_may_change_between_problems(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with agent(server).solver(run_dir="run") as solver:
        solver.solve(problem(1))
        with pytest.raises(InputError, match=r"close\(\) the solver"):
            agent(server).solver(run_dir="run")
        monkeypatch.chdir(tmp_path / "run")
        assert solver.solve(problem(2)).answer == 2
    assert read_json(tmp_path / "run" / "results.json")["total"] == 2


def test_a_key_that_is_revoked_midway_loses_no_vote_under_confidence(server, tmp_path):
    server.script = lambda call: Fault(401) if question(call) else Reply(boxed(0), logprobs=[[-0.1, -3]])
    confident = agent(server, select="confidence", concurrency=1)
    with confident.solver() as solver:
        assert solver.solve(problem(0)).answer == 0
        assert "401" in solver.solve(problem(1)).reason
    results = Harness(confident, AIMOBenchmark(write_problems(tmp_path / "set.jsonl", [0, 1]))).run()
    assert (results.complete, results.passed) == (False, 1)
    server.script = lambda call: Reply("I cannot tell.")
    with pytest.raises(InputError, match="log-probabilities"):
        confident.solve(problem(0))


def test_turns_taken_after_a_time_limit_are_not_paid_for_again(server, tmp_path):
    thought = Reply(tool_calls=[("think", {"thought": "on"})])
    with agent(server, tools=["think"]).solver(run_dir=tmp_path) as solver:
        for most in (1, 3):
            server.script = lambda call, most=most: (
                thought if len(journal(tmp_path, "reply")) < most else Fault("stall_midway")
            )
            assert solver.solve(problem(7), time_limit=0.7).answer is None
        server.script = lambda call: boxed(7)
        assert solver.solve(problem(7)).answer == 7
    turns = [reply.get("turn", 0) for reply in journal(tmp_path, "reply")]
    assert turns == list(range(len(turns)))

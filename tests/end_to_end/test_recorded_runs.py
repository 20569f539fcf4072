"""Real recorded runs give their published scores. See docs/evidence.md for the sources."""

import pytest

from runner import Agent, AIMOBenchmark, Harness
from runner.actions.rescore import rescore
from runner.comparison.pair import compare_runs
from runner.runs.finder import open_run

AIMO3_RUNS = {
    "gpt-oss-120b_run1": (40, 0.8, 0.7, 0.65, 26),
    "gpt-oss-120b_run2": (38, 0.7, 0.5, 0.55, 24),
    "gpt-oss-20b": (37, 0.7, 0.6, 0.625, 22),
    "deepseek-reasoner": (49, 0.8, 0.8, 0.8, 25),
}
VARIANTS = ("Baseline", "EmptyCheatsheet", "DynamicCheatsheet_Cumulative")


def replay(data, name, problems="problems/aimo3_reference.csv", **settings):
    agent = Agent(f"replay/{data}/replay/{name}.jsonl")
    return Harness(agent, AIMOBenchmark(data / problems), verify=False, select="majority", **settings).run()


@pytest.mark.parametrize("name", AIMO3_RUNS)
def test_aimo3_runs(name, shared_data, tmp_path):
    full = replay(shared_data, f"aimo3_{name}", samples=8, run_dir=tmp_path)
    reduced = rescore(open_run(tmp_path), {"rules": "mod1000"}, {})[0].totals
    figures = (full.outcomes["correct"], full.metrics["pass@8"], full.pass_rate, full.metrics["maj@8"])
    assert (*figures, reduced.outcomes["correct"]) == AIMO3_RUNS[name]
    stopped = replay(shared_data, f"aimo3_{name}", samples=8, early_stop=True, concurrency=1)
    assert [problem.answer for problem in stopped.results] == [problem.answer for problem in full.results]
    assert stopped.outcomes["skipped"] > 0


@pytest.mark.parametrize(("contest", "solved"), [("aime24", [7, 11, 15]), ("aime25", [2, 7, 11])])
def test_aime_runs(contest, solved, shared_data):
    problems = f"replay/{contest}_problems.jsonl"
    assert [
        replay(shared_data, f"{contest}_claude-3-5-sonnet_{v}", problems).passed for v in VARIANTS
    ] == solved


def test_two_runs_of_one_model_are_not_called_different(shared_data, tmp_path):
    for run in ("run1", "run2"):
        replay(shared_data, f"aimo3_gpt-oss-120b_{run}", samples=8, run_dir=tmp_path / run)
    comparison = compare_runs(open_run(tmp_path / "run1"), open_run(tmp_path / "run2"), 0.05)
    assert comparison.p_value > 0.05
    assert (comparison.verdict, comparison.base.caveats, comparison.new.caveats) == ("inconclusive", [], [])

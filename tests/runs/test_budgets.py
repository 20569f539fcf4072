"""The curve of accuracy against token budget, held to `aimo rescore --max-tokens`."""

import random

import pytest
from msgspec import structs

from runner.actions.rescore import rescore
from runner.core.records import Problem, Usage
from runner.runs.budgets import BudgetCurve
from runner.runs.entries import Reopened
from testkit.journals import NOBODY, boxed, make_run, reply
from testkit.pages import PROBLEMS, tool_turn

WITH_A_COPY = [*PROBLEMS, Problem("copy", PROBLEMS[0].text, PROBLEMS[0].answers)]


def budget_curve(run):
    curve = BudgetCurve(run)
    for row in range(len(run.problems)):
        curve.add(row, run.graded(row))
    return curve.points()


def earlier_records(kind, tokens):
    if kind == "turns":
        asking, ran = tool_turn(("python", "1", "1"))
        completion = structs.replace(asking.completion, usage=Usage(10, tokens))
        return [structs.replace(asking, completion=completion), ran]
    if kind == "one reply":
        return []
    first = reply("and so", finish="length" if kind == "hidden_token_cap" else "stop", tokens=tokens)
    return [first, Reopened(**NOBODY, fault=kind, error="drawn again")]


@pytest.mark.parametrize("kind", ["one reply", "turns", "hidden_token_cap", "identical_replies"])
def test_each_point_is_what_rescore_gives(tmp_path, kind):
    def records(problem, sample):
        draw = random.Random(f"{problem.id}{sample}")
        tokens = draw.choice([300, 512, 513, 1000, 3000])
        before = draw.choice([250, 290]) if kind == "hidden_token_cap" else draw.choice([100, 700, 2000])
        answer = problem.answers[0] if draw.random() < 0.7 else 99
        return [*earlier_records(kind, before), boxed(answer, tokens=tokens)]

    run = make_run(tmp_path, WITH_A_COPY, records, samples=4, max_tokens=4000)
    curve = budget_curve(run)
    assert curve[0][1] == 0 and curve[-1] == (4000, pytest.approx(run.totals.metrics["avg"]))
    for cap, share in curve:
        assert share == pytest.approx(rescore(run, {"max_tokens": cap}, {})[0].totals.metrics["avg"]), cap


@pytest.mark.parametrize(
    ("odd", "settings"),
    [
        ([boxed(1)], {}),
        ([boxed(1, tokens=1, reasoning="Far more than one token. " * 200)], {}),
        ([], {}),
        ([boxed(1, tokens=90)], {"early_stop": True}),
    ],
)
def test_there_is_none_without_true_counts_or_a_fair_score(tmp_path, odd, settings):
    def records(problem, sample):
        return odd if sample else [boxed(1, tokens=90)]

    assert budget_curve(make_run(tmp_path, PROBLEMS[:1], records, samples=2, **settings)) is None

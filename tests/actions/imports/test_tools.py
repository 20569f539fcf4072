"""Logs that evalscope, lighteval, gpt-oss and Inspect's agent wrote, held to those tools' own scores."""

import json
import shutil

import pyarrow.parquet
import pytest

from runner.core.errors import InputError
from testkit.commands import read_json
from testkit.logs import LOGS, RIGHT, completions, lines, outcomes

TWICE = [["correct"] * 2, ["correct"] * 2, ["correct", "wrong"], ["truncated"] * 2]


def their_score(imported):
    return imported.differences.theirs / imported.differences.judged


def by_gold(imported):
    found = {
        p.answers[0]: sorted(row) for p, row in zip(imported.run.problems, outcomes(imported), strict=True)
    }
    return [found[gold] for gold in (7, 42, 8, 5)]


@pytest.mark.parametrize("release", ["1.2", "1.14"])
@pytest.mark.parametrize("part", ["", "reviews", "reviews/m", "reviews/m/aime24_default.jsonl"])
def test_evalscope(take, release, part):
    run = LOGS / f"evalscope-{release}" / "sums"
    imported = take(run / part)
    assert by_gold(imported) == TWICE
    assert their_score(imported) == read_json(run / "reports/m/aime24.json")["metrics"][0]["score"]
    assert (imported.run.lock.name, imported.run.ledger.totals.output_tokens) == ("m", 1052)
    assert "Three and four." in [completion.reasoning for completion in completions(imported)]
    assert not imported.warnings
    assert not any("User" in problem.text for problem in imported.run.problems)


def test_evalscopes_reviews_are_read_without_the_rest_of_the_run(take):
    imported = take((LOGS / "evalscope-1.2/sums/reviews/m/aime24_default.jsonl").read_bytes())
    assert by_gold(imported)[:3] == TWICE[:3]
    assert ("1", "0", "42", "42", "correct", "2", "wrong") in imported.differences.rows


def test_a_bare_review_of_evalscope(take):
    score = {"prediction": RIGHT, "value": {"acc": 0.0}}
    imported = take(lines({"input": "Find x.", "target": "7", "sample_score": {"score": score}}))
    assert (outcomes(imported), len(imported.differences.rows)) == ([["correct"]], 1)


def test_evalscopes_predictions_are_refused_for_its_reviews(take):
    with pytest.raises(InputError, match=r"predictions.*import the run's folder"):
        take(LOGS / "evalscope-1.14/sums/predictions/m/aime24_default.jsonl")


def test_lighteval_has_an_empty_reply_for_a_failed_request(take):
    imported = take(LOGS / "lighteval/sums")
    assert outcomes(imported) == [["correct"], ["correct"], ["wrong"], ["correct"], ["failed"]]
    summary = read_json(next((LOGS / "lighteval/sums").rglob("results_*")))
    assert their_score(imported) == summary["results"]["all"]["pass@k:k=1&n=1"]
    settings = imported.run.settings
    assert (settings.label, settings.temperature, settings.max_tokens) == ("openai/m", 0.6, 500)


def test_lightevals_samples_have_verdicts_where_they_are_all_alike(take):
    imported = take(LOGS / "lighteval/twice")
    summary = read_json(next((LOGS / "lighteval/twice").rglob("results_*")))
    assert imported.run.totals.metrics["avg"] == summary["results"]["all"]["avg@n:n=2"]
    assert (imported.differences.judged, imported.differences.rows) == (6, [])


def test_lightevals_token_ids_show_what_reached_the_cap(take, tmp_path):
    shutil.copytree(LOGS / "lighteval/twice", folder := tmp_path / "own")
    rows = pyarrow.parquet.read_table(details := next(folder.rglob("*.parquet"))).to_pylist()
    for row in rows:
        row["model_response"]["output_tokens"] = [[1] * 500, [1] * 499]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), details)
    imported = take(folder)
    assert [completion.finish for completion in completions(imported)] == ["length", "stop"] * 4
    assert (imported.run.ledger.totals.output_tokens, imported.warnings) == (4 * 999, [])


def test_gpt_oss(take):
    imported = take(LOGS / "gpt-oss")
    assert outcomes(imported) == [["correct"] * 2] * 2 + [
        ["wrong", "correct"],
        ["correct"] * 2,
        ["failed"] * 2,
    ]
    assert their_score(imported) == read_json(next((LOGS / "gpt-oss").iterdir()))["score"]
    assert imported.run.lock.name == "m-low"
    assert [row[2:] for row in imported.differences.rows] == [("42", "42", "correct", "2", "wrong")] * 2


@pytest.mark.parametrize(
    "report",
    ["Correct Answer: 7", "<pre>Correct Answer: 8</pre><p>Correct Answer: 7</p>\n<p>Score: True</p>"],
)
def test_the_gold_of_simple_evals_is_the_last_in_its_report(take, report):
    turns = [("user", "Find x."), ("assistant", "Seven."), ("assistant", RIGHT)]
    conversation = [{"role": role, "content": content} for role, content in turns]
    imported = take(json.dumps({"convos": [conversation], "htmls": [report]}))
    assert (outcomes(imported), completions(imported)[0].reasoning) == ([["correct"]], "Seven.")


def test_inspects_agent_is_graded_on_what_it_submitted(take):
    imported = take(LOGS / "inspect/agent")
    assert (outcomes(imported), their_score(imported)) == ([["correct"]] * 4, 1)


@pytest.mark.parametrize("tool", ["evalscope-1.14", "lighteval"])
def test_a_set_of_values_is_graded_by_value(take, tool):
    imported = take(LOGS / tool / "parts")
    assert imported.run.lock.rules == "value"
    assert outcomes(imported) == [["correct"], ["correct"], ["wrong"], ["correct"]]
    assert their_score(imported) == 1
    assert [row[2:5] for row in imported.differences.rows] == [(r"\frac{1}{3}", "0.333333", "wrong")]


def test_the_integer_part_of_such_a_set_can_be_taken(take):
    imported = take(LOGS / "evalscope-1.14/parts", rules="exact", skip_bad_rows=True)
    assert (outcomes(imported), imported.run.lock.dataset.skipped_rows) == ([["correct"]], 3)

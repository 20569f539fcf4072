"""A sample is never counted twice, and an unfinished log is never a score."""

import gzip
import json
import shutil

import pytest

from runner.comparison.pair import compare_runs
from runner.core.errors import InputError
from testkit.commands import aimo_here
from testkit.logs import INSPECT_JSON, LOGS, RIGHT, WRONG, lines, outcomes

OLD_LM_EVAL = LOGS / "lm-eval-0.4.5"
ROW = {"id": "a", "problem": "Find x.", "answer": 7, "response": RIGHT}
OTHER = ROW | {"id": "b", "problem": "Find y."}


def inspect_log(status, logged, epochs=1, **spec):
    """Ten problems, of which `logged` are there and right in the first epoch."""
    output = {"choices": [{"message": {"content": RIGHT}, "stop_reason": "stop"}]}
    samples = [{"id": n, "input": f"Find x{n}.", "target": "7", "output": output} for n in range(logged)]
    plan = {"dataset": {"samples": 10, "sample_ids": list(range(10))}, "config": {"epochs": epochs}}
    return json.dumps({"status": status, "eval": {"model": "m", **plan, **spec}, "samples": samples})


def test_lm_evals_filters_need_no_names(take):
    imported = take(OLD_LM_EVAL)
    assert outcomes(imported) == [["correct"], ["correct"], ["wrong"], ["correct"]]
    assert (imported.differences.judged, imported.differences.theirs) == (4, 2)


def test_of_inspects_retries_only_the_newest_counts(take):
    first, newest = sorted((LOGS / "inspect/retried").iterdir())
    imported = take(newest, first)
    assert (imported.run.settings.samples, imported.run.totals.complete) == (1, True)
    assert imported.warnings == [f"log {first} is left out: {newest.name} is the newest log of that task"]


def test_the_newest_retry_goes_by_its_time_in_any_zone(take):
    newest = inspect_log("success", 10, task_id="t", created="2026-01-01T01:00:00-05:00")
    earlier = inspect_log("success", 4, task_id="t", created="2026-01-01T05:00:00+00:00")
    assert outcomes(take(newest, earlier)) == [["correct"]] * 10


def test_one_inspect_log_packed_and_not_counts_once(take):
    assert take(INSPECT_JSON, LOGS / "sums.json.gz").run.settings.samples == 2


def test_two_runs_of_one_task_are_two_samples_and_share_their_problems(take):
    imported = take(inspect_log("cancelled", 4, task_id="a"), inspect_log("success", 10, task_id="b"))
    assert sorted(map(sorted, outcomes(imported))) == [["correct"] * 2] * 4 + [["correct", "pending"]] * 6


def test_a_copy_of_a_file_counts_once_but_two_seeds_may_agree(take, tmp_path):
    assert outcomes(take(lines(ROW), lines(ROW))) == [["correct"]]
    for seed in (0, 1):
        (tmp_path / f"output-rs{seed}.jsonl").write_text(lines(ROW))
    assert outcomes(take(tmp_path, run_dir=str(tmp_path / "seeds"))) == [["correct"] * 2]


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        ({}, ["correct"]),
        ({"response": None, "error": "timeout"}, ["correct"]),
        ({"response": WRONG}, ["wrong", "correct"]),
    ],
)
def test_a_row_that_is_logged_again_under_its_number(take, earlier, expected):
    assert outcomes(take(lines(ROW | {"sample": 0} | earlier, ROW | {"sample": 0}))) == [expected]


def test_evalscopes_last_review_of_a_sample_counts(take):
    text = (LOGS / "evalscope-1.14/sums/reviews/m/aime24_default.jsonl").read_text()
    imported = take(text + text.splitlines()[0].replace("{7}", "{6}"))
    assert (outcomes(imported)[0], imported.run.settings.samples) == (["wrong", "correct"], 2)


@pytest.mark.parametrize("other", ["Find\u00a0-x.", "Find -x.\r\n", "Find\u200b –x."])
def test_spacing_makes_no_second_problem(take, other):
    imported = take(lines(ROW | {"problem": "Find -x."}, ROW | {"problem": other}))
    assert (outcomes(imported), imported.run.problems[0].id) == ([["correct"] * 2], "a")


@pytest.mark.parametrize("status", ["started", "cancelled", "error"])
@pytest.mark.parametrize("dataset", [{"sample_ids": list(range(10))}, {"samples": 10}])
def test_an_unfinished_inspect_log_is_incomplete(take, status, dataset):
    imported = take(inspect_log(status, 4, dataset=dataset))
    totals = imported.run.totals
    assert (totals.complete, totals.avg_bounds, totals.bounds) == (False, [0.4, 1], [0.4, 1])
    assert (totals.outcomes, totals.caveats) == ({"correct": 4, "pending": 6}, [])
    assert imported.run.stop.words == "its log holds no more"
    assert repr(status) in imported.warnings[0]


def test_an_unfinished_log_exits_3_and_passes_no_gate(take, tmp_path):
    take(inspect_log("success", 10), run_dir=str(tmp_path / "whole"))
    (tmp_path / "log").write_text(inspect_log("started", 4))
    assert "INCOMPLETE" in aimo_here("import", "log", "--run-dir", "part", cwd=tmp_path, expect=3).stdout
    aimo_here("compare", "whole", "part", "--gate", cwd=tmp_path, expect=4)


def test_epochs_that_never_began_are_missing_too(take, tmp_path):
    log = inspect_log("cancelled", 10, epochs=3)
    assert outcomes(take(log)) == [["correct", "pending", "pending"]] * 10
    assert take(log, samples=1, run_dir=str(tmp_path / "first")).run.totals.complete


def test_a_gap_among_epochs_keeps_its_place(take):
    log = json.loads(INSPECT_JSON) | {"status": "cancelled", "results": {"stderr": float("nan")}}
    log["samples"] = [s for s in log["samples"] if (s["id"], s["epoch"]) != ("q1", 1)]
    assert ["pending", "correct"] in outcomes(take(json.dumps(log)))


def test_a_limit_leaves_no_gap(take):
    assert take(inspect_log("success", 4, dataset={"samples": 10}, config={"limit": 4})).run.totals.complete


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (inspect_log("started", 4, dataset={}), r"does not show what it lacks.*eval-retry"),
        (inspect_log("started", 4, epochs=10**12), "lacks more than 100,000"),
    ],
)
def test_an_unfinished_log_that_cannot_be_bounded_is_refused(take, log, reason):
    with pytest.raises(InputError, match=reason):
        take(log)


@pytest.mark.parametrize("release", ["1.2", "1.14"])
def test_a_sample_that_evalscope_ignored_is_missing(take, release):
    totals = take(LOGS / f"evalscope-{release}/ignored").run.totals
    assert (totals.complete, totals.total, totals.outcomes["pending"]) == (False, 5, 1)


@pytest.mark.parametrize("lost", [["reports"], ["reports", "reviews"]])
def test_a_run_that_evalscope_never_ended_is_refused(take, tmp_path, lost):
    shutil.copytree(LOGS / "evalscope-1.14/sums", run := tmp_path / "own", ignore=lambda *_: lost)
    (run / "configs").mkdir()
    with pytest.raises(InputError, match="unfinished; finish it with --use-cache"):
        take(run)


def test_lm_evals_summary_shows_that_its_samples_were_cut_short(take, tmp_path):
    samples = next(shutil.copytree(OLD_LM_EVAL, tmp_path / "own").glob("samples_*"))
    samples.write_text("".join(samples.read_text().splitlines(keepends=True)[:2]))
    assert take(samples).run.totals.outcomes == {"correct": 2, "pending": 2}


def test_a_file_that_nemo_skills_is_still_writing_is_refused(take, tmp_path):
    (file := tmp_path / "output-rs0.jsonl-async").write_text(lines(ROW))
    with pytest.raises(InputError, match="has not finished"):
        take(file)


def test_a_folder_with_such_a_file_is_refused_too(take, tmp_path):
    (tmp_path / "output-rs0_chunk_0.jsonl").write_text(lines(ROW))
    (tmp_path / "output-rs0_chunk_1.jsonl-async").write_text(lines(OTHER))
    with pytest.raises(InputError, match="has not finished"):
        take(tmp_path)


def test_chunks_count_once_for_each_seed_merged_or_not(take, tmp_path):
    for seed in (0, 1, 2):
        for chunk, row in enumerate((ROW, OTHER)):
            (tmp_path / f"output-rs{seed}_chunk_{chunk}.jsonl").write_text(lines(row))
    (tmp_path / "output-rs0.jsonl").write_text(lines(ROW, OTHER))
    assert outcomes(take(tmp_path)) == [["correct"] * 3] * 2


def test_a_gzipped_copy_counts_once(take):
    assert outcomes(take(lines(ROW), gzip.compress(lines(ROW).encode()))) == [["correct"]]


def test_a_number_that_several_samples_share_drops_none_of_them(take):
    rows = (ROW | {"epoch": 3, "response": reply} for reply in (RIGHT, RIGHT, WRONG))
    assert outcomes(take(lines(*rows))) == [["correct", "correct", "wrong"]]


def test_a_torn_last_line_is_no_row_to_skip(take):
    with pytest.raises(InputError, match=r"line 2: .*unfinished or cut off"):
        take(lines(ROW, OTHER)[:-9], skip_bad_rows=True)


def test_fewer_samples_make_no_score_of_a_log_that_hides_its_size(take):
    with pytest.raises(InputError, match="does not show what it lacks"):
        take(inspect_log("started", 4, epochs=2, dataset={}), samples=1)


def test_documents_that_lm_eval_was_told_to_pass_over_are_not_missing(take, tmp_path):
    summary = next(shutil.copytree(OLD_LM_EVAL, tmp_path / "own").glob("results_*"))
    counts = {"results": {"old": {"sample_len": 4}}, "n-samples": {"old": {"effective": 30}}}
    summary.write_text(json.dumps(counts))
    assert take(summary.parent).run.totals.complete


def test_a_comparison_bounds_the_problems_that_a_log_lacks(take, tmp_path):
    def run(name, status, logged, wrong=()):
        log = json.loads(inspect_log(status, logged))
        for number in wrong:
            log["samples"][number]["output"] = {"choices": [{"message": {"content": WRONG}}]}
        return take(json.dumps(log), run_dir=str(tmp_path / name)).run

    whole, part = run("whole", "success", 10, range(4, 10)), run("part", "started", 4)
    assert compare_runs(part, whole, 0.05).base.bounds == (0.4, 1)
    assert compare_runs(part, whole, 0.05).base.unpaired == []
    both = compare_runs(part, run("longer", "started", 6), 0.05)
    assert (both.base.bounds, both.new.bounds) == ((0.4, 1), (0.6, 1))
    # It is wrong on all that it logged, and may still end ahead.
    behind = compare_runs(whole, run("behind", "started", 4, range(4)), 0.05)
    assert (behind.base.score, behind.new.bounds, behind.at_best[0]) == (0.4, (0, 0.6), 0.2)

"""`aimo rescore --max-tokens`: the score at a lower cap."""

import pytest
from msgspec.structs import replace

from runner.actions.rescore import rescore
from runner.core.errors import InputError
from runner.core.records import Try, Usage
from runner.runs.caveats.fates import CAUSES
from runner.runs.entries import EARLY_STOP, Checked, Released, Reopened, Skipped
from runner.runs.run import Run
from testkit.commands import aimo_here, read_json
from testkit.journals import NOBODY, boxed, reply
from testkit.pages import tool_turn
from testkit.stored import contents, plain_run

HOST_ENDED = reply("Let us see", "length", tokens=4096)


def right(problem, tokens, **fields):
    return boxed(problem.answers[0], tokens=tokens, **fields)


def reopened(fault):
    return Reopened(**NOBODY, fault=fault, error=CAUSES[fault])


def with_completion(record, **changes):
    return replace(record, completion=replace(record.completion, **changes))


@pytest.fixture
def at(tmp_path):
    """The totals at a cap, of 3 problems × 4 samples that were taken at 32,000."""

    def totals(cap, records, **settings):
        folder = plain_run(tmp_path / "run", records, **{"max_tokens": 32_000, **settings})
        return rescore(Run(folder), {"max_tokens": cap}, {})[0].totals

    return totals


def test_a_longer_reply_is_truncated_and_the_run_is_left_as_it_was(tmp_path):
    def records(problem, sample):
        answer = problem.answers[0]
        checked = right(problem, 1000 * (sample + 1), claimed=answer, check_due=True, cost=0.25)
        return [checked, Checked(**NOBODY, answer=answer, status="passed")]

    before = contents(folder := plain_run(tmp_path / "run", records, max_tokens=4000))
    said = aimo_here("rescore", "run", "--max-tokens", 2000, "--output", "out.json", cwd=tmp_path).stdout
    found = read_json(tmp_path / "out.json")
    assert (found["metrics"]["avg"], found["truncated_share"], found["mean_output_tokens"]) == (
        0.5,
        0.5,
        1750,
    )
    assert (found["complete"], found["caveats"], found["total_cost"]) == (True, [], 3)
    assert [
        (s["answer"], s["outcome"], s["check"], s["output_tokens"]) for s in found["results"][1]["samples"]
    ] == [
        (1, "correct", "passed", 1000),
        (1, "correct", "passed", 2000),
        *[(None, "truncated", None, 2000)] * 2,
    ]
    assert "as if --max-tokens had been 2000" in said
    assert contents(folder) == before
    assert rescore(Run(folder), {"max_tokens": 4000}, {})[0].results == Run(folder).results


def test_the_cap_is_for_each_turn_and_later_turns_are_ignored(at):
    def records(problem, sample):
        asking, ran = tool_turn(("python", "1", "1"))
        asking = with_completion(asking, usage=Usage(10, 3000 if sample else 1500))
        return [asking, ran, right(problem, 1500, turn=1)]

    totals = at(2000, records)
    assert totals.outcomes == {"correct": 3, "truncated": 9}
    assert totals.mean_output_tokens == (3000 + 3 * 2000) / 4


def test_a_higher_cap_is_refused(at):
    with pytest.raises(InputError, match="32,001 is above the cap of 32,000"):
        at(32_001, lambda problem, _: [right(problem, 5)])


def test_missing_counts_are_refused_only_where_they_matter(at):
    def records(problem, sample):
        uncounted = [right(problem, None, reasoning="x" * 500), reply("y" * 5000, "length")]
        return [uncounted[sample] if sample < 2 else right(problem, 50)]

    assert at(1000, records).outcomes == {"correct": 9, "truncated": 3}
    with pytest.raises(InputError, match="no count of output tokens for 3 samples"):
        at(100, records)


@pytest.mark.parametrize("ended", [HOST_ENDED, with_completion(HOST_ENDED, lowered_cap=4096)])
def test_a_run_that_its_host_capped_has_a_score_at_that_cap(at, ended):
    def records(problem, sample):
        return [ended if sample % 2 else right(problem, 900)]

    assert not at(8000, records).complete
    totals = at(4096, records)
    assert (totals.complete, totals.metrics["avg"], totals.caveats) == (True, 0.5, [])


@pytest.mark.parametrize("cap", [4096, 2000])
def test_continuing_does_not_launder_the_long_replies(at, cap):
    def records(problem, sample):
        first = [HOST_ENDED, reopened("hidden_token_cap")] if sample % 2 else []
        return [*first, right(problem, 900)]

    totals = at(cap, records)
    assert (totals.complete, totals.metrics["avg"], totals.mean_output_tokens) == (True, 0.5, (900 + cap) / 2)


def test_a_sample_that_was_not_known_to_reach_the_cap_keeps_its_second_draw(at):
    def records(problem, _):
        return [HOST_ENDED, reopened("hidden_token_cap"), right(problem, 5000)]

    assert at(8000, records).outcomes == {"correct": 12}


def test_another_models_long_reply_does_not_truncate_the_sample(at):
    def records(problem, sample):
        other = [
            with_completion(right(problem, 5000), model="fallback"),
            reopened("model_name_changed"),
        ]
        return [*(other if sample == 3 else ()), with_completion(right(problem, 900), model="m")]

    assert at(2000, records).outcomes == {"correct": 12}


def test_a_cut_reply_stays_in_doubt(at):
    cut = Released(**NOBODY, lost=None, tried=Try(0, 50, 1, output_bytes=500, error="cut"))
    assert not at(2000, lambda problem, _: [cut, right(problem, 10)]).complete


def test_early_stop_does_not_stand_on_votes_that_the_cap_takes_away(at):
    def records(problem, sample):
        tokens = 5000 if problem.id == "p1" else 900
        return [right(problem, tokens) if sample < 2 else Skipped(**NOBODY, reason=EARLY_STOP)]

    assert at(5000, records, stop_at=2).complete
    totals = at(2000, records, stop_at=2)
    assert (totals.complete, totals.bounds, totals.outcomes["pending"]) == (False, [2 / 3, 1], 2)

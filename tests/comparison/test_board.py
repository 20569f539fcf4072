"""Service figures, recommendations, leaderboards and comparisons of runs made from journal records."""

import csv
import json

import pytest
from msgspec import structs

from runner.comparison.board import make_board
from runner.comparison.pair import compare_runs
from runner.core.records import Problem, Try, Usage
from runner.reports.comparison import comparison_text
from runner.reports.leaderboard import FORMS, board_markdown, board_text
from runner.runs.entries import Failed, Released, ToolsRan
from runner.runs.folder import GATE, SWEEP, SweepIndex
from runner.runs.gate_file import CellVerdict, Gate
from runner.runs.lock import write_json
from runner.runs.run import Run
from runner.runs.service import Service, Spread
from testkit.journals import NOBODY, boxed, make_run

PROBLEMS = [Problem(f"p{n}", f"Question {n}", (1,)) for n in range(10)]
STREAMED = Try(began=0, seconds=3, in_flight=4, first_token=1)


def lost(error, cost=0.0, **fields):
    return Released(**NOBODY, lost=cost, tried=Try(began=0, seconds=50, in_flight=4, error=error, **fields))


@pytest.fixture
def host(tmp_path):
    """`right` of each problem's samples are correct, and `before` comes ahead of each reply."""

    def make(label, right=8, tried=STREAMED, cost=0.01, before=(), problems=PROBLEMS, samples=8, **settings):
        def records(_problem, sample):
            return [*before, boxed(int(sample < right), tokens=200, cost=cost, tried=tried)]

        return make_run(tmp_path / label, problems, records, label=label, samples=samples, **settings)

    return make


def dead_run(folder):
    return make_run(folder, PROBLEMS, lambda *_: [Failed(**NOBODY, error="503")], label="dead", samples=8)


def with_lock(run, **changes):
    return Run(run.folder, (structs.replace(run.lock, **changes), run.problems))


def labelled(runs, labels):
    return [run.with_settings(label=label) for run, label in zip(runs, labels, strict=True)]


def advice(runs):
    return make_board(runs).datasets["set.jsonl"]


def service_figures(run):
    return run.measures.service


def test_failed_tries_count_as_errors_but_not_as_times_and_our_own_doing_is_no_fault(host):
    service = service_figures(
        host("a", right=4, before=[lost("server"), lost("rate_limit"), lost("cancelled")])
    )
    assert service == Service(
        tries=320,
        errors={"rate_limit": 80, "server": 80},
        fault_rate=0.5,
        limited_rate=0.25,
        first_token_seconds=Spread(1, 1),
        tokens_per_second=Spread(100, 100),
        seconds=Spread(3, 3),
        sample_seconds=Spread(3, 3),
        concurrency=Spread(4, 4),
        cost_per_correct=pytest.approx(0.02),
    )


def test_what_cannot_be_known_is_null(host):
    assert service_figures(host("old", tried=None, cost=None)) == Service()
    whole = service_figures(host("whole", tried=structs.replace(STREAMED, first_token=None), right=0))
    assert (whole.first_token_seconds, whole.tokens_per_second, whole.cost_per_correct) == (None, None, None)
    assert whole.seconds.p50 == 3
    buffered = service_figures(host("buffered", tried=structs.replace(STREAMED, first_token=2.999)))
    assert buffered.tokens_per_second is None


@pytest.mark.parametrize(("read_until", "bytes_before_lag"), [(3.7, 990), (3.0, 625)])
def test_our_pause_in_reading_does_not_count_against_a_host(host, read_until, bytes_before_lag):
    """The stream ends at 3 s, early or late in the pause."""
    paused = structs.replace(
        STREAMED, seconds=read_until, read_lag=0.75, output_bytes=1000, bytes_before_lag=bytes_before_lag
    )
    service = service_figures(host("a", tried=paused))
    assert (service.seconds.p50, service.tokens_per_second.p50) == pytest.approx((3, 100), rel=0.02)


def test_reasoning_that_was_never_sent_does_not_make_a_host_fast(tmp_path):
    reply = boxed(1, tried=STREAMED)
    hidden = structs.replace(reply, completion=structs.replace(reply.completion, usage=Usage(9, 5200, 5000)))
    assert service_figures(make_run(tmp_path, PROBLEMS, lambda *_: [hidden])).tokens_per_second.p50 == 100


def test_the_choices_are_among_those_not_shown_to_be_worse(host, tmp_path):
    runs = [
        host("worse", right=4, cost=0.0001),
        host("sound"),
        dead_run(tmp_path / "dead"),
        host("quick", tried=structs.replace(STREAMED, seconds=2), cost=0.02),
        host("flaky", cost=0.005, before=[lost("cut", output_bytes=9)]),
    ]
    lines, found = make_board(runs).cells, advice(runs).recommendation
    assert ([line.label for line in lines], found.candidates) == (
        ["sound", "quick", "flaky", "worse", "dead"],
        ["sound", "quick", "flaky"],
    )
    assert [choice.label for choice in found.choices.values()] == ["flaky", "quick", None]
    assert "cut replies" in found.cheapest.caveats["flaky"][0]
    assert found.most_reliable.message.startswith("cannot separate sound and quick")
    assert (lines[-1].against_best, lines[-1].estimate.value) == (None, None)


def test_unsettled_cost_can_take_away_the_lowest_price(host):
    found = advice([host("sound"), host("flaky", cost=0.009, before=[lost("cut", 0.005)])]).recommendation
    assert (found.cheapest.label, found.cheapest.among) == (None, ["flaky", "sound"])
    assert "up to $0.014" in found.cheapest.message


def test_hosts_left_to_different_default_caps_are_said_to_differ(host):
    asked = [host("a", max_tokens=32768), host("b", max_tokens=8192)]
    runs = [with_lock(run, asked={}) for run in asked]
    assert "default token caps differ: 32,768 for a; 8,192 for b" in board_markdown(make_board(runs))
    assert "default token caps differ" in comparison_text(compare_runs(*runs, 0.05))
    assert advice(asked).differences == []


def test_the_mean_weighs_datasets_alike_and_config_order_can_be_kept(host):
    runs = [host("a1", 2), host("a2", 1, samples=2), host("b1", 8), host("b2", 1, samples=2), host("c1", 8)]
    runs = labelled(runs, "aabbc")
    found = json.loads(FORMS[".json"](make_board(runs, "xyxyx")))
    assert [(mean["label"], mean["score"]) for mean in found["means"]] == [
        ("b", 0.75),
        ("a", 0.375),
        ("c", None),
    ]
    assert found["total_cost"] == pytest.approx(2.8)
    kept = json.loads(FORMS[".json"](make_board(runs, "xyxyx", keep_order=True)))
    assert [cell["label"] for cell in kept["cells"] + kept["means"]] == list("abcababc")
    assert kept["cells"][0]["against_best"]["label"] == "b"


@pytest.mark.parametrize(("small", "large", "is_worse"), [((7, 1), (4, 6), True), ((4, 5), (6, 4), False)])
def test_the_mean_is_tested_with_the_weights_that_it_is_taken_with(host, small, large, is_worse):
    """With each problem weighing the same, the large set would decide, and the other way."""
    sets = {"x": (small, PROBLEMS[:4]), "y": (large, [Problem(f"q{n}", f"Q{n}", (1,)) for n in range(40)])}
    runs = [host(f"{n}{i}", r, problems=own) for n, (pair, own) in sets.items() for i, r in enumerate(pair)]
    best, other = make_board(labelled(runs, "abab"), "xxyy").means
    assert other.against_best.difference == pytest.approx(other.score - best.score)
    assert (other.label, other.against_best.is_worse) == ("b", is_worse)


def test_the_terminal_fits_80_columns_and_cuts_no_label(host, tmp_path):
    labels = ["together/openai/gpt-oss-120b (thinking=high, temperature=0.6)", "模型", "dead"]
    runs = [host("a", before=[lost("cut", 1.0, output_bytes=9)]), host("b", 3), dead_run(tmp_path / "dead")]
    lines = board_text(make_board(labelled(runs, labels))).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines.count(labels[0]) == 1


def test_every_form_has_the_gates_verdict(host, tmp_path):
    verdict = CellVerdict(
        label="a",
        dataset="set",
        verdict="regression",
        difference=-0.25,
        samples=8,
        folder="a",
        baseline="May",
    )
    write_json(tmp_path / SWEEP, SweepIndex(created="", cells=()))
    write_json(tmp_path / GATE, Gate(verdict="regression", margin=0.05, cells=(verdict,)))
    shown = make_board([host("a")])
    assert all("regression: -25.0 points" in text for text in (board_text(shown), board_markdown(shown)))
    (row,) = csv.DictReader(FORMS[".csv"](shown).splitlines())
    assert (row["gate_verdict"], row["gate_difference"]) == ("regression", "-0.25")
    assert json.loads(FORMS[".json"](shown))["cells"][0]["gate"]["verdict"] == "regression"


def test_cuts_leave_no_gap_to_blame(host):
    unfair = compare_runs(host("sound"), host("short", 3, before=[lost("cut", output_bytes=500)]), 0.05)
    assert (unfair.difference, unfair.new.bounds, unfair.new.service.errors) == (None, (0, 1), {"cut": 80})
    fair = compare_runs(host("sound"), host("retaken", 3, before=[lost("cut", output_bytes=5)]), 0.05)
    assert (fair.difference, fair.notes) == (-0.625, [])
    assert [caveat.kind for caveat in fair.new.caveats] == ["cut_replies"]


def test_a_comparison_blames_a_caveat_only_for_a_real_gap(host):
    garbled = [ToolsRan(**NOBODY, turn=0, results=(), malformed=1)]
    blamed = comparison_text(compare_runs(host("sound"), host("garbling", 3, before=garbled), 0.05))
    assert "The gap may be due to malformed tool calls in the new run" in blamed
    level = compare_runs(host("sound"), host("level", before=garbled), 0.05)
    assert (level.notes, [caveat.kind for caveat in level.new.caveats]) == ([], ["malformed_tool_calls"])


def test_a_dead_host_shows_no_difference(host, tmp_path):
    comparison = compare_runs(host("sound"), dead_run(tmp_path / "dead"), 0.05)
    assert (comparison.difference, comparison.new.score, comparison.verdict) == (None, None, "inconclusive")
    assert "-100" not in comparison_text(comparison)
    assert repr(comparison) == "<Comparison of 'dead' with 'sound': inconclusive, a run is incomplete>"


def test_copies_of_a_problem_are_not_more_problems(host):
    copies = [Problem(f"p{n}", f"Question {n % 3}", (1,)) for n in range(30)]
    comparison = compare_runs(host("a", problems=copies), host("b", 6, problems=copies), 0.05)
    assert comparison.sign_flip_p_value == 2 / 2**3


@pytest.mark.parametrize(("base_samples", "runs"), [(4, "fresh"), (400, "new")])
def test_the_advice_to_settle_never_adds_to_the_base(host, base_samples, runs):
    base = host("base", base_samples // 2, samples=base_samples)
    comparison = compare_runs(base, host("new", 2, samples=4), 0.1)
    need = comparison.to_settle
    assert need.runs == runs
    assert need.more_samples == 10 * (2 * need.samples if runs == "fresh" else need.samples - 4)
    assert need.more_cost == pytest.approx(0.01 * need.more_samples)
    assert "Leave the base run as it is" in comparison_text(comparison)


def test_every_version_that_differs_is_named(host):
    base = with_lock(host("a"), versions={"grader": "1", "python": "3.12.1", "sympy": "1.13"})
    new = with_lock(host("b"), versions={"grader": "2", "python": "3.12.1", "sympy": "1.14", "gmpy2": "2.2"})
    text = comparison_text(compare_runs(base, new, 0.05))
    assert all(said in text for said in ("grader: 1 → 2", "sympy: 1.13 → 1.14", "gmpy2: not recorded → 2.2"))
    assert "python" not in text
    assert len(advice([base, new]).differences) == 2
    assert not advice([new, with_lock(host("no-sandbox"), versions={"python": "3.12.1"})]).differences

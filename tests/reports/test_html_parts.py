import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import InputError, StorageError
from runner.records import Problem
from runner.reports.html import write_report
from runner.reports.html.boards import arrange
from runner.reports.html.maths import Typesetter, typeset
from runner.reports.html.shortlist import MAX_TRANSCRIPTS, quotas
from runner.reports.html.survey import Spread, Survey
from runner.reports.html.transcripts import excerpt
from runner.store.entries import Failed
from tests.support.journals import NOBODY, boxed, make_run, reply

PROBLEMS = [Problem(f"p{n}", f"What is {n} + 0?", (n,)) for n in range(4)]


def right(problem, sample):
    return [boxed(problem.answers[0])]


def wrong(problem, sample):
    return [boxed(999)]


def test_datasets_are_told_apart_by_content(tmp_path):
    shuffled = [Problem(f"x{at}", p.text, p.answers) for at, p in enumerate(PROBLEMS[::-1])]
    regraded = [Problem("p0", PROBLEMS[0].text, (5,)), *PROBLEMS[1:]]
    sets = {"a": PROBLEMS, "b": shuffled, "c": PROBLEMS[:3], "d": regraded}
    runs = [make_run(tmp_path / name, problems, right, label=name) for name, problems in sets.items()]
    boards = arrange(runs)
    assert [[e.name for e in board.entrants] for board in boards] == [["a", "b"], ["c"], ["d"]]
    assert [board.name for board in boards] == ["set.jsonl", "set.jsonl (2)", "set.jsonl (3)"]
    assert list(boards[0].rows(runs[1])) == [3, 2, 1, 0]


def test_ties_share_a_rank_and_an_incomplete_run_has_none(tmp_path):
    replies = {"open": lambda p, s: right(p, s) if p.id != "p0" else [], "bad": wrong, "a": right, "b": right}
    [board] = arrange([make_run(tmp_path / name, PROBLEMS, how, label=name) for name, how in replies.items()])
    ranks = [(entrant.name, board.rank(entrant)) for entrant in board.entrants]
    assert ranks == [("a", 1), ("b", 1), ("bad", 3), ("open", None)]
    assert (board.entrants[-1].score.value, board.entrants[-1].score.bounds) == (None, (0.75, 1.0))


def test_one_early_stopped_run_puts_all_on_selected_answers(tmp_path):
    def mostly_right(problem, sample):
        return (right if sample else wrong)(problem, sample)

    runs = [
        make_run(tmp_path / str(on), PROBLEMS, mostly_right, samples=3, early_stop=bool(on)) for on in (0, 1)
    ]
    assert [entrant.score.value for entrant in arrange(runs)[0].entrants] == [1.0, 1.0]
    assert arrange(runs[:1])[0].entrants[0].score.value == pytest.approx(2 / 3)


def test_colliding_names_are_made_unique(tmp_path):
    runs = [make_run(tmp_path / str(n), PROBLEMS, right, label="m") for n in range(3)]
    assert len({entrant.name for entrant in arrange(runs)[0].entrants}) == 3


def test_many_nights_fold_away_but_another_setup_stays(tmp_path):
    runs = [
        make_run(tmp_path / str(day), PROBLEMS, right, created=f"2026-03-{day}T02:00:00+00:00", label="m")
        for day in range(10, 20)
    ]
    warmer = make_run(tmp_path / "warmer", PROBLEMS, right, label="m", temperature=2.0)
    [board] = arrange([*runs[::-1], warmer])
    assert {entrant.run.lock.run_id for entrant in board.entrants} == {"19", "warmer"}
    assert len(board.earlier) == 9


def test_the_shortlist_keeps_rare_outcomes_and_spreads_over_problems(tmp_path):
    def records(problem, sample):
        rare = {("p7", 9): Failed(**NOBODY, error="503"), ("p8", 9): reply("perhaps 3 and then 4")}
        return [rare.get((problem.id, sample)) or boxed(1 if sample % 2 else 2)]

    problems = [Problem(f"p{n}", f"Problem {n}", (1,)) for n in range(100)]
    picks = Survey(make_run(tmp_path, problems, records, samples=10), range(100), 42).shortlist.picks()
    assert Counter(pick.sample.outcome for pick in picks) == {"wrong": 31, "correct": 10, "failed": 1}
    assert {(7, 9), (8, 9)} <= {(pick.row, pick.sample.index) for pick in picks}
    rows = {pick.row for pick in picks if pick.sample.answer == 2}
    assert len(rows) == 30 and min(rows) < 10 and max(rows) > 90


def test_a_small_run_leaves_its_share_to_the_others(tmp_path):
    runs = [make_run(tmp_path / str(n), PROBLEMS, right, samples=n) for n in (200, 1, 150)]
    assert quotas(runs) == [(MAX_TRANSCRIPTS - 4) // 2, 4, (MAX_TRANSCRIPTS - 4) // 2]


@given(st.integers(0, 3000), st.integers(1, 1000), st.floats(0, 1))
def test_an_excerpt_accounts_for_every_character_and_keeps_the_mark(before, most, share):
    text = "a" * before + "7" + "b" * int(3000 * share)
    pieces = excerpt(text, most, (before, before + 1))
    kept = sum(len("".join(piece)) for piece in pieces if not isinstance(piece, int))
    assert kept + sum(piece for piece in pieces if isinstance(piece, int)) == len(text)
    assert min(most, len(text)) <= kept <= most + 601
    assert [piece[1] for piece in pieces if isinstance(piece, tuple)] == ["7"]


def test_quantiles():
    spread = Spread()
    for value in (None, *range(1000, 0, -1)):
        spread.add(value)
    assert spread.summary() == {"quantiles": [50, 250, 500, 750, 950], "mean": 500.5, "known": 1000}


def test_a_sized_bracket_becomes_its_sign():
    assert [text for _, _, text in typeset(r"\Bigl\lfloor x \Bigr\rfloor")[2]] == ["⌊", "x", "⌋"]


def test_maths_keeps_only_allowed_attributes():
    tree = json.dumps(typeset(r"\href{javascript:go()}{x} \style{color:red}{y} \hspace{9999em} \frac{1}{2}"))
    assert "mfrac" in tree
    assert not [word for word in ("href", "javascript", "red", "9999") if word in tree]


@pytest.mark.parametrize(
    "tex", [r"\def\a{\a\a}\a", r"\newcommand{\a}{\a\a}\a", "x^", "{" * 600 + "x" + "}" * 600, "x+" * 800]
)
def test_maths_that_is_broken_or_unbounded_is_left_as_written(tex):
    assert typeset(tex) is None


def test_typesetting_skips_code_and_money_and_stops_at_its_budget():
    typesetter = Typesetter()
    typesetter.grant(8)
    typesetter.add("`$q$` costs $5 or $6 and $ a $\n```\n$r$\n```\n$ a $ \\(b\\) $c$")
    assert list(typesetter.formulas) == ["$ a $", r"\(b\)"]


def test_a_shared_page_holds_no_address_header_or_folder(tmp_path):
    private = {"base_url": "http://hush.test", "headers": {"a": "hush"}, "extra_body": {"a": "hush"}}
    run = make_run(tmp_path / "run", PROBLEMS, right, dataset="/hush/set.jsonl", run_dir="hush", **private)
    write_report([run], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "set.jsonl" in page and "hush" not in page


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="at least one run"):
        write_report([], tmp_path / "report.html")
    with pytest.raises(StorageError, match="cannot write"):
        write_report([make_run(tmp_path, PROBLEMS, right)], tmp_path / "journal.jsonl" / "report.html")

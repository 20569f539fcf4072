"""Copies of one contest pair up, and problems that are only alike do not."""

from itertools import combinations

import pytest

from runner.comparison.board import make_board
from runner.comparison.pair import compare_runs
from runner.config.settings import Settings
from runner.core.records import Problem
from runner.datasets.load import load_dataset
from runner.runs.distinct import Distinct
from runner.runs.finder import open_run
from testkit.stored import plain_run

TEXT = (
    r"A gardener plants $1{,}200$ tulips along a straight path, leaving $\frac{x+3}{4}$ metres between "
    "neighbours. Rabbits nibble alternate flowers overnight. Find the greatest number left standing."
)
REWORDED = TEXT.replace("leaving", "and leaves").replace("Find", "Then what is")


def contest(*texts, gold=7):
    return [Problem(f"p{n}", text, (gold,)) for n, text in enumerate(texts)]


def differences(ours, theirs):
    return list(Distinct.of(ours).differences(Distinct.of(theirs)).values())


@pytest.mark.parametrize(
    ("copy", "difference"),
    [
        (TEXT.replace(r"\frac", r"\tfrac").replace("$1{,}200$", r"\(1200\)"), "markup"),
        (TEXT.replace(r"\frac", "\frac"), "markup"),
        (f"Problem 3: {TEXT}".replace("tulips", r"\textit{tulips}"), "markup"),
        (f"{TEXT}\n[asy]draw((0,0)--(9,9));[/asy]", "diagrams"),
        (TEXT + "\nPlease reason step by step, and put your final answer within \\boxed{}.", "instructions"),
        (REWORDED, "words"),
    ],
)
def test_a_copy_pairs_and_its_difference_is_named(copy, difference):
    assert differences(contest("Add 3 and 4.", TEXT), contest(copy, "Add 3 and 4.")) == [difference]
    assert differences(contest(TEXT), contest(copy, gold=8)) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("200", "300"), ("greatest", "least"), ("x+3", "x-3"), ("{x+3}{4}", "{x+4}{3}"), ("x+", "y+")),
        *(("x+3", "x+3+y"), ("x+", "x'+"), ("$ metres", r"\%$ metres")),
        *(("straight", "circular"), ("standing", "eaten")),
        *(
            ("left standing", "not left standing"),
            ("Rabbits nibble alternate flowers overnight", "Hungry deer trample some blooms"),
        ),
    ],
)
def test_an_edited_problem_does_not_pair(old, new):
    assert differences(contest("Add 3 and 4.", TEXT), contest("Add 3 and 4.", TEXT.replace(old, new))) == []


def test_like_words_do_not_pair_in_unrelated_sets_or_with_a_rival():
    assert differences(contest("Add 3 and 4.", TEXT), contest("Add 2 and 5.", REWORDED)) == []
    rival = TEXT.replace("straight", "long straight")
    assert differences(contest("Add 3 and 4.", TEXT, rival), contest("Add 3 and 4.", REWORDED)) == []


def test_braces_that_group_terms_are_no_markup():
    assert differences(contest("Find $1^{2+3}$."), contest("Find $1^2+3$.")) == []


def test_an_instruction_that_says_what_to_find_is_part_of_the_problem():
    ours, theirs = (contest(f"{TEXT} Give your answer in {unit}.") for unit in ("dozens", "scores"))
    assert differences(ours, theirs) == []


def test_a_problem_that_is_all_diagram_goes_by_its_diagram():
    assert differences(contest("Find x. [asy]dot(3);[/asy]"), contest("Find x. [asy]dot(4);[/asy]")) == []


def test_copies_under_two_names_share_a_leaderboard(tmp_path):
    for name, text in (("a", TEXT), ("b", TEXT.replace("$", ""))):
        plain_run(tmp_path / name, problems=contest(text), label=name, dataset=f"{name}.jsonl")
    board = make_board([open_run(tmp_path / name) for name in "ab"])
    assert len(board.datasets) == 1
    assert any(line.against_best for line in board.cells)
    assert "differ between a and b: markup in 1 (p0)" in str(board.datasets)
    comparison = compare_runs(open_run(tmp_path / "a"), open_run(tmp_path / "b"), 0.05)
    assert "Paired problems differ between base and new: markup in 1 (p0)." in comparison.notes


def read(path):
    return load_dataset(Settings(dataset=str(path))).problems


def test_public_copies_of_a_contest_pair_whole(shared_data):
    names = (
        "problems/aime25_qwq.jsonl",
        "problems/aime25_verl_skywork.parquet",
        "replay/aime25_problems.jsonl",
    )
    for one, other in combinations([Distinct.of(read(shared_data / name)) for name in names], 2):
        assert len(one.shared(other)[0]) == 30


@pytest.mark.parametrize("name", ["gsm8k_test.jsonl", "aime_1983_2024_kaggle.csv"])
def test_no_two_problems_of_a_public_set_pair(shared_data, name):
    problems = read(shared_data / "problems" / name)
    common, rest = problems[:300], problems[300:]
    ours, theirs = (Distinct.of(common + rest[half::2]) for half in (0, 1))
    assert len(ours.shared(theirs)[0]) == 300

import hashlib
import json
from itertools import permutations

import pytest

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.datasets.export import problem_line
from runner.datasets.load import load_dataset
from testkit.logs import lines

GOOD = '{"id": "a", "problem": "Find 1.", "answer": 1}\n'
LAST = '{"id": "z", "problem": "Find 2.", "answer": 2}\n'


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"id": "a", "problem": "Again?", "answer": 1}', "duplicate id 'a', first used at line 1"),
        ('{"id": "b", "problem": "Half?", "answer": 0.5}', "'0.5' is not an integer"),
        ('{"id": "b", "problem": "Which?"}', "no answer"),
        ('{"id": "b", "problem": "Which?", "answer": NaN}', "no answer"),
        ('{"id": "b", "problem": " ", "answer": 1}', "no problem text"),
        ('{"id": "b", "problem": "Which?", "answer": 1, "answer": 2}', "occurs twice"),
        ('{"id": "b", "problem": "Which?", "answer": "1,100", "is_multiple_answer": true}', "'1, 100'"),
        (r'{"id": "b", "problem": "Find $\sqrt{4} \\ 2$.", "answer": 2}', "double each backslash"),
        (r'{"id": "b", "problem": "Half \ud83d", "answer": 2}', "surrogate"),
        ('{"id": "b", "problem": "Cut o', "not valid JSON"),
        ("42", "expected a JSON object"),
        pytest.param('{"problem": "Big?", "answer": ' + "9" * 5000 + "}", "4,000 digits", id="long answer"),
        pytest.param('{"a": ' + "[" * 101 + "]" * 101 + "}", "100 levels", id="deep"),
        pytest.param('{"a": ' + "[" * 100_000, "100 levels", id="bottomless"),
    ],
)
def test_a_bad_row_is_named_or_else_skipped_and_counted(load, refusal, line, reason):
    message = refusal(GOOD + line + "\n" + LAST)
    assert "set.dat, line 2: " in message
    assert reason in message
    assert "--skip-bad-rows" in message
    dataset = load(GOOD + line + "\n" + LAST, skip_bad_rows=True)
    assert ([problem.id for problem in dataset.problems], dataset.skipped) == (["a", "z"], 1)
    assert "skipped 1 of 3 rows" in dataset.warnings[0]


def test_a_broken_first_line_costs_only_itself(load):
    assert load('{"id": "b", "prob\n' + GOOD + LAST, skip_bad_rows=True).skipped == 1


@pytest.mark.parametrize(
    ("row", "reason"), [("b,Add 1, 2,3", "4 cells under a header of 3"), ('b,"Open,3', "not closed")]
)
def test_a_bad_csv_row_is_named_by_its_line_and_swallows_no_other(load, refusal, row, reason):
    text = f'id,problem,answer\na,"Two\nlines",1\n{row}\nc,Plain,2\nd,"Quoted",3\n'
    assert "line 4: " in refusal(text)
    assert reason in refusal(text)
    dataset = load(text, skip_bad_rows=True)
    assert ([problem.id for problem in dataset.problems], dataset.skipped) == (["a", "c", "d"], 1)


def test_skipping_never_leaves_an_empty_dataset(refusal):
    assert "No row can be used" in refusal("problem,answer\nFind x.,1/2\n", skip_bad_rows=True)
    for empty in ("", "\n", "[]", "{}", '{"problems": []}', "id,problem,answer\n"):
        assert "holds no problems" in refusal(empty)


def test_messages_hold_no_control_codes(refusal):
    assert refusal(lines({"problem": "Find x.", "answer": "\x1b[2J\x9b"})).isprintable()
    assert refusal("\x1b[2J,b\n1,2\n").isprintable()


@pytest.mark.parametrize("text", ["id,problem\na,Find x.\n", "id,problem,answer\na,Find x.,\n"])
def test_a_file_without_answers_is_ungraded(load, text):
    dataset = load(text)
    assert (dataset.problems, dataset.warnings) == ((Problem("a", "Find x."),), ())


def test_doubt_about_the_answer_column_is_refused_with_the_flag_that_settles_it(load, refusal):
    unknown, marks = "problem,key\nFind x.,3\n", "problem,label\nFind x.,1\nFind y.,0\nFind z.,1\n"
    assert "--answer-column 'key', or --answer-column none" in refusal(unknown)
    assert load(unknown, answer_column="key").problems[0].answers == (3,)
    assert load(unknown, answer_column="none").problems[0].answers == ()
    assert load("problem,year,topic\nFind x.,2024,algebra\n").problems[0].answers == ()
    assert "'label' holds only 0 and 1" in refusal(marks)
    assert load(marks, answer_column="label").problems[1].answers == (0,)
    for first, second in (("answer", "final_answer"), ("answer", "gold"), ("solution", "output")):
        rivals = f"problem,{first},{second}\nFind x.,3,3\nFind y.,5,4\n"
        assert "such as '5' and '4'; choose with --answer-column" in refusal(rivals)
        assert load(rivals, answer_column=second).problems[1].answers == (4,)
    assert load("problem,answer,gold\nFind x.,3,3.0\n").warnings == ()
    worked = load(lines({"problem": "Find x.", "solution": r"So $\boxed{3}$."}))
    assert worked.problems[0].answers == (3,)
    assert "taken from 'solution'" in worked.warnings[0]


def test_a_named_column_must_exist(refusal):
    assert "no column 'key' (--answer-column); it has 'id', 'problem'" in refusal(GOOD, answer_column="key")


def test_a_problem_number_is_not_taken_for_the_problem(load):
    assert load("Problem,Question,Answer\n1,Find x.,3\n").problems[0].text == "Find x."


def test_ids_from_content_ignore_order_and_corrected_answers(load):
    rows = [{"problem": "Find x.", "answer": 1}, {"problem": "Find x.", "answer": 2}]
    rows += [{"problem": "Find y.", "answer": 3}] * 2
    (problems,) = {frozenset(load(lines(*order)).problems) for order in permutations(rows)}
    assert len({problem.id for problem in problems}) == 4
    corrected = load(lines({"problem": "Find y.", "answer": 9})).problems[0]
    assert Problem(corrected.id, "Find y.", (3,)) in problems


def test_the_recipe_for_ids_is_pinned(load):
    # Stored runs name their samples by these. SHA-256 of "abc" is a published test vector.
    assert load("problem\nabc\n").problems[0].id == "pba7816bf8f01"


def test_a_counter_is_an_id_only_where_it_is_unique(load):
    assert [p.id for p in load("idx,problem\n0,Find x.\n1,Find y.\n").problems] == ["0", "1"]
    assert len({p.id for p in load("idx,problem\n0,Find x.\n0,Find y.\n").problems}) == 2


def test_numeric_ids_become_plain_text(load):
    rows = [{"id": number, "problem": "Find x."} for number in (0, 60.0, 1.5)]
    assert [problem.id for problem in load(lines(*rows)).problems] == ["0", "60", "1.5"]
    assert [p.id for p in load("id,problem\n60.0,Find x.\n61.0,Find y.\n").problems] == ["60", "61"]
    assert [p.id for p in load("id,problem\n1.0,Find x.\n1.1,Find y.\n").problems] == ["1.0", "1.1"]


@pytest.mark.parametrize(
    "maths",
    [
        *(r"\frac{1}{2}", r"\binom{4}{2}", r"\times 3", r"\right)", r"\neq 0", r"\ne 0", r"+ \nu", r"\to 0"),
        *(r"\boxed{y}", r"\tan y", r"\rangle", r"\in \sqrt{\frac{1}{2}}", r"\underline{a} \vec{b} \beta"),
    ],
)
def test_latex_behind_one_backslash_is_read_as_it_was_meant(load, maths):
    (problem,) = load('{"problem": "Find $x ' + maths + '$.\\nThen stop."}').problems
    assert problem.text == f"Find $x {maths}$.\nThen stop."
    assert load(problem_line(problem)).problems == (problem,)


def test_restored_latex_is_named_keeps_its_id_and_serves_in_a_gold(load):
    dataset = load(r'{"problem": "Find $\\\frac{4}{2}$.", "solution": "So $\boxed{\frac{4}{2}}$."}')
    written = hashlib.sha256(b"Find $\\\frac{4}{2}$.").hexdigest()[:12]
    assert dataset.problems == (Problem(f"p{written}", r"Find $\frac{4}{2}$.", (2,)),)
    assert "row 1: LaTeX that JSON had taken for an escape was restored" in dataset.warnings[-1]


@pytest.mark.parametrize(
    "text",
    [
        " Find:\n\tthe total,\r\nnext\u00a0the equal one. ",
        "Eat:\n\tan apple for $5\tto $6,\fthen\nnot one",
        "$$\nu = 3\ne = 2\n\tab = 1\n$$ and $x =\nu + v$",
        "$$a &\tbc \\\\ \nu = 2\rb = 1$$",
        "Tea\t$3\tmilk\t$x, in the \nmid way of \neq. (1)",
        "[asy]pair a;\nmid = (0, 0);\neq = 1;[/asy]",
    ],
)
def test_ordinary_white_space_is_kept_and_is_no_damage(load, text):
    dataset = load(lines({"problem": text}))
    assert (dataset.problems[0].text, dataset.warnings) == (text, ())


def test_exported_answers_are_an_integer_a_list_or_null():
    exported = [problem_line(Problem("a", "é", answers)) for answers in ((1,), (1, 2), ())]
    assert [json.loads(line)["answer"] for line in exported] == [1, [1, 2], None]


def test_builtin_loads_whole_whatever_the_limit():
    dataset = load_dataset(Settings(dataset="builtin", limit=1))
    assert len(dataset.problems) > 1
    assert all(problem.answers for problem in dataset.problems)
    assert (dataset.source, dataset.revision, dataset.warnings) == ("builtin", None, ())


def test_a_dataset_must_be_named():
    with pytest.raises(InputError, match="--dataset"):
        load_dataset(Settings())


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "aimo3_reference.csv": 10,
        "aimo3_test.csv": 3,
        "aimo2_reference.csv": 10,
        "aimo1_train.csv": 10,
        "aimo1_test.csv": 3,
        "aime24_nemo_test.txt": 30,
        "aime24_qwen.jsonl": 30,
        "amc23_qwen.jsonl": 40,
        "aime24_localaime.parquet": 30,
        "aime25_verl_skywork.parquet": 30,
        "amc_deepscaler.json": 83,
        "gsm8k_test.jsonl": 1319,
        "aime24_dc.arrow": 30,
        "aime_1983_2024_kaggle.csv": 933,
    }.items(),
)
def test_real_files_load_with_no_options(shared_data, without_a_child, name, count):
    problems = load_dataset(Settings(dataset=str(shared_data / "problems" / name))).problems
    assert len(problems) == count
    assert {bool(problem.answers) for problem in problems} == {not name.endswith("_test.csv")}


@pytest.mark.parametrize(("name", "rows"), [("hmmt25_llmeval", 30), ("math500_llmeval", 500)])
def test_a_real_set_of_values_loads_whole(shared_data, name, rows):
    dataset = load_dataset(Settings(dataset=str(shared_data / "problems" / f"{name}.jsonl")))
    assert (len(dataset.problems), dataset.skipped) == (rows, 0)


def test_olympiadbench_loses_only_the_golds_that_are_no_value(shared_data):
    path = str(shared_data / "problems" / "olympiadbench_qwen.jsonl")
    dataset = load_dataset(Settings(dataset=path, skip_bad_rows=True))
    assert (len(dataset.problems), dataset.skipped) == (673, 2)

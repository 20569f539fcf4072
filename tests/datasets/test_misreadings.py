"""Files that are easy to read as something else."""

import json

import anyio
import pytest

from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError
from runner.core.records import Problem, Request
from runner.pipeline.attempt.prompts import build_prompt
from runner.providers.replay import ReplayProvider


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def with_answers(*answers):
    return lines(*({"problem": f"Find x{n}.", "answer": answer} for n, answer in enumerate(answers)))


@pytest.mark.parametrize("gold", ["96,112,128,144", "$120,240$", r"So $\boxed{100,200,300}$."])
def test_what_may_be_a_list_among_small_answers_gets_a_warning(load, gold):
    (warning,) = load(with_answers(7, gold, 250)).warnings
    assert "line 2: " in warning
    assert "may be a list" in warning


@pytest.mark.parametrize(
    "answers", [(7, "2,125"), (7, "1,000,000"), (7, r"96{,}112{,}128"), (500_000, "1,234,567"), ("12,345",)]
)
def test_plain_thousands_get_none(load, answers):
    assert load(with_answers(*answers)).warnings == ()


def test_a_body_is_asked_before_its_question(load):
    text = "ID,Body,Question,Answer\na,Ann has 3 cats.,How many has she?,3\nb,,What is 1 + 1?,2\n"
    dataset = load(text)
    assert [p.text for p in dataset.problems] == ["Ann has 3 cats.\nHow many has she?", "What is 1 + 1?"]
    assert "'Body'" in dataset.warnings[0]
    assert load(text, problem_column="Question").problems[0].text == "How many has she?"


@pytest.mark.parametrize(("first", "second"), [("context", "question"), ("instruction", "input")])
def test_other_context_is_named_and_can_be_joined(load, first, second):
    text = lines({first: "Ann has 3 cats.", second: "How many?", "answer": 3})
    assert f"--problem-column '{first} + {second}'" in load(text).warnings[0]
    joined = load(text, problem_column=f"{first} + {second}")
    assert (joined.problems[0].text, joined.warnings) == ("Ann has 3 cats.\nHow many?", ())


def test_copies_of_a_problem_get_a_warning(load):
    dataset = load(with_answers(1, 2, 3) * 4)
    assert len(dataset.problems) == 12
    assert "12 rows hold only 3 different" in dataset.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        'problem,answer\nFirst one,1\n"Let x = 2.\nFind x + 1,3\nLast one,4\n',
        'problem,answer\nFirst one,1\n"Let x = 1, 2\n\nor so.\nFind x + 1,3\n"Last one",4\n',
        'id,problem,answer\na,First one,1\nb,"Say "hi"\nthen, find x,3\nc,Last one,4\n',
        'id,answer,problem\na,1,First one\nb,3,"Let x = 2.\nIf so,5,is it odd?\nc,4,Last one\n',
    ],
)
def test_the_tail_of_a_row_with_a_broken_quote_is_no_problem(load, text):
    dataset = load(text, skip_bad_rows=True)
    assert ([p.text for p in dataset.problems], dataset.skipped) == (["First one", "Last one"], 1)


@pytest.mark.parametrize("name", ["Short Answer", "gt", "GT", "answer_number"])
def test_other_names_for_the_answer(load, name):
    dataset = load(f"Problem,{name}\nFind x.,7\n")
    assert (dataset.problems[0].answers, dataset.warnings) == ((7,), ())


@pytest.mark.parametrize("other", ["Answer: 7", "We add them up, and get seven in all"])
def test_of_two_answer_columns_the_readable_one_serves(load, other):
    row = {"problem": "Find x.", "reward_model": {"ground_truth": "7"}, "extra_info": {"answer": other}}
    assert load(lines(row)).problems[0].answers == (7,)


def test_a_column_that_disagrees_does_not_rescue_a_mixed_set(refusal):
    assert "'1/2' is not an integer" in refusal("problem,answer,target\nFind x.,7,0\nFind y.,1/2,1\n")


def test_skipped_rows_are_counted_at_load(load):
    dataset = load(with_answers(*[1] * 14, *["1/2"] * 16), skip_bad_rows=True)
    assert (len(dataset.problems), dataset.skipped) == (14, 16)
    assert "skipped 16 of 30 rows" in dataset.warnings[0]


@pytest.fixture
def example(tmp_path):
    def example(text):
        (tmp_path / "examples").write_text(text)
        settings = Settings(rules="exact", few_shot=1, examples=str(tmp_path / "examples"))
        return build_prompt(settings, [Problem("a", "Find x.")]).examples[0].reply

    return example


WORKED = {"problem": "What is 3 × 4?", "solution": "Multiply."}


@pytest.mark.parametrize("answer", [12, 12.0, "12.0", "12", [12]])
@pytest.mark.parametrize(
    "save", [lines, lambda row: json.dumps([row]), lambda row: json.dumps([row], indent=2)]
)
def test_an_example_boxes_a_plain_integer(example, answer, save):
    assert example(save(WORKED | {"answer": answer})).endswith(r"\boxed{12}$.")


@pytest.mark.parametrize("answer", [float("nan"), "nan", float("inf"), True, {}, []])
def test_an_example_with_no_real_answer_is_refused(example, answer):
    with pytest.raises(InputError, match="line 1: the answer"):
        example(lines(WORKED | {"answer": answer}))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[\n{"problem": }\n]', "line 2: "),
        ("[\n7\n]", "row 1: "),
        ("[\n", "line 2: "),
        ("[" * 5000, "100 levels"),
    ],
    ids=["broken", "no object", "cut off", "deep"],
)
def test_a_fault_in_a_json_list_is_named(example, text, named):
    with pytest.raises(InputError, match=named):
        example(text)


def test_replies_may_be_one_json_list_and_a_recorded_fault_stays_one(tmp_path):
    reasons = [None, "network_error", "timeout", "cancelled", "ERROR"]
    rows = [
        {"problem_id": "a", "sample": n, "response": "12", "finish_reason": r} for n, r in enumerate(reasons)
    ]
    (tmp_path / "replies").write_text(json.dumps(rows, indent=1))
    provider = ReplayProvider(tmp_path / "replies")
    assert anyio.run(provider.complete, Request("a", 0, ()))[0].text == "12"
    for sample in range(1, len(reasons)):
        with pytest.raises(ProviderError, match=reasons[sample]):
            anyio.run(provider.complete, Request("a", sample, ()))

"""Files that are easy to read as something else."""

import json
import re

import anyio
import pytest

from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError
from runner.core.records import Problem, Request
from runner.pipeline.attempt.prompts import build_prompt
from runner.providers.replay import ReplayProvider
from testkit.logs import lines


def with_answers(*answers):
    return lines(*({"problem": f"Find x{n}.", "answer": answer} for n, answer in enumerate(answers)))


@pytest.mark.parametrize("gold", ["96,112,128,144", "$120,240$", r"So $\boxed{100,200,300}$."])
def test_what_may_be_a_list_among_small_answers_is_a_bad_row(load, refusal, gold):
    assert re.search("line 2: .* is ambiguous", refusal(with_answers(7, gold, 250)))
    assert [p.answers for p in load(with_answers(7, gold, 250), skip_bad_rows=True).problems] == [
        (7,),
        (250,),
    ]


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ((1, "1/2"), "line 2: the answer '1/2' is not an integer. .* --rules value"),
        ((*[1] * 19, "1/2", "1/3"), "line 20: "),
        ((1, "9^{999999999}"), "4,000 digits"),
        ((1, "1.234", "12.500"), "dot marks thousands"),
        ((1, "2,5", "0,75"), "line 2: "),
    ],
)
def test_a_few_other_values_among_integers_are_bad_rows_unless_the_rules_say_so(
    load, refusal, answers, reason
):
    assert re.search(reason, refusal(with_answers(*answers)))
    assert len(load(with_answers(*answers), rules="value").problems) == len(answers)


def test_two_other_values_and_a_tenth_make_a_set_of_values(load):
    assert len(load(with_answers(*[1] * 18, "1/2", "1/3")).problems) == 20


@pytest.mark.parametrize(
    "answers", [(7, "2,125"), (7, "1,000,000"), (7, r"96{,}112{,}128"), (500_000, "1,234,567"), ("12,345",)]
)
def test_plain_thousands_are_read(load, answers):
    assert load(with_answers(*answers)).warnings == ()


def test_a_body_is_asked_before_its_question(load):
    text = "ID,Body,Question,Answer\na,Ann has 3 cats.,How many has she?,3\nb,,What is 1 + 1?,2\n"
    dataset = load(text)
    assert [p.text for p in dataset.problems] == ["Ann has 3 cats.\nHow many has she?", "What is 1 + 1?"]
    assert "'Body'" in dataset.warnings[0]
    assert load(text, problem_column="Question").problems[0].text == "How many has she?"


@pytest.mark.parametrize(("first", "second"), [("context", "question"), ("instruction", "input")])
def test_other_context_is_asked_too_however_late_it_comes(load, first, second):
    plain = [{second: f"Find x{n}.", "answer": 1} for n in range(2001)]
    text = lines(*plain, {first: "Ann has 3 cats.", second: "How many?", "answer": 3})
    assert load(text).problems[-1].text == "Ann has 3 cats.\nHow many?"


@pytest.mark.parametrize("columns", [["background"], ["context", "story"]])
def test_what_may_not_be_context_is_refused_with_the_flags_that_settle_it(load, refusal, columns):
    text = lines({"question": "How many?", "answer": 3} | dict.fromkeys(columns, "Ann has 3 cats."))
    assert f"--problem-column '{columns[0]} + question' to ask both" in refusal(text)
    assert load(text, problem_column=f"{columns[0]} + question").problems[0].text.startswith("Ann has")
    assert load(text, problem_column="question").problems[0].text == "How many?"


@pytest.mark.parametrize(
    "text",
    [
        r"Find the sum. Solution: the sum is \boxed{102}.",
        r"Add 100 and 2. We get $\boxed{102}$. Put your answer in \boxed{}.",
        "What is the sum?\n**Answer:** 102",
        "Find the sum.\nSolution: 100 + 2 = 102.",
        "Find the sum. The answer is $102$.",
        "Find the sum.\n#### 102",
        "Find the sum. So it is \boxed{102}.",
        "Find the sum. (Answer: 102)",
        "Find the sum. Answer: 102 apples",
        r"Find the sum. Solution: Compute it. If we add, we get \boxed{102}.",
        # Where the question ends is a guess.
        r"Find the sum. We count 0 as even. Order is ignored. We add them. So \boxed{102}.",
        r"Find the sum of the following. We use 100 and 2. Add them. That is all. So \boxed{102}.",
        r"Find the sum. We add. Is it even? We see that it is. Go on. That is all. So \boxed{102}.",
    ],
)
def test_a_statement_that_gives_its_answer_is_a_bad_row(refusal, text):
    message = refusal(with_answers(1) + lines({"problem": text, "answer": 102}))
    assert "line 2: the problem's text ends by giving its answer" in message


@pytest.mark.parametrize(
    "text",
    [
        r"Find the sum. Box it, as in \boxed{7}.",
        r"Find the sum. Box it, for example \boxed{102}.",
        r"Let \boxed{n} be n. Find $\boxed{102}$.",
        "Q: 100 + 2?\nAnswer: 102\n\nQ: What is 51 + 51?\nAnswer:",
        "Find x if x + 0 = 102.",
        "Find x. We know that y = x. Also, y = 102.",
        "Find the least n. We use n cards. Each turn takes two. The last card is 102.",
        "Find the number of pairs. By a pair we mean two integers. They may be equal. Take $n = 102$.",
        r"Is 91 prime? Write \boxed{101} for yes and \boxed{102} for no.",
        "Find the least n. In case none exists, the answer is 102.",
        "What is Tom's number? He doubles it and subtracts 102. His answer is 102.",
        r"Let \boxed{n} be n. Simplify $\boxed{102}$.",
        "Q: What is 100 + 2?\nSolution: 102\n\nQ: Solve 2x - 102 = 102",
        "A saline solution: 1 g of salt a litre. Give the salt when the volume is 102.",
        "Find the sum. Reply like this:\nAnswer: 102",
    ],
)
def test_one_that_only_mentions_it_is_asked_as_it_is(load, text):
    assert load(lines({"problem": text, "answer": 102})).problems[0].text == text


@pytest.mark.parametrize("end", [r"$\boxed{102}$.", "$a + b = 102$."])
def test_working_that_runs_on_from_the_question_is_left_out(load, end):
    question = "Let a be 100 and b be 2. Find $a + b$."
    dataset = load(lines({"problem": f"{question} We use a. Add b.\n\nHence {end}", "answer": 102}))
    assert dataset.problems[0].text == question
    assert "a worked solution after the question was left out" in dataset.warnings[0]


@pytest.mark.parametrize(
    "chat",
    [
        [{"role": "user", "content": [{"type": "text", "content": "Add 3 and 4."}]}],
        [{"role": "user", "content": [{"type": "input_text", "text": "Add 3 and 4.", "content": None}]}],
        [{"role": "user", "parts": [{"text": "Add 3 and 4."}]}],
        [{"role": "user", "content": {"type": "text", "value": "Add 3 and 4."}}],
        [{"type": "text", "content": "Add 3 and 4."}],
    ],
)
def test_the_text_parts_of_a_chat_are_read_and_an_image_is_not(load, refusal, chat):
    assert load(lines({"prompt": chat, "answer": 7})).problems[0].text == "Add 3 and 4."
    image = {"role": "user", "content": [{"type": "image", "content": "a.png"}]}
    assert "plain text" in refusal(lines({"prompt": [*chat, image], "answer": 7}))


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
    assert "hold different answers" in refusal("problem,answer,target\nFind x.,7,0\nFind y.,1/2,1\n")


def test_skipped_rows_are_counted_at_load(load):
    dataset = load(with_answers(*[1] * 14, *["1/2"] * 16), rules="exact", skip_bad_rows=True)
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
        ("[" * 5000 + "]" * 5000, "100 levels"),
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

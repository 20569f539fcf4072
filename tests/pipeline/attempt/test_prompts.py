import json

import pytest

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Problem, opening_messages
from runner.pipeline.attempt.prompts import build_prompt

PROBLEM = Problem(
    "p", r"Find $\frac{a}{b}$ in {problem} and {answer_range}, for $n = 2026$ and $m = 17$.", (1,)
)


def asked(**settings):
    prompt = build_prompt(Settings(**{"rules": "aimo3", **settings}), [PROBLEM])
    return [message.text for message in opening_messages(prompt, PROBLEM.text)]


def test_the_default_states_the_range_and_asks_for_a_check_only_when_verifying():
    (text,) = asked()
    assert PROBLEM.text in text
    assert "0 to 99999" in text
    assert "```python" in text
    assert "python" not in asked(verify=False)[0].lower()


def test_a_template_keeps_its_latex_braces():
    assert asked(prompt=r"\boxed{} {x} {problem}", rules="exact") == [r"\boxed{} {x} " + PROBLEM.text]
    with pytest.raises(InputError, match=r"must hold \{problem\}"):
        asked(prompt="Solve {question}")


def test_few_shot_examples_come_first_as_turns():
    texts = asked(few_shot=3)
    assert len(texts) == 7
    assert all("```python" in reply and "\\boxed" in reply for reply in texts[1::2])
    with pytest.raises(InputError, match="only 3"):
        asked(few_shot=4)


@pytest.mark.parametrize(
    ("text", "leaks"),
    [(PROBLEM.text.upper().replace("$", " "), True), (PROBLEM.text.replace("17", "19"), False)],
)
def test_an_example_that_is_in_the_dataset_is_caught(text, leaks, tmp_path):
    path = tmp_path / "examples.jsonl"
    path.write_text(json.dumps({"problem": text, "solution": "Easy.", "answer": 1}))
    if leaks:
        with pytest.raises(InputError, match="line 1: this example is also problem 'p'"):
            asked(few_shot=1, examples=str(path))
    else:
        assert asked(few_shot=1, examples=str(path))[1] == "Easy.\n\nThe answer is $\\boxed{1}$."

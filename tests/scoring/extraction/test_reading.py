from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.core.records import Reading
from runner.scoring.extraction import DOUBTFUL_RULES, answer_span, last_python_block, read_answer

RULES = {
    "boxed": (r"\boxed{7}", False),
    "answer-tag": ("<answer>7</answer>", False),
    "json": ('{"answer": 7}', False),
    "answer-line": ("Answer: 7", False),
    "answer-phrase": ("So the answer is 7.", False),
    "conflict": (r"\boxed{1} leaves out the rest, so \boxed{7}", True),
    "several-answers": (r"\boxed{1} or \boxed{7}", True),
    "mention": ("Perhaps the answer is 7.", True),
    "conclusion": ("So there are 7 ways for 3 people.", True),
    "last-integer": ("After 12 cases, 7 remain.", True),
    "code-output": ("```python\nprint(f())\n```\n```output\n7\n```", True),
    "unclosed-reasoning": (r"<think>so \boxed{7}", True),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_rule_that_fired_is_named(rule):
    text, doubtful = RULES[rule]
    assert read_answer(text).rule == rule
    assert (rule in DOUBTFUL_RULES) == doubtful


def test_every_doubtful_rule_can_fire():
    assert set(RULES) >= DOUBTFUL_RULES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\boxed{336}, the remainder on division by 10^5", Reading(336, 5, "boxed")),
        (r"\boxed{12,345}", Reading(12345, 345, "boxed")),
        ("ANSWER: -5", Reading(-5, -5, "answer-line")),
        ("ANSWER: 10-5", Reading(5, 5, "answer-line")),
        ("ANSWER: 3/4", Reading(None, 4, "answer-line")),
        ("so we try n = 17 and then", Reading(None, 17, None)),
        ("It is 5.<think>or 6</think>", Reading(5, 5, "conclusion")),
        ("<think>17</think>", Reading()),
    ],
)
def test_the_last_integer_is_the_plain_rule_outside_reasoning(text, expected):
    assert read_answer(text) == expected


def test_a_truncated_reply_has_a_last_integer_only_if_it_marked_an_answer():
    assert read_answer("So there are 17.", truncated=True) == Reading()
    assert read_answer(r"\boxed{1/2} and 3", truncated=True) == Reading(None, None, "boxed")
    assert read_answer(r"\boxed{17}, as 3", truncated=True) == Reading(17, 3, "boxed")


@pytest.mark.parametrize(
    "marked",
    [
        r"So 42 is right: \boxed{«42»}",
        r"<think>\boxed{42}</think>Thus \boxed{\textbf{«042»}} for 42 reasons.",
        r"\boxed{«12{,}345»}",
        r"\boxed{«5^{3}»}",
        "```python\nx = 42\n```\n<think>42</think>Answer: «-42» (of 7)\n```python\ny = -42\n```",
        '```json\n{"reasoning": "42", "answer": "«42»"}\n```',
        "<|channel|>analysis<|message|>42<|end|><|start|>assistant<|channel|>final<|message|>«42»",
        r"<think>42, so \boxed{«42»}",
        "```python\nprint(42)\n```\n```output\n«42»\n```",
        "🎉 答案是«42»。",
        "After 12 cases I get «720».",
    ],
)
def test_the_span_is_where_the_answer_stands(marked):
    text = marked.replace("«", "").replace("»", "")
    assert answer_span(text) == (marked.index("«"), marked.index("»") - 1)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("no fence", None),
        ("```python\na = 1\n```", "a = 1\n"),
        ("```PY\na = 1\n```\n```Python3\nb = 2\n```\n```output\n2\n```\n```js\nc\n```", "b = 2\n"),
        ("```python\r\nif a:\r\n    b\r\n```\r\n", "if a:\n    b\n"),
        ("1. Check:\n   ```python\n   if a:\n       b\n   ```", "if a:\n    b\n"),
        ("```python\n    if a:\n        b\n```", "if a:\n    b\n"),
        ("``` python title='check'\na\n```", "a\n"),
        ("~~~python\na\n~~~", "a\n"),
        ("Check: ```python\nprint(1)```\nDone.", "print(1)"),
        ("I write a ```python block below.\n```python\na\n```", "a\n"),
        ("````python\ns = '''\n```\n'''\n````", "s = '''\n```\n'''\n"),
        ("```python\nprint('```')\n```", "print('```')\n"),
        ("```python\na\n```\n```python\nb", "a\n"),
        ("```python\na\n```output\n1\n```", "a\n"),
        ("```python\na\n```\n<think>```python\nb\n```</think>", "a\n"),
        ("```python\na\n```\n</think>No code.", None),
        ("```\na\n```", None),
        ("```pythonic\na\n```", None),
    ],
)
def test_the_last_closed_python_block_is_found(text, code):
    assert last_python_block(text) == code


def test_replies_are_read_from_many_threads_at_once():
    replies = [rf"\boxed{{{n} + 1}} is it." for n in range(64)]
    with ThreadPoolExecutor(8) as pool:
        assert [reading.stated for reading in pool.map(read_answer, replies)] == list(range(1, 65))


@pytest.mark.parametrize(
    "call",
    [
        "<|python_tag|>print(12)<|eom_id|>",
        '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>python<｜tool▁sep｜>{"code": "12"}<｜tool▁calls▁end｜>',
        '[TOOL_CALLS]python{"code": "print(12)"}',
        '<tool_call>{"name": "python", "arguments": {"code": "print(12)"}}</tool_call>',
    ],
)
def test_a_tool_call_that_arrived_as_text_is_no_answer(call):
    assert read_answer(f"Let me work it out.\n{call}", truncated=False).stated is None
    assert read_answer(f"{call}\nSo it is \\boxed{{7}}.", truncated=False).stated == 7

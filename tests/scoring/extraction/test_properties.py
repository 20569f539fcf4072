import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.scoring.extraction import answer_span, last_python_block, read_answer
from runner.scoring.extraction.choice import choose

FRAGMENTS = [
    *(
        "\\boxed{",
        "\\boxed",
        "\\frac",
        "\\sqrt",
        "\\binom",
        "\\text{",
        "\\pmod",
        "\\[",
        "\\]",
        "\\lfloor",
        "\\",
    ),
    *(
        "<answer>",
        "</answer>",
        '"answer": ',
        "Answer:",
        "the answer is ",
        "答案",
        "####",
        "\nQuestion:",
        "So ",
    ),
    *("<think>", "</think>", "<|channel|>", "final", "<|message|>", "<|end|>", "[THINK]", "analysis"),
    *("```", "```python\n", "```output\n", "~~~", "**", " or ", " is ", "Wait", "\n", "\r\n", "\ud800", "\0"),
    *"{}()[]$^!=+-*/|,.:\"' 0129²½٣x",
]
soup = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)
integers = st.integers(-(10**30), 10**30)
endings = st.sampled_from(
    [
        r"$\boxed{%s}$",
        r"\[ \boxed{\mathbf{%s}} \]",
        "Final answer: %s",
        "<answer>%s</answer>",
        '{"answer": "%s"}',
    ]
)
working = st.lists(
    st.sampled_from(["Take n = 17.", "Then $x < 3/4$.", r"\[ 2^{10} = 1024 \]", "### Step 2", "- 12 cases"]),
    max_size=6,
).map("\n".join)
afterwards = st.sampled_from(
    ["", "It took 3 steps.", "```python\nanswer = 5\nprint(r'\\boxed{6}')\n```\n```output\nAnswer: 7\n```"]
)


@settings(max_examples=300)
@given(soup | st.text(), st.sampled_from(["%s", r"\boxed{%s}", "Answer: %s"]), st.booleans())
def test_any_text_gets_a_consistent_reading(text, frame, truncated):
    text = frame % text
    reading = read_answer(text, truncated=truncated)
    span = answer_span(text, truncated=truncated)
    assert (span is None) == (reading.stated is None)
    if span is not None:
        assert 0 <= span[0] < span[1] <= len(text)
        assert reading.rule is not None
    assert last_python_block(text) is None or "```" in text or "~~~" in text


@given(working, endings, integers, st.sampled_from(["{}", "{:,}"]), afterwards)
def test_a_marked_integer_survives_what_surrounds_it(before, ending, value, style, after):
    text = f"{before}\n\n{ending % style.format(value)}\n\n{after}"
    for truncated in (False, True):
        assert read_answer(text, truncated=truncated).stated == value
    assert text[slice(*answer_span(text))] == style.format(value)


@given(soup.filter(lambda text: "think" not in text.lower() and "<|" not in text), working, endings, integers)
def test_reasoning_never_changes_a_reading(thought, before, ending, value):
    for reply in (before, f"{before}\n{ending % value}"):
        assert read_answer(f"<think>{thought} </think>{reply}") == read_answer(reply)


@given(working, endings, integers, st.data())
def test_cutting_a_reply_short_never_gives_another_integer(before, ending, value, data):
    text = f"{before}\n{ending % format(value, ',')}\n"
    kept = data.draw(st.integers(0, len(text)))
    assert read_answer(text[:kept], truncated=True).stated in (None, value)


@given(endings, st.integers(-(10**20), 10**20), st.integers(1, 999))
def test_a_fraction_is_an_answer_exactly_when_it_is_whole(ending, top, bottom):
    assert read_answer(ending % rf"\frac{{{top * bottom}}}{{{bottom}}}").stated == top
    assert read_answer(ending % f"{top * (bottom + 1) + 1}/{bottom + 1}").stated is None


@pytest.mark.parametrize("unit", ["7", "{", "}", "\\boxed{", "answer is ", "1,", " ", "\\["])
def test_ten_megabytes_of_noise_are_read_through(unit):
    """Anything quadratic would need hours here."""
    noise = unit * (10**7 // len(unit))
    assert read_answer(noise).stated is None
    assert read_answer(f"{noise}\nSo \\boxed{{42}} it is.").stated == 42


leads = st.lists(
    st.sampled_from(
        [
            *("Final answer: 17. ", "So ", "It is not ", "If order mattered, it would be ", "For example, "),
            *("A common answer is ", "The answer is ", "\nQuestion: and then?\n", "\\boxed{68}. ", "\n"),
            *("Wait. ", "<answer>5</answer> ", "rather than ", "\n```python\nprint(1)\n```\n"),
        ]
    ),
    max_size=4,
).map("".join)


@settings(max_examples=500, derandomize=True)
@given(leads, st.sampled_from(["", ".", "$\n"]))
def test_the_short_way_reads_what_the_full_grammar_reads(lead, ending):
    text = f"{lead}\\boxed{{68}}{ending}"
    full = choose(text, truncated=False, any_value=False)
    assert read_answer(text).stated == (full.value if full else None)

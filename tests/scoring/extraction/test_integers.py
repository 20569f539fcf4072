"""What a box, a tag or an answer line may hold. The examples are model-written."""

import pytest

from runner.core.records import MAX_ANSWER_DIGITS
from runner.scoring.extraction import read_answer
from runner.scoring.extraction.integers import whole_value
from runner.scoring.values import are_equal

INTEGERS = {
    12345: ["12,345", "12{,}345", r"12\,345", r"12,\!345", "12 345", "12\u202f345", "１２３４５", r"12\ 345"],
    1234567: ["1,234,567", r"1\,234\,567", "1_234_567", "1.234567e6", r"1.234567 \times 10^6"],
    73: [
        *(
            "073",
            "+73",
            " 73 ",
            "73.0",
            "73.00",
            "73.",
            r"\,73\,",
            r"\;73\;",
            "{73}",
            "(73)",
            "**73**",
            "$73$",
        ),
        *(
            r"\textbf{073}",
            r"\mathbf{73}",
            r"\text{73}",
            r"\textbf{\text{73}}",
            r"\displaystyle 73",
            r"{\bf 73}",
        ),
        *(r"73^\circ", r"73^{\circ}", "73°", r"73\%", "73%", r"\$73", "€73", r"\color{red}{73}", "73rd"),
        *(
            r"73 \text{ cm}^2",
            r"73\,\mathrm{m}",
            "73 square units",
            "73cm",
            r"73\text{ ways}",
            "73 m",
            "73个",
        ),
        *(r"\textbf{(C) } 73", r"\text{(B)}\ 73", "73_{10}", r"73 \pmod{1000}", "73 (mod 1000)", "73 km/h"),
        *(
            r"N \equiv 73 \pmod{10^5}",
            r"1073 \bmod 1000",
            "n = 73",
            "f(3, 4) = 73",
            r"a_{10} = 73",
            "73 = m + n",
        ),
        *(r"\text{Area} = 73", r"\text{The answer is } 73", r"\text{Answer: } 73", r"\angle ABC = 73^\circ"),
        *(r"73^{\text{rd}}", r"73 \text{ m}^2", r"m + n = 70 + 3 = 73", r"\text{minimum value} = 73"),
    ],
    125: [
        *("5^{3}", "5^3", "5³", "5**3", r"\frac{250}{2}", r"\dfrac{250}{2}", "250/2", "m+n=125", "5! + 5"),
        *(r"5 \cdot 25", r"5 \times 5^2", "5 × 25", "2^7 - 3", r"\sqrt{15625}", r"25\sqrt[3]{125}", "5(25)"),
        *(r"\binom{9}{4} - 1", r"{9 \choose 4} - 1", r"\left(2 + 3\right)^3", r"\lfloor 251/2 \rfloor"),
        *("25^{3/2}", "5^3 = 125", "|-125|", r"\frac{5^{4}}{5}"),
    ],
    -5: ["-5", "−5", "- 5", r"-\frac{10}{2}", r"\frac{-10}{2}", "x = -5", "-5.0", r"-\$5", r"\text{-5}"],
    -4: ["-2^2"],
    0: ["0", "000", "-0", "0.0", "zero"],
    2: [r"\frac84", "two"],
    3_000_000: ["3 million", "300万"],
    2**99 + 1: ["2^{99}+1", str(2**99 + 1), f"{2**99 + 1}.0"],
}
NON_INTEGERS = [
    *(
        "3/4",
        r"\frac{3}{4}",
        r"\frac34",
        r"2\frac{1}{2}",
        "2 1/2",
        "2½",
        "0.5",
        ".5",
        "12.923",
        "1,5",
        "1e-3",
    ),
    *(
        r"\sqrt{261}",
        r"3\sqrt{2}",
        "3√2",
        "5*sqrt(2) - 3",
        r"4\pi",
        "4π",
        "4 pi",
        r"\pi",
        r"\infty",
        "4 - 20i",
    ),
    *(
        "3, 5",
        "3,5,7",
        "(3, 5)",
        r"\{3, 5\}",
        "[0, 1]",
        "3 or 5",
        r"3 \text{ or } 5",
        "3 and 5",
        "3:4",
        "1234,567",
    ),
    *(
        "x = 3, y = 5",
        r"x = 3 \text{ or } x = 5",
        r"\pm 5",
        "±5",
        "2n + 1",
        "2n",
        "n^2",
        "3xy",
        "2^n",
        "x > 5",
    ),
    *(r"x \le 5", "x <= 5", "x != 5", r"\log_2 3", r"2 \ln 3", r"0.\overline{3}", "1/0", "2^{-1}", "3 to 5"),
    *("9^{9^{9}}", "100000!", r"\binom{10^9}{10^8}", "10^{4000}", r"\sqrt{-4}", r"\text{no solution}", "5!!"),
    r"\begin{pmatrix} 2 \\ 1 \end{pmatrix}",
]
EQUATIONS = ["2x-y+4=0", "ax + by = 0", "x^2 - 5x = 0", "2n=4", "n+1 = 4", r"\frac{n}{2}=4", "2^n=4", "4=2n"]
FRAMES = [r"Case 7 settles it: $\boxed{%s}$, as 9 shows.", "After 7 steps:\n<answer>\n%s\n</answer>"]


@pytest.mark.parametrize(("value", "written"), [(v, w) for v, forms in INTEGERS.items() for w in forms])
def test_an_integer_is_read_through_its_dressing(value, written):
    for frame in [*FRAMES, "After 7 steps.\nFinal answer: %s\n"]:
        assert read_answer(frame % written).stated == value, frame


@pytest.mark.parametrize("written", NON_INTEGERS)
def test_a_stated_non_integer_is_no_answer_and_no_digit_of_it_is(written):
    for frame in [*FRAMES, "After 7 steps.\nFinal answer: $%s$\n"]:
        reading = read_answer(frame % written)
        assert reading.stated is None, frame
        assert reading.rule is not None, frame


@pytest.mark.parametrize("written", EQUATIONS)
def test_the_side_of_an_unsolved_equation_is_no_answer(written):
    for frame in [*FRAMES, "Final answer: $%s$", "We add them up.\nTherefore, $%s$."]:
        assert read_answer(frame % written).stated is None, frame
        assert are_equal(read_answer(frame % written, any_value=True).stated, written), frame


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        *((rf"\boxed{{{left} = 12}}", 12) for left in ("100a + b", "s^2", "P(3)", "3x4", r"\log_2 N")),
        (r"\boxed{a + b = 0}", 0),
        ("So the number of red pens is 3k = 12.", 12),
        ("So the line is x - 3y + 1 = 0.", None),
        (r"We get \boxed{2n = 24}. Therefore n = 12.", 12),
    ],
)
def test_a_left_side_that_names_the_result_makes_no_equation(reply, value):
    assert read_answer(reply).stated == value


def test_value_rules_read_the_same_integers():
    # A residue, a variable, an index and a word, where any value may stand.
    otherwise = ("mod", "73 m", "1_234", "万")
    for value, forms in INTEGERS.items():
        for written in (form for form in forms if not any(part in form for part in otherwise)):
            assert read_answer(rf"\boxed{{{written}}}", any_value=True).stated == value, written


@pytest.mark.parametrize("frame", [r"\boxed{%s}", "ANSWER: %s", "%s", "So we get %s."])
def test_the_longest_legal_integer_is_exact_and_one_more_digit_is_no_answer(frame):
    longest = "7" * MAX_ANSWER_DIGITS
    reading = read_answer(frame % longest)
    assert reading.stated == reading.last_integer == int(longest)
    for extra in (1, 5000, 20000):
        reading = read_answer(frame % (longest + "7" * extra))
        assert (reading.stated, reading.last_integer) == (None, None)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("2^{10} - 20", 1004),
        ("7^3 (5^4-4^4)", 126567),
        (r"2 \left(3 + 4\right)", 14),
        (r"3 (\sqrt{2} + 1)", None),
        ("2 (n+1)", None),
        (r"12 (3 \times 4)", 12),
        ("25 (m+n)", 25),
        ("12 (3 + 9 = 12)", 12),
        (r"2^{3} \cdot 4!", 192),
        (r"12,\! 345,\! 678", 12345678),
        ("১৪", 14),
        ("١٬٢٣٤", 1234),
        ("٣٫٥", None),
        ("Ġ204Ġ", 204),
        (" 025 ", 25),
        ("3/4", None),
        ("3, 5", None),
        ("", None),
    ],
)
def test_a_lone_value_is_read_as_it_would_be_in_a_box(written, value):
    assert whole_value(written) == value == read_answer(rf"\boxed{{{written}}}").stated

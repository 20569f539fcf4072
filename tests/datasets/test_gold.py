from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.core.records import MAX_ANSWER_DIGITS
from runner.datasets.gold import are_values, read_answers
from runner.datasets.rows import RowError


@pytest.mark.parametrize(
    ("value", "answers"),
    [
        ("025", (25,)),
        (142.0, (142,)),
        (Decimal("12345678901234567890123456789012345.0"), (12345678901234567890123456789012345,)),
        (Decimal("0E+999999999"), (0,)),
        (" −7 ", (-7,)),
        ("１２", (12,)),
        ("12,345", (12345,)),
        ("12\u202f345", (12345,)),
        ("1.234.567", (1234567,)),
        (r"$\boxed{\textbf{12{,}345}}$", (12345,)),
        (r"$45^{\circ}$", (45,)),
        ("$k=3$", (3,)),
        ("$2^{70}$", (2**70,)),
        ("2^{10000}", (2**10000,)),
        ("2^{10} - 20", (1004,)),
        (r"$2^{3} \cdot 4!$", (192,)),
        (r"12,\! 345,\! 678", (12345678,)),
        (r"\frac{12}{4}", (3,)),
        (r"\binom{5}{2}", (10,)),
        ("2²", (4,)),
        ("7^3 (5^4 - 4^4)", (126567,)),
        ("১৪", (14,)),
        (r"18\text{ cm}^2", (18,)),
        ("9 (apples)", (9,)),
        ("Answer: 7", (7,)),
        ("Add 3 and 4.\nThe answer is: 7", (7,)),
        ('="007"', (7,)),
        ("1e+05", (100_000,)),
        ("2.1818E+04", (21818,)),
        ("Add 3 and 4.\n#### 1,234", (1234,)),
        (r"First 3, so the sum is $\boxed{7}$.", (7,)),
        (["2"], (2,)),
        ("['2', '3']", (2, 3)),
        ([80, "81", 80.0], (80, 81)),
        ("012 or 013 (both were accepted)", (12, 13)),
    ],
)
def test_integers_are_read(value, answers):
    assert read_answers(value) == answers


@pytest.mark.parametrize(
    "text",
    [
        *("1/2", "2.5", "3,5", "[3, 5]", "2n", "5%", "n=k+4", r"\frac{1}{2}", r"2\pi", "1010_2", "east"),
        *("(3,141,592)", "2x - y + 4 = 0", "f(x)=3", "x = 1 or x = 2", "2026^{4050}"),
    ],
)
def test_any_other_value_is_kept_as_it_is_written(text):
    assert read_answers(text) == read_answers(f"${text}$.") == (text,)


def test_a_decimal_is_what_its_digits_say():
    assert read_answers(0.1) == ("0.1",) and read_answers(2.5e-7) == ("0.00000025",)


def test_commas_separate_where_the_file_says_so():
    assert read_answers("1,100", is_list=True) == read_answers("$1$,$100$") == ("1, 100",)


@pytest.mark.parametrize(
    "value",
    [
        *("about 2", "(7)", "1 2", "5 (mod 7)", r"5\pmod{7}", "3 or more", "2 and all odd primes", "TBD"),
        *("no idea", "Not given", r"\text{omitted}", "see solution", "unknown"),
        *("3-5", "2024-1-3", "12/3/2", "There is no such triangle"),
        *(True, float("inf"), Decimal("1e-999999999"), [[1]], [1, None]),
    ],
)
def test_anything_else_is_refused(value):
    with pytest.raises(RowError, match="not an integer"):
        read_answers(value)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("1.000", "dot marks thousands"),
        ("1.23457E+11", "rounded"),
        ("1E+12", "rounded"),
        (1e20, "rounded"),
        (Decimal("1.2345678901234568e+20"), "rounded"),
        pytest.param("1" + "0" * MAX_ANSWER_DIGITS, "4,000 digits", id="one digit too many"),
        pytest.param("9" * 100_000, "4,000 digits", id="far too many"),
        (Decimal("1e999999999"), "4,000 digits"),
        (1 / 3, "rounded"),
    ],
)
def test_doubtful_and_oversized_answers_are_refused(value, reason):
    with pytest.raises(RowError, match=reason):
        read_answers(value)


@given(st.integers(-(10**60), 10**60), st.sampled_from(["{}", "{:,}", "{:05}", "${}$", "{}.0", "{:+}"]))
def test_no_digit_is_lost(number, form):
    assert read_answers(form.format(number)) == (number,)


def test_one_word_that_fills_the_gaps_among_integers_makes_no_set_of_values():
    assert not are_values([(7,), ("unbekannt",), ("unbekannt",)])
    assert are_values([(7,), ("east",), ("west",)])

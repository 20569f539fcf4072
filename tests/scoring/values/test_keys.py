import itertools

import pytest

from runner.scoring.values import accepted_keys, answer_key, key_of_text, read_value

# The spellings in a row are one value, and no two rows are the same value.
VALUES = [
    (
        r"\frac{5}{8}",
        "5/8",
        "0.625",
        ".625",
        r"\dfrac58",
        r"{10 \over 16}",
        "⅝",
        r"p = \frac{5}{8}",
        "6.25e-01",
    ),
    (r"-\frac{5}{8}", r"\frac{-5}{8}", "−0.625", r"$\frac{5}{-8}$."),
    (
        r"\frac13",
        r"0.\overline{3}",
        r"\frac{1}{3} \approx 0.33",
        r"\frac13 = 0.333",
        r"1/3 \text{ of the cake}",
    ),
    ("0.333",),
    ("1/7", r"\frac{1}{7} \ (0.14)"),
    ("0.3333333333333333333333333333333333333333",),
    (r"2\frac{1}{4}", "2 1/4", "2¼", "9/4", r"2.25\text{ cm}^2", r"\$2.25", r"\text{Area} = 2.25"),
    (
        "6",
        r"\sqrt{2}\sqrt{18}",
        r"\log_2 64",
        r"12\sin 30^\circ",
        r"6^\circ",
        r"\text{six}",
        "m + n = 6",
        "3!",
    ),
    ("0", r"e^{i\pi} + 1", r"\sin \pi", r"\sqrt{8} - 2\sqrt{2}", "x - x"),
    ("1", r"\sin^2 x + \cos^2 x", r"(\sqrt2 + 1)(\sqrt2 - 1)", r"\{1\}"),
    ("12500", "12,500", r"12{,}500", r"1.25 \times 10^4", r"12.5 \text{ thousand}"),
    (r"\frac{\sqrt{7}}{7}", r"\frac{1}{\sqrt7}", "7^{-1/2}", "sqrt(7)/7", "√7/7", r"\\frac{\\sqrt{7}}{7}"),
    ("0.377964473009227",),
    (r"1 + \sqrt{3}", r"\sqrt{4 + 2\sqrt{3}}", r"\frac{2}{\sqrt{3} - 1}"),
    (r"-\sqrt[3]{5}", r"\sqrt[3]{-5}"),
    (r"\frac{\pi}{4}", r"\arctan 1", r"\tan^{-1}(1)", "π/4", r"\frac14\pi", "pi/4"),
    (r"2\ln 3", r"\ln 9", r"\log 9"),
    (r"\log_{10} 9", r"\lg 9", r"\frac{\ln 9}{\ln 10}"),
    ("3 + 4i", "(2+i)^2", r"3 + \sqrt{-16}", r"z = 4\mathrm{i} + 3"),
    ("3 - 4i",),
    (r"\frac{1}{2^{100}}", "4^{-50}"),
    (r"\frac{1}{2^{101}}",),
    ("50",),
    (r"50(1-\frac{1}{2^{101}-1})",),
    (r"2^{900} + \sqrt{2}", r"\sqrt{2}(1 + 2^{899}\sqrt{2})"),
    (r"2^{900} + \sqrt{3}",),
    ("2^{900}", r"\sqrt{2}^{1800}"),
    ("2026^{4050}", "(2026^{2025})^2", r"2026^{2 \cdot 2025}"),
    ("2026^{4050} + 1",),
    (r"\binom{4000}{2000}", r"\frac{4000!}{2000! \, 2000!}"),
    ("2^{2^{100}} + 1", "1 + 2^{4^{50}}"),
    ("2^{2^{100}} + 3",),
    (
        "2, 7",
        "7,2",
        r"\{2, 7\}",
        r"2 \text{ and } 7",
        r"x = 2 \text{ or } x = 7",
        "x_1 = 7, x_2 = 2",
        "n = 2, 7",
    ),
    ("2, 7, 7",),
    ("2, 7, 9", "2, 7, and 9", "9, 2, or 7"),
    (r"2 \pm \sqrt{5}", r"2 - \sqrt5, 2 + \sqrt5", r"\{2 \pm \sqrt5\}", r"x = \frac{4 \pm \sqrt{20}}{2}"),
    (r"(\pm 1, \pm 2)", "(1,2), (1,-2), (-1,2), (-1,-2)"),
    (r"(\pm 1, \mp 2)", "(1,-2), (-1,2)", r"x = 1, y = -2 \text{ or } x = -1, y = 2"),
    ("(2, 7)", "(x, y) = (2, 7)", "b = 7, a = 2", r"\begin{pmatrix} 2 \\ 7 \end{pmatrix}", "2 < t < 7"),
    ("(7, 2)", "a = 7, b = 2", r"\langle 7, 2 \rangle", "[7, 2]"),
    ("(3,141,592)", "[3, 141, 592]"),
    ("3141592", "3,141,592"),
    (
        "[2, 7)",
        r"2 \le x < 7",
        r"7 > x \geq 2",
        r"x \in [2, 7)",
        r"\{x \mid 2 \le x < 7\}",
        r"[2,3] \cup (3,7)",
    ),
    ("[2, 7]", r"x \ge 2 \text{ and } x \le 7"),
    ("(2, 7]",),
    (
        r"(-\infty, 2) \cup (7, \infty)",
        r"x > 7 \text{ or } x < 2",
        r"\mathbb{R} \setminus [2, 7]",
        "x<2, x>7",
    ),
    (r"x \ne 2", r"(-\infty, 2) \cup (2, +\infty)", r"\mathbb{R} - \{2\}"),
    (r"[2, \infty)", "k ≥ 2", r"\{2\} \cup (2, \infty)"),
    (
        r"\begin{bmatrix} 1 & 2 \\ 3 & 4 \end{bmatrix}",
        "[1, 2; 3, 4]",
        "[[1, 2], [3, 4]]",
        r"\frac12\left(\begin{array}{cc} 2 & 4 \\ 6 & 8 \\ \end{array}\right)",
    ),
    (r"\begin{bmatrix} 1 & 3 \\ 2 & 4 \end{bmatrix}",),
    ("x", r"\sqrt[3]{x^3}", r"f(x) = x \text{ for all } x \in \mathbb{R}"),
    ("|x|", r"\sqrt{x^2}", r"\max(x, -x)"),
    ("n",),
    ("|n|",),
    ("1000 - n",),
    ("|n - 1000|",),
    ("R - 2r",),
    ("r - 2R",),
    (r"\frac{n(n+1)}{2}", r"\binom{n+1}{2}", "a_n = (n^2 + n)/2", r"\frac{(n+1)!}{2(n-1)!}", "(n**2+n)/2"),
    (r"\binom{n}{k}", r"\frac{n!}{k!(n-k)!}", r"{n \choose n-k}"),
    (r"\lfloor n/5 \rfloor", r"\left\lceil \frac{n-4}{5} \right\rceil"),
    (r"\lfloor (n+1)/5 \rfloor",),
    (r"\lfloor (n+3)/100 \rfloor",),
    (r"\lfloor (n+4)/100 \rfloor",),
    (r"\lfloor \log_2 n \rfloor + 1", r"\lceil \log_2(n+1) \rceil"),
    (r"\lceil \log_2 n \rceil",),
    (r"\lfloor x \rfloor",),
    (r"\sin 2x", r"2 \sin x \cos x"),
    ("2abc", "2 c b a"),
    ("2x - y + 4 = 0", "y = 2x + 4", "4x + 8 = 2y", "x = y/2 - 2"),
    ("2x - y + 5 = 0",),
    ("x^2 + y^2 = 4", r"\frac{x^2}{4} + \frac{y^2}{4} = 1"),
    ("x^2 + 2y^2 = 4",),
    ("x + y < 4", "8 > 2x + 2y"),
    ("x + y > 4",),
    (r"\text{North}", "north"),
    (r"\text{(B)}", "B", r"\text{(B) Circle}", r"\textbf{B}"),
    (r"\lceil n/m \rceil", r"\lfloor (n+m-1)/m \rfloor"),
    (r"\lfloor n/m \rfloor + 1",),
    (r"\lceil n/20 \rceil", r"\lfloor (n+19)/20 \rfloor"),
    (r"\lceil a/b \rceil",),
    (r"\lfloor a/b \rfloor + 1",),
    (r"\lceil \log_5 n \rceil",),
    (r"\lfloor \log_5 n \rfloor + 1",),
    ("[0, 2]", r"[0, 1 + 2^{-99}] \cup [1, 2]", "[0, 1] U [1, 2]"),
    (r"[0, 1 - 2^{-99}] \cup [1, 2]",),
    (r"[2^{2000}, 2^{2001}]", r"2^{2000} \le x \le 2^{2001}"),
    (r"\{\{2, 7\}\}",),
    (r"\{\emptyset\}",),
    ("10.5", "10 (1.05)", "21/2 (10.5)"),
    (r"1.5 \times 10^{-7}", "1.5e-7"),
    (r"4\sin x", "4 sinx"),
    ("4", r"3004 \bmod 1000"),
    ("BDAC",),
    ("DBAC",),
    ("4:30",),
    ("2:15",),
    (r"\emptyset", r"\{\}"),
    (r"\infty", r"+\infty"),
]


@pytest.mark.parametrize("spellings", VALUES, ids=lambda spellings: spellings[0])
def test_spellings_of_one_value_share_a_key(spellings):
    keys = {text: key_of_text(text) for text in spellings}
    assert None not in keys.values() and len(set(keys.values())) == 1, keys


def test_different_values_have_different_keys():
    pairs = itertools.combinations((spellings[0] for spellings in VALUES), 2)
    assert [(one, other) for one, other in pairs if key_of_text(one) == key_of_text(other)] == []


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "1/0",
            r"\tan\frac{\pi}{2}",
            r"\ln 0",
            "(1, 2",
            "1 2",
            "1, , 2",
            r"0.333\ldots",
            r"2\frac{5}{3}",
        ),
        *(
            r"2 \text{ and all odd primes}",
            r"5 \text{ or more}",
            r"\text{not } 5",
            r"5 \pmod 7",
            "3 < 4",
            "f(2)",
        ),
        *(
            r"2 \text{ if } n = 3",
            r"n \text{ for odd } n",
            r"2 \text{ hours } 5 \text{ minutes}",
            "3 times two",
        ),
        *(r"n = 1 \bmod 4", r"\frac12 at^2", r"3 \text{ fourth}", r"5 \text{ lakh}", r"2 \text{ upwards}"),
        *(r"\text{there is no such number}", "x = 1, y = 2, x = 3", "\x1b[2J = 5/2", r"\sum_{k=1}^n k"),
    ],
)
def test_what_cannot_be_read_whole_is_no_value(text):
    assert read_value(text) is None


def test_an_integer_is_an_integer_and_any_other_value_is_its_text():
    assert read_value(r"$\frac{\sqrt{32}}{\sqrt{2}}$") == 4
    assert read_value(" $\\frac{1}{2}$,$100$.") == r"\frac{1}{2}, 100"


def test_a_gold_written_as_a_bare_list_is_also_matched_by_the_tuple_in_its_order():
    def is_right(reply, gold):
        return answer_key(reply) in accepted_keys((gold,))

    assert is_right("(3, 5)", "3, 5") and is_right("5, 3", "3, 5") and is_right("a = 3, b = 5", "3, 5")
    assert not is_right("(5, 3)", "3, 5")
    assert not is_right("(3, 5)", r"\{3, 5\}")
    assert not is_right("3, 5", "(3, 5)")

import pytest

from runner.scoring.extraction import answer_span, read_answer
from runner.scoring.values import are_equal

REPLIES = [
    (r"So the area is $\boxed{\frac{7\sqrt{3}}{2}}$ square units.", r"3.5\sqrt3"),
    (r"$\boxed{\frac{2}{7}}$, or as I first wrote it, $\boxed{\frac{4}{14}}$", "2/7"),
    (r"The roots are $\boxed{-2}$, $\boxed{\frac12}$ and $\boxed{9}$.", "9, -2, 1/2"),
    (r"Hence $a = \boxed{4}$ and $b = \boxed{1}$.", "(4, 1)"),
    (r"\boxed{\frac13} Wait, I miscounted. \boxed{\frac23}", "2/3"),
    (r"It is \boxed{\pi}. If order mattered, it would be \boxed{2\pi}.", r"\pi"),
    (r"\boxed{\text{sphere}}", "Sphere"),
    (r"\boxed{2n+1} I will put it in \boxed{\text{your answer}} form.", "1 + 2n"),
    (r"<answer>(2, -\frac{1}{2})</answer>", "(2, -0.5)"),
    ("<answer>The ratio of the two is 5/9.</answer>", "5/9"),
    (r'{"answer": "\\frac{\\pi}{3}"}', r"\pi/3"),
    ('{"answer": [4, 5, 9]}', "(4, 5, 9)"),
    (r"Final answer: $2\sqrt{5}$, which is attained at $x = 1$.", r"\sqrt{20}"),
    (r"The answer is $x = 2$ or $x = \frac{1}{3}$.", "2, 1/3"),
    ("**Final answer:** No", "no"),
    ('{"answer": "No, the series has 0 as its only limit."}', "no"),
    ('{"answer": ["D", "A"]}', "A, D"),
    (r"They arrive at \boxed{7:15 \text{ p.m.}}.", "19:15"),
    ("So b = 5/2. Then substitute a = 1/2 into the second equation.", "5/2"),
    (r"\boxed{\,\tfrac{3}{4}\,}", "3/4"),
    ("So the number of red pens is 3k = 12.", 12),
    ("#### 2.75", "11/4"),
    ("8/18 = 4/9.\n\nTherefore 4/9 of the 18 books are new.", "4/9"),
    (r"Thus the lines meet at the point $(3, \frac{\pi}{2})$.", r"(3, \pi/2)"),
    ("So the solutions are x = 1 and x = 4.", "1, 4"),
    ("Hence the diagonal is 6√2 metres long.", r"6\sqrt2"),
    (r"Therefore the maximum is $\frac{n(n-1)}{2}$.", r"\binom{n}{2}"),
    ("So the sum is 5/6. I am sure the answer is correct.", "5/6"),
    ("The roots are\n\\[\\boxed{3}\\]\n\\[\\boxed{5}\\]", "3, 5"),
    (r"$\boxed{3}$; $\boxed{5}$", "3, 5"),
    (r"The roots are \boxed{3}, \boxed{5} and \boxed{5}.", "3, 5, 5"),
    (r"\[\boxed{0.5}\] \[\boxed{\frac12}\]", "1/2"),
    # Guesses are no list.
    (r"It is \boxed{3}, or possibly \boxed{5}.", None),
    (r"Either \boxed{\frac12} or \boxed{\frac13}, I am not sure which.", None),
    ("The answer is 3 times pi.", None),
    # A value is read whole or not at all.
    (r"\boxed{2 \text{ and all odd primes}}", None),
    ("The answer is 2 and all odd primes.", None),
    (r"\boxed{\frac12} No: \boxed{\int_0^1 x\,dx}", None),
    ("The answer is a prime.", None),
    ("The answer is negative 1/2.", None),
    ("Final answer: all integers except 3", None),
    ("Final answer: any multiple of 3", None),
    ("So the answer is less than 1/2.", None),
    ("Answer: Yes, if n is odd; no, if n is even.", None),
    ("The answer is 3 to 5.", None),
    (r"So it is \boxed{\frac{1}{2", None),
]


@pytest.mark.parametrize(("reply", "value"), REPLIES)
def test_the_value_that_a_reply_commits_to(reply, value):
    stated = read_answer(reply, any_value=True).stated
    assert are_equal(stated, value), stated


def test_a_reply_that_is_cut_off_counts_only_with_a_whole_mark():
    assert read_answer(r"So \boxed{\frac34}. To check", truncated=True, any_value=True).stated == r"\frac34"
    assert read_answer("The answer is 3/4", truncated=True, any_value=True).stated is None


def test_the_span_is_that_of_the_value():
    text = r"<think>\boxed{1/3}</think> So $\boxed{ \frac{2}{3} }$."
    assert text[slice(*answer_span(text, any_value=True))] == r"\frac{2}{3}"

import tomllib
from pathlib import Path

import pytest

from runner.scoring.extraction import answer_span, read_answer

GROUPS = tomllib.loads(Path(__file__).with_name("awkward_replies.toml").read_text(encoding="utf-8"))
CASES = [
    pytest.param(text, group == "cut_off", None if value == "none" else value, id=f"{group}-{number}")
    for group, cases in GROUPS.items()
    for number, (value, text) in enumerate(cases)
]


@pytest.mark.parametrize(("text", "truncated", "expected"), CASES)
def test_the_reply_is_read_as_a_person_would(text, truncated, expected):
    assert read_answer(text, truncated=truncated).stated == expected
    assert (answer_span(text, truncated=truncated) is None) == (expected is None)

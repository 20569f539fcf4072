"""The line that opens a transcript, on the page and in `aimo show`."""

import re
from pathlib import Path

import pytest

from runner.core.records import REPETITION, Completion, Problem
from runner.reports.endings import PLACES, REFUSALS
from runner.reports.stored_text import transcript_text
from runner.runs.entries import EARLY_STOP, Failed, Skipped
from runner.runs.transcripts import read_transcript
from testkit.journals import NOBODY, boxed, make_run, reply


def cut(completion, **fields):
    return reply("", finish="length", completion=completion, **fields)


@pytest.mark.parametrize(
    ("record", "settings", "words"),
    [
        (boxed(7), {}, "The model finished its reply. The answer 7 was read from its box (rule boxed)."),
        (reply("So there are 42 ways."), {}, "as no answer is marked (rule conclusion, doubtful)."),
        (boxed(1007), {"rules": "mod1000"}, "1007 was read from its box (rule boxed). Modulo 1000 it is 7."),
        (boxed(-1), {}, "The rules allow only 0 to 99999."),
        (reply(r"\boxed{7} of 9"), {"extract": "last-integer"}, "9 was read as its last integer"),
        (reply("", reasoning=r"So \boxed{7}"), {}, "It came from the reasoning, as the reply is empty."),
        (boxed(r"\frac34"), {}, "No answer was read: no single integer stands in its box (rule boxed)."),
        (reply(r"\boxed{3} or \boxed{5}"), {}, "it boxes several answers as alternatives"),
        (reply(r"So the total is \boxed{20"), {}, "its last box is never closed"),
        (reply("I cannot tell."), {}, "it marks none, and does not conclude with one."),
        (reply("", reasoning="Hm, 7 and"), {}, "empty, and its reasoning does not end in a marked answer"),
        (reply("", "length", "Hm", 900), {}, "after 900 tokens. No answer was read: it was still reasoning."),
        (reply(r"It is \boxed{7}. Now", "length"), {}, "token limit. The answer 7 was read from its box"),
        (cut(Completion("", "length", detail=REPETITION)), {}, "cut the reply off for repeating itself"),
        (cut(Completion("", "length", detail="too long")), {}, "outgrew the model’s context"),
        (cut(Completion("", "tool_calls"), turn=4), {}, "stopped at the limit of 5 turns"),
        (reply("No.", "refusal"), {}, "refused to reply"),
        (reply("Usage limit reached. Try again in 4 hours."), {}, "does not count: the host sent a notice"),
        (Failed(**NOBODY, error="HTTP\n503"), {}, "neither right nor wrong: HTTP 503"),
        (Skipped(**NOBODY, reason=EARLY_STOP), {}, "the vote had stopped early"),
        (Skipped(**NOBODY, reason="time limit"), {}, "time ran out"),
        (None, {}, "It has not ended yet."),
    ],
)
def test_a_transcript_opens_with_how_it_ended_and_what_was_read(tmp_path, record, settings, words):
    run = make_run(tmp_path, [Problem("p", "?", (7,))], lambda *_: [record] if record else [], **settings)
    opening = transcript_text(read_transcript(run, "p", 0)).partition("\n\n")[0]
    assert words in " ".join(opening.split())


def test_every_documented_rule_has_words():
    docs = (Path(__file__).parents[2] / "docs" / "grading.md").read_text()
    table = docs.partition("### Extraction rules")[2].partition("\n### ")[0]
    assert set(re.findall(r"(?m)^\| `([a-z-]+)`", table)) == {*PLACES, *REFUSALS}

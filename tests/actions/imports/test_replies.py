"""What a table's row says of its reply, and tables with unusual columns."""

import pytest

from runner.core.records import Usage
from runner.runs.rows import sample_rows
from testkit.logs import RIGHT, WRONG, completions, lines, outcomes

PERHAPS = r"Perhaps \boxed{7}, but let me see"  # right, if it is all that the model had to say
ROW = {"problem": "Find x.", "answer": 7, "response": PERHAPS}
ENDINGS = {
    "correct": [
        *({"finish_reason": word} for word in (None, "stop", "end_turn", "EOS", "FinishReason.STOP")),
        {"finish_reason": ["length", "stop"]},
        {"finish_reason": "stop", "stop_reason": "END OF ANSWER"},
        {"stop_reason": 151645},
        {"judge": {"finish_reason": "length"}},
        {"first_try": {"finish_reason": "length"}, "stop_reason": "stop"},
    ],
    "truncated": [
        *({"finish_reason": word} for word in ("max_new_tokens", "incomplete", "MAX_TOKENS", "model_length")),
        {"finish_reason": ["tool_calls", "stop", "length"]},
        {"finish_reasons": "['stop', 'length']"},
        {"finish_reason": None, "stop_reason": "max_tokens"},
        {"meta_info": {"finish_reason": {"type": "length"}}},
        {"incomplete_details": {"reason": "max_output_tokens"}},
        {"response": "", "finish_reason": "error", "error": "context_window_exceeded"},
        {"response": None, "error": "This model's maximum context length is 4096 tokens."},
    ],
    "failed": [
        *({"finish_reason": word} for word in ("unknown", "other", "preempted", "pause_turn")),
        *({"response": "", "output_tokens": count, "finish_reason": "stop"} for count in (0, None)),
        {"response": ""},
        {"response": None, "error": "max_tokens is too large: 999999"},
    ],
    "no_answer": [{"response": "", "output_tokens": 3}],
}


@pytest.mark.parametrize("outcome", ENDINGS)
def test_how_a_reply_ended(take, outcome):
    assert outcomes(take(lines(*(ROW | row for row in ENDINGS[outcome])))) == [
        [outcome] * len(ENDINGS[outcome])
    ]


WORKING = "We add the two numbers, and then look at what remains. " * 6


def test_with_no_finish_reason_a_reply_that_stops_in_mid_sentence_is_truncated(take):
    rows = [
        ({"response": WORKING + PERHAPS}, "truncated"),
        ({"response": WORKING + "So x = 7. Next we"}, "truncated"),
        ({"response": WORKING * 2 + "One case gives 7", "output_tokens": 512}, "truncated"),
        ({"response": WORKING + PERHAPS, "finish_reason": "stop"}, "correct"),
        ({"response": WORKING + RIGHT + ". As a check, we"}, "correct"),
        ({"response": WORKING + "So x = 7."}, "correct"),
        ({"response": WORKING + "\n#### 7 miles"}, "correct"),
    ]
    imported = take(lines(*(ROW | row for row, _ in rows)))
    assert outcomes(imported) == [[outcome for _, outcome in rows]]
    assert imported.warnings[0].startswith("4 samples had no finish reason and stopped in mid-sentence")


def test_each_of_several_replies_may_have_turns(take):
    row = ROW | {"response": [PERHAPS] * 2, "finish_reasons": [["stop", "length"], ["tool_calls", "stop"]]}
    assert outcomes(take(lines(row))) == [["truncated", "correct"]]


def test_what_is_not_logged_is_unknown(take):
    counts = [{"total_tokens": 90}, {"total_tokens": 90, "input_tokens": 30}, {"output_tokens": [5, 6]}]
    imported = take(lines(*(ROW | row for row in counts), ROW | {"output_tokens": 0, "seconds": 1.5}))
    usages = [completion.usage or Usage() for completion in completions(imported)]
    assert usages == [Usage(), Usage(30, 60), Usage(output=11), Usage()]
    assert [row["seconds"] for row in sample_rows(imported.run)] == [None, None, None, 1.5]


@pytest.mark.parametrize(
    "cells",
    [
        {"prediction": RIGHT, "gts": "7"},
        {"predict": RIGHT, "label": "7"},
        {"resps": [RIGHT], "actual_answer": 7, "answer": 8},
        {"resps": [[RIGHT]], "gts": ["7"]},
        {"prediction": "8", "response": RIGHT, "answer": 7},
        {"doc": {"question": "Find x."}, "resps": RIGHT, "target": 7},
    ],
)
def test_columns_are_found_unaided(take, cells):
    assert outcomes(take(lines({"problem": "Find x.", **cells}))) == [["correct"]]


@pytest.mark.parametrize(
    ("naming", "expected"),
    [
        (lambda row: {}, [["correct"], ["wrong"]] * 2),
        (lambda row: {"sample": row, "source": "A set of sums"}, [["correct"], ["wrong"]] * 2),
        (lambda row: {"sample": row % 2}, [["correct", "wrong"]] * 2),
        (lambda row: {"idx": row // 2}, [["correct", "wrong"]] * 2),
    ],
)
def test_a_table_with_no_problems_is_graded(take, naming, expected):
    rows = ({"output": reply, "ground_truth": "7", **naming(n)} for n, reply in enumerate([RIGHT, WRONG] * 2))
    imported = take(lines(*rows))
    assert (outcomes(imported), imported.run.totals.caveats) == (expected, [])


def test_files_with_no_problems_line_up_by_row(take):
    files = (lines(*[{"output": reply, "ground_truth": "7"}] * 3) for reply in (RIGHT, WRONG))
    assert outcomes(take(*files)) == [["correct", "wrong"]] * 3

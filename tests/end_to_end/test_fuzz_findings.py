"""What tools/fuzz.py found, each cut down to its cause."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from runner.core.errors import InputError
from runner.core.records import Completion
from runner.runs.entries import decode_line
from runner.runs.gate_file import read_gate
from testkit.commands import read_json
from testkit.file_promises import RUN, ask_viewer, lay_out_nights, own_viewer
from testkit.fuzz_names import TARGETS
from testkit.fuzz_targets import loaded
from testkit.parser_promises import EVERY_RECORD, check_journal, check_stream, check_whole, wire_for
from testkit.stored import run_command

GEMINI = b'{"candidates":[{"content":{"parts":[{"functionCall":{"id":%s}}]},"finishReason":"STOP"}]}'
RESPONSE = b'{"status":"completed","output":[{"type":"function_call","name":"f","id":%s}]}'
MESSAGE = b'{"stop_reason":"tool_use","content":[{"type":"tool_use","name":"f","input":{"a":%s}}]}'
NUMBER_IN_A_TOOL_TURN = [
    ("gemini", check_whole, GEMINI),
    ("gemini", check_stream, b"data: " + GEMINI),
    ("responses", check_whole, RESPONSE),
    ("responses", check_stream, b'data: {"type":"response.completed","response":' + RESPONSE + b"}"),
    ("messages", check_whole, MESSAGE),
]


@pytest.mark.parametrize("number", [b"NaN", b"-Infinity", b"1e999"])
@pytest.mark.parametrize(("wire_format", "check", "reply"), NUMBER_IN_A_TOOL_TURN)
def test_a_number_that_json_cannot_hold_is_null_before_the_journal_as_after(
    wire_format, check, reply, number
):
    wire = wire_for(wire_format)
    completion = check(wire, reply % number)
    assert completion.finish == "tool_calls"
    assert completion == check(wire, reply % b"null")


@pytest.mark.parametrize(
    ("sound", "absurd"),
    [
        (b'"lost":0.5', b'"lost":-18446744073709551616'),
        (b'"lost":0.5', b'"lost":1e308'),
        (b'"amount":0.5', b'"amount":-1'),
        (b'"cost":0.5', b'"cost":1e300'),
        pytest.param(b'"input":3', b'"input":' + b"9" * 400, id="input of 400 digits"),
        pytest.param(b'"cache_read":1', b'"cache_read":' + b"9" * 400, id="cache_read of 400 digits"),
    ],
)
def test_a_record_with_a_sound_checksum_and_an_absurd_figure_is_damaged(sound, absurd, tmp_path):
    (line,) = (line for line in EVERY_RECORD.splitlines() if sound in line)
    fields = line.partition(b",")[2].replace(sound, absurd)
    assert decode_line(line) is not None
    assert decode_line(b'{"crc":"%08x",%s' % (zlib.crc32(fields), fields)) is None
    check_journal(tmp_path, EVERY_RECORD.replace(sound, absurd))


@pytest.mark.parametrize("created", ["yesterday", "2026-03-01T02:00:00"])
def test_a_lock_with_no_zoned_time_is_damaged(nights, created):
    (RUN / "lock.json").write_text(json.dumps(read_json(RUN / "lock.json") | {"created": created}))
    with pytest.raises(InputError, match="is damaged"):
        run_command("reproduce", str(RUN))


@pytest.fixture
def nights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lay_out_nights()[0]


@pytest.mark.parametrize("taken", [2**63 - 1, 10**400], ids=["overflows", "fits no array"])
def test_a_history_with_an_absurd_count_is_refused_as_damaged(nights, taken):
    (path,) = Path("runs/.history").glob("*.json")
    history = read_json(path)
    history["nights"][0]["taken"][0] = taken
    path.write_text(json.dumps(history))
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        run_command(*nights, "--dry-run")


@pytest.mark.parametrize(
    "damage",
    [
        lambda counts: dict.fromkeys(counts, (2**63, 4)),
        lambda counts: dict.fromkeys(counts, (0, 0)),
        lambda counts: counts | {"a stranger": (1, 2)},
        lambda counts: {},
    ],
    ids=["more right than taken", "no samples", "another problem", "no problems"],
)
def test_a_lock_with_a_damaged_reference_gives_no_verdict(nights, damage):
    lock = read_json(RUN / "lock.json")
    reference = lock["gating"]["reference"]
    reference["counts"] = damage(reference["counts"])
    (RUN / "lock.json").write_text(json.dumps(lock))
    with pytest.raises(InputError, match="is damaged: its reference"):
        run_command("reproduce", RUN)


def test_a_verdict_with_an_absurd_share_is_refused_as_damaged(nights):
    gate = read_json(RUN / "gate.json")
    gate["cells"][0]["moved"][0]["before"] = 1e308
    (RUN / "gate.json").write_text(json.dumps(gate))
    with pytest.raises(InputError, match="is damaged"):
        read_gate(RUN)


@pytest.mark.parametrize("body", [b'{"x":' + b"[" * 3000, b'{"runs":["\xff"]}'], ids=["deep", "no UTF-8"])
def test_the_viewer_refuses_a_body_that_it_cannot_decode(nights, body):
    with own_viewer() as address:
        assert ask_viewer(address, b"samples?run=second\n" + body)[0] == 400


def test_a_formula_of_brackets_that_never_close_is_typeset():
    # In a process of its own, since nothing can interrupt the converter.
    code = "from runner.reports.html.maths import typeset; assert typeset('(' * 100)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=20)


@pytest.mark.parametrize("target", TARGETS)
def test_each_target_keeps_its_promises_on_its_seeds(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with loaded(target) as (check, seeds):
        outcomes = list(map(check, seeds))
    # Seeds that no longer parse would leave the fuzzer at the front door.
    if target.endswith(("-whole", "-stream")):
        finishes = {outcome.finish for outcome in outcomes if isinstance(outcome, Completion)}
        assert finishes == {"stop", "tool_calls", "length", "refusal"}
    elif target in ("extraction", "journal"):
        assert len(outcomes) >= 8
    else:
        assert outcomes
        assert all(outcomes)

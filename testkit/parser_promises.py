"""What our parsers promise for any input. The fuzzers look for a breach, and tests keep each one found."""

import gzip
import itertools
import json
import math
import random
import re
import zlib
from contextlib import suppress
from xml.etree import ElementTree

import msgspec

from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError
from runner.core.records import (
    MAX_ANSWER_DIGITS,
    Completion,
    Reading,
    ToolCall,
    ToolResult,
    ToolResults,
    Usage,
)
from runner.datasets.gold import has_answer, read_answers
from runner.datasets.rows import RowError
from runner.providers.overflow import read_overflow
from runner.reports.html.maths import add_formulas
from runner.runs import entries
from runner.runs.entries import decode_line, encode_line
from runner.runs.journal import JOURNAL, JournalReader, read_entries_at
from runner.runs.ledger import Ledger
from runner.sandbox.checks import candidates
from runner.scoring.extraction import answer_span, last_python_block, read_answer
from runner.scoring.values import accepted_keys, answer_key, key_of_text, read_value
from testkit.loopback.ours import MODELS, endpoint_for, question

ADDRESS = {"key": "k", "problem": "p", "sample": 0}
_CALL = ToolCall("c", "python", "{}")
_CALLING = Completion("", "tool_calls", tool_calls=(_CALL,), native={"role": "assistant"})
_FINAL = Completion("7", "stop", "Hm", usage=Usage(3, 4, 1, 1, 1), reported_cost=0.5, model="m", entropy=0.5)
_GRADED = {"ending": "stop", "reading": Reading(7, 7, "boxed"), "grader": 1, "claimed": 7, "check_due": True}
EVERY_RECORD = b"".join(
    map(
        encode_line,
        [
            entries.Started(time=1.0, version="1", concurrency=2, scoring="s", damaged_lines=(3,)),
            entries.BatchPlanned(token="t", time=1.0, items=(("k", 0),)),
            entries.BatchSubmitted(token="t", batch_id="b"),
            entries.BatchClosed(token="t"),
            entries.Reserved(**ADDRESS, amount=0.5),
            entries.Released(**ADDRESS, lost=0.5),
            entries.Failed(**ADDRESS, error="HTTP 500"),
            entries.Replied(**ADDRESS, completion=_CALLING),
            entries.ToolsRan(**ADDRESS, turn=0, results=(ToolResult(_CALL, "7"),), checks=((7, "passed"),)),
            entries.Replied(**ADDRESS, turn=1, completion=_FINAL, cost=0.5, seconds=1.5, **_GRADED),
            entries.Checked(**ADDRESS, answer=7, status="passed"),
            entries.Skipped(**ADDRESS | {"sample": 1}, reason="early stop"),
        ],
    )
)
_MARKER = entries.Skipped(key="marker", problem="marker", sample=0, reason="marker")


def wire_for(wire_format):
    unused = {"base_url": "http://127.0.0.1/v1", "api_key_env": "LOOPBACK_KEY"}
    return endpoint_for(Settings(model=MODELS[wire_format], max_tokens=1000, **unused)).wire


def check_whole(wire, data):
    """A ProviderError, or a Completion that can be kept and sent back. Returns which."""
    return _check_outcome(wire, _outcome(wire.parse, data))


def check_stream(wire, data):
    """The same, and the same outcome wherever the bytes are split."""

    def parse(chunks):
        parser = wire.stream_parser()
        for chunk in chunks:
            parser.feed(chunk)
        return parser.finish()

    whole, rng = _outcome(parse, [data]), random.Random(zlib.crc32(data))
    at_random = rng.sample(range(len(data)), min(len(data), 8))
    at_line_ends = [place for found in re.finditer(rb"[\r\n]", data) for place in found.span()]
    for cuts in (sorted(at_random), at_line_ends):
        chunks = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert repr(_outcome(parse, chunks)) == repr(whole), f"splitting at {cuts} changes the outcome"
    return _check_outcome(wire, whole)


def _outcome(parse, data):
    try:
        return parse(data)
    except ProviderError as error:
        assert error.retry_after is None or error.retry_after >= 0
        _check_kept(entries.Failed(**ADDRESS, error=str(error)))
        return error.fault, str(error)


def _check_outcome(wire, reply):
    if isinstance(reply, Completion):
        for count in msgspec.structs.astuple(reply.usage or Usage()):
            assert count is None or (type(count) is int and 0 <= count < 2**63), f"a count of {count}"
        for amount in (reply.reported_cost, reply.entropy):
            assert amount is None or 0 <= amount < math.inf, f"an amount of {amount}"
        _check_kept(entries.Replied(**ADDRESS, completion=reply, cost=reply.reported_cost, ending="stop"))
        if reply.finish in ("tool_calls", "continue"):
            results = tuple(ToolResult(call, "7") for call in reply.tool_calls)
            msgspec.json.encode(wire.body(question(reply, *[ToolResults(results)] * bool(results))))
    return reply


def _check_kept(entry):
    line = encode_line(entry)
    assert line.count(b"\n") == 1
    assert decode_line(line) == entry, "the journal does not give back what it was given"
    _fold([(0, entry)])


def _fold(records):
    ledger = Ledger(["k"], 2)
    for offset, entry in records:
        ledger.apply(entry, offset)
    assert all(0 <= cost < math.inf for cost in (ledger.known_cost or 0, ledger.unsettled_cost))
    msgspec.json.encode([ledger.totals, ledger.standings, ledger.spend(0), ledger.spend(1)])


def check_extraction(data):
    """A reading that the journal can hold, and a span that lies inside the text."""
    text = data.decode(errors="replace")
    for truncated, any_value in itertools.product((False, True), repeat=2):
        how = {"truncated": truncated, "any_value": any_value}
        reading, span = read_answer(text, **how), answer_span(text, **how)
        for number in (reading.stated, reading.last_integer):
            if any_value and type(number) is str:
                assert key_of_text(number) is not None
            else:
                assert number is None or (type(number) is int and len(str(abs(number))) <= MAX_ANSWER_DIGITS)
        assert (span is None) == (reading.stated is None)
        assert span is None or 0 <= span[0] < span[1] <= len(text), f"a span of {span}"
        _check_kept(entries.Replied(**ADDRESS, completion=_FINAL, ending="stop", reading=reading))
    last_python_block(text)


def check_cap_refusal(data):
    """Nothing, or counts that a cap can be worked out from."""
    if overflow := read_overflow(data.decode(errors="replace")):
        for count in (overflow.context, overflow.prompt, overflow.total):
            assert count is None or 0 <= count < 2**31, f"a count of {count}"
        assert overflow.largest_cap is None or 0 < overflow.largest_cap < 2**31, "a cap that cannot be sent"
    return overflow


def check_maths(data):
    """Each formula is left as it was written, or is MathML that an XML parser takes."""
    # The page shows a formula as it was written if it holds a character that XML cannot.
    text = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", data.decode(errors="replace"))
    add_formulas(formulas := {}, [text], 100_000)
    return [ElementTree.fromstring(mathml) for mathml in formulas.values() if mathml is not None]


def check_gold(data):
    """As text and as JSON: a refusal, or values that are read the same once they are written plainly."""
    values, answers = [data.decode(errors="replace")], None
    with suppress(ValueError, RecursionError):
        values.append(json.loads(data))
    for value in filter(has_answer, values):
        with suppress(RowError):
            answers = read_answers(value)
    if answers:
        assert all(type(answer) is int or key_of_text(answer) is not None for answer in answers)
        again = [tuple(map(answer_key, read_answers(str(answer)))) for answer in answers]
        assert again == [(answer_key(answer),) for answer in answers]
    return answers


def check_value(data):
    """Nothing, or an answer that is printable, reads as itself, matches itself and can be checked."""
    answer = read_value(data.decode(errors="replace"))
    if answer is not None:
        assert str(answer).replace("\u200b", "").isprintable()
        assert answer_key(read_value(str(answer))) == answer_key(answer) in accepted_keys((answer,))
        json.dumps([candidate.value for candidate in candidates(answer)])
    return answer


def check_journal(folder, data):
    """Any bytes read as a journal, as they are and with every checksum made right."""
    _check_journal_file(folder, data)
    if not data.startswith(b"\x1f\x8b"):
        _check_journal_file(folder, resealed(data))


def resealed(data):
    fields = [line[len(b'{"crc":"00000000",') :] for line in data.splitlines()]
    return b"".join(b'{"crc":"%08x",%s\n' % (zlib.crc32(f), f) for f in fields)


def _check_journal_file(folder, data):
    """Every sound line is read, and getting ready to append loses none."""
    path = folder / JOURNAL
    path.write_bytes(data)
    reader = JournalReader(folder)
    try:
        records = list(reader)
    except InputError as error:
        assert data.startswith(b"\x1f\x8b") or "newer release" in str(error), "damage is never refused"
        return
    _fold(records)
    plain = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    assert len(records) >= sum(decode_line(line) is not None for line in plain.split(b"\n"))
    reader.prepare_for_appending()
    size = path.stat().st_size
    with path.open("ab") as file:
        file.write(encode_line(_MARKER))
    assert list(JournalReader(folder)) == [*records, (size, _MARKER)], "appending changed what is read"
    assert read_entries_at(folder, [offset for offset, _ in records]) == [entry for _, entry in records]

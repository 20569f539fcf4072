"""The journal's records, and how each becomes one checksummed line."""

import json
import zlib

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from runner.core.errors import InputError
from runner.core.records import (
    Answer,
    CheckStatus,
    Completion,
    Ending,
    Reading,
    Standing,
    StopReason,
    ToolResult,
    Try,
)
from runner.runs.caveats.symptoms import NOTICE, ends_in_answer, is_blank, is_notice
from runner.scoring.extraction import GRADER_VERSION, read_answer

EARLY_STOP = "early stop"  # as a reason for skipping
# Far above any real figure, yet small enough to add up. A record with a larger one is damaged.
_LARGEST = 1e200


def is_late(standing: Standing) -> bool:
    """Whether a time limit skipped the sample."""
    return standing.state == "skipped" and standing.note != EARLY_STOP


class _Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    pass


class Started(_Entry, frozen=True, kw_only=True, tag="started"):
    """A process began work on the run."""

    time: float
    version: str
    concurrency: int | None = None
    scoring: str = ""  # a hash of the settings that skip samples; when it changes, those are open again
    damaged_lines: tuple[int, ...] = ()  # found at the start, so their samples were taken again
    reopens_checks: bool = False  # those that a time limit dropped are due again


class Stopped(_Entry, frozen=True, kw_only=True, tag="stopped"):
    """A process ended its work on the run. A killed one leaves no such record."""

    time: float
    reason: StopReason
    detail: str = ""


class SampleEntry(_Entry, frozen=True):
    key: str  # hashes the problem's text and the settings that shape a sample
    problem: str  # the id, for people who read the journal
    sample: int


class Replied(SampleEntry, frozen=True, kw_only=True, tag="reply"):
    """A paid reply. With an `ending` it is the attempt's last, and holds what was read from it."""

    turn: int = 0
    completion: Completion
    cost: float | None = None
    seconds: float = 0.0
    ending: Ending | None = None
    lead: str = ""  # the text of the paused replies that this one continues
    reading: Reading | None = None
    grader: int | None = None
    any_value: bool = False  # whether it was read for any value, or only for an integer
    claimed: Answer | None = None  # the answer that its check is about
    check: CheckStatus | None = None  # already known, from verify_answer
    check_due: bool = False
    tried: Try | None = field(default=None, name="try")

    @property
    def text(self) -> str:
        return self.lead + self.completion.text

    @property
    def graded_text(self) -> str:
        """What the model gave as its reply, in whichever field the server put it."""
        text, reasoning = self.text, self.completion.reasoning
        if not reasoning:
            return text
        if self.ending == "length":  # some servers copy unfinished reasoning into the text
            return "" if 2 * len(text) > len(reasoning) and text.strip() in reasoning else text
        # Reasoning that merely stops is no reply, whatever its finish is called.
        return reasoning if is_blank(text) and ends_in_answer(reasoning, self.any_value) else text


class ToolsRan(SampleEntry, frozen=True, kw_only=True, tag="tools"):
    """The answers to one turn's tool calls."""

    turn: int
    results: tuple[ToolResult, ...]
    cells: tuple[str, ...] = ()  # the code to run again to rebuild the Python state
    checks: tuple[tuple[Answer, CheckStatus], ...] = ()  # each answer put to verify_answer
    malformed: int = 0


class Checked(SampleEntry, frozen=True, kw_only=True, tag="check"):
    answer: Answer
    status: CheckStatus | None  # None if the time limit came first
    output: str = ""


class Failed(SampleEntry, frozen=True, kw_only=True, tag="failed"):
    error: str


class Skipped(SampleEntry, frozen=True, kw_only=True, tag="skipped"):
    reason: str


class Reopened(SampleEntry, frozen=True, kw_only=True, tag="reopened"):
    """A host's fault left the sample in doubt, so it is drawn again from its first turn."""

    fault: str  # the caveat's kind
    error: str  # why it is failed until then


class Reserved(SampleEntry, frozen=True, kw_only=True, tag="reserved"):
    """Written as a priced request is sent, so that a kill cannot hide its cost."""

    amount: float


class Released(SampleEntry, frozen=True, kw_only=True, tag="released"):
    """A request ended with no reply."""

    lost: float | None  # the most it may have cost; None is unknown
    tried: Try | None = field(default=None, name="try")


class BatchPlanned(_Entry, frozen=True, kw_only=True, tag="batch_planned"):
    """Written before a batch is submitted, so that a restart looks for it and does not pay twice."""

    token: str
    time: float
    items: tuple[tuple[str, int], ...]  # each item's key and sample


class BatchSubmitted(_Entry, frozen=True, kw_only=True, tag="batch_submitted"):
    token: str
    batch_id: str


class BatchClosed(_Entry, frozen=True, kw_only=True, tag="batch_closed"):
    token: str


BatchEntry = BatchPlanned | BatchSubmitted | BatchClosed
_AboutSample = Replied | ToolsRan | Checked | Failed | Skipped | Reopened | Reserved | Released
Entry = Started | Stopped | _AboutSample | BatchEntry

_DECODER: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)
_PREFIX = b'{"crc":"%08x",'
_PREFIX_BYTES = len(_PREFIX % 0)


def encode_line(entry: Entry) -> bytes:
    try:
        body = msgspec.json.encode(entry)
    except UnicodeEncodeError:
        # A lone surrogate has no UTF-8 form. Losing that character beats losing the reply.
        text = json.dumps(msgspec.to_builtins(entry), ensure_ascii=False, separators=(",", ":"))
        body = text.encode(errors="replace")
    fields = body[1:]
    return b"".join((_PREFIX % zlib.crc32(fields), fields, b"\n"))


def decode_line(line: bytes) -> Entry | None:
    """The record on a line, or None if it is damaged. Raises InputError if it is sound but unknown."""
    line = line.rstrip(b"\r\n")
    if line[:_PREFIX_BYTES] != _PREFIX % zlib.crc32(line[_PREFIX_BYTES:]):
        return None
    try:
        entry = _DECODER.decode(line)
    except msgspec.ValidationError as error:
        raise InputError(f"written by a newer release of aimo-runner; upgrade to read it ({error})") from None
    except (ValueError, RecursionError):
        return None
    return entry if _is_plausible(entry) else None


def _is_plausible(entry: Entry) -> bool:
    match entry:
        case Replied(cost=dollars):
            usage = entry.completion.usage
            if usage and sum(map(abs, filter(None, msgspec.structs.astuple(usage)))) > _LARGEST:
                return False
        case Reserved(amount=dollars) | Released(lost=dollars):
            pass
        case _:
            return True
    return 0 <= (dollars or 0) <= _LARGEST


def regraded(entry: Entry, rules: str | None = None) -> Entry:
    """The record as today's grader reads it, under `rules` if they are not the run's own."""
    if not isinstance(entry, Replied) or entry.ending is None:
        return entry
    if rules and entry.any_value != (rules == "value"):
        entry = replace(entry, any_value=not entry.any_value)
    elif entry.grader == GRADER_VERSION:
        return entry
    text = entry.graded_text
    reading = read_answer(text, truncated=entry.ending == "length", any_value=entry.any_value)
    if entry.ending == "stop" and is_notice(text, reading):
        reading = Reading(rule=NOTICE)
    return replace(entry, reading=reading, grader=GRADER_VERSION)

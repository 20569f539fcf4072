"""Transcripts in the page: which are kept, and the compressed packs that the page opens on demand."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from runner.reports.html.entrants import Entrant, planned_samples
from runner.reports.html.maths import Formulas, add_formulas
from runner.reports.html.shortlist import Pick
from runner.reports.html.transcripts import (
    ShownStep,
    attempt_steps,
    check_step,
    excerpt,
    heading,
    heading_texts,
    listing,
    texts,
    typeset_texts,
)
from runner.runs.entries import Checked, Replied, SampleEntry, ToolsRan
from runner.runs.run import Run

# All in bytes before compression.
PAGE_BYTES = 40_000_000
LEAST_TRANSCRIPT_BYTES = 5000
# A page that cannot hold every sample is no place to read them all, so it spends less.
SELECTION_BYTES_PER_RUN = 3_000_000
SELECTION_BYTES = 12_000_000
SELECTED_TRANSCRIPT_BYTES = 24_000
MAX_TRANSCRIPT_BYTES = 2_000_000
MAX_PROBLEM_BYTES = 20_000
_LISTING_BYTES = 4000  # listing and preparing a sample takes as long as packing this much text
_TEXT_PER_TEX = 25
_PACK_BYTES = 2**18
_GZIP_RATIO = 4

Pack = tuple[str, str]  # its name, and its JSON after deflate and base64


@dataclass(frozen=True)
class Portions:
    transcripts: Sequence[int]  # for each run
    room: int
    fits: bool  # whether the journals suggest that nothing has to be cut


def allowance(runs: Sequence[Run]) -> Portions:
    """What the page has room for: every sample whole; or every sample, with long ones cut; or a selection."""
    taken = [_taken(run) for run in runs]
    count = max(1, sum(taken))
    size = sum(map(_journal_bytes, runs)) + _LISTING_BYTES * count
    if min(size, LEAST_TRANSCRIPT_BYTES * count) <= PAGE_BYTES:
        return Portions(taken, PAGE_BYTES, fits=size <= PAGE_BYTES)
    room = min(SELECTION_BYTES, SELECTION_BYTES_PER_RUN * len(runs))
    left = room // min(max(size // count, LEAST_TRANSCRIPT_BYTES), SELECTED_TRANSCRIPT_BYTES)
    shares = [0] * len(runs)
    # What a small run leaves goes to the rest.
    for served, at in enumerate(sorted(range(len(runs)), key=taken.__getitem__)):
        shares[at] = min(taken[at], left // (len(runs) - served))
        left -= shares[at]
    return Portions(shares, room, fits=False)


def _taken(run: Run) -> int:
    outcomes = run.totals.outcomes
    return planned_samples(run) - outcomes.get("pending", 0) - outcomes.get("skipped", 0)


def _journal_bytes(run: Run) -> int:
    return run.journal.stored_bytes() * (_GZIP_RATIO if run.journal.path.suffix == ".gz" else 1)


class Packer:
    """Fills one pack at a time as the journals are read, so transcripts never pile up in memory."""

    def __init__(self, allowed: Portions) -> None:
        self._fits, self._room, self._waiting = allowed.fits, allowed.room, sum(allowed.transcripts)
        self._tex_each = allowed.room // _TEXT_PER_TEX // max(1, self._waiting)
        self._tex = self._room // _TEXT_PER_TEX // 4  # what problems may spend; the rest is carried over
        self._items: dict[str, msgspec.Raw] = {}
        self._formulas: Formulas = {}
        self._number = self._size = 0
        self._samples: list[msgspec.Raw] = []
        self._problems: dict[str, str] = {}

    def run_packs(self, entrant: Entrant, picks: Sequence[Pick], causes: Mapping[str, int]) -> Iterator[Pack]:
        for row in sorted({pick.row for pick in picks}):
            self._add_problem(_problem_key(entrant, row), entrant.run.problems[row].text)
            yield from self._full_pack()
        homes: defaultdict[int, list[str]] = defaultdict(list)
        for pick, records in _transcripts(entrant.run, picks):
            key = f"{entrant.id}/{entrant.rows[pick.row]}/{pick.sample.index}"
            if isinstance(records, Checked):
                self._add_check(key, check_step(records, LEAST_TRANSCRIPT_BYTES // 2))
            else:
                self._add_attempt(key, entrant, pick, records)
            if str(self._number) not in homes[id(pick)]:
                homes[id(pick)].append(str(self._number))
            yield from self._full_pack()
        for pick in picks:
            places = {"packs": homes[id(pick)], "asked": _problem_key(entrant, pick.row)}
            self._samples.append(encoded(listing(entrant, pick, causes) | places))

    def last_packs(self) -> Iterator[Pack]:
        yield self._closed_pack()
        yield "index", _packed({"samples": self._samples, "problems": self._problems})

    def _add_problem(self, key: str, text: str) -> None:
        if key not in self._problems:
            pieces = excerpt(text, min(MAX_PROBLEM_BYTES, self._share()))
            self._tex = add_formulas(self._formulas, texts(pieces), self._tex)
            self._problems[key] = str(self._number)
            self._add(key, {"text": pieces})

    def _add_attempt(self, key: str, entrant: Entrant, pick: Pick, records: Sequence[SampleEntry]) -> None:
        steps = attempt_steps(records, pick.sample, entrant.run.settings.extract, self._share())
        self._waiting -= 1
        above = heading(entrant, pick, records)
        shown = [*heading_texts(above), *typeset_texts(steps)]
        self._tex = add_formulas(self._formulas, shown, self._tex + self._tex_each)
        self._add(key, above | {"steps": steps})

    def _add_check(self, key: str, step: ShownStep) -> None:
        item = msgspec.json.decode(self._items[key]) if key in self._items else {"steps": []}
        self._size -= len(self._items.get(key, b""))
        self._room += len(self._items.get(key, b""))
        self._add(key, item | {"steps": [*item["steps"], step]})

    def _share(self) -> int:
        waiting = max(1, self._waiting)
        share = self._room - _LISTING_BYTES * waiting if self._fits else self._room // waiting
        return min(max(share, _LISTING_BYTES), MAX_TRANSCRIPT_BYTES)

    def _add(self, key: str, item: Mapping[str, Any]) -> None:
        self._items[key] = raw = encoded(item)
        self._size += len(raw)
        self._room -= len(raw)

    def _full_pack(self) -> Iterator[Pack]:
        if self._size >= _PACK_BYTES:
            yield self._closed_pack()

    def _closed_pack(self) -> Pack:
        pack = str(self._number), _packed({"items": self._items, "formulas": self._formulas})
        self._items, self._formulas, self._size, self._number = {}, {}, 0, self._number + 1
        return pack


def _problem_key(entrant: Entrant, row: int) -> str:
    """Where the page keeps a problem's text. A run that was asked it in other words has its own."""
    dataset, shared = entrant.dataset, entrant.rows[row]
    is_alike = dataset.problems[shared].text == entrant.run.problems[row].text
    return f"{dataset.number}/{shared}" + ("" if is_alike else f"/{entrant.run.lock.dataset.sha256[:12]}")


def _transcripts(run: Run, picks: Sequence[Pick]) -> Iterator[tuple[Pick, Sequence[SampleEntry] | Checked]]:
    """Each pick's attempt as it ends, and later its check. Reading stops once all are found."""
    wanted = {(pick.row, pick.sample.index): pick for pick in picks}
    attempts: dict[tuple[int, int], list[SampleEntry]] = {slot: [] for slot in wanted}
    unchecked: set[tuple[int, int]] = set()
    for row, entry in run.sample_entries(needed=wanted) if picks else ():
        slot = row, entry.sample
        if slot in unchecked and isinstance(entry, Checked):
            if entry.status or not wanted[slot].sample.check:  # a dropped check may have run later
                unchecked.remove(slot)
                yield wanted[slot], entry
        elif slot in attempts and isinstance(entry, Replied | ToolsRan):
            attempts[slot].append(entry)
            if isinstance(entry, Replied) and entry.ending:
                yield wanted[slot], attempts.pop(slot)
                if entry.check_due:
                    unchecked.add(slot)
        if not attempts and not unchecked:
            return
    yield from ((wanted[slot], records) for slot, records in attempts.items())


def encoded(value: object) -> msgspec.Raw:
    """The value as JSON, which is far smaller than the objects that it stands for."""
    return msgspec.Raw(msgspec.json.encode(value))


def _packed(value: object) -> str:
    # The fastest level: the next ones save a tenth of the bytes for half as much time again.
    return base64.b64encode(zlib.compress(msgspec.json.encode(value), 1)).decode()

"""What the journals and the provider's log show, read without the product's own code."""

import gzip
import json
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tools.soak.nights import CELLS, Night
from tools.soak.workload import Turn, cell_folder

# Roughly the milliseconds of CPU behind each record, so that progress follows the work.
_WORK = {b'"type":"reply"': 1, b'"type":"check"': 25, b'"type":"tools"': 15}


def _whole_lines(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]


def _read_plain(path: Path, start: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        return _whole_lines(file.read())
    return b""


def _read_journal(path: Path) -> bytes:
    """The plain one first: pruning removes it only once the packed one is there."""
    with suppress(FileNotFoundError):
        return _whole_lines(path.read_bytes())
    with suppress(FileNotFoundError):
        return _whole_lines(gzip.decompress(path.with_suffix(".jsonl.gz").read_bytes()))
    return b""


class Journals:
    """Follows a sweep's journals from launch to launch."""

    def __init__(self, sweep: Path, night: Night) -> None:
        self._paths = {cell.name: cell_folder(sweep, cell.name) / "journal.jsonl" for cell in night.cells}
        self._followed = dict.fromkeys(self._paths, 0)
        self._settled = dict.fromkeys(self._paths, (0, 0))  # size and checksum when the last launch ended
        self.grown: list[str] = []  # the cells that the last launch wrote to
        self.work = 0
        self.batches_planned = 0
        self.replies: Counter[tuple[int, Turn]] = Counter()  # by the launch that wrote them
        self.reopened: Counter[tuple[int, Turn]] = Counter()  # first turns, by launch
        # For each reply to a turn, the launch that wrote it and the one that gave it up.
        self._held: dict[Turn, list[list[float]]] = defaultdict(list)

    def follow(self) -> int:
        """Bring the counts up to date, and return how many bytes the journals hold."""
        for cell, path in self._paths.items():
            self._count(cell, _read_plain(path, self._followed[cell]))
        return sum(self._followed.values())

    def _count(self, cell: str, data: bytes) -> None:
        self._followed[cell] += len(data)
        self.work += sum(weight * data.count(kind) for kind, weight in _WORK.items())
        self.batches_planned += data.count(b'"type":"batch_planned"')

    def settle(self, launch: int) -> Iterator[str]:
        """Take in what a launch wrote, and yield what is wrong with it."""
        self.grown = []
        for cell, path in self._paths.items():
            data, (size, checksum) = _read_journal(path), self._settled[cell]
            if zlib.crc32(data[:size]) != checksum:
                yield f"lost: records that were in the {cell} journal are gone"
                size = self._followed[cell] = len(data)
            if len(data) > size:
                self.grown.append(cell)
            self._count(cell, data[self._followed[cell] :])
            self._settled[cell] = len(data), zlib.crc32(data)
            for record in map(json.loads, data[size:].splitlines()):
                if record["type"] not in ("reply", "reopened"):
                    continue
                turn = Turn(cell, int(record["problem"]), record["sample"], record.get("turn", 0))
                if record["type"] == "reopened":
                    self._reopen(launch, turn)
                    continue
                if any(end == math.inf for _, end in self._held[turn]):
                    yield f"again: {turn} is journalled twice"
                self.replies[launch, turn] += 1
                self._held[turn].append([launch, math.inf])

    def _reopen(self, launch: int, turn: Turn) -> None:
        self.reopened[launch, turn] += 1
        while spans := self._held.get(turn):
            spans[-1][1] = min(spans[-1][1], launch)
            turn = turn._replace(turn=turn.turn + 1)

    def held_throughout(self, launch: int, turn: Turn) -> bool:
        """Whether a reply to the turn was journalled before that launch, and was not given up in it."""
        return any(start < launch < end for start, end in self._held.get(turn, ()))


class Requests:
    """The provider's log of one sweep's launches."""

    def __init__(self, log: Path, launches: set[int], journals: Journals) -> None:
        self.faults: Counter[str] = Counter()
        self.bills: Counter[int] = Counter()  # dollars by launch
        self.answered: Counter[tuple[int, Turn]] = Counter()  # by launch
        self.spoiled: Counter[Turn] = Counter()  # by a host's lasting fault
        self.repeated: list[Turn] = []
        for launch, fault, lasting, dollars, *address in map(json.loads, _read_plain(log, 0).splitlines()):
            if launch not in launches:
                continue
            turn = Turn(*address)
            self.bills[launch] += dollars
            if journals.held_throughout(launch, turn):
                self.repeated.append(turn)
            if lasting:
                self.spoiled[turn] += 1
            if fault:
                self.faults[str(fault)] += 1
            else:
                self.answered[launch, turn] += 1
        self.dropped = self.answered.total() - journals.replies.total()
        # By launch: replies sent, less replies journalled. A batch's may be collected by a later one.
        self.unrecorded = Counter(n for n, turn in self.answered.elements() if not CELLS[turn.cell].batched)
        self.unrecorded.subtract(n for n, turn in journals.replies.elements() if not CELLS[turn.cell].batched)

    @property
    def count(self) -> int:
        return self.faults.total() + self.answered.total()

    def billed_by(self, launch: int) -> float:
        return sum(dollars for number, dollars in self.bills.items() if number <= launch)

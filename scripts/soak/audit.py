"""What the journals and the provider's log show, read without the product's own code."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from scripts.soak.workload import CELLS, WORKERS, Turn, cell_folder, scripted_outcome

# Roughly the milliseconds of CPU behind each record, so that progress follows the work.
_WORK = {b'"type":"reply"': 1, b'"type":"check"': 25, b'"type":"tools"': 15}


def _read(path: Path, start: int = 0) -> bytes:
    """The whole lines from `start` on."""
    if not path.exists():
        return b""
    with path.open("rb") as file:
        file.seek(start)
        data = file.read()
    return data[: data.rfind(b"\n") + 1]


class Journals:
    """Follows a sweep's journals from launch to launch."""

    def __init__(self, sweep: Path) -> None:
        self._paths = {cell: cell_folder(sweep, cell) / "journal.jsonl" for cell in CELLS}
        self._followed = dict.fromkeys(CELLS, 0)
        self._settled = dict.fromkeys(CELLS, (0, 0))  # size and checksum when the last launch ended
        self.work = 0
        self.written_by: dict[Turn, int] = {}

    def follow(self) -> int:
        """Bring `work` up to date, and return how many bytes the journals hold."""
        for cell, path in self._paths.items():
            data = _read(path, self._followed[cell])
            self._followed[cell] += len(data)
            self.work += sum(weight * data.count(kind) for kind, weight in _WORK.items())
        return sum(self._followed.values())

    def settle(self, launch: int) -> Iterator[str]:
        """Take in what a launch wrote, and yield what is wrong with it."""
        for cell, path in self._paths.items():
            data, (size, checksum) = _read(path), self._settled[cell]
            if zlib.crc32(data[:size]) != checksum:
                yield f"lost: records that were in the {cell} journal are gone"
                size = self._followed[cell] = len(data)
            self._settled[cell] = len(data), zlib.crc32(data)
            for record in map(json.loads, data[size:].splitlines()):
                if record["type"] == "reply":
                    turn = Turn(cell, int(record["problem"]), record["sample"], record.get("turn", 0))
                    if turn in self.written_by:
                        yield f"again: {turn} is journalled twice"
                    self.written_by.setdefault(turn, launch)


class Requests:
    """The provider's log of one sweep's launches."""

    def __init__(self, log: Path, launches: set[int], journals: Journals) -> None:
        self.faults: Counter[str] = Counter()
        self.unrecorded: Counter[int] = Counter()  # by launch: replies sent, less replies journalled
        self.repeated: list[Turn] = []
        self.count = 0
        for launch, fault, *address in map(json.loads, _read(log).splitlines()):
            if launch not in launches:
                continue
            self.count += 1
            if journals.written_by.get(Turn(*address), launch) < launch:
                self.repeated.append(Turn(*address))
            if fault:
                self.faults[str(fault)] += 1
            else:
                self.unrecorded[launch] += 1
        self.unrecorded.subtract(journals.written_by.values())

    def failures(self) -> Iterator[str]:
        for turn in self.repeated:
            yield f"again: {turn} was requested after it was journalled"
        for launch, count in self.unrecorded.items():
            if count > WORKERS:
                yield f"unrecorded: launch {launch} dropped {count} replies; only {WORKERS} can be in flight"


def read_scores(sweep: Path, cell: str) -> dict:
    path = cell_folder(sweep, cell) / "results.json"
    scores = json.loads(path.read_bytes()) if path.exists() else {"results": []}
    scores.pop("unsettled_cost", None)  # what cut requests may have cost, so it rightly differs
    return scores


def unscripted_outcomes(sweep: Path, seed: int) -> Iterator[str]:
    """Two runs that agree prove nothing unless one of them is right."""
    for cell in CELLS:
        for row in read_scores(sweep, cell)["results"]:
            for index, sample in enumerate(row["samples"]):
                turn = Turn(cell, int(row["task_id"]), index, 0)
                if sample["outcome"] != (scripted := scripted_outcome(seed, turn)):
                    yield f"script: {turn} is {sample['outcome']}, but was scripted as {scripted}"


def differences(clean: Path, night: Path) -> Iterator[str]:
    for cell in CELLS:
        wanted, found = read_scores(clean, cell), read_scores(night, cell)
        if names := [name for name in wanted if wanted[name] != found.get(name)]:
            yield f"scores: {cell} differs from the clean run in {', '.join(names)}"
    for name in sorted(_listing(clean) ^ _listing(night)):
        yield f"files: only one of the two sweep folders has {name}"


def _listing(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*")}

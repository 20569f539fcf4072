"""Which replies repeat another word for word, as a cache would have them."""

import zlib
from array import array
from collections.abc import Iterator

from runner.runs.caveats.symptoms import said
from runner.runs.entries import Replied

_LONGEST_NOTED = 2**16 - 1


class Wording:
    """For each finished sample, a checksum of all that the model wrote, and its length up to a point."""

    def __init__(self, problems: int, samples: int) -> None:
        self._samples = samples
        self._checksums = array("I", [0]) * (problems * samples)
        self._lengths = array("H", [0]) * (problems * samples)
        self._condemned: set[int] = set()
        self._open: dict[int, tuple[int, int]] = {}

    def note(self, slot: int, reply: Replied) -> None:
        completion = reply.completion
        earlier = self._open.pop(slot, (0, 0))
        checksum, length = earlier if reply.turn else (0, 0)
        text = completion.reasoning + (said(completion) if completion.tool_calls else completion.text)
        noted = zlib.crc32(text.encode(errors="replace"), checksum), min(length + len(text), _LONGEST_NOTED)
        if reply.ending is None:
            self._open[slot] = noted
        elif reply.ending != "refusal":
            self._checksums[slot], self._lengths[slot] = noted

    def forget(self, slot: int) -> None:
        self._checksums[slot] = self._lengths[slot] = 0

    def condemn(self, shortest: int) -> list[int]:
        """The slots of the replies that are at least this long, whose wording is now known as a cache's."""
        slots = [slot for slot, length in enumerate(self._lengths) if length >= shortest]
        self._condemned.update(self._checksums[slot] for slot in slots)
        return slots

    def is_condemned(self, slot: int) -> bool:
        return self._checksums[slot] in self._condemned

    def of_row(self, row: int, shortest: int) -> dict[int, int]:
        """By slot, the checksums of a problem's replies that are at least this long."""
        slots = range(row * self._samples, (row + 1) * self._samples)
        return {slot: self._checksums[slot] for slot in slots if self._lengths[slot] >= shortest}

    def is_repeat(self, slot: int, shortest: int) -> bool:
        start = slot - slot % self._samples
        peers = self._checksums[start : start + self._samples]
        return self._lengths[slot] >= shortest and peers.count(self._checksums[slot]) > 1

    def repeats(self, shortest: int) -> tuple[list[int], int]:
        """The slots that repeat an earlier one, and the number of samples after each problem's first."""
        repeated, further = [], 0
        for checksums in self._rows(shortest):
            firsts = {checksum: slot for slot, checksum in reversed(checksums.items())}
            repeated += [slot for slot, checksum in checksums.items() if firsts[checksum] != slot]
            further += len(checksums) - 1
        return repeated, further

    def _rows(self, shortest: int) -> Iterator[dict[int, int]]:
        has_any = self._samples > 1 and max(self._lengths, default=0) >= shortest
        rows = range(len(self._lengths) // self._samples if has_any else 0)
        return filter(None, (self.of_row(row, shortest) for row in rows))

"""The work that every tool is given."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DATASET = "problems.jsonl"

# One gold answer in four is not what the mock replies, so a tool must grade to get the score right.
_WRONG_EVERY = 4


@dataclass(frozen=True)
class Work:
    problems: int
    samples: int = 1
    in_flight: int = 256
    latency: float = 0.0
    stream: bool = False
    reply_bytes: int = 4096
    events: int = 500  # in a streamed reply
    event_interval: float = 0.01  # 0 sends them all at once
    cells: int = 1
    with_check: bool = False  # whether each reply holds a plain check
    tokens: Sequence[Sequence[int]] = ()  # of each problem's unstreamed replies, in the order of asking
    token_seconds: float = 0.0  # the time that each of those takes

    @property
    def requests(self) -> int:
        return self.cells * self.problems * self.samples

    @property
    def correct(self) -> int:
        """In each cell."""
        return (self.problems - self.problems // _WRONG_EVERY) * self.samples

    def write_dataset(self, folder: Path) -> None:
        with (folder / DATASET).open("w") as file:
            for number in range(1, self.problems + 1):
                reply = number % 999
                problem = f"Problem {number}. " + "Find the remainder. " * 15 + f"[[{reply}]]"
                gold = reply + (number % _WRONG_EVERY == 0)
                print(json.dumps({"id": f"p{number}", "problem": problem, "answer": str(gold)}), file=file)

"""Noticing that a run's replies are an earlier run's, word for word, and so prove nothing about today."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from runner.runs.caveats.symptoms import IDENTICAL_SHARE, SELDOM_REPEATED_REPLY, is_seeded

if TYPE_CHECKING:
    from runner.runs.run import Run

_MOST_MARKS = 32


def marks_of(run: "Run") -> dict[str, int]:
    """For some of its problems, by their keys, the checksum of one long reply."""
    keys = run.distinct.keys[:_MOST_MARKS] if run.evidence.must_vary else ()
    return {key: min(found) for place, key in enumerate(keys) if (found := _checksums(run, place).values())}


def echoes(run: "Run", marks: Mapping[str, int]) -> list[int]:
    """The slots of the run's long replies, if most of the earlier run's marked ones are among them.

    With a seed, the same replies are what was asked for.
    """
    if not (marks and run.evidence.must_vary) or is_seeded(run.settings):
        return []
    places = {key: place for place, key in enumerate(run.distinct.keys) if key in marks}
    found = [marks[key] in own.values() for key, place in places.items() if (own := _checksums(run, place))]
    if sum(found) <= IDENTICAL_SHARE * len(found):
        return []
    return [slot for place in range(len(run.distinct.keys)) for slot in _checksums(run, place)]


def _checksums(run: "Run", place: int) -> dict[int, int]:
    rows = (run.evidence.wording.of_row(row, SELDOM_REPEATED_REPLY) for row in run.distinct.rows[place])
    return {slot: checksum for row in rows for slot, checksum in row.items()}

"""One place where a reply seems to give its answer."""

from typing import NamedTuple


class Mark(NamedTuple):
    rule: str
    value: int | None  # None where what stands there is no integer
    start: int
    end: int
    firm: bool = True  # False for a passing mention, a hypothesis or a guess at prose

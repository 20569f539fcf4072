"""Places in a reply: where it seems to answer, and where they stand once parts are left out."""

from collections.abc import Sequence
from typing import NamedTuple

from runner.core.records import Answer

Span = tuple[int, int]

_GAP = "\n\n"


class Mark(NamedTuple):
    rule: str
    value: Answer | None  # None where what stands there cannot be read
    start: int
    end: int
    firm: bool = True  # False for a passing mention, a hypothesis or a guess at prose


def join_spans(text: str, spans: Sequence[Span]) -> str:
    """The spans as separate paragraphs, so that nothing is read across a gap."""
    return _GAP.join([text[start:end] for start, end in spans])


def original_span(span: Span, spans: Sequence[Span]) -> Span:
    """Where a span of `join_spans(text, spans)` stands in `text`. It stops at the first gap."""
    start, end = span
    for kept_start, kept_end in spans:
        length = kept_end - kept_start
        if start < length:
            return kept_start + max(start, 0), min(kept_start + max(end, 0), kept_end)
        start -= length + len(_GAP)
        end -= length + len(_GAP)
    return spans[-1][1], spans[-1][1]

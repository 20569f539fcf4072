"""The shortlisted samples' journal records, cut to size, one at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

from runner.reports.html.maths import Typesetter
from runner.reports.html.shortlist import Pick
from runner.runs import Run
from runner.scoring.extraction import answer_span
from runner.store.entries import Checked, Replied, SampleEntry, ToolsRan

TOTAL_CHARS = 12_000_000
MAX_TRANSCRIPT_CHARS = 200_000
_STEP_CHARS = 100  # counted for every step, so that the number of empty steps is limited too
_AROUND_MARK = 300

Span = tuple[int, int]
# Text; the number of characters left out; or the text before, of and after the extracted answer.
Excerpt = list[str | int | tuple[str, str, str]]
Step = dict[str, Any]


def excerpt(text: str, most: int, mark: Span | None = None) -> Excerpt:
    """The start and the end of a long text, and the marked answer wherever it is."""
    if mark and mark[1] - mark[0] > most:
        mark = None
    pieces: Excerpt = []
    done = 0
    for start, end in _windows(len(text), most, mark):
        if start > done:
            pieces.append(start - done)
        if mark and start <= mark[0] and mark[1] <= end:
            pieces.append((text[start : mark[0]], text[mark[0] : mark[1]], text[mark[1] : end]))
        elif end > start:
            pieces.append(text[start:end])
        done = end
    return pieces


def _windows(length: int, most: int, mark: Span | None) -> list[Span]:
    wanted = [(0, min(length, most // 2)), (max(0, length - most + most // 2), length)]
    if mark:
        wanted.append((max(0, mark[0] - _AROUND_MARK), min(length, mark[1] + _AROUND_MARK)))
    windows: list[Span] = []
    for start, end in sorted(wanted):
        if windows and start <= windows[-1][1]:
            windows[-1] = windows[-1][0], max(end, windows[-1][1])
        else:
            windows.append((start, end))
    return windows


def typeset_excerpt(pieces: Excerpt, typesetter: Typesetter) -> Excerpt:
    for piece in pieces:
        if not isinstance(piece, int):
            typesetter.add("".join(piece) if isinstance(piece, tuple) else piece)
    return pieces


class _Transcript:
    """The last reply has room of its own, so a long run of tool calls cannot crowd out the answer."""

    def __init__(self, pick: Pick, chars: int, extract: str) -> None:
        self._sample, self._chars, self._extract = pick.sample, chars, extract
        self._room = chars // 2
        self._ended = False
        self.left_out = 0

    def steps(self, entry: SampleEntry) -> Iterator[Step]:
        match entry:
            case Checked() if self._ended:
                yield {"kind": "check", "status": entry.status, "output": excerpt(entry.output, 2000)}
            case Replied() if not self._ended and entry.ending:
                self._ended = True
                yield from self.gap()
                yield self._last_reply(entry)
            case Replied() if not self._ended:
                yield from self._turn(entry)
            case ToolsRan() if not self._ended:
                for result in entry.results:
                    kind = "tool_error" if result.is_error else "tool"
                    yield from self._step(kind, result.call.name, result.output)

    def gap(self) -> Iterator[Step]:
        if self.left_out:
            yield {"kind": "gap", "steps": self.left_out}
            self.left_out = 0

    def _turn(self, entry: Replied) -> Iterator[Step]:
        completion = entry.completion
        if completion.reasoning:
            yield from self._step("reasoning", "", completion.reasoning)
        # A paused reply's text comes again at the head of the reply that continues it.
        if entry.text and completion.finish != "continue":
            yield from self._step("turn", "", entry.text)
        for call in completion.tool_calls:
            yield from self._step("call", call.name, call.arguments)

    def _step(self, kind: str, name: str, text: str) -> Iterator[Step]:
        if self._room <= 0:
            self.left_out += 1
            return
        most = self._chars // 12
        self._room -= min(len(text), most) + _STEP_CHARS
        yield {"kind": kind, "name": name[:80], "text": excerpt(text, most)}

    def _last_reply(self, entry: Replied) -> Step:
        text, completion = entry.text, entry.completion
        room = self._chars // 2 + max(0, self._room)
        most = max(room // 2, room - len(completion.reasoning))
        return {
            "kind": "reply",
            "reasoning": excerpt(completion.reasoning, room - min(len(text), most)),
            "text": excerpt(text, most, self._mark(entry)),
            "detail": (completion.detail or "")[:500],
        }

    def _mark(self, entry: Replied) -> Span | None:
        if self._sample.answer is None:
            return None
        if self._extract == "stated":
            return answer_span(entry.text, truncated=entry.ending == "length")
        number = abs(self._sample.standing.reading.last_integer or 0)
        found = [(entry.text.rfind(digits), len(digits)) for digits in (str(number), f"{number:,}")]
        start, length = max(found)
        return (start, start + length) if start >= 0 else None


def transcript_steps(
    run: Run, picks: Mapping[int, Pick], chars: int, typesetter: Typesetter
) -> Iterator[tuple[int, Step]]:
    """Each step with its transcript's number, in the journal's order. Nothing is held in memory."""
    transcripts = {
        (pick.row, pick.sample.index): (number, _Transcript(pick, chars, run.settings.extract))
        for number, pick in picks.items()
    }
    for row, entry in run.sample_entries() if picks else ():
        if found := transcripts.get((row, entry.sample)):
            number, transcript = found
            for step in transcript.steps(entry):
                if step["kind"] in ("turn", "reply"):
                    typeset_excerpt(step["text"], typesetter)
                yield number, step
    for number, transcript in transcripts.values():
        for step in transcript.gap():
            yield number, step

"""A sample as the page lists it, and its transcript, cut to size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from runner.core.records import Answer
from runner.core.textfiles import shortened
from runner.reports.endings import ending_words
from runner.reports.html.entrants import Entrant
from runner.reports.html.shortlist import Pick, is_doubtful
from runner.reports.html.survey import ANSWER_CHARS, cause_of
from runner.runs.caveats.fates import CAUSES
from runner.runs.entries import Checked, Replied, SampleEntry, ToolsRan
from runner.runs.transcripts import Step, record_steps
from runner.scoring.extraction import answer_span
from runner.scoring.rules import Sample

STEP_CHARS = 60  # counted for every step, so that the number of empty steps is limited too
_LEAST_STEP_CHARS = 200
_AROUND_MARK = 300
_VALUE_CHARS = 400

Span = tuple[int, int]

# Text; the number of characters left out; or the text before, of and after the extracted answer.
Excerpt = list[str | int | tuple[str, str, str]]


class ShownStep(Struct, frozen=True):
    kind: str  # reasoning, turn, call, output, tool_error, reply, check or gap
    # The tool's, the check's status, the provider's words on a reply, a gap's number of steps, or "graded"
    # for reasoning that stood in for a blank reply.
    name: str
    text: Excerpt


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


def texts(pieces: Excerpt) -> list[str]:
    return ["".join(p) if isinstance(p, tuple) else p for p in pieces if not isinstance(p, int)]


def typeset_texts(steps: Sequence[ShownStep]) -> Iterator[str]:
    """The texts that are typeset, with the most read first."""
    for kind in ("reply", "turn", "reasoning"):
        yield from (text for step in steps if step.kind == kind for text in texts(step.text))


def listing(entrant: Entrant, pick: Pick, causes: Mapping[str, int]) -> dict[str, Any]:
    """What the list of samples shows and filters by."""
    sample = pick.sample
    return {
        "run": entrant.id,
        "row": entrant.rows[pick.row],
        "problem": entrant.problem_id(pick.row),
        "sample": sample.index,
        "outcome": sample.outcome,
        "answer": None if sample.answer is None else shortened(str(sample.answer), ANSWER_CHARS),
        "doubtful": is_doubtful(sample, entrant.run.grading),
        "check": sample.check,
        "cause": cause_of(sample, causes),
    }


def heading(entrant: Entrant, pick: Pick, records: Iterable[SampleEntry]) -> dict[str, Any]:
    """What a transcript shows above its steps, besides its listing."""
    sample, problem = pick.sample, entrant.run.problems[pick.row]
    return {
        "task": problem.id,
        "gold": shown_answers(problem.answers),
        "value": shown_answers([sample.answer]) if isinstance(sample.answer, str) else None,
        "ending": ending_words(sample, records, entrant.run.grading),
        "note": shortened(sample.standing.note or "", 2000),
        "hostsFault": sample.standing.note in CAUSES.values(),
        "tokens": sample.spend.output_tokens,
        "seconds": sample.spend.seconds,
        "cost": sample.spend.cost,
    }


def shown_answers(answers: Sequence[Answer]) -> str:
    """The answers for the page. Any that is in LaTeX stands whole, as a formula to typeset."""
    text = " or ".join(map(str, answers))
    if str not in map(type, answers) or len(text) > _VALUE_CHARS:
        return shortened(text, ANSWER_CHARS)
    return r"\(" + r" \text{ or } ".join(map(str, answers)) + r"\)" if "\\" in text or "^" in text else text


def heading_texts(heading: Mapping[str, Any]) -> list[str]:
    return [heading["gold"], heading["value"] or ""]


def check_step(check: Checked, most: int) -> ShownStep:
    return ShownStep("check", check.status or "", excerpt(check.output, most))


def attempt_steps(records: Iterable[SampleEntry], sample: Sample, extract: str, room: int) -> list[ShownStep]:
    """An attempt up to its last reply, in about `room` characters."""
    steps, last = _conversation(records)
    left_out = max(0, len(steps) - max(4, room // (_LEAST_STEP_CHARS + STEP_CHARS)))
    # The turns just before the answer say the most, so a gap comes early.
    gap_at = (len(steps) - left_out) // 4
    del steps[gap_at : gap_at + left_out]
    most = _fair_length([len(step.text) for step in steps], room - STEP_CHARS * len(steps))
    shown = [ShownStep(_KINDS.get(s.kind, s.kind), s.name[:80], excerpt(s.text, most)) for s in steps]
    if last:
        mark, reasoning = _mark(last, sample, extract), last.completion.reasoning
        if reasoning and last.graded_text == reasoning != last.text:
            shown[-2], mark = ShownStep("reasoning", "graded", excerpt(reasoning, most, mark)), None
        text = excerpt(last.text, most, mark)
        shown[-1] = ShownStep("reply", (last.completion.detail or "")[:500], text)
    if left_out:
        shown.insert(gap_at, ShownStep("gap", str(left_out), []))
    return shown


_KINDS = {"reply": "turn", "tool": "output"}


def _conversation(records: Iterable[SampleEntry]) -> tuple[list[Step], Replied | None]:
    """The steps, with each output under its call, and the reply that ended them."""
    steps: list[Step] = []
    for record in records:
        if isinstance(record, ToolsRan):
            # Results come in the order of their calls, and each one carries its call.
            while steps and steps[-1].kind == "call":
                steps.pop()
            for result, output in zip(record.results, record_steps([record]), strict=True):
                steps += Step("call", result.call.arguments, result.call.name), output
        elif isinstance(record, Replied):
            own = record_steps([record])
            if record.ending:
                return [*steps, *(step for step in own if step.kind != "call")], record
            steps += own
    return steps, None


def _fair_length(lengths: Sequence[int], room: int) -> int:
    """The length to cut texts to so that they fit. Short ones leave their share to the rest."""
    for served, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - served)):
            return max(share, _LEAST_STEP_CHARS)
        room -= length
    return max(lengths, default=0)


def _mark(reply: Replied, sample: Sample, extract: str) -> Span | None:
    if sample.answer is None:
        return None
    if extract == "stated":
        return answer_span(reply.graded_text, truncated=reply.ending == "length", any_value=reply.any_value)
    number = abs(sample.standing.reading.last_integer or 0)
    found = [(reply.graded_text.rfind(digits), len(digits)) for digits in (str(number), f"{number:,}")]
    start, length = max(found)
    return (start, start + length) if start >= 0 else None

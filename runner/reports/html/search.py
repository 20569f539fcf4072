"""Finding a phrase in a run's replies. A file has no server, so search.js does the same from `GAPS`."""

import re
from collections.abc import Iterator

from runner.runs.entries import Checked, Replied, ToolsRan
from runner.runs.run import Run
from runner.runs.transcripts import record_steps

# Markdown and TeX that a reader of the page does not see.
_MARK = r'(?:[*_`$#|{}]|\\[()\[\]]|\\(?:boxed|text[a-z]{0,2}|emph|underline)\{|\\(?="))'
_SPACE = r"(?:\s|\\n)"  # a tool's arguments are JSON

# What may stand between two characters of a phrase. The first entry that matches them applies, where
# they are written with a space between them if the phrase has one. All must mean the same in JavaScript.
GAPS = (
    # Marks before a mark that is sought could be matched in very many ways.
    (r". \\", r"\s[\s*$]{0,200}"),
    (r". [*_`$#|{}]", f"{_SPACE}+"),
    (r".[*_`$#|{}\\]|[0-9]{2}", ""),  # and 2*3 is not 23
    (r". .", f"{_MARK}{{0,9}}{_SPACE}(?:{_MARK}|{_SPACE}){{0,200}}"),
    (r"..", f"{_MARK}{{0,9}}"),
)


def search(run: Run, text: str) -> Iterator[tuple[int, int]]:
    """The row and the index of each sample that has this text in its problem, its steps or its error."""
    holds, samples = _phrase_pattern(text).search, run.settings.samples
    asked = {row for row, problem in enumerate(run.problems) if holds(problem.text)}
    matched, ended = set(), set()
    for slot, standing in enumerate(run.standings):
        if slot // samples in asked or (standing.note and holds(standing.note)):
            matched.add(slot)
            yield divmod(slot, samples)
    for row, entry in run.sample_entries():
        slot = row * samples + entry.sample
        # A transcript has no error that was since overcome, and no reply that came after its last.
        if slot in matched or not isinstance(entry, Checked if slot in ended else Replied | ToolsRan):
            continue
        if any(holds(step.text) for step in record_steps([entry])):
            matched.add(slot)
            yield row, entry.sample
        elif isinstance(entry, Replied) and entry.ending:
            ended.add(slot)


def _phrase_pattern(text: str) -> re.Pattern[str]:
    """A pattern for the text in any case and spacing, with any marks between its characters."""
    steps = re.findall(r"(?<=(\S))(\s*)(\S)", text)
    rest = "".join(_gap(before, space, sign) + re.escape(sign) for before, space, sign in steps)
    return re.compile(re.escape(text.strip()[:1]) + rest, re.IGNORECASE)


def _gap(before: str, space: str, sign: str) -> str:
    pair = f"{before} {sign}" if space else before + sign
    return next(gap for between, gap in GAPS if re.fullmatch(between, pair))

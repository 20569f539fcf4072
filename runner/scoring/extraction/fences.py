"""Fenced blocks: which hold code, which its output, and which are only prose in a frame."""

import re
import textwrap
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from runner.scoring.extraction.places import Span

_RUN = re.compile(r"```+|~~~+")
_BACKTICKS = re.compile(r"```+")
_INFO = re.compile(r"[ \t]*\{?\.?([\w+#-]*)([^\n`]{0,200})(?:\n|\Z)")
_LINE_END = re.compile(r"[ \t\r]*(?:\n|\Z)")
_MOST_BLOCKS = 10_000  # only a reply that loops has more; the rest of it counts as prose
_PYTHON = frozenset({"python", "py", "python3"})
_PROSE = frozenset({"json", "latex", "tex", "math", "markdown", "md", "xml", "html", "answer"})
_PLAIN = frozenset({"", "text", "txt", "plaintext", "plain"})
_OUTPUT = frozenset({"output", "stdout", "result", "console", "tool_output", "tool_outputs"})
_LOOKS_LIKE_CODE = re.compile(r"(?m)^[ \t]{0,40}(?:import \w|from \w+ import|def \w+\(|print\(|assert )")
_ANNOUNCES_OUTPUT = re.compile(r"(?i)output|prints|\brun|execut")


class Fence(NamedTuple):
    language: str
    start: int
    body: Span
    end: int
    closed: bool


def fences(text: str) -> Iterator[Fence]:
    runs = _RUN if "~" in text else _BACKTICKS
    position = 0
    while opening := runs.search(text, position):
        position = opening.end()
        info = _INFO.match(text, position)
        if info and (_starts_line(text, opening.start()) or _opens_after_prose(opening[0], info)):
            fence = _close(text, opening, info)
            position = fence.end
            yield fence


def _starts_line(text: str, position: int) -> bool:
    before = text[max(position - 40, 0) : position].rstrip(" \t")
    return not before or before[-1] == "\n"


def _opens_after_prose(run: str, info: re.Match[str]) -> bool:
    """As in `Check: ```python`, but not in a sentence that merely mentions a fence."""
    return run[0] == "`" and bool(info[1]) and not info[2].strip()


def _close(text: str, opening: re.Match[str], info: re.Match[str]) -> Fence:
    language, run, position = info[1].lower(), opening[0], info.end()
    while (at := text.find(run, position)) >= 0:
        whole = _RUN.match(text, at)
        position = whole.end() if whole else at + len(run)
        if _starts_line(text, at):
            # A block that was never closed ends where the next one opens.
            reopens = text[position : position + 1].isalpha() and len(run) == position - at
            if reopens and (label := _INFO.match(text, position)) and not label[2].strip():
                return Fence(language, opening.start(), (info.end(), at), at, closed=True)
        elif not _LINE_END.match(text, position):
            continue
        return Fence(language, opening.start(), (info.end(), at), position, closed=True)
    return Fence(language, opening.start(), (info.end(), len(text)), len(text), closed=False)


def last_python(text: str) -> str | None:
    last = None
    for fence in fences(text):
        if fence.closed and fence.language in _PYTHON:
            last = fence
    if last is None:
        return None
    code = text[last.body[0] : last.body[1]].replace("\r\n", "\n").rstrip(" \t")
    if _starts_line(text, last.start):
        # As in Markdown: lines lose the fence's own indent, even if a string's lines have less.
        indent = last.start - text.rfind("\n", 0, last.start) - 1
        code = re.sub(rf"(?m)^[ \t]{{1,{indent}}}", "", code) if indent else code
    return textwrap.dedent(code) if code[:1] in (" ", "\t") else code


class Regions(NamedTuple):
    prose: list[Span]
    output: Span | None  # the last block of program output, real or claimed
    cut_in_code: bool


def regions(text: str) -> Regions:
    """Splits `text` into prose and the rest. Prose keeps what is inside frames such as ```json."""
    if "`" not in text and "~" not in text:
        return Regions([(0, len(text))], None, False)
    prose: list[Span] = []
    output = None
    position, after_code, cut_in_code = 0, False, False
    for fence in islice(fences(text), _MOST_BLOCKS):
        prose.append((position, fence.start))
        kind = _kind(text, fence, text[position : fence.start] if after_code else None)
        if kind == "prose":
            prose.append(fence.body)
        elif kind == "output":
            output = fence.body
        position, after_code = fence.end, kind == "code"
        cut_in_code = after_code and not fence.closed
    prose.append((position, len(text)))
    return Regions(prose, output, cut_in_code)


def _kind(text: str, fence: Fence, since_code: str | None) -> str:
    if fence.language in _PROSE:
        return "prose"
    if fence.language in _OUTPUT:
        return "output"
    if fence.language not in _PLAIN or _LOOKS_LIKE_CODE.search(text, *fence.body):
        return "code"
    if since_code is None:
        return "prose"
    lead = since_code.rstrip()[-200:].rpartition("\n")[2]
    return "output" if not lead or _ANNOUNCES_OUTPUT.search(lead) else "prose"

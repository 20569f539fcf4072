"""Putting the page together. It is written as a stream, so transcripts never pile up in memory."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from html import escape
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from runner.errors import InputError
from runner.files import write_file
from runner.reports.html.boards import Board, arrange, planned_samples, series_numbers, started
from runner.reports.html.data import Data, board_data, opening, run_data
from runner.reports.html.leaderboard import leaderboards
from runner.reports.html.maths import PIECES, Typesetter
from runner.reports.html.shortlist import Pick, quotas
from runner.reports.html.survey import Survey
from runner.reports.html.transcripts import (
    MAX_TRANSCRIPT_CHARS,
    TOTAL_CHARS,
    excerpt,
    transcript_steps,
    typeset_excerpt,
)
from runner.reports.text import counted
from runner.runs import Run
from runner.version import VERSION

# Typesetting costs about 10 microseconds a character.
TEX_CHARS_PER_DATASET = 8000
TEX_CHARS_PER_RUN = 20_000
MAX_TEX_CHARS = 150_000
TYPESET_OPENINGS = 60
MAX_PROBLEM_CHARS = 6000

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("page.css", "charts.css", "transcripts.css")
_SCRIPTS = ("dom.js", "plot.js", "charts.js", "heatmap.js", "prose.js", "transcripts.js", "main.js")


class Kept(NamedTuple):
    run: Run
    picks: dict[int, Pick]  # by transcript number


def write_report(runs: Sequence[Run], path: Path) -> None:
    """Write one self-contained page about the runs, in place of whatever is at `path`."""
    if not runs:
        raise InputError("report: name at least one run")
    write_file(path, _page(runs))


def _page(runs: Sequence[Run]) -> Iterator[bytes]:
    boards, typesetter = arrange(runs), Typesetter()
    style = "".join(_asset(name) for name in _STYLES)
    script = "'use strict';\n" + "".join(_asset(name) for name in _SCRIPTS)
    title = _title(runs, boards)
    yield (_head(title, style, script) + _body(title, runs, boards)).encode(errors="replace")
    surveyed = list(_surveyed(boards))
    yield from _json_block("boards", [data for data, _ in surveyed])
    yield b"<script type='text/plain' id='steps'>"
    yield from _problem_lines(boards, [kept for _, kept in surveyed], typesetter)
    yield from _step_lines([one for _, kept in surveyed for one in kept], typesetter)
    yield b"\n</script>"
    yield from _json_block("maths", [PIECES, typesetter.formulas])
    yield f"<script>{script}</script></body></html>\n".encode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _head(title: str, style: str, script: str) -> str:
    policy = (
        f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return (
        "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>"
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        "<meta name='viewport' content='width=device-width, initial-scale=1'><link rel='icon' href='data:,'>"
        f"<title>{escape(title)} · AIMO report</title><style>{style}</style></head>\n"
    )


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _title(runs: Sequence[Run], boards: Sequence[Board]) -> str:
    names = {run.lock.name for run in runs}
    who = next(iter(names)) if len(names) == 1 else counted(len(runs), "run")
    return f"{who} on {boards[0].name if len(boards) == 1 else counted(len(boards), 'dataset')}"


def _body(title: str, runs: Sequence[Run], boards: Sequence[Board]) -> str:
    days = sorted({started(run)[:10] for run in runs})
    facts = (
        counted(sum(len(board.reference.problems) for board in boards), "problem"),
        counted(sum(map(planned_samples, runs)), "sample"),
        days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}",
    )
    return (
        "<body><header class='masthead'><div><p class='brand'>AIMO report</p>"
        f"<h1>{escape(title)}</h1><p>{escape(' · '.join(facts))}</p></div>"
        "<nav id='nav'></nav></header>\n"
        f"<main>{leaderboards(boards)}\n<div id='details'></div>"
        "<noscript><p>The charts and transcripts need JavaScript.</p></noscript></main>"
        f"<footer>Made by aimo-runner {VERSION}. This file works offline and sends nothing.</footer>\n"
    )


def _surveyed(boards: Sequence[Board]) -> Iterator[tuple[Data, list[Kept]]]:
    """Each board's data, and the transcripts chosen from each of its runs."""
    shares = iter(quotas([entrant.run for board in boards for entrant in board.entrants]))
    series, numbers = series_numbers(boards), count()
    for board in boards:
        runs, kept = [], []
        for entrant in board.entrants:
            survey = Survey(entrant.run, board.rows(entrant.run), next(shares))
            picks = {next(numbers): pick for pick in survey.shortlist.picks()}
            kept.append(Kept(entrant.run, picks))
            data = run_data(entrant, survey, picks) | {"series": series[entrant.name]}
            runs.append(msgspec.Raw(msgspec.json.encode(data)))  # far smaller than its objects
        yield board_data(board) | {"runs": runs}, kept


def _problem_lines(
    boards: Sequence[Board], kept: Sequence[Sequence[Kept]], typesetter: Typesetter
) -> Iterator[bytes]:
    for at, (board, runs) in enumerate(zip(boards, kept, strict=True)):
        problems = board.reference.problems
        typesetter.grant(min(TEX_CHARS_PER_DATASET, MAX_TEX_CHARS // 3 // len(boards)))
        for problem in problems[:TYPESET_OPENINGS]:
            typesetter.add(opening(problem))
        for row in sorted({pick.board_row for run in runs for pick in run.picks.values()}):
            text = excerpt(problems[row].text, MAX_PROBLEM_CHARS)
            yield _line(f"p{at}.{row}", typeset_excerpt(text, typesetter))


def _step_lines(kept: Sequence[Kept], typesetter: Typesetter) -> Iterator[bytes]:
    chars = min(TOTAL_CHARS // max(1, sum(len(picks) for _, picks in kept)), MAX_TRANSCRIPT_CHARS)
    for run, picks in kept:
        typesetter.grant(min(TEX_CHARS_PER_RUN, MAX_TEX_CHARS * 2 // 3 // len(kept)))
        for number, step in transcript_steps(run, picks, chars, typesetter):
            yield _line(f"t{number}", step)


def _line(key: str, value: object) -> bytes:
    """The page finds these by key, and parses only those of the transcript being read."""
    return b"\n%s %s" % (key.encode(), _json(value))


def _json(value: object) -> bytes:
    # With no "<" in it, data can neither close its element nor open a comment.
    return msgspec.json.encode(value).replace(b"<", rb"\u003c")


def _json_block(name: str, items: Sequence[object]) -> Iterator[bytes]:
    yield f"<script type='application/json' id='{name}'>".encode()
    yield _json(items)
    yield b"</script>\n"

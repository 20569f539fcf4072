"""Putting the page together. It is written as a stream, so transcripts never pile up in memory."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import msgspec

from runner.errors import InputError
from runner.files import write_file
from runner.reports.html.boards import Board, arrange, planned_samples, started
from runner.reports.html.data import Data, board_data, run_data
from runner.reports.html.leaderboard import counted, leaderboard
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
from runner.runs import Run
from runner.version import VERSION

# Typesetting costs about 10 microseconds a character.
TEX_CHARS_PER_RUN = 25_000
MAX_TEX_CHARS = 150_000
MAX_PROBLEM_CHARS = 6000

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("page.css", "charts.css", "transcripts.css")
_SCRIPTS = ("dom.js", "plot.js", "charts.js", "heatmap.js", "prose.js", "transcripts.js", "main.js")

Picks = dict[int, Pick]  # by transcript number


def write_report(runs: Sequence[Run], path: Path) -> None:
    """Write one self-contained page about the runs, in place of whatever is at `path`."""
    if not runs:
        raise InputError("report: name at least one run")
    write_file(path, _page(runs))


def _page(runs: Sequence[Run]) -> Iterator[bytes]:
    boards = arrange(runs)
    style = "".join(_asset(name) for name in _STYLES)
    script = "'use strict';\n" + "".join(_asset(name) for name in _SCRIPTS)
    yield _head(boards, style, script).encode(errors="replace")
    yield _opening(runs, boards).encode(errors="replace")
    picks: list[list[Picks]] = []
    yield from _json_block("boards", [_json(data) for data in _surveyed(boards, picks)])
    typesetter = Typesetter(min(TEX_CHARS_PER_RUN * len(runs), MAX_TEX_CHARS))
    yield b"<script type='text/plain' id='steps'>"
    yield from _problem_lines(boards, picks, typesetter)
    yield from _step_lines(boards, picks, typesetter)
    yield b"\n</script>"
    yield from _json_block("maths", [_json(PIECES), _json(typesetter.formulas)])
    yield f"<script>{script}</script></body></html>\n".encode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _head(boards: Sequence[Board], style: str, script: str) -> str:
    policy = (
        f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return (
        "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>"
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        "<meta name='viewport' content='width=device-width, initial-scale=1'><link rel='icon' href='data:,'>"
        f"<title>{escape(_title(boards))} · AIMO report</title><style>{style}</style></head>\n"
    )


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _title(boards: Sequence[Board]) -> str:
    names = {entrant.run.lock.name for board in boards for entrant in board.entrants}
    who = next(iter(names)) if len(names) == 1 else counted(sum(len(b.entrants) for b in boards), "run")
    return f"{who} on {boards[0].name if len(boards) == 1 else counted(len(boards), 'dataset')}"


def _opening(runs: Sequence[Run], boards: Sequence[Board]) -> str:
    days = sorted({started(run)[:10] for run in runs})
    facts = (
        counted(sum(len(board.reference.problems) for board in boards), "problem"),
        counted(sum(map(planned_samples, runs)), "sample"),
        days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}",
    )
    return (
        "<body><header class='masthead'><div><p class='brand'>AIMO report</p>"
        f"<h1>{escape(_title(boards))}</h1><p>{escape(' · '.join(facts))}</p></div><nav id='nav'></nav></header>\n"
        f"<main>{''.join(map(leaderboard, boards))}\n<div id='details'></div>"
        "<noscript><p>The charts and transcripts need JavaScript.</p></noscript></main>"
        f"<footer>Made by aimo-runner {VERSION}. This file works offline and sends nothing.</footer>\n"
    )


def _surveyed(boards: Sequence[Board], picks: list[list[Picks]]) -> Iterator[Data]:
    """Each board's data. The samples chosen on the way are added to `picks`, by board and run."""
    shares = iter(quotas([planned_samples(e.run) for board in boards for e in board.entrants]))
    numbered = 0
    for board in boards:
        runs = []
        picks.append([])
        for entrant in board.entrants:
            survey = Survey(entrant.run, board.rows(entrant.run), next(shares))
            chosen = dict(enumerate(survey.shortlist.picks(), start=numbered))
            numbered += len(chosen)
            picks[-1].append(chosen)
            runs.append(msgspec.Raw(msgspec.json.encode(run_data(entrant, survey, chosen))))
        yield board_data(board) | {"runs": runs}


def _problem_lines(
    boards: Sequence[Board], picks: Sequence[Sequence[Picks]], typesetter: Typesetter
) -> Iterator[bytes]:
    for at, (board, chosen) in enumerate(zip(boards, picks, strict=True)):
        for row in sorted({pick.board_row for run in chosen for pick in run.values()}):
            text = excerpt(board.reference.problems[row].text, MAX_PROBLEM_CHARS)
            yield _line(f"p{at}.{row}", typeset_excerpt(text, typesetter))


def _step_lines(
    boards: Sequence[Board], picks: Sequence[Sequence[Picks]], typesetter: Typesetter
) -> Iterator[bytes]:
    kept = sum(len(run) for board in picks for run in board)
    chars = min(TOTAL_CHARS // max(kept, 1), MAX_TRANSCRIPT_CHARS)
    for board, chosen in zip(boards, picks, strict=True):
        for entrant, run_picks in zip(board.entrants, chosen, strict=True):
            for number, step in transcript_steps(entrant.run, run_picks, chars, typesetter):
                yield _line(f"t{number}", step)


def _line(key: str, value: object) -> bytes:
    """The page finds these by key, and parses only those of the transcript being read."""
    return b"\n%s %s" % (key.encode(), _json(value))


def _json(value: object) -> bytes:
    # With no "<" in it, data can neither close its element nor open a comment.
    return msgspec.json.encode(value).replace(b"<", rb"\u003c")


def _json_block(name: str, items: Sequence[bytes]) -> Iterator[bytes]:
    yield f"<script type='application/json' id='{name}'>[".encode()
    yield b",".join(items)
    yield b"]</script>\n"

"""Putting the page together."""

from collections.abc import Sequence
from pathlib import Path

from runner.files import write_file
from runner.reports.html.boards import arrange
from runner.reports.html.leaderboard import leaderboard
from runner.runs import Run


def write_report(runs: Sequence[Run], path: Path) -> None:
    head = "<!doctype html><html lang='en'><meta charset='utf-8'><title>AIMO report</title>"
    write_file(path, (part.encode() for part in (head, *map(leaderboard, arrange(runs)))))

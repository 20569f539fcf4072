"""What a sweep writes besides its cells: its index as it begins, its leaderboards and report as it ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from runner.evaluation.engine import Ended
from runner.evaluation.sweep import SweepPlan
from runner.files import write_file
from runner.reports.html import write_report
from runner.reports.leaderboard import Leaderboard
from runner.store.folder import REPORT, SWEEP, claim
from runner.store.lock import write_json


@contextmanager
def claimed_sweep(sweep: SweepPlan) -> Iterator[None]:
    with claim(sweep.folder):
        write_json(sweep.folder / SWEEP, sweep.index)
        yield


def publish(sweep: SweepPlan, ended: Sequence[Ended]) -> Leaderboard:
    runs = [end.run for end in ended]
    board = Leaderboard(sweep.index.cells, runs, [str(end.halt) if end.halt else None for end in ended])
    forms = {".json": board.json(), ".csv": board.csv(), ".md": board.markdown()}
    for suffix, text in forms.items():
        write_file(sweep.folder / f"leaderboard{suffix}", [text.encode()])
    if output := sweep.settings.output:
        write_file(Path(output), [forms.get(Path(output).suffix.lower(), forms[".json"]).encode()])
    write_report(runs, sweep.folder / REPORT)
    return board

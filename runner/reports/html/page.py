"""Putting the page together. It is written as a stream."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from runner.comparison.trend import changes_in
from runner.core.errors import InputError
from runner.core.files import write_file
from runner.core.words import counted, dollars
from runner.reports.html.data import MAX_DRAWN_RUNS, dataset_data, night_data, run_data, trend_data
from runner.reports.html.entrants import Entrant, enter, planned_samples, started
from runner.reports.html.markup import render, script_data
from runner.reports.html.maths import PIECES
from runner.reports.html.packs import Packer, Portions, allowance, encoded
from runner.reports.html.placings import Findings
from runner.reports.html.scoreboard import Scoreboard
from runner.reports.html.search import GAPS
from runner.reports.html.shortlist import Pick
from runner.reports.html.showings import arrange, find_series
from runner.reports.html.survey import Survey
from runner.runs.run import Run
from runner.scoring.metrics import known_sum

_SCRIPTS = (
    *("dom.js", "address.js", "source.js", "plot.js", "charts.js", "trend.js", "heatmap.js"),
    *("maths.js", "prose.js", "search.js", "reader.js", "beside.js", "panes.js", "transcripts.js", "main.js"),
)


def write_report(
    runs: Sequence[Run], path: Path, *, keep_order: bool = False, pruned: Sequence[Run] = ()
) -> None:
    """Write one self-contained page about the runs, in place of whatever is at `path`.

    The `pruned` have their scores in its trend.
    """
    if not runs:
        raise InputError("report: name at least one run")
    write_file(path, Page(runs, dict.fromkeys(pruned, "")).pieces(keep_order=keep_order))


@dataclass(frozen=True)
class ViewerAdditions:
    """What the viewer adds to a page."""

    notices: Sequence[str]
    nights: Sequence[str]  # the names of its trend's nights, if some have replies that it does not hold


class Page:
    """A page about some runs. One that is `served` holds no transcripts, and asks its server for each."""

    def __init__(
        self, runs: Sequence[Run], scored: Mapping[Run, str], served: ViewerAdditions | None = None
    ) -> None:
        """`scored` are further runs for the trend, each with the viewer's name for its night."""
        self._runs, self._scored, self._served = runs, scored, served
        self._allowed = Portions([0] * len(runs), 0, fits=False) if served else allowance(runs)
        self.entrants = enter(runs)
        self.causes: dict[Entrant, dict[str, int]] = {}
        self._picks: dict[Entrant, list[Pick]] = {}
        self._shares: dict[Entrant, Sequence[float]] = {}
        self._run_data = []
        for entrant, transcripts in zip(self.entrants, self._allowed.transcripts, strict=True):
            survey = Survey(entrant, transcripts)
            self._picks[entrant], self._shares[entrant] = survey.shortlist.picks(), survey.shares
            self.causes[entrant] = dict(survey.causes.most_common())
            self._run_data.append(encoded(run_data(entrant, survey, len(self._picks[entrant]))))
        self._series = list(find_series(self.entrants, scored))
        changes = (found for one in self._series for found in changes_in([e.run for e in one.entrants]))
        self._findings = Findings(
            dict(changes), self.causes, {e.run: e for e in self.entrants}, list(scored), {}
        )
        self._showings = arrange(self.entrants, self._series)

    def pieces(self, *, keep_order: bool = False) -> Iterator[bytes]:
        nights = [Scoreboard.of(showing, self._findings, keep_order=keep_order) for showing in self._showings]
        return render(
            "page.html",
            (*_SCRIPTS, "live.js") if self._served else _SCRIPTS,
            served=bool(self._served),
            title=self._title(),
            facts=" · ".join(self._facts()),
            viewer=self._served,
            nights=nights,
            packs=self._packs(),
            data=self._data(nights),
        )

    def _title(self) -> str:
        names, datasets = {run.lock.name for run in self._runs}, {e.dataset.name for e in self.entrants}
        repeats = len(names) < len(self._runs) and (len(datasets) > 1 or self._showings[1:])
        who = names.pop() if len(names) == 1 else counted(len(names), "model" if repeats else "run")
        where = datasets.pop() if len(datasets) == 1 else counted(len(datasets), "dataset")
        return f"{who} on {where}"

    def _facts(self) -> Iterator[str]:
        runs, days = self._runs, sorted({started(run)[:10] for run in self._runs})
        yield counted(sum(len(d.problems) for d in {e.dataset for e in self.entrants}), "problem")
        yield counted(sum(map(planned_samples, runs)), "sample")
        if (cost := known_sum(run.totals.total_cost for run in runs)) is not None:
            yield ("at least " if any(run.totals.unpriced_requests for run in runs) else "") + dollars(cost)
        yield days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"

    def _packs(self) -> Iterator[tuple[str, Markup]]:
        packer = Packer(self._allowed)
        for entrant, picks in self._picks.items():
            for name, pack in packer.run_packs(entrant, picks, self.causes[entrant]):
                yield name, Markup(pack)  # base64, which needs no escaping
        yield from ((name, Markup(pack)) for name, pack in packer.last_packs())

    def _data(self, nights: Sequence[Scoreboard]) -> Markup:
        trends = defaultdict(list)
        for dataset, trend in trend_data(self._series, self._showings, self._findings, self._scored):
            trends[dataset].append(trend)
        datasets = dict.fromkeys(entrant.dataset for entrant in self.entrants)
        data = {
            "served": bool(self._served),
            "pieces": PIECES,
            "gaps": GAPS,
            "mostDrawn": MAX_DRAWN_RUNS,
            "datasets": [dataset_data(dataset, trends[dataset]) for dataset in datasets],
            "nights": [night_data(night, self._shares) for night in nights],
            "runs": self._run_data,
        }
        return script_data(data)

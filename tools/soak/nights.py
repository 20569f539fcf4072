"""The sweeps that are soaked. Settings that cannot go together have separate nights.

formats   A cell for each wire format, and one whose four-turn attempts use `python` and `verify_answer`.
hosts     For each lasting fault of a host, a cell where it is frequent and one where it is constant. For
          some, one where it is rare, or one under early stop. The hosts are mended for the last launches.
stopping  `early_stop` and `stop_confidence`.
values    Answers that are no integers, each written in several forms, with near misses and checks.
cluster   Checks and tools on two Dask workers.
served    Four cells on three servers that `serve` starts, two at a time. Each server leaves a daemon.
batch     The three batch APIs.
gate      Three evenings of `baseline = "history"` and `until = "verdict"`, with one cell batched. The other
          falls by 20 points on the third. The gate decides how many samples it takes.
"""

from typing import NamedTuple

from tools.host_faults import FAULTS, LONG, SYSTEM

CONCURRENCY = 16
MAX_SERVERS = 2
# With more problems the gate would decide at its first look, and no kill could come between two.
_GATED_PROBLEMS = 30
_FEWEST_PROBLEMS_OF_A_HOST = 12


class Cell(NamedTuple):
    name: str  # its label, its dataset and its model
    prefix: str
    share: float  # of its night's samples
    samples: int  # 1 where the format has no seed to tell samples apart by
    settings: str = "seed = 0"
    accuracies: tuple[float, ...] = (0.6,)  # on each evening
    fault: str | None = None  # its host's, as tools.host_faults names it
    rate: float = 0.0  # of the replies that the fault can hit
    server: str | None = None  # the name of the one that `serve` starts

    @property
    def uses_tools(self) -> bool:
        return "tools =" in self.settings

    @property
    def batched(self) -> bool:
        return "batch =" in self.settings

    @property
    def runs_checks(self) -> bool:
        return _UNCHECKED not in self.settings

    @property
    def stops_early(self) -> bool:
        return "early_stop =" in self.settings or self.stops_when_sure

    @property
    def stops_when_sure(self) -> bool:
        return "stop_confidence =" in self.settings

    @property
    def has_values(self) -> bool:
        return _VALUES in self.settings


class Night(NamedTuple):
    share: float  # of all samples
    cells: tuple[Cell, ...]
    settings: str = ""
    capped: bool = False
    clustered: bool = False
    verdicts: tuple[str | None, ...] = (None,)  # one for each evening that the sweep is run on

    def problems(self, cell: Cell, all_samples: int) -> int:
        if self.gated:
            return _GATED_PROBLEMS
        fewest = _FEWEST_PROBLEMS_OF_A_HOST if cell.fault else 2
        return max(fewest, round(all_samples * self.share * cell.share / cell.samples))

    @property
    def batched(self) -> bool:
        return any(cell.batched for cell in self.cells)

    @property
    def gated(self) -> bool:
        return "baseline =" in self.settings

    @property
    def served(self) -> bool:
        return any(cell.server for cell in self.cells)

    @property
    def has_faulty_hosts(self) -> bool:
        return any(cell.fault for cell in self.cells)

    @property
    def has_long_life(self) -> bool:
        """Whether it runs code, and no cap stops it on the way."""
        return not self.capped and any(cell.runs_checks for cell in self.cells)

    @property
    def stops_early(self) -> bool:
        return any(cell.stops_early for cell in self.cells)

    @property
    def workers(self) -> int:
        """One for each request that a cell may have in flight, and two where it has tools."""
        return CONCURRENCY * sum(1 + cell.uses_tools for cell in self.cells)


_TOOLS = "seed = 0\ntools = ['python', 'verify_answer']"
_UNCHECKED = "seed = 0\nverify = false"
_VALUES = "seed = 0\nrules = 'value'"
_EARLY_STOP = "\nearly_stop = true"


def _host(fault: str, how: str, rate: float, share: float, more: str = "") -> Cell:
    settings = f"{_UNCHECKED}\ntemperature = 0.7\nmax_tokens = {LONG * 5 // 4}\nsystem = '{SYSTEM}'{more}"
    settings += "\ntools = ['think']" if fault == "leak" else ""
    return Cell(f"{fault}_{how}", "compatible", share, 8, settings, fault=fault, rate=rate)


# The longest come first, so that nights which run side by side end together.
NIGHTS = {
    "formats": Night(
        0.35,
        (
            Cell("chat", "compatible", 0.59, 5),
            Cell("gemini", "gemini", 0.3, 10),
            Cell("messages", "anthropic", 0.05, 1, ""),
            Cell("responses", "openai", 0.05, 1, "stream = false"),
            Cell("tools", "compatible", 0.01, 5, _TOOLS),
        ),
    ),
    "hosts": Night(
        0.15,
        (
            *(_host(fault, "frequent", 0.1, 0.055) for fault in FAULTS),
            # A host that always gives another name may only have an alias for the model.
            *(_host(fault, "constant", 0.5 if fault == "fallback" else 1, 0.01) for fault in FAULTS),
            *(_host(fault, "rare", 0.005, 0.05) for fault in ("limit", "dropped", "notice")),
            *(_host(fault, "early", 0.1, 0.045, _EARLY_STOP) for fault in ("cut_long", "limit", "fallback")),
        ),
        "max_attempts = 4",  # so that a sample which always fails does so within seconds
        capped=True,
    ),
    "stopping": Night(
        0.15,
        (
            Cell("decided", "compatible", 0.4, 9, f"seed = 0{_EARLY_STOP}"),
            Cell("confident", "gemini", 0.6, 16, "seed = 0\nstop_confidence = 0.9"),
        ),
        capped=True,
    ),
    "values": Night(
        0.1,
        (
            # So low that the right answer often wins only if its forms pool their votes.
            Cell("values", "compatible", 0.7, 7, _VALUES, (0.45,)),
            Cell("values_decided", "gemini", 0.3, 9, _VALUES + _EARLY_STOP, (0.45,)),
        ),
        capped=True,
    ),
    "cluster": Night(
        0.07,
        (Cell("remote", "compatible", 0.95, 5), Cell("remote_tools", "compatible", 0.05, 5, _TOOLS)),
        capped=True,
        clustered=True,
    ),
    "served": Night(
        0.07,
        (
            Cell("served_first", "compatible", 0.35, 5, server="shared"),
            Cell("served_tools", "compatible", 0.02, 5, _TOOLS, server="shared"),
            Cell("served_second", "compatible", 0.33, 5, _UNCHECKED, server="second"),
            Cell("served_third", "compatible", 0.3, 5, _UNCHECKED, server="third"),
        ),
        f"max_servers = {MAX_SERVERS}",
        capped=True,
    ),
    "batch": Night(
        0.07,
        (
            Cell("batch_gemini", "gemini", 0.4, 4, "seed = 0\nbatch = true"),
            Cell("batch_messages", "anthropic", 0.3, 1, "batch = true"),
            Cell("batch_responses", "openai", 0.3, 1, "batch = true"),
        ),
        capped=True,
    ),
    "gate": Night(
        0.04,
        (
            Cell("falling", "compatible", 0.5, 256, _UNCHECKED, (0.6, 0.6, 0.4)),
            Cell("steady", "gemini", 0.5, 256, f"{_UNCHECKED}\nbatch = true", (0.6, 0.6, 0.6)),
        ),
        "baseline = 'history'\nuntil = 'verdict'\nmargin = 0.1",
        # It has no cap, which would shrink a batch and so move the looks away from the clean run's.
        verdicts=("ungated", "pass", "regression"),
    ),
}
CELLS = {cell.name: cell for night in NIGHTS.values() for cell in night.cells}

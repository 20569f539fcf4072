"""The sweeps that are soaked. Settings that cannot go together have separate nights."""

from typing import NamedTuple

CONCURRENCY = 16


class Cell(NamedTuple):
    name: str  # its label, its dataset and its model
    prefix: str
    share: float  # of its night's samples
    samples: int  # 1 where the format has no seed to tell samples apart by
    settings: str = "seed = 0"
    accuracies: tuple[float, ...] = (0.6,)  # on each evening

    @property
    def uses_tools(self) -> bool:
        return "tools =" in self.settings

    @property
    def batched(self) -> bool:
        return "batch =" in self.settings


class Night(NamedTuple):
    share: float  # of all samples
    cells: tuple[Cell, ...]
    settings: str = ""
    capped: bool = False
    clustered: bool = False
    verdicts: tuple[str | None, ...] = (None,)  # one for each evening that the sweep is run on

    @property
    def batched(self) -> bool:
        return any(cell.batched for cell in self.cells)

    @property
    def gated(self) -> bool:
        return "baseline =" in self.settings

    @property
    def has_long_life(self) -> bool:
        """Whether it runs code, and no cap stops it on the way."""
        return not self.capped and any(_UNCHECKED not in cell.settings for cell in self.cells)

    @property
    def stops_early(self) -> bool:
        return any("stop" in cell.settings for cell in self.cells)

    @property
    def workers(self) -> int:
        """One for each request that a cell may have in flight, and two where it has tools."""
        return CONCURRENCY * sum(1 + cell.uses_tools for cell in self.cells)


_TOOLS = "seed = 0\ntools = ['python', 'verify_answer']"
_UNCHECKED = "seed = 0\nverify = false"

NIGHTS = {
    "formats": Night(
        0.5,
        (
            Cell("chat", "compatible", 0.59, 5),
            Cell("gemini", "gemini", 0.3, 10),
            Cell("messages", "anthropic", 0.05, 1, ""),
            Cell("responses", "openai", 0.05, 1, "stream = false"),
            Cell("tools", "compatible", 0.01, 5, _TOOLS),
        ),
    ),
    "stopping": Night(
        0.2,
        (
            Cell("decided", "compatible", 0.4, 9, "seed = 0\nearly_stop = true"),
            Cell("confident", "gemini", 0.6, 16, "seed = 0\nstop_confidence = 0.9"),
        ),
        capped=True,
    ),
    "batch": Night(
        0.1,
        (
            Cell("batch_gemini", "gemini", 0.4, 4, "seed = 0\nbatch = true"),
            Cell("batch_messages", "anthropic", 0.3, 1, "batch = true"),
            Cell("batch_responses", "openai", 0.3, 1, "batch = true"),
        ),
        capped=True,
    ),
    "cluster": Night(
        0.1,
        (Cell("remote", "compatible", 0.95, 5), Cell("remote_tools", "compatible", 0.05, 5, _TOOLS)),
        capped=True,
        clustered=True,
    ),
    "gate": Night(
        0.1,
        # The gate chooses the samples. The 30 here only turns a share into a number of problems.
        (
            Cell("falling", "compatible", 0.5, 30, _UNCHECKED, (0.6, 0.6, 0.4)),
            Cell("steady", "gemini", 0.5, 30, f"{_UNCHECKED}\nbatch = true", (0.6, 0.6, 0.6)),
        ),
        "baseline = 'history'\nuntil = 'verdict'\nmargin = 0.1\nsamples = 256",
        # It has no cap, which would shrink a batch and so move the looks away from the clean run's.
        verdicts=("ungated", "pass", "regression"),
    ),
}
CELLS = {cell.name: cell for night in NIGHTS.values() for cell in night.cells}

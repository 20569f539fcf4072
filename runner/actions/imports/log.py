"""What every reader of a log produces."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from runner.datasets.rows import BadRow, InputRow


@dataclass
class Log:
    """A log as a table of samples. What is known of it may grow while its rows are taken."""

    name: str
    tool: str = "the log"  # whose verdicts it holds
    rows: Iterable[InputRow | BadRow] = ()
    model: str | None = None
    number: int = 0  # of its samples, where each has a file of its own
    sampling: dict[str, Any] = field(default_factory=dict)
    absent: int = 0  # problems that the tool was given, but did not log
    warnings: list[str] = field(default_factory=list)

"""Score language models on AIMO. The names in `__all__` are the public API; every submodule is private."""

import importlib
from typing import TYPE_CHECKING

from runner.core.version import VERSION as __version__

if TYPE_CHECKING:
    from runner.api.checks import verify_answer
    from runner.api.harness import Agent, AIMOBenchmark, Harness, InputError
    from runner.api.library import asweep, compare, open_run, sweep

__all__ = [
    "AIMOBenchmark",
    "Agent",
    "Harness",
    "InputError",
    "__version__",
    "asweep",
    "compare",
    "open_run",
    "sweep",
    "verify_answer",
]


def __getattr__(name: str) -> object:
    # Lazy, so that `aimo --help` and the sandbox's processes do not import the pipeline.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "checks" if name == "verify_answer" else "harness" if name[0].isupper() else "library"
    return getattr(importlib.import_module(f"runner.api.{module}"), name)


def __dir__() -> list[str]:
    return list(__all__)

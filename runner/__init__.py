"""Score language models on AIMO. The names in `__all__` are the public API; every submodule is private."""

from typing import TYPE_CHECKING

from runner.version import VERSION as __version__

if TYPE_CHECKING:
    from runner.harness import Agent, AIMOBenchmark, Harness, InputError

__all__ = ["AIMOBenchmark", "Agent", "Harness", "InputError", "__version__"]


def __getattr__(name: str) -> object:
    # Lazy, so that `aimo --help` and the sandbox's processes do not import the pipeline.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from runner import harness

    return getattr(harness, name)

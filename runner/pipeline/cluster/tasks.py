"""The functions that Dask calls. The scheduler imports this module too, so it loads nothing heavy.

Arguments and results are pickled here, so that the scheduler passes them on unopened.
"""

import pickle
from typing import TYPE_CHECKING, Any

from runner.core import version

if TYPE_CHECKING:
    from runner.pipeline.cluster.messages import TaskKey


def installed_version() -> str:
    """The version here. Other versions call this, so neither it nor this module may be renamed."""
    return version.VERSION


async def open_plugin(key: "TaskKey", setup: bytes) -> bytes:
    from runner.pipeline.cluster.worker_plugin import CoordinatorPlugin

    return pickle.dumps(await CoordinatorPlugin(_worker(), key).open(pickle.loads(setup)))


async def perform(key: "TaskKey", plugin: str, order: bytes) -> bytes:
    from runner.pipeline.cluster.messages import Gone

    found = _worker().plugins.get(plugin)
    return pickle.dumps(await found.perform(key, pickle.loads(order)) if found else Gone())


def _worker() -> Any:
    from distributed import get_worker

    return get_worker()

"""The functions that Dask calls. The scheduler imports this module too, so it loads nothing heavy.

Arguments and results are pickled here, so that the scheduler passes them on unopened.
"""

import pickle
from typing import Any

from runner import version

# A name for all of one coordinator's tasks on one worker, and a number within it.
Key = tuple[str, int]


def installed_version() -> str:
    """Every version must keep this name, since it is how a mismatch is found."""
    return version.VERSION


async def open_station(key: Key, needs: bytes) -> bytes:
    from runner.cluster.station import Station

    return pickle.dumps(await Station(_worker(), key).open(pickle.loads(needs)))


async def perform(key: Key, station: str, job: bytes) -> bytes:
    from runner.cluster.jobs import Gone

    found = _worker().plugins.get(station)
    return pickle.dumps(await found.perform(key, pickle.loads(job)) if found else Gone())


def _worker() -> Any:
    from distributed import get_worker

    return get_worker()

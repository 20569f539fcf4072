"""Sending requests and running code on a Dask cluster. Everything else stays with the coordinator."""

from importlib.util import find_spec

from runner.core.errors import missing_extra


def require_cluster_extra() -> None:
    if find_spec("distributed") is None:
        raise missing_extra("scheduler", "cluster", "distributed")

"""Sending requests and running code on a Dask cluster. Everything else stays with the coordinator."""

from importlib.util import find_spec

from runner.core.errors import InputError


def require_cluster_extra() -> None:
    if find_spec("distributed") is None:
        raise InputError(
            "scheduler needs the 'cluster' extra (distributed not found). "
            "In the aimo-runner folder, run: pip install '.[cluster]'"
        )

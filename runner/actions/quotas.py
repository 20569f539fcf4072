"""Which runs share a quota and its workers, and whether the process may open enough files for them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from runner.core.errors import InputError
from runner.core.grouping import grouped
from runner.pipeline.workers import Workers, WorkerShare
from runner.planning.plan import Plan
from runner.planning.sources import ServedSource
from runner.traffic.open_files import ensure_open_files
from runner.traffic.quota import Quota

Limit = TypeVar("Limit", int, float)
_SPARE_FILES = 64
_FILES_PER_SESSION = 2
# An attempt keeps a Python process while it waits for the model, so a whole sweep has only this many.
MAX_TOOL_ATTEMPTS = 256
# Above this concurrency, requests would idle while their workers wait for the journal, so spares are added.
_SPARES_ABOVE = 256
_REQUESTS_PER_SPARE = 8
_FEWEST_SHARED_WORKERS = 256


def shared_quotas(plans: Sequence[Plan], for_endpoints: Callable[..., Quota]) -> dict[str, Quota]:
    """A quota for each address and key, at the strictest limits that any of its runs gives."""
    groups = grouped(plans, lambda plan: plan.source.quota_name)
    return {
        name: (for_endpoints if group[0].source.endpoint else Quota)(
            _strictest(plan.settings.concurrency for plan in group) or group[0].source.concurrency,
            _strictest(plan.settings.rpm for plan in group),
            _strictest(plan.settings.tpm for plan in group),
        )
        for name, group in groups.items()
    }


def _strictest(limits: Iterable[Limit | None]) -> Limit | None:
    return min((limit for limit in limits if limit is not None), default=None)


def worker_shares(plans: Sequence[Plan], quotas: Mapping[str, Quota]) -> dict[Path, WorkerShare]:
    """Each run's share of its quota's workers, or of the one set that runs with tools have, by folder."""
    # Twice what one run needs, so that runs which wait out an outage leave enough for the others.
    pools = {
        name: Workers(max(2 * _workers_for(quota.ceiling), _FEWEST_SHARED_WORKERS))
        for name, quota in quotas.items()
    }
    with_tools, shares = Workers(_tool_attempts(plans)), {}
    for plan in plans:
        name = plan.source.quota_name
        if plan.settings.tools:
            # While some attempts run code, others keep the provider busy.
            most = max(plan.settings.concurrency or 0, min(2 * quotas[name].ceiling, MAX_TOOL_ATTEMPTS))
            shares[plan.folder] = WorkerShare(with_tools, most)
        else:
            shares[plan.folder] = WorkerShare(pools[name], _workers_for(quotas[name].ceiling))
    return shares


def _workers_for(concurrency: int) -> int:
    return concurrency + max(0, concurrency - _SPARES_ABOVE) // _REQUESTS_PER_SPARE


def _tool_attempts(plans: Sequence[Plan]) -> int:
    return max([MAX_TOOL_ATTEMPTS, *(p.settings.concurrency or 0 for p in plans if p.settings.tools)])


def fit_open_files(plans: Sequence[Plan], quotas: Mapping[str, Quota], notify: Callable[[str], None]) -> None:
    """Raise the limit. Where it will not rise far enough, lower any concurrency that the user left to us."""
    requests: Counter[str] = Counter()
    sessions = 0
    for plan in plans:
        planned = len(plan.problems) * plan.settings.samples
        if plan.source.endpoint:
            requests[plan.source.quota_name] += planned
        if "python" in plan.settings.tools:
            sessions += planned
    served = {plan.source.quota_name for plan in plans if isinstance(plan.source, ServedSource)}
    at_once = {name: min(count, quotas[name].ceiling) for name, count in requests.items()}
    for name in sorted(served, key=at_once.__getitem__)[: -plans[0].settings.max_servers]:
        del at_once[name]  # servers take turns
    claims = 2 * len(plans)  # the open files by which each run holds its folder
    spare = _SPARE_FILES + claims + _FILES_PER_SESSION * min(sessions, _tool_attempts(plans))
    needed = spare + sum(at_once.values())
    if (allowed := ensure_open_files(needed)) >= needed:
        return
    share = (allowed - spare) // max(1, len(at_once))
    if share < 1 or any(plan.settings.concurrency for plan in plans):
        raise InputError(
            f"this work needs {needed:,} open files, and the hard limit is {allowed:,}: "
            "raise it with `ulimit -Hn`, or lower concurrency"
        )
    notify(f"the open-file limit of {allowed:,} holds concurrency to {share:,}; `ulimit -Hn` raises it")
    for name in requests:
        quotas[name].ceiling = min(share, quotas[name].ceiling)

"""Which runs share a quota, and whether the process may open enough files for them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from runner.errors import InputError
from runner.evaluation.planning import Plan
from runner.pipeline.pipeline import MAX_TOOL_ATTEMPTS
from runner.traffic.open_files import ensure_open_files
from runner.traffic.quota import Quota

Limit = TypeVar("Limit", int, float)
_SPARE_FILES = 64
_FILES_PER_RUN = 3
_FILES_PER_SESSION = 2


def quota_name(plan: Plan) -> str:
    source = plan.source
    return (
        source.endpoint.quota_id if source.endpoint and not source.local_model else str(plan.settings.model)
    )


def shared_quotas(plans: Sequence[Plan], for_endpoints: Callable[..., Quota]) -> dict[str, Quota]:
    """Runs on one address and key share a quota, at the strictest limits that any of them gives."""
    groups: dict[str, list[Plan]] = {}
    for plan in plans:
        groups.setdefault(quota_name(plan), []).append(plan)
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


def fit_open_files(plans: Sequence[Plan], quotas: Mapping[str, Quota], notify: Callable[[str], None]) -> None:
    """Raise the limit. Where it will not rise far enough, lower any concurrency that the user left to us."""
    requests: Counter[str] = Counter()
    spare = _SPARE_FILES + _FILES_PER_RUN * len(plans)
    for plan in plans:
        planned = len(plan.problems) * plan.settings.samples
        if plan.source.endpoint:
            requests[quota_name(plan)] += planned
        if "python" in plan.settings.tools:
            spare += _FILES_PER_SESSION * min(planned, max(MAX_TOOL_ATTEMPTS, plan.settings.concurrency or 0))
    needed = spare + sum(min(count, quotas[name].ceiling) for name, count in requests.items())
    if (allowed := ensure_open_files(needed)) >= needed:
        return
    share = (allowed - spare) // max(1, len(requests))
    if share < 1 or any(plan.settings.concurrency for plan in plans):
        raise InputError(
            f"this work needs {needed:,} open files, and the hard limit is {allowed:,}: "
            "raise it with `ulimit -Hn`, or lower concurrency"
        )
    notify(f"the open-file limit of {allowed:,} holds concurrency to {share:,}; `ulimit -Hn` raises it")
    for name in requests:
        quotas[name].ceiling = min(share, quotas[name].ceiling)

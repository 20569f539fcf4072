"""Which models to probe, what that may cost, and running the checks."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from runner.actions.probe.checks import STAGES, Check, ProbeStatus
from runner.actions.probe.host import Host, Refused, Unanswered, together
from runner.actions.quotas import shared_quotas
from runner.actions.resources import SharedResources
from runner.config.files import SWEEP_KEYS, ConfigFile
from runner.config.roles import Role
from runner.config.settings import defaults
from runner.core.errors import Halt, InputError
from runner.core.records import Request, UserText
from runner.planning.invocation import configured
from runner.planning.plan import Plan, make_plan
from runner.planning.sweep_plan import plan_sweep
from runner.traffic.budget import Budget
from runner.traffic.quota import Quota

_LONGEST_QUESTION = 200


class Finding(Struct, frozen=True, omit_defaults=True):
    name: str
    status: ProbeStatus
    detail: str
    label: str | None = None  # the model's, in a sweep


def is_sweep_config(config: Path | None) -> bool:
    return (
        config is not None and config.suffix != ".json" and bool(ConfigFile(config).table.keys() & SWEEP_KEYS)
    )


def plan_probe(config: Path | None, flags: Mapping[str, Any]) -> list[Plan]:
    """A plan for each model, resolved as its run would be, but with no dataset or folder of the user's."""
    unused = defaults(Role.READING | Role.INVOCATION)
    del unused["submission"]  # which a sweep refuses even when it is None
    here = {
        "dataset": "builtin",
        "limit": 1,
        "few_shot": 0,
        "examples": None,
        "batch": False,
        "scheduler": None,
    }
    if config and is_sweep_config(config):
        plans = plan_sweep(config, dict(flags) | unused | here).plans
    else:
        plans = [make_plan(*configured(config, dict(flags) | unused | here))]
    if not (hosted := [plan for plan in plans if plan.source.endpoint]):
        raise InputError(f"{plans[0].settings.model} has no host to probe")
    return hosted


def _needed(plan: Plan) -> list[list[Check]]:
    return [[check for check in stage if check.is_needed(plan.settings)] for stage in STAGES]


def request_caps(plan: Plan) -> list[int]:
    return [cap for stage in _needed(plan) for check in stage for cap in check.caps(plan.settings)]


def cost_ceiling(plan: Plan) -> float | None:
    """The most that probing this model can cost, or None where it has no price."""
    price, prompt, caps = plan.source.price, plan.lock.prompt, request_caps(plan)
    if price is None:
        return None
    question = Request("", 0, (UserText("?" * _LONGEST_QUESTION),), prompt.system, prompt.tools)
    ceilings = [price.ceiling(question, cap) for cap in caps]
    if prompt.tools:  # the last request also holds the model's call, whose bytes are bounded as tokens
        echo = structs.replace(question, messages=(UserText("?" * 6 * caps[-1]),))
        ceilings[-1] = price.ceiling(echo, caps[-1])
    return sum(ceilings)


async def probe(plans: Sequence[Plan], notify: Callable[[str], None]) -> list[list[Finding]]:
    """Each plan's findings."""
    async with AsyncExitStack() as stack:
        shared = SharedResources(plans, stack, notify)
        shared.quotas = shared_quotas(plans, Quota)
        await shared.prepare_servers()
        for plan in plans:
            await plan.source.connect(shared)  # one at a time, since the first starts what they share
        # Retries are paid from the ceiling too. A model with no price can be held only to its token caps.
        ceiling = sum(filter(None, map(cost_ceiling, plans)))
        priced, unpriced = Budget(min(ceiling, plans[0].settings.max_cost or ceiling)), Budget(None)
        hosts = [Host(plan, shared, priced if plan.source.price else unpriced) for plan in plans]
        return await together(*map(_with_its_server, hosts))


async def _with_its_server(host: Host) -> list[Finding]:
    if not (server := host.shared.servers.get(host.plan.source.quota_name)):
        return await _findings(host)
    with server.held():
        with suppress(Halt):  # the first check meets it again, and reports it
            await server.ready()
        return await _findings(host)


async def _findings(host: Host) -> list[Finding]:
    findings: list[Finding] = []
    for stage in _needed(host.plan):
        if findings and not host.replies:
            findings += [Finding(check.name, "unknown", "not tried, as no reply came") for check in stage]
            continue
        findings += await together(*(_finding(host, check) for check in stage))
        host.failed = {finding.name for finding in findings if finding.status == "fails"}
    return findings


async def _finding(host: Host, check: Check) -> Finding:
    try:
        return Finding(check.name, *await check.run(host))
    except (Refused, Unanswered) as error:
        # A host that cannot answer one plain question is of no use, whatever the reason.
        if isinstance(error, Unanswered) and host.replies:
            return Finding(check.name, "unknown", str(error))
        return Finding(check.name, "fails", f"{str(error).rstrip('.')}. {check.remedy}")

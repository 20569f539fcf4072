"""`aimo probe`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

import anyio
import msgspec

from runner.actions.probe.probe import Finding, cost_ceiling, is_sweep_config, plan_probe, probe, request_caps
from runner.cli.console import Exit, note, show, show_json
from runner.cli.flags import user_path
from runner.config.roles import Role
from runner.config.settings import NAMES, named
from runner.core.words import counted, dollars
from runner.planning.plan import Plan
from runner.reports.text import labelled

# All of eval's but those about its folder and outputs, so that a command can be probed as it stands.
SETTINGS = set(NAMES) - set(named(Role.INVOCATION))
# Of those, the ones that change nothing in a probe.
_UNLISTED = {
    *named(Role.READING),
    *("benchmark", "limit", "rules", "extract", "passed_weight", "failed_weight", "margin", "time_limit"),
    *("early_stop", "stop_at", "stop_confidence", "check_timeout", "unconfined", "batch", "scheduler"),
}
HELP = dict.fromkeys(_UNLISTED, SUPPRESS)
EXAMPLES = (
    "aimo probe --model vllm/openai/gpt-oss-120b --samples 8 --tools python --thinking high",
    "aimo probe configs/providers.toml --json",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.usage = "aimo probe [CONFIG] [options]"
    about = "an eval or sweep config, or a run's lock.json; flags win"
    parser.add_argument("config", metavar="CONFIG", nargs="?", type=user_path, help=about)
    parser.add_argument("--json", action="store_true", help="print the checks as JSON")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    plans = plan_probe(arguments.config, flags)
    (note if arguments.json else show)(_cost(plans))
    found = list(zip(plans, anyio.run(probe, plans, note), strict=True))
    if arguments.json:
        of_sweep = is_sweep_config(arguments.config)
        checks = [
            msgspec.structs.replace(finding, label=plan.lock.name if of_sweep else None)
            for plan, findings in found
            for finding in findings
        ]
        show_json(msgspec.json.format(msgspec.json.encode({"checks": checks})).decode())
    else:
        show("\n".join(f"\n{plan.lock.name}\n{_table(findings)}" for plan, findings in found))
    fails = any(finding.status == "fails" for _, findings in found for finding in findings)
    return Exit.REGRESSION if fails else Exit.COMPLETE


def _cost(plans: Sequence[Plan]) -> str:
    caps = [cap for plan in plans for cap in request_caps(plan)]
    size = f"Probing with up to {counted(len(caps), 'request')} and {sum(caps):,} output tokens."
    known = [ceiling for plan in plans if (ceiling := cost_ceiling(plan)) is not None]
    if not known:
        return f"{size}\nCost ceiling: unknown, as there is no price."
    unpriced = len(plans) - len(known)
    rest = f", plus {counted(unpriced, 'model')} with no price" if unpriced else ""
    most = min(sum(known), plans[0].settings.max_cost or sum(known))
    return f"{size}\nCost ceiling: at most {dollars(most)}{rest}."


def _table(findings: Sequence[Finding]) -> str:
    return labelled([(f"{finding.name:<10}  {finding.status}", finding.detail) for finding in findings])

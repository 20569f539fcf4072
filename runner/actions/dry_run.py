"""What a plan would send and what it could cost."""

import json
from collections import Counter
from collections.abc import Sequence

from runner.actions.forecast import forecast
from runner.actions.work import Work
from runner.core.records import ToolResults
from runner.core.textfiles import printable
from runner.core.words import counted, dollars
from runner.planning.plan import Plan
from runner.providers.serving.command import ServeCommand
from runner.reports.text import fitted_table


def dry_run(work: Work) -> str:
    plans = [plan.at_samples(plan.lock.most_samples) for plan in work.plans]
    needs = [_needs(plan) for plan in plans]
    rows = [("Model and dataset", "Rules", "Problems", "Samples", "Requests", "Cost ceiling")]
    for plan, (requests, ceiling) in zip(plans, needs, strict=True):
        lock = plan.lock
        size = (f"{len(plan.problems):,}", f"{lock.settings.samples:,}", f"{requests:,}")
        rows.append((f"{lock.name} on {lock.dataset.source}", lock.rules, *size, dollars(ceiling)))
    ceilings = [ceiling for _, ceiling in needs if ceiling is not None]
    total = (
        dollars(sum(ceilings)) if len(ceilings) == len(plans) else "unknown (it needs prices and max_tokens)"
    )
    requests_in_all = counted(sum(n for n, _ in needs), "request")
    notes = [f"{requests_in_all} before retries; cost ceiling {total}. Nothing was sent."]
    if turns := max((plan.settings.max_turns for plan in plans if plan.settings.tools), default=0):
        notes.append(
            f"That is for first turns only: with tools a sample may take {turns} requests. "
            "--max-cost bounds them all."
        )
    if cap := plans[0].settings.max_cost:
        notes.append(f"Spending stops at {dollars(cap)}.")
    firsts = {plan.lock.name: plan for plan in reversed(plans)}
    previews = [
        f"First request for {printable(name)}:\n{_preview(plan)}" for name, plan in reversed(firsts.items())
    ]
    return "\n\n".join(
        [fitted_table(rows), "\n".join(notes), *forecast(work), *_servers(plans, needs), *previews]
    )


def _servers(plans: Sequence[Plan], needs: Sequence[tuple[int, float | None]]) -> list[str]:
    commands = {
        plan.lock.serve_digest: printable(ServeCommand.of(plan.settings).shown(plan.env))
        for plan, (requests, _) in zip(plans, needs, strict=True)
        if plan.settings.serve and requests
    }
    most = plans[0].settings.max_servers
    turns = f", {most:,} at a time" if len(commands) > most else ""
    heading = f"{counted(len(commands), 'server')} to start{turns}:"
    return ["\n  ".join([heading, *commands.values()])] if commands else []


def _needs(plan: Plan) -> tuple[int, float | None]:
    counts = _open_samples(plan)
    price, cap = plan.source.price, plan.settings.max_tokens
    if price is None or cap is None:
        return sum(counts), None
    # A ceiling depends only on the size of the problem's text, so each size is priced once.
    requests: Counter[int] = Counter()
    examples = {}
    for samples, problem in zip(counts, plan.problems, strict=True):
        size = len(problem.text.encode())
        requests[size] += samples
        examples[size] = problem
    ceilings = (n * price.ceiling(plan.first_request(examples[size]), cap) for size, n in requests.items())
    return sum(counts), sum(ceilings)


def _open_samples(plan: Plan) -> list[int]:
    if not plan.earlier:
        return [plan.settings.samples] * len(plan.problems)
    run = plan.stored_run()
    rows = range(len(plan.problems))
    return [sum(run.standings[slot].is_open for slot in run.ledger.slots(row)) for row in rows]


def _preview(plan: Plan) -> str:
    request = plan.first_request(plan.problems[0])
    if plan.source.endpoint:
        return printable(
            json.dumps(plan.source.endpoint.preview(request), indent=2, ensure_ascii=False), lines=True
        )
    texts = (message.text for message in request.messages if not isinstance(message, ToolResults))
    return printable("\n\n".join(texts), lines=True)

"""What a plan would send and what it could cost."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from runner.actions.forecast import MOST_CELLS_LISTED, forecast
from runner.actions.work import Work
from runner.core.records import ToolResults
from runner.core.textfiles import printable
from runner.core.words import counted, dollars, listed
from runner.planning.plan import Plan
from runner.providers.serving.command import ServeCommand
from runner.reports.text import fitted_table, wrapped

Need = tuple[int, float | None]  # requests, and their cost ceiling


def dry_run(work: Work) -> str:
    """The text that `--dry-run` prints."""
    plans = [plan.at_samples(plan.lock.most_samples) for plan in work.plans]
    needs = [_needs(plan) for plan in plans]
    ceiling = _total(needs)[1]
    total = "unknown (it needs prices and max_tokens)" if ceiling is None else dollars(ceiling)
    requests_in_all = counted(sum(n for n, _ in needs), "request")
    notes = [f"{requests_in_all} before retries; cost ceiling {total}. Nothing was sent."]
    if turns := max((plan.settings.max_turns for plan in plans if plan.settings.tools), default=0):
        notes.append(
            f"That is for first turns only: with tools a sample may take {turns} requests. "
            "--max-cost bounds them all."
        )
    if cap := plans[0].settings.max_cost:
        notes.append(f"Spending stops at {dollars(cap)}.")
    blocks = [
        *_tables(work, plans, needs),
        "\n".join(map(wrapped, notes)),
        *forecast(work),
        *_servers(plans, needs),
    ]
    return "\n\n".join([*blocks, *_first_requests(plans)])


def _tables(work: Work, plans: Sequence[Plan], needs: Sequence[Need]) -> list[str]:
    """A row for each cell or, for a large sweep, sums by dataset and by model."""
    headings = ("Rules", "Problems", "Samples", "Requests", "Cost ceiling")
    is_large, datasets, models = len(plans) > MOST_CELLS_LISTED, defaultdict(list), defaultdict(list)
    for plan, need, source in zip(plans, needs, work.datasets, strict=True):
        lock = plan.lock
        name = source if is_large else f"{lock.name} on {source}"
        datasets[name, lock.rules, f"{len(plan.problems):,}", f"{lock.settings.samples:,}"].append(need)
        models[lock.name].append(need)
    rows = [(*row, *_figures(own)) for row, own in datasets.items()]
    if not is_large:
        return [fitted_table([("Model and dataset", *headings), *rows])]
    alike = defaultdict(list)
    for name, own in models.items():
        alike[_figures(own)].append(name)
    each = [(f"each of {listed(own)}" if own[1:] else own[0], *figures) for figures, own in alike.items()]
    return [
        fitted_table([("Dataset", *headings), *rows]),
        fitted_table([(counted(len(models), "model"), *headings[-2:]), *each]),
    ]


def _total(needs: Sequence[Need]) -> Need:
    ceilings = [ceiling for _, ceiling in needs if ceiling is not None]
    return sum(requests for requests, _ in needs), sum(ceilings) if len(ceilings) == len(needs) else None


def _figures(needs: Sequence[Need]) -> tuple[str, str]:
    requests, ceiling = _total(needs)
    return f"{requests:,}", dollars(ceiling)


def _first_requests(plans: Sequence[Plan]) -> list[str]:
    """Each model's first request, unless it differs from an earlier one only in name and address."""
    firsts: dict[str, Plan] = {}
    for plan in plans:
        firsts.setdefault(plan.lock.name, plan)
    alike = defaultdict(list)
    for plan in firsts.values():
        alike[_shape(plan)].append(plan)
    previews = []
    for first, *rest in alike.values():
        more = f" (the same for {len(rest):,} more, but for the model and its address)" if rest else ""
        previews.append(f"{wrapped(f'First request for {first.lock.name}{more}:')}\n{_preview(first)}")
    return previews


def _shape(plan: Plan) -> str:
    if not plan.source.endpoint:
        return _preview(plan)
    sent = plan.source.endpoint.preview(plan.first_request(plan.problems[0]))
    return json.dumps([sent["headers"], sent["body"] | {"model": None}])


def _servers(plans: Sequence[Plan], needs: Sequence[Need]) -> list[str]:
    commands = {
        plan.lock.serve_digest: printable(ServeCommand.of(plan.settings).shown(plan.env))
        for plan, (requests, _) in zip(plans, needs, strict=True)
        if plan.settings.serve and requests
    }
    most = plans[0].settings.max_servers
    turns = f", {most:,} at a time" if len(commands) > most else ""
    heading = f"{counted(len(commands), 'server')} to start{turns}:"
    shown = list(commands.values())
    if len(shown) > MOST_CELLS_LISTED:
        shown[2:] = [f"and {len(shown) - 2:,} more"]
    return ["\n  ".join([heading, *shown])] if commands else []


def _needs(plan: Plan) -> Need:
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

"""How runs that are set side by side were not made alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from runner.comparison.hosts import are_nights
from runner.comparison.truncation import lowest_limit, token_limit
from runner.config.settings import changes
from runner.core.grouping import grouped
from runner.core.model_names import model_family
from runner.core.words import listed
from runner.runs.caveats.serving import NO_HOST
from runner.runs.distinct import task_ids
from runner.runs.lock import Lock
from runner.runs.run import Run

_UNTELLING_SETTINGS = ("label", "dataset", "margin")
_IN_THE_TEMPLATE = ("prompt", "rules", "verify", "tools")
_SAMPLING = ("temperature", "top_p")


def differing_settings(base: Lock, new: Lock) -> dict[str, tuple[Any, Any]]:
    """The settings that differ, with the dataset and the default prompt where those do."""
    found = {
        name: pair
        for name, pair in changes(base.settings, new.settings).items()
        if name not in _UNTELLING_SETTINGS
    }
    if base.serve_digest != new.serve_digest:
        found["serve"] = base.serve_digest, new.serve_digest
    if base.dataset.sha256 != new.dataset.sha256:
        one, other = (f"{lock.dataset.source} #{lock.dataset.sha256[:8]}" for lock in (base, new))
        found["dataset"] = one, other
    if base.prompt.template != new.prompt.template and found.keys().isdisjoint(_IN_THE_TEMPLATE):
        found["prompt"] = base.prompt.template, new.prompt.template
    return found


def unasked_differences(runs: Sequence[Run], labels: Sequence[str]) -> list[str]:
    """In words, what differs though nobody asked for it."""
    return [
        *left_to_hosts(runs, labels),
        *_sizes(runs, labels),
        *reworded_problems(runs, labels),
        *_versions(runs, labels),
    ]


def left_to_hosts(runs: Sequence[Run], labels: Sequence[str]) -> list[str]:
    """In words, what each host was left to decide for itself."""
    return [*_default_caps(runs, labels), *_default_sampling(runs, labels)]


def token_limits(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    """How to compare runs fairly, if their caps or their hosts' own limits differ."""
    limits = [f"{limit:,}" if limit else "none met" for limit in map(token_limit, runs)]
    if spread := _spread(limits, labels):
        yield (
            f"The token limits differ: {spread}. `aimo rescore RUN --max-tokens {lowest_limit(runs)}` "
            "scores each at the lowest."
        )


def _default_sampling(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    hosted = (run for run in runs if run.settings.model and not run.settings.model.startswith(NO_HOST))
    label_of = dict(zip(runs, labels, strict=True))
    left: dict[str, list[str]] = {}
    for family in grouped(hosted, lambda run: model_family(str(run.settings.model))).values():
        hosts = {(str(run.settings.model).partition("/")[0], run.settings.base_url) for run in family}
        for run in family if len(hosts) > 1 and not are_nights(family) else ():
            settings = run.settings
            if unset := [n for n in _SAMPLING if settings.extra_body.get(n, getattr(settings, n)) is None]:
                left.setdefault(listed(unset), []).append(label_of[run])
    if left:
        which = "; ".join(f"{names} for {listed(holders)}" for names, holders in left.items())
        yield f"Left to the host: {which}. Hosts' defaults differ, so set these to compare like with like."


def _default_caps(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    caps = [f"{cap:,}" if (cap := run.settings.max_tokens) else "the server's own" for run in runs]
    if any("max_tokens" not in run.lock.asked for run in runs) and (spread := _spread(caps, labels)):
        yield f"The default token caps differ: {spread}. Set max_tokens to compare them under one cap."


def _sizes(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    if spread := _spread([f"{len(run.problems):,}" for run in runs], labels):
        yield f"The numbers of problems differ: {spread}. Each test uses those in common."


def reworded_problems(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    """In words, how each other copy of the set differs from the first run's, in the problems that pair."""
    seen = {runs[0].lock.dataset.sha256}
    for run, label in zip(runs, labels, strict=True):
        if run.lock.dataset.sha256 in seen:
            continue
        seen.add(run.lock.dataset.sha256)
        ids, kinds = task_ids(run), defaultdict(list)
        for place, kind in runs[0].distinct.differences(run.distinct).items():
            kinds[kind].append(ids[place])
        if kinds:
            parts = "; ".join(f"{kind} in {len(own):,} ({_first_few(own)})" for kind, own in kinds.items())
            yield f"Paired problems differ between {labels[0]} and {label}: {parts}."


def _first_few(ids: Sequence[str]) -> str:
    return ", ".join([*ids[:3], "…"] if ids[3:] else ids)


def _versions(runs: Sequence[Run], labels: Sequence[str]) -> Iterator[str]:
    recorded = {label: run.lock.versions for run, label in zip(runs, labels, strict=True)}
    for name in sorted({name for own in recorded.values() for name in own} - {"grader"}):
        # Only a run that ran code records packages, with sympy always among them.
        users = [label for label, own in recorded.items() if name in own or "sympy" in own]
        if spread := _spread([recorded[label].get(name, "none recorded") for label in users], users):
            yield f"The versions of {name} differ: {spread}."


def _spread(values: Sequence[str], labels: Sequence[str]) -> str | None:
    """Who has which value, unless all have the same."""
    holders: dict[str, list[str]] = {}
    for value, label in zip(values, labels, strict=True):
        holders.setdefault(value, []).append(label)
    if len(holders) < 2:
        return None
    return "; ".join(f"{value} for {listed(names)}" for value, names in holders.items())

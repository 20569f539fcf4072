"""Among hosts of one model: whether each behaves like the rest, and which is the odd one out."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import islice

from msgspec.structs import replace

from runner.config.roles import Role
from runner.config.settings import named
from runner.core.grouping import grouped
from runner.core.model_names import checkpoint_key, snapshot, steps_named
from runner.core.results import Behaviour
from runner.core.words import listed
from runner.runs.caveats.serving import is_misnamed
from runner.runs.identity import digest
from runner.runs.run import Run
from runner.runs.series import series_name
from runner.scoring.behaviour import Signature, has_change, judge_behaviour

# These keep a large sweep linear: more hosts are held to a cross-section, on so many of their problems.
_PANEL = 12
_MOST_PROBLEMS = 300
_ANY_HOST = ("compatible", "openai")  # prefixes that say nothing of who serves
_UNSHAPING = {"model", "max_tokens", "seed"}  # the test allows for these
_SHAPING = ("thinking", "temperature", "top_p")  # these are meant to change the replies
_SHAPING_FIELD = re.compile(r"(?i)think|reason|template|temperature|top_|min_p|penalty|verbosity")


@dataclass
class Likeness:
    """How one table's runs behave beside their peers. A run with no peer is not in it."""

    behaviours: dict[Run, Behaviour] = field(default_factory=dict)
    odd: set[Run] = field(default_factory=set)
    splits: list[str] = field(default_factory=list)  # in words, where hosts differ and none is to blame


def likeness(labels: Mapping[Run, str]) -> Likeness:
    found = Likeness()
    for group in peer_groups(list(labels)):
        if verdicts := _against_reference(group):
            found.behaviours |= verdicts
            found.odd |= {
                run for run, own in verdicts.items() if own.verdict == "changed" and has_change(own)
            }
        elif group[1:]:
            _Hosts(group, labels).judge(found)
    return found


def peer_groups(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """The runs that ask one model in one way, whichever host serves it."""
    for family in grouped(runs, _recipe).values():
        # One provider has two names for two models, such as a base model and its tuning.
        is_varied = any(len(set(map(_spelling, own))) > 1 for own in grouped(family, _provider).values())
        for group in grouped(family, _spelling).values() if is_varied else [family]:
            # A name with no date may stand for the one that is given.
            yield from grouped(group, _date).values() if len(set(map(_date, group)) - {""}) > 1 else [group]


def compares_hosts(runs: Sequence[Run]) -> bool:
    """Whether some of these runs ask one model in one way, and of different servers."""
    return any(len(set(map(_server, group))) > 1 and not are_nights(group) for group in peer_groups(runs))


def are_nights(runs: Sequence[Run]) -> bool:
    """Whether these repeat one label. That is one host over time, even if its port or build changes."""
    series, nights = {series_name(run.lock) for run in runs}, {run.night for run in runs}
    return len(series) == 1 and len(nights) == len(runs) and all(run.settings.label for run in runs)


def _server(run: Run) -> Hashable:
    settings = run.settings
    route = settings.headers, settings.extra_body.get("provider")  # by which a gateway may choose
    return digest([settings.model, settings.base_url, run.lock.serve_digest, route])


def _provider(run: Run) -> Hashable:
    prefix = (run.settings.model or "").partition("/")[0]
    return (prefix, run.settings.base_url) if prefix in _ANY_HOST else prefix


def _spelling(run: Run) -> str:
    """The model's name, without a path or a router's choice of upstream."""
    return (run.settings.model or "").rpartition("/")[2].partition(":")[0].lower()


def _date(run: Run) -> str:
    return snapshot(run.settings.model or "")


def are_peers(one: Run, other: Run) -> bool:
    return len(next(peer_groups([one, other]))) == 2


def _recipe(run: Run) -> Hashable:
    settings, matrix = run.settings, run.cell.matrix if run.cell else {}
    varied = {name: matrix[name] for name in matrix.keys() & set(named(Role.SAMPLES)) - _UNSHAPING}
    if "extra_body" in varied:  # pinning a router's upstream only chooses a host
        varied["extra_body"] = {key: value for key, value in settings.extra_body.items() if key != "provider"}
    varied |= {name: getattr(settings, name) for name in _SHAPING}
    fields = {key: value for key, value in settings.extra_body.items() if _SHAPING_FIELD.search(key)}
    # Checkpoints are often served under one name.
    steps = steps_named(" ".join([settings.label or "", *run.ledger.reported_models]))
    steps = sorted({*steps, *run.lock.served_steps})
    return digest([checkpoint_key(settings.model or ""), steps, run.lock.prompt, varied, fields])


def _against_reference(group: Sequence[Run]) -> dict[Run, Behaviour]:
    """The gate's verdicts, if it held all of them to one reference. Each one's own past would not do."""
    if len(group) < 2 or len(references := set(map(_fitting_reference, group))) > 1 or None in references:
        return {}
    verdicts = {run: run.verdict.behaviour for run in group if run.verdict and run.verdict.behaviour}
    is_known = any(behaviour.verdict != "unknown" for behaviour in verdicts.values())
    return verdicts if is_known and len(verdicts) == len(group) else {}


def _fitting_reference(run: Run) -> str | None:
    """A digest of the replies that the gate held it to, unless they are of another model or settings."""
    reference = run.lock.gating and run.lock.gating.reference
    if not (reference and reference.signature) or set(_SHAPING).intersection(reference.edited):
        return None
    own, theirs = run.signature, reference.signature
    return (
        digest(theirs)
        if not own.problems or (own.asked, own.prompt) == (theirs.asked, theirs.prompt)
        else None
    )


def brief_signature(run: Run) -> Signature:
    """The run's signature on no more problems than are needed to tell hosts apart."""
    signature = run.signature
    return replace(signature, problems=dict(islice(signature.problems.items(), _MOST_PROBLEMS)))


class _Hosts:
    """Two or more hosts of one model."""

    def __init__(self, runs: Sequence[Run], labels: Mapping[Run, str]) -> None:
        self._runs, self._labels = runs, labels
        self._signatures = {run: brief_signature(run) for run in runs}
        # One that answers as another model cannot stand for this one, unless all do, as under an alias.
        self._eligible = {run for run in runs if not is_misnamed(run)} or set(runs)
        eligible = [run for run in runs if run in self._eligible]
        ordered = sorted(eligible, key=lambda run: run.totals.mean_output_tokens or 0)
        places = {place * (len(ordered) - 1) // (_PANEL - 1) for place in range(_PANEL)}
        chosen = {ordered[place] for place in places}
        self._panel = [run for run in runs if run in chosen]
        self._pooled, self._against = cache(self._pool), cache(self._hold)

    def judge(self, found: Likeness) -> None:
        # A host that can be told from no other, and likened to none, has no vote.
        voters = [run for run in self._panel if self._those(run, "same") or self._those(run, "changed")]
        majority = [run for run in voters if 2 * (1 + len(self._those(run, "same"))) > len(voters)]
        # Pooled, the rest may show up a host that none of them could alone. It must not stand for the model.
        majority = [
            run for run in majority if self._against(run, self._but(run, majority)).verdict != "changed"
        ]
        verdicts = {run: self._against(run, self._but(run, majority or self._panel)) for run in self._runs}
        if 2 * sum(verdicts[run].verdict != "changed" for run in majority) <= len(voters):
            verdicts |= {run: self._unblamed(run, verdicts[run]) for run in self._eligible}
            found.splits += self._split(voters)
        found.odd |= {run for run in self._runs if verdicts[run].verdict == "changed"}
        found.behaviours |= verdicts

    def _unblamed(self, run: Run, fallback: Behaviour) -> Behaviour:
        """How it differs from the first host that it does. Nothing says which of the two is the model."""
        if differing := self._those(run, "changed"):
            fallback = self._against(run, (differing[0],))
        return replace(fallback, verdict="unknown")

    def _split(self, voters: Sequence[Run]) -> Iterator[str]:
        camps: list[list[Run]] = []
        for run in voters:
            alike = set(self._those(run, "same"))
            if not (camp := next((camp for camp in camps if alike.issuperset(camp)), [])):
                camps.append(camp)
            camp.append(run)
        if any(self._those(run, "changed") for run in voters):
            sides = (f"{self._named(camp)} {'agree' if camp[1:] else 'stands alone'}" for camp in camps)
            who = "Nights" if are_nights(self._runs) else "Hosts"
            yield f"{who} of one model behave differently, with no majority: {'; '.join(sides)}."

    def _those(self, run: Run, verdict: str) -> list[Run]:
        """The other hosts of the panel against which it has this verdict."""
        return [one for one in self._but(run, self._panel) if self._against(run, (one,)).verdict == verdict]

    def _hold(self, run: Run, others: tuple[Run, ...]) -> Behaviour:
        base, new = self._pooled(others), self._signatures[run]
        return judge_behaviour(base, new, self._named(others), across_hosts=True)

    def _pool(self, runs: tuple[Run, ...]) -> Signature:
        return reduce(Signature.pooled, (self._signatures[run] for run in runs), Signature())

    def _named(self, runs: Sequence[Run]) -> str:
        return listed([self._labels[run] for run in runs]) if runs else ""

    @staticmethod
    def _but(run: Run, runs: Sequence[Run]) -> tuple[Run, ...]:
        return tuple(other for other in runs if other is not run)

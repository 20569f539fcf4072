"""A series' nights and its reference, which only an acceptance can really lower."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

from msgspec import Struct, field, structs

from runner.core.lazy import np
from runner.core.words import counted
from runner.gate.drift import NIGHTS_SCANNED, find_drift, measure_wobble
from runner.gate.verdicts import keyed, stored_counts
from runner.runs.caveats.echoes import marks_of
from runner.runs.distinct import count
from runner.runs.formats import FORMAT
from runner.runs.gate_file import GateVerdict
from runner.runs.lock import Keyed, Reference
from runner.runs.run import Run
from runner.runs.series import Identity
from runner.scoring.behaviour import Signature
from runner.scoring.extraction import GRADER_VERSION
from runner.scoring.paired import Counts, Gap, Rule

POOLED_NIGHTS = 14
_BEYOND_LUCK = 2.0  # standard errors
_MOST_IN_FLOOR = 100_000  # problems; those that a series has dropped are kept, as they may come back


class Night(Struct, frozen=True, omit_defaults=True):
    """One run of a series, as its history keeps it."""

    run_id: str
    name: str  # of its folder
    created: str
    right: tuple[int, ...] = ()  # both empty unless it is a fair draw under its history's settings
    taken: tuple[int, ...] = ()
    nights_running: int = 0  # of regression, this one included
    pooled: bool = False
    deep: bool = False  # whether it took more samples, to build the reference
    output_tokens: float | None = None  # for one sample of every problem, as is the cost
    cost: float | None = None
    marks: dict[str, int] = {}  # of its replies, as in a reference; only the last two nights keep them
    signature: Signature | None = None  # kept while it is the last night, which may be judged again

    @classmethod
    def of(cls, run: Run) -> "Night":
        """A run's night. It has counts only if the run's samples are a fair draw."""
        night = cls(run.lock.run_id, run.night.name, run.lock.created)
        if not (run.totals.complete and run.distinct.keys) or run.ran_out_of_time:
            return night
        counts = count(run, by_vote=run.grading.stops_early)
        rounds, cost = run.settings.samples, run.ledger.known_cost
        return structs.replace(
            night,
            deep=bool(run.lock.gating and run.lock.gating.deep),
            right=tuple(counts.right.tolist()),
            taken=tuple(counts.taken.tolist()),
            output_tokens=run.ledger.totals.output_tokens / rounds or None,
            cost=None if cost is None else (cost - run.ledger.cost_ahead) / rounds,
            marks=marks_of(run),
            signature=run.signature,
        )

    @property
    def counts(self) -> Counts:
        return Counts(np.array(self.right), np.array(self.taken))

    @property
    def uncounted(self) -> "Night":
        return structs.replace(self, right=(), taken=(), pooled=False, signature=None)


class History(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    grader: int = GRADER_VERSION  # that counted its nights, or read again those that it could
    identity: Identity  # with the settings and problems of its reference, at its last address
    last_model: str | None = None  # which differs from the reference's until a night passes
    acceptances: int = 0
    floor: Reference | None = None  # what it was held to before its settings or its name last changed
    signature: Signature = field(default_factory=Signature)  # of its first sound nights, less the last night
    signed: int = 0  # how many those are
    nights: tuple[Night, ...] = ()  # the pooled and the latest, in the order in which they were judged

    @classmethod
    def beginning(cls, identity: Identity, night: Night, acceptances: int = 0) -> "History":
        return cls(identity=identity, acceptances=acceptances, nights=(structs.replace(night, pooled=True),))

    @property
    def pooled(self) -> list[Night]:
        return [night for night in self.nights if night.pooled]

    @property
    def nights_running(self) -> int:
        return self.nights[-1].nights_running if self.nights else 0

    @property
    def wobble(self) -> float | None:
        latest = self.nights[-NIGHTS_SCANNED:]
        return measure_wobble([night.counts for night in latest if night.right and not night.nights_running])

    def drift(self) -> tuple[Night, Gap] | None:
        nights = [night for night in self.nights if night.right]
        regressed = [night.nights_running > 0 for night in nights]
        found = find_drift([n.counts for n in nights], regressed, self.wobble or 0.0) if nights else None
        return (nights[found[0]], found[1]) if found else None

    def is_pooling(self, tonight: Identity) -> bool:
        """Whether it has a reference of its own under tonight's settings."""
        return bool(self.pooled) and tonight.setup == self.identity.setup

    def before(self, run_id: str) -> "History":
        ids = [night.run_id for night in self.nights]
        return structs.replace(self, nights=self.nights[: ids.index(run_id)]) if run_id in ids else self

    # What a night is held to.

    def reference(self, rule: Rule) -> Reference | None:
        """Its pooled nights, or its floor while they are thinner or have sunk below it."""
        own, floor = self._own(), self.floor
        if own and floor:
            gap = _gap(floor.counts, own.counts)
            is_as_deep = gap and gap.new.taken.sum() >= gap.base.taken.sum()
            prefers_own = not gap or _has_risen(gap, rule) or (is_as_deep and not _has_sunk(gap, rule))
            own = _over(own, floor) if prefers_own else _over(floor, own)
        if not (held_to := own or floor):
            return None
        marks = self.nights[-1].marks if self.nights else {}
        return structs.replace(held_to, marks=marks, signature=self._whole_signature, wobble=self.wobble)

    def next_floor(self, rule: Rule, words: str = "") -> Reference | None:
        """The floor to carry over an edit or a new name. It never goes down, or edits would ratchet it."""
        own, floor = self._own(words), self.floor
        if not (own and floor):
            return own or floor
        gap = _gap(floor.counts, own.counts)
        # The highest of many equal levels would be one that luck has raised.
        is_surer = gap and gap.difference >= 0 and gap.new.taken.sum() >= 2 * gap.base.taken.sum()
        return _over(own, floor) if not gap or is_surer or _has_risen(gap, rule) else _over(floor, own)

    def _own(self, more_words: str = "") -> Reference | None:
        if not (nights := self.pooled):
            return None
        words = counted(len(nights), "pooled night") + more_words
        return Reference(
            words, keyed(self.identity.problems, _sum(nights)), by_vote=self.identity.stops_early
        )

    @property
    def _whole_signature(self) -> Signature:
        last = self.nights[-1].signature if self.nights else None
        return self.signature.pooled(last) if last else self.signature

    # How it goes on.

    def lent_to(self, name: tuple[str, str], rule: Rule) -> "History":
        """The history that a new name begins with: no reference of its own, and this one's for a floor."""
        return History(
            identity=structs.replace(self.identity, name=name),
            floor=self.next_floor(rule, " of another label" if name[0] != self.identity.name[0] else ""),
            signature=self._whole_signature,
            nights=tuple(night.uncounted for night in self.nights[-1:]),
        )

    def with_night(self, night: Night, identity: Identity, verdict: GateVerdict, rule: Rule) -> "History":
        """The history with this night, counted once. One that a later night has leant on stays as it was."""
        past = self.before(night.run_id)
        if len(past.nights) < len(self.nights) - 1:
            return self
        is_red = verdict == "regression"
        night = structs.replace(night, nights_running=past.nights_running + 1 if is_red else 0)
        past = past._settled(identity)
        if past.is_pooling(identity):
            pooled = bool(night.right) and past._may_pool(night, verdict, rule)
            is_signed = (pooled or verdict == "pass") and past.signed < POOLED_NIGHTS
            night = structs.replace(night, pooled=pooled, signature=night.signature if is_signed else None)
        elif night.right and (verdict in ("pass", "ungated") or not (past.pooled or past.floor)):
            past, night = past._begun_anew(identity, rule), structs.replace(night, pooled=True)
        else:
            night = night.uncounted
        return structs.replace(past, nights=(*past.nights, night))

    def with_unjudged(self, night: Night, identity: Identity, rule: Rule) -> "History":
        """The history with a night that was not held to it, judged first so that no regression is pooled."""
        reference = self.before(night.run_id).reference(rule)
        gap = reference and night.right and _gap(reference.counts, keyed(identity.problems, night.counts))
        return self.with_night(night, identity, rule.verdict(gap) if gap else "ungated", rule)

    def _settled(self, tonight: Identity) -> "History":
        """The history as a further night finds it, without what only the latest nights need."""
        *earlier, last = self.nights or (None,)
        oldest = len(earlier) + 1 - NIGHTS_SCANNED
        kept = [
            structs.replace(night, marks={}) if night.marks else night
            for place, night in enumerate(earlier)
            if night and (night.pooled or place >= oldest)
        ]
        return structs.replace(
            self,
            identity=self.identity.at_place_of(tonight),
            last_model=tonight.shape.get("model"),
            signature=self._whole_signature,
            signed=self.signed + bool(last and last.signature),
            nights=(*kept, structs.replace(last, signature=None)) if last else (),
        )

    def _may_pool(self, night: Night, verdict: GateVerdict, rule: Rule) -> bool:
        """Whether a night joins the reference.

        Only the first nights do, as a reference that rolled on would follow a slide down. They are counted
        from the last deep one, so that a reference is never frozen while it is thin.
        """
        if verdict == "ungated":  # the reference was too thin to judge it
            return True
        first, *later = pooled = self.pooled
        last_deep = max((place for place, one in enumerate(pooled) if one.deep), default=0)
        if len(pooled) - last_deep >= POOLED_NIGHTS and not night.deep:
            return False
        if verdict == "inconclusive" and Gap(first.counts, night.counts).difference <= -rule.margin:
            return False  # nights that are too small to show a fall would otherwise make it the normal
        return verdict != "regression" and not _has_sunk(Gap(first.counts, _sum([*later, night])), rule)

    def _begun_anew(self, identity: Identity, rule: Rule) -> "History":
        floor = self.next_floor(rule, " before an edit")
        return structs.replace(
            self,
            identity=identity,
            floor=floor if floor and floor.by_vote == identity.stops_early else None,
            signature=Signature(),
            signed=0,
            nights=tuple(night.uncounted for night in self.nights),
        )


def _sum(nights: Sequence[Night]) -> Counts:
    return reduce(add, (night.counts for night in nights))


def _gap(base: Keyed, new: Keyed) -> Gap | None:
    """The gap on the problems that both have. None if there are none."""
    sides: list[Mapping[str, tuple[int, int]]] = [
        {key: side[key] for key in base if key in new} for side in (base, new)
    ]
    return Gap(*map(stored_counts, sides)) if sides[0] else None


def _over(upper: Reference, lower: Reference) -> Reference:
    """`upper`, with `lower`'s counts for the problems that it lacks."""
    counts = list((lower.counts | upper.counts).items())
    return structs.replace(upper, counts=dict(counts[-max(_MOST_IN_FLOOR, len(upper.counts)) :]))


def _has_sunk(gap: Gap, rule: Rule) -> bool:
    return gap.difference < -rule.margin / 2 and gap.drop > _BEYOND_LUCK


def _has_risen(gap: Gap, rule: Rule) -> bool:
    """Whether the old level would be a regression against the new."""
    return rule.verdict(Gap(gap.new, gap.base)) == "regression"

"""Which problem each logged sample belongs to, and its number there."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from runner.core.records import Problem
from runner.datasets.problems import with_content_ids

Logged = tuple[Problem, int]  # a problem as the log gives it, and the sample's own number or 0


class Numbering(Struct, frozen=True):
    problems: list[Problem]
    places: list[tuple[int, int]]  # each sample's row among `problems` and its number, in the log's order
    samples: int


def number_samples(logged: Sequence[Logged]) -> Numbering:
    groups = _split_copies(_grouped(_with_ids_of_problems(logged)))
    samples = max(len(members) for _, members in groups)
    # Where the log's numbers line up across problems, a gap stays a gap.
    labels = sorted({label for _, members in groups for label in members})
    shared = {label: number for number, label in enumerate(labels)} if len(labels) <= samples else {}
    places = [(0, 0)] * len(logged)
    for row, (_, members) in enumerate(groups):
        for number, label in enumerate(sorted(members)):
            places[members[label]] = row, shared.get(label, number)
    return Numbering(_with_distinct_ids([problem for problem, _ in groups]), places, samples)


# Under how often its number came before and that number, each sample's position in the log.
Group = tuple[Problem, dict[tuple[int, int], int]]


def _with_ids_of_problems(logged: Sequence[Logged]) -> Sequence[Logged]:
    """The samples, each under its problem's first id if most ids turn out to name samples."""
    named = dict.fromkeys(problem for problem, _ in logged)
    first = {(problem.text, problem.answers): problem for problem in reversed(named)}
    if 2 * len(first) > len(named):
        return logged
    return [(first[problem.text, problem.answers], number) for problem, number in logged]


def _grouped(logged: Sequence[Logged]) -> list[Group]:
    groups: dict[Problem, dict[tuple[int, int], int]] = defaultdict(dict)
    seen: Counter[Logged] = Counter()
    for position, sample in enumerate(logged):
        groups[sample[0]][seen[sample], sample[1]] = position
        seen[sample] += 1
    return list(groups.items())


def _split_copies(groups: list[Group]) -> list[Group]:
    """The groups, with one for each copy. A problem with no id and twice the usual samples has two."""
    sizes = Counter(len(members) for _, members in groups)
    usual = max(sizes, key=lambda size: (sizes[size], size))
    split: list[Group] = []
    for problem, members in groups:
        repeats = 1 + max(repeat for repeat, _ in members)
        copies, rest = divmod(len(members), usual)
        if problem.id or rest or repeats % copies:
            copies = 1
        parts: list[Group] = [(problem, {}) for _ in range(copies)]
        for (repeat, number), position in members.items():
            parts[repeat % copies][1][repeat // copies, number] = position
        split += parts
    return split


def _with_distinct_ids(problems: list[Problem]) -> list[Problem]:
    """The problems, with new ids where one names several. Ids restart in each task's log."""
    uses = Counter(problem.id for problem in problems)
    return with_content_ids([p if uses[p.id] == 1 else replace(p, id="") for p in problems])

"""Which replies came from another model than the run's, as from a router's fallback."""

from collections import Counter

from runner.core.model_names import ROUTERS, model_family

_CLEAR_MAJORITY = 0.9
_MOST_FAMILIES = 8  # one bit each; any more share the last


class Impostors:
    def __init__(self, model: str, slots: int) -> None:
        self._asked = model_family(model)
        self._seen = bytearray(slots)  # by slot, a bit for each family that answered
        self._bits: dict[str, int] = {}
        self._replies: Counter[str] = Counter()

    def note(self, slot: int, name: str) -> None:
        family = model_family(name)
        self._seen[slot] |= self._bits.setdefault(family, 1 << min(len(self._bits), _MOST_FAMILIES - 1))
        self._replies[family] += 1

    def forget(self, slot: int) -> None:
        self._seen[slot] = 0

    @property
    def is_mixed(self) -> bool:
        return len(self._bits) > 1 and self._asked not in ROUTERS

    @property
    def own(self) -> str | None:
        """The family that is the run's model. None where the names do not show which that is."""
        if self._asked in self._bits:
            return self._asked
        alike = [family for family in self._bits if self._asked in family or family in self._asked]
        if len(alike) == 1:
            return alike[0]
        ((commonest, replies),) = self._replies.most_common(1)
        return commonest if replies >= _CLEAR_MAJORITY * self._replies.total() else None

    def __contains__(self, slot: int) -> bool:
        return self.is_mixed and bool(self._seen[slot] & self._others)

    def slots(self) -> list[int]:
        others = self._others if self.is_mixed else 0
        return [slot for slot, seen in enumerate(self._seen) if seen & others] if others else []

    @property
    def _others(self) -> int:
        return ~self._bits.get(self.own or "", 0)

"""Tells refusals that our load causes from those that a flaky server gives at random."""

from runner.traffic.flight import Flight

_MEMORY = 200  # tries
_FLAKY = 0.05
_SOUND = 0.01
_CLOSE = 20  # an unexpected refusal is believed when it follows another within this many tries
_EXCESS = 8.0  # refusals beyond what chance explains, before they are believed
_HEADROOM = 1.5


class RefusalFilter:
    def __init__(self, floor: float) -> None:
        self._floor = floor
        self._random_refusals = 0.0
        self._flaky = False
        self._tries = 0.0
        self._refusals = 0.0
        self._faults = 0.0
        self._counted_to = 0
        self._excess = 0.0
        self._last_refused = 0

    def believes(self, refused: Flight, *, expected: bool) -> bool:
        """Whether refusals so far exceed what chance explains. `expected`: a limit is known or stated."""
        self._age(refused.number)
        self._refusals += 1
        seen = self._refusals / self._tries if self._random_refusals else 0.0
        chance = max(
            self._floor,
            self._random_refusals,
            min(seen, 2 * self._random_refusals),
            self._faults / self._tries if self._flaky else 0.0,
        )
        between = max(0, abs(refused.number - self._last_refused) - 1)
        first = not self._last_refused
        self._last_refused = refused.number
        if chance < _SOUND:
            return expected or (not first and between < _CLOSE)
        chance = min(chance, 0.4)
        by_chance = between * _HEADROOM * chance / (1 - chance) ** 2
        self._excess = max(0.0, self._excess - by_chance) + 1
        if self._excess < _EXCESS:
            return False
        self._excess = _EXCESS / 2
        return True

    def turns_flaky(self, failed: Flight) -> bool:
        """Count a fault that is no refusal. True when the server first seems to fail at random."""
        self._age(failed.number)
        self._faults += 1
        if self._flaky or self._faults < 1.5 or self._faults < _FLAKY * self._tries:
            return False
        self._flaky = True
        return True

    def found_random(self, share: float) -> None:
        """Put this share of refusals down to chance, since slowing down did not reduce it."""
        self._random_refusals = max(share, self._refusals / self._tries)
        self._excess = 0.0

    def _age(self, number: int) -> None:
        fresh = max(0, number - self._counted_to)
        self._counted_to += fresh
        kept = (1 - 1 / _MEMORY) ** fresh
        self._tries = self._tries * kept + _MEMORY * (1 - kept)
        self._refusals *= kept
        self._faults *= kept
        self._flaky &= self._faults > _SOUND * self._tries
        self._random_refusals = min(self._random_refusals, 2 * self._refusals / self._tries)

"""What the requests to one model at one address know of each other."""

import math

from msgspec import Struct


class Pulse(Struct, gc=False):
    """Times are the event loop's."""

    advanced_at: float = -math.inf  # when any reply last grew
    crowded_at: float = -math.inf  # when the replies last filled a shared context

    @property
    def has_answered(self) -> bool:
        return self.advanced_at > -math.inf

"""What the requests to one model at one address know of each other."""

import math

from msgspec import Struct


class Pulse(Struct, gc=False):
    """When the replies of one server last moved, by the event loop's clock."""

    advanced_at: float = -math.inf  # when any reply last grew
    crowded_at: float = -math.inf  # when the replies last filled a shared context

    @property
    def has_answered(self) -> bool:
        return self.advanced_at > -math.inf

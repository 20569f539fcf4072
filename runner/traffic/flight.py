"""What the adaptive limits know about a try."""

from msgspec import Struct


class Flight(Struct, gc=False):
    """One try, as things stood when it was sent."""

    number: int
    sent_at: float
    level: int  # tries in flight, this one included

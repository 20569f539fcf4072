"""What a setting can be for. Every list of settings is derived from these."""

from enum import Flag, auto

from msgspec import Meta


class Role(Flag):
    NONE = 0
    SAMPLES = auto()  # shapes samples: hashed, and fixed once a run has a reply
    SCORE = auto()  # leaves samples alone, but changes which are needed or what they add up to
    INVOCATION = auto()  # says what to do this time, so no lock keeps it
    SWEEP = auto()  # holds for a sweep as a whole
    INPUT = auto()  # the path of something that is read
    OUTPUT = auto()  # the path of something that is written
    READING = auto()  # how the dataset is read
    PROMPT = auto()  # goes into the prompt's wording
    PROVIDER = auto()  # only a provider can honour it, not the user's own agent
    NO_BATCH = auto()  # needs replies as they come, which a batch API does not give
    OF_MODEL = auto()  # not taken from a lock for another model
    OF_HOST = auto()  # not taken from a lock for another provider, which would get this one's key
    OF_MACHINE = auto()  # never taken from a lock, since it is for this machine's user to say
    COMMAND = auto()  # not for Agent or Harness
    RESCORE = auto()  # a flag of `aimo rescore`
    LIVE = auto()  # a flag of `aimo reproduce --live`


def about(group: str, description: str, role: Role = Role.NONE, value: str = "N") -> Meta:
    """A setting's section of the help, its line there, its roles, and the name shown for its value."""
    return Meta(description=description, extra={"group": group, "role": role, "value": value})

"""What model-written code may use: one piece of it, unless said otherwise."""

MIB = 2**20

CODE_CHARACTERS = 1_000_000
MEMORY_BYTES = 2048 * MIB  # on top of the libraries that are already loaded
PRINTED_BYTES = 8 * MIB
SHOWN_CHARACTERS = 8000
SCRATCH_BYTES = 64 * MIB
SCRATCH_ENTRIES = 1000
WRITTEN_BYTES = 256 * MIB  # catches files that are deleted but kept open, which no listing shows
DESCRIPTORS = 64
THREADS = 128

# All the sessions that are waiting for their next code cell: this much, or this share of a small machine.
SESSIONS_BYTES = 4096 * MIB
SESSIONS_SHARE = 0.25

TOO_LONG = f"The code was not run: it is longer than {CODE_CHARACTERS:,} characters."

"""Servers that a run starts and stops: the user's own command, and the process behind a `local/` model."""

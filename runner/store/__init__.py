"""The run folder: its lock, its journal and what the journal adds up to."""

"""Extraction, rules, votes and statistics. Nothing here does I/O."""

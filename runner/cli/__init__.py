"""Flags in, exit status out."""

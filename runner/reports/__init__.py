"""Stored runs shown to people: terminal, HTML and comparisons."""

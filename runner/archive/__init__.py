"""Stored runs: listing, following, reading and exporting them. Only `pruning` changes a folder."""

"""Turning other tools' logs into finished runs."""

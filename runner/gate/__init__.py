"""The regression gate: histories, verdicts and drift."""

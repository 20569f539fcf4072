"""Retries, rate limits, adaptive concurrency and the cost cap."""

"""Clients for the providers' batch APIs."""

from runner.providers.batch.base import BatchApi, ItemResult

__all__ = ["BatchApi", "ItemResult"]

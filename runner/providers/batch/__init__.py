"""Clients for the providers' batch APIs."""

from collections.abc import Callable, Mapping

import httpx

from runner.core.errors import InputError
from runner.providers.batch.anthropic import AnthropicBatches
from runner.providers.batch.base import BatchApi, BatchFailed, ItemResult
from runner.providers.batch.channel import Channel
from runner.providers.batch.gemini import GeminiBatches, check_cap
from runner.providers.batch.openai import OpenAiBatches
from runner.providers.endpoint import Endpoint

__all__ = ["BatchApi", "BatchFailed", "ItemResult", "batch_api", "check_batch_support"]

_APIS: Mapping[str, Callable[[Channel], BatchApi]] = {
    "openai": OpenAiBatches,
    "anthropic": AnthropicBatches,
    "gemini": GeminiBatches,
}
_AT_ONCE = "a batch asks for every sample at once"
_NOT_IN_A_BATCH = {
    "tools": "each tool turn would need a batch of its own",
    "early_stop": _AT_ONCE,
    "stop_at": _AT_ONCE,
    "time_limit": "the provider decides when a batch runs",
}


def batch_api(endpoint: Endpoint, transport: httpx.AsyncBaseTransport) -> BatchApi:
    check_batch_support(endpoint)
    return _APIS[endpoint.prefix](Channel(endpoint, transport))


def check_batch_support(endpoint: Endpoint) -> None:
    """Raises InputError for a provider with no batch API, or a setting that a batch cannot honour."""
    settings = endpoint.wire.settings
    if endpoint.prefix not in _APIS:
        prefixes = ", ".join(f"{prefix}/" for prefix in _APIS)
        raise InputError(f"batch works only with {prefixes}; run {settings.model} without it")
    for name, reason in _NOT_IN_A_BATCH.items():
        if getattr(settings, name):
            raise InputError(f"batch cannot be combined with {name}: {reason}. Drop one of the two")
    if endpoint.prefix == "gemini":
        check_cap(endpoint)

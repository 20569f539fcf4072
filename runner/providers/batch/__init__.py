"""Clients for the providers' batch APIs."""

from collections.abc import Callable, Mapping

import httpx

from runner.core.errors import InputError
from runner.providers.batch.anthropic import AnthropicBatches
from runner.providers.batch.base import BatchApi
from runner.providers.batch.channel import Channel
from runner.providers.batch.gemini import GeminiBatches, check_cap
from runner.providers.batch.openai import OpenAiBatches
from runner.providers.endpoint import Endpoint

_APIS: Mapping[str, Callable[[Channel], BatchApi]] = {
    "openai": OpenAiBatches,
    "anthropic": AnthropicBatches,
    "gemini": GeminiBatches,
}


def batch_api(endpoint: Endpoint, transport: httpx.AsyncBaseTransport) -> BatchApi:
    """The client for an endpoint that has passed `check_batch_support`."""
    return _APIS[endpoint.prefix](Channel(endpoint, transport))


def check_batch_support(endpoint: Endpoint) -> None:
    """Raises InputError for a provider with no batch API, or a cap that its batches cannot keep."""
    if endpoint.prefix not in _APIS:
        prefixes = ", ".join(f"{prefix}/" for prefix in _APIS)
        raise InputError(f"batch works only with {prefixes}; run {endpoint.wire.settings.model} without it")
    if endpoint.prefix == "gemini":
        check_cap(endpoint)

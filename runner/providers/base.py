"""The seam between the pipeline and anything that answers prompts."""

from typing import Protocol

from runner.records import AnnouncedLimits, Completion, Request


class Provider(Protocol):
    async def complete(self, request: Request) -> tuple[Completion, AnnouncedLimits | None]:
        """Try once, with no retry. Raises ProviderError; cancelling it abandons the request."""

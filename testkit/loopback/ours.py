"""Points the runner's own client at a loopback provider. The server imports nothing from here."""

from contextlib import asynccontextmanager

from runner.config.settings import Settings
from runner.core.records import Request, ToolSpec, UserText
from runner.providers.endpoint import resolve_endpoint
from runner.providers.http import HttpProvider
from runner.providers.transport import open_transport

KEY = "sk-loopback-7f3a9c1e5b2d4086"
MODELS = {
    "chat": "compatible/qwen3",
    "responses": "openai/gpt-5.6-sol",
    "messages": "anthropic/claude-opus-5-6",
    "gemini": "gemini/gemini-3.6-flash",
}
PYTHON = ToolSpec(
    "python",
    "Run code.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)


def question(*later, text="What is 6 × 7?", **fields):
    return Request("p1", 0, (UserText(text), *later), **fields)


def settings_for(server, wire_format, **given):
    model = given.pop("model", MODELS[wire_format])
    base_url = server.base_url(model.partition("/")[0])
    return Settings(model=model, base_url=base_url, api_key_env="LOOPBACK_KEY", **given)


def endpoint_for(settings):
    return resolve_endpoint(settings, {"LOOPBACK_KEY": KEY})


@asynccontextmanager
async def connect(server, wire_format, **given):
    """Yields a function from a request to its completion."""
    settings = settings_for(server, wire_format, **given)
    async with open_transport() as transport:
        provider = HttpProvider(endpoint_for(settings), transport, settings)

        async def complete(request):
            completion, _ = await provider.complete(request)
            return completion

        yield complete


async def ask(server, wire_format, request=None, **given):
    async with connect(server, wire_format, **given) as complete:
        return await complete(request or question())

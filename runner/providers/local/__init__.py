"""`local/` models: found or downloaded, converted if need be, and served on loopback by llama.cpp."""

from runner.providers.local.server import require_local_extra, serve_local

__all__ = ["require_local_extra", "serve_local"]

"""`local/` models: found or downloaded, converted if need be, and served on loopback by llama.cpp."""

from runner.providers.local.server import prepare_local, require_local_extra, serve_local

__all__ = ["prepare_local", "require_local_extra", "serve_local"]

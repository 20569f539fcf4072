"""The speed benchmark: `aimo eval` beside a bare aiohttp loop and two peers, on loopback."""

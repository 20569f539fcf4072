"""A scriptable model provider on 127.0.0.1 that speaks four wire formats.

    with Loopback(lambda call: Fault(429, retry_after=1) if call.number == 0 else r"\\boxed{7}") as server:
        settings = Settings(model="compatible/m", base_url=server.base_url("compatible"))

It shares no code with `runner`, so that a mistake in the client is not repeated here.
"""

from testkit.loopback.batch.desk import Batch, Batching
from testkit.loopback.script import Call, Fault, Reply, default_script
from testkit.loopback.server import Loopback

__all__ = ["Batch", "Batching", "Call", "Fault", "Loopback", "Reply", "default_script"]

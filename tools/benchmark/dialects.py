"""The rows about parsing one long streamed reply in each wire format and dialect."""

import time
from collections.abc import Iterator

from runner.config.settings import Settings
from runner.providers.endpoint import resolve_endpoint
from testkit.long_streams import DIALECTS, long_stream
from tools.benchmark.table import Row, ms, ratio_at_most

_FEW, _MANY = 5000, 50_000
_LINEAR = 1.2 * _MANY / _FEW  # with room for noise
_ROUNDS_PER_REPEAT = 3


def parsing(repeats: int) -> Iterator[Row]:
    """Each figure is the best of its rounds, since they are too short for a median to be steady."""
    rounds = [
        {(name, events): _seconds(name, events) for name in DIALECTS for events in (_FEW, _MANY)}
        for _ in range(_ROUNDS_PER_REPEAT * repeats)
    ]
    best = {key: min(each[key] for each in rounds) for key in rounds[0]}
    chat = best["chat", _MANY]
    yield Row(f"Parsing a reply of {_MANY:,} events: chat", ms(chat))
    for name in [name for name in DIALECTS if name != "chat"]:
        yield ratio_at_most(f"  {name}, over chat", ms(best[name, _MANY]), best[name, _MANY] / chat, 2)
    growth, worst = max((best[name, _MANY] / best[name, _FEW], name) for name in DIALECTS)
    yield ratio_at_most(f"  over {_FEW:,} events, in the worst dialect", worst, growth, _LINEAR)


def _seconds(dialect: str, events: int) -> float:
    prefix, read, ending = long_stream(dialect)
    settings = Settings(model=f"{prefix}/m", base_url="http://127.0.0.1:9")
    parser = resolve_endpoint(settings, {}, need_key=False).wire.stream_parser()
    began = time.process_time()
    for _ in range(events // 100):
        parser.feed(read)
    parser.feed(ending)
    parser.finish()
    return time.process_time() - began

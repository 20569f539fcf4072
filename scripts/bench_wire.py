"""CPU time to parse one long streamed reply in each wire format and dialect: the best of nine."""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from runner.config.settings import Settings
from runner.providers.endpoint import resolve_endpoint
from tests.support.long_streams import DIALECTS, long_stream


def seconds(dialect: str, events: int) -> float:
    prefix, read, ending = long_stream(dialect)
    settings = Settings(model=f"{prefix}/m", base_url="http://127.0.0.1:9")
    parser = resolve_endpoint(settings, {}, need_key=False).wire.stream_parser()
    began = time.process_time()
    for _ in range(events // 100):
        parser.feed(read)
    parser.feed(ending)
    parser.finish()
    return time.process_time() - began


def main() -> None:
    rounds = [{name: (seconds(name, 5000), seconds(name, 50_000)) for name in DIALECTS} for _ in range(9)]
    best = {name: [min(each[name][size] for each in rounds) for size in (0, 1)] for name in DIALECTS}
    print(f"{'':18}{'5,000 events':>14}{'50,000':>10}{'against chat':>14}")
    for name, (short, long) in best.items():
        print(f"{name:18}{short * 1000:11.1f} ms{long * 1000:7.0f} ms{long / best['chat'][1]:14.2f}")


if __name__ == "__main__":
    main()

"""The rows about CPU time and full slots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from tools.benchmark import peers
from tools.benchmark.mock_provider import Stats
from tools.benchmark.process import BenchmarkError, expect, measure
from tools.benchmark.table import Row, Target, mb, ms, ratio_at_least, ratio_at_most, us
from tools.benchmark.trials import AIMO, RAMP_UP_WAVES, Tool, Trial, aimo, baseline, scratch, trial
from tools.benchmark.work import Work

# A report holds every transcript of up to 10,000 samples. A pair on both sides of that would be flattered.
UNSTREAMED = Work(11_000), Work(26_000)
SMALL = Work(1000), Work(6000)
# Without latency the server answers at once, and the requests never pile up.
CROWDED = Work(4096, in_flight=4096, latency=6), Work(2 * 4096, in_flight=4096, latency=6)
# Few enough that the mock keeps its pace, and that the baseline wakes for each event.
STREAMED = Work(64, in_flight=64, stream=True), Work(3 * 64, in_flight=64, stream=True)
LM_EVAL = Work(1), Work(4000)
INSPECT = Work(1), Work(600)
LONG_REPLY = Work(1, in_flight=16, stream=True, reply_bytes=154_000, events=10_000, event_interval=0)
_STEADY_WAVES = 15  # long enough for replies to bunch up
_REACHED = 0.95
_FULL = 0.98


@dataclass(frozen=True)
class Pair:
    small: Trial
    large: Trial

    @property
    def further_cpu(self) -> float:
        """Seconds for each sample that the larger run adds, so that the start cancels out."""
        extra = self.large.cost.cpu - self.small.cost.cpu
        if extra <= 0:
            raise BenchmarkError("The larger run took no more CPU than the smaller. Use a quieter machine.")
        return extra / (self.large.work.requests - self.small.work.requests)


def interleaved(repeats: int, *entries: tuple[Tool, tuple[Work, Work]]) -> list[list[Pair]]:
    """Each entry's pairs. The entries take turns, so that a change of load falls on all of them."""
    pairs: list[list[Pair]] = [[] for _ in entries]
    for _ in range(repeats):
        for own, (tool, (small, large)) in zip(pairs, entries, strict=True):
            own.append(Pair(trial(tool, small), trial(tool, large)))
    return pairs


def further_cpu(pairs: Sequence[Pair]) -> float:
    return median(pair.further_cpu for pair in pairs)


def per_sample(repeats: int, with_peers: bool) -> Iterator[Row]:
    entries = [(aimo, UNSTREAMED), (baseline, UNSTREAMED), (aimo, SMALL)]
    if with_peers:
        entries += [(peers.lm_eval, LM_EVAL), (peers.inspect, INSPECT)]
    own_pairs, bare_pairs, small_pairs, *peer_pairs = interleaved(repeats, *entries)
    ours, bare = further_cpu(own_pairs), further_cpu(bare_pairs)
    yield Row("CPU per further sample, 256 in flight: baseline", ms(bare))
    yield ratio_at_most("  aimo, over the baseline", ms(ours), ours / bare, 1.8)
    small = further_cpu(small_pairs)
    yield Row("  aimo, while the report holds every transcript", ms(small), small / bare)
    if with_peers:
        lm_eval, inspect = map(further_cpu, peer_pairs)
        yield ratio_at_least(f"  lm-eval {peers.LM_EVAL_VERSION}, over aimo", ms(lm_eval), lm_eval / ours, 5)
        yield Row(f"  Inspect {peers.INSPECT_VERSION}, over aimo", ms(inspect), inspect / ours)
        for name, pairs in zip(("lm-eval", "Inspect"), peer_pairs, strict=True):
            yield from _peer_rows(name, pairs)


def _peer_rows(name: str, pairs: Sequence[Pair]) -> Iterator[Row]:
    peak = median(pair.large.cost.peak for pair in pairs)
    yield Row(f"{name}: peak memory at {pairs[0].large.work.requests:,} samples", mb(peak))
    yield Row(f"{name}: a one-sample run", f"{median(pair.small.cost.cpu for pair in pairs):.2f} s of CPU")


def crowded(repeats: int) -> Iterator[Row]:
    usual, crowd = interleaved(repeats, (aimo, SMALL), (aimo, CROWDED))
    few, many = further_cpu(usual), further_cpu(crowd)
    yield Row("CPU per further sample: aimo at 256 in flight", ms(few))
    yield ratio_at_most("  at 4,096 in flight", ms(many), many / few, 2)
    reached = min(pair.large.server.peak_in_flight for pair in crowd)
    share = reached / CROWDED[1].in_flight
    yield ratio_at_least("  in flight really reached, at the server", f"{reached:,}", share, _REACHED)


def per_event(repeats: int) -> Iterator[Row]:
    own_pairs, bare_pairs = interleaved(repeats, (aimo, STREAMED), (baseline, STREAMED))
    events, interval = STREAMED[0].events, STREAMED[0].event_interval
    ours, bare = further_cpu(own_pairs) / events, further_cpu(bare_pairs) / events
    yield Row(f"CPU per paced event, {STREAMED[0].in_flight} in flight: baseline", us(bare))
    yield ratio_at_most("  aimo, over the baseline", us(ours), ours / bare, 0.17)
    servers = [pair.large.server for pair in own_pairs + bare_pairs]
    gap = max(server.slot_seconds / server.completed for server in servers) / (events - 1)
    yield ratio_at_most("  the mock's real gap between events, worst run", ms(gap), gap / interval, 1.2)


def long_replies(repeats: int, with_peers: bool) -> Iterator[Row]:
    def sizes(replies: int, *, stream: bool = True) -> tuple[Work, Work]:
        return replace(LONG_REPLY, stream=stream), replace(LONG_REPLY, stream=stream, problems=replies)

    entries = {"baseline": (baseline, sizes(64)), "aimo": (aimo, sizes(128))}
    if with_peers:
        entries["Inspect"] = peers.inspect, sizes(8)
        entries["aimo, unstreamed"] = aimo, sizes(1000, stream=False)
        # So many, or the noise in its long start would swamp them.
        entries["lm-eval, which cannot stream"] = peers.lm_eval, sizes(4000, stream=False)
    yield Row(
        f"CPU per further reply of {LONG_REPLY.reply_bytes // 1000} KB", f"{LONG_REPLY.events:,} events"
    )
    for name, pairs in zip(entries, interleaved(repeats, *entries.values()), strict=True):
        yield Row(f"  {name}", ms(further_cpu(pairs)))


def full_slots(repeats: int) -> Iterator[Row]:
    for slots in (256, 1024):
        work = Work(slots * (RAMP_UP_WAVES + _STEADY_WAVES), in_flight=slots, latency=1)
        turns = [[trial(tool, work).server for tool in (aimo, baseline)] for _ in range(repeats)]
        ours, bare = (median(map(Stats.steady_in_flight, own)) / slots for own in zip(*turns, strict=True))
        # The baseline shows what the machine allows.
        yield Row(f"Slots kept full at 1 s latency, {slots:,} in flight: baseline", f"{bare:.1%}")
        yield Row("  aimo", f"{ours:.1%}", target=Target(f">= {_FULL:.0%}", ours >= _FULL))


def start_up(repeats: int) -> Iterator[Row]:
    wall = median(_help_seconds() for _ in range(repeats))
    yield Row("aimo --help", f"{wall:.2f} s", target=Target("<= 0.3 s", wall <= 0.3))
    cpu = median(trial(aimo, Work(1)).cost.cpu for _ in range(repeats))
    yield Row("aimo: a one-sample run", f"{cpu:.2f} s of CPU", target=Target("<= 1 s", cpu <= 1))


def _help_seconds() -> float:
    with scratch() as folder:
        cost = measure([AIMO, "--help"], folder)
        expect("Whether the help names rescore", "rescore" in (folder / "output.txt").read_text(), True)
    return cost.wall

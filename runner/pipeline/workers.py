"""A bound on the attempts under way, divided evenly among the runs that have samples to take."""

import anyio

# Workers that start together get their replies together, and then each waits while all are read.
# Starting them about half as fast as replies can be read keeps them out of step, with time to catch up.
STARTS_AT_ONCE = 4
START_GAP_SECONDS = 0.004


class Workers:
    """A pool. A free worker goes to the waiting run that has fewest, or of those to the first that asked."""

    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._waiting: dict[int, dict[WorkerShare, anyio.Event]] = {}  # by how many workers each run has
        self._most_busy = 0
        self._next_start = 0.0

    def fewest_held(self) -> int:
        """The fewest workers that any waiting run has."""
        return min(self._waiting, default=self._size)

    def ask(self, share: "WorkerShare", granted: anyio.Event) -> None:
        if share.held < share.most:
            self._waiting.setdefault(share.held, {})[share] = granted
        self._serve()

    def withdraw(self, share: "WorkerShare") -> None:
        if (peers := self._waiting.get(share.held)) and peers.pop(share, None) and not peers:
            del self._waiting[share.held]

    def give_back(self, share: "WorkerShare", asking: anyio.Event | None) -> None:
        self.withdraw(share)
        share.held, self._free = share.held - 1, self._free + 1
        if asking and not asking.is_set():
            self.ask(share, asking)
        self._serve()

    def start_delay(self) -> float:
        """Seconds before a hired worker may start. Only one that has never run before waits."""
        if self._size - self._free <= self._most_busy:
            return 0.0
        self._most_busy += 1
        now = anyio.current_time()
        if self._most_busy % STARTS_AT_ONCE == 0:
            self._next_start = max(now, self._next_start) + START_GAP_SECONDS
        return max(0.0, self._next_start - now)

    def _serve(self) -> None:
        while self._free and self._waiting:
            share, granted = next(iter(self._waiting[self.fewest_held()].items()))
            self.withdraw(share)
            share.held, self._free = share.held + 1, self._free - 1
            granted.set()


class WorkerShare:
    """One run's part of the workers, never more than `most`. One task at a time may wait in `hire`."""

    def __init__(self, workers: Workers, most: int) -> None:
        self._workers, self.most, self.held = workers, most, 0
        self._asking: anyio.Event | None = None

    async def hire(self) -> None:
        """Wait for one more worker, which must be released."""
        granted = self._asking = anyio.Event()
        self._workers.ask(self, granted)
        try:
            await granted.wait()
            await anyio.sleep(self._workers.start_delay())
        except BaseException:
            self._asking = None
            self._workers.withdraw(self)
            if granted.is_set():
                self.release()
            raise

    def release(self) -> None:
        self._workers.give_back(self, self._asking)

    @property
    def is_excessive(self) -> bool:
        """Whether a run that has fewer workers waits for one."""
        return self._workers.fewest_held() < self.held

"""`verify_answer`: our check, in our sandbox, for a user's own agent."""

import atexit
import os
import threading
from concurrent.futures import Future
from numbers import Integral, Real

import anyio
from anyio.from_thread import BlockingPortal

from runner.config.settings import Settings
from runner.config.validate import checked_values
from runner.core.errors import InputError
from runner.core.records import MAX_ANSWER_DIGITS, Answer, CheckResult
from runner.sandbox.base import Sandbox
from runner.sandbox.pool import open_sandbox
from runner.scoring.values import read_value


class _Keeper(threading.Thread):
    """Holds a sandbox open until the process ends, since starting one takes as long as dozens of checks."""

    def __init__(self, *, unconfined: bool) -> None:
        super().__init__(name="aimo-checks", daemon=True)
        self._unconfined, self._pid = unconfined, os.getpid()
        self.opened: Future[tuple[BlockingPortal, Sandbox]] = Future()

    def run(self) -> None:
        try:
            anyio.run(self._hold)
        except Exception as error:
            self.opened.set_exception(error)

    async def _hold(self) -> None:
        async with open_sandbox(unconfined=self._unconfined) as sandbox, BlockingPortal() as portal:
            atexit.register(self._close, portal)
            self.opened.set_result((portal, sandbox))
            await portal.sleep_until_stopped()

    def _close(self, portal: BlockingPortal) -> None:
        if os.getpid() == self._pid:  # and not in a forked child
            portal.call(portal.stop, True)
            self.join()


_keepers: dict[bool, _Keeper] = {}
_lock = threading.Lock()


def _sandbox(*, unconfined: bool) -> tuple[BlockingPortal, Sandbox]:
    with _lock:
        # One that could not start is tried again, and a forked child has none of its parent's threads.
        if not ((keeper := _keepers.get(unconfined)) and keeper.is_alive()):
            keeper = _keepers[unconfined] = _Keeper(unconfined=unconfined)
            keeper.start()
    return keeper.opened.result()


def verify_answer(
    code: str, answer: Answer, *, check_timeout: float | None = None, unconfined: bool = False
) -> CheckResult:
    """The `status` and `output` of a check, run with `answer` bound. Any thread may call it."""
    if not isinstance(code, str):
        raise InputError(f"verify_answer: code must be text, not {type(code).__name__}")
    given = {"check_timeout": check_timeout, "unconfined": unconfined}
    settings, claimed = Settings(**checked_values(given, "verify_answer")), _claimed(answer)
    portal, sandbox = _sandbox(unconfined=settings.unconfined)
    check = portal.start_task_soon(sandbox.check, code, claimed, settings.check_timeout)
    try:
        return check.result()
    finally:
        check.cancel()  # after Ctrl-C


def _claimed(answer: object) -> Answer:
    value: Answer | None = None
    if isinstance(answer, Integral):
        value = None if isinstance(answer, bool) else int(answer)
    # As LaTeX, these would be products of three letters.
    elif isinstance(answer, str | Real) and str(answer) not in ("nan", "inf", "-inf"):
        value = read_value(str(answer))
    if isinstance(value, int) and abs(value) >= 10**MAX_ANSWER_DIGITS:
        raise InputError(f"verify_answer: the answer has more than {MAX_ANSWER_DIGITS:,} digits")
    if value is None:
        raise InputError(
            f"verify_answer: the answer must be an integer or one exact value in LaTeX, not {answer!r:.60}"
        )
    return value

"""Calls that nobody has waited for. As an executor's do, they run to their end."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Collection

from .. import _core
from .._asyncio.unsent import Unsent, UnsentCalls
from .._base.errors import Error

_PAUSE, _USUAL_PATIENCE, _LONGEST_PATIENCE = 0.001, 10.0, 3600.0


class Unattended:
    """Those of one client. A call is kept while its future lives, and a stray after that."""

    def __init__(self, pool: _core.Pool, unsent_calls: UnsentCalls) -> None:
        self.label = unsent_calls.label
        timeout = _core.allocate_timeout(pool)
        self.patience = timeout if 0 < timeout <= _LONGEST_PATIENCE else _USUAL_PATIENCE
        self.kept: set[_core.Future | Unsent] = set()
        self.stuck_at = 0  # how many were running when a wait last gave up
        self._unsent_calls = unsent_calls
        self._strays = _core.Strays()
        self._pid = os.getpid()
        _all.add(self)

    def let_run(self, call: _core.Future | Unsent) -> None:
        """For a future that is dropped, unless it was waited for or cancelled."""
        if call not in self.kept:
            return
        self.kept.discard(call)
        self.stuck_at = 0
        with contextlib.suppress(Error):  # In a forked child, the call is the parent's.
            call.let_run(self._strays)
        if self not in _with_strays:
            _with_strays.difference_update([each for each in _with_strays.copy() if each.is_idle()])
            _with_strays.add(self)

    def is_idle(self) -> bool:
        return not self._unsent_calls.strays and not self._strays.left

    def running(self, kept_too: bool) -> int:
        """How many strays have not ended, and perhaps kept calls."""
        if self._pid != os.getpid():
            return 0
        if kept_too:
            self.kept.difference_update([call for call in self.kept.copy() if call.wait(0.0)])
        return (
            len(self._unsent_calls.strays) + self._strays.left + (len(self.kept) if kept_too else 0)
        )

    def report(self, fate: str, count: int) -> None:
        print(
            f"tensorhop: {self.label}: calls that nobody waited for {fate}: {count}. "
            "Wait for their futures, or cancel() them.",
            file=sys.stderr,
        )


_all: weakref.WeakSet[Unattended] = weakref.WeakSet()
_with_strays: set[Unattended] = set()  # These outlive their clients.


def finish(clients: Collection[Unattended], kept_too: bool) -> list[Unattended]:
    """Waits while calls keep ending, and returns the clients that it then gives up on."""
    waited_for = [each for each in clients if each.running(kept_too) not in (0, each.stuck_at)]
    fewest, end = sys.maxsize, 0.0
    while left := sum(each.running(kept_too) for each in waited_for):
        if left < fewest:
            fewest, end = left, time.monotonic() + max(each.patience for each in waited_for)
        if time.monotonic() >= end:
            break
        time.sleep(_PAUSE)
    for each in waited_for:
        each.stuck_at = each.running(kept_too)
    return [each for each in waited_for if each.stuck_at]


def finish_before_a_stop() -> None:
    """For whoever is about to stop servers that the calls may need."""
    for each in finish(list(_all), True):
        each.report("have not ended, and servers are being stopped", each.stuck_at)


def finish_at_exit() -> None:
    try:
        finish(list(_all), True)
    finally:
        for each in list(_all):
            if left := each.running(True):
                _all.discard(each)
                each.report("are cancelled at exit", left)


# The first also runs in the children of `multiprocessing`, and before `Workers` are stopped. The
# second sees the calls that other threads have made since.
with contextlib.suppress(RuntimeError):  # The interpreter is exiting already.
    threading._register_atexit(finish_at_exit)  # type: ignore[attr-defined]
atexit.register(finish_at_exit)

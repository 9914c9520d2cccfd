"""Requests that an event loop submitted while the pool was full.

Waiting for room would stop the loop, whose own tasks may be the ones that free it. So such a
request is copied into a private pool, and the loop sends it, in its turn, once there is room.
"""

from __future__ import annotations

import collections
import contextlib
import math
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base.errors import CancelledError, Error, OutOfMemoryError, TimeoutError
from . import event_loop
from .awaiter import LONGEST_PAUSE, SHORTEST_PAUSE, end_of

if TYPE_CHECKING:
    import asyncio

_SPARE = {"capacity": 0, "allocate_timeout": 0.0, "mode": 0o600}


def _left_until(end: float) -> float | None:
    return None if end == math.inf else max(0.0, end - time.monotonic())


class UnsentCalls:
    """The unsent requests of one client, oldest first. Threads may share it."""

    def __init__(self, pool: _core.Pool, service: str) -> None:
        self.label = f'service "{service}"'
        self.lock = threading.RLock()
        self.strays: dict[Unsent, _core.Strays] = {}  # Their futures are gone, and they still go.
        self._allocate_timeout = _core.allocate_timeout(pool)
        self._line: collections.deque[weakref.ref[Unsent]] = collections.deque()
        self._spare: _core.Pool | None = None
        self._stuck_since = 0.0
        self._drivers: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()

    def submit(
        self, client: _core.Client, request: object, timeout: float | None, terms: _core.CallTerms
    ) -> _core.Future | Unsent:
        """For the thread of a running loop."""
        end = end_of(timeout)
        if not self._line and (call := client._try_submit(request, timeout, terms)):
            return call
        with self.lock:
            spare = self._spare or _core.create_pool(None, False, _SPARE)
            unsent = Unsent(self, client, client._set_aside(request, spare), end, terms)
            if not self._line:
                self._spare, self._stuck_since = spare, time.monotonic()
            self._line.append(weakref.ref(unsent))
        self.drive()
        return unsent

    def drive(self) -> None:
        """Has the running loop look for room until all is sent."""
        loop = event_loop.running()
        with self.lock:
            if loop is not None and loop not in self._drivers:
                self._drivers.add(loop)
                loop.call_soon(self._look, loop, SHORTEST_PAUSE)

    def _look(self, loop: asyncio.AbstractEventLoop, pause: float) -> None:
        with self.lock:
            pause = SHORTEST_PAUSE if self.advance() else min(2 * pause, LONGEST_PAUSE)
            if self._line:
                loop.call_later(pause, self._look, loop, pause)
            else:
                self._drivers.remove(loop)

    def advance(self) -> bool:
        """Sends what fits now, for a short while, and returns whether the line has moved."""
        started, moved = time.monotonic(), False
        with self.lock:
            while self._line and time.monotonic() < started + LONGEST_PAUSE:
                first = self._line[0]()
                if first is not None and not first.attempt():
                    if time.monotonic() - self._stuck_since < self._allocate_timeout:
                        break
                    first.fail(
                        OutOfMemoryError(
                            f"{self.label}: no room in the pool after {self._allocate_timeout} s. "
                            "Release tensors sooner, or raise the pool's capacity."
                        )
                    )
                self._line.popleft()
                self._stuck_since, moved = time.monotonic(), True
            if not self._line:
                self._spare = None
        return moved


class Unsent:
    """Stands in for the extension's Future, and passes everything on to that once it exists."""

    def __init__(
        self,
        unsent_calls: UnsentCalls,
        client: _core.Client,
        request: object,
        end: float,
        terms: _core.CallTerms,
    ) -> None:
        self._unsent_calls = unsent_calls
        # A handle of its own lets the call go on after Client.close().
        self._pending: tuple[_core.Client, object] | None = (_core.Client(client), request)
        self._end = end
        self._terms = terms
        self._call: _core.Future | None = None
        self._error: Error | None = None
        self._has_given_error = False
        self._waiters: set[asyncio.Future[None]] = set()

    @property
    def is_sent(self) -> bool:
        return self._call is not None

    def attempt(self) -> bool:
        """Returns whether it has left the line. It needs the lock of its UnsentCalls."""
        if self._is_pending() and self._pending is not None:
            client, request = self._pending
            try:
                self._call = client._try_submit(request, _left_until(self._end), self._terms)
            except Error as error:
                self.fail(error.with_traceback(None))
            if self._call is not None:
                self._leave_line()
        return self._pending is None

    def fail(self, error: Error) -> None:
        with self._unsent_calls.lock:
            if self._pending is not None:
                self._error = error
                self._leave_line()

    def let_run(self, strays: _core.Strays) -> None:
        with self._unsent_calls.lock:
            if self._pending is not None:
                self._unsent_calls.strays[self] = strays
            elif self._call is not None:
                self._call.let_run(strays)

    def _leave_line(self) -> None:
        self._pending = None
        if self in self._unsent_calls.strays:
            self.let_run(self._unsent_calls.strays[self])
            del self._unsent_calls.strays[self]
        for waiter in list(self._waiters):
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                waiter.get_loop().call_soon_threadsafe(event_loop.resolve, waiter)

    def _is_pending(self) -> bool:
        if self._pending is not None and time.monotonic() >= self._end:
            self.fail(
                TimeoutError(
                    f"{self._unsent_calls.label}: the pool had no room for the request within its "
                    "timeout. Release tensors sooner, or raise the timeout."
                )
            )
        return self._pending is not None

    async def until_sent(self, timeout: float | None) -> float | None:
        """Returns what is left of the timeout. It also returns if the call has failed."""
        import asyncio

        end = end_of(timeout)
        while self._is_pending() and time.monotonic() < end:
            self._unsent_calls.drive()
            waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiters.add(waiter)
            try:
                if self._pending is not None:
                    await event_loop.until(waiter, min(end, self._end) - time.monotonic())
            finally:
                self._waiters.remove(waiter)
        return _left_until(end)

    def _block_until_sent(self, timeout: float | None) -> float | None:
        """The same on a thread, which does the sending itself since the loop may have stopped."""
        end = end_of(timeout)
        while self._is_pending():
            moved = self._unsent_calls.advance()
            if time.monotonic() >= end:
                break
            if not moved:
                time.sleep(SHORTEST_PAUSE)
        return _left_until(end)

    def _copy_of_error(self) -> Error:
        """A raised error refers to this object by its traceback, so the original stays here."""
        if self._error is not None:
            return type(self._error)(*self._error.args)
        return TimeoutError(
            f"{self._unsent_calls.label}: the request is still waiting for room in the pool. "
            "The call goes on: wait again, or cancel() it."
        )

    def wait(self, timeout: float | None) -> bool:
        timeout = self._block_until_sent(timeout)
        return self._error is not None if self._call is None else self._call.wait(timeout)

    def get(self, timeout: float | None) -> Any:
        timeout = self._block_until_sent(timeout)
        if self._call is None:
            raise self._copy_of_error()
        return self._call.get(timeout)

    def next(self, timeout: float | None) -> Any:
        timeout = self._block_until_sent(timeout)
        if self._call is not None:
            return self._call.next(timeout)
        if self._error is None or self._has_given_error:
            return None
        self._has_given_error = True
        raise self._copy_of_error()

    def has_ended(self) -> bool:
        return self._has_given_error if self._call is None else self._call.has_ended()

    def cancel(self) -> None:
        self.fail(CancelledError(f"{self._unsent_calls.label}: the call was cancelled."))
        if self._call is not None:
            self._call.cancel()

    def _source(self) -> _core.Source:
        """A wait set needs a call that has been made, so this waits for room."""
        self._block_until_sent(None)
        if self._call is None:
            raise self._copy_of_error()
        return self._call._source()

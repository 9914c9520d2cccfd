"""Requests that an event loop submitted while the pool was full.

Waiting for room would stop the loop, whose own tasks may be the ones that free it. So such a
request is copied into a private pool, and a thread submits it as any caller that may wait does.
"""

from __future__ import annotations

import collections
import contextlib
import math
import os
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base.errors import CancelledError, Error, ForkedError, TimeoutError
from . import event_loop
from .awaiter import end_of

if TYPE_CHECKING:
    import asyncio

_SPARE = {"capacity": 0, "allocate_timeout": 0.0, "mode": 0o600}


def _left_until(end: float) -> float | None:
    return None if end == math.inf else max(0.0, end - time.monotonic())


class UnsentCalls:
    """The unsent requests of one client, oldest first. It has a thread while there are any."""

    def __init__(self, service: str) -> None:
        self.label = f'service "{service}"'
        self.lock = threading.RLock()
        self.strays: dict[Unsent, _core.Strays] = {}  # Their futures are gone, and they still go.
        self._line: collections.deque[weakref.ref[Unsent]] = collections.deque()
        self._spare: _core.Pool | None = None

    def submit(
        self, client: _core.Client, request: object, timeout: float | None, terms: _core.CallTerms
    ) -> _core.Future | Unsent:
        """It waits for room only where no event loop is running."""
        if event_loop.running() is None:
            return client._submit(request, timeout, terms)
        end = end_of(timeout)
        if not self._line:
            with contextlib.suppress(TimeoutError):
                return client._submit_at_once(request, timeout, terms)
        if not isinstance(request, _core.Draft):
            request = self._set_aside(client, request, False)
        unsent = Unsent(self, client, request, end, terms)
        with self.lock:
            if not self._line:
                threading.Thread(target=self._send_all, name="tensorhop", daemon=True).start()
            self._line.append(weakref.ref(unsent))
        return unsent

    def submit_to_all(
        self, client: _core.Client, request: object, timeout: float | None, terms: _core.CallTerms
    ) -> list[_core.Future | Unsent]:
        end, may_wait = end_of(timeout), event_loop.running() is None
        try:
            draft = client._set_aside(request, None, True, timeout if may_wait else 0.0)
        except TimeoutError:
            if may_wait:
                raise
            draft = self._set_aside(client, request, True)
        each_terms = client._terms_for_each(terms)
        return [self.submit(client, draft, _left_until(end), each) for each in each_terms]

    def _set_aside(self, client: _core.Client, request: object, for_many: bool) -> _core.Draft:
        spare = self._spare or _core.create_pool(None, False, _SPARE)
        draft = client._set_aside(request, spare, for_many, 0.0)
        with self.lock:
            self._spare = spare if self._line else None
        return draft

    def _send_all(self) -> None:
        while True:
            with self.lock:
                first = self._line[0]
            Unsent.send(first)
            with self.lock:
                self._line.popleft()
                if not self._line:
                    self._spare = None
                    return


class Unsent:
    """Stands in for the extension's Future, and passes everything on to that once it exists."""

    def __init__(
        self,
        unsent_calls: UnsentCalls,
        client: _core.Client,
        request: _core.Draft,
        end: float,
        terms: _core.CallTerms,
    ) -> None:
        self._unsent_calls = unsent_calls
        self._stop = _core.StopSource()
        self._process = os.getpid()
        # A handle of its own lets the call go on after Client.close().
        self._pending: tuple[_core.Client, _core.Draft] | None = (_core.Client(client), request)
        self._left_line = threading.Event()
        self._end = end
        self._terms = terms
        self._call: _core.Future | None = None
        self._error: Error | None = None
        self._has_given_error = False
        self._waiters: set[asyncio.Future[None]] = set()

    def __del__(self) -> None:
        if self._pending is not None and self._process == os.getpid():
            self._stop.request_stop()

    @property
    def is_sent(self) -> bool:
        return self._call is not None

    @staticmethod
    def send(reference: weakref.ref[Unsent]) -> None:
        """Waits for room. It does not keep the object meanwhile, so dropping that cancels."""
        self = reference()
        if self is None or not self._is_pending() or (pending := self._pending) is None:
            return
        arguments = (pending[1], _left_until(self._end), self._terms, self._stop)
        del self
        outcome: _core.Future | Error
        try:
            outcome = pending[0]._submit_unless(*arguments)
        except Error as error:
            outcome = error.with_traceback(None)
        del pending, arguments
        if (self := reference()) is not None:
            self._leave_line(outcome)

    def let_run(self, strays: _core.Strays) -> None:
        with self._unsent_calls.lock:
            if self._pending is not None:
                self._unsent_calls.strays[self] = strays
            elif self._call is not None:
                self._call.let_run(strays)

    def _leave_line(self, outcome: _core.Future | Error) -> None:
        with self._unsent_calls.lock:
            if self._pending is None:
                return
            if isinstance(outcome, Error):
                self._error = outcome
                self._stop.request_stop()
            else:
                self._call = outcome
            self._pending = None
            if self in self._unsent_calls.strays:
                self.let_run(self._unsent_calls.strays[self])
                del self._unsent_calls.strays[self]
        self._left_line.set()
        for waiter in list(self._waiters):
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                waiter.get_loop().call_soon_threadsafe(event_loop.resolve, waiter)

    def _is_pending(self) -> bool:
        label = self._unsent_calls.label
        if self._process != os.getpid():
            raise ForkedError(f"{label}: this call is the parent process's. Make another here.")
        if self._pending is not None and time.monotonic() >= self._end:
            self._leave_line(
                TimeoutError(
                    f"{label}: the pool had no room for the request within its timeout. "
                    "Release tensors sooner, or raise the timeout."
                )
            )
        return self._pending is not None

    async def until_sent(self, timeout: float | None) -> float | None:
        """Returns what is left of the timeout. It also returns if the call has failed."""
        import asyncio

        end = end_of(timeout)
        while self._is_pending() and time.monotonic() < end:
            waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiters.add(waiter)
            try:
                if self._pending is not None:
                    await event_loop.until(waiter, min(end, self._end) - time.monotonic())
            finally:
                self._waiters.remove(waiter)
        return _left_until(end)

    def _block_until_sent(self, timeout: float | None) -> float | None:
        end = end_of(timeout)
        while self._is_pending() and time.monotonic() < end:
            self._left_line.wait(_left_until(min(end, self._end)))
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
        if self._is_pending():
            self._leave_line(CancelledError(f"{self._unsent_calls.label}: the call was cancelled."))
        if self._call is not None:
            self._call.cancel()

    def _source(self) -> _core.Source:
        """A wait set needs a call that has been made, so this waits for room."""
        self._block_until_sent(None)
        if self._call is None:
            raise self._copy_of_error()
        return self._call._source()

"""Replies to come."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .. import _core
from .._asyncio import event_loop
from .._asyncio.unsent import Unsent
from .._base.errors import CancelledError, Error, TimeoutError
from .unattended import Unattended

if TYPE_CHECKING:
    import asyncio

_Reply = TypeVar("_Reply")


class Future(Generic[_Reply]):
    """The reply to come, which `await` gives too.

    Dropping it cancels the call, if it has been waited for. Otherwise the call runs to its end.
    It has those methods of asyncio's futures that `asyncio.wait` and its callers use.
    """

    __slots__ = ("_call", "_decode", "_service", "_unattended", "_watchers")

    def __init__(
        self,
        call: _core.Future | Unsent,
        service: str,
        decode: Callable[[Any], _Reply],
        unattended: Unattended,
    ) -> None:
        self._call = call
        self._unattended = unattended
        unattended.kept.add(call)
        self._watchers: list[tuple[object, asyncio.Task[None]]] = []
        self._service = service
        self._decode = decode

    def __del__(self) -> None:
        self._unattended.let_run(self._call)

    def _attended(self) -> _core.Future | Unsent:
        self._unattended.kept.discard(self._call)
        return self._call

    def get(self, timeout: float | None = None) -> _Reply:
        """Waits for the reply, or raises the call's error. This timeout leaves the call running."""
        return self._decode(self._attended().get(timeout))

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until get() would not, and returns whether that is so."""
        return self._attended().wait(timeout)

    def done(self) -> bool:
        """Whether get() would not wait."""
        return self._call.wait(0.0)

    def cancel(self) -> None:
        """Cancels the call. It never waits, and an answer that has already come stands."""
        self._attended().cancel()

    result = get
    """It is get(), under asyncio's name."""

    def exception(self, timeout: float | None = None) -> Error | None:
        """Waits like get(), and returns the call's error if it has one."""
        if not self.wait(timeout):
            raise TimeoutError(f'service "{self._service}": no reply within {timeout} s.')
        try:
            self._call.get(0.0)
        except Error as error:
            return error.with_traceback(None)
        return None

    def cancelled(self) -> bool:
        """Whether the call has ended because this side cancelled it."""
        error = self.exception() if self.done() else None
        return isinstance(error, CancelledError) and not error.is_remote

    def add_done_callback(self, callback: Callable[[Future[_Reply]], object]) -> None:
        """The running event loop calls it once done(), and keeps the future until then."""
        import asyncio

        loop = asyncio.get_running_loop()

        async def watch() -> None:
            await self._until_done()
            loop.call_soon(callback, self)
            self._watchers.remove(watcher)

        watcher = (callback, loop.create_task(watch()))
        self._watchers.append(watcher)

    def remove_done_callback(self, callback: Callable[[Future[_Reply]], object]) -> int:
        """Takes that callback off, and returns how often it had been added."""
        self._attended()  # This is how `asyncio.wait` stops waiting.
        removed = [watcher for watcher in self._watchers if watcher[0] == callback]
        for watcher in removed:
            self._watchers.remove(watcher)
            watcher[1].cancel()
        return len(removed)

    async def _until_done(self) -> None:
        if isinstance(self._call, Unsent):
            await self._call.until_sent(None)
        while not self.done():
            await event_loop.ready([self._call])

    def _source(self) -> _core.Source:
        return self._attended()._source()

    def __await__(self) -> Generator[Any, None, _Reply]:
        self._attended()
        try:
            yield from self._until_done().__await__()
        except GeneratorExit:
            raise  # dropping the future does the rest, and is safe in a forked child too
        except BaseException:
            self.cancel()
            raise
        return self.get()

    def __repr__(self) -> str:
        return f"<tensorhop.Future of {self._service!r}, {'done' if self.done() else 'pending'}>"

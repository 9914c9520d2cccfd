"""Replies to come."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _loop

if TYPE_CHECKING:
    from collections.abc import Callable, Generator

    from . import _core

_Reply = TypeVar("_Reply")


class Future(Generic[_Reply]):
    """The reply to come, which `await` gives too. Dropping it cancels the call."""

    __slots__ = ("_call", "_decode", "_service")

    def __init__(self, call: _core.Future, service: str, decode: Callable[[Any], _Reply]) -> None:
        self._call = call
        self._service = service
        self._decode = decode

    def get(self, timeout: float | None = None) -> _Reply:
        """Waits for the reply, or raises the call's error. This timeout leaves the call running."""
        return self._decode(self._call.get(timeout))

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until get() would not, and returns whether that is so."""
        return self._call.wait(timeout)

    def done(self) -> bool:
        return self._call.wait(0.0)

    def cancel(self) -> None:
        """Never waits. An answer that has already come stands."""
        self._call.cancel()

    def _source(self) -> _core.Source:
        return self._call._source()

    def __await__(self) -> Generator[Any, None, _Reply]:
        try:
            while not self.done():
                yield from _loop.ready(self).__await__()
        except GeneratorExit:
            raise  # dropping the future does the rest, and is safe in a forked child too
        except BaseException:
            self.cancel()
            raise
        return self.get()

    def __repr__(self) -> str:
        return f"<tensorhop.Future of {self._service!r}, {'done' if self.done() else 'pending'}>"

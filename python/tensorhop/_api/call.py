"""A server's side of one call."""

from __future__ import annotations

import contextvars
import os
import time
import traceback
from typing import Any, Generic, TypeVar, overload

from .. import _core
from .._asyncio.awaiter import Awaiter
from .._asyncio.event_loop import Condition
from .._base.errors import Errc, Error, NotFoundError
from .messages import Conversion
from .service import PRIORITIES, Priority

_Request = TypeVar("_Request")


def describe(error: BaseException) -> str:
    """The error on the first line, and then where it came from."""
    summary = "".join(traceback.format_exception_only(error)).strip()
    if type(error) is ValueError and "read-only" in summary:  # NumPy's words name no way out.
        summary += (
            ". An array that was shared, or may be retried, is read-only. Call make_writable() on "
            "its Tensor, or have its sender use tensorhop.move() or share_writable()."
        )
    return f"{summary}\n\nIn process {os.getpid()}:\n{''.join(traceback.format_exception(error))}"


def fail_with(call: _core.Call, error: BaseException) -> None:
    code = error.code if isinstance(error, Error) else Errc.remote
    call.fail(code, describe(error).rstrip().encode(errors="backslashreplace").decode())


class CallContext:
    """What a handler can learn of its call. current_call() gives one."""

    __slots__ = ("_call",)

    def __init__(self, call: _core.Call) -> None:
        self._call = call

    @property
    def parameters(self) -> dict[str, Any]:
        """The caller's settings for the handler. It is empty if the caller gave none."""
        return self._call.parameters()

    @property
    def trace(self) -> str:
        """The caller's id for the request. It is empty if the caller gave none."""
        return self._call.trace()

    def options(self) -> dict[str, Any]:
        """Keywords for a call that the handler makes: its time left, cancel, priority and trace."""
        deadline = self.deadline
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        stop = self._call.stop_token()
        return {"timeout": left, "stop": stop, "priority": self.priority, "trace": self.trace}

    @property
    def streaming(self) -> bool:
        """Whether the caller used stream(), and so takes any number of replies."""
        return self._call.streaming()

    @property
    def priority(self) -> Priority:
        """The level that the caller gave the call."""
        return PRIORITIES[self._call.level()]

    @property
    def affinity(self) -> int | None:
        """The caller's key. A str or bytes arrives as its 64-bit hash."""
        return self._call.affinity()

    @property
    def deadline(self) -> float | None:
        """When the caller gives up, by time.monotonic(). It is None if there is no limit."""
        return self._call.deadline()

    def cancelled(self) -> bool:
        """Whether the caller has cancelled, run out of time or died."""
        return self._call.cancelled()

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Waits until cancelled(), or another thread has answered. Returns cancelled()."""
        return self._call.wait_cancelled(timeout)


current: contextvars.ContextVar[_core.Call | CallContext] = contextvars.ContextVar("call")


def current_call() -> CallContext:
    """The call whose handler is running. A batch counts as one call.

    It raises NotFoundError outside a handler.
    """
    try:
        call = current.get()
    except LookupError:
        raise NotFoundError(
            "no handler is running here. Call current_call() inside one, and pass it to any thread "
            "that the handler starts."
        ) from None
    return call if isinstance(call, CallContext) else CallContext(call)


class Call(CallContext, Generic[_Request]):
    """A call that a server has accepted. Any one thread may answer it, at any later time.

    Dropping it unanswered fails it. After a cancel, reply(), finish() and fail() do nothing.
    """

    __slots__ = ("_awaiter", "_encode", "request")

    def __init__(
        self, call: _core.Call, requests: Conversion, replies: Conversion, awaiter: Awaiter
    ) -> None:
        self._awaiter = awaiter
        self._call = call
        self._encode = replies.encode
        self.request: _Request = requests.decode(call.request())
        """What the caller sent."""

    def reply(self, reply: object) -> None:
        """Ends the call, or a stream with a last item. If it raises, the call is still open."""
        self._call.reply(self._encode(reply))

    def write(self, item: object, timeout: float | None = None) -> None:
        """Adds an item to the stream. It waits while the caller has `window` items unread.

        Raises CancelledError once the caller has left. After TimeoutError, nothing was written.
        """
        self._call.write(self._encode(item), timeout)

    async def reply_async(self, reply: object) -> None:
        """Like reply(). If it is cancelled, the call is still open."""
        await self._reply_async(self._encode(reply))

    async def write_async(self, item: object, timeout: float | None = None) -> None:
        """Like write(). If it is cancelled, nothing was written."""
        await self._write_async(self._encode(item), timeout)

    async def _draft(self, value: object) -> _core.Draft:
        """Converts a reply or an item. The caller can then drop it, so that it is handed over."""
        encoded = self._encode(value)
        return await self._awaiter.give(None, lambda: self._call.draft(encoded))

    async def _reply_async(self, encoded: object) -> None:
        left = Condition(self._call.cancellation)
        await self._awaiter.give(None, lambda: self._call.reply_at_once(encoded), None, left)

    async def _write_async(self, encoded: object, timeout: float | None = None) -> None:
        room, left = Condition(self._call.room), Condition(self._call.cancellation)
        if not self.streaming or self.cancelled():
            self._call.write(encoded, 0.0)  # It raises the error.
        await self._awaiter.give(room, lambda: self._call.write(encoded, 0.0), timeout, left)

    def finish(self) -> None:
        """Ends the stream."""
        self._call.finish()

    def abandon(self) -> None:
        """Ends the attempt as a death of this server would, so the call's `retries` apply."""
        self._call.abandon()

    @overload
    def fail(self, error: BaseException, /) -> None: ...
    @overload
    def fail(self, code: Errc, why: str, /) -> None: ...
    def fail(self, cause: BaseException | Errc, why: str = "", /) -> None:
        """Gives the caller an exception with its traceback, or a code and a text."""
        if isinstance(cause, BaseException):
            fail_with(self._call, cause)
        else:
            self._call.fail(Errc(cause), why)

    def __repr__(self) -> str:
        return f"<tensorhop.Call {self.request!r}>"

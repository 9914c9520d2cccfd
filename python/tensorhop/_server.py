from __future__ import annotations

import contextlib
import os
import time
import traceback
import types
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from . import _core
from ._core import Tensor
from ._errors import Errc, Error, InvalidArgumentError, TimeoutError, check_counts
from ._messages import Bundle, Codec, Kind, codec_of
from ._pool import Pool
from ._service import PRIORITIES, Priority, Specs, list_specs

if TYPE_CHECKING:
    import threading
    from collections.abc import Callable

    from typing_extensions import Self

_Request = TypeVar("_Request")

_STOP_POLL = 0.1


def describe(error: BaseException) -> str:
    """The error on the first line, and then where it came from."""
    summary = "".join(traceback.format_exception_only(error)).strip()
    return f"{summary}\n\nIn process {os.getpid()}:\n{''.join(traceback.format_exception(error))}"


def _fail(call: _core.Call, error: BaseException) -> None:
    code = error.code if isinstance(error, Error) else Errc.remote
    call.fail(code, describe(error).rstrip().encode(errors="backslashreplace").decode())


class Call(Generic[_Request]):
    """A call that a server has accepted. Any one thread may answer it, at any later time.

    Dropping it unanswered fails it. After a cancel, reply(), finish() and fail() do nothing.
    """

    __slots__ = ("_call", "_encode", "request")

    def __init__(self, call: _core.Call, requests: Codec, replies: Codec) -> None:
        self._call = call
        self._encode = replies.encode
        self.request: _Request = requests.decode(call.request())

    @property
    def streaming(self) -> bool:
        """Whether the caller used stream(), and so takes any number of replies."""
        return self._call.streaming()

    @property
    def priority(self) -> Priority:
        return PRIORITIES[self._call.level()]

    @property
    def affinity(self) -> int | None:
        """The caller's key. A str or bytes arrives as its 64-bit hash."""
        return self._call.affinity()

    @property
    def deadline(self) -> float | None:
        """When the caller gives up, by time.monotonic()."""
        return self._call.deadline()

    def cancelled(self) -> bool:
        """Whether the caller has cancelled, run out of time or died."""
        return self._call.cancelled()

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Waits until cancelled(), or another thread has answered. Returns cancelled()."""
        return self._call.wait_cancelled(timeout)

    def reply(self, reply: object) -> None:
        """Ends the call, or a stream with a last item. If it raises, the call is still open."""
        self._call.reply(self._encode(reply))

    def write(self, item: object, timeout: float | None = None) -> None:
        """Adds an item to the stream. It waits while the caller has `window` items unread.

        Raises CancelledError once the caller has left. After TimeoutError, nothing was written.
        """
        self._call.write(self._encode(item), timeout)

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
            _fail(self._call, cause)
        else:
            self._call.fail(Errc(cause), why)

    def __repr__(self) -> str:
        return f"<tensorhop.Call {self.request!r}>"


class Server(_core.Server, Generic[_Request]):
    """Answers the calls to a named service. Whichever of its servers is idle takes the next one.

    Threads may share it. Iterating over it accepts calls until done().

    While `max_queue` calls wait, a further one raises OverloadedError, and a map waits. `inputs`
    and `outputs` declare the arrays of a dict, as in `{"x": ("float32", (-1, 4))}`.
    """

    @overload
    def __init__(
        self: Server[Bundle],
        pool: Pool,
        service: str,
        request: type[dict[Any, Any]] = ...,
        reply: Kind = ...,
        *,
        max_queue: int = ...,
        inputs: Specs | None = ...,
        outputs: Specs | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: Server[Tensor],
        pool: Pool,
        service: str,
        request: type[Tensor],
        reply: Kind = ...,
        *,
        max_queue: int = ...,
        inputs: Specs | None = ...,
        outputs: Specs | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: Server[Any],
        pool: Pool,
        service: str,
        request: type[object],
        reply: Kind = ...,
        *,
        max_queue: int = ...,
        inputs: Specs | None = ...,
        outputs: Specs | None = ...,
    ) -> None: ...
    def __init__(
        self,
        pool: Pool,
        service: str,
        request: Kind = dict,
        reply: Kind = dict,
        *,
        max_queue: int = 0,
        inputs: Specs | None = None,
        outputs: Specs | None = None,
    ) -> None:
        check_counts(max_queue=max_queue)
        requests, replies = self._requests, self._replies = codec_of(request), codec_of(reply)
        declared = list_specs("inputs", inputs, requests), list_specs("outputs", outputs, replies)
        super().__init__(pool, service, requests.is_dict, replies.is_dict, max_queue, *declared)
        self._service = service
        self._kinds = f"{requests.name} -> {replies.name}"

    def serve(
        self, handler: Callable[[_Request], object], stop: threading.Event | None = None
    ) -> None:
        """Replies to each request with `handler(request)`, until `stop` is set or done().

        A generator's items are streamed, and it is closed if their caller leaves. What the handler
        raises goes to that caller alone, with its traceback.
        """
        if not callable(handler):
            raise TypeError(f"the handler is {handler!r}. Give a function of the request.")
        native = self._for_the_extension(handler)
        while stop is None or not stop.is_set():
            call = self._accept(None if stop is None else _STOP_POLL)
            if call is None:
                if self.done():
                    return
                continue
            try:
                call.run(native)
            except BaseException as error:
                with contextlib.suppress(InvalidArgumentError):  # Ctrl-C just after the reply
                    _fail(call, error)
                if not isinstance(error, Exception):
                    raise
            finally:
                del call

    def accept(self, timeout: float | None = None) -> Call[_Request] | None:
        """Waits for a call. Returns None once done()."""
        end = None if timeout is None else time.monotonic() + timeout
        while (call := self._accept(None if end is None else end - time.monotonic())) is not None:
            try:
                return Call(call, self._requests, self._replies)
            except Exception as error:  # noqa: BLE001 - it is that one caller's to hear of
                _fail(call, error)
        if self.done():
            return None
        raise TimeoutError(f'service "{self._service}": no call came within {timeout} s.')

    def _for_the_extension(self, handler: Callable[[Any], object]) -> Callable[[Any], object]:
        if "object" not in (self._requests.name, self._replies.name):
            return handler
        decode, encode = self._requests.decode, self._replies.encode

        def handle(request: object) -> object:
            result = handler(decode(request))
            if isinstance(result, types.GeneratorType):
                return (encode(item) for item in result)
            return encode(result)

        return handle

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Call[_Request]:
        call = self.accept()
        if call is None:
            raise StopIteration
        return call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<tensorhop.Server {self._service!r}, {self._kinds}{state}>"

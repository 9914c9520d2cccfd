from __future__ import annotations

import contextlib
import inspect
import threading
import time
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, overload

from .. import _core
from .._asyncio import event_loop
from .._asyncio.awaiter import Awaiter
from .._base.arrays import same
from .._base.errors import ClosedError, InvalidArgumentError, TimeoutError, check_count
from .._base.mixins import Receiving
from .._core import Tensor
from .batches import run_batches
from .call import Call, current, fail_with
from .messages import Bundle, Kind, conversion_of
from .pool import Pool
from .service import Specs, list_specs

if TYPE_CHECKING:
    import asyncio

    from typing_extensions import Unpack

_Request = TypeVar("_Request")

_STOP_POLL = 0.1


def _check_callable(handler: object) -> None:
    if not callable(handler):
        raise TypeError(f"the handler is {handler!r}. Give a function of the request.")


def _check_plain(handler: object) -> None:
    _check_callable(handler)
    if inspect.iscoroutinefunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError(f"the handler {handler!r} is async. Use `await serve_async(handler)`.")


def _encoded(items: Iterator[object], encode: Callable[[object], object]) -> Iterator[object]:
    """Keeps no item in a variable, so that each can be handed over."""
    yield from map(encode, items)


class _ServiceOptions(TypedDict, total=False):
    max_queue: int
    inputs: Specs | None
    outputs: Specs | None
    streams: bool


class Server(_core.Server, Receiving[Call[_Request]]):
    """Answers the calls to a named service. Whichever of its servers is idle takes the next one.

    Threads may share it. `for` and `async for` accept calls until done(). The options are the
    service's: a server that gives none takes those of the servers beside it.

    - `request`, `reply`: what the service takes and gives, as `message` says for a Producer.
    - `max_queue`: while this many calls wait, a further one raises OverloadedError, and a map
      waits. 0 is no limit.
    - `inputs`, `outputs`: the arrays of a dict, as in `{"x": ("float32", (-1, 4))}`, where -1
      allows any extent. A third item "optional" lets a message leave that one out.
    - `streams`: whether its handlers may write several replies to a call, which the gateway tells
      its clients. Serving a generator sets it too.
    """

    @overload
    def __init__(
        self: Server[Bundle],
        pool: Pool,
        service: str,
        request: type[dict[Any, Any]] = ...,
        reply: Kind = ...,
        **options: Unpack[_ServiceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Server[Tensor],
        pool: Pool,
        service: str,
        request: type[Tensor],
        reply: Kind = ...,
        **options: Unpack[_ServiceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Server[Any],
        pool: Pool,
        service: str,
        request: type[object],
        reply: Kind = ...,
        **options: Unpack[_ServiceOptions],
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
        streams: bool = False,
    ) -> None:
        check_count("max_queue", max_queue)
        requests, replies = self._requests, self._replies = (
            conversion_of(request),
            conversion_of(reply),
        )
        declared = list_specs("inputs", inputs, requests), list_specs("outputs", outputs, replies)
        super().__init__(pool, service, requests.is_dict, replies.is_dict, max_queue, *declared)
        if streams:
            self._declare_streams()
        self._service = service
        self._awaiter = Awaiter(f'service "{service}"')
        self._kinds = f"{requests.name} -> {replies.name}"

    def serve(
        self, handler: Callable[[_Request], object], stop: threading.Event | None = None
    ) -> None:
        """Replies to each request with `handler(request)`, until `stop` is set or done().

        A generator's items are streamed, and it is closed if their caller leaves. What the handler
        raises goes to that caller alone, with its traceback. What it returns or yields is handed
        over, if it has kept nothing of it.
        """
        _check_plain(handler)
        if inspect.isgeneratorfunction(handler):
            self._declare_streams()
        native = self._for_the_extension(handler)
        while stop is None or not stop.is_set():
            call = self._accept(None if stop is None else _STOP_POLL)
            if call is None:
                if self.done():
                    return
                continue
            outer = current.set(call)
            try:
                call.run(native)
            except BaseException as error:
                with contextlib.suppress(InvalidArgumentError):  # Ctrl-C just after the reply
                    fail_with(call, error)
                if not isinstance(error, Exception):
                    raise
            finally:
                current.reset(outer)
                del call

    def serve_batches(
        self,
        handler: Callable[[list[_Request]], Iterable[object]],
        stop: threading.Event | None = None,
        *,
        max_size: int = 32,
        max_delay: float = 0.005,
    ) -> None:
        """Like serve(), with a list of the requests that wait together, and a reply for each.

        There are at most `max_size`. They have the same parameters, and are read-only. If the
        handler raises, each half is tried again, so only a request that fails alone gets the error.
        After a batch it waits up to `max_delay` for the next to become as large, so a lone caller
        never waits.
        """
        _check_plain(handler)
        gatherer = _core.Gatherer(self, locals())
        while stop is None or not stop.is_set():
            if batches := self._gather(gatherer, None if stop is None else _STOP_POLL):
                run_batches(handler, batches, self._requests, self._replies)
                batches.clear()
                gatherer.note_end()
            elif self.done():
                return

    async def serve_async(
        self,
        handler: Callable[[_Request], object],
        stop: asyncio.Event | None = None,
        *,
        concurrency: int | None = None,
    ) -> None:
        """Like serve(), with a task for each call, and at most `concurrency` at a time.

        The handler may be async, or an async generator. Its task is cancelled if its caller leaves.
        After `stop` or done(), the calls that have begun are finished. Cancelling it abandons them.
        """
        from .async_handlers import serve  # It imports asyncio.

        _check_callable(handler)
        if concurrency is not None and not check_count("concurrency", concurrency):
            raise InvalidArgumentError("`concurrency` is 0. Give 1 or more, or None for no limit.")
        if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
            self._declare_streams()
        await serve(self, handler, stop, concurrency)

    def accept(self, timeout: float | None = None) -> Call[_Request] | None:
        """Waits for a call. Returns None once done()."""
        end = None if timeout is None else time.monotonic() + timeout
        while (call := self._accept(None if end is None else end - time.monotonic())) is not None:
            try:
                return Call(call, self._requests, self._replies, self._awaiter.another())
            except Exception as error:  # noqa: BLE001 - it is that one caller's to hear of
                fail_with(call, error)
        if self.done():
            return None
        raise TimeoutError(f'service "{self._service}": no call came within {timeout} s.')

    async def accept_async(self, timeout: float | None = None) -> Call[_Request] | None:
        """Like accept(). Cancelling it loses no call."""
        try:
            return await self._awaiter.take(self, lambda: self.accept(0.0), timeout, "call")
        except ClosedError:
            if self.closed:
                return None
            raise

    def close(self) -> None:
        """Makes serve() return on every thread. Accepted calls can still be answered."""
        super().close()
        event_loop.wake(self)

    def _for_the_extension(self, handler: Callable[[Any], object]) -> Callable[[Any], object]:
        if "object" not in (self._requests.name, self._replies.name):
            return handler
        decode, encode = self._requests.decode, self._replies.encode

        def handle(request: object) -> object:
            result = handler(decode(request))
            if isinstance(result, types.GeneratorType):
                return _encoded(result, encode)
            return encode(result)

        return handle

    _receive, _receive_async, _decode = accept, accept_async, staticmethod(same)

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<tensorhop.Server {self._service!r}, {self._kinds}{state}>"

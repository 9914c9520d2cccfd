from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, overload

from .. import _core
from .._asyncio import event_loop
from .._asyncio.awaiter import Awaiter
from .._asyncio.unsent import UnsentCalls
from .._base.errors import TimeoutError, check_count
from .._base.mixins import Closing
from .._core import Tensor
from .future import Future
from .messages import Bundle, Kind, conversion_of
from .pool import Pool
from .replies import CallReplies
from .service import Affinity, Histogram, Parameters, Priority, ServiceStats, terms_of
from .stream import Stream
from .unattended import Unattended, finish

_Reply = TypeVar("_Reply")


class Client(_core.Client, Closing, Generic[_Reply]):
    """Calls a named service, from any process. Threads may share it. Calls wait for a first server.

    `request` and `reply` say what the service takes and gives, as `message` does for a Producer.
    Its verbs take these options:

    - `timeout`: the time from submission to the reply, across retries.
    - `retries`: how often a call is sent again after its server has died. Its handler may then run
      twice, so its request is read-only.
    - `priority`: "low", "normal" or "high".
    - `affinity`: an int, a str or bytes. Calls with one key go to one server while that lives.
    - `parameters`: settings for the handler, each a bool, an int, a float or a str.
    - `trace`: a request's id or a W3C traceparent, for the handler. The call's errors name it.
    - `stop`: a StopToken that cancels the call, such as CallContext.options() gives.
    """

    @overload
    def __init__(
        self: Client[Bundle],
        pool: Pool,
        service: str,
        request: Kind = ...,
        reply: type[dict[Any, Any]] = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: Client[Tensor],
        pool: Pool,
        service: str,
        request: Kind = ...,
        reply: type[Tensor] = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: Client[Any], pool: Pool, service: str, request: Kind = ..., reply: type[object] = ...
    ) -> None: ...
    def __init__(self, pool: Pool, service: str, request: Kind = dict, reply: Kind = dict) -> None:
        requests, replies = conversion_of(request), conversion_of(reply)
        super().__init__(pool, service, requests.is_dict, replies.is_dict)
        self._encode = requests.encode
        self._decode: Callable[[Any], _Reply] = replies.decode
        self._service = service
        self._kinds = f"{requests.name} -> {replies.name}"
        self._awaiter = Awaiter(f'service "{service}"')
        self._unsent_calls = UnsentCalls(service)
        self._unattended = Unattended(pool, self._unsent_calls)

    def call(
        self,
        request: object,
        timeout: float | None = None,
        *,
        retries: int = 0,
        priority: Priority = "normal",
        affinity: Affinity = None,
        parameters: Parameters | None = None,
        trace: str | None = None,
        stop: _core.StopToken | None = None,
    ) -> _Reply:
        """Makes the call and waits for its reply. Ctrl-C cancels the call.

        It raises the handler's error, or TimeoutError, CancelledError, OverloadedError, or
        PeerLostError if the server died or all have gone.
        """
        terms = terms_of(retries, priority, affinity, parameters, trace, stop)
        return self._decode(self._submit(self._encode(request), timeout, terms).get(None))

    def submit(
        self,
        request: object,
        timeout: float | None = None,
        *,
        retries: int = 0,
        priority: Priority = "normal",
        affinity: Affinity = None,
        parameters: Parameters | None = None,
        trace: str | None = None,
        stop: _core.StopToken | None = None,
    ) -> Future[_Reply]:
        """Makes the call, and never waits for a server.

        In a coroutine, write `reply = await client.submit(request)`. There it never waits for room
        either: if the pool is full, it keeps a private copy.
        """
        terms = terms_of(retries, priority, affinity, parameters, trace, stop)
        call = self._unsent_calls.submit(self, self._encode(request), timeout, terms)
        return Future(call, self._service, self._decode, self._unattended)

    def stream(
        self,
        request: object,
        timeout: float | None = None,
        *,
        window: int = 16,
        retries: int = 0,
        priority: Priority = "normal",
        affinity: Affinity = None,
        parameters: Parameters | None = None,
        trace: str | None = None,
        stop: _core.StopToken | None = None,
    ) -> Stream[_Reply]:
        """Like submit(), for any number of replies. `timeout` runs to the end of the stream.

        The handler waits while `window` items are unread. A stream that has begun is not retried.
        """
        terms = terms_of(retries, priority, affinity, parameters, trace, stop, window=window)
        call = self._unsent_calls.submit(self, self._encode(request), timeout, terms)
        return Stream(call, self._service, self._decode, self._awaiter)

    def submit_to_all(
        self,
        request: object,
        timeout: float | None = None,
        *,
        retries: int = 0,
        priority: Priority = "normal",
        parameters: Parameters | None = None,
        trace: str | None = None,
        stop: _core.StopToken | None = None,
    ) -> list[Future[_Reply]]:
        """One call to each server that there is now, or to the first that comes if there is none.

        A call whose server goes raises PeerLostError, and never moves to another.
        """
        terms = terms_of(retries, priority, None, parameters, trace, stop)
        calls = self._unsent_calls.submit_to_all(self, self._encode(request), timeout, terms)
        return [Future(call, self._service, self._decode, self._unattended) for call in calls]

    def map(
        self,
        requests: Iterable[object],
        *,
        window: int = 0,
        timeout: float | None = None,
        retries: int = 0,
        priority: Priority = "normal",
        affinity: Affinity = None,
        parameters: Parameters | None = None,
        trace: str | None = None,
        stop: _core.StopToken | None = None,
    ) -> CallReplies[_Reply]:
        """The replies, lazily and in the order of `requests`, which may be endless.

        `window` is the number of calls in flight; 0 follows what the servers can take. In a
        coroutine, read them with `async for`.
        """
        terms = terms_of(retries, priority, affinity, parameters, trace, stop, patient=True)
        return self._map(requests, window, timeout, terms, True)

    def map_unordered(
        self,
        requests: Iterable[object],
        *,
        window: int = 0,
        timeout: float | None = None,
        retries: int = 0,
        priority: Priority = "normal",
        affinity: Affinity = None,
        parameters: Parameters | None = None,
        trace: str | None = None,
        stop: _core.StopToken | None = None,
    ) -> CallReplies[tuple[int, _Reply]]:
        """Like map(), but gives (index, reply) in the order of the answers."""
        terms = terms_of(retries, priority, affinity, parameters, trace, stop, patient=True)
        return self._map(requests, window, timeout, terms, False)

    def stats(self) -> ServiceStats:
        """The figures of the whole service, whichever processes made and served its calls."""
        *counts, queue_time, run_time = self._stats()
        return ServiceStats._make([*counts, Histogram(*queue_time), Histogram(*run_time)])

    def close(self) -> None:
        """Waits for the calls whose futures were dropped, as long as they keep ending.

        It does not wait on a running event loop, which they may need. Calls in flight go on.
        """
        if not self.closed:
            super().close()
            if event_loop.running() is None:
                finish([self._unattended], False)

    def _map(
        self,
        requests: Iterable[object],
        window: int,
        timeout: float | None,
        terms: _core.CallTerms,
        ordered: bool,
    ) -> CallReplies[Any]:
        def submit(request: object, may_wait: bool) -> _core.Future | None:
            if not may_wait:  # The replies that it has yet to take may be what fills the pool.
                with contextlib.suppress(TimeoutError):
                    if self._wait_for_room(0.0):
                        return self._submit_at_once(self._encode(request), timeout, terms)
                return None
            if self._wait_for_room(timeout):
                return self._submit(self._encode(request), timeout, terms)
            raise TimeoutError(
                f'service "{self._service}": its queue had no room within {timeout} s. '
                "Raise `timeout`, or add servers."
            )

        async def submit_async(request: object, may_wait: bool) -> _core.Future | None:
            if not may_wait:
                return submit(request, False)
            # A map may have one call beyond the queue's limit.
            attempt = functools.partial(self._submit_at_once, self._encode(request), timeout, terms)
            return await self._awaiter.give(None, attempt, timeout)

        def result_of(index: int, reply: object) -> object:
            return self._decode(reply) if ordered else (index, self._decode(reply))

        calls = _core.Window(self, check_count("window", window), ordered)
        return CallReplies(requests, calls, submit, submit_async, result_of)

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            super().close()

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<tensorhop.Client {self._service!r}, {self._kinds}{state}>"

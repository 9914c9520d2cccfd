"""A stand-in for multiprocessing.Pool that passes arrays through shared memory."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import threading
import uuid
import weakref
from typing import TYPE_CHECKING, Any, TypeVar

from ._client import Client
from ._errors import ClosedError, InvalidArgumentError, PeerLostError, RemoteError
from ._map import Replies
from ._packing import pack, unpack
from ._pool import Pool
from ._server import Server, describe
from ._service import PLAIN

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from multiprocessing.context import BaseContext
    from multiprocessing.process import BaseProcess

    from typing_extensions import Self

    from ._messages import Bundle

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def _exit_with_host() -> None:
    host = multiprocessing.parent_process()
    assert host is not None
    host.join()
    os._exit(1)


def _work(
    pool: Pool,
    service: str,
    ready: multiprocessing.connection.Connection,
    initializer: Callable[..., object] | None,
    initargs: tuple[object, ...],
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the host as well
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_host, daemon=True).start()
    if initializer is not None:
        initializer(*initargs)
    latest: tuple[Any, Any] = (None, None)

    def handle(request: Bundle) -> dict[str, object]:
        nonlocal latest
        try:
            # Its tensor is kept with it, so no other function can get the same address.
            pickled = request["function"]
            if latest[0] is None or latest[0].raw != pickled.raw:
                latest = (pickled, pickle.loads(pickled))
            return pack(latest[1](unpack(request)))
        except Exception as error:  # noqa: BLE001 - the caller raises it
            try:
                failure = pickle.dumps((error, describe(error)))
                pickle.loads(failure)
            except Exception:  # noqa: BLE001 - the caller gets its text instead
                raise error from error.__cause__
            return {"failure": failure}

    server = Server(pool, service)
    ready.send(None)
    ready.close()
    server.serve(handle)


def _result(_: int, reply: Bundle) -> Any:
    if "failure" not in reply:
        return unpack(reply)
    error, text = pickle.loads(reply["failure"])
    raise error from RemoteError(text)


def _end(processes: list[BaseProcess], host: int) -> None:
    if os.getpid() != host:
        return
    for process in processes:
        process.terminate()
    while processes:
        process = processes.pop()
        process.join(5.0)
        process.kill()
        process.join()


# A pool never frees a service's name, so names are used again. A forked child has its own list.
_spare_names: dict[int, list[str]] = {}


def _take_name() -> str:
    try:
        return _spare_names[os.getpid()].pop()
    except LookupError:
        return f"ProcessPool-{uuid.uuid4().hex}"


def _retire(processes: list[BaseProcess], host: int, name: str) -> None:
    _end(processes, host)
    _spare_names.setdefault(host, []).append(name)


class ProcessPool:
    """Maps functions over items in other processes, as multiprocessing.Pool does.

    NumPy arrays and PyTorch tensors, anywhere in an item or a result, travel through `pool`, and
    all else is pickled. If a process dies, its item raises PeerLostError, and the next map starts
    another in its place.
    """

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        *,
        context: str | BaseContext | None = None,
        pool: Pool | None = None,
    ) -> None:
        self._count = len(os.sched_getaffinity(0)) if processes is None else processes
        if self._count < 1:
            raise InvalidArgumentError(f"`processes` is {processes}. Give 1 or more.")
        self.pool = Pool.create() if pool is None else pool
        """An array from its empty() is passed with no copy."""
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._context: Any = context
        self._service = _take_name()
        self._initializer = (initializer, tuple(initargs))
        self._client = Client(self.pool, self._service)
        self._processes: list[BaseProcess] = []
        self._closed = False
        self._starting = threading.Lock()
        self._end = functools.partial(_end, self._processes, os.getpid())
        weakref.finalize(self, _retire, self._processes, os.getpid(), self._service)
        try:
            self._start_missing()
        except BaseException:
            self.terminate()
            raise

    def imap(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item], chunksize: int = 1
    ) -> Replies[_Result]:
        """The results, lazily and in order. It needs no `chunksize`, and ignores it."""
        return self._map(function, items, ordered=True)

    def imap_unordered(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item], chunksize: int = 1
    ) -> Replies[_Result]:
        """The results, lazily and as they come."""
        return self._map(function, items, ordered=False)

    def map(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item], chunksize: int = 1
    ) -> list[_Result]:
        with contextlib.closing(self.imap(function, items)) as results:
            return list(results)

    def starmap(
        self, function: Callable[..., _Result], items: Iterable[Iterable[Any]], chunksize: int = 1
    ) -> list[_Result]:
        return self.map(functools.partial(_spread, function), map(tuple, items))

    def close(self) -> None:
        """Refuses new maps. Those that have begun can still be read."""
        self._closed = True

    def join(self) -> None:
        """Ends the processes. Maps are lazy, so read their results first."""
        self.terminate()

    def terminate(self) -> None:
        """Ends the processes, as leaving a `with` block does. Results stay good."""
        self.close()
        self._client.close()
        self._end()

    def _map(self, function: object, items: Iterable[object], ordered: bool) -> Replies[Any]:
        if self._closed:
            raise ClosedError("this ProcessPool is closed. Use it inside its `with` block.")
        pickled = self.pool.tensor(pickle.dumps(function, pickle.HIGHEST_PROTOCOL))
        self._start_missing()
        capacity = self.pool.stats().capacity
        largest = 1

        def submit(item: object) -> Any:  # refers to self, so the processes outlast the results
            nonlocal largest
            request = {"function": pickled, **pack(item)}
            largest = max(largest, sum(getattr(part, "nbytes", 0) for part in request.values()))
            return self._client._submit(request, None, PLAIN)

        def window() -> int:  # items that filled the pool would leave no room for their results
            return max(1, min(4 * self._count, capacity // (3 * largest)))

        return Replies(items, submit, _result, window, ordered)

    def _start_missing(self) -> None:
        with self._starting, contextlib.ExitStack() as pipes:
            self._processes[:] = [process for process in self._processes if process.is_alive()]
            started = []
            while len(self._processes) < self._count:
                ready, theirs = map(pipes.enter_context, self._context.Pipe(duplex=False))
                arguments = (self.pool, self._service, theirs, *self._initializer)
                process = self._context.Process(target=_work, args=arguments, daemon=True)
                process.start()
                self._processes.append(process)
                started.append((process, ready))
            for process, ready in started:
                if ready not in multiprocessing.connection.wait([ready, process.sentinel]):
                    process.join()
                    raise PeerLostError(
                        f"process {process.pid} ended with status {process.exitcode} before it was "
                        "ready. See its output. Unless the start method is fork, a script must "
                        'make its ProcessPool under `if __name__ == "__main__":`.'
                    )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()

    def __repr__(self) -> str:
        method = self._context.get_start_method()
        return f"<tensorhop.ProcessPool by {method}, pids {[each.pid for each in self._processes]}>"


def _spread(function: Callable[..., _Result], arguments: tuple[Any, ...]) -> _Result:
    return function(*arguments)

"""A Pool with lazy maps."""

from __future__ import annotations

import contextlib
import copyreg
import io
import multiprocessing
import multiprocessing.connection
import os
import pickle
import socket
import uuid
from collections.abc import Callable, Iterable
from multiprocessing.context import BaseContext
from typing import Any, TypeVar

import numpy as np

from .._api.pool import Pool
from .._base.errors import ClosedError, InvalidArgumentError
from .._base.signals import SIGNAL_POLL
from .._stand_ins.lines import LARGE_ARRAY, pool_of
from ..multiprocessing.pool import Pool as StandardPool
from ..multiprocessing.pool import chunks
from .results import Results

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class ProcessPool(StandardPool):
    """Maps functions over items in other processes, as multiprocessing.Pool does.

    It reads its input lazily, on the caller's thread. If a process dies, its item raises
    PeerLostError, and another process takes its place.
    """

    _is_process_pool = True

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        maxtasksperchild: int | None = None,
        *,
        context: str | BaseContext | None = None,
        pool: Pool | None = None,
    ) -> None:
        count = len(os.sched_getaffinity(0)) if processes is None else processes
        if count < 1:
            raise InvalidArgumentError(f"`processes` is {processes}. Give 1 or more.")
        pool = pool or pool_of(context) or Pool.create()
        super().__init__(count, initializer, tuple(initargs), maxtasksperchild, context, pool=pool)
        try:
            self._crew.wait_until_ready()
        except BaseException:
            self.terminate()
            raise

    def imap(  # type: ignore[override]
        self, function: Callable[[_Item], _Result], items: Iterable[_Item], chunksize: int = 1
    ) -> Results[_Result]:
        """The results, lazily and in order. It needs no `chunksize`, and ignores it."""
        return Results(self, self._share(function), items, 4 * self._processes, True)

    def imap_unordered(  # type: ignore[override]
        self, function: Callable[[_Item], _Result], items: Iterable[_Item], chunksize: int = 1
    ) -> Results[_Result]:
        """The results, lazily and as they come."""
        return Results(self, self._share(function), items, 4 * self._processes, False)

    def map(
        self,
        function: Callable[[_Item], _Result],
        items: Iterable[_Item],
        chunksize: int | None = 1,
    ) -> list[_Result]:
        return self._map(function, items, chunksize, False)

    def starmap(
        self,
        function: Callable[..., _Result],
        items: Iterable[Iterable[Any]],
        chunksize: int | None = 1,
    ) -> list[_Result]:
        return self._map(function, map(tuple, items), chunksize, True)

    def close(self) -> None:
        """Refuses new maps. Those that have begun can still be read."""
        if self._state == "RUN":
            self._state = "CLOSE"

    def join(self) -> None:
        """Waits for the _async methods, and ends the processes. Read a map's results first."""
        self.close()
        if self._state == "CLOSE":
            for result in list(self._cache.values()):
                while not result.ready():
                    result.wait(SIGNAL_POLL)
            self._crew.cancel(None)
            if not self._crew.is_busy():
                self._crew.close()
                self._crew.join()
        self.terminate()

    def _check_running(self) -> None:
        if self._state != "RUN":
            raise ClosedError("this ProcessPool is closed. Use it inside its `with` block.")

    def _map_async(self, func: Any, iterable: Any, mapper: Any, _: Any = None, *rest: Any) -> Any:
        """In chunks of one, so that a failure keeps no other item from running."""
        return super()._map_async(func, iterable, mapper, 1, *rest)

    def _map(self, function: object, items: Iterable[Any], size: Any, spread: bool) -> list[Any]:
        size = max(size or 1, 1)
        results: Results[list[Any]] = Results(
            self, self._share(function), chunks(items, size), None, True, (size, spread)
        )
        with contextlib.closing(results):
            return [result for chunk in results for result in chunk]

    def _share(self, function: object) -> object:
        """Pickles the function once for a whole map, unless it holds a descriptor."""
        self._check_running()
        file = io.BytesIO()
        pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = {**copyreg.dispatch_table, **_DESCRIPTORS}
        try:
            pickler.dump(function)
        except _HoldsDescriptor:
            return function
        pickled: Any = file.getvalue()
        if len(pickled) >= LARGE_ARRAY and (
            block := self._crew.tasks.mailbox.allocate(len(pickled), True)
        ):
            memoryview(block)[:] = pickled
            pickled = np.frombuffer(block, np.uint8)
        return _SharedFunction(pickled)

    def __del__(self) -> None:
        """It may be dropped while it runs, without the standard warning."""

    def __repr__(self) -> str:
        method = self._ctx.get_start_method()
        return f"<tensorhop.ProcessPool by {method}, pids {[each.pid for each in self._pool]}>"


class _HoldsDescriptor(Exception):
    pass


def _refuse(_: object) -> Any:
    raise _HoldsDescriptor


_DESCRIPTORS: dict[type, Any] = {
    multiprocessing.connection.Connection: _refuse,
    socket.socket: _refuse,
}


class _SharedFunction:
    """Arrives as the function. A worker unpickles it only once."""

    def __init__(self, data: object) -> None:
        self._arguments = (uuid.uuid4().int, data)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, self._arguments


_latest: dict[int, Any] = {}


def _unpickled(key: int, data: Any) -> Any:
    if key not in _latest:
        _latest.clear()
        _latest[key] = pickle.loads(data)
    return _latest[key]

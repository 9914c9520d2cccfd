"""`multiprocessing.pool.Pool`, with arrays in shared memory."""

from __future__ import annotations

import itertools
import multiprocessing.pool
import multiprocessing.util
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.context import BaseContext
from multiprocessing.pool import (
    ApplyResult,
    AsyncResult,
    IMapIterator,
    IMapUnorderedIterator,
    MapResult,
    ThreadPool,
)
from typing import Any

from .._api.pool import Pool as MemoryPool
from .._stand_ins.crew import Crew, Task
from .._stand_ins.crew_member import call_each, call_one
from .._stand_ins.lines import automatic_pool, pool_of

_Callback = Callable[[Any], object] | None
__all__ = ["AsyncResult", "Pool", "ThreadPool"]

_RUN, _CLOSE, _TERMINATE = "RUN", "CLOSE", "TERMINATE"


def __getattr__(name: str) -> Any:
    return getattr(multiprocessing.pool, name)


def chunks(items: Iterable[Any], size: int) -> Iterator[tuple[Any, ...]]:
    rest = iter(items)
    while chunk := tuple(itertools.islice(rest, size)):
        yield chunk


def _guarded(callback: _Callback) -> _Callback:
    """A callback that raises must not end the thread that delivers all the results."""

    def call(value: object) -> None:
        assert callback is not None
        try:
            callback(value)
        except Exception:  # noqa: BLE001 - nobody is there to take it
            traceback.print_exc()

    return None if callback is None else call


def _tasks(calls: Iterable[tuple[Any, ...]], result: Any) -> Iterator[Task]:
    """An error of the input takes the place of the next item."""
    count = 0
    try:
        for call in calls:
            yield Task(call, result._set, count)
            del call
            count += 1
    except Exception as error:  # noqa: BLE001 - the reader raises it
        result._set(count, (False, error))
        count += 1
    if isinstance(result, IMapIterator):
        result._set_length(count)  # type: ignore[attr-defined]
    else:  # A map waits for as many chunks as its input's length promised.
        for number in range(count, -(-result._length // result._chunksize)):
            result._set(number, (False, ValueError("the input is shorter than its len()")))


class Pool(multiprocessing.pool.Pool):
    """A pool of processes. If one dies, its items raise PeerLostError and another replaces it.

    `pool` is the memory that arrays travel through. An array from its empty() stays shared.
    """

    _is_process_pool = False

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: str | BaseContext | None = None,
        *,
        pool: MemoryPool | None = None,
    ) -> None:
        self._state = "INIT"
        self._pool: list[Any] = []
        if processes is None:
            processes = getattr(os, "process_cpu_count", os.cpu_count)() or 1
        if processes < 1:
            raise ValueError("Number of processes must be at least 1")
        if maxtasksperchild is not None and not (
            isinstance(maxtasksperchild, int) and maxtasksperchild > 0
        ):
            raise ValueError("maxtasksperchild must be a positive int or None")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        pool = pool or pool_of(context)
        memory = pool or automatic_pool()
        if memory is not None:
            self.pool = pool or MemoryPool(memory)
            """An array from its empty() is passed with no copy."""
        self._ctx = context
        self._processes = processes
        self._cache: dict[int, Any] = {}
        self._crew = Crew(
            context, pool, processes, initializer, initargs, maxtasksperchild, self._is_process_pool
        )
        self._crew.start()
        self._pool = self._crew.processes
        self._terminate = multiprocessing.util.Finalize(self, self._crew.terminate, exitpriority=15)
        self._state = _RUN

    def apply_async(
        self,
        func: Callable[..., Any],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: _Callback = None,
        error_callback: _Callback = None,
    ) -> AsyncResult[Any]:
        self._check_running()
        result: Any = ApplyResult(self, _guarded(callback), _guarded(error_callback))
        try:
            pickled = self._crew.tasks.pack((func, args, kwds))
        except Exception as error:  # noqa: BLE001 - get() raises it
            self._crew.submit([Task((_Unpicklable(error),), result._set, 0)])
        else:
            self._crew.submit_packed(Task(pickled, result._set, 0))
        return result  # type: ignore[no-any-return]

    def imap(self, func: Any, iterable: Iterable[Any], chunksize: int | None = 1) -> Any:
        return self._imap(IMapIterator, func, iterable, chunksize)

    def imap_unordered(self, func: Any, iterable: Iterable[Any], chunksize: int | None = 1) -> Any:
        return self._imap(IMapUnorderedIterator, func, iterable, chunksize)

    def close(self) -> None:
        if self._state == _RUN:
            self._state = _CLOSE
            self._crew.close()

    def terminate(self) -> None:
        self._state = _TERMINATE
        self._terminate()

    def join(self) -> None:
        if self._state == _RUN:
            raise ValueError("Pool is still running")
        self._crew.join()

    def _check_running(self) -> None:
        if self._state != _RUN:
            raise ValueError("Pool not running")

    def _imap(self, kind: type, function: Any, items: Iterable[Any], size: Any) -> Any:
        self._check_running()
        if size < 1:
            raise ValueError(f"Chunksize must be 1+, not {size!r}")
        result = kind(self)
        calls = _calls(function, items, size if size > 1 else None, False)
        self._crew.submit(_tasks(calls, result))
        return result if size == 1 else (item for chunk in result for item in chunk)

    def _map_async(
        self,
        func: Any,
        iterable: Any,
        mapper: Any,
        chunksize: int | None = None,
        callback: _Callback = None,
        error_callback: _Callback = None,
    ) -> Any:
        """The standard map(), starmap() and their _async twins all come here."""
        self._check_running()
        items = iterable if hasattr(iterable, "__len__") else list(iterable)
        if chunksize is None or not len(items):
            chunksize = -(-len(items) // (4 * self._processes))
        elif chunksize < 1:
            raise ValueError(f"Chunksize must be 1+, not {chunksize!r}")
        result: Any = MapResult(
            self, chunksize, len(items), _guarded(callback), _guarded(error_callback)
        )
        if chunksize:
            result._length = len(items)
            spread = mapper.__name__ == "starmapstar"
            self._crew.submit(_tasks(_calls(func, items, chunksize, spread), result))
        return result


def _calls(
    function: object, items: Iterable[Any], size: int | None, spread: bool
) -> Iterator[tuple[Any, ...]]:
    if size is None:
        yield from ((call_one, (function, item), {}) for item in items)
    else:
        yield from ((call_each, (function, chunk, spread), {}) for chunk in chunks(items, size))


class _Unpicklable:
    """Raises an earlier error of pickling again, where the standard library would meet it."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        raise self._error

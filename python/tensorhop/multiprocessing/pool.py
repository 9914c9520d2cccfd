"""`multiprocessing.pool.Pool`, with arrays in shared memory."""

from __future__ import annotations

import functools
import itertools
import multiprocessing.pool
import multiprocessing.util
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.context import BaseContext
from multiprocessing.pool import ApplyResult, AsyncResult, IMapIterator, MapResult, ThreadPool
from typing import Any

from .._api.pool import Pool as MemoryPool
from .._base.errors import LimitExceededError
from .._pickling.reducers import Dialect
from .._stand_ins.crew import Crew, Task
from .._stand_ins.crew_member import call_each, call_one
from .._stand_ins.stores import pool_of, store_for
from .._stand_ins.waiting import AsTheyCome, Flag, InOrder, items_of

_Callback = Callable[[Any], object] | None
__all__ = ["AsyncResult", "Pool", "ThreadPool"]

_RUN, _CLOSE, _TERMINATE = "RUN", "CLOSE", "TERMINATE"
_MACHINERY = {"_setup_queues", "_repopulate_pool", "_repopulate_pool_static", "_terminate_pool"}


def __getattr__(name: str) -> Any:
    return getattr(multiprocessing.pool, name)


def _chunks(items: Iterable[Any], size: int) -> Iterator[tuple[Any, ...]]:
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
    """The standard pool of processes, with arrays in shared memory.

    If a process dies, its items raise PeerLostError and another replaces it. `context` is a start
    method or a context. `pool` is the memory that arrays travel through.
    """

    _keeps_arguments = False
    """Whether a task's copies last until it is done, for later tasks to share."""

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass that replaces the standard machinery needs the rest of that."""
        super().__init_subclass__(**options)
        if _MACHINERY & vars(cls).keys():
            standard = multiprocessing.pool.Pool
            cls.__bases__ = tuple(standard if base is Pool else base for base in cls.__bases__)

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
        self._given_pool = pool or pool_of(context)
        self._store = store_for(self._given_pool)
        self._ctx, self._processes, self._host = context, processes, os.getpid()
        self._initializer, self._initargs = initializer, initargs
        self._maxtasksperchild = maxtasksperchild
        self._cache: dict[int, Any] = {}
        new_process = functools.partial(self.Process, context)  # type: ignore[arg-type]
        dialect = self._dialect(context)
        self._crew = Crew(
            new_process, self._store, dialect, processes, initializer, initargs, maxtasksperchild
        )
        self._pool, self._taskqueue = self._crew.processes, self._crew.jobs
        self._terminate = multiprocessing.util.Finalize(self, self._crew.terminate, exitpriority=15)
        try:
            self._crew.start()
        except BaseException:
            Pool.terminate(self)
            raise
        self._state = _RUN

    @functools.cached_property
    def pool(self) -> MemoryPool:
        """The memory that arrays travel through. An array from its empty() stays shared."""
        if self._store is None:
            raise LimitExceededError(
                "this process's limits leave no room for a pool. Raise `ulimit -v`, `-f` or `-n`."
            )
        return self._given_pool or MemoryPool(self._store.pool())

    def apply_async(
        self,
        func: Callable[..., Any],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: _Callback = None,
        error_callback: _Callback = None,
    ) -> AsyncResult[Any]:
        """Like the standard one, but it copies the arguments before it returns."""
        self._check_running()
        result: Any = ApplyResult(self, _guarded(callback), _guarded(error_callback))
        result._event = Flag()
        task = self._crew.prepare((func, args, kwds), result._set, 0, self._keeps_arguments)
        self._crew.submit_prepared(task)
        return result  # type: ignore[no-any-return]

    def imap(self, func: Any, iterable: Iterable[Any], chunksize: int | None = 1) -> Any:
        """The results in order. A thread of the pool reads the input, as there is room.

        So the input may wait for a result of the same map. Ctrl-C loses no result.
        """
        return self._imap(InOrder, func, iterable, chunksize)

    def imap_unordered(self, func: Any, iterable: Iterable[Any], chunksize: int | None = 1) -> Any:
        """Like imap(), but the results are given as they come."""
        return self._imap(AsTheyCome, func, iterable, chunksize)

    def close(self) -> None:
        """Refuses new work. The processes end once all that was submitted is done."""
        if self._state == _RUN:
            self._state = _CLOSE
            self._crew.close()

    def terminate(self) -> None:
        """Ends the processes now, and kills any that is still there after 5 s.

        Work that has not finished is never answered.
        """
        self._state = _TERMINATE
        if self._terminate.still_active() and os.getpid() == self._host:
            self._crew.terminate()  # If this is interrupted, the finalizer is still there.
            self._terminate.cancel()

    def join(self) -> None:
        """Waits until the processes have ended. Call close() or terminate() first."""
        if self._state == _RUN:
            raise ValueError("Pool is still running")
        self._crew.close()
        self._crew.join()

    def _repopulate_pool(self) -> None:
        """The crew's watcher replaces a worker as soon as it ends."""

    def _dialect(self, context: Any) -> Dialect:
        return Dialect()

    def _name_tasks(self, function: object) -> None:
        """For `tensorhop show`."""
        function = function.func if type(function) is functools.partial else function
        self._crew.tasks.mailbox.set_label(f"tasks of {getattr(function, '__name__', 'a map')}")

    def _check_running(self) -> None:
        if self._state != _RUN:
            raise ValueError("Pool not running")

    def _imap(self, kind: type, function: Any, items: Iterable[Any], size: Any) -> Any:
        self._check_running()
        if size < 1:
            raise ValueError(f"Chunksize must be 1+, not {size!r}")
        self._name_tasks(function)
        result = kind(self)
        calls = _calls(function, items, size if size > 1 else None, False)
        self._crew.submit(_tasks(calls, result))
        return result if size == 1 else items_of(result)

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
            self._name_tasks(func)
            result._length, result._event = len(items), Flag()
            spread = mapper.__name__ == "starmapstar"
            self._crew.submit(_tasks(_calls(func, items, chunksize, spread), result))
        return result


def _calls(
    function: object, items: Iterable[Any], size: int | None, spread: bool
) -> Iterator[tuple[Any, ...]]:
    if size is None:
        yield from ((call_one, (function, item), {}) for item in items)
    else:
        yield from ((call_each, (function, chunk, spread), {}) for chunk in _chunks(items, size))

"""`concurrent.futures`, with a ProcessPoolExecutor that carries arrays through shared memory."""

from __future__ import annotations

import concurrent.futures
import concurrent.futures.process
import copy
import threading
from collections.abc import Callable
from multiprocessing.context import BaseContext
from typing import Any, TypeVar

from ._api.pool import Pool
from .multiprocessing.context import context_of
from .multiprocessing.queues import Queue

__all__ = ["ProcessPoolExecutor"]

_Result = TypeVar("_Result")


def __getattr__(name: str) -> Any:
    """Every other name, such as `as_completed`, is the standard one."""
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(concurrent.futures, name)


def _call(call: tuple[Any, ...]) -> Any:
    function, arguments, keywords = call
    return function(*arguments, **keywords)


class _Unpicklable:
    """Raises an earlier error of pickling again, where the standard executor would meet it."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        raise self._error


class _Calls(Queue):
    """It knows how many more calls wait in the executor."""

    waiting: Any = ()

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        self._line.mailbox.hold_back(len(self.waiting))
        super().put(obj, block, timeout)


# The executors that replace their workers, for as long as a future needs them to.
_needed: dict[concurrent.futures.Future[Any], object] = {}


class ProcessPoolExecutor(concurrent.futures.ProcessPoolExecutor):
    """The standard executor on the stand-ins' queues. `pool` is the memory that they use."""

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        pool: Pool | None = None,
        **options: Any,
    ) -> None:
        replaces = options.get("max_tasks_per_child") is not None
        context = context_of(mp_context or ("spawn" if replaces else None), pool).get_context()
        super().__init__(max_workers, context, initializer, initargs, **options)
        standard: Any = self._call_queue  # type: ignore[has-type]
        standard._reader.close()
        standard._writer.close()
        calls: Any = _Calls(standard._maxsize, ctx=context)
        calls.waiting = self._work_ids.queue  # type: ignore[attr-defined]
        calls._on_queue_feeder_error = standard._on_queue_feeder_error
        self._call_queue = calls
        # This copy keeps what shutdown() takes from the executor, and can still start a worker.
        self._starter: Any = copy.copy(self) if replaces else None

    def _adjust_process_count(self) -> None:
        """The standard one may count a worker that has retired as idle, and not replace it."""
        starter = self._starter
        if starter is None or not hasattr(threading.current_thread(), "executor_reference"):
            super()._adjust_process_count()
        elif len(starter._processes) < starter._max_workers:
            starter._spawn_process()

    def submit(
        self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[_Result]:
        """Like the standard one, but it copies the arguments before it returns."""
        calls: Any = self._call_queue
        line = calls and calls._writer._open_line
        # The items of a map are copied as workers need them, so a long one takes little memory.
        in_map = getattr(fn, "func", None) is concurrent.futures.process._process_chunk
        if line is None or in_map:
            future = super().submit(fn, *args, **kwargs)
        else:
            try:
                call = line.pack((fn, args, kwargs))
            except Exception as error:  # noqa: BLE001 - the future gets it
                call = _Unpicklable(error)
            future = super().submit(_call, call)
        if line is not None:
            line.mailbox.hold_back(len(calls.waiting))
        if self._starter is not None:
            _needed[future] = self
            future.add_done_callback(_needed.pop)
        return future

"""`concurrent.futures`, with a ProcessPoolExecutor that carries arrays through shared memory."""

from __future__ import annotations

import concurrent.futures
import copy
import threading
from collections.abc import Callable
from multiprocessing.context import BaseContext
from typing import Any, TypeVar

import numpy as np

from ._api.pool import Pool
from ._stand_ins.executor import Manager, Work, standard, work
from ._stand_ins.lines import Line
from ._stand_ins.values import Pickled
from .multiprocessing.context import context_of

__all__ = ["ProcessPoolExecutor"]

_Result = TypeVar("_Result")


def __getattr__(name: str) -> Any:
    """Every other name, such as `as_completed`, is the standard one."""
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(concurrent.futures, name)


# The executors that replace their workers, for as long as a future needs them to.
_needed: dict[concurrent.futures.Future[Any], object] = {}


class ProcessPoolExecutor(concurrent.futures.ProcessPoolExecutor):
    """The standard executor, whose arguments and results travel through shared memory.

    Its futures are the standard ones, and it breaks when a worker dies, as the standard one does.
    `pool` is the memory that arrays travel through. An array from its empty() stays shared.
    """

    # The standard executor's.
    _call_queue: Any
    _executor_manager_thread: Any
    _executor_manager_thread_wakeup: Any
    _idle_worker_semaphore: Any
    _initializer: Any
    _max_workers: int
    _pending_work_items: Any
    _processes: Any
    _work_ids: Any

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
        self._max_tasks: int | None = options.get("max_tasks_per_child")
        replaces = self._max_tasks is not None
        context = context_of(mp_context or ("spawn" if replaces else None), pool).get_context()
        super().__init__(max_workers, context, initializer, initargs, **options)
        self._call_queue._reader.close()
        self._call_queue._writer.close()
        self._call_queue = context.Queue(self._call_queue._maxsize)
        self._starts_on_demand = context.get_start_method() != "fork"
        # This copy keeps what shutdown() takes from the executor, and can still start a worker.
        self._starter: Any = copy.copy(self) if replaces else None

    def submit(
        self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[_Result]:
        """Schedules `fn(*args, **kwargs)`, and returns its future.

        The arguments are copied before it returns, so a later change does not reach the call. If
        they cannot be pickled, the future has the error.
        """
        line = (calls := self._call_queue) and calls._writer._open_line
        call: Any = (fn, args, kwargs)
        kept = call
        # The items of a map are copied as workers need them, so a long one takes little memory.
        if line is not None and getattr(fn, "func", None) is not standard._process_chunk:
            try:
                call = line.pack(call)
                if call.parts:
                    given = fn, *args, *kwargs.values()
                    kept = [each for each in given if type(each) not in (np.ndarray, bytes)]
            except Exception as error:  # noqa: BLE001 - the future gets it
                call = error
        future: concurrent.futures.Future[_Result] = concurrent.futures.Future()
        with self._shutdown_lock:
            if self._broken:
                raise standard.BrokenProcessPool(self._broken)
            if self._shutdown_thread or standard._global_shutdown:
                after = "shutdown" if self._shutdown_thread else "interpreter shutdown"
                raise RuntimeError(f"cannot schedule new futures after {after}")
            if self._starts_on_demand:
                self._adjust_process_count()
            if self._executor_manager_thread is None:
                self._start_executor_manager_thread()
            self._schedule(line, Work(future, call, kept))
        if self._starter is not None:
            _needed[future] = self
            future.add_done_callback(_needed.pop)
        return future

    def _schedule(self, line: Line, item: Work) -> None:
        """An interrupt leaves the call sent, or in the backlog, or unknown to the manager."""
        pending, backlog = self._pending_work_items, self._work_ids.queue
        work_id = self._queue_count
        self._queue_count += 1
        if not backlog and type(item.call) is Pickled:
            call, receipt = item.call, list[bool]()
            item.call, item.future._state = None, "RUNNING"
            try:
                pending[work_id] = item
                if line.send(call, work_id + 1, 0.0, False, receipt):
                    return
            finally:
                if not receipt and work_id in pending:
                    del pending[work_id]
            item.call, item.future._state = call, "PENDING"
        try:
            pending[work_id] = item
            backlog += (work_id,)
            line.mailbox.hold_back(waiting := len(backlog))
            # With more under way than there are workers, the next result brings the manager soon
            # enough.
            if len(pending) - waiting <= self._max_workers:
                self._executor_manager_thread_wakeup.wakeup()
        except BaseException:
            self._executor_manager_thread_wakeup.wakeup()
            raise

    def _start_executor_manager_thread(self) -> None:
        if self._executor_manager_thread is None:
            if not self._starts_on_demand:  # A fork must come before the thread.
                for _ in range(len(self._processes), self._max_workers):
                    self._spawn_process()
            manager = self._executor_manager_thread = Manager(self)
            manager.start()
            standard._threads_wakeups[manager] = self._executor_manager_thread_wakeup

    def _spawn_process(self) -> None:
        queues = self._call_queue, self._result_queue
        process = self._mp_context.Process(  # type: ignore[union-attr]
            target=work, args=(*queues, self._initializer, self._initargs, self._max_tasks)
        )
        process.start()
        self._processes[process.pid] = process
        if self._executor_manager_thread is not None:
            self._executor_manager_thread_wakeup.wakeup()  # It must watch the new process.

    def _adjust_process_count(self) -> None:
        """The standard one may count a worker that has retired as idle, and not replace it.

        Before Python 3.10.5 it also starts a standard worker, which cannot read our calls.
        """
        starter = self._starter
        if starter is None or not isinstance(threading.current_thread(), Manager):
            if self._idle_worker_semaphore.acquire(blocking=False):
                return
            starter = self
        if len(starter._processes) < starter._max_workers:
            starter._spawn_process()

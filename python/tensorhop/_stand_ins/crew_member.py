"""What a process of a Pool or a ProcessPool runs."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.pool
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._base.errors import ClosedError, RemoteError
from .._core import WITHDRAWN
from .lines import Line
from .values import Pickled

NOTE = 0
"""The tag of a message that is no task and no result. To a worker it means the end."""

_HOST_POLL = 0.5


class Orders(NamedTuple):
    tasks: Line
    results: Line
    initializer: Callable[..., object] | None
    initargs: Iterable[object]
    max_tasks: int | None
    is_process_pool: bool
    """Whether it works for a ProcessPool."""


def work(orders: Orders, reader: int) -> None:
    tasks, results = orders.tasks, orders.results
    if orders.is_process_pool:
        # A terminal sends it to the host as well. Unlike SIG_IGN, a handler does not outlast exec.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=_exit_with_host, args=(_Host(),), daemon=True).start()
    if orders.initializer is not None:
        if (store := tasks.mailbox.store()) is not None:
            store.reach()  # The initializer may give up the right to open the pool.
        orders.initializer(*orders.initargs)
    results.send(results.pack(reader), NOTE, force=True)
    host, done = _Host(), 0
    while done != orders.max_tasks and host.is_alive():
        message = tasks.receive(_HOST_POLL, reader)
        if message is None:
            continue
        tag = message[0]
        if tag == NOTE:
            return
        waiting = [message[1]]
        del message
        if tag & WITHDRAWN:
            outcome = _failure(ClosedError("the item was cancelled before it ran."), orders)
        else:
            outcome = results.copy_kept(_run(waiting, orders))
            done += 1
        _flush()
        while not results.send(outcome, tag & ~WITHDRAWN, _HOST_POLL) and host.is_alive():
            pass
        results.flush()
        del outcome, waiting


def _run(waiting: list[Pickled], orders: Orders) -> Pickled:
    """It takes the task out of the list, so that nothing refers to its arrays when it returns."""
    try:
        function, arguments, keywords = waiting.pop().open()
        result = function(*arguments, **keywords)
    except Exception as error:  # noqa: BLE001 - the host raises it
        return _failure(error, orders)
    try:
        return orders.results.pack((True, result), may_move=True)
    except Exception as error:  # noqa: BLE001 - the host raises it
        return _failure(error if orders.is_process_pool else _unsendable(error, result), orders)


def _failure(error: Exception, orders: Orders) -> Pickled:
    summary = "".join(traceback.format_exception_only(error)).strip()
    text = "".join(traceback.format_exception(error))
    stand_in = RemoteError(f"{summary}\n\nIn process {os.getpid()}:\n{text}")
    stand_in.is_remote = True
    try:
        return orders.results.pack((False, (error if _can_be_rebuilt(error) else stand_in, text)))
    except Exception as cause:  # noqa: BLE001 - the host raises it
        sent = stand_in if orders.is_process_pool else _unsendable(cause, error)
        return orders.results.pack((False, (sent, text)))


def _unsendable(error: Exception, value: object) -> Exception:
    wrapped: Exception = multiprocessing.pool.MaybeEncodingError(error, value)  # type: ignore[attr-defined]
    return wrapped


def _can_be_rebuilt(error: Exception) -> bool:
    """An exception whose constructor takes other arguments than its `args` cannot."""
    try:
        reduction: Any = error.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        reduction[0](*reduction[1])
    except Exception:  # noqa: BLE001 - that is the answer
        return False
    return True


def _flush() -> None:
    """So that terminate(), which a `with` block calls, loses nothing that a task has printed."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            continue


class _Host:
    def __init__(self) -> None:
        parent = multiprocessing.parent_process()
        is_direct = parent is not None and parent.sentinel is None
        self._parent = parent.pid if parent is not None and is_direct else os.getppid()
        self._next_look = 0.0

    def is_alive(self) -> bool:
        if time.monotonic() < self._next_look:
            return True
        process = _watched_parent()
        alive = os.getppid() == self._parent and (process is None or process.is_alive())
        if alive:
            self._next_look = time.monotonic() + _HOST_POLL / 2
        return alive


def _watched_parent() -> Any:
    """None in a process that loky has started."""
    parent = multiprocessing.parent_process()
    return parent if parent is not None and parent.sentinel is not None else None


def _exit_with_host(host: _Host) -> None:
    with contextlib.suppress(OSError):  # The program has closed the descriptor.
        if (parent := _watched_parent()) is not None:
            parent.join()
        while parent is None and host.is_alive():
            time.sleep(_HOST_POLL)
        os._exit(1)


def call_each(function: Callable[..., Any], items: Iterable[Any], spread: bool) -> list[Any]:
    """Runs a chunk. A StopIteration would pass for the end of the results, so it is converted."""
    try:
        if spread:
            return [function(*item) for item in items]
        return [function(item) for item in items]
    except StopIteration as error:
        raise RuntimeError("the function raised StopIteration") from error


def call_one(function: Callable[[Any], Any], item: Any) -> Any:
    return call_each(function, (item,), False)[0]

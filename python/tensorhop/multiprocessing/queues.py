"""The queues of `multiprocessing`, with arrays in shared memory."""

from __future__ import annotations

import multiprocessing.context
import multiprocessing.queues
import multiprocessing.util
import queue
import time
from typing import Any

from .._stand_ins.lines import Line, pool_of

__all__ = ["JoinableQueue", "Queue", "SimpleQueue"]

_SIMPLE_QUEUE_BYTES = 8 << 20  # Past this a put waits, as it does for a full pipe.


class _Reader:
    """What `concurrent.futures`, and many programs, use of a queue's `_reader`."""

    def __init__(self, line: Line) -> None:
        self._line = line

    def fileno(self) -> int:
        return self._line.mailbox.fileno()

    def poll(self, timeout: float | None = 0.0) -> bool:
        return self._line.mailbox.wait(False, timeout)

    def recv(self) -> Any:
        message = self._line.receive()
        assert message is not None
        return message[1].open()

    def close(self) -> None:
        """No writer ever waits for a reader, so there is nobody to tell."""


class _Base:
    _open_line: Line | None

    @property
    def _line(self) -> Line:
        if self._open_line is None:
            raise OSError("handle is closed")
        return self._open_line

    @property
    def _reader(self) -> _Reader:
        return _Reader(self._line)

    def empty(self) -> bool:
        return not self._line.mailbox.size()


class Queue(_Base, multiprocessing.queues.Queue):  # type: ignore[type-arg]
    """It has no feeder thread: when put() returns, the item is in the queue."""

    def __init__(self, maxsize: int = 0, *, ctx: object = None) -> None:
        self.__setstate__((Line(pool_of(ctx), max(maxsize, 0)), max(maxsize, 0)))

    def __getstate__(self) -> Any:
        multiprocessing.context.assert_spawning(self)
        return self._line, self._maxsize

    def __setstate__(self, state: Any) -> None:
        self._open_line = state[0]
        self._maxsize: int = state[1]
        self._reopen()
        multiprocessing.util.register_after_fork(self, Queue._reopen)

    def _reopen(self) -> None:
        self._closed = self._has_put = False

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        line = self._line
        timeout = timeout if block else 0.0
        if self._maxsize:  # An item that has to wait takes no room meanwhile.
            started = time.monotonic()
            if not line.mailbox.wait(True, timeout):
                raise queue.Full
            if timeout:
                timeout -= time.monotonic() - started
        self._has_put = True
        try:
            pickled = line.pack(obj)
        except Exception as error:  # noqa: BLE001 - the standard feeder thread does the same
            self._on_queue_feeder_error(error, obj)  # type: ignore[attr-defined]
            return
        if not line.send(pickled, 0, timeout):
            raise queue.Full

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        message = self._line.receive(timeout if block else 0.0)
        if message is None:
            raise queue.Empty
        return message[1].open()

    def qsize(self) -> int:
        return self._last_size if self._open_line is None else self._line.mailbox.size()

    def full(self) -> bool:
        return 0 < self._maxsize <= self.qsize()

    def close(self) -> None:
        self._closed = True
        if self._has_put:  # Only then does the standard one close its descriptors.
            self._last_size: int = self.qsize()
            self._open_line = None

    def join_thread(self) -> None:
        assert self._closed, f"Queue {self!r} not closed"

    def cancel_join_thread(self) -> None:
        """Does nothing, since an exit never waits for this queue."""

    def _terminate_broken(self) -> None:
        self.close()


class JoinableQueue(Queue, multiprocessing.queues.JoinableQueue):  # type: ignore[type-arg]
    def close(self) -> None:
        self._closed = True  # join() and task_done() go on working.

    def task_done(self) -> None:
        if not self._line.mailbox.task_done():
            raise ValueError("task_done() called too many times")

    def join(self) -> None:
        self._line.mailbox.join()


class SimpleQueue(_Base, multiprocessing.queues.SimpleQueue):  # type: ignore[type-arg]
    def __init__(self, *, ctx: object = None) -> None:
        self._open_line = Line(pool_of(ctx), 0, _SIMPLE_QUEUE_BYTES)

    def __getstate__(self) -> Any:
        multiprocessing.context.assert_spawning(self)
        return (self._line,)

    def __setstate__(self, state: Any) -> None:
        (self._open_line,) = state

    def put(self, obj: Any) -> None:
        self._line.send(self._line.pack(obj))

    def get(self) -> Any:
        return self._reader.recv()

    def close(self) -> None:
        self._open_line = None
